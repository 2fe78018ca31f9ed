//! How pages and checkpoints store blocks: each file once, then its blocks without field names.
//!
//! Of a file whose row groups span blocks, all but the first block are [packed](super::packed_blocks).

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::packed_blocks::{pack, unpack};
use crate::block::ColumnEdit;
use crate::encoding::{Input, Malformed};
use crate::{Block, BlockId, ColumnId, DataFile, Position, RangeSet, Timestamp};

#[derive(Serialize, Deserialize)]
struct InFile<'a> {
    file: Arc<DataFile>,
    blocks: Vec<Entry<'a>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    edits: BTreeMap<BlockId, BTreeMap<ColumnId, ColumnEdit>>,
    /// The blocks after those, in Base64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    packed: String,
}

/// [`Block`]'s fields, in order, less the file and the edits.
type Entry<'a> = (
    BlockId,
    Position,
    u32,
    Timestamp,
    u64,
    (Timestamp, Timestamp),
    Option<(Timestamp, Timestamp)>,
    u64,
    Cow<'a, RangeSet>,
    u64,
    u16,
);

pub(super) fn serialize<'a, S: Serializer>(
    blocks: impl IntoIterator<Item = &'a Block>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let blocks = Vec::from_iter(blocks);
    let files = blocks.chunk_by(|block, next| block.file == next.file);
    serializer.collect_seq(files.map(InFile::of))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>, T: From<Vec<Block>>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let mut blocks = Vec::new();
    for listed in Vec::<InFile>::deserialize(deserializer)? {
        (listed.add_to(&mut blocks)).map_err(|Malformed(reason)| D::Error::custom(reason))?;
    }
    Ok(blocks.into())
}

impl<'a> InFile<'a> {
    /// `blocks` are consecutive, in one file, and at least one.
    fn of(blocks: &[&'a Block]) -> Self {
        let file = blocks[0].file.clone();
        let plain = match file.row_group_ends.is_empty() {
            true => blocks,
            false => &blocks[..1],
        };
        let mut packed = Vec::new();
        for pair in blocks[plain.len() - 1..].windows(2) {
            pack(&mut packed, pair[0], pair[1]);
        }
        let edited = plain.iter().filter(|block| !block.edits.is_empty());
        Self {
            file,
            blocks: plain.iter().copied().map(entry_of).collect(),
            edits: edited
                .map(|block| (block.id, block.edits.clone()))
                .collect(),
            packed: BASE64.encode(packed),
        }
    }

    fn add_to(mut self, blocks: &mut Vec<Block>) -> Result<(), Malformed> {
        let before = blocks.len();
        blocks.extend(self.blocks.into_iter().map(|entry| Block {
            id: entry.0,
            first: entry.1,
            rows: entry.2,
            commit_time: entry.3,
            decoded_bytes: entry.4,
            accept_times: entry.5,
            event_times: entry.6,
            revision: entry.7,
            edits: self.edits.remove(&entry.0).unwrap_or_default(),
            holes: entry.8.into_owned(),
            origin: entry.9,
            place: entry.10,
            file: self.file.clone(),
        }));
        let packed = BASE64.decode(&self.packed);
        let packed = packed.map_err(|_| Malformed("its packed blocks are not Base64"))?;
        let mut input = Input(&packed);
        while !input.0.is_empty() {
            let previous = blocks[before..].last();
            let previous = previous.ok_or(Malformed("its packed blocks follow no block"))?;
            blocks.push(unpack(&mut input, previous)?);
        }
        Ok(())
    }
}

fn entry_of(block: &Block) -> Entry<'_> {
    (
        block.id,
        block.first,
        block.rows,
        block.commit_time,
        block.decoded_bytes,
        block.accept_times,
        block.event_times,
        block.revision,
        Cow::Borrowed(&block.holes),
        block.origin,
        block.place,
    )
}
