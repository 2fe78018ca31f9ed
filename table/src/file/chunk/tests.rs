//! A column through encoding, compression and back, in each format and form.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, ListArray, StringArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use zstd::zstd_safe::find_frame_compressed_size;

use super::*;
use crate::ColumnType;
use crate::encoding::{Form, decode_column, encode_column};

/// A column's type and values, and the type of its values or items in the compact form.
type Case = (ColumnType, ArrayRef, DataType);

/// `rows` of each kind of column, a tenth of them null.
pub(super) fn cases(rows: usize) -> Vec<Case> {
    let rng = &mut StdRng::seed_from_u64(8);
    let mut ids = |distinct: u32| {
        let mut id = || rng.random_range(0..distinct).wrapping_mul(0x9e37_79b9);
        Vec::from_iter((0..rows).map(|row| (row % 10 != 3).then(&mut id)))
    };
    let numbers = |ids: Vec<Option<u32>>, number: fn(u32) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter(
            ids.into_iter().map(|id| id.map(number)),
        ))
    };
    let strings = |ids: Vec<Option<u32>>, text: fn(u32) -> String| -> ArrayRef {
        Arc::new(StringArray::from_iter(
            ids.into_iter().map(|id| id.map(text)),
        ))
    };
    let keyed = |keys, entries| DataType::Dictionary(Box::new(keys), Box::new(entries));
    use DataType::{Int64, UInt8, UInt16, UInt32, Utf8};
    let singles = [
        ("int64", numbers(ids(u32::MAX), i64::from), UInt32),
        (
            "int64",
            numbers(ids(u32::MAX), |id| i64::from(id >> 9)),
            UInt32,
        ),
        (
            "int64",
            numbers(ids(u32::MAX), |id| i64::from(id as i32)),
            Int64,
        ),
        ("int64", numbers(ids(255), i64::from), keyed(UInt8, UInt32)),
        (
            "int64",
            numbers(ids(256), |id| -i64::from(id)),
            keyed(UInt16, Int64),
        ),
        (
            "string",
            strings(ids(50), |id| format!("{id:08x}")),
            keyed(UInt8, Utf8),
        ),
        (
            "string",
            strings(ids(999), |id| format!("{id:X}é")),
            keyed(UInt16, Utf8),
        ),
    ];
    let mut cases = Vec::new();
    for (name, values, compact) in singles {
        let lengths = (0..rows).map(|row| [0, 3, 1, 0][row % 4]);
        let nulls = NullBuffer::from_iter((0..rows).map(|row| row % 8 != 4));
        let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        let lists = ListArray::new(
            field,
            OffsetBuffer::from_lengths(lengths),
            values.clone(),
            Some(nulls),
        );
        let list_type = format!("list<{name}>").parse().unwrap();
        cases.push((list_type, Arc::new(lists) as ArrayRef, compact.clone()));
        cases.push((name.parse().unwrap(), values, compact));
    }
    cases
}

/// Twelve lists of each kind, each in fifty rows.
pub(super) fn repeated_lists() -> impl Iterator<Item = (ColumnType, ArrayRef)> {
    let rows = arrow_array::UInt32Array::from_iter_values((0..600).map(|row| row / 50));
    let lists = cases(12).into_iter().filter(|(ty, ..)| ty.is_list());
    lists.map(move |(ty, array, _)| (ty, arrow_select::take::take(&array, &rows, None).unwrap()))
}

#[test]
fn only_the_third_format_stores_repeated_lists_once() {
    for (ty, array) in repeated_lists() {
        for format in [Format::FIRST, Format::SPANNING] {
            let has_runs =
                compressed(&array, ty, format).open(|pages| Ok(pages.data.runs.is_some()));
            assert_eq!(has_runs, Ok(format == Format::SPANNING));
        }
    }
}

pub(super) fn compressed(array: &ArrayRef, ty: ColumnType, format: Format) -> CompressedChunk {
    CompressedChunk::new(&encode_column(array, ty, format).unwrap(), format).unwrap()
}

#[test]
fn both_forms_give_the_values_back_and_the_compact_one_is_narrow() {
    for (ty, array, compact) in cases(4000) {
        for format in [Format::FIRST, Format::SPANNING] {
            for form in [Form::Arrow, Form::Compact] {
                let decode =
                    |pages: &Pages<OpenPage>| decode_column(pages, array.len(), ty, ty, form);
                let decoded = compressed(&array, ty, format).open(decode).unwrap();
                decoded.to_data().validate_full().unwrap();
                assert_eq!(
                    &ty.plain(&decoded).unwrap(),
                    &array,
                    "{ty} {format} {form:?}"
                );
                let values = decoded
                    .as_list_opt::<i32>()
                    .map_or(&decoded, |lists| lists.values());
                let is_compact = *values.data_type() == compact;
                match (form, format) {
                    (Form::Arrow, _) => assert_eq!(is_compact, compact == DataType::Int64),
                    (Form::Compact, Format::SPANNING) => {
                        assert!(is_compact, "{}", values.data_type())
                    }
                    _ => {}
                }
            }
        }
    }
}

#[test]
fn a_page_of_the_first_format_is_one_frame_from_the_library() {
    for (ty, array, _) in cases(4000) {
        let CompressedChunk(Pages { dictionary, data }) = compressed(&array, ty, Format::FIRST);
        for page in dictionary.iter().chain([&data]) {
            assert!(!super::super::patterned::is_frame(&page.frames));
            assert_eq!(
                find_frame_compressed_size(&page.frames),
                Ok(page.frames.len())
            );
        }
    }
}

/// Flips one bit of a page or of its count.
pub(super) fn damage(chunk: &mut CompressedChunk, round: usize, rng: &mut StdRng) {
    let Pages { dictionary, data } = &mut chunk.0;
    let page = dictionary
        .as_mut()
        .filter(|_| rng.random_bool(0.3))
        .unwrap_or(data);
    // Most of what gives a page its shape is at its start.
    let at = rng.random_range(
        0..page.frames.len().min(if round.is_multiple_of(2) {
            120
        } else {
            usize::MAX
        }),
    );
    match round % 10 {
        0 => page.header.count ^= 1 << rng.random_range(0..10),
        _ => page.frames[at] ^= 1 << rng.random_range(0..8),
    }
}

#[test]
fn a_changed_page_is_refused_or_gives_a_valid_array() {
    let (mut rng, mut refused) = (StdRng::seed_from_u64(9), 0);
    let plain = cases(200).into_iter().map(|(ty, array, _)| (ty, array));
    for (ty, array) in plain.chain(repeated_lists()) {
        for round in 0..300 {
            let mut chunk = compressed(&array, ty, Format::SPANNING);
            damage(&mut chunk, round, &mut rng);
            let form = [Form::Arrow, Form::Compact][usize::from(rng.random::<bool>())];
            match chunk.open(|pages| decode_column(pages, array.len(), ty, ty, form)) {
                Ok(decoded) => decoded.to_data().validate_full().unwrap(),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 500, "{refused}");
}
