//! Channels tuned for tensors, and the one reading of a failed call.

use std::error::Error;
use std::time::Duration;

use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

/// Room for all the tensors of one block. tonic's default is 4 MiB.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// HTTP/2's default windows of 64 KiB would hold a stream to a fraction of the link.
pub const STREAM_WINDOW: u32 = 8 << 20;
pub const CONNECTION_WINDOW: u32 = 32 << 20;
pub const MAX_FRAME_BYTES: u32 = 256 << 10;

/// Pings find a peer that is frozen or cut off, which TCP alone would take minutes to do.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not the address of a Headrace service; write it like http://127.0.0.1:7400")]
pub struct AddressError(String);

/// A channel to `http://host:port` or `host:port`, which connects on first use and after any break.
/// Call it inside a Tokio runtime.
pub fn channel(address: &str) -> Result<Channel, AddressError> {
    let refuse = || AddressError(address.to_owned());
    let url = match address.split_once("://") {
        Some(("http", _)) => address.to_owned(),
        Some(_) => return Err(refuse()),
        None => format!("http://{address}"),
    };
    let endpoint = Endpoint::from_shared(url).map_err(|_| refuse())?;
    if endpoint.uri().host().is_none_or(str::is_empty) {
        return Err(refuse());
    }
    Ok(endpoint
        .connect_timeout(PING_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME_BYTES)
        .connect_lazy())
}

/// Whether the same call may succeed later. A broken connection can surface as any of several codes.
pub fn is_retryable(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unavailable
            | Code::ResourceExhausted
            | Code::DeadlineExceeded
            | Code::Cancelled
            | Code::Unknown
            | Code::Internal
    )
}

/// The server's message, or else the root of the transport's failure.
pub fn cause_of(status: &Status) -> String {
    match std::iter::successors(status.source(), |&error| error.source()).last() {
        Some(root) => root.to_string(),
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => status.message().to_owned(),
    }
}
