//! Decides from a column's least and greatest value whether a filter can pass any row.

use std::ops::RangeInclusive;

use super::expr::{Atom, Expr, Operation};
use super::types::{Comparison, SqlType};
use super::vector::Data;

/// What is known of a value in every row where it is not null.
#[derive(Clone, Copy)]
enum PossibleValues {
    Within(i64, i64),
    Truth {
        may_be_true: bool,
        may_be_false: bool,
    },
    Nothing,
}

impl Expr {
    /// False only if the condition is true for no row whose time `input` is null or within `range`.
    pub fn may_hold(&self, input: usize, range: &RangeInclusive<i64>) -> bool {
        self.known(input, range).truth().0
    }

    fn known(&self, input: usize, range: &RangeInclusive<i64>) -> PossibleValues {
        let mut known = match &self.atom {
            Atom::Input(index, SqlType::Time) if *index == input => {
                PossibleValues::Within(*range.start(), *range.end())
            }
            Atom::Constant(value) => match &value.data {
                Data::Int(values) if !value.is_null(0) => {
                    PossibleValues::Within(values[0], values[0])
                }
                _ => PossibleValues::Nothing,
            },
            _ => PossibleValues::Nothing,
        };
        let of = |expr: &Expr| expr.known(input, range);
        for operation in &self.operations {
            known = match operation {
                Operation::Compare(comparison, right) => known.compare(*comparison, of(right)),
                Operation::Between(low, high) => (known
                    .compare(Comparison::GreaterOrEqual, of(low)))
                .and(known.compare(Comparison::LessOrEqual, of(high))),
                Operation::And(right) => known.and(of(right)),
                Operation::Or(right) => known.not().and(of(right).not()).not(),
                Operation::Not => known.not(),
                _ => PossibleValues::Nothing,
            };
        }
        known
    }
}

impl PossibleValues {
    fn truth(self) -> (bool, bool) {
        match self {
            Self::Truth {
                may_be_true,
                may_be_false,
            } => (may_be_true, may_be_false),
            _ => (true, true),
        }
    }

    fn not(self) -> Self {
        let (may_be_false, may_be_true) = self.truth();
        Self::Truth {
            may_be_true,
            may_be_false,
        }
    }

    fn and(self, other: Self) -> Self {
        let (a, b) = (self.truth(), other.truth());
        Self::Truth {
            may_be_true: a.0 && b.0,
            may_be_false: a.1 || b.1,
        }
    }

    fn compare(self, comparison: Comparison, other: Self) -> Self {
        use std::cmp::Ordering::{Equal, Greater, Less};
        let (Self::Within(a_min, a_max), Self::Within(b_min, b_max)) = (self, other) else {
            return Self::Nothing;
        };
        let possible = a_min.cmp(&b_max)..=a_max.cmp(&b_min);
        let may_be = |wanted| {
            let mut orders = [Less, Equal, Greater].into_iter();
            orders.any(|order| possible.contains(&order) && comparison.holds(order) == wanted)
        };
        Self::Truth {
            may_be_true: may_be(true),
            may_be_false: may_be(false),
        }
    }
}
