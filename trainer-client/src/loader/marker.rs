//! Makes lineage marks for one run.

use std::sync::Arc;

use headrace_master::Mark;
use headrace_proto::v1::PutMarkRequest;
use headrace_transform::BoundJob;

use super::connection::Connection;
use super::{Cursor, LoaderError};

/// From [`Loader::marker`](super::Loader::marker). Take it after any resume.
#[derive(Clone)]
pub struct Marker {
    pub(super) connection: Arc<Connection>,
    pub(super) job: Arc<BoundJob>,
    pub(super) resumed_from: Option<Cursor>,
}

impl Marker {
    /// As [`Loader::mark`](super::Loader::mark).
    pub async fn mark(&self, name: &str, cursor: &Cursor) -> Result<(), LoaderError> {
        let job = &self.job.job;
        let table = cursor.table_id().parse().map_err(LoaderError::Invalid)?;
        let mut mark = Mark::new(
            name,
            table,
            &job.name,
            job.batch_size,
            cursor.legs().to_vec(),
        );
        mark.shuffle_seed = cursor.shuffle_seed();
        let resumed_from = self
            .resumed_from
            .iter()
            .filter(|&earlier| earlier != cursor);
        mark.resumed_from = resumed_from
            .flat_map(|earlier| earlier.legs().to_vec())
            .collect();
        let request = &PutMarkRequest {
            mark_json: serde_json::to_string(&mark)?,
        };
        let put = self
            .connection
            .ask_master(|mut master| async move { master.put_mark(request.clone()).await });
        self.connection.waits.limit(put).await.map(drop)
    }
}
