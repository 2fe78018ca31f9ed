//! Reads a map `m`: all of it into the lists `m.key` and `m.value`, or one entry into `m.NAME`.
//!
//! JSON has no maps of its own, so they come in three forms: `{"a": 1}`, Python's
//! `[["a", 1]]`, and BigQuery's `[{"key": "a", "value": 1}]`.

use super::row::Walk;
use super::scan::{Scanned, Scanner};
use crate::arrow::is_one_entry;
use crate::value::Cell;

/// Where an entry's key and value start in the row's text.
type Entry = (usize, usize);

impl Walk<'_> {
    /// The entries of the value ahead, if `field` must be read as a map. It is then passed over.
    pub(super) fn take_entries(&mut self, field: usize, depth: usize) -> Option<Vec<Entry>> {
        let field = &self.fields.all[field];
        let has_single_values =
            || (field.inner_columns.iter()).any(|&c| !self.rows.columns[c].is_list());
        let mut ahead = self.scanner.clone();
        let entries = match ahead.peek() {
            _ if self.element.is_some() || field.column.is_some() => None,
            b'{' if field.map_columns.is_some() => {
                members(&mut ahead, depth).ok().filter(|members| {
                    let names = members
                        .iter()
                        .map(|&(key, _)| self.scanner.raw_string_at(key));
                    !is_one_entry(names)
                })
            }
            b'[' => {
                let mut first = ahead.clone();
                first.at += 1;
                let is_map = match first.peek() {
                    b'[' => field.map_columns.is_some() || has_single_values(),
                    // Otherwise it is a list of objects like any other.
                    _ => has_single_values(),
                };
                is_map.then(|| listed_entries(&mut ahead, depth).ok()?)?
            }
            _ => None,
        }?;
        self.scanner = ahead;
        Some(entries)
    }

    pub(super) fn map(&mut self, field: usize, entries: &[Entry], depth: usize) -> Scanned<()> {
        let (end, mut scratch) = (self.scanner.at, Vec::new());
        let lists = self.fields.all[field]
            .map_columns
            .clone()
            .unwrap_or_default();
        let has_named_columns = self.fields.all[field].inner_columns.len() > lists.len();
        let value_field = self
            .fields
            .known_child(field, b"value")?
            .filter(|_| lists.len() > 1);
        self.known += 1;
        for &column in lists.iter() {
            self.claim(column)?;
        }
        for (count, &(key_at, value_at)) in entries.iter().enumerate() {
            self.scanner.at = key_at;
            let key = self.scanner.scalar(&mut scratch)?;
            if let Some(&keys) = lists.first() {
                (self.rows.columns[keys].push_item(key, &self.rows.spelling))
                    .map_err(|misfit| self.rows.misfit(keys, misfit, &key.show()))?;
            }
            if let (true, Cell::Text(name) | Cell::Number(name)) = (has_named_columns, key)
                && let Some(named) = self.fields.known_child(field, name)?
                && !self.fields.all[named].fills_any(&lists)
            {
                self.scanner.at = value_at;
                self.member(named, depth)?;
            }
            if let Some(values) = value_field {
                (self.scanner.at, self.element) = (value_at, Some(count));
                self.member(values, depth)?;
                self.element = None;
            }
            self.pad(&lists, count + 1)?;
        }
        for &column in lists.iter() {
            self.rows.columns[column].end_list(true);
        }
        self.scanner.at = end;
        Ok(())
    }
}

/// Passes over a value, and returns where it starts.
fn skip(scanner: &mut Scanner, depth: usize) -> Scanned<usize> {
    scanner.peek();
    let start = scanner.at;
    scanner.skip(depth, &mut Vec::new()).map(|()| start)
}

fn members(scanner: &mut Scanner, depth: usize) -> Scanned<Vec<Entry>> {
    let (mut members, mut scratch) = (Vec::new(), Vec::new());
    let mut more = scanner.open(b'}', depth)?;
    while more {
        scanner.peek();
        let key = scanner.at;
        scanner.key(&mut scratch)?;
        members.push((key, skip(scanner, depth + 1)?));
        more = scanner.has_more(b'}')?;
    }
    Ok(members)
}

/// `None` unless each element of the array is a pair, or an object of a key and a value.
fn listed_entries(scanner: &mut Scanner, depth: usize) -> Scanned<Option<Vec<Entry>>> {
    let mut entries = Vec::new();
    let mut more = scanner.open(b']', depth)?;
    while more {
        let entry = match scanner.peek() {
            b'[' if scanner.open(b']', depth + 1)? => {
                let key = skip(scanner, depth + 2)?;
                let value = scanner.has_more(b']')?.then(|| skip(scanner, depth + 2));
                match value.transpose()? {
                    Some(value) if !scanner.has_more(b']')? => Some((key, value)),
                    _ => None,
                }
            }
            b'{' => {
                let members = members(scanner, depth + 1)?;
                let value_of = |name: &[u8]| {
                    let named = members
                        .iter()
                        .find(|&&(key, _)| scanner.raw_string_at(key) == name);
                    named.map(|&(_, value)| value)
                };
                value_of(b"key")
                    .zip(value_of(b"value"))
                    .filter(|_| members.len() == 2)
            }
            _ => None,
        };
        let Some(entry) = entry else {
            return Ok(None);
        };
        entries.push(entry);
        more = scanner.has_more(b']')?;
    }
    Ok(Some(entries))
}
