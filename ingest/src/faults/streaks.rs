//! Tells a sender that is broken from one that fails now and then. Pure: it is given the time.
//!
//! A *streak* is a period in which nearly all that one sender sends is lost. It becomes a fault
//! once it has both lasted for some seconds and lost many rows or requests. If no other sender gets
//! through either, one of the two is enough.

use std::collections::BTreeMap;
use std::time::Duration;

use headrace_table::Timestamp;

/// A streak goes on while this share of recent traffic is lost.
const NEARLY_ALL: f64 = 0.9;
/// In that share, what happened this long ago counts for 1/e.
const MEMORY: Duration = Duration::from_secs(10);
/// A streak has lasted once it has had this many failures, spread over this time.
const LASTING: (u64, Duration) = (3, Duration::from_secs(5));
/// A sender that gets through, and has not failed for this long, is mended.
const MENDED_AFTER: Duration = Duration::from_secs(3);
/// A sender that has gone quiet while others get through has probably been replaced.
const REPLACED_AFTER: Duration = Duration::from_secs(10);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(300);
const MAX_SENDERS: usize = 1000;

pub(super) struct Streaks<Sender> {
    /// How many rows or requests are too many to be a slip.
    much: u64,
    by_sender: BTreeMap<Sender, Streak>,
    /// When anything last got through, from any sender.
    last_pass: Option<Timestamp>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Streak {
    pub since: Timestamp,
    /// Nothing at all has got through.
    is_total: bool,
    lost: u64,
    failures: u64,
    last_failure: Timestamp,
    /// Between the last two failures.
    pause: Duration,
    /// What was lost and what passed of late, as of `weighed`.
    recent: (f64, f64),
    weighed: Timestamp,
    has_passed_since: bool,
    is_certain: bool,
}

impl<Sender: Ord> Streaks<Sender> {
    pub fn new(much: u64) -> Self {
        Self {
            much,
            by_sender: BTreeMap::new(),
            last_pass: None,
        }
    }

    pub fn observe(&mut self, sender: Sender, lost: u64, passed: u64, now: Timestamp) {
        if passed > 0 {
            self.last_pass = Some(now);
        }
        let streak = match self.by_sender.remove(&sender) {
            Some(streak) if !streak.is_over(now) => streak,
            _ if lost > 0 && self.by_sender.len() < MAX_SENDERS => Streak::new(now),
            _ => return,
        };
        let streak = streak.followed_by(lost, passed, now);
        if !streak.is_over(now) {
            self.by_sender.insert(sender, streak);
        }
    }

    /// Says that the sender's streak is known to be no slip.
    pub fn confirm(&mut self, sender: &Sender) {
        if let Some(streak) = self.by_sender.get_mut(sender) {
            streak.is_certain = true;
        }
    }

    pub fn alarming(&mut self, now: Timestamp) -> impl Iterator<Item = (&Sender, Streak)> {
        self.by_sender.retain(|_, streak| !streak.is_over(now));
        let (much, last_pass) = (self.much, self.last_pass);
        let streaks = self.by_sender.iter().map(|(sender, s)| (sender, *s));
        streaks.filter(move |(_, streak)| streak.is_alarming(much, last_pass, now))
    }
}

impl Streak {
    fn new(now: Timestamp) -> Self {
        Self {
            since: now,
            is_total: true,
            last_failure: now,
            weighed: now,
            ..Self::default()
        }
    }

    /// How a sentence on what is lost begins.
    pub fn extent(&self) -> &'static str {
        match self.is_total {
            true => "Every",
            false => "Nearly every",
        }
    }

    fn followed_by(mut self, lost: u64, passed: u64, now: Timestamp) -> Self {
        let fade = (-now.since(self.weighed).div_duration_f64(MEMORY)).exp();
        self.recent.0 = self.recent.0 * fade + lost as f64;
        self.recent.1 = self.recent.1 * fade + passed as f64;
        self.weighed = now;
        self.is_total &= passed == 0;
        self.has_passed_since |= passed > 0;
        if lost > 0 {
            self.lost = self.lost.saturating_add(lost);
            self.failures += 1;
            (self.pause, self.last_failure) = (now.since(self.last_failure), now);
            self.has_passed_since = false;
        }
        self
    }

    fn is_over(&self, now: Timestamp) -> bool {
        let ((lost, passed), quiet) = (self.recent, now.since(self.last_failure));
        lost < NEARLY_ALL * (lost + passed)
            || (self.has_passed_since && quiet >= MENDED_AFTER)
            || quiet >= FORGOTTEN_AFTER
    }

    fn is_alarming(&self, much: u64, last_pass: Option<Timestamp>, now: Timestamp) -> bool {
        let is_replaced = last_pass > Some(self.last_failure)
            && now.since(self.last_failure) >= REPLACED_AFTER.max(self.pause * 2);
        let (failures, span) = LASTING;
        let has_lasted = self.failures >= failures && self.last_failure.since(self.since) >= span;
        let has_lost_much = self.lost >= much && now.since(self.since) >= span;
        let is_broken = match last_pass >= Some(self.since) {
            true => has_lasted && has_lost_much,
            false => has_lasted || has_lost_much,
        };
        (is_broken || self.is_certain) && !is_replaced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first and last of 600 seconds at which there is an alarm. `sent` gives each second's
    /// senders, with what they lost and what passed.
    fn alarm(sent: impl Fn(i64) -> Vec<(&'static str, u64, u64)>) -> Option<(i64, i64)> {
        let mut streaks = Streaks::new(100);
        let alarmed = Vec::from_iter((0..600).filter(|&second| {
            let now = Timestamp(second * 1_000_000);
            for (sender, lost, passed) in sent(second) {
                streaks.observe(sender, lost, passed, now);
            }
            streaks.alarming(now).count() > 0
        }));
        Some((*alarmed.first()?, *alarmed.last()?))
    }

    #[test]
    fn a_sender_that_loses_nearly_all_is_alarming_until_it_is_mended() {
        let between = |broken| {
            move |second| match second {
                100..200 => vec![broken],
                _ => vec![("a", 0, 1)],
            }
        };
        assert_eq!(alarm(between(("a", 1, 0))), Some((105, 200)));
        assert_eq!(alarm(between(("a", 990, 10))), Some((105, 201)));
        let slow = |second| vec![("a", u64::from(second % 10 == 0), 0)];
        assert_eq!(alarm(slow), Some((20, 599)));
    }

    #[test]
    fn a_burst_is_alarming_while_nothing_else_arrives_and_for_five_minutes_at_most() {
        let burst = |second| ("a", if second == 0 { 100 } else { 0 }, 0);
        assert_eq!(alarm(|second| vec![burst(second)]), Some((5, 299)));
        assert_eq!(alarm(|second| vec![burst(second), ("b", 0, 1)]), None);
    }

    #[test]
    fn a_healthy_sender_does_not_hide_a_broken_one() {
        let both = |second| vec![("a", 50 * u64::from(second < 60), 0), ("b", 0, 10_000)];
        assert_eq!(alarm(both), Some((5, 68)));
    }

    #[test]
    fn slips_are_not_alarming() {
        assert_eq!(alarm(|_| vec![("a", 300, 700)]), None);
        assert_eq!(alarm(|_| vec![("a", 1, 0), ("a", 0, 1)]), None);
        assert_eq!(alarm(|s| vec![("a", 5 * u64::from(s % 400 == 0), 0)]), None);
        assert_eq!(alarm(|s| vec![("a", u64::from(s < 4), 0)]), None);
    }

    #[test]
    fn memory_is_bounded() {
        let mut streaks = Streaks::new(1);
        (0..5000).for_each(|sender| streaks.observe(sender, 1, 0, Timestamp(0)));
        assert_eq!(streaks.by_sender.len(), MAX_SENDERS);
    }
}
