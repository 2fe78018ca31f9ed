//! What `fit --extend` takes over from the artifact that a job pins.

use super::artifact::{Contents, Fitted};
use super::columns::retyped;
use super::request::FitRequest;
use crate::graph::{Fingerprint, Graph};
use crate::{Job, JobError};

/// The earlier result for `request`, unless it is new or its columns' types have changed.
///
/// A vocabulary is found by its name, so that its `max_size` can be raised, and more features can
/// come to share it. Anything else is found by what it computes. `graph` reads derived columns in the
/// generations that `earlier` was fitted on.
pub(super) fn earlier_result(
    job: &Job,
    earlier: &Contents,
    graph: &Graph,
    request: &FitRequest,
) -> Result<Option<Fitted>, JobError> {
    let refuse = |problem: String| job.error(&graph.steps[request.steps[0]].key, problem);
    let unchanged = earlier.results.get(&request.key(graph));
    let Some(notes) = &earlier.notes else {
        let sizes = job.vocabulary_sizes();
        return match (unchanged, &request.vocabulary) {
            (None, Some(name)) if sizes.contains_key(name) => Err(refuse(format!(
                "the vocabulary `{name}` has changed since it was fitted, by a release that did not \
                 record its options; undo the change, run `headrace fit --extend`, and make it again"
            ))),
            _ => Ok(unchanged.cloned()),
        };
    };
    let retyped = retyped(notes, graph, &request.steps);
    if retyped.iter().any(|column| !column.may_be_widened) {
        return Ok(None);
    }
    let Some(name) = &request.vocabulary else {
        return Ok(unchanged.cloned());
    };
    let Some(note) = notes.vocabularies.get(name) else {
        return Ok(None);
    };
    if note.oov_buckets != request.oov_buckets() {
        return Err(refuse(format!(
            "the ids of `{name}` are numbered from `oov_buckets` up, so changing it would renumber \
             them; restore oov_buckets = {}, or fit without --extend",
            note.oov_buckets
        )));
    }
    let key = (hex::decode(&note.key).ok()).and_then(|key| Fingerprint::try_from(key).ok());
    Ok(key.and_then(|key| earlier.results.get(&key)).cloned())
}
