//! Sends a fetch's tensors from the memory in which they lie, charged to the worker's budget until
//! their last byte has gone to the socket.
//!
//! Protobuf would copy them into its message. So a reply is encoded without them, and they follow
//! as its last field, which any gRPC client reads as it would the other way.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::{BufMut, Bytes};
use futures::stream;
use headrace_transform::WIRE_ALIGNMENT;
use http_body_util::BodyExt;
use tokio::sync::oneshot;
use tonic::Status;

use crate::budget::Charge;

/// A frozen trainer never takes its reply, and must not hold up the others for longer than this.
const LONGEST_CHARGE: Duration = Duration::from_secs(2);
/// A flag for compression, and the message's length.
const GRPC_HEADER_BYTES: usize = 5;
/// The keys of two fields of `FetchReply`.
const TENSORS_KEY: u8 = 1 << 3 | 2;
const PADDING_KEY: u8 = 5 << 3 | 2;

/// Put among a response's extensions. The charge ends when the last part is dropped.
#[derive(Clone)]
pub struct UnsentTensors(Vec<Bytes>);

impl UnsentTensors {
    pub fn new(parts: Vec<Bytes>, charge: Charge) -> Self {
        let (sender, sent) = oneshot::channel();
        tokio::spawn(async move {
            let _ = tokio::time::timeout(LONGEST_CHARGE, sent).await;
            drop(charge);
        });
        let unsent = Arc::new(sender);
        let charged = |bytes| {
            let _unsent = unsent.clone();
            Bytes::from_owner(ChargedBytes { bytes, _unsent })
        };
        Self(parts.into_iter().map(charged).collect())
    }
}

struct ChargedBytes {
    bytes: Bytes,
    _unsent: Arc<oneshot::Sender<()>>,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub async fn append_tensors(mut response: Response) -> Response {
    let Some(UnsentTensors(parts)) = response.extensions_mut().remove() else {
        return response;
    };
    let (head, body) = response.into_parts();
    let opened = body.collect().await.ok().and_then(|body| {
        let trailers = body.trailers().cloned();
        let opening = opening(&body.to_bytes(), parts.iter().map(Bytes::len).sum())?;
        Some((opening, trailers))
    });
    let Some((opening, trailers)) = opened else {
        let refusal = Status::invalid_argument("a reply is over 4 GiB; lower `batch_size`");
        return refusal.into_http::<Body>().into_response();
    };
    let data = std::iter::once(opening).chain(parts);
    let body = Body::from_stream(stream::iter(data.map(Ok::<_, Infallible>)));
    let body = body.with_trailers(std::future::ready(trailers.map(Ok)));
    Response::from_parts(head, Body::new(body))
}

/// All that goes before the tensors, padded so that the trainer can use them where they arrive.
fn opening(framed_reply: &[u8], tensor_bytes: usize) -> Option<Bytes> {
    let mut field = vec![TENSORS_KEY];
    prost::encode_length_delimiter(tensor_bytes, &mut field).ok()?;
    let unpadded = framed_reply.len() + 2 + field.len();
    let padding = unpadded.next_multiple_of(WIRE_ALIGNMENT) - unpadded;

    let mut out = vec![0];
    out.put_u32(u32::try_from(unpadded + padding + tensor_bytes - GRPC_HEADER_BYTES).ok()?);
    out.put_slice(framed_reply.get(GRPC_HEADER_BYTES..)?);
    out.put_slice(&[PADDING_KEY, padding as u8]);
    out.put_bytes(0, padding);
    out.put_slice(&field);
    Some(out.into())
}

#[cfg(test)]
mod tests {
    use headrace_proto::v1::FetchReply;
    use prost::Message;

    use super::*;

    #[test]
    fn appended_tensors_are_aligned_and_decode_as_a_field() {
        for (probes, size) in (0..9).zip([0, 1, 64, 127, 128, 16_383, 16_384, 70_000, 3 << 20]) {
            let reply = FetchReply {
                positions: (0..probes).collect(),
                ..FetchReply::default()
            };
            let framed = [&[0; GRPC_HEADER_BYTES], &*reply.encode_to_vec()].concat();
            let (opening, tensors) = (opening(&framed, size).unwrap(), vec![7; size]);
            assert_eq!(opening.len() % WIRE_ALIGNMENT, 0);

            let sent = [&*opening, &tensors].concat();
            let (header, message) = sent.split_at(GRPC_HEADER_BYTES);
            assert_eq!(header[1..], (message.len() as u32).to_be_bytes());
            let received = FetchReply::decode(message).unwrap();
            assert_eq!(received.positions, reply.positions);
            assert_eq!(received.tensors, tensors);
        }
        assert_eq!(opening(&[0; GRPC_HEADER_BYTES], 1 << 32), None);
    }
}
