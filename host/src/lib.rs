//! What the read path asks of its machine. The system calls that need `unsafe` are all here, behind
//! safe functions.

pub mod allocator;
mod memory_limit;
mod scheduling;
pub mod shared_memory;

pub use memory_limit::memory_limit;
pub use scheduling::{Duty, give_way_to_trainer};
