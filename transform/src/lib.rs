//! Jobs, filters, feature operators and the batch layout.
//!
//! This crate reads no clock and, but for [`Leg::first_block`], does no I/O. Its results are the same
//! bits on every CPU. Rows go through it in this order:
//!
//! | Step | Module | Does |
//! |---|---|---|
//! | [`Job`] | `job` | parses what the user wrote |
//! | [`Plan::bind`] | `graph`, `sql`, `ops` | checks it against a schema, and builds a graph of steps |
//! | [`Plan::select`] | `plan` | filters, samples and orders a block's rows |
//! | [`Plan::apply`] | `plan`, `series` | computes their [`Tensors`], once for each distinct value |
//! | [`Batch::assemble`] | `output` | cuts a trainer's batch from tensors, which may have crossed the wire |
//!
//! For a GPU, `device` takes the place of the last two.
//! [`Fitter`] learns vocabularies and statistics, and [`Transform`] gives serving the same features,
//! from the [`Recipe`] that a checkpoint carries.
//! [`profile`] describes a job's features, and how they drift.
//! A program adds a transform of its own by implementing [`Operator`].
//! [`BoundJob`], [`Leg`] and [`Cursor`] name a job and a place in its stream for all roles.

mod device;
mod error;
mod fit;
mod graph;
mod job;
mod literal;
mod ops;
mod output;
mod plan;
pub mod profile;
mod series;
mod serving;
mod simd;
mod sql;
mod statement;
mod stream;
mod types;

#[doc(hidden)]
pub use device::{DevicePlan, Handover, Piece, Program, RECORDS as HANDOVER_RECORDS};
pub use error::{JobError, TransformError};
pub use fit::{Artifact, Fitter, Growth};
pub use job::{Bound, IdType, Job};
pub use ops::{Operator, OperatorError, built_in_operator, register_operator};
#[doc(hidden)]
pub use ops::{registered_operators, replace_operator};
pub use output::{Batch, Ids, Layout, SharedLists, SparseFeature, Tensors, WIRE_ALIGNMENT};
#[doc(hidden)]
pub use output::{PackedArray, Packing};
pub use plan::{Plan, RowCounts, Selection, order_key};
pub use serving::{Changes, Input, Recipe, RecipeError, Request, Transform};
pub use statement::{Assignment, Condition};
pub use stream::{BoundJob, Cursor, CursorMismatch, Edge, Leg};
