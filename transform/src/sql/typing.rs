//! Builds expressions: checks operand types, inserts DuckDB's implicit casts, and folds constants.

use arrow_buffer::BooleanBuffer;

use super::compare::Set;
use super::expr::{Atom, Expr, Operation};
use super::like::Pattern;
use super::literal::MICROS_PER_DAY;
use super::operand::{common_type, comparable_type};
use super::types::{Arithmetic, Comparison, MAX_DECIMAL_DIGITS, SqlType};
use super::vector::Vector;
use crate::types::{Shape, Type};

pub(super) type Built = Result<Expr, String>;

impl Expr {
    pub(super) fn input(index: usize, input: Type) -> Self {
        let ty = match input.shape {
            Shape::Single => input.kind.into(),
            Shape::List | Shape::Fixed(_) => SqlType::List(input.kind),
        };
        Self {
            atom: Atom::Input(index, ty),
            operations: Vec::new(),
            ty,
            is_literal: false,
            tests_a_number: false,
        }
    }

    /// Casts the result to a type that a feature can have.
    pub fn into_feature(self) -> Result<(Self, Type), String> {
        let kind = self.ty.kind()?;
        Ok(match self.ty {
            SqlType::List(_) => (self, Type::new(kind, Shape::List)),
            _ => (self.cast(kind.into())?, Type::new(kind, Shape::Single)),
        })
    }

    /// Casts the result to the type of `other`.
    pub fn into_type_of(self, other: &Self) -> Built {
        self.cast(other.ty)
    }

    /// Whether it is only a column's name.
    pub fn is_column(&self) -> bool {
        // `epoch_us(time)` differs from the time in nothing but its type.
        matches!(self.atom, Atom::Input(_, ty) if ty == self.ty) && self.operations.is_empty()
    }

    pub fn into_condition(self) -> Built {
        match self.ty {
            SqlType::Bool | SqlType::Null => self.cast(SqlType::Bool),
            ty if ty.is_number() => Ok(Self {
                tests_a_number: true,
                ..self.cast(SqlType::Bool)?
            }),
            ty => Err(format!(
                "expected a condition, not a {ty}; compare it with something"
            )),
        }
    }

    pub(super) fn constant(&self) -> Option<&Vector> {
        match &self.atom {
            Atom::Constant(value) if self.operations.is_empty() => Some(value),
            _ => None,
        }
    }

    pub(super) fn constant_text(&self) -> Option<String> {
        let value = self
            .constant()
            .filter(|value| self.ty == SqlType::Text && !value.is_null(0))?;
        Some(String::from_utf8_lossy(value.bytes(0)).into_owned())
    }

    /// Appends an operation whose result has type `ty`.
    pub(super) fn then(mut self, operation: Operation, ty: SqlType) -> Built {
        let is_constant =
            self.constant().is_some() && operation.operands().all(|e| e.constant().is_some());
        self.tests_a_number |= operation.operands().any(|e| e.tests_a_number);
        self.operations.push(operation);
        (self.ty, self.is_literal) = (ty, false);
        // A fault is left for the rows that reach it, of which there may be none.
        if is_constant && let Ok(value) = self.run(&[], &BooleanBuffer::new_set(1)) {
            (self.atom, self.operations) = (Atom::Constant(Box::new(value)), Vec::new());
        }
        Ok(self)
    }

    pub(super) fn cast(mut self, to: SqlType) -> Built {
        let from = self.ty;
        let is_numeric = |ty: SqlType| ty.is_number() || ty == SqlType::Bool;
        let is_implicit = match (from, to) {
            (SqlType::Null, _) | (SqlType::Date, SqlType::Time) => true,
            (SqlType::List(from), SqlType::List(to)) => {
                is_numeric(from.into()) && is_numeric(to.into())
            }
            _ => is_numeric(from) && is_numeric(to),
        };
        match self.constant_text() {
            _ if from == to || (to == SqlType::Date && self.is_date_literal()) => {
                (self.ty, self.is_literal) = (to, false);
                Ok(self)
            }
            Some(text) => Self::from_text(&text, to),
            None if is_implicit => self.then(Operation::Cast { from, to }, to),
            None if self.is_empty_list() && to.item().is_some() => Ok(Self::empty_list(to)),
            None => Err(format!("a {from} cannot be cast to {to}")),
        }
    }

    /// `[]`, which adapts to the list that it meets.
    pub(super) fn empty_list(ty: SqlType) -> Self {
        let mut list = Vector::null(ty);
        list.nulls = None;
        Self::literal(list, ty)
    }

    pub(super) fn is_empty_list(&self) -> bool {
        self.is_literal && self.ty.item().is_some()
    }

    /// Dates differ by a number of days, and are times to anything else.
    fn date_arithmetic(self, op: Arithmetic, right: Self) -> Built {
        let is_date = |expr: &Self| expr.ty == SqlType::Date || expr.is_date_literal();
        let as_type = |expr: Self, ty| Self {
            ty,
            is_literal: false,
            ..expr
        };
        let day = || Self::exact(MICROS_PER_DAY.into(), SqlType::Int64);
        match op {
            Arithmetic::Subtract if is_date(&self) && is_date(&right) => {
                let micros =
                    as_type(self, SqlType::Int64).arithmetic(op, as_type(right, SqlType::Int64))?;
                micros.arithmetic(Arithmetic::WholeDivide, day())
            }
            Arithmetic::Add | Arithmetic::Subtract if is_date(&self) && right.ty.is_integer() => {
                let micros = right
                    .cast(SqlType::Int64)?
                    .arithmetic(Arithmetic::Multiply, day())?;
                Ok(as_type(
                    as_type(self, SqlType::Int64).arithmetic(op, micros)?,
                    SqlType::Date,
                ))
            }
            _ => {
                let as_time = |expr: Self| {
                    if is_date(&expr) {
                        expr.cast(SqlType::Time)
                    } else {
                        Ok(expr)
                    }
                };
                as_time(self)?.arithmetic(op, as_time(right)?)
            }
        }
    }

    pub(super) fn arithmetic(self, op: Arithmetic, right: Self) -> Built {
        use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract, WholeDivide};
        let is_operand = |ty: SqlType| ty.is_number() || ty == SqlType::Null;
        let time = match (self.ty, op, right.ty) {
            (SqlType::Date, ..) | (.., SqlType::Date) => return self.date_arithmetic(op, right),
            (_, _, days) if self.is_date_literal() && days.is_integer() => {
                return self.date_arithmetic(op, right);
            }
            (SqlType::Interval, Multiply, count) | (count, Multiply, SqlType::Interval)
                if count.is_integer() =>
            {
                let as_integer = |expr: Self| match expr.ty {
                    SqlType::Interval => Ok(expr),
                    _ => expr.cast(SqlType::Int64),
                };
                let operation = Operation::Arithmetic(op, SqlType::Interval, as_integer(right)?);
                return as_integer(self)?.then(operation, SqlType::Interval);
            }
            (a, _, b) if is_operand(a) && is_operand(b) => None,
            (SqlType::Time, Add | Subtract, SqlType::Interval)
            | (SqlType::Interval, Add, SqlType::Time) => Some(SqlType::Time),
            (SqlType::Time, Subtract, SqlType::Time)
            | (SqlType::Interval, Add | Subtract, SqlType::Interval) => Some(SqlType::Interval),
            (a, _, b) => {
                let remedy = match a {
                    _ if a == SqlType::Bool || b == SqlType::Bool => {
                        "cast the bool, as in `x::int`"
                    }
                    SqlType::Time => "add or subtract an interval, as in `ts + INTERVAL 1 HOUR`",
                    _ => "use numbers",
                };
                return Err(format!("cannot do arithmetic on {a} and {b}; {remedy}"));
            }
        };
        if let Some(ty) = time {
            return self.then(Operation::Arithmetic(op, ty, right), ty);
        }
        let ty = match (common_type([&self, &right])?, op) {
            (SqlType::Float32, _) => SqlType::Float32,
            (_, Divide) | (SqlType::Decimal(_), WholeDivide) => SqlType::Float64,
            (SqlType::Decimal(_), Remainder)
                if self.ty == SqlType::Int128 || right.ty == SqlType::Int128 =>
            {
                SqlType::Float64
            }
            (SqlType::Null, _) => SqlType::Int64,
            (SqlType::Decimal(_), Multiply) => return self.multiply_decimals(right),
            (ty, _) => ty,
        };
        self.cast(ty)?
            .then(Operation::Arithmetic(op, ty, right.cast(ty)?), ty)
    }

    fn multiply_decimals(self, right: Self) -> Built {
        let (a, b) = (self.ty.scale(), right.ty.scale());
        if a + b > MAX_DECIMAL_DIGITS {
            return Err(format!(
                "a product has more than {MAX_DECIMAL_DIGITS} decimal places; cast an operand to double"
            ));
        }
        let ty = SqlType::Decimal(a + b);
        let operation =
            Operation::Arithmetic(Arithmetic::Multiply, ty, right.cast(SqlType::Decimal(b))?);
        self.cast(SqlType::Decimal(a))?.then(operation, ty)
    }

    /// `-x`, `+x` and `abs(x)`: `operation` is made for the operand's type.
    pub(super) fn signed(self, operation: Option<fn(SqlType) -> Operation>) -> Built {
        let ty = match self.ty {
            SqlType::Null => SqlType::Int64,
            ty if ty.is_number() || ty == SqlType::Interval => ty,
            ty => return Err(format!("a {ty} has no sign; use a number")),
        };
        match operation {
            Some(operation) => self.cast(ty)?.then(operation(ty), ty),
            None => self.cast(ty),
        }
    }

    pub(super) fn compare(self, comparison: Comparison, right: Self) -> Built {
        let ty = comparable_type([&self, &right])?;
        self.cast(ty)?.then(
            Operation::Compare(comparison, right.cast(ty)?),
            SqlType::Bool,
        )
    }

    pub(super) fn distinct_from(self, right: Self) -> Built {
        let ty = comparable_type([&self, &right])?;
        self.cast(ty)?
            .then(Operation::IsDistinctFrom(right.cast(ty)?), SqlType::Bool)
    }

    pub(super) fn between(self, low: Self, high: Self) -> Built {
        let ty = comparable_type([&self, &low, &high])?;
        self.cast(ty)?.then(
            Operation::Between(low.cast(ty)?, high.cast(ty)?),
            SqlType::Bool,
        )
    }

    pub(super) fn among(self, items: Vec<Self>) -> Built {
        let ty = comparable_type([&self].into_iter().chain(&items))?;
        let (mut constants, mut others) = (Box::<Set>::default(), Vec::new());
        for item in items {
            let item = item.cast(ty)?;
            match item.constant() {
                Some(value) => constants.insert(value),
                None => others.push(item),
            }
        }
        self.cast(ty)?
            .then(Operation::In { constants, others }, SqlType::Bool)
    }

    pub(super) fn like(self, pattern: &Self, escape: Option<char>, ignores_case: bool) -> Built {
        if !matches!(self.ty, SqlType::Text | SqlType::Null) {
            return Err(format!("LIKE needs a string on its left, not {}", self.ty));
        }
        if pattern.ty == SqlType::Null {
            return Self::null().cast(SqlType::Bool);
        }
        let pattern = pattern
            .constant_text()
            .ok_or("LIKE needs a quoted pattern, such as 'a%'")?;
        self.cast(SqlType::Text)?.then(
            Operation::Like(Pattern::new(&pattern, escape, ignores_case)?),
            SqlType::Bool,
        )
    }

    pub(super) fn test_null(self) -> Built {
        let value = if self.ty.item().is_some() {
            self.list_length()?
        } else {
            self
        };
        value.then(Operation::IsNull, SqlType::Bool)
    }

    pub(super) fn not(self) -> Built {
        self.into_condition()?.then(Operation::Not, SqlType::Bool)
    }

    /// `AND` or `OR`.
    pub(super) fn logic(self, operation: fn(Self) -> Operation, right: Self) -> Built {
        self.into_condition()?
            .then(operation(right.into_condition()?), SqlType::Bool)
    }

    pub(super) fn case(branches: Vec<(Self, Self)>, otherwise: Self) -> Built {
        let ty = common_type(
            [&otherwise]
                .into_iter()
                .chain(branches.iter().map(|(_, then)| then)),
        )?;
        let branches: Vec<_> = (branches.into_iter())
            .map(|(when, then)| Ok((when.into_condition()?, then.cast(ty)?)))
            .collect::<Result<_, String>>()?;
        let tests_a_number = otherwise.tests_a_number
            || (branches.iter()).any(|(when, then)| when.tests_a_number || then.tests_a_number);
        let atom = Atom::Case {
            branches,
            otherwise: Box::new(otherwise.cast(ty)?),
        };
        Ok(Self {
            atom,
            operations: Vec::new(),
            ty,
            is_literal: false,
            tests_a_number,
        })
    }
}
