//! Functions of any type, and those that strings and lists share.

use super::{Call, Function, lists, strings};
use crate::sql::expr::{Atom, Expr, Operation};
use crate::sql::kernel::Row;
use crate::sql::operand::{common_type, comparable_type};
use crate::sql::types::SqlType;
use crate::sql::typing::Built;
use crate::sql::vector::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    ("coalesce", coalesce),
    ("ifnull", |call| coalesce(call.counted(2, 2)?)),
    ("nullif", nullif),
    ("if", |call| {
        let [when, then, otherwise] = call.counted(3, 3)?.into_array();
        Expr::case(vec![(when, then)], otherwise)
    }),
    ("least", |call| {
        let (ty, call) = call.of_one_type()?;
        call.giving_with_nulls(ty, |row| Ok(non_null(row).min().into()))
    }),
    ("greatest", |call| {
        let (ty, call) = call.of_one_type()?;
        call.giving_with_nulls(ty, |row| Ok(non_null(row).max().into()))
    }),
    (
        "len length array_length char_length character_length",
        length,
    ),
    ("||", |call| match call.has_a_list() {
        true => lists::concat(call, false),
        false => strings::concat(call, false),
    }),
    ("concat", |call| match call.has_a_list() {
        true => lists::concat(call, true),
        false => strings::concat(call, true),
    }),
    ("contains", |call| match call.ty(0) {
        SqlType::List(_) => call.passed_to("list_contains"),
        _ => strings::contains(call),
    }),
    (
        "list_extract list_element array_extract []",
        |call| match call.ty(0) {
            SqlType::Text => strings::character(call),
            _ => lists::item(call),
        },
    ),
    ("list_slice array_slice [:]", |call| match call.ty(0) {
        SqlType::Text => strings::slice(call),
        _ => lists::slice(call),
    }),
];

fn non_null(row: Row<'_>) -> impl Iterator<Item = Value<'_>> {
    let values = (0..row.count()).map(move |argument| row.value(argument));
    values.filter(|value| !value.is_null())
}

fn coalesce(mut call: Call) -> Built {
    let ty = common_type(&call.arguments)?;
    let first = call.arguments.remove(0).cast(ty)?;
    let coalesce = |so_far: Expr, next: Expr| so_far.then(Operation::Coalesce(next.cast(ty)?), ty);
    call.arguments.into_iter().try_fold(first, coalesce)
}

fn nullif(call: Call) -> Built {
    let [first, other] = call.counted(2, 2)?.into_array();
    let (from, compared_as) = (first.ty, comparable_type([&first, &other])?);
    if from == SqlType::Text && compared_as != SqlType::Text {
        return Err(format!("cannot compare a string with {compared_as}"));
    }
    let operation = Operation::NullIf {
        compared_as,
        from,
        other: other.cast(compared_as)?,
    };
    first.then(operation, from)
}

fn length(call: Call) -> Built {
    let call = call.counted(1, 1)?;
    match call.ty(0) {
        SqlType::List(_) => {
            let [list] = call.into_array();
            list.list_length()
        }
        SqlType::Text | SqlType::Null => {
            let [text] = call.into_array();
            (text.cast(SqlType::Text)?).then(Operation::Length, SqlType::Int64)
        }
        _ => Err(call.misfit(0, "string or a list")),
    }
}

impl Expr {
    /// A column's lengths are known without reading its items.
    pub(in crate::sql) fn list_length(self) -> Built {
        match self.atom {
            Atom::Input(index, _) if self.operations.is_empty() => Ok(Self {
                atom: Atom::Lengths(index),
                ty: SqlType::Int64,
                ..self
            }),
            _ => Call::of("len", self).giving(SqlType::Int64, |row| Ok(row.items(0).len().into())),
        }
    }
}
