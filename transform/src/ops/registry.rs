//! The operators that this process has registered, by name.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use headrace_proto::v1::OperatorVersion;

use super::operator::{Operator, OperatorError};
use crate::error::unknown_name;

static REGISTERED: RwLock<BTreeMap<String, Arc<dyn Operator>>> = RwLock::new(BTreeMap::new());

/// Lets jobs in this process use `{ op = "call", name = "…" }` with the operator's name.
///
/// A job names an operator and never carries code, so every process that binds the job must register
/// it first: the trainer, any worker, and the server. [`Operator`] has an example.
///
/// Fails if the name is taken, or if the name or the version is empty.
pub fn register_operator(operator: impl Operator) -> Result<(), OperatorError> {
    insert(Arc::new(operator), false)
}

/// As [`register_operator`], but takes over the name, as a notebook's cell does when it runs again.
/// Plans that are bound already keep the earlier operator.
pub fn replace_operator(operator: impl Operator) -> Result<(), OperatorError> {
    insert(Arc::new(operator), true)
}

/// What a worker tells its master that it has, in order of name.
pub fn registered_operators() -> Vec<OperatorVersion> {
    let registered = REGISTERED.read().unwrap_or_else(PoisonError::into_inner);
    let versions = registered.iter().map(|(name, operator)| OperatorVersion {
        name: name.clone(),
        version: operator.version().to_owned(),
    });
    versions.collect()
}

fn insert(operator: Arc<dyn Operator>, may_replace: bool) -> Result<(), OperatorError> {
    let name = operator.name().to_owned();
    if name.is_empty() || operator.version().is_empty() {
        return Err(
            format!("cannot register the operator `{name}`: give it a name and a version").into(),
        );
    }
    let mut registered = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
    if !may_replace && registered.contains_key(&name) {
        return Err(format!(
            "an operator named `{name}` is registered already; choose another name"
        )
        .into());
    }
    registered.insert(name, operator);
    Ok(())
}

pub(super) fn find(name: &str) -> Result<Arc<dyn Operator>, String> {
    let registered = REGISTERED.read().unwrap_or_else(PoisonError::into_inner);
    registered.get(name).cloned().ok_or_else(|| {
        let known: Vec<&str> = registered.keys().map(String::as_str).collect();
        let problem = unknown_name("registered operator", name, &known);
        format!(
            "{problem} (each process that runs the job must register it: give a command \
             `--import MODULE`, import that module in Python, or call `register_operator` in Rust)"
        )
    })
}
