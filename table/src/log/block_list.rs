//! How pages and checkpoints store blocks: each file once, then its blocks without field names.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::block::ColumnEdit;
use crate::{Block, BlockId, ColumnId, DataFile, Position, RangeSet, Timestamp};

#[derive(Serialize, Deserialize)]
struct InFile<'a> {
    file: Arc<DataFile>,
    blocks: Vec<Entry<'a>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    edits: BTreeMap<BlockId, BTreeMap<ColumnId, ColumnEdit>>,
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
    let mut files: Vec<InFile> = Vec::new();
    for block in blocks {
        let entry = (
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
            block.row_group,
        );
        match files.last_mut() {
            Some(last) if last.file == block.file => last.blocks.push(entry),
            _ => files.push(InFile {
                file: block.file.clone(),
                blocks: vec![entry],
                edits: BTreeMap::new(),
            }),
        }
        if let Some(last) = files.last_mut().filter(|_| !block.edits.is_empty()) {
            last.edits.insert(block.id, block.edits.clone());
        }
    }
    files.serialize(serializer)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>, T: FromIterator<Block>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let files = Vec::<InFile>::deserialize(deserializer)?.into_iter();
    let blocks = files.flat_map(|listed| {
        let (file, mut edits) = (listed.file, listed.edits);
        listed.blocks.into_iter().map(move |entry| Block {
            id: entry.0,
            first: entry.1,
            rows: entry.2,
            commit_time: entry.3,
            decoded_bytes: entry.4,
            accept_times: entry.5,
            event_times: entry.6,
            revision: entry.7,
            edits: edits.remove(&entry.0).unwrap_or_default(),
            holes: entry.8.into_owned(),
            origin: entry.9,
            row_group: entry.10,
            file: file.clone(),
        })
    });
    Ok(blocks.collect())
}
