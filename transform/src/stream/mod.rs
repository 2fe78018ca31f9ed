//! A job's stream of rows, as master, worker and client all speak of it.
//!
//! A [`BoundJob`] is a job checked against one table, and named by a digest. A [`Leg`] is a range of
//! rows read with one such job. A [`Cursor`] lists the legs that a model has been trained on.

mod bound_job;
mod cursor;
mod leg;

pub use bound_job::BoundJob;
pub use cursor::{Cursor, CursorMismatch};
pub use leg::{Edge, Leg};
