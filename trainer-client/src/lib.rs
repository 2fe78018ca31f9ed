//! Headrace's [`Loader`], for trainers, and [`Producer`], for those who send events.
//!
//! A program that only sends can depend on `headrace-producer` alone, which is much smaller.
//!
//! ```no_run
//! use headrace_client::{Job, Loader, LoaderOptions, Next, Source};
//!
//! # async fn train() -> Result<(), Box<dyn std::error::Error>> {
//! let job = Job::from_toml(r#"dense = [{ columns = ["price"] }]"#, "job.toml")?;
//! let source = Source::Service("http://127.0.0.1:7400".into());
//! let mut loader = Loader::open(source, job, LoaderOptions::default()).await?;
//! while let Next::Step(step) = loader.next().await? {
//!     println!("{} rows, up to {:?}", step.batch.rows, step.cursor.position());
//! }
//! loader.mark("model-123", loader.cursor()).await?;
//! # Ok(())
//! # }
//! ```

mod features;
mod loader;
mod model_report;

pub use features::FeatureService;
pub use headrace_producer::{
    Producer, ProducerError, ProducerOptions, ProducerStats, Receipt, RejectedRow, Rows,
};
pub use headrace_proto::{ConnectError, Credentials};
pub use headrace_transform::{Batch, Ids, Job, Layout, Recipe, SharedLists};
pub use loader::{
    Agreement, Bottleneck, Cursor, Loader, LoaderError, LoaderOptions, LoaderStats, Marker, Next,
    Notice, Recipes, RunStart, Source, StallMeter, Stalls, Step, Transport, read_job,
};
// For the Python package's copies to a GPU.
#[doc(hidden)]
pub use loader::{Handover, HostBuffer, LentBuffer, LentBuffers, Packed};
// For the Python package's `Follower`.
#[doc(hidden)]
pub use {
    headrace_proto::v1::ServedWeights,
    model_report::{FollowerFacts, ModelReporter},
};
