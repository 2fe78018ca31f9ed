//! Between the table and its bytes: S3, the shape of requests, the SSD cache and the I/O trace.
//!
//! Everything here handles ciphertext only. `docs/storage.md` describes it for users.

mod cache;
mod chunks;
pub(crate) mod coalesce;
mod report;
pub(crate) mod s3;
pub(crate) mod trace;

pub use cache::{Admission, CacheConfig, Demand, LaterRead, RangeCache, ReaderId};
pub use chunks::{ChunkSource, ReadCost};
pub use report::{IoReport, Operations, SizeClass, Slice};
pub use trace::trace_to;
