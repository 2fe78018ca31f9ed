//! Makes a request wait for its share of memory before its body is read.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures::StreamExt;
use tokio::time::timeout;
use tracing::{Instrument, debug_span};

use super::allowance::{Allowance, Share};
use super::grpc::MAX_MESSAGE_BYTES;
use super::{Intake, grpc, http};
use crate::decode::MAX_REQUEST_BYTES;
use crate::error::{PipelineError, Result};

const GRPC_PREFIX_BYTES: usize = 5;
/// A body of unknown length is read this far on trust, and beyond that counts as the largest.
const UNDECLARED_BYTES: usize = 256 << 10;
/// A sender that stalls mid-body must not keep its share from the others.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

pub(super) async fn admit(
    State(intake): State<Arc<Intake>>,
    request: Request,
    next: Next,
) -> Response {
    let is_grpc = is_grpc(&request);
    match read_body(request, &intake.bodies).await {
        Ok((request, _share)) => next.run(request).await,
        Err(error) if is_grpc => grpc::refusal(&intake, error).into_http(),
        Err(error) => http::refusal(&intake, error),
    }
}

pub fn is_grpc(request: &Request) -> bool {
    let kind = request.headers().get(CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Returns the request with its whole body in memory, and the share of `allowance` that covers it.
pub async fn read_body(request: Request, allowance: &Allowance) -> Result<(Request, Share)> {
    let is_grpc = is_grpc(&request);
    let (head, body) = request.into_parts();
    let upload = Upload {
        chunks: body.into_data_stream(),
        received: Vec::new(),
        ended: false,
    };
    let declared = head.headers.get(CONTENT_LENGTH);
    let declared = declared.and_then(|length| length.to_str().ok()?.parse().ok());
    let reading = upload.read(allowance, declared, is_grpc);
    let (body, share) = reading.instrument(debug_span!("admit")).await?;
    Ok((Request::from_parts(head, Body::from(body)), share))
}

struct Upload {
    chunks: BodyDataStream,
    received: Vec<u8>,
    ended: bool,
}

impl Upload {
    async fn read(
        mut self,
        allowance: &Allowance,
        mut declared: Option<usize>,
        is_grpc: bool,
    ) -> Result<(Bytes, Share)> {
        if is_grpc {
            self.read_past(GRPC_PREFIX_BYTES - 1).await?;
            let prefix = self.received.first_chunk::<GRPC_PREFIX_BYTES>();
            let length = prefix.map_or(0, |[_, length @ ..]| u32::from_be_bytes(*length));
            declared = Some(GRPC_PREFIX_BYTES + length as usize);
        } else if declared.is_none() {
            self.read_past(UNDECLARED_BYTES).await?;
            declared = self.ended.then_some(self.received.len());
        }
        let limit = if is_grpc {
            MAX_MESSAGE_BYTES
        } else {
            MAX_REQUEST_BYTES
        };
        let length = declared.unwrap_or(limit);
        if length > limit {
            return Err(self.too_large());
        }
        // One slow upload, however large, must leave room for the others.
        let share = allowance.take(length.min(allowance.bytes() / 2)).await?;
        let missing = declared.unwrap_or(0).saturating_sub(self.received.len());
        self.received.reserve_exact(missing);
        self.read_past(length).await?;
        if self.received.len() > length {
            return Err(self.too_large());
        }
        Ok((self.received.into(), share))
    }

    /// Reads until it has more than `length` bytes, or the body ends.
    async fn read_past(&mut self, length: usize) -> Result<()> {
        while !self.ended && self.received.len() <= length {
            match timeout(LONGEST_SILENCE, self.chunks.next()).await {
                Ok(Some(Ok(chunk))) => self.received.extend_from_slice(&chunk),
                Ok(None) => self.ended = true,
                Ok(Some(Err(_))) | Err(_) => {
                    let cause = "the request's body stopped before its end; send it again";
                    return Err(PipelineError::Unavailable(cause.into()));
                }
            }
        }
        Ok(())
    }

    /// Many clients see a refusal only if they can finish sending, so the rest is read and dropped.
    fn too_large(self) -> PipelineError {
        let rest = self
            .chunks
            .take_while(|chunk| std::future::ready(chunk.is_ok()));
        tokio::spawn(timeout(LONGEST_SILENCE, rest.count()));
        PipelineError::TooLarge(format!(
            "the request is larger than the limit of {} MiB; send fewer rows at a time",
            MAX_REQUEST_BYTES >> 20
        ))
    }
}
