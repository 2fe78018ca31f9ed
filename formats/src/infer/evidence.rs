//! What a column has shown, read both as single values and as lists. Every format feeds this.

use super::column::{DraftedColumn, Meaning};
use super::form::{Form, Reading, Value};
use super::hints::{Hint, names_a_list, names_a_list_of_ids, names_a_vector};
use super::tally::{Example, Tally};
use super::verdict::{Case, Verdict};
use crate::TimeFormat;
use crate::types::{ColumnType, ValueType};
use crate::value::{self, Cell, Misfit, list};

/// What `import` splits a list of numbers at, unasked.
const BARE_SEPARATORS: [char; 3] = [';', ',', ' '];
/// What JSON, Python, DuckDB, Java and Spark put between a key and its value.
const MEMBER_SIGNS: [&str; 5] = ["\":", "':", ": ", "=", " -> "];
/// After this many words, a column is not split any more in search of lists of numbers.
const WORDS_TRIED: u64 = 1_000;

#[derive(Default)]
pub(super) struct Evidence {
    pub(super) singles: Tally,
    items: Tally,
    /// `Some(None)` if the parts of the sample do not agree, or one is untyped.
    declared: Option<Option<ValueType>>,
    /// Overrides what the name suggests.
    pub(super) hint: Option<Hint>,
    /// The type that follows its name in a header, such as `token`.
    pub(super) header_type: Option<String>,
    /// Whether the file's own structure or header says that it holds lists.
    pub(super) is_list: bool,
    pub(super) is_partition: bool,
    /// The fewest and the most items of a list that has any.
    lengths: Option<(usize, usize)>,
    /// Cells in a notation for lists, or with a separator that serves no other purpose.
    marked: Cells,
    /// Whether one of them is surely a list, as `[deleted]` or `{a-guid}` is not.
    has_sure_list: bool,
    /// Whether such a one has a notation for lists, and not only a separator.
    has_written_list: bool,
    /// Those of them that `import` would reject as lists.
    broken: Cells,
    /// Other cells with one of [`BARE_SEPARATORS`].
    separated: Cells,
}

/// How many cells are of some kind, and the first of them.
#[derive(Default)]
struct Cells {
    count: u64,
    first: Option<Example>,
}

impl Cells {
    fn add(&mut self, text: &str, reading: &Reading) {
        self.count += 1;
        (self.first).get_or_insert_with(|| Example::new(text, reading));
    }
}

impl Evidence {
    /// Notes the type that one more part gives the column, if it gives any.
    pub(super) fn declare(&mut self, ty: Option<ValueType>) {
        let wider = |a, b| {
            let widens = |a, b| a == b || ColumnType::Single(a).widens_to(ColumnType::Single(b));
            (widens(a, b).then_some(b)).or(widens(b, a).then_some(a))
        };
        self.declared = Some(match self.declared {
            None => ty,
            Some(earlier) => earlier.zip(ty).and_then(|(a, b)| wider(a, b)),
        });
    }

    pub(super) fn declared(&self) -> Option<ValueType> {
        self.declared.flatten()
    }

    /// Sees a whole cell. `is_quoted` says that its format marks it as a string.
    pub(super) fn see(&mut self, cell: Cell, is_quoted: bool, reading: &Reading) {
        let Some(value) = Value::of(cell, reading) else {
            return;
        };
        self.singles.add(&value, is_quoted, reading);
        let text = match cell {
            Cell::Text(text) if reading.splits_strings => value::trim(text),
            _ => "",
        };
        let separator = reading.spelling.list_separator.as_deref();
        let is_marked = list::is_written_as_list(text) || text.contains(separator.unwrap_or("|"));
        let is_separated = !is_marked && value.form != Form::Time && text.contains(BARE_SEPARATORS);
        if is_marked {
            self.see_marked(text, reading);
        } else if is_separated {
            self.separated.add(text, reading);
        }
        let is_prose = self.items.count(&[Form::Word, Form::Code]) > WORDS_TRIED;
        if (is_marked || is_separated) && !is_prose {
            // A list in one cell is a string whatever its items are. Only a header can say.
            let (is_quoted, mut length) = (is_quoted && self.header_type.is_some(), 0);
            // A failure is counted among `broken`.
            let _ = list::split(text.as_bytes(), separator, false, |item| {
                length += 1;
                self.see_item(item, is_quoted, reading);
                Ok(())
            });
            self.end_list(length);
        } else {
            self.items.add(&value, is_quoted, reading);
            self.end_list(1);
        }
    }

    fn see_marked(&mut self, text: &str, reading: &Reading) {
        let separator = reading.spelling.list_separator.as_deref();
        let (mut length, mut filled) = (0, 0);
        let split = list::split(text.as_bytes(), separator, true, |item| {
            length += 1;
            filled += usize::from(!matches!(item, Cell::Text([])));
            Ok(())
        });
        self.marked.add(text, reading);
        let is_object =
            text.starts_with('{') && MEMBER_SIGNS.iter().any(|sign| text.contains(sign));
        let is_sure = match split {
            _ if is_object => return self.broken.add(text, reading),
            Ok(()) => length == 0 || filled > 1 || text.contains(['\'', '"']),
            Err(Misfit::Abridged) => true,
            Err(_) => return self.broken.add(text, reading),
        };
        self.has_sure_list |= is_sure;
        self.has_written_list |= is_sure && list::is_written_as_list(text);
    }

    pub(super) fn see_item(&mut self, item: Cell, is_quoted: bool, reading: &Reading) {
        if let Some(value) = Value::of(item, reading) {
            self.items.add(&value, is_quoted, reading);
        }
    }

    pub(super) fn end_list(&mut self, length: usize) {
        if length > 0 {
            let (fewest, most) = self.lengths.unwrap_or((length, length));
            self.lengths = Some((fewest.min(length), most.max(length)));
        }
    }

    pub(super) fn has_values(&self) -> bool {
        self.singles.values + self.items.values > 0
    }

    pub(super) fn has_bare_integers(&self) -> bool {
        self.singles.has_bare && self.singles.has(Form::Integer) && !self.is_partition
    }

    pub(super) fn draft(
        &self,
        name: &str,
        time_format: Option<&TimeFormat>,
        quotes_tell: bool,
    ) -> DraftedColumn {
        let named = Hint::of(name);
        let hint = self.hint.unwrap_or(named);
        let case = |tally, hint, are_items| Case {
            tally,
            hint,
            declared: self.declared(),
            time_format,
            quotes_tell,
            is_hinted_by_name: hint == named,
            has_typed_header: self.header_type.is_some(),
            is_strict: self.is_partition,
            are_items,
        };
        let item_hint = match hint {
            Hint::None if names_a_list_of_ids(name) && !self.items.has(Form::Fraction) => {
                Hint::Category
            }
            Hint::RowNumber => Hint::None,
            hint => hint,
        };
        let items = case(&self.items, item_hint, true).verdict();
        let (ty, verdict) = match self.are_lists(name, hint, items.ty) {
            true => (ColumnType::List(items.ty), self.of_lists(name, items)),
            false => {
                let singles = self.of_singles(name, case(&self.singles, hint, false).verdict());
                (ColumnType::Single(singles.ty), singles)
            }
        };
        let is_integer = verdict.ty == ValueType::Int64;
        DraftedColumn {
            name: name.into(),
            ty,
            meaning: match verdict.meaning {
                // Nobody partitions by a quantity.
                Meaning::Count | Meaning::Measure if self.is_partition && is_integer => Meaning::Id,
                meaning => meaning,
            },
            evidence: match &self.header_type {
                Some(ty) => format!("the header says {ty}; {}", verdict.evidence),
                None if self.is_partition => format!("a partition; {}", verdict.evidence),
                None => verdict.evidence,
            },
            note: verdict.note.map(|note| format!("column {name:?} {note}")),
            is_partition: self.is_partition,
        }
    }

    /// Over a tenth, so that a `|` in a few titles does not make the titles lists.
    fn are_common(&self, cells: &Cells) -> bool {
        10 * cells.count > self.singles.values
    }

    fn are_lists(&self, name: &str, hint: Hint, item: ValueType) -> bool {
        let (marked, broken) = (self.marked.count, self.broken.count);
        let are_numbers = item != ValueType::String && self.items.numbers.is_some();
        let has_text = self.singles.count(&[Form::Code]) > 0;
        if self.is_list || self.is_partition {
            self.is_list
        } else if broken > 0 && 50 * broken > marked && (broken > 1 || marked < 3) {
            false
        } else if marked > 0 && (are_numbers || names_a_list(name)) && !hint.is_number() {
            are_numbers || self.has_sure_list
        } else if self.are_common(&self.marked) {
            self.has_written_list || are_numbers || (self.has_sure_list && hint != Hint::Text)
        } else if names_a_list(name) {
            are_numbers && self.separated.count > 0
        } else {
            // `1,234` alone could be a number, and `555 123 4567` an id.
            let may_be_lists = has_text && !matches!(hint, Hint::Id | Hint::Text);
            are_numbers && may_be_lists && self.are_common(&self.separated)
        }
    }

    /// The length that all the lists have, if their items are floats or their name says vector.
    fn vector_length(&self, name: &str) -> Option<usize> {
        let (fewest, most) = self.lengths?;
        let are_floats =
            self.items.has(Form::Fraction) || self.header_type.as_deref() == Some("float_seq");
        (fewest == most && most > 1 && (are_floats || names_a_vector(name))).then_some(most)
    }

    fn of_lists(&self, name: &str, items: Verdict) -> Verdict {
        // A map's values line up with its keys, which may differ from row to row.
        let vector_length = self
            .vector_length(name)
            .filter(|_| !name.ends_with(".value"));
        let meaning = match (items.meaning, vector_length) {
            (Meaning::Id, _) => Meaning::Id,
            (Meaning::Measure | Meaning::Count, Some(length)) => Meaning::Vector(length),
            _ => Meaning::Unclear,
        };
        let lists = match self.lengths {
            Some((fewest, most)) if fewest == most => format!("lists of {most}"),
            Some((_, most)) => format!("lists of up to {most}"),
            None => "lists".into(),
        };
        Verdict {
            meaning,
            evidence: format!("{lists}: {}", items.evidence),
            ..items
        }
    }

    /// Says why a string column that looks like lists is none.
    fn of_singles(&self, name: &str, singles: Verdict) -> Verdict {
        if singles.ty != ValueType::String || singles.note.is_some() {
            return singles;
        }
        let unclear = |evidence| Verdict::new(ValueType::String, Meaning::Unclear, evidence);
        if let Some(cell) = &self.broken.first
            && self.are_common(&self.marked)
        {
            return unclear(format!("nested or broken lists: {cell}")).noting(format!(
                "is a string because {cell}, which is not a flat list; export it as JSON Lines or \
                 Parquet to have its parts as columns"
            ));
        }
        let separated = self.separated.first.as_ref();
        if let Some(cell) = separated.filter(|_| self.are_common(&self.separated))
            && let Some(separator) = BARE_SEPARATORS.into_iter().find(|&c| cell.text.contains(c))
            && (names_a_list(name) || self.items.count(&[Form::Code]) == self.items.values)
        {
            return unclear(format!("lists, perhaps: {cell}")).noting(format!(
                "is a string, though {cell}; if that is a list, pass --list-separator \
                 '{separator}', here and to `import`"
            ));
        }
        singles
    }
}
