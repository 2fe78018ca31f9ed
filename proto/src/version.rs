//! Wire versions, by which roles of different releases work together. `master.proto` lists them.

use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

/// What this release puts in every `wire_version` field.
pub const WIRE_VERSION: u32 = 2;

/// Tells a service's own INTERNAL from the one with which tonic reports some broken connections.
const PANIC_HEADER: &str = "headrace-panicked";

/// Whether a peer reads the messages of `table.proto`, and needs no JSON in their place.
pub fn reads_typed(wire_version: u32) -> bool {
    wire_version >= 1
}

/// Whether a peer knows a span by its name, and the bulletins and leases that go with that.
pub fn reads_spans(wire_version: u32) -> bool {
    wire_version >= 2
}

/// Reports a panic to a caller of `wire_version`. One of version 0 would retry an INTERNAL until
/// its timeout, so it gets a code that it knows to be final.
pub fn panic_status(message: String, wire_version: u32) -> Status {
    if wire_version == 0 {
        return Status::failed_precondition(message);
    }
    let mut status = Status::internal(message);
    (status.metadata_mut()).insert(PANIC_HEADER, MetadataValue::from_static("1"));
    status
}

pub(crate) fn is_panic(status: &Status) -> bool {
    status.code() == Code::Internal && status.metadata().contains_key(PANIC_HEADER)
}
