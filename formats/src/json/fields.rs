//! The tree of field names met so far, each resolved to its column once.
//!
//! Producers write their fields in the same order row after row. So each field remembers which
//! came next, and a name is usually recognised by one comparison, with no hashing.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{DataType, Schema};
use foldhash::HashMap;

use super::scan::{Scanned, Scanner};
use crate::MAX_COLUMNS;
use crate::fault::{Cause, Fault};
use crate::names::Names;

/// Stands for the row itself.
pub(super) const ROOT: usize = 0;
/// Stands for every unknown field that there is no room to remember.
const OTHERS: usize = 1;
const MAX_UNKNOWN_FIELDS: usize = 1_000;
const MAX_UNKNOWN_NAME_BYTES: usize = 256;
/// Each way to capitalise a column's name is a field of its own, so their number needs a limit.
const MAX_FIELDS: usize = 4 * MAX_COLUMNS;

#[derive(Default)]
pub(super) struct Field {
    /// `"name":`, if the name needs no escapes.
    token: Option<Box<[u8]>>,
    /// The dotted name.
    pub(super) path: String,
    pub(super) column: Option<usize>,
    /// The columns whose names start with this field's and a dot.
    pub(super) inner_columns: Arc<[usize]>,
    /// If the table reads it as a map: the list of its keys, then the lists of its values.
    pub(super) map_columns: Option<Arc<[usize]>>,
    pub(super) unknown_values: u64,
    children: HashMap<Box<[u8]>, usize>,
    first_child: usize,
    next_sibling: usize,
}

impl Field {
    pub(super) fn fills_any(&self, columns: &[usize]) -> bool {
        let mut own = self.column.iter().chain(self.inner_columns.iter());
        own.any(|column| columns.contains(column))
    }
}

pub(super) struct Fields {
    names: Names,
    is_list: Vec<bool>,
    /// For each lower-case prefix that a dot follows, the columns whose names start with it.
    by_prefix: HashMap<String, Arc<[usize]>>,
    pub(super) all: Vec<Field>,
    unknown: usize,
}

impl Fields {
    pub(super) fn new(schema: &Schema) -> Self {
        let mut by_prefix = HashMap::<_, Vec<_>>::default();
        for (column, field) in schema.fields().iter().enumerate() {
            let name = field.name().to_lowercase();
            for (dot, _) in name.match_indices('.') {
                by_prefix
                    .entry(name[..dot].to_owned())
                    .or_default()
                    .push(column);
            }
        }
        let others = Field {
            path: "(other fields)".into(),
            ..Field::default()
        };
        Self {
            names: Names::of(schema),
            is_list: (schema.fields().iter())
                .map(|field| matches!(field.data_type(), DataType::List(_)))
                .collect(),
            by_prefix: by_prefix
                .into_iter()
                .map(|(prefix, columns)| (prefix, columns.into()))
                .collect(),
            all: vec![Field::default(), others],
            unknown: 0,
        }
    }

    /// Takes the name of a member of `parent`. `previous` is the member before it, if any.
    #[inline(always)]
    pub(super) fn take_name(
        &mut self,
        scanner: &mut Scanner,
        parent: usize,
        previous: Option<usize>,
    ) -> Scanned<usize> {
        let likely = match previous {
            Some(previous) => self.all[previous].next_sibling,
            None => self.all[parent].first_child,
        };
        match &self.all[likely].token {
            Some(token) if scanner.take_exactly(token) => Ok(likely),
            _ => self.take_unexpected_name(scanner, parent, previous),
        }
    }

    #[inline(never)]
    fn take_unexpected_name(
        &mut self,
        scanner: &mut Scanner,
        parent: usize,
        previous: Option<usize>,
    ) -> Scanned<usize> {
        let mut scratch = Vec::new();
        let name = scanner.key(&mut scratch)?;
        let field = match self.all[parent].children.get(name) {
            Some(&field) => field,
            None => self.add(parent, name)?,
        };
        match previous {
            // `OTHERS` stands for fields of any parent, so it cannot predict which field comes
            // next.
            Some(OTHERS) => {}
            Some(previous) => self.all[previous].next_sibling = field,
            None => self.all[parent].first_child = field,
        }
        Ok(field)
    }

    /// The member of `parent` with this name, if any column is or lies within it. A map's other
    /// keys are not remembered, as there may be no end of them.
    pub(super) fn known_child(&mut self, parent: usize, name: &[u8]) -> Scanned<Option<usize>> {
        let field = match self.all[parent].children.get(name) {
            Some(&field) => field,
            None if self
                .columns_under(&self.path(parent, name))
                .next()
                .is_none() =>
            {
                return Ok(None);
            }
            None => self.add(parent, name)?,
        };
        let Field {
            column,
            inner_columns,
            ..
        } = &self.all[field];
        Ok((column.is_some() || !inner_columns.is_empty()).then_some(field))
    }

    fn path(&self, parent: usize, name: &[u8]) -> String {
        let name = String::from_utf8_lossy(name);
        match parent {
            ROOT => name.into_owned(),
            _ => format!("{}.{name}", self.all[parent].path),
        }
    }

    /// The column of this dotted name, and those whose names go on from it.
    fn columns_under(&self, path: &str) -> impl Iterator<Item = usize> {
        let inner = self.by_prefix.get(&path.to_lowercase());
        (self.names.find(path).into_iter())
            .chain(inner.into_iter().flat_map(|all| all.iter().copied()))
    }

    fn map_columns(&self, path: &str) -> Option<Arc<[usize]>> {
        let is_list = |column: &usize| self.is_list[*column];
        let keys = self.names.find(&format!("{path}.key")).filter(is_list)?;
        let values = format!("{path}.value");
        Some(
            [keys]
                .into_iter()
                .chain(self.columns_under(&values).filter(is_list))
                .collect(),
        )
    }

    fn add(&mut self, parent: usize, name: &[u8]) -> Scanned<usize> {
        let path = self.path(parent, name);
        let column = self
            .names
            .find(&path)
            .filter(|_| path.trim().len() == path.len());
        let inner_columns = self
            .by_prefix
            .get(&path.to_lowercase())
            .cloned()
            .unwrap_or_default();
        if column.is_none() && inner_columns.is_empty() {
            if self.unknown == MAX_UNKNOWN_FIELDS || path.len() > MAX_UNKNOWN_NAME_BYTES {
                return Ok(OTHERS);
            }
            self.unknown += 1;
        } else if self.all.len() >= MAX_FIELDS {
            return Err(Fault::of_row(Cause::TooManySpellings));
        }
        let is_plain = !name.iter().any(|byte| matches!(byte, b'"' | b'\\'));
        let field = self.all.len();
        self.all.push(Field {
            token: is_plain.then(|| [b"\"", name, b"\":"].concat().into()),
            map_columns: self.map_columns(&path),
            path,
            column,
            inner_columns,
            ..Field::default()
        });
        self.all[parent].children.insert(name.into(), field);
        Ok(field)
    }

    /// The fields that matched no column since the last call, with their counts.
    pub(super) fn take_unknown(&mut self) -> BTreeMap<String, u64> {
        let mut unknown = BTreeMap::new();
        for field in self.all.iter_mut().filter(|field| field.unknown_values > 0) {
            *unknown.entry(field.path.clone()).or_default() +=
                std::mem::take(&mut field.unknown_values);
        }
        unknown
    }
}
