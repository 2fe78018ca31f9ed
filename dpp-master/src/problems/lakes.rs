//! What keeps a lake's rows from the table. Its follower reports the rest itself, as faults.

use headrace_table::stages::LakeReport;

use super::pipeline::{DELAYED_SECONDS, RESTART_SECONDS};
use super::{Finding, NOTICE};
use crate::words::{counted, duration, flag};
use crate::{LakeStatus, NodeState, Status};

pub fn findings(status: &Status) -> impl Iterator<Item = Finding> {
    status.lakes.iter().flat_map(|lake| {
        let found = [stopped(lake), stuck(lake), delayed(lake)];
        found.into_iter().flatten().map(|finding| Finding {
            subject: lake.id.clone(),
            ..finding
        })
    })
}

fn stopped(lake: &LakeStatus) -> Option<Finding> {
    let how = match lake.state {
        NodeState::Left if !lake.failed => "has been shut down",
        NodeState::Silent => "stopped reporting",
        _ => return None,
    };
    let summary = format!("The follower of {} {how}", lake.location);
    let remedy = format!(
        "Start it again, with `headrace import --follow` or `headrace serve`. If the lake is no \
         longer followed, run `headrace status {}`.",
        flag("--remove-node", &lake.id)
    );
    Some(Finding {
        detail: "New files are not loaded.".into(),
        since: Some(lake.last_seen),
        grace: RESTART_SECONDS,
        ..Finding::new(LakeReport::STOPPED, summary, remedy)
    })
}

fn stuck(lake: &LakeStatus) -> Option<Finding> {
    let first = lake.stuck.first().filter(|_| lake.state == NodeState::Up)?;
    let files = counted(lake.stuck_files, "files");
    let summary = format!("{files} of {} cannot be loaded", lake.location);
    let remedy = "The follower's log has each file's whole path and the cause. Finish, replace or \
                  remove the file; the follower goes on with the others meanwhile.";
    Some(Finding {
        detail: format!("{} {}.", first.path, first.reason),
        ..Finding::new("lake_file_stuck", summary, remedy)
    })
}

/// A backfill is far behind too, but it keeps loading.
fn delayed(lake: &LakeStatus) -> Option<Finding> {
    let is_explained = lake.state != NodeState::Up || lake.stuck_files > 0;
    if is_explained || lake.lag_seconds <= DELAYED_SECONDS {
        return None;
    }
    let lag = duration(lake.lag_seconds);
    let summary = format!("The table is {lag} behind {}", lake.location);
    let remedy = "Read the follower's log. If it is only slow, give it more cores.";
    let is_stalled = lake.stalled_seconds > DELAYED_SECONDS;
    Some(Finding {
        detail: format!(
            "It has yet to load {}.",
            counted(lake.waiting_files, "files")
        ),
        grace: if is_stalled { 0.0 } else { NOTICE },
        ..Finding::new("lake_delayed", summary, remedy)
    })
}
