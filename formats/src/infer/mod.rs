//! Proposes columns that will take all of a sample's rows.

mod evidence;

use std::io::Read;

use crate::error::TooLarge;
use crate::fault::Fault;
use crate::types::{ColumnType, ValueType};
use arrow_schema::{DataType, Fields};
use indexmap::IndexMap;

use crate::arrow::{Family, describe, item_type, leaves};
use crate::delimited::Unlabelled;
use crate::json::{self, Framing, Scanner};
use crate::window::Window;
use crate::{DecodeError, MAX_COLUMNS, Options};
use evidence::{Evidence, Reading};

/// How much of a long sample is read.
const SAMPLE_BYTES: usize = 32 << 20;
/// A JSON field with a longer name gets no column. It is reported as unknown when loaded.
const MAX_NAME_BYTES: usize = 1024;

/// A table for a sample.
#[derive(Debug, Default)]
pub struct Inferred {
    pub columns: Vec<(String, ColumnType)>,
    /// The sample's columns that no table can hold, each with the reason.
    pub left_out: Vec<(String, String)>,
    /// Whether the columns' names are made up, since the sample has no header.
    pub names_made_up: bool,
}

/// Proposes columns for JSON or delimited text. `source` must already be decompressed.
pub fn infer_text(
    source: Box<dyn Read + Send>,
    options: &Options,
) -> Result<Inferred, DecodeError> {
    let mut window = Window::new(source, options.encoding.as_deref())?;
    if json::is_json(window.ahead()?) {
        infer_json(window, options)
    } else {
        infer_delimited(window, options)
    }
}

fn infer_delimited(mut window: Window, options: &Options) -> Result<Inferred, DecodeError> {
    let table = Unlabelled::open(&mut window, options)?;
    let reading = Reading::new(options, &table.delimiter);
    let mut evidence: Vec<_> = (0..table.width).map(|_| Evidence::default()).collect();
    let mut read = 0;
    while read < SAMPLE_BYTES
        && let Some(length) = table.next_record(&mut window, |place, cell| {
            evidence[place].see_text(cell, &reading)
        })?
    {
        read += length;
    }
    let names_made_up = table.names.is_none();
    let names = table
        .names
        .unwrap_or_else(|| (1..=table.width).map(|n| format!("column_{n}")).collect());
    let typed = names.into_iter().zip(evidence).map(|(name, evidence)| {
        let ty = evidence.column_type(&name);
        (name, ty)
    });
    Ok(Inferred {
        columns: typed.collect(),
        left_out: Vec::new(),
        names_made_up,
    })
}

/// What a dotted name has held.
#[derive(Default)]
struct JsonField {
    evidence: Evidence,
    holds_objects: bool,
    holds_lists_of_lists: bool,
}

struct JsonWalk {
    fields: IndexMap<String, JsonField>,
    reading: Reading,
}

fn infer_json(mut window: Window, options: &Options) -> Result<Inferred, DecodeError> {
    let mut framing = Framing::of(window.ahead()?);
    let mut walk = JsonWalk {
        fields: IndexMap::new(),
        reading: Reading::new(options, ","),
    };
    let (mut read, mut more) = (0, true);
    while more && read < SAMPLE_BYTES {
        more = framing.next_row(&mut window, |text, _| {
            let text = text.unwrap_or_default();
            read += text.len();
            // A row that will be rejected says nothing about the columns.
            if text.starts_with(b"{") && Scanner::new(text).skip(0, &mut Vec::new()).is_ok() {
                walk.object(&mut Scanner::new(text), "", 0).ok();
            }
        })?;
        if walk.fields.len() > MAX_COLUMNS {
            return Err(TooLarge::Columns {
                count: walk.fields.len(),
            }
            .into());
        }
    }
    let mut inferred = Inferred::default();
    for (name, field) in walk.fields {
        match (field.holds_objects, field.evidence.has_values()) {
            (true, false) => {}
            (true, true) => inferred
                .left_out
                .push((name, "it holds both objects and single values".into())),
            _ if field.holds_lists_of_lists => inferred
                .left_out
                .push((name, "it holds lists of lists".into())),
            _ => inferred
                .columns
                .push((name.clone(), field.evidence.column_type(&name))),
        }
    }
    Ok(inferred)
}

impl JsonWalk {
    /// `lists` is how many lists the object lies within. Its syntax and depth are already checked.
    fn object(
        &mut self,
        scanner: &mut Scanner,
        prefix: &str,
        lists: usize,
    ) -> Result<(), Box<Fault>> {
        let mut more = scanner.open(b'}', 0)?;
        while more && self.fields.len() <= MAX_COLUMNS {
            let name = format!(
                "{prefix}{}",
                String::from_utf8_lossy(scanner.key(&mut Vec::new())?)
            );
            match name.len() {
                ..=MAX_NAME_BYTES => self.value(scanner, &name, lists)?,
                _ => scanner.skip(0, &mut Vec::new())?,
            }
            more = scanner.has_more(b'}')?;
        }
        Ok(())
    }

    fn value(&mut self, scanner: &mut Scanner, name: &str, lists: usize) -> Result<(), Box<Fault>> {
        let field = self.fields.entry(name.into()).or_default();
        field.holds_lists_of_lists |= lists > 1;
        if lists > 0 || scanner.peek() == b'[' {
            field.evidence.see_json_list();
        }
        match scanner.peek() {
            b'{' => {
                field.holds_objects = true;
                self.object(scanner, &format!("{name}."), lists)?;
            }
            b'[' => {
                field.holds_lists_of_lists |= lists > 0;
                let mut more = scanner.open(b']', 0)?;
                while more {
                    self.value(scanner, name, lists + 1)?;
                    more = scanner.has_more(b']')?;
                }
            }
            _ => field
                .evidence
                .see_json(scanner.scalar(&mut Vec::new())?, &self.reading),
        }
        Ok(())
    }
}

/// Proposes columns for Arrow data, with structs flattened to dotted names.
pub fn infer_arrow(fields: &Fields) -> Result<Inferred, DecodeError> {
    let leaves = leaves(fields);
    if leaves.len() > MAX_COLUMNS {
        return Err(TooLarge::Columns {
            count: leaves.len(),
        }
        .into());
    }
    let mut inferred = Inferred::default();
    for leaf in leaves {
        let ty = match item_type(&leaf.data_type) {
            Some(item) => value_type(item).map(ColumnType::List),
            None => value_type(&leaf.data_type).map(ColumnType::Single),
        };
        match ty {
            Some(ty) => inferred.columns.push((leaf.name, ty)),
            None => {
                let reason = format!("no column type holds {}", describe(&leaf.data_type));
                inferred.left_out.push((leaf.name, reason));
            }
        }
    }
    Ok(inferred)
}

fn value_type(data_type: &DataType) -> Option<ValueType> {
    Some(match (Family::of(data_type)?, data_type) {
        (Family::Bool, _) => ValueType::Bool,
        (Family::Signed, DataType::Int64 | DataType::UInt32) => ValueType::Int64,
        (Family::Signed, _) => ValueType::Int32,
        (Family::Unsigned, _) => ValueType::UInt64,
        (Family::Float, DataType::Float16 | DataType::Float32) => ValueType::Float32,
        (Family::Decimal, DataType::Decimal128(..=18, 0)) => ValueType::Int64,
        (Family::Decimal, DataType::Decimal128(_, 0) | DataType::Decimal256(_, 0)) => {
            ValueType::String
        }
        (Family::Float | Family::Decimal, _) => ValueType::Float64,
        (Family::Time, _) => ValueType::Timestamp,
        (Family::Null | Family::Text | Family::Binary, _) => ValueType::String,
    })
}
