//! What a plan holds, and what it can say of itself without any rows.

use std::sync::Arc;

use super::rules::Rules;
use crate::graph::{Action, Feature, Graph, StepId};
use crate::ops::Op;
use crate::{Job, Layout};

/// Everything needed to run a job on rows of one schema.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) job: Job,
    pub(crate) graph: Graph,
    pub(super) rules: Rules,
    pub(crate) labels: Vec<Feature>,
    pub(crate) dense: Vec<Feature>,
    /// Shared or not, in the job's order.
    pub(crate) sparse: Vec<Feature>,
    pub(super) layout: Arc<Layout>,
    pub(super) select_columns: Vec<String>,
    pub(super) value_columns: Vec<String>,
    /// Those of `value_columns` that shared features read.
    pub(super) shared_columns: Vec<String>,
}

impl Plan {
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// The columns that [`select`](Self::select) reads. `_position` is always among them.
    pub fn select_columns(&self) -> &[String] {
        &self.select_columns
    }

    /// The columns that [`apply`](Self::apply) reads.
    pub fn value_columns(&self) -> &[String] {
        &self.value_columns
    }

    /// False only if the filter passes no row whose time `column` is null or from `min` to `max`
    /// microseconds. Such a block need not be read: all its rows are filtered out.
    pub fn may_match(&self, column: &str, min: i64, max: i64) -> bool {
        let Some(filter) = &self.rules.filter else {
            return true;
        };
        let reads_column = |&step: &StepId| matches!(&self.graph.steps[step].action, Action::Read(name) if name == column);
        let input = filter.inputs.iter().position(reads_column);
        input.is_none_or(|input| filter.condition.may_hold(input, &(min..=max)))
    }

    /// Whether the filter takes a number as a condition, as in `id = 1 OR 2`. SQL allows that, but
    /// it is most often a slip that passes nearly every row.
    pub fn filter_tests_a_number(&self) -> bool {
        (self.rules.filter.as_ref()).is_some_and(|filter| filter.condition.tests_a_number)
    }

    /// The operator that counts a list of the wrong length among the feature's replaced values.
    pub fn length_check_of(&self, feature: &str) -> Option<&'static str> {
        let mut features = self.dense.iter().chain(&self.sparse);
        let feature = features.find(|known| known.name == feature)?;
        let outputs = [feature.step];
        let mut steps = self.graph.needed(&outputs);
        steps.find_map(|step| match &step.action {
            Action::Apply {
                op: op @ (Op::FixedLength(_) | Op::Weights(_)),
                ..
            } => Some(op.name()),
            _ => None,
        })
    }

    /// A hash of all that affects a block's tensors. Plans with equal digests can share results.
    pub fn digest(&self) -> [u8; 32] {
        let job = &self.job;
        let fingerprints = |steps: &[StepId]| -> Vec<_> {
            steps
                .iter()
                .map(|&step| hex::encode(self.graph.steps[step].fingerprint))
                .collect()
        };
        let features = [&self.labels, &self.dense, &self.sparse].map(|section| {
            let names: Vec<_> = section
                .iter()
                .map(|feature| (&feature.name, &feature.table))
                .collect();
            (names, fingerprints(&steps(section)))
        });
        let rule_steps = self.rules.steps();
        let all_steps = [rule_steps.clone(), self.output_steps()].concat();
        let mut types: Vec<_> = (self.graph.needed(&all_steps))
            .map(|step| (hex::encode(step.fingerprint), step.ty.to_string()))
            .collect();
        types.sort_unstable();
        let passthrough: Vec<_> = (self.layout.passthrough.fields().iter())
            .map(|field| (field.name(), field.data_type().to_string()))
            .collect();
        let rows = (
            self.rules.filter.as_ref().map(|filter| &filter.canonical),
            fingerprints(&rule_steps),
            job.shuffle_seed,
            job.sample,
            &job.downsample,
            &job.split,
        );
        let everything = (
            features,
            types,
            passthrough,
            rows,
            job.id_type,
            job.artifact(),
        );
        let json = match self.layout.shared_keys() {
            // Workers of every version must agree on the digest of a job that they can all run.
            shared if shared.is_empty() => serde_json::to_vec(&everything),
            shared => serde_json::to_vec(&(everything, shared)),
        };
        blake3::hash(&json.expect("tuples are valid JSON")).into()
    }

    /// Each label's and feature's name with a hash of how it is computed, in the job's order.
    /// Cursors keep these, so they must not change between releases. Sharing a feature leaves its
    /// hash alone, since every row keeps its ids.
    pub fn feature_digests(&self) -> Vec<(String, u32)> {
        let sections = [
            ("labels", &self.labels),
            ("dense", &self.dense),
            ("sparse", &self.sparse),
        ];
        let mut digests = Vec::new();
        for (section, features) in sections {
            for feature in features {
                let step = &self.graph.steps[feature.step];
                let artifact = self
                    .job
                    .artifact()
                    .filter(|_| step.is_fitted)
                    .unwrap_or_default();
                let hash = blake3::Hasher::new()
                    .update(&step.fingerprint)
                    .update(artifact.as_bytes())
                    .finalize();
                let [a, b, c, d, ..] = *hash.as_bytes();
                digests.push((
                    format!("{section}.{}", feature.name),
                    u32::from_le_bytes([a, b, c, d]),
                ));
            }
        }
        digests
    }

    /// The steps that decide which rows are kept.
    pub(crate) fn selecting_steps(&self) -> Vec<StepId> {
        self.rules.steps()
    }

    pub(super) fn shared(&self) -> impl Iterator<Item = &Feature> {
        self.sparse.iter().filter(|feature| feature.is_shared)
    }

    pub(crate) fn unshared(&self) -> impl Iterator<Item = &Feature> {
        self.sparse.iter().filter(|feature| !feature.is_shared)
    }

    /// Labels, then dense features, then sparse ones.
    pub(crate) fn output_steps(&self) -> Vec<StepId> {
        [steps(&self.labels), steps(&self.dense), steps(&self.sparse)].concat()
    }
}

pub(super) fn steps<'a>(features: impl IntoIterator<Item = &'a Feature>) -> Vec<StepId> {
    features.into_iter().map(|feature| feature.step).collect()
}
