//! What keeps derived columns from being filled, or makes them other than users expect.

use super::pipeline::{DELAYED_SECONDS, RESTART_SECONDS, remedy_at};
use super::{Finding, NOTICE};
use crate::words::{counted, duration, listed, percent};
use crate::{DeriveStatus, PipelineStage, SectionStatus, Status};

/// A running deriver that fills nothing for this many seconds is worth a notice. It may only be at
/// work on a large file, so that is not yet a problem.
const STALLED_SECONDS: f64 = 15.0;
/// The share of rows that may be out of time order, or be served differently, without a notice.
const TOLERATED_SHARE: f64 = 0.05;
/// With fewer recent rows than these, a share says little.
const FEWEST_DERIVED: u64 = 1000;
const FEWEST_SERVED: u64 = 20;

pub fn findings(status: &Status) -> Vec<Finding> {
    let rules = [
        unattended,
        delayed,
        backfill,
        out_of_order,
        served_differently,
    ];
    let found = (rules.iter()).filter_map(|rule| rule(status.derive.as_ref()?));
    found.collect()
}

/// The sections that meet `condition`, if any does, with their names and the most rows that one lacks.
fn sections_where(
    derive: &DeriveStatus,
    condition: impl Fn(&SectionStatus) -> bool,
) -> Option<(Vec<&SectionStatus>, String, String)> {
    let sections = Vec::from_iter(derive.sections.iter().filter(|section| condition(section)));
    let rows = sections.iter().map(|section| section.rows_behind).max()?;
    let names = listed(sections.iter().map(|section| section.name.as_str()));
    Some((sections, names, counted(rows, "rows")))
}

fn most(sections: &[&SectionStatus], figure: fn(&SectionStatus) -> f64) -> f64 {
    sections
        .iter()
        .map(|&section| figure(section))
        .fold(0.0, f64::max)
}

fn unattended(derive: &DeriveStatus) -> Option<Finding> {
    let (sections, names, rows) = sections_where(derive, SectionStatus::is_unattended)?;
    let summary = match derive.sections.iter().any(|section| section.derivers > 0) {
        true => format!("No deriver is running for {names}"),
        false => "No deriver is running".into(),
    };
    // A restart of the master must not excuse rows that have long been waiting.
    let is_overdue = most(&sections, |section| section.lag_seconds) > DELAYED_SECONDS;
    Some(Finding {
        subject: PipelineStage::Derive.name().into(),
        detail: format!("Jobs that read {names} are waiting for {rows}."),
        grace: if is_overdue { 0.0 } else { RESTART_SECONDS },
        ..Finding::new("stage_down", summary, "Start one with `headrace derive`.")
    })
}

fn delayed(derive: &DeriveStatus) -> Option<Finding> {
    // New rows wait behind a backfill, which is no outage for as long as it moves.
    let is_behind = |section: &SectionStatus| {
        section.backfill.is_none() && section.lag_seconds > DELAYED_SECONDS
    };
    let is_late = |section: &SectionStatus| {
        (is_behind(section) && section.losing_ground) || section.stalled_seconds > DELAYED_SECONDS
    };
    let (sections, names, rows) = sections_where(derive, |section| {
        section.derivers > 0 && (is_behind(section) || section.stalled_seconds > STALLED_SECONDS)
    })?;
    let stalled = most(&sections, |section| section.stalled_seconds);
    let detail = match stalled > STALLED_SECONDS {
        true => format!("None of {rows} has been filled for {}.", duration(stalled)),
        false => {
            let lag = duration(most(&sections, |section| section.lag_seconds));
            let trend = match sections.iter().any(|section| section.losing_ground) {
                true => ", and the deriver is not gaining",
                false => "",
            };
            format!("The oldest of {rows} has waited {lag}{trend}.")
        }
    };
    let summary = format!("Rows are waiting for {names} to be derived");
    Some(Finding {
        detail,
        grace: match sections.iter().any(|&section| is_late(section)) {
            true => 0.0,
            false => NOTICE,
        },
        ..Finding::new("derive_delayed", summary, remedy_at(PipelineStage::Derive))
    })
}

fn backfill(derive: &DeriveStatus) -> Option<Finding> {
    let is_underway = |section: &SectionStatus| section.backfill.is_some() && section.can_advance();
    let (sections, names, rows) = sections_where(derive, is_underway)?;
    let done = (sections.iter().filter_map(|section| section.backfill)).fold(1.0, f64::min);
    let done = percent((done * 100.0).floor() / 100.0);
    let summary = format!("Old rows are being filled with {names}: {done} done");
    let remedy = "Let it finish. Only jobs that read those columns wait for it.";
    Some(Finding {
        detail: format!("It has {rows} to go."),
        grace: NOTICE,
        ..Finding::new("derive_backfill", summary, remedy)
    })
}

fn out_of_order(derive: &DeriveStatus) -> Option<Finding> {
    let is_many = |&share: &f64| share > TOLERATED_SHARE && derive.recent_rows >= FEWEST_DERIVED;
    let share = percent(derive.out_of_order_share.filter(is_many)?);
    let summary = format!("{share} of recent rows are out of time order");
    let remedy = "Send or import events in the order of their times. Or give the sections a \
                  `delay` that is longer than events are late, and run \
                  `headrace derive --rebuild NAME`.";
    Some(Finding {
        detail: "A row sees only rows that came before it, so histories and windows lack the \
                 events that arrived later."
            .into(),
        grace: NOTICE,
        ..Finding::new("rows_out_of_order", summary, remedy)
    })
}

fn served_differently(derive: &DeriveStatus) -> Option<Finding> {
    let is_many = |&share: &f64| share > TOLERATED_SHARE && derive.recent_served >= FEWEST_SERVED;
    let share = percent(derive.served_differently_share.filter(is_many)?);
    let summary = format!("{share} of served rows were stored with other derived values");
    let remedy = "Give the sections a `delay` that is longer than events take to be derived, and \
                  run `headrace derive --rebuild NAME`. Log each row with the time that it was \
                  served with.";
    Some(Finding {
        detail: "The model is trained on events that the server could not yet see.".into(),
        grace: NOTICE,
        ..Finding::new("served_differently", summary, remedy)
    })
}
