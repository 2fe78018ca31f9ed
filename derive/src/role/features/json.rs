//! Writes `{"rows": [{column: value}]}`, with each value as `/v1/events` would read it back.
//!
//! Times are RFC 3339. JSON has no numbers for NaN and the infinities, so they are strings.

use std::io::Write;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, UInt64Type,
};
use arrow_array::{Array, ArrayRef};
use headrace_table::{Column, ColumnType, Timestamp, ValueType};
use serde::Serialize;

/// Writes the value in one row of an array.
type Encoder<'a> = Box<dyn FnMut(&mut Vec<u8>, usize) + 'a>;

pub(super) struct JsonRows {
    text: Vec<u8>,
    /// Each column's type, with the text that comes before its value.
    columns: Vec<(ColumnType, Vec<u8>)>,
    rows: usize,
}

impl JsonRows {
    pub fn new(columns: &[Column]) -> Self {
        let columns = columns.iter().enumerate().map(|(at, column)| {
            let mut label = vec![if at == 0 { b'{' } else { b',' }];
            write(&mut label, &column.name);
            label.push(b':');
            (column.ty, label)
        });
        Self {
            text: br#"{"rows":["#.to_vec(),
            columns: columns.collect(),
            rows: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    pub fn add(&mut self, arrays: &[ArrayRef]) {
        let columns = self.columns.iter().zip(arrays);
        let mut columns =
            Vec::from_iter(columns.map(|((ty, label), it)| (label, encoder(it, *ty))));
        for row in 0..arrays.first().map_or(0, |array| array.len()) {
            if self.rows > 0 {
                self.text.push(b',');
            }
            for (label, encode) in &mut columns {
                self.text.extend_from_slice(label);
                encode(&mut self.text, row);
            }
            self.text.push(b'}');
            self.rows += 1;
        }
    }

    /// Adds each of `notes` that is not empty beside `rows`.
    pub fn finish(mut self, notes: &[(&str, &[String])]) -> Vec<u8> {
        self.text.push(b']');
        for (name, items) in notes.iter().filter(|(_, items)| !items.is_empty()) {
            self.text.push(b',');
            write(&mut self.text, name);
            self.text.push(b':');
            write(&mut self.text, items);
        }
        self.text.push(b'}');
        self.text
    }
}

fn write(text: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(text, value).expect("a vector takes any plain value");
}

fn write_float(text: &mut Vec<u8>, value: impl Serialize + Into<f64> + Copy) {
    match value.into() {
        f64::INFINITY => write(text, &"Infinity"),
        f64::NEG_INFINITY => write(text, &"-Infinity"),
        wide if wide.is_nan() => write(text, &"NaN"),
        _ => write(text, &value),
    }
}

fn encoder(array: &ArrayRef, ty: ColumnType) -> Encoder<'_> {
    let mut encode = match ty {
        ColumnType::Single(value) => value_encoder(array, value),
        ColumnType::List(item) => list_encoder(array, item),
    };
    let Some(nulls) = array.nulls() else {
        return encode;
    };
    Box::new(move |text, row| match nulls.is_null(row) {
        true => text.extend_from_slice(b"null"),
        false => encode(text, row),
    })
}

fn value_encoder(array: &ArrayRef, ty: ValueType) -> Encoder<'_> {
    macro_rules! each {
        ($values:expr, |$text:ident, $value:ident| $write:expr) => {{
            let values = $values;
            Box::new(move |$text: &mut Vec<u8>, row| {
                let $value = values.value(row);
                $write
            })
        }};
    }
    match ty {
        ValueType::Bool => each!(array.as_boolean(), |text, it| write(text, &it)),
        ValueType::Int32 => each!(array.as_primitive::<Int32Type>(), |text, it| write(
            text, &it
        )),
        ValueType::Int64 => each!(array.as_primitive::<Int64Type>(), |text, it| write(
            text, &it
        )),
        ValueType::UInt64 => each!(array.as_primitive::<UInt64Type>(), |text, it| write(
            text, &it
        )),
        ValueType::Float32 => each!(array.as_primitive::<Float32Type>(), |text, it| write_float(
            text, it
        )),
        ValueType::Float64 => each!(array.as_primitive::<Float64Type>(), |text, it| write_float(
            text, it
        )),
        ValueType::String => each!(array.as_string::<i32>(), |text, it| write(text, &it)),
        ValueType::Timestamp => each!(
            array.as_primitive::<TimestampMicrosecondType>(),
            |text, it| {
                _ = write!(text, "\"{}\"", Timestamp(it));
            }
        ),
    }
}

/// A request's candidates share their user's history, so a list like the one before it is copied.
fn list_encoder(array: &ArrayRef, item: ValueType) -> Encoder<'_> {
    let lists = array.as_list::<i32>();
    let mut encode_item = encoder(lists.values(), ColumnType::Single(item));
    let mut earlier: Option<(ArrayRef, Range<usize>)> = None;
    Box::new(move |text, row| {
        let list = lists.value(row);
        if let Some((_, place)) = earlier.as_ref().filter(|(earlier, _)| **earlier == *list) {
            return text.extend_from_within(place.clone());
        }
        let (start, first) = (text.len(), lists.value_offsets()[row] as usize);
        text.push(b'[');
        for at in first..first + list.len() {
            if at > first {
                text.push(b',');
            }
            encode_item(text, at);
        }
        text.push(b']');
        earlier = Some((list, start..text.len()));
    })
}
