//! One entry of a window's `values`, such as `clicks = "sum(click)"`.

use serde::{Deserialize, Serialize};

use crate::engine::Aggregate;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowValue {
    pub name: String,
    pub function: Function,
    /// `None` for `count(*)`.
    pub column: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Function {
    Count,
    Sum,
    Avg,
    Min,
    Max,
}

impl WindowValue {
    pub(super) fn parse(name: &str, text: &str) -> Result<Self, String> {
        let malformed = || {
            format!(
                "`{name}` under `values` is {text:?}; write count(*), or count, sum, avg, min or \
                 max of one column, as in sum(click)"
            )
        };
        let call = text.trim().strip_suffix(')');
        let call = call.and_then(|call| call.split_once('('));
        let (function, argument) = call.ok_or_else(malformed)?;
        let function = match function.trim().to_ascii_lowercase().as_str() {
            "count" => Function::Count,
            "sum" => Function::Sum,
            "avg" => Function::Avg,
            "min" => Function::Min,
            "max" => Function::Max,
            _ => return Err(malformed()),
        };
        let is_plain = |c: char| c.is_alphanumeric() || "_.".contains(c);
        let column = match argument.trim() {
            "*" if function == Function::Count => None,
            plain if !plain.is_empty() && plain.chars().all(is_plain) => Some(plain.to_owned()),
            other => {
                let quoted = other.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
                Some(quoted.ok_or_else(malformed)?.replace("\"\"", "\""))
            }
        };
        Ok(Self {
            name: name.to_owned(),
            function,
            column,
        })
    }

    /// `columns` are those that the window reads, in the order in which the engine gets them.
    pub(super) fn aggregate(&self, columns: &[&str]) -> Aggregate {
        let is_own = |name: &&str| Some(*name) == self.column.as_deref();
        let Some(at) = columns.iter().position(is_own) else {
            return Aggregate::CountRows;
        };
        match self.function {
            Function::Count => Aggregate::Count(at),
            Function::Sum => Aggregate::Sum(at),
            Function::Avg => Aggregate::Avg(at),
            Function::Min => Aggregate::Min(at),
            Function::Max => Aggregate::Max(at),
        }
    }
}
