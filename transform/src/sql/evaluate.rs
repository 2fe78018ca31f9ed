//! Runs an expression over a block.
//!
//! Only a row that `matters` can fail, and the results of the others are arbitrary. That is how `AND`, `OR`, `CASE`
//! and `coalesce` guard their right sides, and why a row that was filtered out never fails a job.

use arrow_buffer::{BooleanBuffer, NullBuffer};

use super::expr::{Atom, Expr, Operation};
use super::types::{Comparison, Fault};
use super::vector::{Data, Vector};
use super::{arithmetic, cast};
use crate::series::Series;

impl Expr {
    pub fn evaluate(&self, inputs: &[Series], matters: &BooleanBuffer) -> Result<Series, Fault> {
        self.run(inputs, matters)?.into_series()
    }

    /// The rows for which a condition is true.
    pub fn holds(&self, inputs: &[Series], rows: usize) -> Result<BooleanBuffer, Fault> {
        Ok(self.run(inputs, &BooleanBuffer::new_set(rows))?.is(true))
    }

    pub(super) fn run(&self, inputs: &[Series], matters: &BooleanBuffer) -> Result<Vector, Fault> {
        let mut value = match &self.atom {
            Atom::Input(index, ty) => Vector::from_series(&inputs[*index], *ty),
            Atom::Lengths(index) => Vector::lengths(&inputs[*index]),
            Atom::Constant(constant) => constant.repeat(matters.len()),
            Atom::Case {
                branches,
                otherwise,
            } => case(branches, otherwise, inputs, matters)?,
        };
        for operation in &self.operations {
            value = operation.run(value, inputs, matters)?;
        }
        Ok(value)
    }
}

impl Operation {
    /// Only this recurses, and it is kept small so that deep nesting takes little stack.
    fn run(
        &self,
        value: Vector,
        inputs: &[Series],
        matters: &BooleanBuffer,
    ) -> Result<Vector, Fault> {
        if let Self::In { constants, others } = self {
            let mut found = constants.search(&value);
            for other in others {
                found = or(
                    &found,
                    &value.compare(Comparison::Equal, &other.run(inputs, matters)?),
                );
            }
            return Ok(found);
        }
        if let Self::Compare(comparison, right) = self
            && let Some(constant) = right.constant()
            && let Some(result) = value.compare_with_number(*comparison, constant)
        {
            return Ok(result);
        }
        if let Self::Call(kernel, rest) = self
            && let Some(constants) = rest.iter().map(Expr::constant).collect::<Option<Vec<_>>>()
            && let Some(result) = kernel.run_on_distinct(&value, &constants, matters)
        {
            return result;
        }
        let unsettled = match self {
            Self::And(_) => matters & &!&value.is(false),
            Self::Or(_) => matters & &!&value.is(true),
            Self::Coalesce(_) => matters & &!&value.valid(),
            Self::Arithmetic(..) | Self::Compare(..) | Self::NullIf { .. } => {
                matters & &value.valid()
            }
            _ => matters.clone(),
        };
        let mut operands = Vec::new();
        for operand in self.operands() {
            operands.push(operand.run(inputs, &unsettled)?);
        }
        self.combine(value, operands, matters)
    }

    #[inline(never)]
    fn combine(
        &self,
        value: Vector,
        mut operands: Vec<Vector>,
        matters: &BooleanBuffer,
    ) -> Result<Vector, Fault> {
        Ok(match self {
            Self::Cast { from, to } => cast::cast(value, *from, *to, matters)?,
            Self::Arithmetic(op, ty, _) => {
                arithmetic::binary(&value, *op, &operands[0], *ty, matters)?
            }
            Self::Abs(ty) => arithmetic::unary(&value, *ty, matters, i128::checked_abs, f64::abs)?,
            Self::Negate(ty) => arithmetic::unary(&value, *ty, matters, i128::checked_neg, |x| -x)?,
            Self::Length => Vector {
                data: Data::Int(value.map_texts(characters).into()),
                ..value
            },
            Self::Compare(comparison, _) => value.compare(*comparison, &operands[0]),
            Self::Between(..) => and(
                &value.compare(Comparison::GreaterOrEqual, &operands[0]),
                &value.compare(Comparison::LessOrEqual, &operands[1]),
            ),
            Self::In { .. } => unreachable!("`run` takes its operands one at a time"),
            Self::Like(pattern) => value.test_texts(|text| pattern.matches(text)),
            Self::IsNull => Vector::new(Data::Bool(!&value.valid())),
            Self::IsDistinctFrom(_) => {
                let differs = value.compare(Comparison::NotEqual, &operands[0]).is(true);
                Vector::new(Data::Bool(
                    &differs | &(&value.valid() ^ &operands[0].valid()),
                ))
            }
            Self::Not => Vector {
                data: Data::Bool(value.is(false)),
                ..value
            },
            Self::And(_) => and(&value, &operands[0]),
            Self::Or(_) => or(&value, &operands[0]),
            Self::Coalesce(_) => value.or_else(&value.valid(), &operands[0]),
            Self::Call(kernel, _) => {
                operands.insert(0, value);
                kernel.run(&operands, matters)?
            }
            Self::NullIf {
                compared_as, from, ..
            } => {
                let compared = cast::cast(value.clone(), *from, *compared_as, matters)?;
                let equal = compared.compare(Comparison::Equal, &operands[0]).is(true);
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
) -> Result<Vector, Fault> {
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
