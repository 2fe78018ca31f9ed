//! Headrace's gRPC services and connection set-up.

mod connect;
mod credentials;
mod lease_line;
mod link;
pub mod sender;
mod version;

pub use connect::{
    CONNECTION_WINDOW, ConnectError, MAX_FRAME_BYTES, MAX_JOB_BYTES, MAX_MESSAGE_BYTES,
    MAX_REQUEST_BYTES, STREAM_WINDOW, cause_of, has_expired, is_denial, is_retryable, is_untrusted,
    never_connected,
};
pub use credentials::Credentials;
pub use lease_line::{LEASE_STREAM_LIFE, LeaseLine};
pub use link::Link;
pub use version::{WIRE_VERSION, panic_status, reads_spans, reads_typed};

/// The messages, clients and servers generated from the `.proto` files.
pub mod v1 {
    tonic::include_proto!("headrace.v1");
}
