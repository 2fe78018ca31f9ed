//! Between a reader and the store: where chunks come from, the SSD cache and the I/O report.
//!
//! Everything here handles ciphertext only. `docs/storage.md` describes it for users.

mod cache;
mod chunks;
mod report;

pub use cache::{Admission, CacheConfig, Demand, LaterRead, RangeCache, ReaderId};
pub use chunks::{ChunkSource, ReadCost};
pub use report::{IoReport, Operations, SizeClass, Slice};

pub use crate::store::trace::{trace_to, untraced};
