//! The stored form of some bad rows from one origin. `send` reports its own in the same form.

use headrace_table::{TableError, Timestamp};
use prost::Message;

use crate::decode::{Form, Rejected};
use crate::files::{Origin, Partition, Stream};

/// A record that needs nothing of the second format is written in the first.
const FIRST_FORMAT: u8 = 1;
const FORMAT: u8 = 2;

#[derive(Debug, Clone)]
pub(crate) struct RejectBatch {
    pub(in crate::files) origin: Origin,
    pub(in crate::files) stream: Stream,
    pub(crate) form: Form,
    /// The values that the rows have from their file's path.
    pub(in crate::files) partition: Partition,
    /// When the store took it.
    pub(in crate::files) time: Timestamp,
    /// Ascending by row number.
    pub(crate) rows: Vec<Rejected>,
    /// The key by which their import dropped duplicates, as a replay must too.
    pub(in crate::files) dedupe_on: Vec<String>,
}

/// Protobuf, after one byte of format.
#[derive(Message)]
struct StoredBatch {
    #[prost(bytes, tag = 1)]
    origin_id: Vec<u8>,
    #[prost(string, tag = 2)]
    origin_name: String,
    #[prost(uint32, tag = 3)]
    stream: u32,
    #[prost(string, tag = 4)]
    form_json: String,
    #[prost(int64, tag = 5)]
    time: i64,
    #[prost(message, repeated, tag = 6)]
    rows: Vec<StoredRow>,
    #[prost(message, repeated, tag = 7)]
    partition: Vec<StoredValue>,
    #[prost(string, repeated, tag = 8)]
    dedupe_on: Vec<String>,
}

#[derive(Message)]
struct StoredValue {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, optional, tag = 2)]
    value: Option<String>,
}

#[derive(Message)]
struct StoredRow {
    #[prost(uint64, tag = 1)]
    row: u64,
    #[prost(uint64, tag = 2)]
    line: u64,
    #[prost(string, optional, tag = 3)]
    column: Option<String>,
    #[prost(string, tag = 4)]
    reason: String,
    #[prost(bytes, tag = 5)]
    raw: Vec<u8>,
}

impl RejectBatch {
    pub(in crate::files) fn new(
        origin: Origin,
        stream: Stream,
        form: Form,
        rows: Vec<Rejected>,
    ) -> Self {
        Self {
            origin,
            stream,
            form,
            partition: Partition::default(),
            time: Timestamp(0),
            rows,
            dedupe_on: Vec::new(),
        }
    }

    pub(in crate::files) fn encode(self) -> Vec<u8> {
        let rows = self.rows.into_iter().map(
            |Rejected {
                 row,
                 line,
                 column,
                 reason,
                 raw,
             }| {
                StoredRow {
                    row,
                    line,
                    column,
                    reason,
                    raw,
                }
            },
        );
        let partition = self.partition.0.into_iter();
        let stored = StoredBatch {
            origin_id: self.origin.id.into(),
            origin_name: self.origin.name,
            stream: self.stream as u32,
            form_json: serde_json::to_string(&self.form).expect("a form is plain data"),
            time: self.time.0,
            rows: rows.collect(),
            partition: (partition.map(|(key, value)| StoredValue { key, value })).collect(),
            dedupe_on: self.dedupe_on,
        };
        let format = match stored.partition.is_empty()
            && stored.dedupe_on.is_empty()
            && self.form.is_basic()
        {
            true => FIRST_FORMAT,
            false => FORMAT,
        };
        [&[format], &stored.encode_to_vec()[..]].concat()
    }

    /// `what` names the bytes in an error.
    pub(crate) fn decode(bytes: &[u8], what: &str) -> Result<Self, TableError> {
        match bytes.split_first() {
            Some((&(FIRST_FORMAT..=FORMAT), message)) => Self::from_message(message),
            Some((&found, _)) if found > FORMAT => {
                let (found, supported) = (found.into(), FORMAT.into());
                return Err(TableError::NewerFormat {
                    what: what.into(),
                    found,
                    supported,
                });
            }
            _ => None,
        }
        .ok_or_else(|| {
            TableError::Invalid(format!("{what} is not a valid record of rejected rows"))
        })
    }

    fn from_message(message: &[u8]) -> Option<Self> {
        let stored = StoredBatch::decode(message).ok()?;
        let rows = stored.rows.into_iter().map(
            |StoredRow {
                 row,
                 line,
                 column,
                 reason,
                 raw,
             }| {
                Rejected {
                    row,
                    line,
                    column,
                    reason,
                    raw,
                }
            },
        );
        let partition = stored.partition.into_iter();
        let record = Self {
            origin: Origin {
                id: stored.origin_id.try_into().ok()?,
                name: stored.origin_name,
            },
            stream: *[Stream::Rows, Stream::Events, Stream::Outcomes]
                .get(stored.stream as usize)?,
            form: serde_json::from_str(&stored.form_json).ok()?,
            partition: Partition(partition.map(|it| (it.key, it.value)).collect()),
            time: Timestamp(stored.time),
            rows: rows.collect(),
            dedupe_on: stored.dedupe_on,
        };
        let ascends = record.rows.is_sorted_by(|one, next| one.row < next.row);
        (ascends && record.rows.last()?.row < u64::MAX).then_some(record)
    }
}
