//! Tells which parts of a trained model still mean the same under another job.
//!
//! A feature's digest changes with any of its values. What matters to an embedding table is less:
//! that each id stands for what it stood for. So a step gets two hashes here, one of its values and
//! one of what its ids stand for. Both take a vocabulary that has only grown as unchanged, and so a
//! column that has been widened or rebuilt.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;

use super::recipe::Recipe;
use crate::fit::{Fitted, NamedResult, Results};
use crate::graph::{Action, Fingerprint, Graph};
use crate::ops::Op;
use crate::types::Kind;
use crate::{JobError, Plan};

/// How one recipe's features relate to an earlier one's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Changes {
    /// For each embedding table that both have: `None` if its ids keep their meaning, though there
    /// may be more of them, and otherwise why they do not.
    pub tables: BTreeMap<String, Option<String>>,
    /// For each dense column, the earlier one that meant the same.
    pub dense: Vec<Option<usize>>,
    pub labels: Vec<Option<usize>>,
}

/// A feature's name, and a hash of what it means.
type Meaning = (String, Fingerprint);

struct Meanings {
    labels: Vec<Meaning>,
    /// One for each dense column.
    dense: Vec<Meaning>,
    tables: BTreeMap<String, Table>,
}

#[derive(Default)]
struct Table {
    buckets: Option<u64>,
    features: Vec<Meaning>,
    is_fitted: bool,
}

impl Recipe {
    pub fn changes_since(&self, earlier: &Self) -> Result<Changes, JobError> {
        let ((old_plan, old_results), (plan, results)) = (bind(earlier)?, bind(self)?);
        let old = Meanings::of(&old_plan, &old_results, &Results::default());
        let new = Meanings::of(&plan, &results, &old_results);
        let tables = new.tables.iter().filter_map(|(name, table)| {
            Some((name.clone(), table.difference_from(old.tables.get(name)?)))
        });
        Ok(Changes {
            tables: tables.collect(),
            dense: places(&new.dense, &old.dense),
            labels: places(&new.labels, &old.labels),
        })
    }
}

fn bind(recipe: &Recipe) -> Result<(Plan, Results), JobError> {
    let plan = Plan::bind(recipe.job(), &recipe.schema())?;
    let results = recipe.artifact().map(|artifact| plan.results_in(artifact));
    Ok((plan, results.transpose()?.unwrap_or_default()))
}

/// Where each of `new` was among `old`: under its own name if it can be, or else under any.
fn places(new: &[Meaning], old: &[Meaning]) -> Vec<Option<usize>> {
    let named: HashMap<_, _> = old.iter().zip(0..).collect();
    let unnamed: HashMap<_, _> = old.iter().map(|(_, hash)| hash).zip(0..).collect();
    let place = |meaning: &Meaning| named.get(meaning).or(unnamed.get(&meaning.1)).copied();
    new.iter().map(place).collect()
}

impl Table {
    fn difference_from(&self, old: &Self) -> Option<String> {
        let before: HashMap<_, _> = old.features.iter().cloned().collect();
        let changed = (self.features.iter())
            .find(|(name, hash)| before.get(name).is_some_and(|before| before != hash));
        let is_old = |(_, hash): &Meaning| old.features.iter().any(|(_, old)| old == hash);
        match (changed, old.buckets, self.buckets) {
            (None, ..) if !self.features.iter().any(is_old) => {
                Some("other features look it up".to_owned())
            }
            (None, before, now) if before <= now => None,
            (Some((name, _)), ..) if self.is_fitted && old.is_fitted => Some(format!(
                "`{name}` has other operators, or was fitted again without --extend"
            )),
            (_, Some(before), Some(now)) if before != now => {
                Some(format!("its buckets changed from {before} to {now}"))
            }
            (Some((name, _)), ..) => Some(format!(
                "`{name}` has other inputs, operators or options, such as another salt"
            )),
            (None, ..) => Some("its ids are no longer bounded".to_owned()),
        }
    }
}

impl Meanings {
    /// `earlier` has the vocabularies that those of `results` may have grown from.
    fn of(plan: &Plan, results: &Results, earlier: &Results) -> Self {
        let (layout, outputs) = (plan.layout(), plan.output_steps());
        let hashes = hash_steps(&plan.graph, results, earlier);
        let (labels, rest) = outputs.split_at(layout.label_names.len());
        let (dense, sparse) = rest.split_at(layout.dense_widths.len());
        let dense = (dense.iter().zip(&layout.dense_widths)).flat_map(|(&step, &width)| {
            let values = hashes[step].values;
            (0..width).map(move |index| hash(&index.to_string(), [values]))
        });
        let mut tables = BTreeMap::<String, Table>::new();
        for (feature, &step) in layout.all_sparse().zip(sparse) {
            let table = tables.entry(feature.table.clone()).or_default();
            table.buckets = feature.buckets;
            table.is_fitted |= plan.graph.steps[step].is_fitted;
            (table.features).push((feature.name.clone(), hashes[step].ids));
        }
        let labels = labels.iter().map(|&step| hashes[step].values);
        Self {
            labels: layout.label_names.iter().cloned().zip(labels).collect(),
            dense: layout.dense_names.iter().cloned().zip(dense).collect(),
            tables,
        }
    }
}

#[derive(Clone, Copy)]
struct Hashes {
    values: Fingerprint,
    ids: Fingerprint,
}

fn hash_steps(graph: &Graph, results: &Results, earlier: &Results) -> Vec<Hashes> {
    let learned: Vec<String> = (results.all.iter())
        .map(|result| hash_result(grown_from(result, earlier).unwrap_or(result)))
        .collect();
    let mut hashes: Vec<Hashes> = Vec::new();
    for (id, step) in graph.steps.iter().enumerate() {
        let (what, op) = match &step.action {
            Action::Read(name) => {
                let is_text = step.ty.kind == Kind::Text;
                let is_time = step.ty.kind == Kind::Time;
                (format!("column {is_text} {is_time} {name}"), None)
            }
            Action::Evaluate(_) => (hex::encode(step.fingerprint), None),
            Action::Apply { op, .. } => {
                let version = op.version_among(&graph.calls).unwrap_or_default();
                (format!("{} {version}", op.canonical()), Some(op))
            }
            Action::AwaitFit { op, .. } => {
                let learned = &learned[results.places[&id]];
                (format!("{} {learned}", op.name()), Some(op))
            }
        };
        let inputs = || step.inputs.iter().map(|&input| hashes[input]);
        let values = hash(&what, inputs().map(|input| input.values));
        let ids = match op {
            // These choose among a row's ids, or weigh them.
            Some(Op::First(_) | Op::Last(_) | Op::Intersect(_) | Op::Weights(_)) => {
                hashes[step.inputs[0]].ids
            }
            // These give an id for ids, wherever in a list they stand.
            Some(
                Op::Hash(_)
                | Op::Modulo(_)
                | Op::MapId(_)
                | Op::Vocabulary(_)
                | Op::Bucketize(_)
                | Op::Clamp(_)
                | Op::FillNull(_)
                | Op::Cross(_)
                | Op::Ngram(_),
            ) => hash(&what, inputs().map(|input| input.ids)),
            _ => values,
        };
        hashes.push(Hashes { values, ids });
    }
    hashes
}

/// The earlier vocabulary of the same name, if this one gives all of its ids the same numbers.
fn grown_from<'a>(result: &NamedResult, earlier: &'a Results) -> Option<&'a NamedResult> {
    let is_start = |old: &&NamedResult| match (&old.fitted, &result.fitted) {
        (Fitted::Vocabulary(before), Fitted::Vocabulary(now)) => {
            (&old.vocabulary, old.oov_buckets) == (&result.vocabulary, result.oov_buckets)
                && now.starts_with(before)
        }
        _ => false,
    };
    earlier.all.iter().find(is_start)
}

fn hash_result(result: &NamedResult) -> String {
    let words = result.fitted.words();
    let hash = blake3::hash(bytemuck::cast_slice(&words));
    format!("{} {hash}", result.oov_buckets)
}

fn hash(what: &str, inputs: impl IntoIterator<Item = Fingerprint>) -> Fingerprint {
    let mut hasher = blake3::Hasher::new();
    hasher.update(blake3::hash(what.as_bytes()).as_bytes());
    for input in inputs {
        hasher.update(&input);
    }
    hasher.finalize().into()
}
