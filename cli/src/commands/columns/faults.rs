//! Turns the watcher's report into the status's problems.

use std::time::Duration;

use headrace_drift::{Change, Report, Shift};
use headrace_master::Monitor;
use headrace_master::words::{counted, flag};
use headrace_table::stages::Fault;
use headrace_table::{Position, Table, TableError};

const POLL: Duration = Duration::from_secs(1);
/// Further shifts are only counted, so that they do not bury other problems.
const SHIFTS_NAMED: usize = 3;
const UNWATCHED_AFTER: Duration = Duration::from_secs(120);
const SHIFTED: &str = "column_shifted";

/// While the report cannot be read, what it last said stands.
pub async fn keep_reporting(table: Table, monitor: Monitor) {
    loop {
        match faults(&table).await {
            Ok(faults) => monitor.set_outside_faults(faults),
            Err(error) => tracing::debug!("cannot read the report on columns: {error}"),
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn faults(table: &Table) -> Result<Vec<Fault>, TableError> {
    let Some(report) = Report::load(table).await? else {
        return Ok(Vec::new());
    };
    let (now, shifts) = (table.now(), report.shifts.iter());
    let mut current = shifts.filter(|shift| shift.is_current(now));
    let mut faults = Vec::from_iter(current.by_ref().take(SHIFTS_NAMED).map(shifted));
    faults.extend(current.next().map(|next| {
        Fault {
            kind: SHIFTED.into(),
            message: format!("In all, {} columns have shifted", report.shifted_columns),
            remedy: "`headrace columns` lists them. If the changes are meant, run \
                 `headrace columns --accept-all`."
                .into(),
            since: next.since,
        }
    }));

    let unwatched = Position(report.watched_to).max(table.head().oldest_position);
    let waiting = table.block_at(unwatched).await.ok().flatten();
    let since = waiting.map(|block| block.commit_time);
    let since = since.filter(|&since| now.since(since) > UNWATCHED_AFTER);
    faults.extend(since.map(|since| {
        Fault {
            kind: "columns_unwatched".into(),
            message: "New rows are not being watched for shifts".into(),
            remedy: "That takes a process with the keys. Start a compactor or a worker, or if one \
                 is running, read its log and run `headrace verify`."
                .into(),
            since,
        }
    }));
    Ok(faults)
}

fn shifted(shift: &Shift) -> Fault {
    let name = &shift.column;
    Fault {
        kind: SHIFTED.into(),
        message: format!("The column {name} {}", what_changed(shift.change)),
        remedy: format!(
            "Check what sent or imported the rows from about position {} on, and correct them \
             with `headrace amend`. If the change is meant, run `headrace columns {}`.",
            shift.position,
            flag("--accept", name)
        ),
        since: shift.since,
    }
}

/// Such as "has become about 1,000 times larger".
pub fn what_changed(change: Change) -> String {
    match change {
        Change::Null { before, after } => {
            let [before, after] = [before, after].map(|share| (share * 100.0).round());
            format!("has turned null: {after}% of its rows, from {before}%")
        }
        Change::Zero => "has turned zero or empty".into(),
        Change::Scale { factor } => {
            let way = if factor > 1.0 { "larger" } else { "smaller" };
            let times = match factor.max(1.0 / factor).round() {
                times @ ..1e12 => counted(times as u64, "times"),
                times => format!("{times:.0e} times"),
            };
            format!("has become about {times} {way}")
        }
    }
}
