//! An entry of a job's `ops`, and the list of built-in operators.

use std::sync::Arc;

use headrace_settings::parse_toml;
use serde::{Deserialize, Serialize};

use super::built_in::{self, BuiltIn};
use super::fast_path::{FIRST_VERSION, FastPath};
use super::operator::Operator;
use super::registry;
use super::signature::{self, Signature};
use crate::JobError;
use crate::literal::Names;
use crate::types::Type;

/// Defines [`Op`], with a variant for each `"name" => module::Options` in `built_in`.
macro_rules! built_in_operators {
    ($($name:literal => $module:ident::$options:ident,)+) => {
        /// An operator with its options, as a job writes it.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(tag = "op", expecting = r#"an operator, such as { op = "log1p" }"#)]
        pub(crate) enum Op {
            $(
                #[serde(rename = $name)]
                $options(Arc<built_in::$module::$options>),
            )+
            #[serde(rename = "call")]
            Call(Call),
        }

        impl Op {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$options(_) => $name,)+
                    Self::Call(_) => "call",
                }
            }

            /// Checks what can be checked without a table, and with no operator registered.
            pub fn check(&self) -> Result<(), String> {
                match self {
                    $(Self::$options(options) => options.check(),)+
                    Self::Call(_) => Ok(()),
                }
            }

            /// The other features that the operator reads.
            pub fn operands(&self) -> &[String] {
                match self {
                    $(Self::$options(options) => options.operands(),)+
                    Self::Call(call) => &call.with.0,
                }
            }

            /// The operator as it applies to `columns[index]` alone.
            pub fn for_column(&self, columns: &[String], index: usize) -> Result<Self, String> {
                let own = match self {
                    $(Self::$options(options) => {
                        options.for_column(columns, index)?.map(Arc::new).map(Self::$options)
                    })+
                    Self::Call(_) => None,
                };
                Ok(own.unwrap_or_else(|| self.clone()))
            }

            pub fn operator(&self) -> Result<Arc<dyn Operator>, String> {
                match self {
                    $(Self::$options(options) => Ok(Arc::new(BuiltIn::new($name, options.clone()))),)+
                    Self::Call(call) => registry::find(&call.name),
                }
            }
        }
    };
}

built_in_operators! {
    "fill_null" => fill_null::FillNull,
    "clamp" => clamp::Clamp,
    "log1p" => formulas::Log1p,
    "log" => formulas::Log,
    "logit" => formulas::Logit,
    "box_cox" => formulas::BoxCox,
    "normalize" => formulas::Normalize,
    "one_hot" => fixed_width::OneHot,
    "hour" => calendar::Hour,
    "weekday" => calendar::Weekday,
    "epoch" => calendar::Epoch,
    "length" => lists::Length,
    "fixed_length" => fixed_width::FixedLength,
    "first" => lists::First,
    "last" => lists::Last,
    "hash" => buckets::Hash,
    "modulo" => buckets::Modulo,
    "bucketize" => bucketize::Bucketize,
    "map_id" => id_map::MapId,
    "enumerate" => lists::Enumerate,
    "ngram" => cross::Ngram,
    "cross" => cross::Cross,
    "intersect" => overlap::Intersect,
    "overlap" => overlap::Overlap,
    "weights" => weights::Weights,
    "vocabulary" => id_map::Vocabulary,
}

/// Names a registered operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Call {
    name: String,
    #[serde(default)]
    with: Names,
}

impl Op {
    /// As [`operator`](Self::operator), but a call that is among `recorded` keeps its version.
    pub fn operator_for(
        &self,
        inputs: &[Type],
        recorded: &[Signature],
    ) -> Result<Arc<dyn Operator>, String> {
        match self {
            Self::Call(call) => signature::resolve(&call.name, inputs, recorded),
            _ => self.operator(),
        }
    }

    /// The version that the operator was bound at, in a graph that has these `calls`.
    pub fn version_among(&self, calls: &[Signature]) -> Option<String> {
        match self {
            Self::Call(call) => {
                let bound = calls.iter().find(|bound| bound.name == call.name)?;
                Some(bound.version.clone())
            }
            _ => Some(self.operator().ok()?.version().to_owned()),
        }
    }

    /// The operator and its options, as text: unset fields and the names of operands are left out.
    pub fn canonical(&self) -> String {
        let mut json = serde_json::to_value(self).expect("an operator has only string keys");
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|key, value| !value.is_null() && key != "with" && key != "from");
            // Naming `bucketize`'s default changes no id, so it must change no digest.
            fields.retain(|key, value| key != "precision" || *value != "float64");
        }
        json.to_string()
    }

    /// All that the operator's results depend on besides its inputs' values, for digests.
    pub fn identity(&self, operator: &dyn Operator, inputs: &[Type]) -> String {
        let mut identity = format!("op {}", self.canonical());
        if operator.version() != FIRST_VERSION {
            identity += &format!(" version {}", serde_json::Value::from(operator.version()));
        }
        // A fast path computes in 64 bits. Other code may wrap or round differently on a widened column.
        if operator.fast_path().is_none() {
            identity.extend(inputs.iter().map(|input| format!(" {input}")));
        }
        identity
    }
}

/// A built-in operator, written as in a job's `ops`, for use inside an operator of your own.
///
/// Each call of it checks types and builds its tables again, which a job does only once. Operators
/// that must be fitted, and `weights`, refuse to run outside a job.
///
/// ```
/// use std::sync::Arc;
/// use arrow_array::{ArrayRef, Int64Array, cast::AsArray, types::Int64Type};
///
/// let hash = headrace_transform::built_in_operator(r#"{ op = "hash", buckets = 100 }"#)?;
/// let ids: ArrayRef = Arc::new(Int64Array::from(vec![0, 1]));
/// assert_eq!(hash.apply(&[ids])?.as_primitive::<Int64Type>().values(), &[6, 60]);
/// # Ok::<(), headrace_transform::OperatorError>(())
/// ```
pub fn built_in_operator(text: &str) -> Result<Arc<dyn Operator>, JobError> {
    const ORIGIN: &str = "built_in_operator";

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Document {
        operator: Op,
    }

    let Document { operator: op } = parse_toml(&format!("operator = {text}"), ORIGIN)?;
    let checked = match op {
        Op::Call(_) => Err("this names a registered operator, not a built-in one".to_owned()),
        _ => op.check().and_then(|()| op.for_column(&[], 0)?.operator()),
    };
    checked.map_err(|problem| JobError::Invalid {
        origin: ORIGIN.to_owned(),
        key: op.name().to_owned(),
        problem,
    })
}
