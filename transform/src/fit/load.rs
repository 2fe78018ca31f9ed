//! Loads a fitted artifact into a plan.

use arrow_schema::Schema;
use foldhash::HashMap;

use super::artifact::{self, Contents, Fitted};
use super::columns::{check_ids, check_order, check_types};
use super::notes::generation;
use super::request::{FitRequest, requests};
use crate::graph::{Graph, StepId};
use crate::{Job, JobError, Plan};

impl Plan {
    /// Loads the artifact that the job pins. A job that has one cannot be run without it.
    pub fn with_artifact(mut self, artifact: &[u8]) -> Result<Self, JobError> {
        let contents = open(&self.job, artifact)?;
        install(&self.job, &mut self.graph, &contents)?;
        Ok(self)
    }

    /// As [`with_artifact`](Self::with_artifact), for a plan that was bound to a `schema` that a user
    /// gave, and which may not be the table's. Returns warnings about it, and marks in it the derived
    /// columns that the artifact knows of.
    pub(crate) fn load_doubting(
        &mut self,
        schema: &mut Schema,
        artifact: &[u8],
    ) -> Result<Vec<String>, JobError> {
        let contents = open(&self.job, artifact)?;
        if let Some(notes) = &contents.notes {
            let stamped = notes.stamp(schema, |field| generation(field).is_none());
            if stamped != *schema {
                *self = Self::for_serving(&self.job, &stamped)?;
                *schema = stamped;
            }
        }
        let job = &self.job;
        let mut warnings = Vec::new();
        if let Some(notes) = &contents.notes {
            warnings = check_types(job, notes, &self.graph, &self.output_steps())?;
            check_order(job, notes, schema)?;
        } else {
            for request in requests(job, &self.graph)? {
                check_ids(job, &contents, &self.graph, &request)?;
            }
        }
        // Under `precision = "column"` a wider type makes another step, which was never fitted.
        install(job, &mut self.graph, &contents).map_err(|error| match warnings.first() {
            Some(cause) => job.error("artifact", format!("{cause}. As it is: {error}")),
            None => error,
        })?;
        Ok(warnings)
    }

    /// What each of the steps that await the artifact would be given.
    pub(crate) fn results_in(&self, artifact: &[u8]) -> Result<Results, JobError> {
        let mut contents = open(&self.job, artifact)?;
        let mut results = Results::default();
        for request in requests(&self.job, &self.graph)? {
            let fitted = contents.results.remove(&request.key(&self.graph));
            let fitted = fitted.ok_or_else(|| changed(&self.job, &self.graph, &request))?;
            let place = results.all.len();
            (results.places).extend(request.steps.iter().map(|&step| (step, place)));
            let oov_buckets = request.oov_buckets();
            results.all.push(NamedResult {
                vocabulary: request.vocabulary,
                oov_buckets,
                fitted,
            });
        }
        Ok(results)
    }
}

#[derive(Default)]
pub(crate) struct Results {
    pub all: Vec<NamedResult>,
    /// Where in `all` each step's is.
    pub places: HashMap<StepId, usize>,
}

pub(crate) struct NamedResult {
    pub vocabulary: Option<String>,
    pub oov_buckets: u32,
    pub fitted: Fitted,
}

/// Refuses any artifact but the one that `job` pins.
pub(crate) fn check_pin(job: &Job, bytes: &[u8]) -> Result<(), JobError> {
    let Some(pin) = &job.artifact else {
        let problem = format!(
            "an artifact was given, but the job pins none; run `headrace fit {}`",
            job.origin()
        );
        return Err(job.error("artifact", problem));
    };
    let hash = artifact::hash(bytes);
    if hash != pin.hash {
        let problem = format!(
            "the artifact given has the hash {hash}; use the one that `headrace fit --export` writes for this job"
        );
        return Err(job.error("artifact.hash", problem));
    }
    Ok(())
}

pub(super) fn open(job: &Job, bytes: &[u8]) -> Result<Contents, JobError> {
    check_pin(job, bytes)?;
    artifact::decode(bytes).map_err(|problem| job.error("artifact", problem))
}

/// Gives the graph's fitted steps their results.
fn install(job: &Job, graph: &mut Graph, contents: &Contents) -> Result<(), JobError> {
    let requests = requests(job, graph)?;
    if let Some(notes) = &contents.notes {
        let steps = requests.iter().flat_map(|request| request.steps.clone());
        check_types(job, notes, graph, &Vec::from_iter(steps))?;
    }
    let sizes = job.vocabulary_sizes();
    for request in requests {
        let fitted = contents.results.get(&request.key(graph));
        let fitted = fitted.ok_or_else(|| changed(job, graph, &request))?;
        if let Some((name, size)) = request.size(fitted)
            && sizes.get(&name) != Some(&size)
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

fn changed(job: &Job, graph: &Graph, request: &FitRequest) -> JobError {
    let problem = format!(
        "this has changed since the job was fitted; run `headrace fit {}` again, with --extend to keep the ids",
        job.origin()
    );
    job.error(&graph.steps[request.steps[0]].key, problem)
}
