//! Computes the answer to one question, a slice of its rows at a time.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, TimestampMicrosecondArray, new_null_array};
use headrace_formats::{Compression, MAX_REQUEST_BYTES, Room};
use headrace_table::ValueType;

use super::choice::Choice;
use super::question::{Answer, Question, Refusal};
use super::reply::Reply;
use super::request::Request;
use crate::engine::{Kind, Rows};
use crate::role::session::Shared;

const MAX_ANSWER_BYTES: usize = 64 << 20;
/// About how many values are computed at once.
const VALUES_PER_SLICE: usize = 1 << 16;
/// What a string, and a list that a lookup copies, count as. Their sizes are known only afterwards.
const VALUES_PER_STRING: usize = 16;
const VALUES_PER_LIST: usize = 1024;
/// A number as the index gives it, as a plain array, and encoded.
const LIKELY_BYTES_PER_VALUE: usize = 48;
/// The body, and the rows that it decodes to.
const LIKELY_BYTES_PER_BYTE: usize = 4;

/// A question that was admitted.
pub struct Inquiry {
    shared: Arc<Shared>,
    question: Question,
    choice: Choice,
}

impl Inquiry {
    pub(super) fn new(shared: Arc<Shared>, question: Question, choice: Choice) -> Self {
        Self {
            shared,
            question,
            choice,
        }
    }

    /// The memory to set aside before [`answer`](Self::answer), which asks for any more that it needs.
    pub fn likely_bytes(&self) -> usize {
        match Compression::of(&self.question.rows) {
            Compression::None => LIKELY_BYTES_PER_BYTE * self.question.rows.len(),
            _ => MAX_REQUEST_BYTES,
        }
    }

    /// `None` if `room` refused the memory that it turned out to need.
    pub fn answer(&self, room: Room) -> Result<Option<Answer>, Refusal> {
        let mut had_room = true;
        let answer = self.answer_within(&mut |bytes| {
            had_room &= room(bytes);
            had_room
        });
        match had_room {
            true => answer.map(Some),
            false => Ok(None),
        }
    }

    fn answer_within(&self, room: Room) -> Result<Answer, Refusal> {
        let Self {
            shared,
            question,
            choice,
        } = self;
        let entries = choice.sections.iter().map(|(entry, _)| entry);
        let keys = entries.flat_map(|entry| entry.bound.own.key_names());
        let keys = Vec::from_iter(keys.map(String::as_str));
        let time = shared.table.event_time_column();
        let request = Request::decode(question, &choice.schema, &keys, time, room)?;
        let given_times = time.and_then(|name| request.columns.get(name)).cloned();
        let given_times = given_times
            .unwrap_or_else(|| new_null_array(&ValueType::Timestamp.to_arrow(), request.rows));

        let (now, width) = (shared.table.now().0, self.values_per_row());
        let slice_rows = (VALUES_PER_SLICE / width).max(1);
        let held = request
            .columns
            .values()
            .map(|it| it.get_array_memory_size());
        let held =
            held.sum::<usize>() + slice_rows.min(request.rows) * width * LIKELY_BYTES_PER_VALUE;
        let mut reply = Reply::new(question.answer_in, &choice.columns)?;
        for start in (0..request.rows).step_by(slice_rows) {
            // The reply's buffer doubles as it grows.
            if !room(held + 2 * reply.len()) {
                return Err(Refusal::Unavailable(
                    "there is no memory for the answer".into(),
                ));
            }
            let slice = |array: &ArrayRef| array.slice(start, slice_rows.min(request.rows - start));
            let columns = request.columns.iter();
            let mut columns = HashMap::from_iter(columns.map(|(name, it)| (&**name, slice(it))));
            self.add_derived(&mut columns, slice(&given_times), now)?;
            reply.add(
                choice
                    .columns
                    .iter()
                    .map(|it| columns[&*it.name].clone())
                    .collect(),
            )?;
            if reply.len() > MAX_ANSWER_BYTES {
                return Err(Refusal::TooLarge(format!(
                    "the answer would be larger than the limit of {} MiB; send fewer rows at a time",
                    MAX_ANSWER_BYTES >> 20
                )));
            }
        }
        let body = reply.finish(&choice.left_out, &request.unknown_fields)?;
        choice.check_leases(shared)?;
        Ok(Answer {
            body,
            left_out: choice.left_out.clone(),
            unknown_fields: request.unknown_fields,
        })
    }

    fn values_per_row(&self) -> usize {
        let values = self.choice.sections.iter().map(|(entry, _)| {
            let items = match entry.bound.rule.kind {
                Kind::History { last, .. } => Some(last),
                _ => None,
            };
            let columns = entry.bound.section.columns.iter().map(|column| {
                let is_string = column.ty.value_type() == ValueType::String;
                let items = items.unwrap_or(if column.ty.is_list() {
                    VALUES_PER_LIST
                } else {
                    1
                });
                items * if is_string { VALUES_PER_STRING } else { 1 }
            });
            columns.sum::<usize>()
        });
        values.sum::<usize>().max(1)
    }

    /// Adds the sections' columns to `columns`, as plain arrays. A null in `given_times` means `now`.
    fn add_derived<'a>(
        &'a self,
        columns: &mut HashMap<&'a str, ArrayRef>,
        given_times: ArrayRef,
        now: i64,
    ) -> Result<(), Refusal> {
        let times = given_times
            .as_primitive::<TimestampMicrosecondType>()
            .iter();
        let times = TimestampMicrosecondArray::from_iter_values(times.map(|it| it.unwrap_or(now)));
        let times: ArrayRef = Arc::new(times.with_timezone("UTC"));
        for (entry, _) in &self.choice.sections {
            let keys = entry.bound.own.key_names().iter();
            let keys = keys.map(|name| columns.get(&**name).cloned());
            let changed = || Refusal::Unavailable("the schema has just changed; ask again".into());
            let rows = Rows {
                positions: Vec::new(),
                times: times.clone(),
                keys: keys.collect::<Option<_>>().ok_or_else(changed)?,
                values: Vec::new(),
                passes_where: None,
            };
            let arrays = entry.index.ask(&rows)?;
            let section = &entry.bound.section;
            let plain = section.columns.iter().zip(&arrays);
            let plain = plain.map(|(column, array)| column.ty.plain(array));
            let plain = plain.collect::<Result<Vec<_>, _>>()?;
            let noted = self
                .shared
                .parity
                .note(section, &rows, &*given_times, &plain);
            noted.map_err(|error| Refusal::Unavailable(error.to_string()))?;
            columns.extend(section.columns.iter().map(|it| &*it.name).zip(plain));
        }
        Ok(())
    }
}
