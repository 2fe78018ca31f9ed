//! Runs an expression over a block.
//!
//! Every row is computed, but only a row that `matters` can overflow. That is how `AND`, `OR`, `CASE`
//! and `coalesce` guard their right sides, and why a row that was filtered out never fails a job.

use arrow_buffer::{BooleanBuffer, NullBuffer};

use super::vector::{Data, Vector};
use super::{Atom, Comparison, Expr, Overflow, Stage, arithmetic, cast};
use crate::series::Series;

impl Expr {
    pub fn evaluate(&self, inputs: &[Series], matters: &BooleanBuffer) -> Result<Series, Overflow> {
        Ok(self.run(inputs, matters)?.into_series())
    }

    /// The rows for which a condition is true.
    pub fn holds(&self, inputs: &[Series], rows: usize) -> Result<BooleanBuffer, Overflow> {
        Ok(self.run(inputs, &BooleanBuffer::new_set(rows))?.is(true))
    }

    pub(super) fn run(
        &self,
        inputs: &[Series],
        matters: &BooleanBuffer,
    ) -> Result<Vector, Overflow> {
        let mut value = match &self.atom {
            Atom::Input(index, ty) => Vector::from_series(&inputs[*index], *ty),
            Atom::Constant(constant) => constant.repeat(matters.len()),
            Atom::Case {
                branches,
                otherwise,
            } => case(branches, otherwise, inputs, matters)?,
        };
        for stage in &self.stages {
            value = stage.run(value, inputs, matters)?;
        }
        Ok(value)
    }
}

impl Stage {
    fn run(
        &self,
        value: Vector,
        inputs: &[Series],
        matters: &BooleanBuffer,
    ) -> Result<Vector, Overflow> {
        let operand = |expr: &Expr| expr.run(inputs, matters);
        let operand_unless =
            |expr: &Expr, settled: &BooleanBuffer| expr.run(inputs, &(matters & &!settled));
        Ok(match self {
            Self::Cast { from, to } => cast::cast(value, *from, *to, matters)?,
            Self::Arithmetic(op, ty, right) => {
                arithmetic::binary(&value, *op, &operand(right)?, *ty, matters)?
            }
            Self::Abs(ty) => arithmetic::unary(&value, *ty, matters, i128::checked_abs, f64::abs)?,
            Self::Negate(ty) => arithmetic::unary(&value, *ty, matters, i128::checked_neg, |x| -x)?,
            Self::Length => Vector {
                data: Data::Int(value.map_texts(characters).into()),
                ..value
            },
            Self::Compare(comparison, right) => value.compare(*comparison, &operand(right)?),
            Self::Between(low, high) => and(
                &value.compare(Comparison::GreaterOrEqual, &operand(low)?),
                &value.compare(Comparison::LessOrEqual, &operand(high)?),
            ),
            Self::In { constants, others } => {
                let mut found = constants.search(&value);
                for other in others {
                    found = or(&found, &value.compare(Comparison::Equal, &operand(other)?));
                }
                found
            }
            Self::Like(pattern) => value.test_texts(|text| pattern.matches(text)),
            Self::IsNull => Vector::new(Data::Bool(!&value.valid())),
            Self::IsDistinctFrom(right) => {
                let right = operand(right)?;
                let differs = value.compare(Comparison::NotEqual, &right).is(true);
                Vector::new(Data::Bool(&differs | &(&value.valid() ^ &right.valid())))
            }
            Self::Not => Vector {
                data: Data::Bool(value.is(false)),
                ..value
            },
            Self::And(right) => and(&value, &operand_unless(right, &value.is(false))?),
            Self::Or(right) => or(&value, &operand_unless(right, &value.is(true))?),
            Self::Coalesce(right) => {
                let valid = value.valid();
                value.or_else(&valid, &operand_unless(right, &valid)?)
            }
            Self::NullIf {
                compared_as,
                from,
                other,
            } => {
                let compared = cast::cast(value.clone(), *from, *compared_as, matters)?;
                let equal = compared
                    .compare(Comparison::Equal, &operand(other)?)
                    .is(true);
                Vector {
                    nulls: Some(NullBuffer::new(&value.valid() & &!&equal)),
                    ..value
                }
            }
        })
    }
}

fn and(a: &Vector, b: &Vector) -> Vector {
    Vector::three_valued(&a.is(true) & &b.is(true), &(&a.is(false) | &b.is(false)))
}

fn or(a: &Vector, b: &Vector) -> Vector {
    Vector::three_valued(&a.is(true) | &b.is(true), &(&a.is(false) & &b.is(false)))
}

fn case(
    branches: &[(Expr, Expr)],
    otherwise: &Expr,
    inputs: &[Series],
    matters: &BooleanBuffer,
) -> Result<Vector, Overflow> {
    let mut undecided = matters.clone();
    let mut result = Vector::null(otherwise.ty).repeat(matters.len());
    for (condition, then) in branches {
        let taken = &condition.run(inputs, &undecided)?.is(true) & &undecided;
        result = then.run(inputs, &taken)?.or_else(&taken, &result);
        undecided = &undecided & &!&taken;
    }
    Ok(otherwise
        .run(inputs, &undecided)?
        .or_else(&undecided, &result))
}

fn characters(utf8: &[u8]) -> i64 {
    utf8.iter()
        .filter(|&&byte| super::like::starts_character(byte))
        .count() as i64
}
