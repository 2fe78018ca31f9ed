//! Leaves a job's operators to a GPU. The host still reads, decrypts, decompresses and chooses rows.
//!
//! | Step | Module | Does |
//! |---|---|---|
//! | [`DevicePlan::new`] | `features` | finds the features that a device can compute |
//! | [`Program::add`] | `program` | writes their instructions, once for a run |
//! | [`DevicePlan::apply_with`] | `apply`, `bounds` | gives a span's tensors with those features unfinished |
//! | [`Handover::assemble`] | `handover`, `lengths` | lays out a few steps in one buffer, and counts their ids |
//!
//! The host never learns anything from the device. So it works out every size, every count of
//! replaced values and every error itself, and computes on the CPU where it has to for that.

mod apply;
mod bounds;
mod features;
mod handover;
mod lengths;
mod program;

pub use features::DevicePlan;
pub use handover::{Handover, Piece, RECORDS};
pub use program::Program;
