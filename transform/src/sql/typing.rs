//! Builds expressions: checks operand types, inserts DuckDB's implicit casts, and folds constants.

use arrow_buffer::BooleanBuffer;

use super::expr::{Atom, Expr, Operation};
use super::like::Pattern;
use super::types::{Arithmetic, Comparison, MAX_DECIMAL_DIGITS, SqlType};
use super::vector::{Set, Vector};
use crate::types::{Kind, Shape, Type};

type Built = Result<Expr, String>;

impl Expr {
    pub(super) fn input(index: usize, input: Type) -> Self {
        let ty = match input.kind {
            _ if input.shape != Shape::Single => SqlType::List,
            Kind::Bool => SqlType::Bool,
            Kind::Int32 => SqlType::Int32,
            Kind::Int64 => SqlType::Int64,
            Kind::UInt64 => SqlType::UInt64,
            Kind::Float32 => SqlType::Float32,
            Kind::Float64 => SqlType::Float64,
            Kind::Text => SqlType::Text,
            Kind::Time => SqlType::Time,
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
    pub fn into_feature(self) -> Result<(Self, Kind), String> {
        let (ty, kind) = match self.ty {
            SqlType::Bool => (SqlType::Bool, Kind::Bool),
            SqlType::Int32 | SqlType::Null => (SqlType::Int32, Kind::Int32),
            SqlType::Int64 | SqlType::Int128 => (SqlType::Int64, Kind::Int64),
            SqlType::UInt64 => (SqlType::UInt64, Kind::UInt64),
            SqlType::Float32 => (SqlType::Float32, Kind::Float32),
            SqlType::Float64 | SqlType::Decimal(_) => (SqlType::Float64, Kind::Float64),
            SqlType::Text => (SqlType::Text, Kind::Text),
            SqlType::Time => (SqlType::Time, Kind::Time),
            SqlType::Interval => {
                return Err("the result is an interval; `epoch(…)` gives its seconds".into());
            }
            SqlType::List => {
                return Err("the result is a list; name lists in `columns` instead".into());
            }
        };
        Ok((self.cast(ty)?, kind))
    }

    /// Casts the result to the type of `other`.
    pub fn into_type_of(self, other: &Self) -> Built {
        self.cast(other.ty)
    }

    /// Whether it is only a column's name.
    pub fn is_column(&self) -> bool {
        // `len(list)` differs from the list in nothing but its type.
        matches!(self.atom, Atom::Input(_, ty) if ty == self.ty) && self.operations.is_empty()
    }

    /// Whether it is the literal `NULL`.
    pub fn is_null(&self) -> bool {
        self.ty == SqlType::Null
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
    fn then(mut self, operation: Operation, ty: SqlType) -> Built {
        let is_constant =
            self.constant().is_some() && operation.operands().all(|e| e.constant().is_some());
        self.tests_a_number |= operation.operands().any(|e| e.tests_a_number);
        self.operations.push(operation);
        (self.ty, self.is_literal) = (ty, false);
        // An overflow is left for the rows that reach it, of which there may be none.
        if is_constant && let Ok(value) = self.run(&[], &BooleanBuffer::new_set(1)) {
            (self.atom, self.operations) = (Atom::Constant(Box::new(value)), Vec::new());
        }
        Ok(self)
    }

    pub(super) fn cast(mut self, to: SqlType) -> Built {
        let from = self.ty;
        let is_numeric = |ty: SqlType| ty.is_number() || ty == SqlType::Bool;
        match self.constant_text() {
            _ if from == to => {
                self.is_literal = false;
                Ok(self)
            }
            Some(text) => Self::from_text(&text, to),
            None if from == SqlType::Null || (is_numeric(from) && is_numeric(to)) => {
                self.then(Operation::Cast { from, to }, to)
            }
            None => Err(format!("a {from} cannot be cast to {to}")),
        }
    }

    pub(super) fn arithmetic(self, op: Arithmetic, right: Self) -> Built {
        use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract, WholeDivide};
        let is_operand = |ty: SqlType| ty.is_number() || ty == SqlType::Null;
        let time = match (self.ty, op, right.ty) {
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
        let ty = common_type([&self, &right])?;
        self.cast(ty)?.then(
            Operation::Compare(comparison, right.cast(ty)?),
            SqlType::Bool,
        )
    }

    pub(super) fn distinct_from(self, right: Self) -> Built {
        let ty = common_type([&self, &right])?;
        self.cast(ty)?
            .then(Operation::IsDistinctFrom(right.cast(ty)?), SqlType::Bool)
    }

    pub(super) fn between(self, low: Self, high: Self) -> Built {
        let ty = common_type([&self, &low, &high])?;
        self.cast(ty)?.then(
            Operation::Between(low.cast(ty)?, high.cast(ty)?),
            SqlType::Bool,
        )
    }

    pub(super) fn among(self, items: Vec<Self>) -> Built {
        let ty = common_type([&self].into_iter().chain(&items))?;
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
        self.then(Operation::IsNull, SqlType::Bool)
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

    pub(super) fn call(name: &str, first: Self, mut rest: Vec<Self>) -> Built {
        const FUNCTIONS: [&str; 7] = [
            "abs", "coalesce", "epoch", "ifnull", "len", "length", "nullif",
        ];
        match (name, rest.len(), first.ty) {
            ("coalesce", _, _) | ("ifnull", 1, _) => {
                let ty = common_type([&first].into_iter().chain(&rest))?;
                let coalesce =
                    |so_far: Self, next: Self| so_far.then(Operation::Coalesce(next.cast(ty)?), ty);
                rest.into_iter().try_fold(first.cast(ty)?, coalesce)
            }
            ("nullif", 1, from) => {
                let other = rest.remove(0);
                let compared_as = common_type([&first, &other])?;
                if from == SqlType::Text && compared_as != SqlType::Text {
                    return Err(format!("cannot compare a string with {compared_as}"));
                }
                first.then(
                    Operation::NullIf {
                        compared_as,
                        from,
                        other: other.cast(compared_as)?,
                    },
                    from,
                )
            }
            ("abs", 0, _) => first.signed(Some(Operation::Abs)),
            ("len" | "length", 0, SqlType::List) => Ok(Self {
                ty: SqlType::Int64,
                ..first
            }),
            ("len" | "length", 0, SqlType::Text | SqlType::Null) => first
                .cast(SqlType::Text)?
                .then(Operation::Length, SqlType::Int64),
            ("epoch", 0, SqlType::Time | SqlType::Interval) => {
                let micros = Self {
                    ty: SqlType::Int64,
                    is_literal: false,
                    ..first
                };
                micros.arithmetic(Arithmetic::Divide, Self::float(1e6))
            }
            ("epoch" | "len" | "length", 0, ty) => Err(format!("`{name}` does not take a {ty}")),
            (_, more, _) if FUNCTIONS.contains(&name) => {
                Err(format!("`{name}` does not take {} arguments", more + 1))
            }
            _ => Err(crate::error::unknown_name("function", name, &FUNCTIONS)),
        }
    }
}

/// The type that all of `operands` are cast to.
fn common_type<'a>(operands: impl IntoIterator<Item = &'a Expr>) -> Result<SqlType, String> {
    let mut operands = operands.into_iter().map(Operand::of);
    let first = operands.next().expect("every caller has an operand");
    match operands.try_fold(first, Operand::combine)?.ty() {
        SqlType::List => Err("of a list, only `IS NULL` and `len(…)` can be asked".into()),
        ty => Ok(ty),
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Typed(SqlType),
    /// Takes any other integer type that holds it.
    IntegerLiteral(SqlType, i128),
    /// Is read as any other type.
    TextLiteral,
}

impl Operand {
    fn of(expr: &Expr) -> Self {
        match expr.constant().filter(|_| expr.is_literal) {
            Some(value) if expr.ty.is_integer() => Self::IntegerLiteral(expr.ty, value.integer(0)),
            Some(_) if expr.ty == SqlType::Text => Self::TextLiteral,
            _ => Self::Typed(expr.ty),
        }
    }

    fn ty(self) -> SqlType {
        match self {
            Self::Typed(ty) | Self::IntegerLiteral(ty, _) => ty,
            Self::TextLiteral => SqlType::Text,
        }
    }

    fn combine(self, other: Self) -> Result<Self, String> {
        Ok(Self::Typed(match (self, other) {
            (Self::Typed(SqlType::Null), other) | (other, Self::Typed(SqlType::Null)) => other.ty(),
            (Self::TextLiteral, other) | (other, Self::TextLiteral) => other.ty(),
            (Self::IntegerLiteral(_, value), Self::Typed(ty))
            | (Self::Typed(ty), Self::IntegerLiteral(_, value))
                if ty.is_integer() && ty.holds(value) =>
            {
                ty
            }
            _ => wider(self.ty(), other.ty())?,
        }))
    }
}

fn wider(a: SqlType, b: SqlType) -> Result<SqlType, String> {
    let either = |ty: SqlType| a == ty || b == ty;
    Ok(match (a, b) {
        _ if a == b => a,
        (SqlType::Bool, number) | (number, SqlType::Bool) if number.is_number() => number,
        _ if either(SqlType::List) => SqlType::List,
        _ if !a.is_number() || !b.is_number() => {
            let remedy = match either(SqlType::Time) {
                true => "; quote a time, as in '2025-01-31 08:00:00'",
                false if either(SqlType::Text) => "; quote the value to compare strings, as in '7'",
                false => "",
            };
            return Err(format!("cannot mix {a} and {b}{remedy}"));
        }
        _ if either(SqlType::Float64) => SqlType::Float64,
        _ if either(SqlType::Float32) => SqlType::Float32,
        (SqlType::Decimal(_), _) | (_, SqlType::Decimal(_)) => {
            SqlType::Decimal(a.scale().max(b.scale()))
        }
        _ if either(SqlType::Int128) || either(SqlType::UInt64) => SqlType::Int128,
        _ => SqlType::Int64,
    })
}
