//! The last step of an erasure: making sure that no deriver's state still holds the rows.

use std::time::Duration;

use headrace_table::stages::{DeriverReport, Report};
use headrace_table::{Result, Table};
use tokio::time::{Instant, sleep, sleep_until};

use super::folder::{STATE_KEYS, key_path};
use super::followed::LEASE;

const POLL: Duration = Duration::from_millis(100);
/// Long enough to rewrite a large state, which takes less than building it again.
const PATIENCE: Duration = Duration::from_secs(10 * 60);
/// A deriver that reports a fault may not be able to follow at all.
const PATIENCE_WITH_FAULTS: Duration = Duration::from_secs(10);
/// A look at the log can miss commits for this long, if they were trimmed at once.
const LEASE_MARGIN: Duration = Duration::from_secs(1);

/// Returns once no deriver of `table` can read, or answer from, a row that `table` has lost so far.
/// With `source`, the same goes for the rows of that table, which `table`'s lookups read.
///
/// Running derivers take the rows out, and say so. Any other state loses its key, and so must be
/// built again; the result counts those.
pub async fn forget_erased(table: &Table, source: Option<&Table>) -> Result<usize> {
    table.catch_up().await?;
    let (revision, began) = (table.last_edit(), Instant::now());
    let source = match source {
        Some(source) => Some((source.id(), source.catch_up().await?.revision)),
        None if revision == 0 => return Ok(0),
        None => None,
    };
    let confirms = |Report { details, .. }: &Report<DeriverReport>| {
        let seen =
            source.and_then(|(id, wanted)| Some((*details.source_revisions.get(&id)?, wanted)));
        details.revision >= revision && seen.is_none_or(|(seen, wanted)| seen >= wanted)
    };
    // A state that is begun after this is built from what is left.
    let mut keys = table.list_side(STATE_KEYS).await?;
    let reports = loop {
        let reports = Report::<DeriverReport>::list(table).await?;
        let is_awaited = |report: &Report<DeriverReport>| {
            let patience = if report.faults.is_empty() {
                PATIENCE
            } else {
                PATIENCE_WITH_FAULTS
            };
            !confirms(report) && report.is_live(table.now()) && began.elapsed() < patience
        };
        if !reports.iter().any(is_awaited) {
            break reports;
        }
        sleep(POLL).await;
    };

    let report_of = |key: &String| reports.iter().find(|report| key_path(&report.id) == *key);
    keys.retain(|key| !report_of(key).is_some_and(confirms));
    for key in &keys {
        table.delete_side(key).await?;
    }
    let may_be_serving = keys.iter().any(|key| report_of(key).is_none())
        || (reports.iter()).any(|report| !report.left && !confirms(report));
    if may_be_serving {
        sleep_until(began + LEASE + LEASE_MARGIN).await;
    }
    Ok(keys.len())
}
