//! One step of a lane: its followers prepare, and then those that can fill the next file together.

use std::time::Duration;

use futures::future::join_all;
use headrace_retry::{Backoff, Policy};
use headrace_table::{BlockId, Head, SectionId};
use tokio::time::Instant;

use super::error::{DeriveError, Result};
use super::fill::{Failure, Fill};
use super::follower::Follower;
use super::session::Session;

const RETRIES: Policy = Policy::doubling(Duration::from_millis(100), Duration::from_secs(2));
/// One failure is often over by the next attempt, and is not worth an alarm.
const FAILURES_BEFORE_FAULT: u32 = 2;

pub(super) struct Member {
    pub follower: Follower,
    /// Whether its last step ended with rows still to load.
    pub is_loading: bool,
    pub trouble: Option<Trouble>,
}

/// A run of failures.
pub(super) struct Trouble {
    pub failures: u32,
    pub next_attempt: Instant,
    delays: Backoff,
}

impl Member {
    pub fn new(follower: Follower) -> Self {
        Self {
            follower,
            is_loading: true,
            trouble: None,
        }
    }

    pub fn id(&self) -> SectionId {
        self.follower.entry.id()
    }

    fn succeed(&mut self, session: &Session) {
        self.trouble = None;
        (session.shared.roster).clear_fault(self.follower.entry.name());
    }

    /// Members that fail together get the same delays from one `seed`, and so stay in one lane.
    fn fail(&mut self, session: &Session, error: &DeriveError, seed: u64, now: Instant) {
        let (shared, name) = (&session.shared, self.follower.entry.name());
        let trouble = self.trouble.get_or_insert_with(|| Trouble {
            failures: 0,
            next_attempt: now,
            delays: RETRIES.seeded(seed).backoff(),
        });
        trouble.failures += 1;
        trouble.next_attempt = now + trouble.delays.next().unwrap_or_default();
        match trouble.failures >= FAILURES_BEFORE_FAULT {
            true => (shared.roster).set_fault(name, error.to_fault(name, shared.table.now())),
            false => tracing::debug!("trying `{name}` again: {error}"),
        }
    }
}

/// Which of `members` can fill the file at `frontier`: those whose inputs are stored, or come from
/// another that can. They must be in the schema's order.
pub(super) fn able_to_fill<'a>(
    session: &Session,
    members: impl IntoIterator<Item = &'a Member>,
    frontier: BlockId,
    head: &Head,
) -> Vec<SectionId> {
    let (table, mut able) = (&session.shared.table, Vec::new());
    if frontier >= head.next_block || !session.goes_on_from(frontier) {
        return able;
    }
    for member in members {
        let is_met = |&id: &SectionId| able.contains(&id) || table.filled_to(id) > Some(frontier);
        let is_next = table.filled_to(member.id()) == Some(frontier);
        if is_next && member.follower.entry.needs.iter().all(is_met) {
            able.push(member.id());
        }
    }
    able
}

/// Fails only if the state must be closed. Any other failure is noted in the members that it hits.
pub(super) async fn take_step(
    session: &Session,
    members: &mut [Member],
    frontier: BlockId,
) -> Result<()> {
    let shared = &session.shared;
    // First, so that the fill is refused after any erasure that a follower may have missed. An
    // erasure in a lookup's source raises this table's revision too.
    let head = shared.table.head();
    let preparing = Vec::from_iter(members.iter_mut().map(|it| it.follower.prepare(session)));
    let outcomes = join_all(preparing).await;
    let (seed, mut prepared, mut is_loading) = (head.commit.0, Vec::new(), false);
    let now = Instant::now();
    for (member, outcome) in members.iter_mut().zip(outcomes) {
        member.is_loading = !matches!(outcome, Ok(true));
        match outcome {
            Ok(true) => prepared.push(member),
            Err(error) if error.closes_state() => return Err(error),
            Err(error) if !error.is_race() => member.fail(session, &error, seed, now),
            Ok(false) | Err(_) => {
                member.succeed(session);
                is_loading = true;
            }
        }
    }
    // Waiting for the others saves a rewrite of every file, but live rows do not wait.
    let may_fill = !is_loading || prepared.iter().any(|member| member.follower.is_live);
    let in_place = prepared.iter().map(|member| &**member);
    let in_place = in_place.filter(|member| may_fill && member.follower.is_at(frontier));
    let able = able_to_fill(session, in_place, frontier, &head);
    for member in prepared.extract_if(.., |member| !able.contains(&member.id())) {
        member.succeed(session);
    }
    if prepared.is_empty() {
        return Ok(());
    }

    let followers = || prepared.iter().map(|member| &member.follower);
    let lookups = followers().filter(|follower| follower.entry.is_lookup());
    let fill = Fill {
        session,
        entries: followers().map(|follower| follower.entry.clone()).collect(),
        frontier,
        revision: head.revision,
        sources: (lookups.map(|it| (it.entry.name().to_owned(), it.feed_commit()))).collect(),
    };
    match fill.run().await {
        Ok(end) => {
            for member in prepared {
                member.follower.note_fill(end, &head);
                member.succeed(session);
            }
        }
        Err(Failure { error, .. }) if error.closes_state() => return Err(error),
        Err(Failure { error, .. }) if error.is_race() => _ = shared.metrics.conflicts.inc(),
        Err(Failure { section, error }) => {
            let now = Instant::now();
            for member in prepared {
                if section.is_none_or(|section| section == member.id()) {
                    member.fail(session, &error, seed, now);
                }
            }
        }
    }
    Ok(())
}
