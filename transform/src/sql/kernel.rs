//! What a bound function computes, and the loop over rows that most functions share.

use std::fmt;
use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};

use super::types::{Fault, SqlType};
use super::vector::{Data, Value, Vector, VectorBuilder};
use crate::series::Values;

pub(super) type Computed<'a> = Result<Value<'a>, Fault>;

type Compute = dyn Fn(&[Vector], &BooleanBuffer) -> Result<Vector, Fault> + Send + Sync;

#[derive(Clone)]
pub(super) struct Kernel(Arc<Compute>);

/// One row of a function's arguments, which have the types that it was bound to.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    arguments: &'a [Vector],
    row: usize,
}

impl Kernel {
    /// `compute` is given the arguments, and the rows that matter.
    pub fn on_vectors(
        compute: impl Fn(&[Vector], &BooleanBuffer) -> Result<Vector, Fault> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(compute))
    }

    /// `compute` sees null arguments too.
    pub fn on_all_rows(
        gives: SqlType,
        compute: impl Fn(Row<'_>) -> Computed<'_> + Send + Sync + 'static,
    ) -> Self {
        Self::on_vectors(move |arguments, matters| {
            let mut result = VectorBuilder::new(gives);
            for (row, matters) in matters.iter().enumerate() {
                result.push(match matters {
                    true => compute(Row { arguments, row })?,
                    false => Value::Null,
                })?;
            }
            Ok(result.finish())
        })
    }

    /// The result is null where any argument is.
    pub fn on_rows(
        gives: SqlType,
        compute: impl Fn(Row<'_>) -> Computed<'_> + Send + Sync + 'static,
    ) -> Self {
        let kernel = Self::on_all_rows(gives, compute);
        Self::on_vectors(move |arguments, matters| {
            let valid = |so_far, argument: &Vector| &so_far & &argument.valid();
            kernel.run(arguments, &arguments.iter().fold(matters.clone(), valid))
        })
    }

    pub fn run(&self, arguments: &[Vector], matters: &BooleanBuffer) -> Result<Vector, Fault> {
        self.0(arguments, matters)
    }

    /// Computes each distinct string of `first` once. `None` if that would save nothing.
    pub fn run_on_distinct(
        &self,
        first: &Vector,
        constants: &[&Vector],
        matters: &BooleanBuffer,
    ) -> Option<Result<Vector, Fault>> {
        let Data::Text(texts, keys) = &first.data else {
            return None;
        };
        // One more entry stands for the nulls.
        let null = texts.iter().len();
        if null + 1 >= keys.len() {
            return None;
        }
        let keys = Values::filled(keys.clone(), first.nulls.as_ref(), null as u32);
        let mut used = BooleanBufferBuilder::new(null + 1);
        used.append_n(null + 1, false);
        for row in matters.set_indices() {
            used.set_bit(keys[row] as usize, true);
        }
        let distinct = Vector {
            data: Data::Text(texts.clone(), (0..null as u32).chain([0]).collect()),
            nulls: Some(BooleanBuffer::collect_bool(null + 1, |entry| entry < null).into()),
        };
        let constants = constants.iter().map(|constant| constant.repeat(null + 1));
        let arguments = Vec::from_iter([distinct].into_iter().chain(constants));
        Some((self.run(&arguments, &used.finish())).map(|results| results.take(&keys)))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Kernel")
    }
}

impl<'a> Row<'a> {
    /// How many arguments were given.
    pub fn count(self) -> usize {
        self.arguments.len()
    }

    pub fn is_null(self, argument: usize) -> bool {
        self.arguments[argument].is_null(self.row)
    }

    pub fn value(self, argument: usize) -> Value<'a> {
        self.arguments[argument].value(self.row)
    }

    pub fn text(self, argument: usize) -> &'a str {
        self.arguments[argument].str(self.row)
    }

    /// Wide enough that sums of two int64s cannot overflow.
    pub fn exact(self, argument: usize) -> i128 {
        self.arguments[argument].integer(self.row)
    }

    pub fn float(self, argument: usize) -> f64 {
        let Data::Float(values) = &self.arguments[argument].data else {
            unreachable!("typing lets only floats through")
        };
        values[self.row]
    }

    pub fn items(
        self,
        argument: usize,
    ) -> impl DoubleEndedIterator<Item = Value<'a>> + ExactSizeIterator {
        self.arguments[argument].items(self.row)
    }

    /// Counted from 0.
    pub fn item(self, argument: usize, index: usize) -> Value<'a> {
        let (items, mut range) = self.arguments[argument].list(self.row);
        range.nth(index).map(|item| items.value(item)).into()
    }
}
