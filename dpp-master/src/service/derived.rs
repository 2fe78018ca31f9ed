//! Tells a job that names derived columns why they are not coming.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use headrace_proto::v1::JobSpec;
use headrace_table::stages::REPORT_INTERVAL;
use headrace_table::{ColumnId, Table};
use parking_lot::Mutex;
use tonic::Status;

/// A wait this short is part of every live row's way, and no reason to read the derivers' reports.
const USUAL_WAIT: Duration = Duration::from_secs(1);

/// What was last found to hold each section up, so that many ranks share one look at the reports.
#[derive(Default)]
pub(super) struct DeriverWatch(Mutex<HashMap<String, (Instant, Option<String>)>>);

impl DeriverWatch {
    /// Why a block that was `committed` at that time still lacks some of `columns`. `None` while a
    /// deriver is at work on them, however long a backfill takes.
    pub async fn obstacle(
        &self,
        table: &Table,
        columns: &[ColumnId],
        committed: i64,
    ) -> Option<String> {
        // A commit time in the future is a wrong clock's, and says nothing of the wait.
        if table.now().0.abs_diff(committed) < USUAL_WAIT.as_micros() as u64 {
            return None;
        }
        let (section, _) = table.underived_from(columns)?;
        let known = self.0.lock().get(&section).cloned();
        if let Some((_, cause)) = known.filter(|(seen, _)| seen.elapsed() < REPORT_INTERVAL) {
            return cause;
        }
        let cause = table.why_underived(&section).await.unwrap_or_else(Some);
        let cause = cause.map(|cause| cause.to_string());
        (self.0.lock()).insert(section, (Instant::now(), cause.clone()));
        cause
    }
}

/// Refuses a job whose derived columns have left the schema, since nothing will fill them again.
pub(super) fn check_sections(
    table: &Table,
    job: &JobSpec,
    columns: &[ColumnId],
) -> Result<(), Status> {
    let (Some(bound), current) = (table.schema_at(job.schema_version), table.schema()) else {
        return Ok(());
    };
    let mut derived = bound.derived.iter().flat_map(|section| &section.columns);
    match derived.find(|column| columns.contains(&column.id) && current.column(column.id).is_none())
    {
        Some(column) => Err(Status::failed_precondition(format!(
            "the derived column `{}` has been removed from the table, or rebuilt with another type; \
             make a new Loader",
            column.name
        ))),
        None => Ok(()),
    }
}
