//! The commit log: numbered records, each written create-if-absent, and the state they add up to.
//!
//! The floor and the commits after it are the truth. Checkpoints only shorten the replay, and the
//! index keeps old blocks out of memory. This module has the stored forms, and `table` has what a
//! handle does with them.

mod block_list;
mod change;
mod checkpoint;
pub(crate) mod claims;
mod commit;
mod floor;
pub(crate) mod index;
mod packed_blocks;
pub(crate) mod record;
mod state;

pub(crate) use self::change::{BlockEdit, EventTimes};
pub use self::change::{Expiry, Reason, Rewrite};
pub(crate) use self::checkpoint::{CHECKPOINTS, load_state};
pub use self::commit::{Commit, Head};
pub(crate) use self::commit::{Identity, LOG, list_numbers, read_commit};
pub(crate) use self::floor::{FLOOR, read_floor, read_state, state_at_floor};
pub(crate) use self::index::PageCache;
pub(crate) use self::state::State;
pub use self::state::Usage;
