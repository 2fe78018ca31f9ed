//! Times that always rise, and keep moving even while they are ahead of the clock.

use crate::Timestamp;

/// Gives a series of times, such as the commits' or a spool's accept times.
///
/// A series that is ahead of the clock cannot go back. If it stood still until the clock caught
/// up, so would every wait that is measured in it. So it runs at three quarters of the clock's
/// speed: those waits take a third longer, and the lead is gone after four times its length.
#[derive(Clone, Copy, Debug, Default)]
pub struct RisingClock {
    /// What the clock read at the last call, and the time that was given.
    last: Option<(Timestamp, Timestamp)>,
}

impl RisingClock {
    /// A time after `previous`, which is the newest of the series, whoever gave it.
    pub fn after(&mut self, previous: Timestamp, now: Timestamp) -> Timestamp {
        let carried_on =
            |(then, time): (_, Timestamp)| time.saturating_add(now.since(then) / 4 * 3);
        let least = Timestamp(previous.0.saturating_add(1));
        // A clock that was slow and is put right must not carry the series along with its step.
        let ahead = self.last.filter(|&(_, time)| time > now);
        let time = ahead.map_or(now, carried_on).max(least);
        self.last = Some((now, time));
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lead_shrinks_at_the_same_pace_however_many_writers_take_turns() {
        for writers in 1..4 {
            let (mut clocks, mut time) = (vec![RisingClock::default(); writers], Timestamp(10_000));
            for (turn, now) in (0..50_000).step_by(100).enumerate() {
                let next = clocks[turn % writers].after(time, Timestamp(now));
                let expected = now.max(10_001 + now * 3 / 4);
                assert!(next > time && next.0 <= expected && next.0 > expected - 300);
                time = next;
            }
            assert_eq!(time, Timestamp(49_900));
        }
    }

    #[test]
    fn a_slow_clock_that_is_put_right_leaves_no_lead() {
        let (mut clock, mut time) = (RisingClock::default(), Timestamp(0));
        for (now, expected) in [(9_000, 9_000), (100, 9_001), (200, 9_076), (9_300, 9_300)] {
            time = clock.after(time, Timestamp(now));
            assert_eq!(time, Timestamp(expected));
        }
    }
}
