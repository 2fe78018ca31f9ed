//! Encrypted Parquet files under a commit log.
//!
//! A writer stages a file, then publishes it with a commit that also records the offsets and
//! sequences it covers. The commit gives each row a permanent [`Position`] within a [`Block`].
//! Readers fetch and decode a [`Span`] of blocks, a few columns at a time. `docs/table.md` gives
//! the formats.
//!
//! ```
//! # use std::sync::Arc;
//! # use arrow_array::{Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
//! # use headrace_table::*;
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let mut config = TableConfig::new("clicks");
//! config.resolve(folder.path());
//! let keys = Arc::new(Keys::create(&config.keys)?);
//! let schema = Schema::from_columns([("user".into(), "int64".parse()?)]);
//! let table = Table::create(&config, schema.clone(), &keys).await?;
//!
//! let rows = RecordBatch::try_new(schema.to_arrow_stored(), vec![
//!     Arc::new(Int64Array::from(vec![42])),
//!     Arc::new(TimestampMicrosecondArray::from(vec![table.now().0]).with_timezone("UTC")),
//!     Arc::new(StringArray::from(vec!["web-1"])),
//! ])?;
//! let file = table.write_file(&keys, &schema, vec![rows]).await?;
//! table.commit(vec![file], Progress::default()).await?;
//!
//! let block = table.block_at(Position(0)).await?.unwrap();
//! let columns = [schema.column_id("user").unwrap(), ColumnId::POSITION];
//! let fetched = BlockReader::new(table, keys).fetch(&block, &schema, &columns).await?;
//! assert_eq!(fetched.decode(&columns)?.num_rows(), 1);
//! # Ok(())
//! # }
//! ```

mod block;
pub mod clock;
mod column_order;
mod config;
mod cut;
mod distinct_rows;
mod encoded;
mod encoding;
mod environment;
mod error;
mod fault;
mod file;
mod file_schema;
mod fills;
mod format;
mod ids;
mod key_retirement;
pub mod keys;
mod listing;
mod log;
mod log_watch;
mod names;
mod objects;
mod progress;
mod range_set;
mod reader;
pub mod reject_counts;
pub mod s3;
mod schema;
mod side;
mod span;
mod spill;
pub mod stages;
pub mod storage;
mod store;
mod sweep;
mod table;
mod upkeep;
mod verify;
mod whole_file;
pub mod wire;
mod writer;

use block::DataFile;
pub use block::{Block, BlockSummary, MAX_BLOCK_BYTES, MAX_BLOCK_ROWS, StagedFile};
pub use column_order::ColumnOrder;
pub use config::TableConfig;
pub use distinct_rows::DistinctRows;
pub use encoded::EncodedRows;
pub use encoding::packed;
pub use environment::{Environment, Host, sabotaged};
pub use error::{Result, TableError};
pub use file::FooterKey;
pub use format::Format;
pub use ids::{BlockId, ColumnId, CommitNumber, Position, SectionId, TableId, Timestamp};
pub use keys::Keys;
pub use listing::TableFile;
pub use log::{Commit, Expiry, Head, Reason, Rewrite, Usage};
pub use log_watch::LogWatch;
pub use objects::Objects;
pub use progress::{ClaimKey, Progress, Source};
pub use range_set::RangeSet;
pub use reader::{BlockReader, FetchedSpan, SpanRows};
pub use schema::{Column, ColumnType, MAX_COLUMNS, Schema, SchemaChange, Section, ValueType};
pub use span::Span;
pub use spill::SpillFile;
pub use table::Table;
pub use upkeep::{Edit, Erasure, Hold, NewValues, Pass, Task, Upkeep, UpkeepConfig, WriteOff};
pub use verify::Verification;
