//! Keeps a reply charged to the worker's budget until its last byte has gone to the socket.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::oneshot;

use crate::budget::Charge;

/// A frozen trainer never takes its reply, and must not hold up the others for longer than this.
const LONGEST_CHARGE: Duration = Duration::from_secs(2);

/// Put among a response's extensions. The charge ends when the last clone is dropped.
#[derive(Clone)]
pub struct Unsent(#[expect(dead_code, reason = "held for its drop")] Arc<oneshot::Sender<()>>);

impl Unsent {
    pub fn new(charge: Charge) -> Self {
        let (sender, sent) = oneshot::channel();
        tokio::spawn(async move {
            let _ = tokio::time::timeout(LONGEST_CHARGE, sent).await;
            drop(charge);
        });
        Self(Arc::new(sender))
    }
}

struct ChargedBytes {
    bytes: Bytes,
    _unsent: Unsent,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Moves the charge to the encoded bytes, which HTTP/2 holds after it is done with the response.
pub async fn charge_body(mut response: Response) -> Response {
    let Some(unsent) = response.extensions_mut().remove::<Unsent>() else {
        return response;
    };
    let charged = move |bytes| {
        Bytes::from_owner(ChargedBytes {
            bytes,
            _unsent: unsent.clone(),
        })
    };
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&charged))))
}
