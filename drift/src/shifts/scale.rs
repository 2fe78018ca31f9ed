//! Finds where a column's values change scale, as when a producer changes their unit.

use headrace_table::ValueType;

use super::{Change, Episode, LEAST_BASELINE, Series, Step};
use crate::tally::Sizes;

/// A gap between mean sizes of 5 is a factor of 32: more than a day of the month ever falls by.
const LEAST_GAP: f32 = 5.0;
const LEAST_VALUES: u64 = 40;

pub(super) fn episodes(series: Series, ty: ValueType) -> Vec<Episode> {
    let (mut found, mut baseline, mut streak) = (Vec::new(), Sizes::default(), None::<Step>);
    let (mut previous, mut least_variance) = (None::<Step>, f32::INFINITY);
    // The streak without its first step, which may begin with ordinary rows.
    let mut settled = Sizes::default();
    for step in series.steps(|tally| tally.sizes.count >= 20) {
        let sizes = step.tally.sizes;
        let is_counting = streak.is_none()
            && baseline.is_rising()
            && (previous.as_ref()).is_some_and(|previous| counts_on(previous, &step, ty));
        if baseline.count >= LEAST_BASELINE && !is_counting {
            let is_shifted = is_far(&baseline, &sizes);
            let is_above = |sizes: &Sizes| sizes.mean > baseline.mean;
            let ended = streak
                .take_if(|rows| !is_shifted || is_above(&rows.tally.sizes) != is_above(&sizes));
            found.extend(ended.and_then(|rows| episode(rows, &settled, &baseline, true)));
            if is_shifted {
                match streak {
                    Some(_) => settled.append(&sizes),
                    None => settled = Sizes::default(),
                }
                Step::extend(&mut streak, step);
                continue;
            }
            // Old and new values together, as during a rollout, would draw the baseline after them.
            least_variance = least_variance.min(baseline.variance);
            if sizes.variance > 2.0 * least_variance + 9.0 {
                continue;
            }
        }
        baseline.append(&sizes);
        previous = Some(step);
    }
    found.extend(streak.and_then(|rows| episode(rows, &settled, &baseline, false)));
    found
}

/// A few distinct values, such as one customer's, may all lie in the tail. So the fewer there are,
/// the more standard deviations they must be away, unless the baseline has no more.
fn is_far(baseline: &Sizes, sizes: &Sizes) -> bool {
    let deviations = match sizes.variety() * 3 >= baseline.variety() * 2 {
        true => 1.5,
        false => (8.0 / (sizes.variety() as f32).sqrt()).max(1.5),
    };
    (sizes.mean - baseline.mean).abs() >= LEAST_GAP.max(deviations * baseline.variance.sqrt())
}

/// Whether a counter has gone on from where it was, or has started again.
fn counts_on(previous: &Step, step: &Step, ty: ValueType) -> bool {
    let lowest = step.tally.lowest.number(ty);
    let [was_lowest, was_highest] =
        [previous.tally.lowest, previous.tally.highest].map(|key| key.number(ty));
    if step.tally.sizes.mean < previous.tally.sizes.mean {
        // Times since 1970 also rise, but fall far only when their unit changes.
        let is_like_a_time = was_lowest > 1e9;
        return !is_like_a_time && !matches!(ty, ValueType::Float32 | ValueType::Float64);
    }
    // It went on counting through any rows between the two that were not read.
    let rows_on = step.positions.start - previous.positions.start;
    let steps_on = rows_on as f64 / (previous.positions.end - previous.positions.start) as f64;
    let expected = was_highest + (steps_on - 1.0) * (was_highest - was_lowest);
    lowest > was_lowest && lowest <= 4.0 * expected
}

fn episode(rows: Step, settled: &Sizes, baseline: &Sizes, is_over: bool) -> Option<Episode> {
    let sizes = rows.tally.sizes;
    let typical = if settled.count > 0 { settled } else { &sizes };
    let gap = f64::from(typical.mean - baseline.mean);
    // JSON has no infinity.
    let ratio = gap.abs().min(1000.0).exp2();
    let unit = 10_f64.powi(ratio.log10() as i32);
    let rounded = (ratio / unit).round() * unit;
    let factor = if gap > 0.0 { rounded } else { 1.0 / rounded };
    (sizes.count >= LEAST_VALUES).then_some(Episode {
        rows,
        change: Change::Scale { factor },
        is_over,
    })
}
