//! Drives the passes of a profile. The caller reads the blocks; this does no I/O.
//!
//! Features are taken in groups that are sure to fit in memory. For each group, one pass reads the
//! reference, and one the profiled rows. That pass also sketches periods, but gives up the latest when
//! memory runs short, and further passes take those.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use arrow_array::RecordBatch;

use super::feature::Feature;
use super::period::Period;
use super::sketch::Sketch;
use super::summary::FeatureProfile;
use super::tracker::{Part, Tracker};
use crate::graph::{self, StepId, column_named};
use crate::ops::hash::mix;
use crate::plan::positions;
use crate::types::{Kind, Shape, Type};
use crate::{JobError, Plan, TransformError};

/// Features times periods. Each takes about 150 bytes in the result.
const MOST_SUMMARIES: usize = 500_000;
/// A feature has up to five sketches besides those of the periods in a pass.
const SKETCHES_PER_FEATURE: usize = 8;

#[derive(Clone, Debug)]
pub struct Request {
    /// The positions to profile.
    pub rows: Range<u64>,
    /// The positions to compare them with. With none, the later half is compared with the earlier.
    pub reference: Vec<Range<u64>>,
    /// With the name of a timestamp column.
    pub by: Option<(Period, String)>,
    /// Sketches stay within about this many bytes.
    pub memory: usize,
}

/// What to give to [`Profiler::add`], in order, before calling [`Profiler::end_pass`].
#[derive(Clone, Debug)]
pub struct Pass {
    pub positions: Vec<Range<u64>>,
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Reference,
    Whole,
    MorePeriods,
}

#[derive(Debug)]
pub struct Profiler {
    plan: Plan,
    request: Request,
    waiting: VecDeque<Feature>,
    running: Vec<Tracker>,
    done: Vec<FeatureProfile>,
    phase: Phase,
    /// The starts of the periods that have rows.
    periods: BTreeSet<i64>,
    /// Those that this pass takes.
    window: Range<i64>,
}

impl Profiler {
    /// `plan` must have its artifact, if the job pins one.
    pub fn new(plan: Plan, request: Request) -> Result<Self, JobError> {
        let waiting = VecDeque::from(Feature::all(&plan));
        if waiting.is_empty() {
            let problem = "there is nothing to profile; add [[labels]], [[dense]] or [[sparse]]";
            return Err(plan.job.error("dense", problem));
        }
        let mut profiler = Self {
            plan,
            request,
            waiting,
            running: Vec::new(),
            done: Vec::new(),
            phase: Phase::Whole,
            periods: BTreeSet::new(),
            window: 0..0,
        };
        profiler.start_group();
        Ok(profiler)
    }

    fn start_group(&mut self) {
        let (has_reference, mut bytes) = (!self.request.reference.is_empty(), 0);
        while let Some(feature) = self.waiting.pop_front() {
            bytes += SKETCHES_PER_FEATURE * Sketch::most_bytes(&feature);
            if bytes > self.request.memory && !self.running.is_empty() {
                self.waiting.push_front(feature);
                break;
            }
            self.running.push(Tracker::new(feature, has_reference));
        }
        self.window = i64::MIN..i64::MAX;
        self.phase = match has_reference {
            true => Phase::Reference,
            false => Phase::Whole,
        };
    }

    /// `None` when the profile is done.
    pub fn pass(&self) -> Option<Pass> {
        let mut columns = self.plan.graph.columns(&self.steps().concat());
        columns.extend_from_slice(self.plan.select_columns());
        columns.extend(self.request.by.iter().map(|(_, column)| column.clone()));
        columns.sort_unstable();
        columns.dedup();
        let positions = match self.phase {
            Phase::Reference => self.request.reference.clone(),
            Phase::Whole | Phase::MorePeriods => vec![self.request.rows.clone()],
        };
        (!self.running.is_empty()).then_some(Pass { positions, columns })
    }

    /// False only if this pass can do without a block whose rows' times run from `min` to `max`.
    pub fn needs_times(&self, min: i64, max: i64) -> bool {
        self.phase != Phase::MorePeriods || max >= self.window.start && min < self.window.end
    }

    fn steps(&self) -> Vec<Vec<StepId>> {
        let features = self.running.iter().map(|tracker| &tracker.feature);
        features.map(Feature::steps).collect()
    }

    pub fn add(&mut self, block: &RecordBatch) -> Result<(), TransformError> {
        let (kept, positions) = (self.plan.select(block)?.kept, positions(block)?);
        let parts = self.divide(block, kept.set_indices_u32().collect(), &positions)?;
        // Hashed twice in all, so as not to follow the job's own sampling of positions.
        let row_hashes = Vec::from_iter(positions.iter().map(|&at| mix(at as u64, 0)));
        let steps = self.steps();
        let slots = (steps.iter().enumerate())
            .flat_map(|(owner, steps)| (0..steps.len()).map(move |slot| (owner, slot)));
        let slots = Vec::from_iter(slots);
        let mut results = Vec::from_iter(steps.iter().map(|steps| vec![None; steps.len()]));
        let mut bytes: usize = self.running.iter().map(|tracker| tracker.bytes).sum();
        let (running, window) = (&mut self.running, &mut self.window);
        let mut columns = |name: &str| column_named(block, name);
        (self.plan.graph).run(&mut columns, &kept, &steps.concat(), |index, series| {
            let (owner, slot) = slots[index];
            results[owner][slot] = Some(series);
            if results[owner].iter().any(Option::is_none) {
                return;
            }
            let observed = (running[owner].feature).observe(results[owner].drain(..).flatten());
            for (&part, rows) in &parts {
                if matches!(part, Part::Period(start) if !window.contains(&start)) {
                    continue;
                }
                bytes -= running[owner].bytes;
                running[owner].add(part, &observed, rows, &row_hashes);
                bytes += running[owner].bytes;
                while bytes > self.request.memory {
                    let mut latest = self.periods.range(window.clone()).rev();
                    let (Some(&last), Some(_)) = (latest.next(), latest.next()) else {
                        break;
                    };
                    window.end = last;
                    let freed = running.iter_mut().map(|t| t.forget(Part::Period(last)));
                    bytes -= freed.sum::<usize>();
                }
            }
        })
    }

    /// The rows that go to each sketch in this pass.
    fn divide(
        &mut self,
        block: &RecordBatch,
        rows: Vec<u32>,
        positions: &[i64],
    ) -> Result<BTreeMap<Part, Vec<u32>>, TransformError> {
        if self.phase == Phase::Reference {
            return Ok([(Part::Before, rows)].into());
        }
        let mut parts = self.by_period(block, &rows)?;
        if self.phase == Phase::MorePeriods {
            parts.remove(&Part::Untimed);
            return Ok(parts);
        }
        if self.request.reference.is_empty() {
            let middle = self.request.rows.start.midpoint(self.request.rows.end);
            let is_earlier = |&row: &u32| (positions[row as usize] as u64) < middle;
            let (earlier, later) = rows.split_at(rows.partition_point(is_earlier));
            parts.extend([
                (Part::Before, earlier.into()),
                (Part::LaterHalf, later.into()),
            ]);
        }
        parts.insert(Part::Whole, rows);
        Ok(parts)
    }

    fn by_period(
        &mut self,
        block: &RecordBatch,
        rows: &[u32],
    ) -> Result<BTreeMap<Part, Vec<u32>>, TransformError> {
        let mut parts = BTreeMap::<Part, Vec<u32>>::new();
        let Some((period, name)) = &self.request.by else {
            return Ok(parts);
        };
        let ty = Type::new(Kind::Time, Shape::Single);
        let column = graph::read(column_named(block, name)?, name, ty)?;
        let (times, nulls, mut current) = (column.item_ids(), column.item_nulls(), 0..0);
        for &row in rows {
            let time = times[row as usize];
            if (nulls.as_ref()).is_some_and(|nulls| nulls.is_null(row as usize)) {
                current = 0..0;
            } else if !current.contains(&time) {
                current = period.around(time).unwrap_or_default();
                self.periods.extend(current.clone().next());
            }
            let part = current.clone().next().map_or(Part::Untimed, Part::Period);
            parts.entry(part).or_default().push(row);
        }
        let features = self.waiting.len() + self.running.len() + self.done.len();
        if self.periods.len() * features > MOST_SUMMARIES {
            return Err(TransformError::Input(format!(
                "{features} features in {} or more {}s make over {MOST_SUMMARIES} summaries; \
                 use a longer period, fewer features, or a filter on `{name}`",
                self.periods.len(),
                period.name()
            )));
        }
        Ok(parts)
    }

    pub fn end_pass(&mut self) {
        if self.phase == Phase::Reference {
            self.phase = Phase::Whole;
            return;
        }
        self.running.iter_mut().for_each(Tracker::end_periods);
        if self.window.end < i64::MAX {
            (self.phase, self.window) = (Phase::MorePeriods, self.window.end..i64::MAX);
            return;
        }
        self.done
            .extend(self.running.drain(..).map(Tracker::finish));
        self.start_group();
    }

    /// Labels, then dense features, then sparse ones.
    pub fn finish(self) -> Vec<FeatureProfile> {
        self.done
    }
}
