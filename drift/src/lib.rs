//! Watches each column's null share and range, and finds *shifts*: a column that turns null, turns
//! zero or changes scale.
//!
//! It reads committed blocks, so it sees the rows of producers, Kafka and `import` alike, and no
//! writer waits for it. What it learns of values stays in memory, and is read from the table again
//! after a restart or an erasure. Only null shares and the fact of a shift are stored.
//!
//! | Module | Does |
//! |---|---|
//! | `tally`, `counting` | Sum up one column of some rows |
//! | `samples`, `unread` | Keep a bounded series of such sums, and choose the rows to read next |
//! | `shifts` | Finds shifts in one column's series. It is pure |
//! | `view`, `stored` | What people are shown, and the part of it that is stored in the clear |
//! | `survey`, `watcher` | Do the I/O, within a budget, in one process of a table |

mod config;
mod counting;
mod pieces;
mod samples;
mod shifts;
mod stored;
mod survey;
mod tally;
mod unread;
mod view;
mod watcher;

pub use config::DriftConfig;
pub use shifts::{Change, Shift};
pub use stored::{Accepted, Report, SIDE_FOLDER, check_stored};
pub use survey::Survey;
pub use view::{ColumnShares, Shares, ValueRange, View};
pub use watcher::{LatestView, Priority, Watcher};
