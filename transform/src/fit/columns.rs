//! Finds the ways in which a schema would give other features than the one that was fitted on.
//!
//! An integer's id is its bits and a string's is its hash, so with the wrong type every id misses the
//! vocabulary, and nothing fails.

use arrow_schema::Schema;
use foldhash::{HashMap, HashSet};
use headrace_formats::{ColumnType, ValueType};
use xxhash_rust::xxh3::xxh3_64;

use super::artifact::{Contents, Fitted, Notes};
use super::notes::column_type;
use super::request::FitRequest;
use crate::graph::{Action, Graph, StepId, glob};
use crate::job::Section;
use crate::types::Kind;
use crate::{Job, JobError};

/// The numerals below this are looked for among a vocabulary's strings.
const NUMERALS_TRIED: u32 = 100_000;
const REMEDY: &str = "give the table's own types, as `Transform.from_checkpoint` does; \
                      if the table's have changed, run `headrace fit` again";

/// A column whose type changes its features.
pub(super) struct Retyped {
    column: String,
    fitted: ColumnType,
    given: ColumnType,
    /// The type is wrong, unless the table's column has been widened since the fit.
    pub may_be_widened: bool,
}

impl Retyped {
    pub fn describe(&self) -> String {
        let Self {
            column,
            fitted,
            given,
            ..
        } = self;
        let consequence = match self.may_be_widened {
            true => "so values are not rounded as in training; unless the table's column has been widened, give it as float32".to_owned(),
            false => format!("which would give other features; {REMEDY}"),
        };
        format!(
            "the artifact was fitted on `{column}` as {fitted}, and the schema has it as {given}, {consequence}"
        )
    }
}

/// Of the columns that `outputs` need.
pub(super) fn retyped(notes: &Notes, graph: &Graph, outputs: &[StepId]) -> Vec<Retyped> {
    use ValueType::{Float32, Int32, Int64, String, Timestamp, UInt64};
    let fitted: HashMap<_, _> = notes.columns.iter().map(|(name, ty)| (name, *ty)).collect();
    // Operators compute alike on integers and floats. SQL does not.
    let sql_inputs = graph
        .needed(outputs)
        .filter(|step| matches!(step.action, Action::Evaluate(_)))
        .flat_map(|step| step.inputs.iter().copied());
    let in_sql: HashSet<_> = (graph.columns(&Vec::from_iter(sql_inputs)).into_iter()).collect();
    let changed = graph.needed(outputs).filter_map(|step| {
        let Action::Read(column) = &step.action else {
            return None;
        };
        let (fitted, given) = (*fitted.get(column)?, column_type(step.ty));
        let may_be_widened = match (fitted.value_type(), given.value_type()) {
            (fitted, given) if fitted == given => return None,
            (Int32 | Int64 | UInt64, Int32 | Int64 | UInt64) => return None,
            (String | Timestamp, _) | (_, String | Timestamp | Float32) => false,
            _ if fitted.widens_to(given) => true,
            _ if in_sql.contains(column) => false,
            _ => return None,
        };
        Some(Retyped {
            column: column.clone(),
            fitted,
            given,
            may_be_widened,
        })
    });
    changed.collect()
}

/// Refuses a type that changes what `outputs` compute. Returns a warning for each that may.
pub(super) fn check_types(
    job: &Job,
    notes: &Notes,
    graph: &Graph,
    outputs: &[StepId],
) -> Result<Vec<String>, JobError> {
    let check = |column: Retyped| match column.may_be_widened {
        true => Ok(column.describe()),
        false => Err(job.error("artifact", column.describe())),
    };
    retyped(notes, graph, outputs)
        .into_iter()
        .map(check)
        .collect()
}

/// Refuses a schema in which a glob finds its columns in another order. A table's never move.
pub(super) fn check_order(job: &Job, notes: &Notes, schema: &Schema) -> Result<(), JobError> {
    let fitted_schema = notes.schema();
    for (section, key, group) in job.groups() {
        let globs = (group.columns.0.iter()).filter(|pattern| pattern.contains(['*', '?', '[']));
        for pattern in globs.filter(|_| section != Section::Labels) {
            let expand = |schema| glob::expand(std::slice::from_ref(pattern), schema, &[]);
            let fitted = expand(&fitted_schema).unwrap_or_default();
            let places: HashMap<_, _> = fitted.iter().zip(0..).collect();
            let given = expand(schema).unwrap_or_default();
            let given: Vec<(&String, usize)> = (given.iter())
                .filter_map(|name| Some((name, *places.get(name)?)))
                .collect();
            if let Some(pair) = given.windows(2).find(|pair| pair[0].1 > pair[1].1) {
                let problem = format!(
                    "the schema has `{}` before `{}`, and the table has them the other way round, so \
                     `{pattern}` would swap their features; list the columns in the table's order",
                    pair[0].0, pair[1].0
                );
                return Err(job.error(format!("{key}.columns"), problem));
            }
        }
    }
    Ok(())
}

/// For an artifact without notes: refuses a vocabulary whose ids show that it had another type.
pub(super) fn check_ids(
    job: &Job,
    contents: &Contents,
    graph: &Graph,
    request: &FitRequest,
) -> Result<(), JobError> {
    let Some(Fitted::Vocabulary(ids)) = contents.results.get(&request.key(graph)) else {
        return Ok(());
    };
    let input = |&step: &StepId| graph.steps[graph.steps[step].inputs[0]].ty.kind;
    let kinds: Vec<Kind> = request.steps.iter().map(input).collect();
    let are_all = |wanted: &[Kind]| kinds.iter().all(|kind| wanted.contains(kind));
    let (fitted, given) = match could_be_hashes(ids) {
        false if are_all(&[Kind::Text]) => ("integers", "strings"),
        true if !kinds.contains(&Kind::Text) && holds_a_numeral(ids) => ("strings", "integers"),
        true if are_all(&[Kind::Int32, Kind::Bool])
            && !ids.is_empty()
            && ids.iter().all(|&id| i32::try_from(id).is_err()) =>
        {
            ("strings or 64-bit integers", "narrow integers")
        }
        _ => return Ok(()),
    };
    let problem = format!(
        "the artifact was fitted on {fitted}, and the schema has {given}, so every id would be out of vocabulary; {REMEDY}"
    );
    Err(job.error(&graph.steps[request.steps[0]].key, problem))
}

/// Half of all hashes are negative, and on average one more bit repeats the sign. Hashes fail either
/// test less than once in a billion vocabularies.
fn could_be_hashes(ids: &[i64]) -> bool {
    const UNLIKELY_BITS: usize = 56;
    let repeats = |&id: &i64| (id ^ (id >> 63)).leading_zeros() as usize - 1;
    let are_small = ids.iter().map(repeats).sum::<usize>() > 2 * ids.len() + UNLIKELY_BITS - 8;
    let are_positive = ids.len() > UNLIKELY_BITS && ids.iter().all(|&id| id >= 0);
    !are_small && !are_positive
}

fn holds_a_numeral(ids: &[i64]) -> bool {
    let hash = |number: u32| xxh3_64(number.to_string().as_bytes()) as i64;
    let numerals: HashSet<i64> = (0..NUMERALS_TRIED).map(hash).collect();
    ids.iter().any(|id| numerals.contains(id))
}
