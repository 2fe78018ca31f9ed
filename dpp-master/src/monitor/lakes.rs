//! Followed lakes, as the status shows them.

use headrace_table::Timestamp;
use headrace_table::stages::{LakeReport, Report};

use crate::status::unix_seconds;
use crate::{LakeStatus, NodeState};

pub fn lake(report: &Report<LakeReport>, now: Timestamp) -> LakeStatus {
    let lake = &report.details;
    let state = match (report.left, report.is_live(now)) {
        (true, _) => NodeState::Left,
        (false, true) => NodeState::Up,
        (false, false) => NodeState::Silent,
    };
    // A running follower has probably listed the lake again since it reported.
    let unlisted = match state {
        NodeState::Up => report.time.since(lake.listing_due),
        NodeState::Left | NodeState::Silent => now.since(lake.listing_due),
    };
    let lag = now.since(lake.oldest_waiting.unwrap_or(now)).max(unlisted);
    LakeStatus {
        id: report.id.clone(),
        location: lake.location.clone(),
        state,
        failed: (report.faults.iter()).any(|fault| fault.kind == LakeReport::STOPPED),
        last_seen: unix_seconds(report.time),
        files: lake.files,
        waiting_files: lake.waiting_files,
        lag_seconds: lag.as_secs_f64(),
        stalled_seconds: lag.min(now.since(lake.last_progress)).as_secs_f64(),
        stuck_files: lake.stuck_files,
        stuck: lake.stuck.clone(),
    }
}
