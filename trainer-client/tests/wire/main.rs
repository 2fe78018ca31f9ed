//! What master, worker and loader say to each other, within one wire version and across two.
//!
//! Protobuf does not encode a field that is unset, and a reader skips fields that it does not know.
//! So a request with only the fields of version 0 has the bytes that release 0.1.0 sends, and a
//! server that clears the later fields sees what that release's server sees.

mod panics;
mod rig;
mod spans;
mod version_0_callers;
mod version_0_servers;
