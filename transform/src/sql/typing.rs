//! Builds expressions: checks operand types, inserts DuckDB's implicit casts, and folds constants.

use arrow_buffer::BooleanBuffer;

use super::like::Pattern;
use super::vector::{Set, Vector};
use super::{Arithmetic, Atom, Comparison, Expr, MAX_DECIMAL_DIGITS, Stage, Ty};
use crate::types::{Kind, Shape, Type};

type Built = Result<Expr, String>;

impl Expr {
    pub(super) fn input(index: usize, input: Type) -> Self {
        let ty = match input.kind {
            _ if input.shape != Shape::Single => Ty::List,
            Kind::Bool => Ty::Bool,
            Kind::Int32 => Ty::Int32,
            Kind::Int64 => Ty::Int64,
            Kind::UInt64 => Ty::UInt64,
            Kind::Float32 => Ty::Float32,
            Kind::Float64 => Ty::Float64,
            Kind::Text => Ty::Text,
            Kind::Time => Ty::Time,
        };
        Self {
            atom: Atom::Input(index, ty),
            stages: Vec::new(),
            ty,
            is_literal: false,
            tests_a_number: false,
        }
    }

    /// Casts the result to a type that a feature can have.
    pub fn into_feature(self) -> Result<(Self, Kind), String> {
        let (ty, kind) = match self.ty {
            Ty::Bool => (Ty::Bool, Kind::Bool),
            Ty::Int32 | Ty::Null => (Ty::Int32, Kind::Int32),
            Ty::Int64 | Ty::Int128 => (Ty::Int64, Kind::Int64),
            Ty::UInt64 => (Ty::UInt64, Kind::UInt64),
            Ty::Float32 => (Ty::Float32, Kind::Float32),
            Ty::Float64 | Ty::Decimal(_) => (Ty::Float64, Kind::Float64),
            Ty::Text => (Ty::Text, Kind::Text),
            Ty::Time => (Ty::Time, Kind::Time),
            Ty::Interval => {
                return Err("the result is an interval; `epoch(…)` gives its seconds".into());
            }
            Ty::List => return Err("the result is a list; name lists in `columns` instead".into()),
        };
        Ok((self.cast(ty)?, kind))
    }

    pub fn into_condition(self) -> Built {
        match self.ty {
            Ty::Bool | Ty::Null => self.cast(Ty::Bool),
            ty if ty.is_number() => Ok(Self {
                tests_a_number: true,
                ..self.cast(Ty::Bool)?
            }),
            ty => Err(format!(
                "expected a condition, not a {ty}; compare it with something"
            )),
        }
    }

    pub(super) fn constant(&self) -> Option<&Vector> {
        match &self.atom {
            Atom::Constant(value) if self.stages.is_empty() => Some(value),
            _ => None,
        }
    }

    pub(super) fn constant_text(&self) -> Option<String> {
        let value = self
            .constant()
            .filter(|value| self.ty == Ty::Text && !value.is_null(0))?;
        Some(String::from_utf8_lossy(value.bytes(0)).into_owned())
    }

    /// Appends a stage whose result has type `ty`.
    fn then(mut self, stage: Stage, ty: Ty) -> Built {
        let is_constant =
            self.constant().is_some() && stage.operands().all(|e| e.constant().is_some());
        self.tests_a_number |= stage.operands().any(|e| e.tests_a_number);
        self.stages.push(stage);
        (self.ty, self.is_literal) = (ty, false);
        // An overflow is left for the rows that reach it, of which there may be none.
        if is_constant && let Ok(value) = self.run(&[], &BooleanBuffer::new_set(1)) {
            (self.atom, self.stages) = (Atom::Constant(Box::new(value)), Vec::new());
        }
        Ok(self)
    }

    pub(super) fn cast(mut self, to: Ty) -> Built {
        let from = self.ty;
        let is_numeric = |ty: Ty| ty.is_number() || ty == Ty::Bool;
        match self.constant_text() {
            _ if from == to => {
                self.is_literal = false;
                Ok(self)
            }
            Some(text) => Self::from_text(&text, to),
            None if from == Ty::Null || (is_numeric(from) && is_numeric(to)) => {
                self.then(Stage::Cast { from, to }, to)
            }
            None => Err(format!("a {from} cannot be cast to {to}")),
        }
    }

    pub(super) fn arithmetic(self, op: Arithmetic, right: Self) -> Built {
        use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract, WholeDivide};
        let is_operand = |ty: Ty| ty.is_number() || ty == Ty::Null;
        let time = match (self.ty, op, right.ty) {
            (a, _, b) if is_operand(a) && is_operand(b) => None,
            (Ty::Time, Add | Subtract, Ty::Interval) | (Ty::Interval, Add, Ty::Time) => {
                Some(Ty::Time)
            }
            (Ty::Time, Subtract, Ty::Time) | (Ty::Interval, Add | Subtract, Ty::Interval) => {
                Some(Ty::Interval)
            }
            (a, _, b) => {
                let remedy = match a {
                    _ if a == Ty::Bool || b == Ty::Bool => "cast the bool, as in `x::int`",
                    Ty::Time => "add or subtract an interval, as in `ts + INTERVAL 1 HOUR`",
                    _ => "use numbers",
                };
                return Err(format!("cannot do arithmetic on {a} and {b}; {remedy}"));
            }
        };
        if let Some(ty) = time {
            return self.then(Stage::Arithmetic(op, ty, right), ty);
        }
        let ty = match (common_type([&self, &right])?, op) {
            (Ty::Float32, _) => Ty::Float32,
            (_, Divide) | (Ty::Decimal(_), WholeDivide) => Ty::Float64,
            (Ty::Decimal(_), Remainder) if self.ty == Ty::Int128 || right.ty == Ty::Int128 => {
                Ty::Float64
            }
            (Ty::Null, _) => Ty::Int64,
            (Ty::Decimal(_), Multiply) => return self.multiply_decimals(right),
            (ty, _) => ty,
        };
        self.cast(ty)?
            .then(Stage::Arithmetic(op, ty, right.cast(ty)?), ty)
    }

    fn multiply_decimals(self, right: Self) -> Built {
        let (a, b) = (self.ty.scale(), right.ty.scale());
        if a + b > MAX_DECIMAL_DIGITS {
            return Err(format!(
                "a product has more than {MAX_DECIMAL_DIGITS} decimal places; cast an operand to double"
            ));
        }
        let ty = Ty::Decimal(a + b);
        let stage = Stage::Arithmetic(Arithmetic::Multiply, ty, right.cast(Ty::Decimal(b))?);
        self.cast(Ty::Decimal(a))?.then(stage, ty)
    }

    /// `-x`, `+x` and `abs(x)`: `stage` is made for the operand's type.
    pub(super) fn signed(self, stage: Option<fn(Ty) -> Stage>) -> Built {
        let ty = match self.ty {
            Ty::Null => Ty::Int64,
            ty if ty.is_number() || ty == Ty::Interval => ty,
            ty => return Err(format!("a {ty} has no sign; use a number")),
        };
        match stage {
            Some(stage) => self.cast(ty)?.then(stage(ty), ty),
            None => self.cast(ty),
        }
    }

    pub(super) fn compare(self, comparison: Comparison, right: Self) -> Built {
        let ty = common_type([&self, &right])?;
        self.cast(ty)?
            .then(Stage::Compare(comparison, right.cast(ty)?), Ty::Bool)
    }

    pub(super) fn distinct_from(self, right: Self) -> Built {
        let ty = common_type([&self, &right])?;
        self.cast(ty)?
            .then(Stage::IsDistinctFrom(right.cast(ty)?), Ty::Bool)
    }

    pub(super) fn between(self, low: Self, high: Self) -> Built {
        let ty = common_type([&self, &low, &high])?;
        self.cast(ty)?
            .then(Stage::Between(low.cast(ty)?, high.cast(ty)?), Ty::Bool)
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
            .then(Stage::In { constants, others }, Ty::Bool)
    }

    pub(super) fn like(self, pattern: &Self, escape: Option<char>, ignores_case: bool) -> Built {
        if !matches!(self.ty, Ty::Text | Ty::Null) {
            return Err(format!("LIKE needs a string on its left, not {}", self.ty));
        }
        if pattern.ty == Ty::Null {
            return Self::null().cast(Ty::Bool);
        }
        let pattern = pattern
            .constant_text()
            .ok_or("LIKE needs a quoted pattern, such as 'a%'")?;
        self.cast(Ty::Text)?.then(
            Stage::Like(Pattern::new(&pattern, escape, ignores_case)?),
            Ty::Bool,
        )
    }

    pub(super) fn test_null(self) -> Built {
        self.then(Stage::IsNull, Ty::Bool)
    }

    pub(super) fn not(self) -> Built {
        self.into_condition()?.then(Stage::Not, Ty::Bool)
    }

    /// `AND` or `OR`.
    pub(super) fn logic(self, stage: fn(Self) -> Stage, right: Self) -> Built {
        self.into_condition()?
            .then(stage(right.into_condition()?), Ty::Bool)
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
            stages: Vec::new(),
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
                    |so_far: Self, next: Self| so_far.then(Stage::Coalesce(next.cast(ty)?), ty);
                rest.into_iter().try_fold(first.cast(ty)?, coalesce)
            }
            ("nullif", 1, from) => {
                let other = rest.remove(0);
                let compared_as = common_type([&first, &other])?;
                if from == Ty::Text && compared_as != Ty::Text {
                    return Err(format!("cannot compare a string with {compared_as}"));
                }
                first.then(
                    Stage::NullIf {
                        compared_as,
                        from,
                        other: other.cast(compared_as)?,
                    },
                    from,
                )
            }
            ("abs", 0, _) => first.signed(Some(Stage::Abs)),
            ("len" | "length", 0, Ty::List) => Ok(Self {
                ty: Ty::Int64,
                ..first
            }),
            ("len" | "length", 0, Ty::Text | Ty::Null) => {
                first.cast(Ty::Text)?.then(Stage::Length, Ty::Int64)
            }
            ("epoch", 0, Ty::Time | Ty::Interval) => {
                let micros = Self {
                    ty: Ty::Int64,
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
fn common_type<'a>(operands: impl IntoIterator<Item = &'a Expr>) -> Result<Ty, String> {
    let mut operands = operands.into_iter().map(Operand::of);
    let first = operands.next().expect("every caller has an operand");
    match operands.try_fold(first, Operand::combine)?.ty() {
        Ty::List => Err("of a list, only `IS NULL` and `len(…)` can be asked".into()),
        ty => Ok(ty),
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Typed(Ty),
    /// Takes any other integer type that holds it.
    IntegerLiteral(Ty, i128),
    /// Is read as any other type.
    TextLiteral,
}

impl Operand {
    fn of(expr: &Expr) -> Self {
        match expr.constant().filter(|_| expr.is_literal) {
            Some(value) if expr.ty.is_integer() => Self::IntegerLiteral(expr.ty, value.integer(0)),
            Some(_) if expr.ty == Ty::Text => Self::TextLiteral,
            _ => Self::Typed(expr.ty),
        }
    }

    fn ty(self) -> Ty {
        match self {
            Self::Typed(ty) | Self::IntegerLiteral(ty, _) => ty,
            Self::TextLiteral => Ty::Text,
        }
    }

    fn combine(self, other: Self) -> Result<Self, String> {
        Ok(Self::Typed(match (self, other) {
            (Self::Typed(Ty::Null), other) | (other, Self::Typed(Ty::Null)) => other.ty(),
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

fn wider(a: Ty, b: Ty) -> Result<Ty, String> {
    let either = |ty: Ty| a == ty || b == ty;
    Ok(match (a, b) {
        _ if a == b => a,
        (Ty::Bool, number) | (number, Ty::Bool) if number.is_number() => number,
        _ if either(Ty::List) => Ty::List,
        _ if !a.is_number() || !b.is_number() => {
            let remedy = match either(Ty::Time) {
                true => "; quote a time, as in '2025-01-31 08:00:00'",
                false if either(Ty::Text) => "; quote the value to compare strings, as in '7'",
                false => "",
            };
            return Err(format!("cannot mix {a} and {b}{remedy}"));
        }
        _ if either(Ty::Float64) => Ty::Float64,
        _ if either(Ty::Float32) => Ty::Float32,
        (Ty::Decimal(_), _) | (_, Ty::Decimal(_)) => Ty::Decimal(a.scale().max(b.scale())),
        _ if either(Ty::Int128) || either(Ty::UInt64) => Ty::Int128,
        _ => Ty::Int64,
    })
}
