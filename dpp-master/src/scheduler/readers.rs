//! The scheduler as ranks see it: how far ahead of them work goes, and when they hear of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_table::{BlockId, MAX_BLOCK_BYTES};

use super::Scheduler;
use super::demand::{Reading, SplitId, Wanted};
use super::pending::Obstacle;
use super::run::{Posted, Run};
use super::splits::Splits;
use super::stream::Stream;
use super::window::Window;
use crate::bulletin::SplitNotice;

/// How many small splits are worked on ahead of one run, unless workers have more slots than this.
const LOOKAHEAD_SPLITS: u64 = 256;
const MAX_LOOKAHEAD_SPLITS: u64 = 16_384;
/// The master keeps about 100 bytes for each.
const MAX_LOOKAHEAD_BLOCKS: u64 = 1 << 20;
const MAX_SPLITS_PER_BULLETIN: u64 = 8192;
/// A bulletin or a reply ends once it has this many blocks, which take about 500 KB in either form.
const BLOCKS_PER_REPLY: u64 = 32_768;
const BLOCKS_IN_FULL_PER_REPLY: u64 = 1024;

/// Where a window ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frontier {
    /// The block that follows it.
    pub next: BlockId,
    /// About how many more splits would fit.
    pub room: u64,
    /// The run wants no further block.
    pub is_at_end: bool,
}

impl Scheduler {
    /// Notes that a rank stands at `from`. Returns where its window ends, or None if it needs no
    /// window, because there are [`bulletins`](Self::bulletins) for it.
    pub fn stand(&mut self, reading: &Reading, from: BlockId, now: Instant) -> Option<Frontier> {
        let stream = self.streams.entry(reading.job.digest.clone());
        let stream = stream.or_insert_with(|| Stream::new(reading.job.clone()));
        // Workers compute ahead in the form that the latest run reads, as after a job moves to a GPU.
        if stream.job.for_device != reading.job.for_device
            && !stream.runs.contains_key(&reading.into())
        {
            stream.job = reading.job.clone().into();
        }
        // Jobs with one digest may differ in operators that only unused features call.
        if stream.job.operators != reading.job.operators
            && self.fleet.capacity_for(&stream.job.operators).workers == 0
        {
            stream.job = reading.job.clone().into();
        }
        let run = stream.runs.entry(reading.into()).or_default();
        run.stand(reading.id, from, &mut stream.splits, now);
        self.frontier(reading, from)
    }

    /// Where the run's window at `from` ends, if it has one there.
    pub fn frontier(&self, reading: &Reading, from: BlockId) -> Option<Frontier> {
        let (splits, run, window) = self.window(reading, from)?;
        Some(Frontier {
            next: window.blocks().end,
            room: self.room_in_window(reading, splits, run, window),
            is_at_end: window.is_at_end,
        })
    }

    /// Adds `span` to the window at `from`, if it comes next and there is room. Says whether it did.
    pub fn extend(&mut self, reading: &Reading, from: BlockId, span: Wanted, now: Instant) -> bool {
        let (id, frontier) = (span.id(), self.frontier(reading, from));
        let fits = frontier.is_some_and(|frontier| frontier.next == id.first && frontier.room > 0);
        if fits
            && let Some(Stream { runs, splits, .. }) = self.streams.get_mut(&reading.job.digest)
            && let Some(run) = runs.get_mut(&reading.into())
            && let Some(window) = run.windows.get_mut(&from)
            && window.push(span, reading.is_urgent, splits)
            && let Some(holder) = self.holders.of(id.first)
            && (self.fleet.get(holder)).is_some_and(|holder| holder.has(&reading.job.operators))
            && splits.reserve(id, holder, now)
        {
            self.summoned.push(holder.clone());
        }
        fits
    }

    /// Notes that the run ends where its window at `from` does.
    pub fn end_run(&mut self, reading: &Reading, from: BlockId) {
        if let Some((_, window)) = self.window_mut(reading, from) {
            window.is_at_end = true;
        }
    }

    /// How much longer to let results gather, if some of the window at `from` is done, but less than
    /// a bulletin could hold.
    pub fn gathering(&self, reading: &Reading, from: BlockId, now: Instant) -> Option<Duration> {
        let (splits, run, window) = self.window(reading, from)?;
        let most = self.splits_per_bulletin(reading, splits, *window.splits.front()?);
        let is_pending = |index: usize| splits.pending.contains_key(&window.splits[index]);
        if is_pending(0) || !is_pending(most.min(window.len()) - 1) {
            return None;
        }
        // Workers must not run out of splits meanwhile, nor do more than one bulletin can tell of.
        let spare = (window.len() as u64).saturating_sub(self.fleet.slots);
        let rounds = spare.min(most as u64) as f64 / self.fleet.slots.max(1) as f64;
        let due = window.posted? + splits.usual.gathering(run.ranks.len(), rounds.max(1.0));
        (due > now).then(|| due - now)
    }

    /// Posts what is done at the start of the window at `from`, or else says what is in the way, if
    /// that is more than the work itself.
    pub fn post(&mut self, reading: &Reading, from: BlockId, now: Instant) -> Option<Obstacle> {
        let (splits, run, window) = self.window(reading, from)?;
        let first = *window.splits.front()?;
        let operators = &reading.job.operators;
        let workers = self.fleet.capacity_for(operators).workers;
        if workers == 0 {
            return Some(Obstacle::Workers(self.fleet.lack_of(operators)));
        }
        if let Some(pending) = splits.pending.get(&first) {
            let obstacle = pending.obstacle(first.first, workers, now)?;
            // A job must fail at the block that is at fault, and not at the start of its span.
            let is_final = matches!(obstacle, Obstacle::Final(_) | Obstacle::Panicked(_));
            let (splits, window) = self.window_mut(reading, from)?;
            let is_halved = is_final && window.halve_first(reading.is_urgent, splits);
            return (!is_halved).then_some(obstacle);
        }
        let posted = self.draft(reading, splits, run, window, now);
        let stream = self.streams.get_mut(&reading.job.digest)?;
        (stream.runs.get_mut(&reading.into())?).post(posted, &mut stream.splits);
        None
    }

    /// The run's consecutive bulletins from block `from` on.
    pub fn bulletins(&self, reading: &Reading, from: BlockId) -> Vec<Arc<Posted>> {
        (self.run(reading)).map_or_else(Vec::new, |(_, run)| {
            run.bulletins_from(from, self.blocks_per_reply(reading))
        })
    }

    /// Whether the reader must be told of each block in full, for its own sake or a worker's.
    pub fn spells_out(&self, reading: &Reading) -> bool {
        reading.is_older || self.fleet.older > 0
    }

    fn blocks_per_reply(&self, reading: &Reading) -> u64 {
        match self.spells_out(reading) {
            true => BLOCKS_IN_FULL_PER_REPLY,
            false => BLOCKS_PER_REPLY,
        }
    }

    /// Of workers' recent time, the share spent waiting for the store.
    pub fn storage_share(&self, reading: &Reading) -> f64 {
        // Splits' own times are second best: they count reads that prefetching hides.
        let of_splits = || Some(self.run(reading)?.0.usual.storage_share());
        (self.fleet.starved_share.or_else(of_splits)).unwrap_or_default()
    }

    /// The window's first split is done, and there is a worker.
    fn draft(
        &self,
        reading: &Reading,
        splits: &Splits,
        run: &Run,
        window: &Window,
        now: Instant,
    ) -> Posted {
        let most = self.splits_per_bulletin(reading, splits, window.splits[0]);
        let (mut notices, mut revised) = (Vec::new(), Vec::new());
        for id in window.splits.iter().take(most) {
            let split = &splits.all[id];
            let holder = split.done.as_ref().and_then(|done| {
                let another = || self.fleet.pick(id.first, &reading.job.operators, &[]);
                self.fleet.get(&done.worker).or_else(another)
            });
            let Some(holder) = holder else { break };
            notices.push(SplitNotice {
                blocks: &split.span.blocks,
                revision: split.span.revision(),
                decoded_bytes: split.span.bytes,
                worker: holder.number,
            });
            revised.extend_from_slice(&split.span.revised);
            let blocks = id.end().0 - window.blocks().start.0;
            if blocks >= self.blocks_per_reply(reading) || run.has_border_at(id.end()) {
                break;
            }
        }
        Posted::new(&notices, revised, now)
    }

    /// A window should keep every slot and thread busy, but not be so long that results are evicted
    /// before they are fetched. Splits to come are taken to be like those in it.
    fn room_in_window(
        &self,
        reading: &Reading,
        splits: &Splits,
        run: &Run,
        window: &Window,
    ) -> u64 {
        let (count, blocks) = (window.len() as u64, window.blocks());
        let Some(split_bytes) = window.bytes.max(1).checked_div(count) else {
            return 1;
        };
        if blocks.end.0 - blocks.start.0 >= MAX_LOOKAHEAD_BLOCKS {
            return 0;
        }
        let for_threads = (self.fleet.threads + 1).saturating_mul(MAX_BLOCK_BYTES as u64);
        let for_threads = (for_threads / split_bytes.max(1)).min(LOOKAHEAD_SPLITS);
        // Splits end out of order, and a window moves only when its first has, with a bulletin.
        let rounds = (splits.usual.rounds_per_bulletin(run.ranks.len())).saturating_add(2);
        let to_keep_busy = for_threads.max(self.fleet.slots.saturating_mul(rounds));
        let room = self.room_for(&reading.job.operators);
        let in_memory = room / 2 / splits.usual.result_bytes_of(split_bytes).max(1);
        (to_keep_busy.min(in_memory).min(MAX_LOOKAHEAD_SPLITS)).saturating_sub(count)
    }

    /// A bulletin's splits leave the window, which is then filled, while their results still wait to
    /// be fetched. So they must be few, or they would push out what trailing ranks and jobs need.
    fn splits_per_bulletin(&self, reading: &Reading, splits: &Splits, first: SplitId) -> usize {
        let each = splits.usual.result_bytes_of(splits.all[&first].span.bytes);
        let most = MAX_SPLITS_PER_BULLETIN
            .min(self.blocks_per_reply(reading).div_ceil(first.blocks.into()));
        (self.room_for(&reading.job.operators) / 8 / each.max(1)).clamp(1, most) as usize
    }

    fn run(&self, reading: &Reading) -> Option<(&Splits, &Run)> {
        let stream = self.streams.get(&reading.job.digest)?;
        Some((&stream.splits, stream.runs.get(&reading.into())?))
    }

    fn window(&self, reading: &Reading, from: BlockId) -> Option<(&Splits, &Run, &Window)> {
        let (splits, run) = self.run(reading)?;
        Some((splits, run, run.windows.get(&from)?))
    }

    fn window_mut(
        &mut self,
        reading: &Reading,
        from: BlockId,
    ) -> Option<(&mut Splits, &mut Window)> {
        let stream = self.streams.get_mut(&reading.job.digest)?;
        let run = stream.runs.get_mut(&reading.into())?;
        Some((&mut stream.splits, run.windows.get_mut(&from)?))
    }
}
