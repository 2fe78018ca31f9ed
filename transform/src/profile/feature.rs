//! A label or feature to profile: the steps of the job's graph to look at, and their results for a block.

use std::ops::Range;

use arrow_buffer::{NullBuffer, ScalarBuffer};

use super::summary::Section;
use crate::Plan;
use crate::graph::{Action, Graph, StepId};
use crate::ops::Op;
use crate::series::Series;
use crate::types::Shape;

/// Ids with so few buckets, such as hours or quantiles, are also plotted as numbers.
const MOST_BUCKETS_PLOTTED: u64 = 64;

#[derive(Clone, Debug)]
pub(super) struct Feature {
    pub name: String,
    pub section: Section,
    pub buckets: Option<u64>,
    pub has_lengths: bool,
    step: StepId,
    /// The `vocabulary`'s input and output, and its `oov_buckets`.
    vocabulary: Option<([StepId; 2], i64)>,
    /// The input and output of the last `hash` or `modulo`.
    hash: Option<[StepId; 2]>,
}

impl Feature {
    /// In the order of a batch.
    pub fn all(plan: &Plan) -> Vec<Self> {
        let sections = [
            (Section::Labels, &plan.labels),
            (Section::Dense, &plan.dense),
            (Section::Sparse, &plan.sparse),
        ];
        let features = sections.into_iter().flat_map(|(section, features)| {
            (features.iter()).map(move |f| Self::new(&plan.graph, &f.name, section, f.step))
        });
        features.collect()
    }

    fn new(graph: &Graph, name: &str, section: Section, step: StepId) -> Self {
        let ty = graph.steps[step].ty;
        let mut feature = Self {
            name: name.to_owned(),
            section,
            buckets: ty.buckets.filter(|_| section == Section::Sparse),
            has_lengths: section == Section::Sparse && ty.shape != Shape::Single,
            step,
            vocabulary: None,
            hash: None,
        };
        let mut output = step;
        while let Action::Apply { op, .. } = &graph.steps[output].action {
            let input = graph.steps[output].inputs[0];
            match op {
                Op::Vocabulary(options) => {
                    let unknown = options.oov_buckets.unwrap_or(1).into();
                    feature.vocabulary.get_or_insert(([input, output], unknown));
                }
                Op::Hash(_) | Op::Modulo(_) => _ = feature.hash.get_or_insert([input, output]),
                // These make new ids from several, so what came before describes only a part.
                Op::Cross(_) | Op::Ngram(_) | Op::Overlap(_) | Op::Length(_) | Op::Call(_) => break,
                _ => {}
            }
            output = input;
        }
        feature
    }

    pub fn has_ids(&self) -> bool {
        self.section == Section::Sparse
    }

    pub fn has_numbers(&self) -> bool {
        !self.has_ids() || (self.buckets).is_some_and(|buckets| buckets <= MOST_BUCKETS_PLOTTED)
    }

    pub fn is_hashed(&self) -> bool {
        self.hash.is_some()
    }

    pub fn steps(&self) -> Vec<StepId> {
        let pairs = self.vocabulary.map(|(steps, _)| steps).into_iter();
        let pairs = pairs.chain(self.hash).flatten();
        [self.step].into_iter().chain(pairs).collect()
    }

    /// `results` are those of [`steps`](Self::steps), in that order.
    pub fn observe(&self, mut results: impl Iterator<Item = Series>) -> Observed {
        let mut next = || results.next().expect("each step has a result");
        let series = next().without_nulls();
        let numbers = self.has_numbers().then(|| series.item_floats());
        Observed {
            offsets: series.offsets(),
            numbers: numbers.map(|all| all.into_iter().map(|number| number as f32).collect()),
            ids: self.has_ids().then(|| series.item_ids()),
            vocabulary: (self.vocabulary)
                .map(|(_, unknown)| (Mapped::new(next(), next()), unknown)),
            hash: self.hash.map(|_| Mapped::new(next(), next())),
        }
    }
}

/// A feature's items for every row of a block, without nulls.
pub(super) struct Observed {
    offsets: ScalarBuffer<i32>,
    pub numbers: Option<Vec<f32>>,
    pub ids: Option<ScalarBuffer<i64>>,
    /// With the id below which outputs stand for unknown inputs.
    pub vocabulary: Option<(Mapped, i64)>,
    pub hash: Option<Mapped>,
}

impl Observed {
    pub fn items(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }
}

/// What an operator that gives each id another made of a block.
pub(super) struct Mapped {
    offsets: ScalarBuffer<i32>,
    inputs: (ScalarBuffer<i64>, Option<NullBuffer>),
    outputs: (ScalarBuffer<i64>, Option<NullBuffer>),
}

impl Mapped {
    fn new(input: Series, output: Series) -> Self {
        Self {
            offsets: input.offsets(),
            inputs: (input.item_ids(), input.item_nulls()),
            outputs: (output.item_ids(), output.item_nulls()),
        }
    }

    /// Each of the row's ids, with what it became.
    pub fn pairs(&self, row: usize) -> impl Iterator<Item = (i64, Option<i64>)> {
        let id = |(ids, nulls): &(ScalarBuffer<i64>, Option<NullBuffer>), item: usize| {
            (nulls.as_ref().is_none_or(|nulls| nulls.is_valid(item))).then(|| ids[item])
        };
        let items = self.offsets[row] as usize..self.offsets[row + 1] as usize;
        items.filter_map(move |item| Some((id(&self.inputs, item)?, id(&self.outputs, item))))
    }
}
