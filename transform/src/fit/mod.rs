//! Fitting: the vocabularies, means and quantile borders that a job learns from the table.
//!
//! Results depend on the job and the rows alone, and never on the memory allowed: where one pass over
//! the rows would need too much, the [`Fitter`] asks for more passes.

mod artifact;
mod fitter;
mod moments;
mod pin;
mod quantiles;
mod vocabulary;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use artifact::Artifact;
use artifact::Fitted;
pub use fitter::Fitter;

use crate::graph::{Action, Fingerprint, Graph, StepId};
use crate::job::Op;
use crate::ops::{IdMap, Operator};
use crate::{Job, JobError};

/// One thing to learn, and the steps that share it.
#[derive(Debug)]
struct Request {
    op: Op,
    vocabulary: Option<String>,
    steps: Vec<StepId>,
}

impl Request {
    /// Names the result in an artifact. It changes whenever what is fitted, or from what, changes.
    fn recipe(&self, graph: &Graph) -> Fingerprint {
        let mut fingerprints: Vec<_> = self
            .steps
            .iter()
            .map(|&step| graph.steps[step].fingerprint)
            .collect();
        fingerprints.sort_unstable();
        blake3::hash(fingerprints.as_flattened()).into()
    }

    fn oov_buckets(&self) -> u32 {
        match self.op {
            Op::Vocabulary { oov_buckets, .. } => oov_buckets.unwrap_or(1),
            _ => 0,
        }
    }

    /// A vocabulary's name and its number of ids.
    fn size(&self, fitted: &Fitted) -> Option<(String, u64)> {
        let Fitted::Vocabulary(ranked) = fitted else {
            return None;
        };
        Some((
            self.vocabulary.clone()?,
            (ranked.len() as u64 + u64::from(self.oov_buckets())).max(1),
        ))
    }

    fn install(&self, graph: &mut Graph, fitted: &Fitted) {
        let operator = match fitted {
            Fitted::Moments { mean, std } => Operator::normalize(*mean, *std),
            Fitted::Borders(borders) => Operator::Bucketize(borders.as_slice().into()),
            Fitted::Vocabulary(ranked) => {
                Operator::Map(Arc::new(IdMap::vocabulary(ranked, self.oov_buckets())))
            }
        };
        for &step in &self.steps {
            graph.steps[step].action = Action::Apply(operator.clone());
        }
    }
}

/// All that the graph has yet to learn.
fn requests(job: &Job, graph: &Graph) -> Result<Vec<Request>, JobError> {
    let mut requests: Vec<Request> = Vec::new();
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
            None => requests.push(Request {
                op: op.clone(),
                vocabulary: vocabulary.clone(),
                steps: vec![id],
            }),
        }
    }
    Ok(requests)
}

/// Gives the graph's fitted steps their results from the artifact that `job` pins.
pub(crate) fn load(job: &Job, graph: &mut Graph, bytes: &[u8]) -> Result<(), JobError> {
    let refit = format!("run `headrace fit {}`", job.origin());
    let Some(pin) = &job.artifact else {
        return Err(job.error(
            "artifact",
            format!("an artifact was given, but the job pins none; {refit}"),
        ));
    };
    let hash = artifact::hash(bytes);
    if hash != pin.hash {
        let problem = format!(
            "the artifact given has the hash {hash}; use the one that `headrace fit --export` writes for this job"
        );
        return Err(job.error("artifact.hash", problem));
    }
    let results: BTreeMap<Fingerprint, Fitted> =
        artifact::decode(bytes).map_err(|problem| job.error("artifact", problem))?;
    for request in requests(job, graph)? {
        let key = &graph.steps[request.steps[0]].key;
        let changed = || {
            job.error(
                key,
                format!("this has changed since the job was fitted; {refit} again"),
            )
        };
        let fitted = results.get(&request.recipe(graph)).ok_or_else(changed)?;
        if let Some((name, size)) = request.size(fitted)
            && pin.sizes.get(&name) != Some(&size)
        {
            return Err(job.error(
                "artifact.sizes",
                format!("the artifact has {size} ids for `{name}`; restore that size"),
            ));
        }
        request.install(graph, fitted);
    }
    Ok(())
}
