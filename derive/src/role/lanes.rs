//! Keeps a follower for each section, groups the followers into lanes, and runs those side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use headrace_table::{BlockId, SectionId};
use tokio::time::{Instant, sleep};

use super::blocking::blocking;
use super::error::{DeriveError, Result};
use super::follower::Follower;
use super::session::Session;
use super::step::{Member, able_to_fill, take_step};
use crate::definition::Bound;

/// A commit wakes the lanes at once. This is for retries, and for lookups' sources.
const TICK: Duration = Duration::from_millis(50);
const BINDING_PAUSE: Duration = Duration::from_secs(1);
/// A lane waits for one that is this few blocks behind, to go on as one.
const NEAR: u64 = 2;
/// Or this few, if it is no nearer to the head itself.
const NEAR_IN_A_BACKFILL: u64 = 64;
/// When catching up, a section is given up after this many failures in a row.
const MOST_FAILURES: u32 = 5;
/// When catching up, how long another deriver has to appear, if a section reads one of its sections.
const PATIENCE_WITH_OTHERS: Duration = Duration::from_secs(5);

/// Sections that fail keep to lanes of their own, so that their attempts hold up no others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lane {
    frontier: BlockId,
    is_troubled: bool,
}

type Step<'a> = BoxFuture<'a, (Lane, Vec<Member>, Result<()>)>;

pub(super) struct Lanes<'a> {
    session: &'a Session,
    idle: BTreeMap<SectionId, Member>,
    steps: FuturesUnordered<Step<'a>>,
    /// The lanes of `steps`, and whether each is loading rather than filling.
    busy: BTreeMap<Lane, bool>,
    /// The sections whose indexes the state was last told to keep.
    kept: Option<BTreeSet<SectionId>>,
    next_binding: Instant,
    last_work: Instant,
}

impl<'a> Lanes<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self {
            session,
            idle: BTreeMap::new(),
            steps: FuturesUnordered::new(),
            busy: BTreeMap::new(),
            kept: None,
            next_binding: Instant::now(),
            last_work: Instant::now(),
        }
    }

    /// Runs until the session's target is reached, or no section is left.
    pub async fn run(&mut self) -> Result<()> {
        let mut commits = self.session.shared.table.watch();
        loop {
            commits.mark_unchanged();
            self.follow_schema().await?;
            if self.steps.is_empty() && self.unfinished().is_empty() {
                return Ok(());
            }
            self.start_steps();
            if self.steps.is_empty() && self.session.target.is_some() {
                self.check_not_stuck().await?;
            }
            tokio::select! {
                biased;
                Some((lane, members, outcome)) = self.steps.next() => {
                    self.busy.remove(&lane);
                    self.idle.extend(members.into_iter().map(|member| (member.id(), member)));
                    self.last_work = Instant::now();
                    outcome?;
                    // A step that never had to wait must not keep the reports from being written.
                    tokio::task::yield_now().await;
                }
                _ = commits.changed() => {}
                () = sleep(TICK) => {}
            }
        }
    }

    /// Lets the steps that are under way delete what they have half written.
    pub async fn halt(&mut self) {
        self.session.halt.cancel();
        while self.steps.next().await.is_some() {}
    }

    /// The sections that have rows to fill, now or later.
    fn unfinished(&self) -> Vec<(SectionId, String)> {
        let (shared, schema) = (&self.session.shared, self.session.shared.table.schema());
        let mut sections = shared.options.sections(&schema);
        sections.retain(|section| {
            let frontier = shared.table.filled_to(section.id);
            frontier.is_some_and(|frontier| self.session.goes_on_from(frontier))
        });
        sections.iter().map(|it| (it.id, it.name.clone())).collect()
    }

    /// Starts, stops and rebinds followers as the schema changes. One that is busy has its turn later.
    async fn follow_schema(&mut self) -> Result<()> {
        let session = self.session;
        let (shared, schema) = (&session.shared, session.shared.table.schema());
        let sections = shared.options.sections(&schema);
        let wanted = BTreeSet::from_iter(sections.iter().map(|section| section.id));
        self.drop_all_but(wanted).await?;
        if Instant::now() < self.next_binding {
            return Ok(());
        }
        for section in sections {
            let is_old =
                |it: &Member| it.follower.entry.bound.own.schema().version < schema.version;
            let is_new = shared.roster.entry(section.id).is_none();
            if !is_new && !self.idle.get(&section.id).is_some_and(is_old) {
                continue;
            }
            let bound = match Bound::load(&shared.table, &shared.keys, &schema, section).await {
                Ok(bound) => bound,
                Err(error) if session.target.is_some() => return Err(error.into()),
                Err(error) => {
                    let fault =
                        DeriveError::from(error).to_fault(&section.name, shared.table.now());
                    shared.roster.set_fault(&section.name, fault);
                    self.next_binding = Instant::now() + BINDING_PAUSE;
                    continue;
                }
            };
            let earlier = self.idle.remove(&section.id).map(|member| member.follower);
            let follower = Follower::new(session, bound, earlier).await?;
            shared.roster.enter(follower.entry.clone());
            self.idle.insert(section.id, Member::new(follower));
        }
        Ok(())
    }

    /// The index of a section that is gone stays until its last step has ended.
    async fn drop_all_but(&mut self, mut kept: BTreeSet<SectionId>) -> Result<()> {
        let roster = &self.session.shared.roster;
        let gone = self.idle.extract_if(.., |id, _| !kept.contains(id));
        let gone = Vec::from_iter(gone.map(|(id, _)| id));
        let entered = roster.entries().into_iter().map(|entry| entry.id());
        kept.extend(entered.filter(|id| !gone.contains(id)));
        if self.kept.as_ref() != Some(&kept) {
            let ids = Vec::from_iter(kept.iter().map(|id| u64::from(id.0)));
            let state = self.session.state.clone();
            blocking(move || state.keep_only(&ids)).await?;
            self.kept = Some(kept);
        }
        for id in gone {
            self.session.has_leftovers.store(true, Ordering::SeqCst);
            roster.remove(id);
        }
        Ok(())
    }

    fn start_steps(&mut self) {
        let (session, table) = (self.session, &self.session.shared.table);
        let (head, now) = (table.head(), Instant::now());
        let mut lanes: BTreeMap<Lane, Vec<SectionId>> = BTreeMap::new();
        for section in &table.schema().derived {
            let (Some(member), Some(frontier)) =
                (self.idle.get(&section.id), table.filled_to(section.id))
            else {
                continue;
            };
            let trouble = member.trouble.as_ref();
            if trouble.is_none_or(|it| it.next_attempt <= now && !self.has_given_up(member)) {
                let is_troubled = trouble.is_some();
                (lanes
                    .entry(Lane {
                        frontier,
                        is_troubled,
                    })
                    .or_default())
                .push(section.id);
            }
        }
        // From the back, so that a lane sees those that are about to reach it.
        for (lane, ids) in lanes {
            let members = || ids.iter().map(|id| &self.idle[id]);
            let is_behind = members().any(|it| it.follower.is_behind(session, lane.frontier));
            let can_fill = !able_to_fill(session, members(), lane.frontier, &head).is_empty();
            let has_work = lane.is_troubled || is_behind || can_fill;
            if !has_work || self.should_wait(lane, head.next_block) {
                continue;
            }
            let is_loading = !can_fill || members().any(|member| member.is_loading);
            self.busy.insert(lane, is_loading);
            let mut members = Vec::from_iter(ids.iter().filter_map(|id| self.idle.remove(id)));
            self.steps.push(Box::pin(async move {
                let outcome = take_step(session, &mut members, lane.frontier).await;
                (lane, members, outcome)
            }));
        }
    }

    /// Whether other sections will soon be free at this frontier, so that one rewrite can fill all.
    fn should_wait(&self, lane: Lane, head: BlockId) -> bool {
        let near = (head.0.saturating_sub(lane.frontier.0)).clamp(NEAR, NEAR_IN_A_BACKFILL);
        self.busy.iter().any(|(&other, &is_loading)| {
            let gap = lane.frontier.0.checked_sub(other.frontier.0);
            let is_coming = !other.is_troubled && !is_loading && gap.is_some_and(|gap| gap <= near);
            other == lane || is_coming
        })
    }

    fn has_given_up(&self, member: &Member) -> bool {
        let trouble = member.trouble.as_ref();
        self.session.target.is_some() && trouble.is_some_and(|it| it.failures >= MOST_FAILURES)
    }

    /// When catching up with no step to take, fails unless waiting could help.
    async fn check_not_stuck(&mut self) -> Result<()> {
        let (shared, unfinished) = (&self.session.shared, self.unfinished());
        let members = Vec::from_iter(unfinished.iter().filter_map(|(id, _)| self.idle.get(id)));
        if (members.iter()).any(|member| member.trouble.is_some() && !self.has_given_up(member)) {
            return Ok(());
        }
        let faults = unfinished
            .iter()
            .filter_map(|(_, name)| shared.roster.fault(name));
        let faults = Vec::from_iter(faults.map(|it| format!("{} {}", it.message, it.remedy)));
        if !faults.is_empty() {
            return Err(DeriveError::Incomplete(faults.join("\n")));
        }
        if self.last_work.elapsed() < PATIENCE_WITH_OTHERS {
            return Ok(());
        }
        for member in members {
            let columns = member.follower.entry.bound.own.columns();
            let awaited = shared.table.underived_from(columns);
            let frontier = shared.table.filled_to(member.id());
            if let Some((awaited, _)) = awaited.filter(|&(_, at)| Some(at) <= frontier)
                && let Some(obstacle) = shared.table.why_underived(&awaited).await?
            {
                let name = member.follower.entry.name();
                let problem = format!("The section `{name}` reads another, and {obstacle}.");
                return Err(DeriveError::Incomplete(problem));
            }
        }
        self.last_work = Instant::now();
        Ok(())
    }
}
