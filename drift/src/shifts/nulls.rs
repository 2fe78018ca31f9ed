//! Finds where a column's null share jumps.

use super::{Change, Episode, LEAST_BASELINE, Series, Step};
use crate::tally::Tally;

/// A rise of the null share by this much is a jump, and so is losing this share of the values.
const LEAST_RISE: f64 = 0.4;
const LEAST_LOSS: f64 = 0.9;
/// An episode needs as many nulls as this many of the baseline's usual runs of nulls.
const LEAST_RUNS: f64 = 50.0;
/// Where nulls or values come in runs, a long run of nulls may be no more than one guest's session.
const LEAST_CLUSTERED_NULLS: f64 = 5000.0;

pub(super) fn episodes(series: Series) -> Vec<Episode> {
    let mut steps = series.steps(|tally| tally.rows >= 25).peekable();
    // A column may be null until producers first send it, part of the way through the next step.
    let mut began_null = false;
    while (steps.next_if(|step| step.tally.nulls == step.tally.rows)).is_some() {
        began_null = true;
    }
    let (mut found, mut baseline, mut streak) = (Vec::new(), Tally::default(), None::<Step>);
    // The last ordinary step, since a share that has risen slowly is above the whole baseline's.
    let mut recent_shares = [0.0; 2];
    for step in steps.skip(began_null.into()) {
        let usual = baseline.null_share().max(recent_shares[0]);
        if baseline.rows >= LEAST_BASELINE && is_jump(usual, step.tally.null_share()) {
            Step::extend(&mut streak, step);
            continue;
        }
        if let Some(rows) = streak.take() {
            match episode(&rows, &baseline, true) {
                Some(episode) => found.push(episode),
                None => baseline.append(&rows.tally),
            }
        }
        baseline.append(&step.tally);
        // The very last may hold the start of a jump, so it is the one before that counts.
        recent_shares = [recent_shares[1], step.tally.null_share()];
    }
    found.extend(streak.and_then(|rows| episode(&rows, &baseline, false)));
    found
}

fn is_jump(usual: f64, share: f64) -> bool {
    share - usual >= LEAST_RISE || usual < 1.0 && (share - usual) / (1.0 - usual) >= LEAST_LOSS
}

/// `None` if chance could have given so few nulls in a row.
fn episode(rows: &Step, baseline: &Tally, is_over: bool) -> Option<Episode> {
    let run_by_chance = 1.0 / (1.0 - baseline.null_share());
    let usual_run = f64::from(baseline.nulls_in_runs) / f64::from(baseline.null_runs.max(1));
    let needed = match usual_run > 3.0 * run_by_chance || baseline.sizes.is_clustered() {
        true => LEAST_CLUSTERED_NULLS.max(LEAST_RUNS * usual_run),
        false => LEAST_RUNS * run_by_chance,
    };
    let in_thousandths = |share: f64| (share * 1000.0).round() / 1000.0;
    (rows.tally.nulls as f64 >= needed).then(|| Episode {
        change: Change::Null {
            before: in_thousandths(baseline.null_share()),
            after: in_thousandths(rows.tally.null_share()),
        },
        rows: rows.clone(),
        is_over,
    })
}
