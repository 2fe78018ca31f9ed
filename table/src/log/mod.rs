//! The commit log: numbered records, each written create-if-absent, and the state they add up to.
//!
//! The commits are the truth. Checkpoints only shorten the replay, and index pages only keep old
//! blocks out of memory.

mod checkpoint;
mod claims;
mod commit;
mod index;
mod publish;
mod record;
mod state;

pub(crate) use self::checkpoint::load_state;
pub use self::commit::Commit;
pub(crate) use self::commit::{Identity, read_commit};
pub(crate) use self::index::PageCache;
pub(crate) use self::publish::create_commit;
pub use self::state::Head;
pub(crate) use self::state::State;
