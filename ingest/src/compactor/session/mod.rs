//! A *session*: one unbroken period of reading and committing, from the table's last commit on.
//!
//! A restart reads from the committed offsets, so they never pass a record whose rows are not in the
//! table: neither a part of an unfinished entry nor anything that the join still holds.

mod taking;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use headrace_table::{Progress, StagedFile, stages};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::field::Empty;
use tracing::{Instrument, Span, debug_span};

use super::dedupe::Dedupe;
use super::opener::Opener;
use super::schedule::Schedule;
use super::screen::Screen;
use super::skew::Skew;
use super::{Compactor, retries};
use crate::blocking::blocking;
use crate::draft::Draft;
use crate::entry::Assembler;
use crate::error::{PipelineError, Result};
use crate::join::{Join, JoinInputs};
use crate::source::{Delivery, Offsets, Read, Share};

/// An ingest node that lost its disk mid-entry must not pin its partition's offset for good.
const UNFINISHED_ENTRY_PATIENCE: Duration = Duration::from_secs(6 * 3600);
const HURRIED_READS: u8 = 3;

#[derive(Default)]
struct Cursor {
    next: u64,
    parts: Assembler,
}

pub(super) enum Ending {
    Finished,
    Reassigned,
}

pub(super) struct Session<'a> {
    compactor: &'a Compactor,
    share: &'a Share,
    stop: &'a CancellationToken,
    /// The table's offsets, as last read or committed.
    committed: Offsets,
    cursors: BTreeMap<Arc<str>, Cursor>,
    opener: Opener<'a>,
    screen: Screen<'a>,
    join: Option<Join>,
    draft: Draft,
    schedule: Schedule,
    skew: Skew<'a>,
    /// How many more reads are committed as soon as they are taken.
    hurried_reads: u8,
    warned_of_strays: bool,
}

impl<'a> Session<'a> {
    pub async fn begin(
        compactor: &'a Compactor,
        share: &'a Share,
        stop: &'a CancellationToken,
    ) -> Result<Self> {
        let table = &compactor.table;
        table.refresh().await?;
        let sources = table.sources();
        let join = compactor.join.as_ref();
        let join = join.filter(|config| !share.shards(config.shards).is_empty());
        let join = join.map(|config| {
            let inputs = JoinInputs {
                table,
                config,
                share,
                sources: &compactor.sources,
                budget: compactor.budget,
                interval: compactor.commit_interval,
                metrics: &compactor.metrics.join,
            };
            blocking(|| Join::resume(inputs, &sources))
        });
        Ok(Self {
            compactor,
            share,
            stop,
            opener: Opener::new(table, &compactor.keys),
            screen: Screen {
                keys: &compactor.keys,
                metrics: &compactor.metrics,
                dedupe: Dedupe::new(table.clone()),
                gap_accepted: stages::written_off(table),
            },
            committed: Offsets::from_iter(sources.into_iter().map(|(name, s)| (name, s.offset))),
            cursors: BTreeMap::new(),
            join: join.transpose()?,
            draft: Draft::default(),
            schedule: Schedule::new(compactor.commit_interval, Instant::now()),
            skew: Skew::new(&compactor.metrics),
            hurried_reads: 0,
            warned_of_strays: false,
        })
    }

    /// Commits the next few reads at once. Call it after the table has refused a commit.
    ///
    /// Producers may keep sending the same requests into two compactors' partitions. A compactor
    /// that gathered rows for a whole interval would then be second every time, and commit nothing.
    /// That cannot happen with a join, which sends all copies of a row to one compactor.
    pub fn hurry(&mut self) {
        if self.join.is_none() {
            self.hurried_reads = HURRIED_READS;
        }
    }

    /// A session that is reassigned drops its draft, whose commit would only race the next owner's.
    pub async fn run(mut self, shares: &mut watch::Receiver<Share>) -> Result<Ending> {
        let outcome = self.read_and_commit(shares).await;
        // What came before a gap is whole, and may be gone from Kafka by the next start.
        if matches!(outcome, Ok(Ending::Finished) | Err(PipelineError::Gap(_))) {
            self.commit().await?;
        }
        outcome
    }

    async fn read_and_commit(&mut self, shares: &mut watch::Receiver<Share>) -> Result<Ending> {
        let mut inputs = self.inputs();
        loop {
            let commit_due = self.commit_due();
            let wake = (self.join.as_ref()).map_or(commit_due, |join| commit_due.min(join.due()));
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return Ok(Ending::Finished),
                Ok(()) = shares.changed() => return Ok(Ending::Reassigned),
                input = inputs.try_next() => match input? {
                    Some(Read::Entries(records)) => self.take_read(records).await?,
                    Some(Read::Decoded(read)) => self.take_rows(read)?,
                    Some(Read::Finished) | None => return Ok(Ending::Finished),
                },
                () = tokio::time::sleep_until(wake) => {}
            }
            self.release_joined().await?;
            if self.is_full() || Instant::now() >= self.commit_due() {
                self.commit().await?;
            }
        }
    }

    fn commit_due(&self) -> Instant {
        let Compactor { table, demand, .. } = self.compactor;
        let haste = demand.as_ref().and_then(|demand| demand.haste(table));
        self.schedule.due(self.draft.row_count(), haste)
    }

    async fn take_read(&mut self, records: Vec<Delivery>) -> Result<()> {
        if self.hurried_reads == 0 || records.is_empty() {
            return self.take_records(records).await;
        }
        self.hurried_reads -= 1;
        self.persist(|| self.compactor.table.refresh()).await?;
        self.take_records(records).await?;
        self.commit().await
    }

    /// Takes from the sources in turn.
    fn inputs(&self) -> BoxStream<'static, Result<Read>> {
        let sources = self.compactor.sources.iter();
        let reads = sources.map(|source| source.read(&self.committed, self.share));
        let merged = reads.reduce(|ours, next| stream::select(ours, next).boxed());
        merged.expect("a compactor has a source")
    }

    fn is_full(&self) -> bool {
        self.draft.bytes >= self.compactor.budget.rows
    }

    async fn release_joined(&mut self) -> Result<()> {
        let Some(join) = self.join.as_mut().filter(|j| Instant::now() >= j.due()) else {
            return Ok(());
        };
        let read = Self::read_through(&self.cursors);
        join.release(&read, &mut self.draft).await
    }

    async fn commit(&mut self) -> Result<()> {
        let span = debug_span!("commit", number = Empty, rows = Empty);
        self.commit_draft().instrument(span).await
    }

    async fn commit_draft(&mut self) -> Result<()> {
        let Compactor {
            table,
            sources,
            metrics,
            ..
        } = self.compactor;
        let began = Instant::now();
        let read = Self::read_through(&self.cursors);
        if !self.is_full() && (self.join.as_ref()).is_some_and(|join| join.is_rebuilding(&read)) {
            // This heartbeat carries no offsets, so it cannot make another compactor's commit fail.
            // Two compactors that kept failing each other's commits would never finish rebuilding.
            self.persist(|| table.commit(Vec::new(), Progress::default()))
                .await?;
            self.compactor.pulse.beat();
            self.schedule.committed(began..Instant::now(), 0);
            return Ok(());
        }
        self.abandon_unfinished();
        let mut draft = std::mem::take(&mut self.draft);
        let safe = self.record_offsets(&mut draft.progress);
        for source in sources {
            source.add_to_commit(&mut draft.progress);
        }
        if let Some(join) = &mut self.join {
            join.record(read, &safe, &mut draft.progress);
        }

        let files = self.write_file(&mut draft).await?;
        let (progress, rows) = (draft.progress, files.iter().map(StagedFile::rows).sum());
        let publishing = self.persist(|| table.commit(files.clone(), progress.clone()));
        let head = publishing.instrument(debug_span!("publish")).await?;
        Span::current()
            .record("number", head.commit.0)
            .record("rows", rows);

        metrics.committed_rows.inc_by(rows);
        for (key, numbers) in progress.claims.iter().chain(&progress.permanent_claims) {
            self.screen.dedupe.committed(*key, numbers);
        }
        let moved = progress.offsets.into_iter();
        (self.committed).extend(moved.map(|(source, offsets)| (source, offsets.end)));
        for (name, offset) in safe {
            if let Some(source) = sources.iter().find(|source| source.covers(&name)) {
                source.release(&name, offset);
            }
        }
        if let Some(join) = &mut self.join {
            join.committed().await;
        }
        let oldest_held = |source: &str| self.join.as_ref()?.oldest_held(source);
        metrics.partitions.committed(oldest_held);
        self.skew.report(table);
        self.compactor.pulse.beat();
        self.schedule.committed(began..Instant::now(), rows);
        Ok(())
    }

    async fn write_file(&self, draft: &mut Draft) -> Result<Vec<StagedFile>> {
        let Compactor { table, keys, .. } = self.compactor;
        if !draft.has_rows() {
            return Ok(Vec::new());
        }
        let schema = table.schema();
        let batches = blocking(|| draft.take_batches(table, &schema))?;
        let writing = self.persist(|| table.write_file(keys, &schema, batches.clone()));
        Ok(vec![writing.instrument(debug_span!("write_file")).await?])
    }

    /// Returns, for each source, the offset below which every record is done with.
    fn record_offsets(&self, progress: &mut Progress) -> Offsets {
        let mut safe = Offsets::new();
        for (source, cursor) in &self.cursors {
            let held = self.join.as_ref().and_then(|join| join.first_held(source));
            let needed = [held, cursor.parts.first_offset()].into_iter().flatten();
            let offset = needed.fold(cursor.next, u64::min);
            let from = self.committed.get(&**source).copied();
            if from < Some(offset) {
                (progress.offsets).insert(source.to_string(), from.unwrap_or(0)..offset);
            }
            safe.insert(source.to_string(), offset);
        }
        safe
    }

    fn read_through(cursors: &BTreeMap<Arc<str>, Cursor>) -> Offsets {
        let cursors = cursors.iter();
        Offsets::from_iter(cursors.map(|(source, cursor)| (source.to_string(), cursor.next)))
    }

    fn cursor(&mut self, source: &Arc<str>) -> &mut Cursor {
        self.cursors.entry(Arc::clone(source)).or_default()
    }

    fn abandon_unfinished(&mut self) {
        let now = self.compactor.table.now();
        let cutoff = now.saturating_sub(UNFINISHED_ENTRY_PATIENCE);
        for cursor in self.cursors.values_mut() {
            for header in cursor.parts.abandon_before(cutoff) {
                self.compactor.metrics.unusable_records.inc();
                tracing::error!(
                    "spool {} sent only some parts of the entry that it accepted at {}; start its \
                     ingest node to have it sent again",
                    header.spool,
                    header.stamp.time
                );
            }
        }
    }

    /// Retries while the store fails. A new session would work too, but would read it all again.
    async fn persist<T, Attempt: Future<Output = headrace_table::Result<T>>>(
        &self,
        attempt: impl FnMut() -> Attempt,
    ) -> Result<T> {
        let mut failures = 0_u32;
        let attempts = (retries(&self.compactor.table).retry(attempt))
            .when(|error| error.is_retryable() && !self.stop.is_cancelled())
            .notify(|error, _| {
                failures += 1;
                if failures.is_power_of_two() {
                    tracing::warn!("{error}; trying again");
                }
            });
        Ok(attempts.await?)
    }
}
