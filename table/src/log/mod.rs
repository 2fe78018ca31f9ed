//! The commit log: numbered records, each written create-if-absent, and the state they add up to.
//!
//! The floor and the commits after it are the truth. Checkpoints only shorten the replay, and the
//! index keeps old blocks out of memory.

mod block_list;
mod change;
mod checkpoint;
mod claims;
mod commit;
mod floor;
mod follow;
mod index;
mod index_edit;
mod lookup;
mod publish;
pub(crate) mod record;
mod state;

pub use self::change::{Expiry, Reason, Rewrite};
pub(crate) use self::checkpoint::{CHECKPOINTS, load_state, read_state};
pub use self::commit::Commit;
pub(crate) use self::commit::{Identity, LOG, list_numbers, read_commit};
pub(crate) use self::floor::{FLOOR, read_floor, state_at_floor};
pub(crate) use self::index::PageCache;
pub(crate) use self::lookup::Target;
pub(crate) use self::publish::create_commit;
pub(crate) use self::state::State;
pub use self::state::{Head, Usage};
