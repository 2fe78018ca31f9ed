//! Checks that each feature suits its place in a batch, and derives the layout.

use std::sync::Arc;

use arrow_schema::Schema;

use super::definition::{Plan, steps};
use super::rules::{Filter, Rules};
use crate::error::unknown_name;
use crate::graph::glob::{self, POSITION};
use crate::graph::{Builder, Feature, Graph, StepId, VocabularySizes};
use crate::job::Section;
use crate::types::{Kind, Shape};
use crate::{IdType, Job, JobError, Layout, SparseFeature};

/// The most dense columns in a batch: 65,536 rows of them take 4 GiB.
const MAX_DENSE_COLUMNS: usize = 16_384;

impl Plan {
    /// Checks `job` against `schema`, which has the table's columns and then the system columns.
    pub fn bind(job: &Job, schema: &Schema) -> Result<Self, JobError> {
        Self::for_training(job, schema, VocabularySizes::Pinned)
    }

    pub(crate) fn for_training(
        job: &Job,
        schema: &Schema,
        sizes: VocabularySizes,
    ) -> Result<Self, JobError> {
        let mut builder = Builder::new(job, schema, sizes, |_| false)?;
        let labels = builder.section(Section::Labels)?;
        let rules = Rules {
            filter: job
                .filter
                .as_deref()
                .map(|text| filter(job, &mut builder, text))
                .transpose()?,
            split_key: job
                .split
                .as_ref()
                .map(|split| split_key(job, &mut builder, &split.key))
                .transpose()?,
            negatives_by: downsampled_label(job, &labels)?,
            labels: steps(&labels),
        };
        let (dense, sparse) = (
            builder.section(Section::Dense)?,
            builder.section(Section::Sparse)?,
        );
        // Features that nothing uses are still checked.
        builder.section(Section::Features)?;
        let passthrough = glob::expand(&job.passthrough.0, schema, &[])
            .map_err(|p| job.error("passthrough", p))?;
        let passthrough =
            (passthrough.iter()).filter_map(|name| Some(schema.column_with_name(name)?.1.clone()));
        let plan = Self::new(
            job,
            builder.graph,
            rules,
            [labels, dense, sparse],
            Schema::new(passthrough.collect::<Vec<_>>()),
        )?;
        if sizes == VocabularySizes::Pinned {
            plan.check_shared_tables()?;
        }
        Ok(plan)
    }

    /// Only dense and sparse features, for every row. Columns that they do not use may be missing.
    pub(crate) fn for_serving(job: &Job, schema: &Schema) -> Result<Self, JobError> {
        let is_optional = |section| matches!(section, Section::Labels | Section::Features);
        let mut builder = Builder::new(job, schema, VocabularySizes::Pinned, is_optional)?;
        let features = [
            Vec::new(),
            builder.section(Section::Dense)?,
            builder.section(Section::Sparse)?,
        ];
        let mut job = job.clone();
        (job.sample, job.downsample) = (None, None);
        Self::new(
            &job,
            builder.graph,
            Rules::default(),
            features,
            Schema::empty(),
        )
    }

    fn check_shared_tables(&self) -> Result<(), JobError> {
        let mut firsts = foldhash::HashMap::default();
        for (feature, Feature { key, .. }) in self.layout.all_sparse().zip(&self.sparse) {
            let first: &SparseFeature = firsts.entry(&feature.table).or_insert(feature);
            if first.buckets != feature.buckets {
                let problem = format!(
                    "`{}` and `{}` share the table `{}` but differ in bucket count; give them the same",
                    feature.name, first.name, feature.table
                );
                return Err(self.job.error(key, problem));
            }
        }
        Ok(())
    }

    fn new(
        job: &Job,
        graph: Graph,
        rules: Rules,
        [labels, dense, sparse]: [Vec<Feature>; 3],
        passthrough: Schema,
    ) -> Result<Self, JobError> {
        let layout = Layout {
            label_names: label_names(job, &graph, &labels)?,
            dense_names: dense_names(job, &graph, &dense)?,
            dense_widths: dense
                .iter()
                .filter_map(|feature| graph.steps[feature.step].ty.width())
                .collect(),
            sparse: sparse_features(job, &graph, sparse.iter().filter(|f| !f.is_shared))?,
            shared: sparse_features(job, &graph, sparse.iter().filter(|f| f.is_shared))?,
            is_shared: sparse.iter().map(|feature| feature.is_shared).collect(),
            id_type: job.id_type,
            passthrough: Arc::new(passthrough),
            sampled: job.sample.is_some() || job.downsample.is_some(),
        };
        let mut plan = Self {
            job: job.clone(),
            select_columns: graph.columns(&rules.steps()),
            value_columns: Vec::new(),
            shared_columns: Vec::new(),
            graph,
            rules,
            labels,
            dense,
            sparse,
            layout: Arc::new(layout),
        };
        add_missing(&mut plan.select_columns, POSITION);
        plan.value_columns = plan.graph.columns(&plan.output_steps());
        plan.shared_columns = plan.graph.columns(&steps(plan.shared()));
        for field in plan.layout.passthrough.fields() {
            add_missing(&mut plan.value_columns, field.name());
        }
        Ok(plan)
    }
}

fn add_missing(columns: &mut Vec<String>, name: &str) {
    if !columns.iter().any(|column| column == name) {
        columns.push(name.to_owned());
    }
}

fn filter(job: &Job, builder: &mut Builder, text: &str) -> Result<Filter, JobError> {
    let (expr, inputs, canonical) = builder.sql(text, "filter")?;
    let condition = expr
        .into_condition()
        .map_err(|problem| job.error("filter", problem))?;
    Ok(Filter {
        condition: Arc::new(condition),
        inputs,
        canonical,
    })
}

fn split_key(job: &Job, builder: &mut Builder, name: &str) -> Result<StepId, JobError> {
    let step = builder.named(name, "split.key")?;
    let ty = builder.graph.steps[step].ty;
    if ty.shape != Shape::Single || ty.kind.is_float() {
        return Err(job.error(
            "split.key",
            format!("`{name}` is {ty}; split by one integer or string, such as a user id"),
        ));
    }
    Ok(step)
}

/// The place among the labels of the one that tells negatives.
fn downsampled_label(job: &Job, labels: &[Feature]) -> Result<Option<usize>, JobError> {
    let Some(downsample) = &job.downsample else {
        return Ok(None);
    };
    let names: Vec<&str> = labels.iter().map(|label| label.name.as_str()).collect();
    let found = match &downsample.label {
        Some(name) => names
            .iter()
            .position(|label| label == name)
            .ok_or_else(|| unknown_name("label", name, &names)),
        None if names.len() == 1 => Ok(0),
        None => Err(format!(
            "the job has {} labels; name the one whose zeros are negatives",
            names.len()
        )),
    };
    found
        .map(Some)
        .map_err(|problem| job.error("downsample.label", problem))
}

fn label_names(job: &Job, graph: &Graph, labels: &[Feature]) -> Result<Vec<String>, JobError> {
    let name = |Feature {
                    name, key, step, ..
                }: &Feature| match graph.steps[*step].ty {
        ty if ty.kind == Kind::Text || ty.shape != Shape::Single => Err(job.error(
            key,
            format!(
                "`{name}` is {ty}, but a label is one number or bool; compute one with an `expr`"
            ),
        )),
        _ => Ok(name.clone()),
    };
    labels.iter().map(name).collect()
}

fn dense_names(job: &Job, graph: &Graph, dense: &[Feature]) -> Result<Vec<String>, JobError> {
    let mut names = Vec::new();
    for Feature {
        name, key, step, ..
    } in dense
    {
        let ty = graph.steps[*step].ty;
        let refuse = |remedy: &str| {
            job.error(
                key,
                format!("`{name}` is {ty}, but dense features are numbers; {remedy}"),
            )
        };
        match ty.shape {
            _ if ty.kind == Kind::Text => {
                return Err(refuse("move it to [[sparse]] with a `hash`"));
            }
            Shape::List => {
                return Err(refuse(
                    r#"add { op = "fixed_length", n = … } or { op = "length" }"#,
                ));
            }
            Shape::Single => names.push(name.clone()),
            Shape::Fixed(width) => names.extend((0..width).map(|i| format!("{name}[{i}]"))),
        }
        if names.len() > MAX_DENSE_COLUMNS {
            return Err(job.error(key, format!("there are more than {MAX_DENSE_COLUMNS} dense columns; use fewer or shorter features")));
        }
    }
    Ok(names)
}

fn sparse_features<'a>(
    job: &Job,
    graph: &Graph,
    sparse: impl Iterator<Item = &'a Feature>,
) -> Result<Vec<SparseFeature>, JobError> {
    let mut features: Vec<SparseFeature> = Vec::new();
    for Feature {
        name,
        key,
        table,
        step,
        ..
    } in sparse
    {
        let ty = graph.steps[*step].ty;
        if !ty.kind.is_integer() {
            let op = if ty.kind == Kind::Text {
                r#"{ op = "hash", buckets = … }"#
            } else if ty.kind == Kind::Time {
                r#"{ op = "epoch" }, { op = "hour" } or { op = "weekday" }"#
            } else {
                r#"{ op = "bucketize", borders = […] }"#
            };
            return Err(job.error(
                key,
                format!("`{name}` is {ty}, but sparse ids are integers; add {op}"),
            ));
        }
        if let Some(buckets) = ty
            .buckets
            .filter(|&buckets| job.id_type == IdType::Int32 && buckets > 1 << 31)
        {
            return Err(job.error(key, format!(r#"`{name}` has {buckets} buckets, too many for id_type = "int32"; use fewer, or "int64""#)));
        }
        let table = table.as_ref().unwrap_or(name);
        features.push(SparseFeature {
            name: name.clone(),
            table: table.clone(),
            buckets: ty.buckets,
            is_list: ty.shape != Shape::Single,
            is_weighted: ty.is_weighted,
        });
    }
    Ok(features)
}

#[cfg(test)]
mod tests {
    use arrow_schema::{DataType, Field, Schema};

    use crate::{Job, Plan};

    #[test]
    fn shared_steps_are_one_step() {
        let job = r#"
            features = [{ name = "logged", columns = ["x"], ops = [{ op = "log1p" }] }]
            dense = [
                { name = "a", columns = ["x"], ops = [{ op = "log1p" }, { op = "clamp", max = 5 }] },
                { name = "b", columns = ["logged"], ops = [{ op = "clamp", max = 5.0 }] },
                { name = "c", expr = "logged * X" },
                { name = "d", expr = "LOGGED*x" },
            ]
        "#;
        let schema = Schema::new(vec![Field::new("x", DataType::Int32, true)]);
        let plan = Plan::bind(&Job::from_toml(job, "job").unwrap(), &schema).unwrap();
        // The column, `log1p`, `clamp` and the product.
        assert_eq!(plan.graph.steps.len(), 4);
    }
}
