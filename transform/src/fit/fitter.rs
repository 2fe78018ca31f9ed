//! Drives the passes of a fit. The caller reads the blocks; this does no I/O.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use arrow_schema::Schema;

use super::artifact::{self, Artifact, Fitted};
use super::moments::Moments;
use super::quantiles::Quantiles;
use super::request::{FitRequest, requests};
use super::vocabulary::{BYTES_PER_COUNT, Vocabulary};
use crate::graph::{Action, Fingerprint, StepId, VocabularySizes, column_named};
use crate::job::PinnedArtifact;
use crate::ops::Op;
use crate::ops::hash::mix;
use crate::series::{Series, ranges};
use crate::{Job, JobError, Plan, TransformError};

/// Learns a job's fitted operators from the rows that the job keeps.
///
/// Until [`is_done`](Self::is_done): give every block, in order, to [`add`](Self::add), and then call
/// [`end_pass`](Self::end_pass). Every pass must see the same rows.
#[derive(Debug)]
pub struct Fitter {
    plan: Plan,
    schema: Schema,
    memory: usize,
    waiting: Vec<FitRequest>,
    running: Vec<(FitRequest, Learner)>,
    results: BTreeMap<Fingerprint, Fitted>,
    sizes: BTreeMap<String, u64>,
}

#[derive(Debug)]
enum Learner {
    Moments(Moments),
    Quantiles(Quantiles),
    Vocabulary(Vocabulary),
}

impl Fitter {
    /// Counts and samples stay within about `memory` bytes. The finished vocabularies come on top.
    pub fn new(job: &Job, schema: &Schema, memory: usize) -> Result<Self, JobError> {
        let mut job = job.clone();
        (job.shuffle_seed, job.artifact) = (None, None);
        let plan = Plan::for_training(&job, schema, VocabularySizes::Pending)?;
        let waiting = requests(&job, &plan.graph)?;
        if waiting.is_empty() {
            let problem = "nothing needs fitting: only `vocabulary`, `bucketize` with `quantiles`, and `normalize` without `mean` do";
            return Err(job.error("ops", problem));
        }
        if let Some(step) = plan
            .graph
            .needed(&plan.selecting_steps())
            .find(|step| step.is_fitted)
        {
            let problem = "labels, the filter and the split choose the rows to fit on, so they cannot be fitted; give fixed values";
            return Err(job.error(&step.key, problem));
        }
        let mut fitter = Self {
            plan,
            schema: schema.clone(),
            memory,
            waiting,
            running: Vec::new(),
            results: BTreeMap::new(),
            sizes: BTreeMap::new(),
        };
        fitter.start_pass()?;
        Ok(fitter)
    }

    pub fn is_done(&self) -> bool {
        self.running.is_empty()
    }

    /// The columns that this pass reads.
    pub fn columns(&self) -> Vec<String> {
        let mut columns = self.plan.graph.columns(&self.inputs());
        columns.extend_from_slice(self.plan.select_columns());
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// Learns from one block's rows, and returns how many of them the job keeps.
    pub fn add(&mut self, block: &RecordBatch) -> Result<usize, TransformError> {
        let selection = self.plan.select(block)?;
        let positions = crate::plan::positions(block)?;
        let inputs = self.inputs();
        let owners: Vec<usize> = (self.running.iter().enumerate())
            .flat_map(|(owner, (request, _))| request.steps.iter().map(move |_| owner))
            .collect();
        let (running, memory) = (&mut self.running, self.memory);
        self.plan.graph.run(
            &mut |name| column_named(block, name),
            &selection.kept,
            &inputs,
            |index, series| {
                running[owners[index]]
                    .1
                    .add(series, &selection.kept, &positions);
                make_room(running, memory);
            },
        )?;
        Ok(selection.len())
    }

    pub fn end_pass(&mut self) -> Result<(), JobError> {
        for (request, mut learner) in std::mem::take(&mut self.running) {
            let fitted = match &mut learner {
                Learner::Moments(moments) => moments.finish(),
                Learner::Quantiles(quantiles) => quantiles.finish(),
                Learner::Vocabulary(vocabulary) => vocabulary.end_pass(),
            };
            match (fitted, &learner) {
                (Some(fitted), _) => self.record(&request, fitted),
                (None, Learner::Vocabulary(_)) => self.running.push((request, learner)),
                (None, _) => {
                    let problem = "there are no values to fit on, or they are too large; change the range or the filter, or add a `clamp`";
                    return Err(self
                        .plan
                        .job
                        .error(&self.plan.graph.steps[request.steps[0]].key, problem));
                }
            }
        }
        self.rebind()?;
        self.start_pass()
    }

    /// `salt` is a secret that stays the same for a table, so that equal fits have equal hashes.
    ///
    /// # Panics
    /// If the fit is not done.
    pub fn finish(self, salt: &[u8; 32]) -> Artifact {
        assert!(self.is_done(), "the fit needs another pass");
        let bytes = artifact::encode(&self.results, salt);
        Artifact {
            hash: artifact::hash(&bytes),
            bytes,
            sizes: self.sizes,
        }
    }

    fn record(&mut self, request: &FitRequest, fitted: Fitted) {
        self.sizes.extend(request.size(&fitted));
        self.results
            .insert(request.recipe(&self.plan.graph), fitted);
    }

    /// Binds again with the sizes found so far, since later steps, such as `one_hot`, take their shape
    /// from them. Steps keep their places. The last time, this proves that the pinned job will bind.
    fn rebind(&mut self) -> Result<(), JobError> {
        let mut job = self.plan.job.clone();
        job.artifact = Some(PinnedArtifact {
            hash: artifact::hash(&[]),
            sizes: self.sizes.clone(),
        });
        let is_done = self.running.is_empty() && self.waiting.is_empty();
        let sizes = if is_done {
            VocabularySizes::Pinned
        } else {
            VocabularySizes::Pending
        };
        self.plan = Plan::for_training(&job, &self.schema, sizes)?;
        // A vocabulary's operator is large, so make it only if another fit may be built on it.
        let graph = &mut self.plan.graph;
        let unfinished = self
            .waiting
            .iter()
            .chain(self.running.iter().map(|(request, _)| request));
        let uses = graph.uses(
            &unfinished
                .flat_map(|request| request.steps.clone())
                .collect::<Vec<_>>(),
        );
        for request in requests(&job, graph)? {
            let is_used = request.steps.iter().any(|&step| uses[step] > 0);
            if let Some(fitted) = self.results.get(&request.recipe(graph)).filter(|_| is_used) {
                request.install(graph, fitted);
            }
        }
        Ok(())
    }

    fn inputs(&self) -> Vec<StepId> {
        self.running
            .iter()
            .flat_map(|(request, _)| self.inputs_of(request))
            .collect()
    }

    fn inputs_of(&self, request: &FitRequest) -> Vec<StepId> {
        request
            .steps
            .iter()
            .map(|&step| self.plan.graph.steps[step].inputs[0])
            .collect()
    }

    /// Starts each request whose inputs are all fitted, while samples take under half the memory.
    fn start_pass(&mut self) -> Result<(), JobError> {
        let mut samples_left = (self.memory / 2 / Quantiles::BYTES).max(1);
        for request in std::mem::take(&mut self.waiting) {
            let is_blocked = (self.plan.graph.needed(&self.inputs_of(&request)))
                .any(|step| matches!(step.action, Action::AwaitFit { .. }));
            let learner = Learner::new(&request.op);
            let is_sample = matches!(learner, Learner::Quantiles(_));
            if is_blocked || (is_sample && samples_left == 0) {
                self.waiting.push(request);
            } else {
                samples_left -= usize::from(is_sample);
                self.running.push((request, learner));
            }
        }
        match self.waiting.first() {
            Some(stuck) if self.running.is_empty() => {
                let key = &self.plan.graph.steps[stuck.steps[0]].key;
                Err(self.plan.job.error(
                    key,
                    "this vocabulary is built from itself; give one use another `name` or `table`",
                ))
            }
            _ => Ok(()),
        }
    }
}

/// Halves the largest vocabulary until all fit in the memory that samples leave.
fn make_room(running: &mut [(FitRequest, Learner)], memory: usize) {
    let samples = running
        .iter()
        .filter(|(_, learner)| matches!(learner, Learner::Quantiles(_)))
        .count();
    let most_counts = memory
        .saturating_sub(samples * Quantiles::BYTES)
        .max(memory / 2)
        / BYTES_PER_COUNT;
    let mut vocabularies: Vec<&mut Vocabulary> = (running.iter_mut())
        .filter_map(|(_, learner)| match learner {
            Learner::Vocabulary(vocabulary) => Some(vocabulary),
            _ => None,
        })
        .collect();
    while vocabularies
        .iter()
        .map(|vocabulary| vocabulary.len())
        .sum::<usize>()
        > most_counts
    {
        match vocabularies
            .iter_mut()
            .max_by_key(|vocabulary| vocabulary.len())
        {
            Some(largest) if largest.len() > 1 => largest.halve(),
            _ => return,
        }
    }
}

impl Learner {
    fn new(op: &Op) -> Self {
        match op {
            Op::Vocabulary(options) => Self::Vocabulary(Vocabulary::new(
                options.min_count.unwrap_or(1),
                options.max_size.map_or(usize::MAX, |size| size as usize),
            )),
            Op::Bucketize(options) => {
                let buckets = options
                    .quantiles
                    .expect("borders that are given are not fitted");
                Self::Quantiles(Quantiles::new(buckets))
            }
            _ => Self::Moments(Moments::default()),
        }
    }

    /// Nulls, and numbers that are not finite, teach nothing.
    fn add(&mut self, series: Series, kept: &BooleanBuffer, positions: &[i64]) {
        let series = series.without_nulls();
        let offsets = series.offsets();
        let rows = ranges(&offsets)
            .zip(positions)
            .zip(kept)
            .filter_map(|(row, is_kept)| is_kept.then_some(row));
        if let Self::Vocabulary(vocabulary) = self {
            let mut counts = vec![0; series.values.len()];
            for item in rows.flat_map(|(items, _)| items) {
                counts[series
                    .keys
                    .as_ref()
                    .map_or(item, |keys| keys[item] as usize)] += 1;
            }
            let ids = series.values.ids();
            let counted = ids.iter().zip(counts).filter(|&(_, count)| count > 0);
            return counted.for_each(|(&id, count)| vocabulary.add(id, count));
        }
        let values = series.item_floats();
        for (items, &position) in rows {
            for (place, &value) in values[items]
                .iter()
                .enumerate()
                .filter(|(_, value)| value.is_finite())
            {
                match self {
                    // Hashed twice, so as not to follow the job's own sampling of positions.
                    Self::Quantiles(quantiles) => {
                        quantiles.add(mix(mix(position as u64, 0), place as u64), value)
                    }
                    Self::Moments(moments) => moments.add(value),
                    Self::Vocabulary(_) => unreachable!("handled above"),
                }
            }
        }
    }
}
