//! DuckDB's everyday functions, found by name and bound to their arguments' types.

mod convert;
mod general;
mod lists;
mod maths;
mod patterns;
mod strings;
mod times;

use super::expr::{Expr, Operation};
use super::kernel::{Computed, Kernel, Row};
use super::operand::comparable_type;
use super::types::SqlType;
use super::typing::Built;

/// A function's names, between spaces, and how it is bound.
type Function = (&'static str, fn(Call) -> Built);

const FUNCTIONS: [&[Function]; 6] = [
    general::FUNCTIONS,
    lists::FUNCTIONS,
    maths::FUNCTIONS,
    patterns::FUNCTIONS,
    strings::FUNCTIONS,
    times::FUNCTIONS,
];

/// A call that is being bound. It has at least one argument.
struct Call<'a> {
    name: &'a str,
    arguments: Vec<Expr>,
}

impl Expr {
    /// `name` is in lower case, or an operator.
    pub(super) fn call(name: &str, arguments: Vec<Self>) -> Built {
        let all = || FUNCTIONS.into_iter().flatten();
        match all().find(|(names, _)| names.split(' ').any(|known| known == name)) {
            Some((_, bind)) => bind(Call { name, arguments }),
            None => {
                let names = all().flat_map(|(names, _)| names.split(' '));
                let words = names.filter(|name| name.starts_with(char::is_lowercase));
                Err(crate::error::unknown_name(
                    "function",
                    name,
                    &Vec::from_iter(words),
                ))
            }
        }
    }
}

impl<'a> Call<'a> {
    fn of(name: &'a str, argument: Expr) -> Self {
        let arguments = vec![argument];
        Self { name, arguments }
    }

    fn into_array<const N: usize>(self) -> [Expr; N] {
        (self.arguments.try_into()).expect("the arguments were counted")
    }

    fn of_one_type(self) -> Result<(SqlType, Self), String> {
        let ty = comparable_type(&self.arguments)?;
        Ok((ty, self.casting(|_, argument| argument.cast(ty))?))
    }

    fn has_a_list(&self) -> bool {
        (self.arguments.iter()).any(|argument| argument.ty.item().is_some())
    }

    fn ty(&self, argument: usize) -> SqlType {
        (self.arguments.get(argument)).map_or(SqlType::Null, |argument| argument.ty)
    }

    fn counted(self, least: usize, most: usize) -> Result<Self, String> {
        match self.arguments.len() {
            count if (least..=most).contains(&count) => Ok(self),
            1 => Err(format!("`{}` needs more than one argument", self.name)),
            count => Err(format!("`{}` does not take {count} arguments", self.name)),
        }
    }

    /// Casts the arguments to `types`, if DuckDB would unasked. All after `least` may be left out.
    fn taking(self, least: usize, types: &[SqlType]) -> Result<Self, String> {
        let call = self.counted(least, types.len())?;
        for (place, (argument, &wanted)) in call.arguments.iter().zip(types).enumerate() {
            let fits = match (argument.ty, wanted) {
                (SqlType::Null, _) | (SqlType::Date, SqlType::Time) => true,
                (SqlType::Text, _) if argument.is_literal => true,
                (found, SqlType::Int64) => found.is_integer(),
                (found, SqlType::Float64) => found.is_number(),
                (found, wanted) => found == wanted,
            };
            if !fits {
                return Err(call.misfit(place, wanted));
            }
        }
        call.casting(|place, argument| argument.cast(types[place]))
    }

    fn casting(self, cast: impl Fn(usize, Expr) -> Built) -> Result<Self, String> {
        let arguments = (self.arguments.into_iter().enumerate()).map(|(i, expr)| cast(i, expr));
        Ok(Self {
            name: self.name,
            arguments: arguments.collect::<Result<_, _>>()?,
        })
    }

    fn misfit(&self, place: usize, wanted: impl std::fmt::Display) -> String {
        let (name, found, wanted) = (self.name, self.ty(place), wanted.to_string());
        let remedy = match &*wanted {
            "string" => "; cast it, as in `x::varchar`",
            _ => "",
        };
        match self.arguments.len() {
            1 => format!("`{name}` does not take a {found}, but a {wanted}{remedy}"),
            _ => format!(
                "argument {} of `{name}` must be a {wanted}, not a {found}{remedy}",
                place + 1
            ),
        }
    }

    /// An argument that must be the same in every row.
    fn quoted(&self, place: usize, what: &str) -> Result<String, String> {
        let text = self.arguments.get(place).and_then(Expr::constant_text);
        text.ok_or_else(|| format!("`{}` needs {what} in single quotes", self.name))
    }

    fn whole_number(&self, place: usize, what: &str) -> Result<i128, String> {
        let value = self.arguments[place].constant();
        let value = value.filter(|value| self.ty(place).is_integer() && !value.is_null(0));
        (value.map(|value| value.integer(0)))
            .ok_or_else(|| format!("`{}` needs {what} as a whole number", self.name))
    }

    /// Leaves only this argument, once the others have been read.
    fn keeping(mut self, place: usize) -> Self {
        self.arguments = vec![self.arguments.swap_remove(place)];
        self
    }

    /// As [`Kernel::on_rows`].
    fn giving(
        self,
        ty: SqlType,
        compute: impl Fn(Row<'_>) -> Computed<'_> + Send + Sync + 'static,
    ) -> Built {
        self.apply(Kernel::on_rows(ty, compute), ty)
    }

    /// As [`Kernel::on_all_rows`].
    fn giving_with_nulls(
        self,
        ty: SqlType,
        compute: impl Fn(Row<'_>) -> Computed<'_> + Send + Sync + 'static,
    ) -> Built {
        self.apply(Kernel::on_all_rows(ty, compute), ty)
    }

    fn apply(mut self, kernel: Kernel, ty: SqlType) -> Built {
        let first = self.arguments.remove(0);
        first.then(Operation::Call(kernel, self.arguments), ty)
    }

    /// Binds the same arguments to another function.
    fn passed_to(self, name: &str) -> Built {
        Expr::call(name, self.arguments)
    }
}

/// The places `first..=last` among `len`, counted from 1 or back from -1, as a range from 0.
fn slice_of(len: usize, first: i128, last: i128) -> std::ops::Range<usize> {
    let len = len as i128;
    let start = if first < 0 { len + first } else { first - 1 }.clamp(0, len);
    let end = if last < 0 { len + last + 1 } else { last }.clamp(start, len);
    start as usize..end as usize
}

/// The same for one place, if there is such a one.
fn index_of(len: usize, place: i128) -> Option<usize> {
    slice_of(len, place, place).next()
}
