//! Channels tuned for tensors, and the one reading of a failed call.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tonic::transport::Endpoint;
use tonic::{Code, Status};

use crate::version::is_panic;

/// Room for all the tensors of one block. tonic's default is 4 MiB.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// The longest job, as JSON. Its text goes with every request for a block.
pub const MAX_JOB_BYTES: usize = 4 << 20;
/// Room for a job and all that goes with it.
pub const MAX_REQUEST_BYTES: usize = 2 * MAX_JOB_BYTES;
/// HTTP/2's default windows of 64 KiB would hold a stream to a fraction of the link.
pub const STREAM_WINDOW: u32 = 8 << 20;
pub const CONNECTION_WINDOW: u32 = 32 << 20;
pub const MAX_FRAME_BYTES: u32 = 256 << 10;

/// Pings find a peer that is frozen or cut off, which TCP alone would take minutes to do.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
pub(crate) const CONNECT_TIMEOUT: Duration = PING_TIMEOUT;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0:?} is not the address of a Headrace service; write it like http://127.0.0.1:7400")]
    Address(String),

    #[error("an address cannot hold a user or a password; put the token in HEADRACE_TOKEN")]
    SecretInAddress,

    #[error("the token holds a space or a character outside ASCII; copy it again")]
    Token,

    #[error("cannot use {} as the CA file: {cause}", path.display())]
    CaFile { path: PathBuf, cause: String },

    #[error("cannot set up TLS for {address}: {cause}; check HEADRACE_CA_FILE")]
    Tls { address: String, cause: String },
}

pub(crate) fn endpoint(address: &str) -> Result<Endpoint, ConnectError> {
    if address.contains('@') {
        return Err(ConnectError::SecretInAddress);
    }
    let refuse = || ConnectError::Address(address.to_owned());
    let url = match address.split_once("://") {
        Some(("http" | "https", _)) => address.to_owned(),
        Some(_) => return Err(refuse()),
        None => format!("http://{address}"),
    };
    let endpoint = Endpoint::from_shared(url).map_err(|_| refuse())?;
    if endpoint.uri().host().is_none_or(str::is_empty) {
        return Err(refuse());
    }
    Ok(endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME_BYTES))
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
    ) && !is_panic(status)
}

/// Whether the call failed before any of it was sent.
pub fn never_connected(status: &Status) -> bool {
    let mut causes = std::iter::successors(status.source(), |&cause| cause.source());
    causes.any(|cause| cause.is::<tonic::ConnectError>())
}

/// Whether the rows asked for have expired. tonic uses the same code for a message that is too long.
pub fn has_expired(status: &Status) -> bool {
    status.code() == Code::OutOfRange && !status.message().contains("message length too large")
}

/// Whether TLS failed in a way that only new settings mend, such as an unknown certificate.
pub fn is_untrusted(status: &Status) -> bool {
    tls_remedy(status).is_some()
}

/// Whether the call failed on the token or the certificate, which waiting does not mend.
pub fn is_denial(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unauthenticated | Code::PermissionDenied
    ) || is_untrusted(status)
}

/// The server's message, or else the root of the transport's failure.
pub fn cause_of(status: &Status) -> String {
    match (status.source().map(root_cause), tls_remedy(status)) {
        (Some(root), Some(remedy)) => format!("{root}; {remedy}"),
        // That is how HTTP/2 reads the alert with which a TLS server answers plain text.
        (Some(root), None) if root.to_string().ends_with("frame with invalid size") => {
            format!("{root}; if the service has TLS, use https://")
        }
        (Some(root), None) => root.to_string(),
        _ if status.message().is_empty() => status.code().description().to_owned(),
        _ => status.message().to_owned(),
    }
}

pub(crate) fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

fn tls_remedy(status: &Status) -> Option<&'static str> {
    let root = root_cause(status).downcast_ref::<io::Error>()?;
    match root.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(_) => Some(
            "set HEADRACE_CA_FILE to the authority that signed the service's certificate, and use \
             a name that the certificate bears",
        ),
        rustls::Error::InvalidMessage(_) => Some("if the service has no TLS, use http://"),
        _ => None,
    }
}
