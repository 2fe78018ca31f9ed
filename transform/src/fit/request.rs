//! What a job's graph needs fitted.

use super::artifact::Fitted;
use crate::graph::{Action, Fingerprint, Graph, StepId};
use crate::ops::Op;
use crate::ops::built_in::bucketize::Bucketize;
use crate::ops::built_in::formulas::Normalize;
use crate::ops::built_in::id_map::IdMap;
use crate::{Job, JobError};

/// One thing to learn, and the steps that share it.
#[derive(Debug)]
pub(super) struct FitRequest {
    pub op: Op,
    pub vocabulary: Option<String>,
    pub steps: Vec<StepId>,
}

impl FitRequest {
    /// Names the result in an artifact. It changes whenever what is fitted, or from what, changes.
    pub fn key(&self, graph: &Graph) -> Fingerprint {
        let mut fingerprints: Vec<_> = self
            .steps
            .iter()
            .map(|&step| graph.steps[step].fingerprint)
            .collect();
        fingerprints.sort_unstable();
        blake3::hash(fingerprints.as_flattened()).into()
    }

    pub fn oov_buckets(&self) -> u32 {
        match &self.op {
            Op::Vocabulary(options) => options.oov_buckets.unwrap_or(1),
            _ => 0,
        }
    }

    /// A vocabulary's name and its number of ids.
    pub fn size(&self, fitted: &Fitted) -> Option<(String, u64)> {
        let Fitted::Vocabulary(ranked) = fitted else {
            return None;
        };
        Some((
            self.vocabulary.clone()?,
            (ranked.len() as u64 + u64::from(self.oov_buckets())).max(1),
        ))
    }

    pub fn install(&self, graph: &mut Graph, fitted: &Fitted) {
        let kernel = match fitted {
            Fitted::Moments { mean, std } => Normalize::kernel(*mean, *std),
            Fitted::Borders(borders) => match &self.op {
                Op::Bucketize(options) => options.kernel(borders),
                _ => Bucketize::default().kernel(borders),
            },
            Fitted::Vocabulary(ranked) => {
                IdMap::vocabulary(ranked, self.oov_buckets()).into_kernel()
            }
        };
        for &step in &self.steps {
            graph.steps[step].action = Action::Apply {
                op: self.op.clone(),
                kernel: kernel.clone(),
            };
        }
    }
}

/// All that the graph has yet to learn.
pub(super) fn requests(job: &Job, graph: &Graph) -> Result<Vec<FitRequest>, JobError> {
    let mut requests: Vec<FitRequest> = Vec::new();
    for (id, step) in graph.steps.iter().enumerate() {
        let Action::AwaitFit { op, vocabulary } = &step.action else {
            continue;
        };
        let shared = requests
            .iter_mut()
            .find(|other| vocabulary.is_some() && other.vocabulary == *vocabulary);
        match shared {
            Some(other) if other.op.canonical() == op.canonical() => other.steps.push(id),
            Some(other) => {
                let first = &graph.steps[other.steps[0]].key;
                let problem = format!(
                    "this shares a vocabulary with {first}; give both the same options, or another `name` or `table`"
                );
                return Err(job.error(&step.key, problem));
            }
            None => requests.push(FitRequest {
                op: op.clone(),
                vocabulary: vocabulary.clone(),
                steps: vec![id],
            }),
        }
    }
    Ok(requests)
}
