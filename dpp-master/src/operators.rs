//! Matches the operators that jobs call with those that workers have.

use std::collections::BTreeSet;

use headrace_proto::v1::OperatorVersion;

/// Whether a worker that has `held` can run a job that calls `needed`.
pub fn covers(held: &[OperatorVersion], needed: &[OperatorVersion]) -> bool {
    needed.iter().all(|operator| held.contains(operator))
}

/// Says why no worker can run a job that calls `needed`, given all that they have between them.
pub fn shortage(needed: &[OperatorVersion], held: &[&OperatorVersion]) -> String {
    let Some(missing) = needed.iter().find(|operator| !held.contains(operator)) else {
        let names = Vec::from_iter(needed.iter().map(|operator| format!("`{}`", operator.name)));
        return format!(
            "no one worker has all of the operators {}",
            names.join(", ")
        );
    };
    let OperatorVersion { name, version } = missing;
    let others = held.iter().filter(|other| other.name == *name);
    let others = BTreeSet::from_iter(others.map(|other| other.version.as_str()));
    let lack = format!("no worker has version {version} of the operator `{name}`");
    match others.is_empty() {
        true => lack,
        false => format!("{lack}, only version {}", Vec::from_iter(others).join(", ")),
    }
}

/// The command that mends a shortage.
pub const WORKER_COMMAND: &str = "python -m headrace.worker --import MODULE --master URL";
