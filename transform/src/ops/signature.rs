//! What binding learned of an operator that a job calls.
//!
//! A recipe keeps these. So it can be bound where its operators are missing or have changed, as when
//! a trainer compares its job with a checkpoint's, and a server can tell that it has the wrong one.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use headrace_formats::ColumnType;
use serde::{Deserialize, Serialize};

use super::operator::{Operator, OperatorError};
use super::registry;
use crate::types::Type;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Signature {
    pub name: String,
    pub version: String,
    inputs: Vec<ColumnType>,
    returns: ColumnType,
}

impl Signature {
    pub fn new(operator: &dyn Operator, inputs: &[Type], returns: Type) -> Self {
        Self {
            name: operator.name().to_owned(),
            version: operator.version().to_owned(),
            inputs: inputs.iter().map(column_type).collect(),
            returns: column_type(&returns),
        }
    }

    /// The operator itself, if this process has that version of it.
    pub fn registered(&self) -> Result<Arc<dyn Operator>, String> {
        let Self { name, version, .. } = self;
        let cause = match registry::find(name) {
            Ok(operator) if operator.version() == version => return Ok(operator),
            Ok(other) => format!("this process has version {}", other.version()),
            Err(missing) => missing,
        };
        Err(format!(
            "the model was trained with version {version} of the operator `{name}`, but {cause}"
        ))
    }
}

/// The operator that a job calls by `name`. One that is among `recorded` keeps its version.
pub(super) fn resolve(
    name: &str,
    inputs: &[Type],
    recorded: &[Signature],
) -> Result<Arc<dyn Operator>, String> {
    let inputs = Vec::from_iter(inputs.iter().map(column_type));
    match (recorded.iter()).find(|call| call.name == name && call.inputs == inputs) {
        Some(call) => Ok(call.registered().unwrap_or_else(|_| Arc::new(call.clone()))),
        None => registry::find(name),
    }
}

fn column_type(ty: &Type) -> ColumnType {
    (ty.to_string().parse()).expect("a feature's type is named as a column's is")
}

/// Stands in for the operator while a job is bound.
impl Operator for Signature {
    fn name(&self) -> &str {
        &self.name
    }

    fn version(&self) -> &str {
        &self.version
    }

    fn returns(&self, _inputs: &[DataType]) -> Result<DataType, OperatorError> {
        Ok(self.returns.to_arrow())
    }

    fn apply(&self, inputs: &[ArrayRef]) -> Result<ArrayRef, OperatorError> {
        self.registered()?.apply(inputs)
    }
}
