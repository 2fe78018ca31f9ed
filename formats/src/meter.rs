//! Counts the memory that decoding takes, since an input's length says little about it.

use std::collections::HashMap;

use arrow_schema::{DataType, Schema};

use crate::error::TooLarge;
use crate::{DecodeError, MAX_DECODED_BYTES};

/// A callback that is asked whether decoding may take this many bytes in all. If it says no,
/// decoding stops with an error.
pub type Room<'a> = &'a mut dyn FnMut(usize) -> bool;

pub(super) fn ask(room: Room, bytes: usize) -> Result<(), DecodeError> {
    Ok(room(bytes).then_some(()).ok_or(TooLarge::ForItsRoom)?)
}

/// Counts the memory for converting Arrow data, whose size can be measured beforehand.
pub struct Meter<'a> {
    /// What is left of the limit on the input's cells, text and items.
    input_left: usize,
    held: usize,
    room: Room<'a>,
}

impl<'a> Meter<'a> {
    pub fn new(input_limit: usize, room: Room<'a>) -> Self {
        Self {
            input_left: input_limit,
            held: 0,
            room,
        }
    }

    /// The bytes that the results so far take.
    pub fn held(&self) -> usize {
        self.held
    }

    /// Counts input against the limit, whether or not it will take memory.
    pub(super) fn count_input(&mut self, bytes: usize) -> Result<(), DecodeError> {
        let left = self.input_left.checked_sub(bytes);
        self.input_left = left.ok_or(TooLarge::OnceDecoded)?;
        Ok(())
    }

    /// Call this before allocating memory that the result will keep.
    pub(super) fn hold(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.held = self.held.saturating_add(bytes);
        if self.held > MAX_DECODED_BYTES {
            return Err(TooLarge::OnceDecoded.into());
        }
        ask(self.room, self.held)
    }

    /// Call this before allocating temporary memory, which is freed before the next call.
    pub(super) fn borrow(&mut self, bytes: usize) -> Result<(), DecodeError> {
        ask(self.room, self.held.saturating_add(bytes))
    }
}

/// How many JSON rows of these `lengths` to decode together. This is for a Kafka topic, whose
/// messages cannot be refused as too large, as a request can.
///
/// Each object in a list adds a null to every column of that list that it lacks, so the three bytes
/// `{},` can decode to hundreds of items. The count keeps such nulls within `bytes`, plus those of
/// one more row.
pub fn rows_at_once(schema: &Schema, lengths: impl Iterator<Item = usize>, bytes: usize) -> usize {
    let mut list_columns = HashMap::<_, usize>::new();
    for field in schema.fields() {
        if let (DataType::List(_), Some((list, _))) =
            (field.data_type(), field.name().split_once('.'))
        {
            *list_columns.entry(list.to_lowercase()).or_default() += 1;
        }
    }
    let nulls_per_object = list_columns.into_values().max().unwrap_or(0);
    let mut taken = 0;
    let has_room = |length: &usize| {
        let had_room = taken <= bytes;
        taken += length / "{},".len() * nulls_per_object * size_of::<u64>();
        had_room
    };
    lengths.take_while(has_room).count()
}
