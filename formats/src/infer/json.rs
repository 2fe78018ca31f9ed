//! Samples JSON. A nested field is a column with a dotted name.

use super::form::Reading;
use super::sample::Sample;
use crate::DecodeError;
use crate::fault::Fault;
use crate::json::{Framing, Scanner};
use crate::value::{Cell, number};
use crate::window::Window;

/// A field with a longer name gets no column. It is reported as unknown when loaded.
const MAX_NAME_BYTES: usize = 1024;
/// An object with more names than this, of which each row has few, is a map.
const MOST_SPARSE_MEMBERS: u64 = 256;

struct Walk<'a> {
    sample: &'a mut Sample,
    reading: Reading,
}

/// Why a walk ended early.
enum Stop {
    Row,
    File(DecodeError),
}

impl From<Box<Fault>> for Stop {
    fn from(_: Box<Fault>) -> Self {
        Self::Row
    }
}

impl Sample {
    pub(super) fn see_json(
        &mut self,
        mut window: Window,
        part: &str,
        bytes: usize,
    ) -> Result<(), DecodeError> {
        let mut framing = Framing::of(window.ahead()?);
        let mut walk = Walk {
            reading: Reading::new(&self.options, ",", "line", part),
            sample: self,
        };
        let (mut read, mut more) = (0, true);
        while more && read < bytes {
            let mut outcome = Ok(());
            more = framing.next_row(&mut window, |text, line| {
                let text = text.unwrap_or_default();
                read += text.len();
                // A row that will be rejected says nothing about the columns.
                if text.starts_with(b"{") && Scanner::new(text).skip(0, &mut Vec::new()).is_ok() {
                    walk.reading.number = line;
                    walk.sample.rows += 1;
                    outcome = walk.object(&mut Scanner::new(text), None, 0);
                }
            })?;
            if let Err(Stop::File(error)) = outcome {
                return Err(error);
            }
        }
        Ok(())
    }
}

impl Walk<'_> {
    /// `lists` is how many lists the object lies within. Its syntax and depth are already checked.
    fn object(
        &mut self,
        scanner: &mut Scanner,
        own: Option<&str>,
        lists: usize,
    ) -> Result<(), Stop> {
        let prefix = own.map(|name| format!("{name}.")).unwrap_or_default();
        let mut more = scanner.open(b'}', 0)?;
        while more {
            let key = String::from_utf8_lossy(scanner.key(&mut Vec::new())?).into_owned();
            let name = format!("{prefix}{key}");
            let may_be_entry = lists == 0 && !matches!(scanner.peek(), b'{' | b'[');
            if name.len() > MAX_NAME_BYTES {
                scanner.skip(0, &mut Vec::new())?;
            } else if own.is_some_and(|own| may_be_entry && self.is_entry(own, &key, &name)) {
                let keys = self.place_of(&format!("{prefix}key"))?;
                let keys = &mut self.sample.columns[keys].evidence;
                keys.is_list = true;
                // A key has quotes whatever it is, so they tell nothing.
                keys.see_item(Cell::Text(key.as_bytes()), false, &self.reading);
                self.value(scanner, &format!("{prefix}value"), 1)?;
            } else {
                self.value(scanner, &name, lists)?;
            }
            more = scanner.has_more(b'}')?;
        }
        Ok(())
    }

    /// Counts a member of the object `own`, and says whether the object is a map.
    fn is_entry(&mut self, own: &str, key: &str, name: &str) -> bool {
        let columns = &mut self.sample.columns;
        let is_new = !columns.contains_key(name);
        let objects = columns[own].objects.get_or_insert_default();
        if objects.are_maps {
            return true;
        }
        objects.members += 1;
        objects.names += u64::from(is_new);
        let is_id = objects.members == 1 && !key.is_empty() && number::are_digits(key);
        let are_sparse = objects.names > MOST_SPARSE_MEMBERS
            && 10 * objects.members < objects.names * objects.count;
        objects.are_maps = is_id || are_sparse;
        if are_sparse {
            let is_member = |name: &str| {
                let key = name
                    .strip_prefix(own)
                    .and_then(|rest| rest.strip_prefix('.'));
                key.is_some_and(|key| !key.contains('.'))
            };
            columns.retain(|name, column| {
                !is_member(name) || column.objects.is_some() || column.evidence.is_list
            });
            self.sample.last_header.clear();
        }
        is_id || are_sparse
    }

    fn value(&mut self, scanner: &mut Scanner, name: &str, lists: usize) -> Result<(), Stop> {
        let place = self.place_of(name)?;
        let column = &mut self.sample.columns[place];
        let depth = lists + usize::from(scanner.peek() == b'[');
        column.evidence.is_list |= depth > 0;
        column.evidence.declare(None);
        if depth > 1 {
            column.refusal = Some("it holds lists of lists".into());
        }
        match scanner.peek() {
            b'{' => {
                column.objects.get_or_insert_default().count += 1;
                self.object(scanner, Some(name), lists)?;
            }
            b'[' => {
                let (mut more, mut length) = (scanner.open(b']', 0)?, 0);
                while more {
                    self.value(scanner, name, depth)?;
                    (more, length) = (scanner.has_more(b']')?, length + 1);
                }
                self.sample.columns[name].evidence.end_list(length);
            }
            _ => {
                let mut scratch = Vec::new();
                let cell = scanner.scalar(&mut scratch)?;
                let is_quoted = matches!(cell, Cell::Text(_));
                match lists {
                    0 => column.evidence.see(cell, is_quoted, &self.reading),
                    _ => column.evidence.see_item(cell, is_quoted, &self.reading),
                }
            }
        }
        Ok(())
    }

    fn place_of(&mut self, name: &str) -> Result<usize, Stop> {
        self.sample.place_of(name).map_err(Stop::File)
    }
}
