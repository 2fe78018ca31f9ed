//! One request, from its payload to the bodies of its spool entries.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Range;

use bytes::Bytes;
use headrace_table::Keys;
use prost::Message;
use serde::Serialize;

use crate::decode::{self, Compression, Layout, MAX_REQUEST_BYTES, Rejected, Room, StringNotes};
use crate::entry::{Body, FileRows, Identity, Kind, Rows};
use crate::error::{PipelineError, Result};
use crate::files;
use crate::join_key::JoinKey;
use crate::metrics::KEYLESS;
use crate::shape::Shape;

const MAX_NAME_BYTES: usize = 256;
/// The most rejected rows, and the most unknown fields, that a reply lists.
const MAX_LISTED: usize = 1_000;
/// A decoded batch, its Arrow stream, and that stream compressed and sealed.
const COPIES_OF_ROWS: usize = 3;
/// Most requests decode to no more than their own length, so this seldom has to grow.
const LIKELY_BYTES_PER_BYTE: usize = COPIES_OF_ROWS + 1;

pub(crate) struct Request {
    pub kind: Kind,
    pub payload: Payload,
    /// Becomes the rows' `_producer`. May be empty.
    pub producer: String,
    pub numbering: Numbering,
}

pub(crate) enum Payload {
    Arrow(Bytes),
    Json(Bytes),
}

pub(crate) enum Numbering {
    None,
    Sequence(u64),
    File {
        hash: [u8; 32],
        rows: Vec<Range<u64>>,
    },
}

pub(crate) struct Prepared {
    pub schema_version: u32,
    /// One for each shard, with rows or without: a lane and a producer's sequence have no holes.
    pub bodies: Vec<Body>,
    pub accepted: u64,
    pub rejected: Vec<Rejected>,
    unknown_fields: BTreeMap<String, u64>,
    notes: StringNotes,
}

impl Prepared {
    pub fn is_clean(&self) -> bool {
        self.rejected.is_empty() && self.unknown_fields.is_empty()
    }

    /// The memory that it takes until it is on disk.
    pub fn bytes(&self) -> usize {
        let bodies = self.bodies.iter().map(Body::encoded_len);
        let rejected = self.rejected.iter().map(Rejected::bytes);
        COPIES_OF_ROWS * bodies.chain(rejected).sum::<usize>()
    }
}

impl Request {
    pub fn check(&self) -> Result<()> {
        let ascend = |rows: &[Range<u64>]| {
            rows.iter().all(|range| range.start <= range.end)
                && rows.windows(2).all(|pair| pair[0].end <= pair[1].start)
        };
        let fault = match &self.numbering {
            _ if self.producer.len() > MAX_NAME_BYTES => {
                format!("the producer's id is longer than {MAX_NAME_BYTES} bytes; shorten it")
            }
            Numbering::Sequence(_) if self.producer.is_empty() => {
                "a sequence means nothing without a producer id; give both".into()
            }
            Numbering::Sequence(u64::MAX) => format!("a sequence must be below {}", u64::MAX),
            Numbering::File { rows, .. } if !ascend(rows) => {
                "a file's row ranges must ascend and not overlap".into()
            }
            _ => return Ok(()),
        };
        Err(PipelineError::Invalid(fault))
    }

    /// The memory to set aside before [`Self::prepare_within`], which asks for any more that it needs.
    pub fn likely_bytes(&self) -> usize {
        match &self.payload {
            Payload::Json(bytes) | Payload::Arrow(bytes) if !self.is_compressed() => {
                LIKELY_BYTES_PER_BYTE * bytes.len()
            }
            _ => MAX_REQUEST_BYTES,
        }
    }

    fn is_compressed(&self) -> bool {
        matches!(&self.payload, Payload::Json(bytes) if Compression::of(bytes) != Compression::None)
    }

    #[cfg(test)]
    pub fn prepare(
        &self,
        shape: &Shape,
        shards: Option<NonZero<u8>>,
        keys: &Keys,
    ) -> Result<Prepared> {
        let prepared = self.prepare_within(shape, shards, keys, &mut |_| true)?;
        Ok(prepared.expect("it had all the room that it asked for"))
    }

    /// `None` if `room` refused the memory that the request turned out to need.
    pub fn prepare_within(
        &self,
        shape: &Shape,
        shards: Option<NonZero<u8>>,
        keys: &Keys,
        room: Room,
    ) -> Result<Option<Prepared>> {
        let (schema, options) = (shape.of(self.kind)?, decode::Options::default());
        // Outcomes have few columns, and the join reads them all.
        let layout = match self.kind {
            Kind::Events => Layout::Sparse,
            Kind::Outcomes => Layout::Plain,
        };
        let mut had_room = true;
        let room = &mut |rows: usize| {
            had_room = room(rows.saturating_mul(COPIES_OF_ROWS));
            had_room
        };
        let decoded = match &self.payload {
            Payload::Arrow(bytes) => decode::arrow_ipc_within(bytes.clone(), schema, layout, room),
            Payload::Json(bytes) => decode::json_within(bytes, schema, &options, layout, room),
        };
        if !had_room {
            return Ok(None);
        }
        let mut decoded = decoded?;
        if self.kind == Kind::Outcomes {
            reject_keyless(&mut decoded, shape)?;
        }
        let file_numbers = self.file_numbers(&decoded)?;
        let mut notes = StringNotes::default();
        // `send` has told its own user.
        if !matches!(self.numbering, Numbering::File { .. }) {
            for (field, array) in schema.fields().iter().zip(decoded.batch.columns()) {
                notes.look_at_ids(field.name(), array);
            }
        }
        let rows = Rows {
            kind: self.kind,
            schema_version: shape.schema.version,
            producer: self.producer.clone(),
            batch: decoded.batch,
            places: Vec::new(),
        };
        let body = |rows: &Rows, indexes: &mut dyn Iterator<Item = u32>| {
            let identity = match &self.numbering {
                Numbering::None => None,
                Numbering::Sequence(sequence) => Some(Identity::Sequence(*sequence)),
                Numbering::File { hash, .. } => Some(Identity::File(FileRows::new(
                    files::claim_key(keys, hash),
                    indexes.map(|index| file_numbers[index as usize]),
                ))),
            };
            Ok(Body {
                rows: Some(rows.pack()?),
                identity,
                ends_run: false,
            })
        };
        let bodies = match shards.filter(|shards| shards.get() > 1) {
            None => vec![body(&rows, &mut (0..rows.len() as u32))?],
            Some(shards) => (split(&rows, shape, shards, keys)?.into_iter())
                .map(|indexes| body(&rows.take(indexes.clone())?, &mut indexes.into_iter()))
                .collect::<Result<_>>()?,
        };
        Ok(Some(Prepared {
            schema_version: rows.schema_version,
            bodies,
            accepted: rows.len() as u64,
            rejected: decoded.rejected,
            unknown_fields: decoded.unknown_fields,
            notes,
        }))
    }

    /// The good rows' numbers in their file. A rejected row's is not claimed, so it can come again.
    fn file_numbers(&self, decoded: &decode::Decoded) -> Result<Vec<u64>> {
        let Numbering::File { rows, .. } = &self.numbering else {
            return Ok(Vec::new());
        };
        let given: u64 = rows.iter().map(|range| range.end - range.start).sum();
        let sent = decoded.batch.num_rows() + decoded.rejected.len();
        if given != sent as u64 {
            return Err(PipelineError::Invalid(format!(
                "the request has {sent} rows but numbers {given}; give one number for each row"
            )));
        }
        let all: Vec<u64> = rows.iter().cloned().flatten().collect();
        let good = decoded.numbers.iter().cloned().flatten();
        Ok(good.map(|row| all[row as usize]).collect())
    }
}

/// An outcome with a null in its key could never change a label, so its sender is told.
fn reject_keyless(decoded: &mut decode::Decoded, shape: &Shape) -> Result<()> {
    let batch = decoded.batch.clone();
    let null_key = |index| {
        let is_null = |name| batch.column_by_name(name).is_some_and(|c| c.is_null(index));
        let mut names = shape.key_columns.iter().map(|column| column.name.as_str());
        names.find(|&name| is_null(name))
    };
    let keep: Vec<bool> = (0..batch.num_rows())
        .map(|i| null_key(i).is_none())
        .collect();
    if !keep.contains(&false) {
        return Ok(());
    }
    let numbers = std::mem::take(&mut decoded.numbers).into_iter().flatten();
    for (index, row) in numbers.enumerate() {
        let Some(name) = null_key(index) else {
            decode::push_number(&mut decoded.numbers, row);
            continue;
        };
        let reason = format!("{}; give it a value for {name:?}", KEYLESS);
        decoded.rejected.push(Rejected {
            row,
            line: row + 1,
            ..Rejected::from_batch(&batch, index, Some(name.into()), reason)
        });
    }
    decoded.rejected.sort_by_key(|rejected| rejected.row);
    decoded.batch = arrow_select::filter::filter_record_batch(&batch, &keep.into())?;
    Ok(())
}

/// The indexes of each shard's rows.
fn split(rows: &Rows, shape: &Shape, shards: NonZero<u8>, keys: &Keys) -> Result<Vec<Vec<u32>>> {
    let columns = shape.key_columns.iter();
    let columns = columns.filter_map(|column| {
        let array = rows.batch.column_by_name(&column.name)?;
        Some(column.ty.plain(array))
    });
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let mut indexes = vec![Vec::new(); shards.get().into()];
    for (index, key) in (0..).zip(JoinKey::of_rows(keys, &columns)) {
        indexes[key.map_or(0, |key| key.shard(shards))].push(index);
    }
    Ok(indexes)
}

/// The answer to a request, and the body of its HTTP reply.
#[derive(Serialize)]
pub(super) struct Receipt {
    pub accepted: u64,
    pub rejected: Vec<RejectedRow>,
    /// Stated only where the list is cut short.
    #[serde(skip_serializing_if = "fits_list")]
    pub rejected_count: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown_fields: Vec<String>,
    #[serde(skip)]
    pub unknown_values: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Keeps a reply under gRPC's usual limit, whatever names the sender used.
fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(1_000)].into()
}

fn fits_list(count: &u64) -> bool {
    *count <= MAX_LISTED as u64
}

#[derive(Serialize)]
pub(super) struct RejectedRow {
    pub line: u64,
    pub column: Option<String>,
    pub reason: String,
}

impl Receipt {
    pub fn of(prepared: &Prepared) -> Self {
        let listed = prepared.rejected.iter().take(MAX_LISTED);
        let unknown = &prepared.unknown_fields;
        Self {
            accepted: prepared.accepted,
            rejected: Vec::from_iter(listed.map(|row| RejectedRow {
                line: row.line,
                column: row.column.clone(),
                reason: shortened(&row.reason),
            })),
            rejected_count: prepared.rejected.len() as u64,
            unknown_fields: unknown
                .keys()
                .take(MAX_LISTED)
                .map(|name| shortened(name))
                .collect(),
            unknown_values: unknown.values().sum(),
            notes: prepared.notes.for_senders().take(MAX_LISTED).collect(),
        }
    }
}
