//! Computes histories, windows and lookups from rows that are given in order of position.
//!
//! A [`State`] is a folder that holds an [`Index`] for each [`Rule`]. An index keeps every row that
//! it has been given, because a late row may need any of them. A key's rows lie in a B-tree, in
//! order of (time, position), whose branches hold a window's aggregates of all that is below them.
//! So a row costs O(log n) however late it is, and however hot its key.
//!
//! - Values depend on the rows alone: never on the trees' shapes, the cache or a restart.
//! - Nodes live in a write-back cache with a budget in bytes, above RocksDB. Values there are
//!   sealed, and keys hold only keyed hashes and serial numbers.
//! - Only a checkpoint survives the process, and it never holds part of a block.
//!
//! ```
//! # use std::{sync::Arc, time::Duration};
//! # use arrow_array::{Int64Array, TimestampMicrosecondArray};
//! # use headrace_derive::engine::*;
//! # use headrace_table::{BlockId, Position};
//! # let folder = tempfile::tempdir()?;
//! let state = State::open(folder.path(), &[7; 32], 64 << 20)?;
//! let minute = Duration::from_secs(60);
//! let kind = Kind::Window { over: minute, hop: minute, aggregates: vec![Aggregate::CountRows] };
//! let index = state.index(1, &Rule { kind, delay: Duration::ZERO, values: vec![] })?;
//! let rows = Rows {
//!     positions: (0..3).map(Position).collect(),
//!     times: Arc::new(TimestampMicrosecondArray::from(vec![10, 30, 20])),
//!     keys: vec![Arc::new(Int64Array::from(vec![42, 42, 42]))],
//!     values: vec![],
//!     passes_where: None,
//! };
//! let counts = index.advance(BlockId(0), 0, &rows)?;
//! assert_eq!(*counts[0], Int64Array::from(vec![0, 1, 1]));
//! state.checkpoint()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answers;
mod cache;
mod cells;
mod column;
mod entry;
mod error;
mod folder;
mod forest;
mod index;
mod key;
mod leaf;
mod limits;
mod node;
mod pager;
mod pool;
mod query;
mod record;
mod rows;
mod rule;
mod seal;
mod state;
mod store;
mod strings;
mod summary;
mod tree;
mod varint;
mod walk;
mod warm;

pub use error::{EngineError, Result};
pub use index::Index;
pub use key::{KeyHash, KeyHasher};
#[doc(hidden)]
pub use limits::Limits;
pub use limits::MIN_MEMORY;
pub use rows::Rows;
pub use rule::{Aggregate, Kind, MAX_HISTORY_ITEMS, MAX_LAST, MAX_OUTPUT_BYTES, Rule};
pub use state::{State, Usage};
