//! Records in order of a numeric key, in memory up to a budget and on disk after that.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use headrace_table::{Result, SpillFile};

use super::invalid;

/// A reader holds one frame, and a search reads one.
const FRAME_BYTES: usize = 64 << 10;

pub(crate) struct Tape {
    frames: Vec<Frame>,
    /// The records after the last frame.
    open: Vec<u8>,
    /// How many more bytes may stay in memory.
    room: usize,
    disk: Option<SpillFile>,
    bytes: u64,
}

struct Frame {
    last_key: u128,
    place: Place,
}

enum Place {
    Memory(Vec<u8>),
    Disk(Range<u64>),
}

impl Tape {
    pub fn new(memory: usize) -> Self {
        Self {
            frames: Vec::new(),
            open: Vec::new(),
            room: memory,
            disk: None,
            bytes: 0,
        }
    }

    /// No key may be less than the one before.
    pub fn push(&mut self, key: u128, record: &[u8]) -> Result<()> {
        let length = u32::try_from(record.len()).map_err(|_| invalid("a row takes over 4 GiB"))?;
        self.open.extend(key.to_le_bytes());
        self.open.extend(length.to_le_bytes());
        self.open.extend_from_slice(record);
        self.bytes += record.len() as u64;
        if self.open.len() < FRAME_BYTES {
            return Ok(());
        }
        let place = match self.room.checked_sub(self.open.len()) {
            Some(room) => {
                self.room = room;
                Place::Memory(self.open.clone())
            }
            None => Place::Disk(self.spill().map_err(invalid)?),
        };
        self.open.clear();
        self.frames.push(Frame {
            last_key: key,
            place,
        });
        Ok(())
    }

    /// The size of the records alone.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Stands at the first record whose key is `key` or more.
    pub fn read_from(&self, key: u128) -> Result<Cursor<'_>> {
        let mut cursor = Cursor {
            tape: self,
            next_frame: self.frames.partition_point(|frame| frame.last_key < key),
            frame: Default::default(),
            current: None,
        };
        cursor.advance()?;
        while cursor.current().is_some_and(|(found, _)| found < key) {
            cursor.advance()?;
        }
        Ok(cursor)
    }

    fn spill(&mut self) -> io::Result<Range<u64>> {
        let disk = match &mut self.disk {
            Some(disk) => disk,
            none => none.insert(SpillFile::create()?),
        };
        disk.append(&self.open)
    }

    /// The open records count as one more frame. Those after it are empty.
    fn frame(&self, index: usize) -> Result<Cow<'_, [u8]>> {
        Ok(match self.frames.get(index).map(|frame| &frame.place) {
            Some(Place::Memory(bytes)) => bytes.as_slice().into(),
            Some(Place::Disk(range)) => {
                let disk = self.disk.as_ref().expect("a frame was written to it");
                disk.read(range.clone()).map_err(invalid)?.into()
            }
            None if index == self.frames.len() => self.open.as_slice().into(),
            None => Default::default(),
        })
    }
}

pub(crate) struct Cursor<'a> {
    tape: &'a Tape,
    next_frame: usize,
    frame: Cow<'a, [u8]>,
    /// The key, and where the record lies in the frame.
    current: Option<(u128, Range<usize>)>,
}

impl Cursor<'_> {
    /// `None` at the end.
    pub fn current(&self) -> Option<(u128, &[u8])> {
        let (key, range) = self.current.clone()?;
        Some((key, &self.frame[range]))
    }

    pub fn advance(&mut self) -> Result<()> {
        let mut at = (self.current.take()).map_or(self.frame.len(), |(_, range)| range.end);
        if at == self.frame.len() {
            (self.frame, at) = (self.tape.frame(self.next_frame)?, 0);
            self.next_frame += 1;
        }
        let mut rest = &self.frame[at..];
        if !rest.is_empty() {
            let key = u128::from_le_bytes(take(&mut rest));
            let length = take_sized(&mut rest).len();
            let end = self.frame.len() - rest.len();
            self.current = Some((key, end - length..end));
        }
        Ok(())
    }
}

/// The next `N` of some bytes that this process wrote.
pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (first, rest) = bytes.split_first_chunk().expect("a record is whole");
    *bytes = rest;
    *first
}

/// Likewise, the bytes that follow their own 32-bit length.
pub(crate) fn take_sized<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = u32::from_le_bytes(take(bytes));
    let (first, rest) = bytes.split_at(length as usize);
    *bytes = rest;
    first
}
