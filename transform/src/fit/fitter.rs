//! Drives the passes of a fit. The caller reads the blocks; this does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use arrow_schema::Schema;

use super::artifact::{self, Artifact, Contents, Fitted, Notes};
use super::columns::{check_order, check_types};
use super::earlier::earlier_result;
use super::learner::{Learner, make_room};
use super::load::open;
use super::quantiles::Quantiles;
use super::request::{FitRequest, requests};
use super::vocabulary::Growth;
use crate::graph::{Action, Fingerprint, StepId, VocabularySizes, column_named};
use crate::job::PinnedArtifact;
use crate::ops::Op;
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
    notes: Notes,
    is_extending: bool,
    /// The ids that waiting vocabularies begin with.
    earlier_ids: BTreeMap<Fingerprint, Vec<i64>>,
    growth: BTreeMap<String, Growth>,
    rebuilt: BTreeSet<String>,
}

impl Fitter {
    /// Counts and samples stay within about `memory` bytes. The finished vocabularies come on top.
    pub fn new(job: &Job, schema: &Schema, memory: usize) -> Result<Self, JobError> {
        Self::after(None, job, schema, memory)
    }

    /// Goes on from `artifact`, which the job pins, so that a trained model keeps its meaning.
    /// Vocabularies keep their numbers and gain new ids at the end. Means and borders stay. Only what
    /// the artifact lacks is fitted afresh.
    pub fn extending(
        job: &Job,
        schema: &Schema,
        memory: usize,
        artifact: &[u8],
    ) -> Result<Self, JobError> {
        Self::after(Some(open(job, artifact)?), job, schema, memory)
    }

    fn after(
        earlier: Option<Contents>,
        pinned: &Job,
        schema: &Schema,
        memory: usize,
    ) -> Result<Self, JobError> {
        let mut job = pinned.clone();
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
            notes: Notes::of(&plan, schema, &waiting),
            is_extending: earlier.is_some(),
            plan,
            schema: schema.clone(),
            memory,
            waiting,
            running: Vec::new(),
            results: BTreeMap::new(),
            sizes: BTreeMap::new(),
            earlier_ids: BTreeMap::new(),
            growth: BTreeMap::new(),
            rebuilt: BTreeSet::new(),
        };
        if let Some(earlier) = earlier {
            fitter.take_over(pinned, &earlier)?;
        }
        fitter.start_pass()?;
        Ok(fitter)
    }

    fn take_over(&mut self, pinned: &Job, earlier: &Contents) -> Result<(), JobError> {
        let no_notes = Notes::default();
        let notes = earlier.notes.as_ref().unwrap_or(&no_notes);
        // A rebuild changes results' keys, but moves no step.
        let schema = notes.stamp(&self.schema, |_| true);
        let before = Plan::for_training(&self.plan.job, &schema, VocabularySizes::Pending)?;
        for request in std::mem::take(&mut self.waiting) {
            let graph = &self.plan.graph;
            let result = earlier_result(pinned, earlier, &before.graph, &request)?;
            if result.is_some() {
                let is_rebuilt = |name: &String| {
                    let now = self.notes.generations.get(name);
                    (notes.generations.get(name)).is_some_and(|fitted| Some(fitted) != now)
                };
                let columns = graph.columns(&request.steps).into_iter();
                self.rebuilt.extend(columns.filter(is_rebuilt));
            }
            match result {
                Some(Fitted::Vocabulary(ids)) => {
                    self.earlier_ids.insert(request.key(graph), ids);
                    self.waiting.push(request);
                }
                Some(fitted) => self.record(&request, fitted),
                None => self.waiting.push(request),
            }
        }
        self.rebind()
    }

    /// What the fit has done to each vocabulary that is finished.
    pub fn growth(&self) -> &BTreeMap<String, Growth> {
        &self.growth
    }

    /// The derived columns whose earlier results were kept, though they have been rebuilt since.
    pub fn rebuilt(&self) -> &BTreeSet<String> {
        &self.rebuilt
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
            if let (Learner::Vocabulary(vocabulary), Some(name)) = (&learner, &request.vocabulary)
                && fitted.is_some()
            {
                self.growth.insert(name.clone(), vocabulary.growth);
            }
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
        let bytes = artifact::encode(&self.results, &self.notes, salt);
        Artifact {
            hash: artifact::hash(&bytes),
            bytes,
            sizes: self.sizes,
        }
    }

    /// `pinned`, the artifact that `job` pins, if it can stand for this finished fit. Keeping it keeps
    /// the features' digests, which would change with its notes alone.
    pub fn unchanged(&self, job: &Job, pinned: Vec<u8>) -> Option<Artifact> {
        let Contents { results, notes } = open(job, &pinned).ok()?;
        let bits = |(key, fitted): (&Fingerprint, &Fitted)| (*key, fitted.words());
        if !results.iter().map(bits).eq(self.results.iter().map(bits)) {
            return None;
        }
        match notes {
            // Notes that would refuse the table's own schema must go.
            Some(notes) => {
                let steps = Vec::from_iter(0..self.plan.graph.steps.len());
                check_types(job, &notes, &self.plan.graph, &steps).ok()?;
                check_order(job, &notes, &self.schema).ok()?;
            }
            // Extending is how an artifact of the first release gets its notes.
            None if self.is_extending => return None,
            None => {}
        }
        Some(Artifact {
            hash: artifact::hash(&pinned),
            bytes: pinned,
            sizes: self.sizes.clone(),
        })
    }

    fn record(&mut self, request: &FitRequest, fitted: Fitted) {
        self.sizes.extend(request.size(&fitted));
        self.results.insert(request.key(&self.plan.graph), fitted);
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
            if let Some(fitted) = self.results.get(&request.key(graph)).filter(|_| is_used) {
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
            let is_sample = matches!(request.op, Op::Bucketize(_));
            if is_blocked || (is_sample && samples_left == 0) {
                self.waiting.push(request);
            } else {
                samples_left -= usize::from(is_sample);
                let earlier = self.earlier_ids.remove(&request.key(&self.plan.graph));
                let learner = Learner::new(&request.op, earlier.unwrap_or_default());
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
