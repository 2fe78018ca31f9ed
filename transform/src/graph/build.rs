//! Builds the graph from a job and a schema: resolves names, checks types, and merges equal steps.

use std::sync::Arc;

use arrow_schema::Schema;
use foldhash::HashMap;

use super::definitions::{self, Definition};
use super::steps::{Action, Fingerprint, Graph, Step, StepId};
use crate::error::unknown_name;
use crate::job::Section;
use crate::ops::{self, Op, Signature};
use crate::sql::{self, Expr};
use crate::types::{Kind, Type};
use crate::{Job, JobError};

/// How many features deep a feature may be built.
const MAX_DEPTH: usize = 64;

/// A feature that goes into batches.
#[derive(Clone, Debug)]
pub(crate) struct Feature {
    pub name: String,
    /// Its group's key in the job.
    pub key: String,
    pub table: Option<String>,
    pub is_shared: bool,
    pub step: StepId,
}

/// Where vocabularies' sizes come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum VocabularySizes {
    Pinned,
    /// The job is being fitted; a size that is not pinned yet is taken as 1.
    Pending,
}

pub(crate) struct Builder<'a> {
    job: &'a Job,
    schema: &'a Schema,
    sizes: VocabularySizes,
    definitions: Vec<Definition<'a>>,
    built: Vec<Option<StepId>>,
    /// The definitions being built, outermost first.
    building: Vec<usize>,
    by_fingerprint: HashMap<Fingerprint, StepId>,
    pub graph: Graph,
}

impl<'a> Builder<'a> {
    /// Sections for which `is_optional` holds may name columns that the schema lacks, if unused.
    pub fn new(
        job: &'a Job,
        schema: &'a Schema,
        sizes: VocabularySizes,
        is_optional: impl Fn(Section) -> bool,
    ) -> Result<Self, JobError> {
        job.check()?;
        let definitions = definitions::expand(job, schema, is_optional)?;
        Ok(Self {
            job,
            schema,
            sizes,
            built: vec![None; definitions.len()],
            definitions,
            building: Vec::new(),
            by_fingerprint: HashMap::default(),
            graph: Graph::default(),
        })
    }

    pub fn section(&mut self, section: Section) -> Result<Vec<Feature>, JobError> {
        let mut features = Vec::new();
        for index in 0..self.definitions.len() {
            if self.definitions[index].section == section {
                let step = self.definition(index)?;
                let Definition {
                    name, key, group, ..
                } = self.definitions[index].clone();
                features.push(Feature {
                    name,
                    key,
                    table: group.table.clone(),
                    is_shared: group.shared,
                    step,
                });
            }
        }
        Ok(features)
    }

    /// The step for a column, or else for a named feature. `key` is where the job names it.
    pub fn named(&mut self, name: &str, key: &str) -> Result<StepId, JobError> {
        if let Some(step) = self.column(name, key) {
            return step.map_err(|problem| self.job.error(key, problem));
        }
        let has_name = |&i: &usize| {
            self.definitions[i].group.name.is_some() && self.definitions[i].name == name
        };
        let found: Vec<usize> = (0..self.definitions.len()).filter(has_name).collect();
        let problem = match found[..] {
            [] => unknown_name("column or feature", name, &self.names().collect::<Vec<_>>()),
            [index] if self.building.contains(&index) => {
                format!("`{name}` is built from itself; build it from columns or other features")
            }
            [_] if self.building.len() >= MAX_DEPTH => {
                format!("features are built more than {MAX_DEPTH} deep; join some of their `ops`")
            }
            [index] => return self.definition(index),
            [a, b, ..] => {
                let (a, b) = (&self.definitions[a].key, &self.definitions[b].key);
                format!("both {a} and {b} are named `{name}`; rename one")
            }
        };
        Err(self.job.error(key, problem))
    }

    /// Parses SQL. Returns the expression, its inputs and its canonical text.
    pub fn sql(&mut self, text: &str, key: &str) -> Result<(Expr, Vec<StepId>, String), JobError> {
        // A feature is built between two parses, not within one, so that their depths do not multiply.
        let mut steps: HashMap<String, StepId> = HashMap::default();
        loop {
            let (mut inputs, mut unbuilt) = (Vec::new(), None);
            let parsed = sql::parse(text, &mut |written| {
                if !steps.contains_key(written) {
                    let name = self.sql_name(written)?;
                    let Some(step) = self.column(&name, key) else {
                        unbuilt = Some((written.to_owned(), name));
                        return Err(String::new());
                    };
                    steps.insert(written.to_owned(), step?);
                }
                let step = steps[written];
                let index = inputs
                    .iter()
                    .position(|&input| input == step)
                    .unwrap_or(inputs.len());
                inputs.extend((index == inputs.len()).then_some(step));
                Ok((index, self.graph.steps[step].ty))
            });
            let Some((written, name)) = unbuilt else {
                let (expr, canonical) = parsed.map_err(|problem| self.job.error(key, problem))?;
                return Ok((expr, inputs, canonical));
            };
            steps.insert(written, self.named(&name, key)?);
        }
    }

    /// SQL ignores letter case, unless only that tells two names apart. Columns come before features.
    fn sql_name(&self, written: &str) -> Result<String, String> {
        let mut alike: Vec<&str> = self
            .names()
            .filter(|name| name.eq_ignore_ascii_case(written))
            .collect();
        let is_column = |name: &&str| self.schema.column_with_name(name).is_some();
        if alike.iter().any(is_column) {
            alike.retain(is_column);
        }
        alike.dedup();
        match alike[..] {
            _ if alike.contains(&written) => Ok(written.to_owned()),
            [name] => Ok(name.to_owned()),
            [a, b, ..] => Err(format!(
                "`{written}` could be `{a}` or `{b}`; write one exactly"
            )),
            [] => {
                let needs_quotes = |name: &&str| {
                    name.strip_prefix(written)
                        .is_some_and(|rest| rest.starts_with(['-', ' ']))
                };
                Err(match self.names().find(needs_quotes) {
                    Some(name) => format!(
                        "no column is named `{written}`; a name like \"{name}\" needs double quotes"
                    ),
                    None => unknown_name("column", written, &self.names().collect::<Vec<_>>()),
                })
            }
        }
    }

    /// The step that reads the column `name`, if there is one.
    fn column(&mut self, name: &str, key: &str) -> Option<Result<StepId, String>> {
        let field = self.schema.column_with_name(name)?.1;
        let data_type = field.data_type();
        let Some(ty) = Type::of(data_type) else {
            return Some(Err(format!(
                "column `{name}` is {data_type}, which no table holds; cast it"
            )));
        };
        // A derived column that was rebuilt has other values, so its readers get other digests.
        let identity = match field.metadata().get(headrace_table::Column::GENERATION_KEY) {
            Some(rebuilds) if rebuilds != "0" => format!("rebuild {rebuilds} of column {name}"),
            _ => format!("column {name}"),
        };
        Some(Ok(self.add(
            Action::Read(name.to_owned()),
            &identity,
            Vec::new(),
            ty,
            key,
        )))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let named = self
            .definitions
            .iter()
            .filter(|definition| definition.group.name.is_some());
        let columns = self
            .schema
            .fields()
            .iter()
            .map(|field| field.name().as_str());
        columns.chain(named.map(|definition| definition.name.as_str()))
    }

    fn definition(&mut self, index: usize) -> Result<StepId, JobError> {
        if let Some(step) = self.built[index] {
            return Ok(step);
        }
        self.building.push(index);
        let definition = self.definitions[index].clone();
        let key = &definition.key;
        let mut step = match &definition.group.expr {
            Some(text) => self.expression(text, &format!("{key}.expr"))?,
            None => self.named(
                &definition.columns[definition.index],
                &format!("{key}.columns"),
            )?,
        };
        for (i, op) in definition.group.ops.iter().enumerate() {
            let key = format!("{key}.ops[{i}] (`{}` of `{}`)", op.name(), definition.name);
            step = self.operator(op, step, &definition, &key)?;
        }
        self.building.pop();
        self.built[index] = Some(step);
        Ok(step)
    }

    fn expression(&mut self, text: &str, key: &str) -> Result<StepId, JobError> {
        let (expr, inputs, canonical) = self.sql(text, key)?;
        let (expr, ty) = expr
            .into_feature()
            .map_err(|problem| self.job.error(key, problem))?;
        // SQL rounds differently once a float32 is widened, so that makes another step.
        let float32s: Vec<usize> = (0..inputs.len())
            .filter(|&i| self.graph.steps[inputs[i]].ty.kind == Kind::Float32)
            .collect();
        let what = float32s
            .iter()
            .fold(format!("expr {canonical}"), |what, i| {
                format!("{what} float32:{i}")
            });
        Ok(self.add(Action::Evaluate(Arc::new(expr)), &what, inputs, ty, key))
    }

    fn operator(
        &mut self,
        op: &Op,
        input: StepId,
        definition: &Definition,
        key: &str,
    ) -> Result<StepId, JobError> {
        let job = self.job;
        let invalid = |problem: String| job.error(key, problem);
        let op = op
            .for_column(&definition.columns, definition.index)
            .map_err(invalid)?;
        let op = self.graph.settle_precision(op, input);
        let mut inputs = vec![input];
        for name in op.operands() {
            inputs.push(self.named(name, key)?);
        }
        let types: Vec<Type> = inputs
            .iter()
            .map(|&input| self.graph.steps[input].ty)
            .collect();
        let operator = op.operator_for(&types, &job.calls).map_err(invalid)?;
        let mut what = op.identity(&*operator, &types);
        let binding = ops::bind(operator.clone(), &types).map_err(invalid)?;
        let mut ty = binding.output;
        if let Op::Call(_) = op {
            let call = Signature::new(&*operator, &types, ty);
            if !self.graph.calls.contains(&call) {
                self.graph.calls.push(call);
            }
        }
        if let Some(kernel) = binding.kernel {
            return Ok(self.add(Action::Apply { op, kernel }, &what, inputs, ty, key));
        }

        let unfitted = || {
            invalid(format!(
                "this has not been fitted; run `headrace fit {}`",
                job.origin()
            ))
        };
        let pin = job.artifact.as_ref();
        if self.sizes == VocabularySizes::Pinned && pin.is_none() {
            return Err(unfitted());
        }
        let name = definition.group.table.as_ref().unwrap_or(&definition.name);
        let vocabulary = matches!(op, Op::Vocabulary(_)).then(|| name.clone());
        if vocabulary.is_some() {
            what = format!("{what} {name}");
            let pinned = pin
                .and_then(|pin| pin.sizes.get(name).copied())
                .filter(|&size| size > 0);
            let stand_in = (self.sizes == VocabularySizes::Pending).then_some(1);
            ty.buckets = Some(pinned.or(stand_in).ok_or_else(unfitted)?);
        }
        Ok(self.add(Action::AwaitFit { op, vocabulary }, &what, inputs, ty, key))
    }

    /// Finds or adds the step that computes `what` from `inputs`.
    fn add(
        &mut self,
        action: Action,
        what: &str,
        inputs: Vec<StepId>,
        ty: Type,
        key: &str,
    ) -> StepId {
        let steps = &mut self.graph.steps;
        let mut hasher = blake3::Hasher::new();
        hasher.update(blake3::hash(what.as_bytes()).as_bytes());
        for &input in &inputs {
            hasher.update(&steps[input].fingerprint);
        }
        let fingerprint = hasher.finalize().into();
        *self.by_fingerprint.entry(fingerprint).or_insert_with(|| {
            let is_fitted = matches!(action, Action::AwaitFit { .. })
                || inputs.iter().any(|&input| steps[input].is_fitted);
            steps.push(Step {
                action,
                inputs,
                ty,
                fingerprint,
                is_fitted,
                key: key.to_owned(),
            });
            steps.len() - 1
        })
    }
}
