//! The ranks that report under one name, and what follows from them: lag, SLA and stalls.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use headrace_proto::v1::{ProgressRequest, RunMember};
use headrace_table::{ColumnId, Position, Timestamp};
use serde::{Deserialize, Serialize};

use super::comeback::Comeback;
use super::gap::Gap;
use super::rank::{Place, Rank, SILENCE};
use super::steps::Steps;
use super::time_use::TimeUse;
use super::{Delays, Upstream};
use crate::recent::ratio;
use crate::status::unix_seconds;
use crate::{
    Bottleneck, JobState, JobStatus, LagByStage, OperatorStatus, PipelineStage, RunEnd, Sla,
};

/// A backfill that has not moved for this long, or for its SLA, is no longer catching up.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// A rank that crashed has this long to come back before retention may take its rows.
const ROWS_KEPT_AFTER_SILENCE: Duration = Duration::from_secs(600);
const HISTORY_STEP_SECONDS: f64 = 5.0;
const HISTORY_POINTS: usize = 180;
const MAX_DELAYS_PER_REPORT: usize = 256;

pub struct Job {
    pub sla: Option<Duration>,
    pub max_idle: Option<Duration>,
    pub since_accept: Delays,
    pub since_event: Delays,
    /// Kept while the table cannot be read.
    pub unread: Unread,
    pub steps: Steps,
    /// By reader. Never empty once the job has been heard or restored.
    pub(super) ranks: BTreeMap<String, Rank>,
    has_caught_up: bool,
    pub(super) known_since: Timestamp,
    /// The slowest rank's position, and when it came there.
    moved: (Position, Timestamp),
    /// Since it became a backfill, through any relaunches.
    gap: Gap,
    /// From a relaunch until it has caught up.
    comeback: Option<Comeback>,
    /// Whether its lag was a breach when it was last assessed.
    was_breached: bool,
    history: VecDeque<(f64, f64, Option<PipelineStage>)>,
}

/// The committed rows that the slowest rank has yet to pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unread {
    pub rows: u64,
    /// When the oldest began to age.
    pub since: Option<Timestamp>,
    /// The same for those that lack a derived column that the job reads.
    pub underived_since: Option<Timestamp>,
    /// The table has passed the run's end, so no event that is still on its way is for this job.
    pub is_all: bool,
}

/// What a later master needs to go on showing a job whose trainer has gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedJob {
    pub name: String,
    pub sla: Option<Duration>,
    #[serde(default)]
    pub max_idle: Option<Duration>,
    pub has_caught_up: bool,
    pub is_running: bool,
    pub slowest: Place,
    pub last_seen: Timestamp,
}

impl Job {
    pub fn new(now: Timestamp) -> Self {
        Self {
            sla: None,
            max_idle: None,
            since_accept: Delays::default(),
            since_event: Delays::default(),
            unread: Unread::default(),
            steps: Steps::default(),
            ranks: BTreeMap::new(),
            has_caught_up: false,
            known_since: now,
            moved: (Position(0), now),
            gap: Gap::default(),
            comeback: None,
            was_breached: false,
            history: VecDeque::new(),
        }
    }

    pub fn hear(
        &mut self,
        member: &RunMember,
        progress: &ProgressRequest,
        head: Position,
        now: Timestamp,
    ) {
        let sla = progress.freshness_sla_seconds;
        let sla = sla.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        self.sla = sla.or(self.sla);
        if !self.ranks.contains_key(&member.reader_id) {
            let had_caught_up =
                self.has_caught_up || self.comeback.is_some_and(|c| c.had_caught_up);
            if self.slowest().is_some() && (had_caught_up || self.was_breached) {
                self.comeback = Some(Comeback::new(had_caught_up, self.was_breached));
            }
            // A run that begins behind the last one is a backfill; one that goes on from it is not.
            let last = self.slowest().map(|rank| rank.place.position);
            self.has_caught_up &= last.is_some_and(|last| progress.position >= last.0);
        }
        let rank = self.ranks.entry(member.reader_id.clone()).or_default();
        if rank.rows_yielded.is_some_and(|rows| progress.rows > rows) {
            self.steps.observe(now);
        }
        rank.hear(member, progress, head, sla, now);
        self.max_idle = rank.max_idle.or(self.max_idle);
        for delay in progress.delays.iter().take(MAX_DELAYS_PER_REPORT) {
            self.since_accept.observe(delay.since_accept_seconds);
            if let Some(seconds) = delay.since_event_seconds {
                self.since_event.observe(seconds);
            }
        }
    }

    pub fn restore(&mut self, saved: &SavedJob) {
        match self.slowest().map(|rank| rank.place.position) {
            Some(position) if position < saved.slowest.position => {}
            _ => self.has_caught_up |= saved.has_caught_up,
        }
        if self.ranks.is_empty() {
            (self.sla, self.max_idle) = (saved.sla, saved.max_idle);
        }
        let rank = Rank::remembered(saved.slowest, saved.last_seen);
        self.ranks.insert(String::new(), rank);
    }

    /// None for a job that has finished.
    pub fn saved(&self, name: &str, now: Timestamp) -> Option<SavedJob> {
        Some(SavedJob {
            name: name.to_owned(),
            sla: self.sla,
            max_idle: self.max_idle,
            // A restart of the master must not excuse what the relaunch did not.
            has_caught_up: self.has_caught_up
                || (self.comeback).is_some_and(|c| c.had_caught_up && !c.is_gaining(now)),
            is_running: self.state(now) == JobState::Running,
            slowest: self.slowest()?.place,
            last_seen: self.last_seen(),
        })
    }

    /// A rank that has stopped counts until a later one takes its place, or the job is relaunched
    /// at another size.
    pub fn review(&mut self, now: Timestamp) {
        let mut latest_by_rank = HashMap::new();
        let mut latest = (Timestamp(i64::MIN), 0);
        for Rank { place, seen, .. } in self.ranks.values() {
            let of_rank = latest_by_rank.entry(place.rank).or_insert(*seen);
            *of_rank = (*seen).max(*of_rank);
            latest = latest.max((*seen, place.world_size));
        }
        self.ranks.retain(|_, rank| {
            let is_replaced =
                latest_by_rank[&rank.place.rank] > rank.seen || rank.place.world_size != latest.1;
            rank.is_live(now) || !is_replaced
        });
        // A reader that merely shares the name must not lift the SLA.
        if self.live(now).next().is_some() {
            self.sla = self.live(now).filter_map(|rank| rank.sla).min();
            self.max_idle = self.live(now).filter_map(|rank| rank.max_idle).min();
        }
        self.has_caught_up |= self.ranks.values().all(|rank| rank.has_reached_head);
        if self.position() != self.moved.0 {
            self.moved = (self.position(), now);
        }
    }

    fn slowest(&self) -> Option<&Rank> {
        let unfinished = self.ranks.values().filter(|rank| !rank.has_finished);
        unfinished.min_by_key(|rank| rank.place.position)
    }

    pub(super) fn live(&self, now: Timestamp) -> impl Iterator<Item = &Rank> {
        self.ranks.values().filter(move |rank| rank.is_live(now))
    }

    /// The slowest rank's position and where its run ends, unless the job has finished.
    pub fn reading(&self) -> Option<(Position, RunEnd)> {
        (self.slowest()).map(|rank| (rank.place.position, rank.place.end))
    }

    /// The columns that the slowest rank reads.
    pub fn columns(&self) -> &[ColumnId] {
        self.slowest().map_or(&[], |rank| &rank.columns)
    }

    /// The first row that the trainer has yet to learn.
    pub fn cursor(&self) -> Position {
        let cursors = self.ranks.values().map(|rank| rank.resume_position);
        cursors.max().unwrap_or_default()
    }

    fn position(&self) -> Position {
        let rank = self.slowest().or(self.ranks.values().next());
        rank.map_or(Position(0), |rank| rank.place.position)
    }

    pub fn state(&self, now: Timestamp) -> JobState {
        match self.slowest() {
            None => JobState::Finished,
            Some(_) if self.live(now).any(|rank| !rank.has_finished) => JobState::Running,
            Some(_) => JobState::Gone,
        }
    }

    pub fn last_seen(&self) -> Timestamp {
        let times = self.ranks.values().map(|rank| rank.seen);
        times.max().unwrap_or(self.known_since)
    }

    pub fn is_urgent(&self, reader: &str) -> bool {
        let follows = |rank: &Rank| rank.place.end == RunEnd::default();
        self.sla.is_some() && self.has_caught_up && self.ranks.get(reader).is_some_and(follows)
    }

    pub fn needed_from(&self, now: Timestamp) -> Option<Position> {
        let ranks = self.ranks.values();
        let present =
            ranks.filter(|rank| !rank.has_left && now.since(rank.seen) < ROWS_KEPT_AFTER_SILENCE);
        present.map(|rank| rank.resume_position).min()
    }

    pub fn time_use(&self, now: Timestamp) -> TimeUse {
        let live = self.live(now);
        live.fold(TimeUse::default(), |sum, rank| sum + rank.recent_time)
    }

    pub fn buffer_fill(&self, now: Timestamp) -> f64 {
        let fills = self.live(now).map(|rank| rank.buffer_fill);
        ratio(fills.sum(), self.live(now).count() as f64)
    }

    fn lag(&self, mut upstream: Upstream, now: Timestamp) -> LagByStage {
        let Some(slowest) = self.slowest() else {
            return LagByStage::default();
        };
        let age = |since: Option<Timestamp>| since.map_or(Duration::ZERO, |since| now.since(since));
        let unread = age(self.unread.since);
        let mut underived = age(self.unread.underived_since).min(unread);
        // Rows that wait for more to make a step are held up by the same thing.
        let is_waiting = slowest.recent_time.share(Bottleneck::Derive) > 0.5;
        if slowest.awaits_fill && slowest.is_live(now) && is_waiting {
            underived = unread;
        }
        if self.unread.is_all {
            upstream = Upstream {
                unreadable: upstream.unreadable.min(unread),
                ..Upstream::default()
            };
        }
        let workers_share = match slowest.is_live(now) {
            true => slowest.recent_time.workers_share(),
            false => 0.0,
        };
        LagByStage::split(upstream, underived, unread, workers_share)
    }

    /// Says how the job stands, and adds that to its history.
    pub fn assess(&mut self, name: &str, upstream: Upstream, now: Timestamp) -> JobStatus {
        let (lag, state) = (self.lag(upstream, now), self.state(now));
        self.record(&lag, now);
        (self.steps).assume(upstream.last_event.unwrap_or(now).min(self.known_since));
        self.follow_gap(lag.total(), now);
        let time_use = self.time_use(now);
        let sizes = self.ranks.values().map(|rank| rank.place.world_size);
        let sla = self.sla.map(|sla| self.judge(lag.total(), sla, now));
        self.was_breached = sla == Some(Sla::Breached);
        let awaiting = self.live(now).filter_map(|rank| rank.awaiting_step);
        let (awaiting_rows, awaiting_since) = awaiting.min_by_key(|a| a.1).unwrap_or((0, now));
        let is_overdue = self.was_breached && lag.slowest() == Some(PipelineStage::Trainer);
        let bottleneck = match time_use.bottleneck() {
            // Those waits are over: there is data, and the trainer is not taking it.
            Some(Bottleneck::NoNewData) if is_overdue => Some(Bottleneck::Trainer),
            bottleneck => bottleneck,
        };
        let rates = self.live(now).map(|rank| rank.rows.per_second());
        JobStatus {
            name: name.to_owned(),
            state,
            position: self.position(),
            rows_behind: self.unread.rows,
            lag_seconds: lag.total(),
            lag_by_stage: lag,
            slowest_stage: lag.slowest(),
            sla: (self.idle_too_long(upstream, now)).map_or(sla, |_| Some(Sla::Breached)),
            sla_seconds: self.sla.map(|sla| sla.as_secs_f64()),
            max_idle_seconds: self.max_idle.map(|idle| idle.as_secs_f64()),
            rows_awaiting_batch: awaiting_rows,
            batch_wait_seconds: now.since(awaiting_since).as_secs_f64(),
            ranks: self.live(now).count() as u32,
            world_size: sizes.max().unwrap_or_default(),
            rows_per_second: rates.fold(0.0, |sum, rate| sum + rate),
            stall_share: time_use.stall_share().min(1.0),
            bottleneck: bottleneck.filter(|_| state == JobState::Running),
            last_seen: unix_seconds(self.last_seen()),
            lag_history: self.history.iter().copied().collect(),
            operators: OperatorStatus::of(self.operators(now).flatten()),
        }
    }

    fn follow_gap(&mut self, lag: f64, now: Timestamp) {
        if self.has_caught_up || self.state(now) == JobState::Finished {
            (self.gap, self.comeback) = (Gap::default(), None);
            return;
        }
        self.gap.observe(self.unread.rows, lag, now);
        let mut ranks = self.ranks.values();
        let is_underway = ranks.all(|r| r.has_finished || (r.has_yielded && r.is_live(now)));
        if let Some(comeback) = &mut self.comeback {
            comeback.observe(is_underway, lag, self.unread.rows, now);
        }
    }

    fn judge(&self, lag: f64, sla: Duration, now: Timestamp) -> Sla {
        // Ranks take a moment to find a master that has just started.
        let is_there =
            self.state(now) == JobState::Running || now.since(self.known_since) <= SILENCE;
        let is_moving = now.since(self.moved.1) <= STUCK_AFTER.max(sla);
        let is_gaining = match self.comeback {
            Some(comeback) => comeback.is_gaining(now),
            None => !self.gap.is_widening,
        };
        if lag <= sla.as_secs_f64() {
            Sla::Ok
        } else if !self.has_caught_up && is_there && is_moving && is_gaining {
            Sla::CatchingUp
        } else {
            Sla::Breached
        }
    }

    fn record(&mut self, lag: &LagByStage, now: Timestamp) {
        let step = (unix_seconds(now) / HISTORY_STEP_SECONDS).floor() * HISTORY_STEP_SECONDS;
        let point = (step, lag.total(), lag.slowest());
        match self.history.back_mut() {
            Some(last) if last.0 >= step && last.1 >= point.1 => {}
            Some(last) if last.0 >= step => *last = (last.0, point.1, point.2),
            _ => self.history.push_back(point),
        }
        if self.history.len() > HISTORY_POINTS {
            self.history.pop_front();
        }
    }
}
