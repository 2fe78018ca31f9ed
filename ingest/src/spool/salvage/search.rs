//! Gathers all that is left of a damaged spool: its last state, its entries and its stage report.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use headrace_table::TableError;
use headrace_table::stages::{self, IngestReport, Report};

use super::Salvage;
use super::losses::{Bounds, Census};
use crate::entry::{Header, Kind, SealedEntry, SpoolId, Stamp, lane_key};
use crate::error::{PipelineError, Result};
use crate::spool::errors::accepted;
use crate::spool::folder::unavailable;
use crate::spool::high_water::HighWater;
use crate::spool::inspection::{Recovered, check_table};
use crate::spool::layout;
use crate::spool::raw_files::{Lead, RawFile};
use crate::spool::state::State;

/// An entry of the new spool.
pub(super) struct Piece {
    pub shard: u16,
    pub stamp: Stamp,
    /// Which of the old files has it, and where. `None` for a stand-in.
    pub place: Option<(usize, Range<usize>)>,
}

/// All that the old files tell.
#[derive(Default)]
pub(super) struct Remains {
    pub spool: Option<SpoolId>,
    /// The newest that can be read.
    pub state: Option<State>,
    /// Whether the high-water mark shows that state to be the last.
    pub knows_end: bool,
    pub files: Vec<RawFile>,
    pub census: Census,
    /// The entries that the table lacks.
    pub pieces: Vec<Piece>,
    /// How many were found of the entries that the state counts.
    pub counted: u64,
}

impl Remains {
    /// How many are missing of the entries that the state counts.
    fn unfound(&self) -> Option<u64> {
        Some((self.state.as_ref()?.entries_held()).saturating_sub(self.counted))
    }
}

impl Salvage<'_> {
    pub(super) fn read_state(&self, old: &Path) -> Result<Remains> {
        let mark = unless_damaged(HighWater::read(old))?.and_then(|reading| reading.found());
        let recovered = unless_damaged(Recovered::read(old, &layout::options()))?.flatten();
        let marked = mark.as_ref().and_then(|mark| mark.state.clone());
        let states = (recovered.map(Recovered::into_state).into_iter()).chain(marked);
        let mut state: Option<State> = None;
        for found in states {
            check_table(self.folder, &found, self.table.id())?;
            let is_newer = |known: &State| {
                known.stamper.spool == found.stamper.spool
                    && (known.next, known.first) < (found.next, found.first)
            };
            if state.as_ref().is_none_or(is_newer) {
                state = Some(found);
            }
        }
        let spool = state.as_ref().map(|state| state.stamper.spool);
        let is_last = |mark: &HighWater| {
            spool == Some(mark.spool) && state.as_ref().is_some_and(|s| s.next >= mark.next)
        };
        Ok(Remains {
            knows_end: mark.as_ref().is_some_and(is_last),
            spool: spool.or(mark.map(|mark| mark.spool)),
            state,
            ..Remains::default()
        })
    }

    pub(super) fn search(&self, old: &Path) -> Result<Remains> {
        let failed = |error| unavailable(self.folder, "salvage", error);
        let mut remains = self.read_state(old)?;
        let mut counted_totals = 0..0;
        if let Some(state) = &remains.state {
            remains.census.add_state(state);
            counted_totals = state.bytes_released..state.bytes_appended;
        }
        let mut locked = BTreeMap::new();
        remains.files = RawFile::all_in(old).map_err(failed)?;
        for (index, file) in remains.files.iter().enumerate() {
            let contents = Bytes::from(file.contents().map_err(failed)?);
            for lead in file.leads(&contents, self.table.id()) {
                let Some((header, end)) = self.follow(&lead, &contents, &mut locked) else {
                    continue;
                };
                remains.spool.get_or_insert(header.spool);
                if !remains.census.add_entry(&header) {
                    continue;
                }
                remains.counted += u64::from(counted_totals.contains(&lead.total));
                if !self.is_claimed(&header) {
                    remains.pieces.push(Piece {
                        shard: header.shard,
                        stamp: header.stamp,
                        place: Some((index, lead.start..end)),
                    });
                }
            }
        }
        // Damage can garble a key's id, but not alike in two entries, nor into one that was in use.
        let epochs = remains.state.iter().flat_map(|state| &state.epochs);
        let used = Vec::from_iter(epochs.map(|epoch| &epoch.key));
        match (locked.iter()).find(|(key, (count, _))| *count > 1 || used.contains(key)) {
            Some((_, (_, why))) => Err(PipelineError::Invalid(format!(
                "{why}; run the salvage again with that key"
            ))),
            None => Ok(remains),
        }
    }

    /// The header and end of the entry at `lead`, if it is whole. One that needs a missing key is
    /// counted in `locked`, by the key's id and with the reason.
    fn follow(
        &self,
        lead: &Lead,
        contents: &Bytes,
        locked: &mut BTreeMap<String, (u64, String)>,
    ) -> Option<(Header, usize)> {
        for &end in &lead.ends {
            let parsed = SealedEntry::parse(contents.slice(lead.start..end));
            let Some(record) = parsed.ok().flatten().filter(SealedEntry::is_whole) else {
                continue;
            };
            match record.open(self.keys) {
                Ok(_) => return Some((record.header, end)),
                Err(PipelineError::Table(TableError::Keys(why))) => {
                    let is_written_off =
                        || Some(record.header.stamp.time) <= stages::written_off(self.table);
                    if !self.is_claimed(&record.header) && !is_written_off() {
                        locked.entry(record.key_id()?).or_insert((0, why)).0 += 1;
                    }
                    return None;
                }
                Err(_) => {}
            }
        }
        None
    }

    fn is_claimed(&self, Header { stamp, shard, .. }: &Header) -> bool {
        let lane = lane_key(self.keys, stamp.run, *shard, stamp.kind);
        self.table.is_claimed(lane, stamp.number)
    }

    /// The node's stage report may know of events that the old files do not. Where those are of a
    /// run that has left no trace, nothing can stand in for them: returns the report without them,
    /// and lines that say so.
    pub(super) async fn consult_report(
        &self,
        remains: &mut Remains,
    ) -> Result<Option<(Report<IngestReport>, Vec<String>)>> {
        let Some(spool) = remains.spool else {
            return Ok(None);
        };
        let mut report = match Report::<IngestReport>::load(self.table, &spool.to_string()).await {
            Ok(Some(report)) => report,
            Ok(None) | Err(TableError::Damaged { .. }) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let (runs, kind, mut lines) = (remains.census.runs(), Some(Kind::Events), Vec::new());
        report.details.timelines.retain_mut(|timeline| {
            timeline.forget_arrived(self.table, stages::written_off(self.table));
            let Some((first, last)) = timeline.stretches.first().zip(timeline.stretches.last())
            else {
                return true;
            };
            let is_its = |run| timeline.lanes.first() == Some(&lane_key(self.keys, run, 0, kind));
            let Some(run) = runs.iter().copied().find(|&run| is_its(run)) else {
                let span = accepted(Some(first.first), Some(last.last));
                lines.push(format!(
                    "lost an unknown number of requests of events{span}"
                ));
                return false;
            };
            let (number, time) = (last.last_entry, last.last);
            let last_shard = (timeline.lanes.len() - 1) as u16;
            (remains.census).add_stamp(
                Stamp {
                    run,
                    kind,
                    number,
                    time,
                },
                last_shard,
            );
            true
        });
        Ok((!lines.is_empty()).then_some((report, lines)))
    }

    pub(super) fn bounds(&self, remains: &Remains) -> Bounds {
        let state = remains.state.as_ref();
        let oldest = state.and_then(|state| state.oldest);
        Bounds {
            oldest: oldest.max(stages::written_off(self.table)),
            most_lost: (remains.unfound().filter(|_| self.relays)).unwrap_or(u64::MAX),
        }
    }

    /// Entries from before an accepted gap need no stand-ins, so the census passes over them. They
    /// would still have reached the table, so the report must not.
    pub(super) fn lost_before_gap(&self, remains: &Remains) -> Option<String> {
        let (oldest, gap) = (
            remains.state.as_ref()?.oldest,
            stages::written_off(self.table)?,
        );
        let most = remains
            .unfound()
            .filter(|&count| count > 0 && oldest <= Some(gap))?;
        Some(format!(
            "lost up to {most} entries from before the gap that was accepted at {gap}"
        ))
    }
}

fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(PipelineError::Damaged(_) | PipelineError::Unavailable(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}
