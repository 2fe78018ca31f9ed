//! Finds where a column that was seldom zero or empty turns so, as when a producer sends a default.

use headrace_table::ValueType;

use super::{Change, Episode, LEAST_BASELINE, Series, Step};
use crate::tally::Tally;

const SELDOM: f64 = 0.05;
const NEARLY_ALL: f64 = 0.99;
const LEAST_ZEROS: u64 = 200;
/// A column with fewer values at a time, such as a flag or the hour, is all zero in ordinary use.
const LEAST_VARIETY: u32 = 4;

pub(super) fn episodes(series: Series, ty: ValueType) -> Vec<Episode> {
    let (mut found, mut baseline, mut streak) = (Vec::new(), Tally::default(), None::<Step>);
    // A step joins the baseline late, because it may hold the start of an episode.
    let mut previous = Tally::default();
    let mut is_varied = false;
    for step in series.steps(|tally| tally.zeros + tally.sizes.count >= 25) {
        let usual = match baseline.sizes.count >= LEAST_BASELINE {
            true => &baseline,
            false => &previous,
        };
        let is_unusual = is_varied
            && usual.sizes.count >= LEAST_BASELINE
            && usual.zero_share() < SELDOM
            && step.tally.zero_share() >= NEARLY_ALL;
        if is_unusual {
            Step::extend(&mut streak, step);
            continue;
        }
        if let Some(rows) = streak.take() {
            // The steps on both sides of it are mixed.
            found.extend(episode(rows, true));
            previous = Tally::default();
            continue;
        }
        if step.tally.zero_share() < SELDOM {
            is_varied = ty == ValueType::String || step.tally.sizes.variety() >= LEAST_VARIETY;
        }
        baseline.append(&std::mem::replace(&mut previous, step.tally));
    }
    found.extend(streak.and_then(|rows| episode(rows, false)));
    found
}

fn episode(rows: Step, is_over: bool) -> Option<Episode> {
    (rows.tally.zeros >= LEAST_ZEROS).then_some(Episode {
        rows,
        change: Change::Zero,
        is_over,
    })
}
