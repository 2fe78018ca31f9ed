//! Keeps one section's index in step with the table that feeds it: this table, or a lookup's source.
//!
//! The index's note says which blocks are *settled*: taken in as the table stores them. Later ones
//! were added by a fill that may not have committed. A note is written after the work that it
//! describes, and all of that work may be done twice, so the state may be saved at any moment.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::TryStreamExt;
use headrace_table::{Block, BlockId, CommitNumber, Head, RangeSet, Span, Table};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::blocking::{blocking, in_bulk};
use super::error::{DeriveError, Result};
use super::followed::Followed;
use super::roster::{Entry, Readiness, Standing};
use super::session::Session;
use super::side_table::SideTable;
use crate::definition::{Bound, Inputs};
use crate::engine::{EngineError, Index};

/// One step loads about this much, so that erasures are followed during a long load. It does not
/// end inside a row group.
const BLOCKS_PER_STEP: u64 = 64;
const ROWS_PER_STEP: u64 = 1 << 18;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Note {
    /// The first block that is not settled.
    settled: BlockId,
    /// The feed's head, as far as erasures, amendments and expiry have been followed.
    head: Head,
}

pub(super) struct Follower {
    pub entry: Arc<Entry>,
    note: Note,
    /// Whether the note is known to describe this very table.
    is_checked: bool,
    /// Whether the section has been filled to the head since this state was opened.
    pub is_live: bool,
    /// Only a lookup opens it.
    side_table: SideTable,
}

impl Follower {
    /// `earlier` is the same section's follower under an earlier version of the schema.
    pub async fn new(session: &Session, bound: Bound, earlier: Option<Self>) -> Result<Self> {
        let (state, rule, id) = (session.state.clone(), bound.rule.clone(), bound.section.id);
        let index = blocking(move || state.index(id.0.into(), &rule)).await?;
        let note: Note = serde_json::from_slice(&index.note()).unwrap_or_default();
        // A section whose input was widened has a new, empty index.
        if (earlier.as_ref()).is_some_and(|earlier| earlier.entry.bound.rule != bound.rule) {
            session.has_leftovers.store(true, Ordering::SeqCst);
        }
        let earlier = earlier.filter(|earlier| earlier.entry.bound.rule == bound.rule);
        let is_new = session.shared.table.filled_to(id) < Some(bound.section.first_new_block);
        let standing = earlier.as_ref().map(|it| it.entry.standing.lock().clone());
        let standing = standing.unwrap_or_else(|| Standing {
            feed: bound.source_table().is_none().then(|| session.own.clone()),
            revision: 0,
            readiness: if is_new {
                Readiness::Backfilling
            } else {
                Readiness::Loading
            },
        });
        let entry = Arc::new(Entry {
            needs: bound.needs(),
            bound,
            index,
            standing: Mutex::new(standing),
        });
        Ok(match earlier {
            Some(earlier) => Self { entry, ..earlier },
            None => Self {
                entry,
                note,
                is_checked: false,
                is_live: false,
                side_table: SideTable::default(),
            },
        })
    }

    /// Whether the index holds just the rows that the block at `frontier` may see.
    pub fn is_at(&self, frontier: BlockId) -> bool {
        self.entry.is_lookup() || self.note.settled == frontier
    }

    /// The last commit of its feed that it has followed.
    pub fn feed_commit(&self) -> CommitNumber {
        self.note.head.commit
    }

    /// Whether [`prepare`](Self::prepare) has anything to do.
    pub fn is_behind(&self, session: &Session, frontier: BlockId) -> bool {
        let wants_rows = session.goes_on_from(frontier);
        if self.entry.is_lookup() && !wants_rows {
            return false;
        }
        let feed = self.entry.standing.lock().feed.clone();
        let Some(feed) = feed.filter(|_| self.is_checked) else {
            return true;
        };
        let (head, followed) = (feed.table.head(), self.note.head);
        let lacks_rows = match self.entry.is_lookup() {
            true => self.note.settled < head.next_block || !feed.is_answering(),
            false => self.note.settled < frontier,
        };
        feed.last_change() > followed.revision
            || head.oldest_block > followed.oldest_block
            || (wants_rows && lacks_rows)
    }

    /// Follows changes to the rows that the index holds, and takes in some that it lacks. Says
    /// whether it now has them all.
    pub async fn prepare(&mut self, session: &Session) -> Result<bool> {
        if !self.entry.is_lookup() {
            let inputs = Arc::new(self.entry.bound.own.clone());
            return self.follow(session, &session.own, &inputs).await;
        }
        let outcome = self.follow_source(session).await;
        let outcome = outcome.map_err(|error| match error {
            DeriveError::Table(_) if !error.is_race() => {
                DeriveError::SourceUnavailable(error.to_string())
            }
            other => other,
        });
        if outcome.as_ref().is_err_and(|error| !error.is_race()) {
            (self.side_table, self.is_checked) = (SideTable::default(), false);
            self.entry.standing.lock().feed = None;
        }
        outcome
    }

    /// Call it once the fill of the blocks before `end` has committed. `head` is from before that.
    pub fn note_fill(&mut self, end: BlockId, head: &Head) {
        self.is_live |= end >= head.next_block;
        if !self.entry.is_lookup() {
            self.note.settled = end;
            self.save_note(head);
        }
    }

    async fn follow_source(&mut self, session: &Session) -> Result<bool> {
        let bound = &self.entry.bound;
        let (feed, inputs) = self.side_table.reach(&session.shared, bound).await?;
        self.follow(session, &feed, &Arc::new(inputs)).await
    }

    async fn follow(
        &mut self,
        session: &Session,
        feed: &Arc<Followed>,
        inputs: &Arc<Inputs>,
    ) -> Result<bool> {
        let (own, head) = (&session.shared.table, feed.table.head());
        let Some(frontier) = own.filled_to(self.entry.id()) else {
            return Ok(false);
        };
        self.is_live |= frontier >= own.head().next_block;
        let stored = match self.entry.is_lookup() {
            true => head.next_block,
            false => frontier.min(head.next_block),
        };
        self.settle(session, &feed.table, stored).await?;
        self.follow_changes(session, feed, inputs, head).await?;
        self.save_note(&head);
        self.entry.standing.lock().feed = Some(feed.clone());
        if !session.goes_on_from(frontier) {
            return Ok(true);
        }
        let missing = stored.0.saturating_sub(self.note.settled.0);
        let count = missing.min(BLOCKS_PER_STEP) as usize;
        let (listed, mut rows) = (feed.table.spans(self.note.settled, count).await?, 0);
        let unsettled = |span: Span| span.slice(self.note.settled..stored);
        let mut spans = Vec::from_iter(listed.into_iter().filter_map(unsettled));
        spans.retain(|span| {
            let positions = span.last().end().0 - span.first().first.0;
            rows += positions;
            rows - positions < ROWS_PER_STEP
        });
        if let Some(end) = spans.last().map(|span| span.ids().end) {
            self.absorb(feed, inputs, spans, |_| true).await?;
            self.note.settled = end;
            self.save_note(&head);
        }
        Ok(self.note.settled >= stored)
    }

    /// Leaves the index with settled blocks only. The table stores the blocks before `stored`.
    async fn settle(&mut self, session: &Session, table: &Table, stored: BlockId) -> Result<()> {
        let next = self.entry.index.next_block();
        // The note's head is from before its last fill, so a backup can have the one and not the other.
        let is_ahead = self.note.settled > stored;
        if !self.is_checked && (is_ahead || !is_in_history(&self.note.head, table).await?) {
            tracing::info!(
                "the table was restored, so `{}` is loaded again",
                self.entry.name()
            );
            (self.note, self.entry.standing.lock().readiness) =
                (Note::default(), Readiness::Loading);
        }
        // Another deriver may have filled the block. It read the same rows, unless they have derived
        // columns: a lookup may have seen its source at another moment.
        if self.is_checked && !self.entry.is_lookup() && self.entry.needs.is_empty() {
            self.note.settled = self.note.settled.max(next.min(stored));
        }
        let settled = self.note.settled;
        if next > settled {
            self.retract(session, move |index| index.retract_from(settled))
                .await?;
        }
        self.is_checked = true;
        Ok(())
    }

    async fn follow_changes(
        &mut self,
        session: &Session,
        feed: &Arc<Followed>,
        inputs: &Arc<Inputs>,
        head: Head,
    ) -> Result<()> {
        let (earlier, oldest) = (self.note.head, head.oldest_block);
        let holds_rows = self.note.settled > earlier.oldest_block;
        if oldest > earlier.oldest_block {
            self.retract(session, move |index| index.retract_before(oldest))
                .await?;
        }
        if holds_rows && feed.last_change() > earlier.revision {
            let mut revised = feed.table.blocks_revised_since(&earlier).await?;
            revised.retain(|block| block.id < self.note.settled);
            let mut amended = RangeSet::default();
            for block in revised {
                let tag = block.amended_revision(inputs.columns());
                if tag > earlier.revision {
                    amended.insert_one(block.id.0);
                } else if block.revision > earlier.revision {
                    let holes = erased_positions(&block);
                    let retraction = move |index: &Index| index.retract_rows(block.id, tag, &holes);
                    self.retract(session, retraction).await?;
                }
            }
            self.absorb_again(session, feed, inputs, &amended).await?;
        }
        self.note = Note {
            settled: self.note.settled.max(oldest),
            head,
        };
        Ok(())
    }

    /// Takes in the blocks whose ids are `amended`, reading each row group once.
    async fn absorb_again(
        &self,
        session: &Session,
        feed: &Arc<Followed>,
        inputs: &Arc<Inputs>,
        amended: &RangeSet,
    ) -> Result<()> {
        let mut done = BlockId(0);
        for id in amended.iter().flatten().map(BlockId) {
            if id >= done
                && let Some(span) = feed.table.span_of(id).await?
            {
                done = span.ids().end;
                let is_amended = |block: &Block| block.id >= id && amended.contains(block.id.0);
                self.absorb(feed, inputs, vec![span], is_amended).await?;
                session.has_leftovers.store(true, Ordering::SeqCst);
            }
        }
        Ok(())
    }

    /// Takes in the `wanted` blocks of `spans` as they are stored, in place of what the index has of
    /// them.
    async fn absorb(
        &self,
        feed: &Arc<Followed>,
        inputs: &Arc<Inputs>,
        spans: Vec<Span>,
        wanted: impl Fn(&Block) -> bool,
    ) -> Result<()> {
        let (schema, columns) = (inputs.schema().clone(), inputs.columns().to_vec());
        let mut reads = feed.clone().read(spans, schema, columns);
        while let Some((block, batch)) = reads.try_next().await? {
            if !wanted(&block) {
                continue;
            }
            let (entry, inputs) = (self.entry.clone(), inputs.clone());
            let absorbing = in_bulk(move || -> Result<()> {
                let (rows, tag) = (
                    inputs.rows(&batch)?,
                    block.amended_revision(inputs.columns()),
                );
                Ok(entry.index.absorb(block.id, tag, &rows)?)
            });
            absorbing.await?;
        }
        Ok(())
    }

    async fn retract(
        &self,
        session: &Session,
        retraction: impl FnOnce(&Index) -> Result<(), EngineError> + Send + 'static,
    ) -> Result<()> {
        let index = self.entry.index.clone();
        let held_rows = index.rows() > 0;
        blocking(move || retraction(&index)).await?;
        session.has_leftovers.fetch_or(held_rows, Ordering::SeqCst);
        Ok(())
    }

    /// `head` is the feed's, as lately seen.
    fn save_note(&self, head: &Head) {
        let note = serde_json::to_vec(&self.note).expect("a note is plain data");
        self.entry.index.set_note(note);
        let mut standing = self.entry.standing.lock();
        standing.revision = self.note.head.revision;
        if self.note.settled >= head.next_block {
            standing.readiness = Readiness::Ready;
        }
    }
}

/// Whether `table` once had this head, as far as its log can tell. A restored one may not have.
async fn is_in_history(head: &Head, table: &Table) -> Result<bool> {
    if *head == Head::default() || head.commit > table.head().commit {
        return Ok(*head == Head::default());
    }
    let commits = table.commits(head.commit..CommitNumber(head.commit.0 + 1));
    Ok((commits.await?.iter()).all(|commit| commit.head() == *head))
}

fn erased_positions(block: &Block) -> RangeSet {
    let (first, mut positions) = (block.first.0, RangeSet::default());
    for rows in block.holes().iter() {
        positions.insert(first + rows.start()..first + rows.end() + 1);
    }
    positions
}
