//! Loads a fitted artifact into a plan.

use std::collections::BTreeMap;

use super::artifact::{self, Fitted};
use super::request::requests;
use crate::graph::{Fingerprint, Graph};
use crate::{Job, JobError, Plan};

impl Plan {
    /// Loads the artifact that the job pins. A job that has one cannot be run without it.
    pub fn with_artifact(mut self, artifact: &[u8]) -> Result<Self, JobError> {
        load(&self.job, &mut self.graph, artifact)?;
        Ok(self)
    }
}

/// Gives the graph's fitted steps their results from the artifact that `job` pins.
fn load(job: &Job, graph: &mut Graph, bytes: &[u8]) -> Result<(), JobError> {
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
