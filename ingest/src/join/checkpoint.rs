//! The join's checkpoint: what each commit records so that the join can be rebuilt from its sources.
//!
//! The table keeps an offset and a free-form *note* under any name that a commit gives it. Each
//! shard's checkpoint is the note under `join/SHARD`, so the next compactor may take any set of
//! shards. The offset under that name counts the shard's checkpoints. The table refuses a commit
//! that does not continue an offset, so a stale compactor cannot overwrite a newer checkpoint.

use std::collections::BTreeMap;

use headrace_table::stages::{JoinProgress, join_source};
use headrace_table::{Progress, Source, Table, Timestamp};
use serde::{Deserialize, Serialize};

use super::roster::AnnouncedRun;
use super::watermarks::{Lane, LaneId};
use crate::error::{PipelineError, Result};
use crate::source::{Offsets, Share};

const FORMAT: u8 = 1;
/// Followed by a source's name. Its offset says how far that source had been read, which is beyond
/// the source's own offset while the join holds rows from it.
const READ_PREFIX: &str = "join/read/";

pub(super) type CommittedSources = BTreeMap<String, Source>;

#[derive(Default, Serialize, Deserialize)]
struct Note {
    format: u8,
    /// The only part that others may read.
    #[serde(flatten)]
    public: JoinProgress,
    lanes: Vec<(LaneId, Lane)>,
}

impl Note {
    fn load(sources: &CommittedSources, shard: u16) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u8,
        }
        let Some(source) = sources.get(&join_source(shard)) else {
            return Ok(Self::default());
        };
        let damaged =
            |error| PipelineError::Damaged(format!("the join's checkpoint is damaged: {error}"));
        let note = source.note.as_deref().unwrap_or_default();
        let Versioned { format } = serde_json::from_str(note).map_err(damaged)?;
        PipelineError::check_format("the join's checkpoint", format, FORMAT)?;
        serde_json::from_str(note).map_err(damaged)
    }

    fn record(&self, shard: u16, number: u64, progress: &mut Progress) {
        let note = serde_json::to_string(self).expect("a checkpoint is plain data");
        progress.notes.insert(join_source(shard), note);
        (progress.offsets).insert(join_source(shard), number..number + 1);
    }
}

struct Shard {
    number: u64,
    emitted_through: Timestamp,
}

pub(super) struct Checkpoint {
    shards: BTreeMap<u16, Shard>,
    /// As the table has them.
    read_through: Offsets,
    /// A rebuild reads to here before it releases anything.
    rebuild_to: Offsets,
}

impl Checkpoint {
    /// Also returns the lanes of those `shards`.
    pub fn load(
        sources: &CommittedSources,
        share: &Share,
        shards: &[u16],
    ) -> Result<(Self, Vec<(LaneId, Lane)>)> {
        let mut checkpoint = Self {
            shards: BTreeMap::new(),
            read_through: read_through(sources).collect(),
            rebuild_to: held(sources).filter(|(name, _)| share.has(name)).collect(),
        };
        let mut lanes = Vec::new();
        for &shard in shards {
            let mut note = Note::load(sources, shard)?;
            lanes.append(&mut note.lanes);
            let loaded = Shard {
                number: sources.get(&join_source(shard)).map_or(0, |s| s.offset),
                emitted_through: note.public.emitted_through,
            };
            checkpoint.shards.insert(shard, loaded);
        }
        Ok((checkpoint, lanes))
    }

    pub fn is_rebuilding(&self, read: &Offsets) -> bool {
        let behind = |(source, offset)| read.get(source) < Some(offset);
        self.rebuild_to.iter().any(behind)
    }

    pub fn latest_emitted(&self) -> Timestamp {
        let times = self.shards.values().map(|shard| shard.emitted_through);
        times.max().unwrap_or_default()
    }

    pub fn emitted(&mut self, through: Timestamp) {
        (self.shards.values_mut()).for_each(|shard| shard.emitted_through = through);
    }

    /// Adds it to a commit that has `read` this far, and moves the sources to `replay_from`.
    pub fn record(
        &mut self,
        lanes: &[(LaneId, Lane)],
        read: Offsets,
        replay_from: &Offsets,
        progress: &mut Progress,
    ) {
        for (source, offset) in read {
            let known = self.read_through.get(&source).copied().unwrap_or(0);
            if offset > known && replay_from.get(&source) < Some(&offset) {
                (progress.offsets).insert(format!("{READ_PREFIX}{source}"), known..offset);
                self.read_through.insert(source, offset);
            }
        }
        for (&index, shard) in &mut self.shards {
            let own = lanes.iter().filter(|(id, _)| id.shard == index);
            let note = Note {
                format: FORMAT,
                public: JoinProgress {
                    emitted_through: shard.emitted_through,
                },
                lanes: own.copied().collect(),
            };
            note.record(index, shard.number, progress);
            shard.number += 1;
        }
    }
}

fn read_through(sources: &CommittedSources) -> impl Iterator<Item = (String, u64)> {
    let named = sources.iter();
    named.filter_map(|(name, read)| Some((name.strip_prefix(READ_PREFIX)?.into(), read.offset)))
}

/// The sources from which the join holds records, and how far each was read.
pub(super) fn held(sources: &CommittedSources) -> impl Iterator<Item = (String, u64)> {
    let replay_from = |name: &String| sources.get(name).map_or(0, |source| source.offset);
    read_through(sources).filter(move |(name, read)| *read > replay_from(name))
}

/// Rises with every commit of a compactor that is running those shards.
pub(crate) fn checkpoints_made(table: &Table, shards: &[u16]) -> u64 {
    let made = shards
        .iter()
        .map(|&shard| table.offset(&join_source(shard)));
    made.flatten().sum()
}

/// The runs that all `shards` have recorded, whichever compactors hold them.
pub(super) fn recorded<'a>(
    sources: &CommittedSources,
    shards: u8,
    roster: &'a [AnnouncedRun],
) -> Vec<&'a AnnouncedRun> {
    let mut runs = Vec::from_iter(roster);
    for shard in 0..shards.into() {
        let lanes = Note::load(sources, shard).unwrap_or_default().lanes;
        runs.retain(|run| lanes.iter().any(|(id, _)| id.run == run.id));
    }
    runs
}

/// After a gap, the records behind a checkpoint may be gone or elsewhere. This makes the join stop
/// looking for them at their old offsets, and wait to hear each open lane afresh.
pub(crate) fn forget_what_was_read(
    sources: &CommittedSources,
    progress: &mut Progress,
) -> Result<()> {
    for (source, offset) in read_through(sources) {
        (progress.offsets).insert(format!("{READ_PREFIX}{source}"), offset..0);
    }
    for shard in 0..u8::MAX.into() {
        let Some(source) = sources.get(&join_source(shard)) else {
            continue;
        };
        let mut note = Note::load(sources, shard)?;
        for (_, lane) in note.lanes.iter_mut().filter(|(_, lane)| lane.open) {
            lane.time = lane.time.min(note.public.emitted_through);
        }
        note.record(shard, source.offset, progress);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_has_the_bytes_that_were_released() {
        let spool = "00000000-0000-0000-0000-000000000001";
        let id = format!(r#"{{"spool":"{spool}","shard":0,"run":{}}}"#, u64::MAX);
        let stored = format!(
            r#"{{"format":1,"emitted_through":99,"lanes":[[{id},{{"time":7,"open":true}}]]}}"#
        );
        let note: Note = serde_json::from_str(&stored).unwrap();
        assert_eq!(serde_json::to_string(&note).unwrap(), stored);
        let public: JoinProgress = serde_json::from_str(&stored).unwrap();
        assert_eq!(public.emitted_through, Timestamp(99));
    }
}
