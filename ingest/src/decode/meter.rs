//! Counts the memory that decoding takes, since an input's length says little about it.

use super::{DecodeError, MAX_DECODED_BYTES};

/// Asked whether decoding may take this many bytes in all. If not, it stops with
/// [`DecodeError::NoRoom`].
pub(crate) type Room<'a> = &'a mut dyn FnMut(usize) -> bool;

pub(super) fn ask(room: Room, bytes: usize) -> Result<(), DecodeError> {
    room(bytes).then_some(()).ok_or(DecodeError::NoRoom)
}

/// For Arrow data, whose size is known before it is converted.
pub(crate) struct Meter<'a> {
    /// What is left of the limit on the input's cells, text and items.
    input_left: usize,
    held: usize,
    room: Room<'a>,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(input_limit: usize, room: Room<'a>) -> Self {
        Self {
            input_left: input_limit,
            held: 0,
            room,
        }
    }

    /// What the results so far take.
    pub(crate) fn held(&self) -> usize {
        self.held
    }

    /// Counts input against the limit, whether or not it will take memory.
    pub(super) fn count_input(&mut self, bytes: usize) -> Result<(), DecodeError> {
        let left = self.input_left.checked_sub(bytes);
        self.input_left = left.ok_or_else(DecodeError::too_many_values)?;
        Ok(())
    }

    /// Before taking memory that the result will keep.
    pub(super) fn hold(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.held = self.held.saturating_add(bytes);
        if self.held > MAX_DECODED_BYTES {
            return Err(DecodeError::too_many_values());
        }
        ask(self.room, self.held)
    }

    /// Before taking memory for one step of the work.
    pub(super) fn borrow(&mut self, bytes: usize) -> Result<(), DecodeError> {
        ask(self.room, self.held.saturating_add(bytes))
    }
}
