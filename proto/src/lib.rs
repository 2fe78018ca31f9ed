//! Headrace's gRPC services and connection set-up.

mod connect;
mod link;

pub use connect::{
    AddressError, CONNECTION_WINDOW, MAX_FRAME_BYTES, MAX_MESSAGE_BYTES, STREAM_WINDOW, cause_of,
    channel, is_retryable,
};
pub use link::Link;

/// The messages, clients and servers generated from the `.proto` files.
pub mod v1 {
    tonic::include_proto!("headrace.v1");
}
