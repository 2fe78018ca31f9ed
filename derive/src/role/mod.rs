//! The `derive` role: follows a table, fills its sections, and answers for rows that are served.
//!
//! Each section has an *index* in the state, and a *follower* that keeps it in step with the table
//! that feeds it. A section's *frontier* is its first block that is not filled. Followers at one
//! frontier form a *lane*, which fills one file with one rewrite. Lanes run side by side, so a
//! backfill does not hold up live rows.
//!
//! The log alone says what is filled. The state is a cache of stored rows: it may be behind or lost,
//! and any number of derivers give the same values.
//!
//! | Module | Job |
//! |---|---|
//! | `folder`, `followed`, `roster`, `session` | What the parts share |
//! | `side_table`, `follower`, `fill`, `step`, `lanes` | Deriving |
//! | `keeper`, `forget` | Saving the state, and seeing erased rows out of it |
//! | `reporter`, `outage`, `metrics`, `parity` | What it says of itself |
//! | `features` | Answers to `/v1/features` |
//! | `running`, `deriver` | Run them all |

mod blocking;
mod deriver;
mod error;
mod features;
mod fill;
mod folder;
mod followed;
mod follower;
mod forget;
mod keeper;
mod lanes;
mod metrics;
mod options;
mod outage;
mod parity;
mod reporter;
mod roster;
mod row_group_size;
mod running;
mod session;
mod side_table;
mod step;

pub use self::deriver::{Deriver, SectionSummary, Summary};
pub use self::error::DeriveError;
pub use self::features::{Answer, Encoding, Features, Inquiry, Question, Refusal};
pub use self::forget::forget_erased;
pub use self::options::{OpenSource, Options};
