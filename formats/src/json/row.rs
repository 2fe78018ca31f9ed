//! Parses one JSON object straight into the columns, with no tree in between.
//!
//! A nested field goes to the column of its dotted name. A list of objects becomes one list per
//! field, with a null item wherever an object lacks the field, so that the lists stay aligned.

use std::collections::BTreeMap;

use arrow_schema::Schema;

use super::fields::{Fields, ROOT};
use super::scan::{Scanned, Scanner};
use crate::MAX_ROW_BYTES;
use crate::excerpt::quote;
use crate::fault::{Cause, Fault};
use crate::rows::Rows;
use crate::value::{Cell, Misfit};

pub(crate) struct RowParser {
    fields: Fields,
    scratch: Vec<u8>,
}

impl RowParser {
    pub(crate) fn new(schema: &Schema) -> Self {
        Self {
            fields: Fields::new(schema),
            scratch: Vec::new(),
        }
    }

    /// Gives the columns of `rows` their values from `text`, which must be one object.
    pub(crate) fn parse(&mut self, text: &[u8], rows: &mut Rows) -> Scanned<()> {
        if simdutf8::basic::from_utf8(text).is_err() {
            return Err(Fault::of_row(Cause::NotUtf8));
        }
        let mut walk = Walk {
            scanner: Scanner::new(text),
            fields: &mut self.fields,
            scratch: &mut self.scratch,
            rows,
            element: None,
            known: 0,
            unknown: 0,
            gathered: 0,
            padding: 0,
        };
        if walk.scanner.peek() != b'{' {
            return Err(Fault::of_row(Cause::NotAnObject { text: quote(text) }));
        }
        walk.object(ROOT, 0)?;
        // Lines cut from an array end in a comma.
        walk.scanner.take(b',');
        if !walk.scanner.is_finished() {
            return Err(walk.scanner.expected("the end of the row"));
        }
        let (known, unknown, padding) = (walk.known, walk.unknown, walk.padding);
        if known == 0 && unknown > 0 {
            let table = rows.schema.clone();
            return Err(Fault::of_row(Cause::NoKnownField { table }));
        }
        rows.weigh_padding(padding);
        Ok(())
    }

    pub(crate) fn take_unknown_fields(&mut self) -> BTreeMap<String, u64> {
        self.fields.take_unknown()
    }
}

pub(super) struct Walk<'a> {
    pub(super) scanner: Scanner<'a>,
    pub(super) fields: &'a mut Fields,
    scratch: &'a mut Vec<u8>,
    pub(super) rows: &'a mut Rows,
    /// Within a list of objects, the place of the object being read.
    pub(super) element: Option<usize>,
    /// How many of the row's fields match a column, and how many do not.
    pub(super) known: usize,
    unknown: usize,
    /// How many items the row's lists of objects have made, and how many of those are nulls for
    /// fields that an object lacked.
    gathered: usize,
    padding: usize,
}

impl Walk<'_> {
    fn object(&mut self, parent: usize, depth: usize) -> Scanned<()> {
        let mut previous = None;
        let mut more = self.scanner.open(b'}', depth)?;
        while more {
            let field = self.fields.take_name(&mut self.scanner, parent, previous)?;
            self.member(field, depth)?;
            previous = Some(field);
            more = self.scanner.has_more(b'}')?;
        }
        Ok(())
    }

    /// Reads the value of a member of an object at `depth`.
    #[inline(always)]
    pub(super) fn member(&mut self, field: usize, depth: usize) -> Scanned<()> {
        match (self.fields.all[field].column, self.scanner.peek()) {
            (Some(column), first) if first != b'{' && first != b'[' => self.scalar(column),
            _ => self.nested_or_unknown(field, depth + 1),
        }
    }

    #[inline(always)]
    fn scalar(&mut self, column: usize) -> Scanned<()> {
        self.claim(column)?;
        let cell = self.scanner.scalar(self.scratch)?;
        let target = &mut self.rows.columns[column];
        let pushed = match self.element {
            None => target.push(cell, &self.rows.spelling),
            Some(_) => target.push_item(cell, &self.rows.spelling),
        };
        pushed.map_err(|misfit| self.rows.misfit(column, misfit, &cell.show()))
    }

    /// Checks that the column has no value yet.
    #[inline(always)]
    pub(super) fn claim(&mut self, column: usize) -> Scanned<()> {
        self.known += 1;
        let is_taken = match self.element {
            None => !self.rows.reach(column),
            Some(element) => self.rows.columns[column].open_items() != element,
        };
        if is_taken {
            Err(Fault::of_column(column, Cause::GivenTwice))
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn nested_or_unknown(&mut self, field: usize, depth: usize) -> Scanned<()> {
        let has_inner_columns = !self.fields.all[field].inner_columns.is_empty();
        if has_inner_columns && let Some(entries) = self.take_entries(field, depth) {
            return self.map(field, &entries, depth);
        }
        match (self.fields.all[field].column, self.scanner.peek()) {
            (_, b'{') if has_inner_columns => {
                self.known += 1;
                self.object(field, depth)
            }
            (Some(column), b'[') => self.list(column, depth),
            (Some(column), _) => Err(self.rows.misfit(column, Misfit::WrongKind, "an object")),
            (None, b'[') if has_inner_columns => self.list_of_objects(field, depth),
            (None, b'n') if has_inner_columns => {
                self.known += 1;
                self.scanner.skip(depth, self.scratch)
            }
            (None, _) => {
                self.unknown += 1;
                self.fields.all[field].unknown_values += 1;
                self.scanner.skip(depth, self.scratch)
            }
        }
    }

    fn list(&mut self, column: usize, depth: usize) -> Scanned<()> {
        if !self.rows.columns[column].is_list() {
            return Err(self.rows.misfit(column, Misfit::WrongKind, "a list"));
        }
        self.claim(column)?;
        let mut more = self.scanner.open(b']', depth)?;
        while more || self.element.is_some() {
            if self.element.is_some() || matches!(self.scanner.peek(), b'[' | b'{') {
                return Err(self.rows.misfit(
                    column,
                    Misfit::WrongKind,
                    "a list of lists or objects",
                ));
            }
            let cell = self.scanner.scalar(self.scratch)?;
            self.rows.columns[column]
                .push_item(cell, &self.rows.spelling)
                .map_err(|misfit| self.rows.misfit(column, misfit, &cell.show()))?;
            more = self.scanner.has_more(b']')?;
        }
        self.rows.columns[column].end_list(true);
        Ok(())
    }

    fn list_of_objects(&mut self, field: usize, depth: usize) -> Scanned<()> {
        let columns = self.fields.all[field].inner_columns.clone();
        for &column in columns.iter() {
            if self.element.is_some() {
                return Err(self
                    .rows
                    .misfit(column, Misfit::WrongKind, "a list of lists"));
            } else if !self.rows.columns[column].is_list() {
                return Err(self.rows.misfit(column, Misfit::WrongKind, "a list"));
            }
            self.claim(column)?;
        }
        let mut count = 0;
        let mut more = self.scanner.open(b']', depth)?;
        while more {
            self.element = Some(count);
            if self.scanner.peek() == b'{' {
                self.object(field, depth + 1)?;
            } else if !self.scanner.take_exactly(b"null") {
                return Err(self.scanner.expected("an object"));
            }
            count += 1;
            self.pad(&columns, count)?;
            more = self.scanner.has_more(b']')?;
        }
        self.element = None;
        for &column in columns.iter() {
            self.rows.columns[column].end_list(true);
        }
        Ok(())
    }

    /// Brings each of the open lists to `count` items.
    pub(super) fn pad(&mut self, columns: &[usize], count: usize) -> Scanned<()> {
        self.gathered += columns.len();
        if self.gathered > MAX_ROW_BYTES {
            return Err(Fault::of_row(Cause::TooLong));
        }
        for &column in columns {
            let target = &mut self.rows.columns[column];
            if target.open_items() < count {
                self.padding += 1;
                target
                    .push_item(Cell::Null, &self.rows.spelling)
                    .map_err(|misfit| self.rows.misfit(column, misfit, "null"))?;
            }
        }
        Ok(())
    }
}
