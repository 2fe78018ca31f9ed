//! Gives all ranks of a run the same head, while the table grows. Pure: it is given the time.
//!
//! The first rank to attach pins the head. A rank that attaches a second time begins a new run.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use headrace_proto::v1::RunMember;
use headrace_table::Head;

/// Ranks that fall silent have failed, and a relaunch must not inherit their pin.
const KEPT_AFTER_SILENCE: Duration = Duration::from_secs(10);
/// A rank can finish a short run before the others have started.
const KEPT_AFTER_FINISHING: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Pins(HashMap<String, Pin>);

struct Pin {
    head: Head,
    /// The reader that holds each rank.
    ranks: BTreeMap<u32, String>,
    expires: Instant,
}

impl Pin {
    fn new(head: Head, now: Instant) -> Self {
        Self {
            head,
            ranks: BTreeMap::new(),
            expires: now + KEPT_AFTER_SILENCE,
        }
    }

    /// False if another reader holds the rank.
    fn admit(&mut self, member: &RunMember, until: Instant) -> bool {
        let holder = self
            .ranks
            .entry(member.rank)
            .or_insert_with(|| member.reader_id.clone());
        let is_admitted = *holder == member.reader_id;
        if is_admitted {
            self.expires = self.expires.max(until);
        }
        is_admitted
    }
}

impl Pins {
    /// The head for this member's run: `head` itself if the member is the first.
    pub fn attach(&mut self, member: &RunMember, head: Head, now: Instant) -> Head {
        let pin = self
            .0
            .entry(member.run_key.clone())
            .or_insert_with(|| Pin::new(head, now));
        if !pin.admit(member, now + KEPT_AFTER_SILENCE) {
            *pin = Pin::new(head, now);
            pin.admit(member, now);
        }
        pin.head
    }

    /// Keeps a member's pin, or restores it after a restart. Returns whether it is no longer needed.
    pub fn keep(
        &mut self,
        member: &RunMember,
        head: Head,
        has_finished: bool,
        now: Instant,
    ) -> bool {
        let pin = self
            .0
            .entry(member.run_key.clone())
            .or_insert_with(|| Pin::new(head, now));
        let kept = if has_finished {
            KEPT_AFTER_FINISHING
        } else {
            KEPT_AFTER_SILENCE
        };
        let is_superseded = pin.head != head || !pin.admit(member, now + kept);
        is_superseded || pin.ranks.len() >= member.world_size as usize
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, pin| pin.expires >= now);
    }
}

#[cfg(test)]
mod tests {
    use headrace_table::Position;

    use super::*;

    fn member(rank: u32, reader: &str) -> RunMember {
        RunMember {
            run_key: "run".into(),
            rank,
            world_size: 2,
            reader_id: reader.into(),
        }
    }

    fn head(rows: u64) -> Head {
        Head {
            next_position: Position(rows),
            ..Head::default()
        }
    }

    #[test]
    fn ranks_share_the_first_head_until_one_attaches_again() {
        let (mut pins, now) = (Pins::default(), Instant::now());
        assert_eq!(pins.attach(&member(0, "a"), head(1), now), head(1));
        assert!(!pins.keep(&member(0, "a"), head(1), false, now));
        assert_eq!(pins.attach(&member(1, "b"), head(2), now), head(1));
        assert_eq!(
            pins.attach(&member(1, "b"), head(3), now),
            head(1),
            "a retry"
        );
        assert_eq!(pins.attach(&member(1, "c"), head(4), now), head(4));
        assert!(pins.keep(&member(0, "a"), head(1), false, now));
        assert_eq!(pins.attach(&member(0, "d"), head(5), now), head(4));
    }

    #[test]
    fn a_restarted_master_learns_the_pin_from_the_rank_that_has_it() {
        let (mut pins, now) = (Pins::default(), Instant::now());
        pins.keep(&member(0, "a"), head(1), false, now);
        assert_eq!(pins.attach(&member(1, "b"), head(2), now), head(1));
    }

    #[test]
    fn a_crashed_rank_leaves_no_pin_but_a_finished_one_does() {
        for (has_finished, expected) in [(false, head(2)), (true, head(1))] {
            let (mut pins, now) = (Pins::default(), Instant::now());
            pins.attach(&member(0, "a"), head(1), now);
            pins.keep(&member(0, "a"), head(1), has_finished, now);
            let later = now + Duration::from_secs(60);
            pins.expire(later);
            assert_eq!(pins.attach(&member(1, "b"), head(2), later), expected);
        }
    }
}
