//! Lists. Places count from 1, or back from -1.

use std::collections::BTreeSet;

use arrow_buffer::NullBuffer;

use super::{Call, Function, index_of, slice_of, strings};
use crate::sql::expr::Expr;
use crate::sql::kernel::{Kernel, Row};
use crate::sql::operand::{common_type, comparable_type};
use crate::sql::types::SqlType::{self, Bool, Float64, Int32, Int64, Int128, List, Text, UInt64};
use crate::sql::typing::Built;
use crate::sql::vector::{Data, Value, Vector};
use crate::types::Kind;

pub(super) const FUNCTIONS: &[Function] = &[
    ("list_value", |call| {
        let kind = comparable_type(&call.arguments)?.kind()?;
        (call.casting(|_, item| item.cast(kind.into()))?).giving_with_nulls(List(kind), |row| {
            Ok((0..row.count()).map(|i| row.value(i)).collect())
        })
    }),
    ("list_concat list_cat array_concat", |call| {
        concat(call, true)
    }),
    ("list_append array_append", |call| {
        with_item_as_list(call, 1)
    }),
    ("list_prepend array_prepend", |call| {
        with_item_as_list(call, 0)
    }),
    ("list_contains list_has array_contains array_has", contains),
    ("list_position list_indexof array_position", |call| {
        search(call)?.giving_with_nulls(Int32, |row| Ok(position(row).map(|at| at + 1).into()))
    }),
    ("list_has_any array_has_any", |call| {
        let (_, call) = of_one_list_type(call.counted(2, 2)?)?;
        call.giving(Bool, |row| {
            Ok((!set(row, 0).is_disjoint(&set(row, 1))).into())
        })
    }),
    ("list_has_all array_has_all", |call| {
        let (_, call) = of_one_list_type(call.counted(2, 2)?)?;
        call.giving(Bool, |row| Ok(set(row, 0).is_superset(&set(row, 1)).into()))
    }),
    ("list_intersect array_intersect", |call| {
        let (ty, call) = of_one_list_type(call.counted(2, 2)?)?;
        call.giving_with_nulls(ty, |row| {
            let mut wanted = set(row, 1);
            let shared = row.items(0).filter(|item| wanted.remove(item));
            Ok((!row.is_null(0)).then(|| Value::from_iter(shared)).into())
        })
    }),
    ("list_distinct array_distinct", |call| {
        rearrange(call, |row| {
            let mut seen = BTreeSet::new();
            present(row, 0)
                .filter(|item| seen.insert(item.clone()))
                .collect()
        })
    }),
    ("list_reverse array_reverse", |call| {
        rearrange(call, |row| row.items(0).rev().collect())
    }),
    ("list_sort array_sort", |call| match call.arguments.len() {
        1 => sort(call, false),
        _ => match &*call.quoted(1, "its order")?.to_ascii_uppercase() {
            order @ ("ASC" | "DESC") => sort(call.counted(2, 2)?.keeping(0), order == "DESC"),
            _ => Err("a list is sorted by 'ASC' or 'DESC'".into()),
        },
    }),
    ("list_reverse_sort array_reverse_sort", |call| {
        sort(call, true)
    }),
    ("list_unique array_unique", |call| {
        reduce(call, Some(UInt64), |row| set(row, 0).len().into())
    }),
    ("list_count", |call| {
        reduce(call, Some(Int64), |row| present(row, 0).count().into())
    }),
    ("list_min", |call| {
        reduce(call, None, |row| present(row, 0).min().into())
    }),
    ("list_max", |call| {
        reduce(call, None, |row| present(row, 0).max().into())
    }),
    ("list_first", |call| {
        reduce(call, None, |row| row.items(0).next().into())
    }),
    ("list_last", |call| {
        reduce(call, None, |row| row.items(0).next_back().into())
    }),
    ("list_sum", |call| {
        let ty = if number_type(&call)?.is_float() {
            Float64
        } else {
            Int128
        };
        reduce(call, Some(ty), sum)
    }),
    ("list_avg", |call| {
        number_type(&call)?;
        reduce(call, Some(Float64), |row| {
            match (sum(row), present(row, 0).count() as f64) {
                (Value::Exact(sum), count) => (sum as f64 / count).into(),
                (Value::Float(sum), count) => (sum / count).into(),
                _ => Value::Null,
            }
        })
    }),
    ("array_to_string", |call| {
        item_type(&call)?;
        let call = call.casting(|i, argument| match i {
            0 => argument.cast_as_asked(List(Kind::Text)),
            _ => Ok(argument),
        })?;
        call.taking(2, &[List(Kind::Text), Text])?
            .giving(Text, |row| {
                match (row.items(0).len(), present(row, 0).next()) {
                    (1.., None) => Ok(Value::Null),
                    _ => strings::join(row.items(0), row.text(1)),
                }
            })
    }),
];

pub(super) fn concat(call: Call, skips_nulls: bool) -> Built {
    fn all(row: Row<'_>) -> Value<'_> {
        (0..row.count()).flat_map(|list| row.items(list)).collect()
    }
    match (of_one_list_type(call)?, skips_nulls) {
        ((ty, call), true) => call.giving_with_nulls(ty, |row| Ok(all(row))),
        ((ty, call), false) => call.giving(ty, |row| Ok(all(row))),
    }
}

/// Not even a null is in an empty list.
fn contains(call: Call) -> Built {
    search(call)?.giving_with_nulls(Bool, |row| {
        let is_unknown = row.is_null(0) || (row.is_null(1) && row.items(0).len() > 0);
        Ok((!is_unknown).then(|| position(row).is_some()).into())
    })
}

pub(super) fn item(call: Call) -> Built {
    let (item, list) = (item_type(&call)?, call.ty(0));
    call.taking(2, &[list, Int64])?.giving(item, |row| {
        Ok(index_of(row.items(0).len(), row.exact(1))
            .map(|index| row.item(0, index))
            .into())
    })
}

/// A slice shares its list's items.
pub(super) fn slice(call: Call) -> Built {
    let (_, ty) = (item_type(&call)?, call.ty(0));
    let kernel = Kernel::on_vectors(|arguments, _| {
        let [
            lists @ Vector {
                data: Data::List(items, _),
                ..
            },
            first,
            last,
        ] = arguments
        else {
            unreachable!("these are the arguments that it was bound to")
        };
        let bounds = (0..lists.len()).map(|row| {
            let all = lists.list(row).1;
            let part = slice_of(all.len(), first.integer(row), last.integer(row));
            [part.start, part.end].map(|place| (all.start + place) as u32)
        });
        Ok(Vector {
            data: Data::List(items.clone(), bounds.collect()),
            nulls: Some(NullBuffer::new(
                &(&lists.valid() & &first.valid()) & &last.valid(),
            )),
        })
    });
    call.taking(3, &[ty, Int64, Int64])?.apply(kernel, ty)
}

fn item_type(call: &Call) -> Result<SqlType, String> {
    call.ty(0).item().ok_or_else(|| call.misfit(0, "list"))
}

fn number_type(call: &Call) -> Result<SqlType, String> {
    let item = Some(item_type(call)?).filter(|&item| item.is_number() || item == Bool);
    item.ok_or_else(|| call.misfit(0, "list of numbers"))
}

fn of_one_list_type(call: Call) -> Result<(SqlType, Call), String> {
    match common_type(&call.arguments)? {
        ty @ List(_) => Ok((ty, call.casting(|_, list| list.cast(ty))?)),
        _ => Err(call.misfit(0, "list")),
    }
}

fn with_item_as_list(call: Call, place: usize) -> Built {
    let wrap = |i, argument: Expr| match (i == place, argument.ty) {
        (true, SqlType::Null) => Err("cast the NULL to the type of the list's items".into()),
        (true, _) => Expr::call("list_value", vec![argument]),
        _ => Ok(argument),
    };
    concat(call.counted(2, 2)?.casting(wrap)?, true)
}

/// Casts a list's items, and a value to look for among them, to one type.
fn search(call: Call) -> Result<Call, String> {
    let call = call.counted(2, 2)?;
    let item = Expr::null().cast(item_type(&call)?)?;
    let kind = match comparable_type([&item, &call.arguments[1]])? {
        // No list holds these, and integers of any two types compare as they are.
        Int128 => return Ok(call),
        // The items of `[0.1]` were decimals, which adapt to a float32.
        Float64 if call.arguments[0].constant().is_some() && call.ty(1) == SqlType::Float32 => {
            Kind::Float32
        }
        ty => ty.kind()?,
    };
    call.casting(|i, argument| argument.cast([List(kind), kind.into()][i]))
}

fn position(row: Row) -> Option<usize> {
    let wanted = row.value(1);
    row.items(0).position(|item| item == wanted)
}

/// The items that are not null.
fn present(row: Row<'_>, list: usize) -> impl Iterator<Item = Value<'_>> {
    row.items(list).filter(|item| !item.is_null())
}

fn set(row: Row<'_>, list: usize) -> BTreeSet<Value<'_>> {
    present(row, list).collect()
}

/// With no type, it gives that of the items.
fn reduce(call: Call, gives: Option<SqlType>, compute: fn(Row<'_>) -> Value<'_>) -> Built {
    let item = item_type(&call)?;
    call.counted(1, 1)?
        .giving(gives.unwrap_or(item), move |row| Ok(compute(row)))
}

fn rearrange(call: Call, compute: fn(Row<'_>) -> Value<'_>) -> Built {
    let ty = call.ty(0);
    reduce(call, Some(ty), compute)
}

fn sort(call: Call, descends: bool) -> Built {
    fn sorted(row: Row<'_>, descends: bool) -> Value<'_> {
        let mut items = Vec::from_iter(row.items(0));
        items.sort();
        if descends {
            let nulls_start = items.partition_point(|item| !item.is_null());
            items[..nulls_start].reverse();
        }
        Value::List(items)
    }
    match descends {
        true => rearrange(call, |row| sorted(row, true)),
        false => rearrange(call, |row| sorted(row, false)),
    }
}

/// No list has enough 64-bit integers to overflow 128 bits.
fn sum(row: Row<'_>) -> Value<'_> {
    let add = |sum, item| match (sum, item) {
        (Value::Exact(a), Value::Exact(b)) => Value::Exact(a + b),
        (Value::Float(a), Value::Float(b)) => Value::Float(a + b),
        _ => unreachable!("typing lets only numbers through"),
    };
    present(row, 0).reduce(add).into()
}
