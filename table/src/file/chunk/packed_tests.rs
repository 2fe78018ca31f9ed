//! A column through encoding and compression, and back as a packed column.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, ListArray,
    StringArray,
};
use arrow_cast::cast;
use arrow_schema::DataType;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::tests::{cases, compressed, damage, repeated_lists};
use crate::packed::{CellKind, Cells, PackedColumn, Picks, Shape, Values, read_column};
use crate::{ColumnType, Format};

/// Each row's items, as text.
type Rows = Vec<Vec<String>>;

fn bits(cells: &Cells, index: usize, part: std::ops::Range<usize>) -> u64 {
    assert!(index < cells.len());
    let bit = |at: usize| u64::from(cells.bytes()[at / 8] >> (at % 8) & 1);
    let first = index * cells.width() as usize;
    part.rev().fold(0, |all, at| all << 1 | bit(first + at))
}

fn number(cells: &Cells, index: usize) -> u64 {
    bits(cells, index, 0..cells.width() as usize)
}

fn value(values: &Values, index: usize) -> String {
    let (kind, cells) = match values {
        Values::Texts(texts) => return String::from_utf8_lossy(texts.value(index)).into(),
        Values::Cells(kind, cells) => (kind, cells),
    };
    let bytes = (0..cells.width() as usize / 8).map(|at| bits(cells, index, 8 * at..8 * at + 8));
    match kind {
        CellKind::Above(base) => base.wrapping_add(number(cells, index) as i64).to_string(),
        CellKind::Int32 => (number(cells, index) as i32).to_string(),
        CellKind::Float32 => f64::from(f32::from_bits(number(cells, index) as u32)).to_string(),
        CellKind::Float64 => f64::from_bits(number(cells, index)).to_string(),
        CellKind::Text => String::from_utf8_lossy(&Vec::from_iter(bytes.map(|b| b as u8))).into(),
        CellKind::Digits(alphabet) => (bytes.flat_map(|byte| [byte >> 4, byte & 15]))
            .map(|digit| char::from(alphabet[digit as usize]))
            .collect(),
    }
}

/// Panics if any index is out of bounds.
fn unpacked(column: &PackedColumn) -> Rows {
    let items = |list: usize| match column.shape() {
        Shape::Even { length, .. } => list * length..(list + 1) * length,
        Shape::Flagged { flags, length } => {
            let before = flags.slice(0, list).count_set_bits();
            before * length..(before + usize::from(flags.value(list))) * length
        }
        Shape::Jagged(offsets) => offsets[list] as usize..offsets[list + 1] as usize,
    };
    let through = |cells: Option<&Cells>, at| cells.map_or(at, |all| number(all, at) as usize);
    let item = |item| value(column.values(), through(column.keys(), item));
    let row = |row| items(through(column.lists(), row)).map(item).collect();
    (0..column.rows()).map(row).collect()
}

fn rows_of(array: &ArrayRef) -> Rows {
    if let Some(lists) = array.as_list_opt::<i32>() {
        let items = |list: Option<ArrayRef>| list.map_or_else(Vec::new, |l| rows_of(&l).concat());
        return lists.iter().map(items).collect();
    }
    fn texts<T: ToString>(values: impl IntoIterator<Item = Option<T>>) -> Rows {
        let row = |value: Option<T>| Vec::from_iter(value.map(|value| value.to_string()));
        values.into_iter().map(row).collect()
    }
    let as_type = |ty| cast(array, &ty).unwrap();
    match array.data_type() {
        DataType::Utf8 => texts(array.as_string::<i32>()),
        ty if ty.is_floating() => texts(as_type(DataType::Float64).as_primitive::<Float64Type>()),
        _ => texts(as_type(DataType::Int64).as_primitive::<Int64Type>()),
    }
}

/// Lists of 40 ids or none, in which the ids repeat too.
fn scattered_repeats(rows: usize) -> ArrayRef {
    let list = |row: usize| {
        let first = (row * row % (rows / 2)) as u32;
        let id = move |item: u32| Some(i64::from((first * 40 + item).wrapping_mul(0x9e37_79b9)));
        (!row.is_multiple_of(7)).then(|| (0..40).map(id))
    };
    let lists = (0..rows).map(list);
    Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))
}

/// Lists whose ids are too varied for a dictionary. After row 100, a third of them repeat.
fn wide_lists(rows: usize, length: fn(usize) -> Option<u32>) -> ArrayRef {
    let list = |row: usize| {
        let first = if row > 100 && row.is_multiple_of(3) {
            row - 10
        } else {
            row
        } as u32;
        let id = move |item: u32| {
            Some(i64::from(
                (first * 20 + item)
                    .wrapping_pow(2)
                    .wrapping_mul(0x9e37_79b9),
            ))
        };
        Some((0..length(row)?).map(id))
    };
    let lists = (0..rows).map(list);
    Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))
}

/// A column for each way in which values and lists are stored. No list has a null item.
fn columns(rows: usize) -> Vec<(ColumnType, ArrayRef)> {
    let rng = &mut StdRng::seed_from_u64(11);
    let draws = Vec::from_iter((0..rows).map(|row| (row % 9 != 4).then(|| rng.random::<i64>())));
    let each = || draws.iter().copied();
    let rising = |step: i64| (0..rows as i64).map(move |row| row * step + row % 3 - 500);
    let text = |write: fn(i64) -> String| StringArray::from_iter(each().map(|n| n.map(write)));
    let jagged = (0..rows as i64).map(|row| (row % 11 > 0).then(|| (0..row % 5).map(Some)));
    let others: [(&str, ArrayRef); 17] = [
        (
            "bool",
            Arc::new(BooleanArray::from_iter(each().map(|n| Some(n? > 0)))),
        ),
        (
            "int32",
            Arc::new(Int32Array::from_iter(each().map(|n| Some(n? as i32)))),
        ),
        (
            "int32",
            Arc::new(Int32Array::from_iter_values(rising(7).map(|n| n as i32))),
        ),
        ("int32", Arc::new(Int32Array::from(vec![None; rows]))),
        (
            "int64",
            Arc::new(Int64Array::from_iter_values(rising(1 << 40))),
        ),
        ("int64", Arc::new(Int64Array::from(vec![-3; rows]))),
        (
            "float32",
            Arc::new(Float32Array::from_iter(each().map(|n| Some(n? as f32)))),
        ),
        (
            "float64",
            Arc::new(Float64Array::from_iter(each().map(|n| Some(n? as f64)))),
        ),
        ("string", Arc::new(text(|n| format!("{n:016x}")))),
        ("string", Arc::new(text(|n| format!("id-{:02}", n & 63)))),
        ("string", Arc::new(text(|_| String::new()))),
        (
            "list<int64>",
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(jagged)),
        ),
        ("list<int64>", scattered_repeats(rows)),
        ("list<int64>", wide_lists(rows, |_| Some(12))),
        ("list<int64>", wide_lists(rows, |row| Some([2, 4][row % 2]))),
        (
            "list<int64>",
            wide_lists(rows, |row| {
                [None, Some(0), Some(1), Some(1), Some(1)][row % 5]
            }),
        ),
        ("list<int64>", wide_lists(rows, |_| Some(1))),
    ];
    let has_no_null_item = |(_, array): &(ColumnType, ArrayRef)| {
        (array.as_list_opt::<i32>()).is_none_or(|lists| lists.values().null_count() == 0)
    };
    let usual = cases(rows).into_iter().map(|(ty, array, _)| (ty, array));
    let others = others.map(|(ty, array)| (ty.parse().unwrap(), array));
    let repeated = (0..rows).map(|row| Some((0..row as i64 / 50 % 4 * 9).map(Some)));
    let repeated = ListArray::from_iter_primitive::<Int64Type, _, _>(repeated);
    (usual.filter(has_no_null_item).chain(others))
        .chain([("list<int64>".parse().unwrap(), Arc::new(repeated) as _)])
        .collect()
}

fn packed(array: &ArrayRef, ty: ColumnType, format: Format) -> PackedColumn {
    let read = compressed(array, ty, format).open(|pages| read_column(pages, array.len(), ty));
    let (column, census) = read.unwrap().unwrap();
    let items = rows_of(array).concat().len();
    let counts = (array.len(), array.null_count(), items);
    assert_eq!((census.rows, census.nulls, census.items), counts, "{ty}");
    column
}

#[test]
fn any_of_a_packed_columns_rows_have_their_values() {
    let rng = &mut StdRng::seed_from_u64(12);
    for (ty, array) in columns(600) {
        let expected = rows_of(&array);
        for format in [Format::FIRST, Format::SPANNING] {
            let column = packed(&array, ty, format);
            assert_eq!(unpacked(&column), expected, "{ty} {format}");
            let mut places = Vec::from_iter(0..600);
            places.shuffle(rng);
            let runs = [vec![], vec![3..9, 9..590], vec![1..66, 130..131, 300..600]];
            let shuffled = [20, 550].map(|count| Picks::Places(places[..count].to_vec()));
            for picks in runs.map(Picks::of_runs).into_iter().chain(shuffled) {
                let rows = match &picks {
                    Picks::Runs(runs) => Vec::from_iter(runs.iter().cloned().flatten()),
                    Picks::Places(places) => places.iter().map(|&row| row as usize).collect(),
                };
                let wanted = Vec::from_iter(rows.iter().map(|&row| expected[row].clone()));
                assert_eq!(unpacked(&column.take(&picks)), wanted, "{ty} {picks:?}");
            }
        }
    }
}

#[test]
fn a_few_rows_do_not_bring_the_whole_dictionary() {
    for (ty, array) in columns(4000) {
        let column = packed(&array, ty, Format::SPANNING);
        let few = column.take(&Picks::of_runs([1000..1020, 2000..2020]));
        assert!(few.byte_size() <= 200 + 16 * few.items(), "{ty}");
    }
}

#[test]
fn a_long_list_is_kept_once_even_if_its_page_repeats_it() {
    let (ty, array) = ("list<int64>".parse().unwrap(), scattered_repeats(600));
    let column = packed(&array, ty, Format::FIRST);
    assert!(column.items() < rows_of(&array).concat().len() / 2);
    let column = packed(&wide_lists(600, |_| Some(12)), ty, Format::SPANNING);
    assert!(column.keys().is_none() && column.items() < 12 * 500);
}

#[test]
fn a_list_with_a_null_item_must_be_decoded() {
    let (ty, array) = repeated_lists().next().unwrap();
    for format in [Format::FIRST, Format::SPANNING] {
        let read = compressed(&array, ty, format).open(|pages| read_column(pages, 600, ty));
        assert_eq!(read, Ok(None));
    }
}

#[test]
fn a_changed_page_is_refused_or_gives_a_column_whose_indices_are_in_bounds() {
    let (mut rng, mut refused) = (StdRng::seed_from_u64(13), 0);
    for (ty, array) in columns(200) {
        for round in 0..100 {
            let mut chunk = compressed(&array, ty, Format::SPANNING);
            damage(&mut chunk, round, &mut rng);
            match chunk.open(|pages| read_column(pages, 200, ty)) {
                Ok(Some((column, _))) => assert_eq!(unpacked(&column).len(), 200),
                Ok(None) => {}
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 200, "{refused}");
}
