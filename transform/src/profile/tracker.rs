//! One feature's sketches while it is being profiled, and the results that they have given.

use std::collections::BTreeMap;

use headrace_table::Timestamp;

use super::feature::{Feature, Observed};
use super::sketch::Sketch;
use super::summary::{FeatureProfile, PeriodSummary};

/// A set of rows that has a sketch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// The reference or, without one, the earlier half.
    Before,
    LaterHalf,
    Whole,
    /// Rows with no time.
    Untimed,
    /// The period that starts at this time.
    Period(i64),
}

#[derive(Debug)]
pub(super) struct Tracker {
    pub feature: Feature,
    has_reference: bool,
    sketches: BTreeMap<Part, Sketch>,
    /// The last period that is done.
    previous: Option<Sketch>,
    periods: Vec<PeriodSummary>,
    /// What its sketches take.
    pub bytes: usize,
}

impl Tracker {
    pub fn new(feature: Feature, has_reference: bool) -> Self {
        Self {
            feature,
            has_reference,
            sketches: BTreeMap::new(),
            previous: None,
            periods: Vec::new(),
            bytes: 0,
        }
    }

    pub fn add(&mut self, part: Part, block: &Observed, rows: &[u32], row_hashes: &[u64]) {
        self.bytes -= self.sketches.get(&part).map_or(0, Sketch::bytes);
        let sketch = self.sketches.entry(part).or_default();
        sketch.add(&self.feature, block, rows, row_hashes);
        self.bytes += sketch.bytes();
    }

    /// Returns the bytes that this frees.
    pub fn forget(&mut self, part: Part) -> usize {
        let freed = self
            .sketches
            .remove(&part)
            .as_ref()
            .map_or(0, Sketch::bytes);
        self.bytes -= freed;
        freed
    }

    /// Summarises the periods that it has, which must be complete.
    pub fn end_periods(&mut self) {
        self.sketches.values_mut().for_each(Sketch::close);
        for (part, sketch) in self.sketches.split_off(&Part::Period(i64::MIN)) {
            let Part::Period(start) = part else { continue };
            let before = match self.has_reference {
                true => self.sketches.get(&Part::Before),
                false => self.previous.as_ref(),
            };
            self.periods.push(PeriodSummary {
                start: Some(Timestamp(start)),
                summary: sketch.summary(&self.feature, before),
            });
            self.bytes -= self
                .previous
                .replace(sketch)
                .as_ref()
                .map_or(0, Sketch::bytes);
        }
    }

    /// Call [`end_periods`](Self::end_periods) first.
    pub fn finish(mut self) -> FeatureProfile {
        let (feature, empty) = (&self.feature, Sketch::default());
        let sketch = |part| self.sketches.get(&part).unwrap_or(&empty);
        let (before, whole) = (sketch(Part::Before), sketch(Part::Whole));
        let after = match self.has_reference {
            true => whole,
            false => sketch(Part::LaterHalf),
        };
        let untimed = self.sketches.get(&Part::Untimed);
        self.periods.extend(untimed.map(|untimed| PeriodSummary {
            start: None,
            summary: untimed.summary(feature, self.has_reference.then_some(before)),
        }));
        self.periods.shrink_to_fit();
        let mut summary = whole.summary(feature, None);
        summary.drift = after.drift_from(before, feature);
        FeatureProfile {
            name: feature.name.clone(),
            section: feature.section,
            buckets: feature.buckets,
            whole: summary,
            before: before.summary(feature, None),
            after: after.summary(feature, None),
            histogram: after.histogram(before),
            periods: self.periods,
        }
    }
}
