//! Decides when to believe the system clock. Pure: it is given readings of the clocks.
//!
//! Each clock is known by its *offset*: its time less the monotonic clock's, in microseconds. An
//! offset stays the same until somebody sets that clock.

use crate::Timestamp;

const SECOND: i64 = 1_000_000;
/// Smaller steps are followed at once.
const LARGEST_FREE_STEP: i64 = SECOND;
/// A larger one must last this long.
const PROBATION: i64 = 30 * SECOND;
/// How far a clock may be from the store's, beyond what the measurement leaves open.
const STORE_TOLERANCE: i64 = 2 * SECOND;
/// How often the store's clock is read while the system's is in doubt.
const STORE_INTERVAL: i64 = 10 * SECOND;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub monotonic: i64,
    pub system: i64,
}

/// The offset of a clock on another machine, which is known only within some error.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Witness {
    pub offset: i64,
    pub error: i64,
}

impl Witness {
    fn distance(self, offset: i64) -> i64 {
        offset.saturating_sub(self.offset).saturating_abs()
    }

    fn agrees(self, offset: i64) -> bool {
        self.distance(offset) <= self.error + STORE_TOLERANCE
    }

    fn shifted(self, by: i64) -> Self {
        let offset = self.offset.saturating_add(by);
        Self { offset, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Skew {
    /// Positive if the system clock is ahead.
    pub micros: i64,
    pub since: Timestamp,
}

pub(crate) struct Guard {
    /// Of the time that this process goes by.
    offset: i64,
    /// An offset of the system clock that is not believed, and the monotonic time when it began.
    doubted: Option<(i64, i64)>,
    store: Option<Witness>,
    /// The monotonic time at which [`Self::wants_witness`] last said yes.
    asked: i64,
    /// How far the table's writers are ahead of the store's clock, if it is the store that is wrong.
    store_error: i64,
    /// As of the last reading.
    pub skew: Option<Skew>,
    pub steps: u64,
    /// The size of the last step that was followed after its probation, until it is logged.
    pub followed: Option<i64>,
}

impl Guard {
    pub fn new(first: Reading) -> Self {
        Self {
            offset: first.system - first.monotonic,
            doubted: None,
            store: None,
            asked: first.monotonic,
            store_error: 0,
            skew: None,
            steps: 0,
            followed: None,
        }
    }

    pub fn now(&mut self, reading: Reading) -> Timestamp {
        let system = reading.system - reading.monotonic;
        let is_near = |offset: i64| (system - offset).abs() <= LARGEST_FREE_STEP;
        match self.doubted {
            _ if is_near(self.offset) => (self.offset, self.doubted) = (system, None),
            Some((doubted, began)) if is_near(doubted) => {
                if reading.monotonic - began >= PROBATION && self.store_backs(system) {
                    self.followed = Some(system - self.offset);
                    (self.offset, self.doubted) = (system, None);
                }
            }
            _ => {
                self.steps += 1;
                self.doubted = Some((system, reading.monotonic));
            }
        }
        let now = Timestamp(reading.monotonic + self.offset);
        // A clock that drifts takes the monotonic one along, so only the store can tell.
        let drifted_from = self.store.filter(|_| !self.store_allows(system));
        let truth = (self.doubted.map(|_| self.offset))
            .or(drifted_from.map(|store| store.offset + self.store_error));
        self.skew = truth.map(|truth| Skew {
            micros: system - truth,
            since: self.skew.map_or(now, |skew| skew.since),
        });
        now
    }

    /// How far this process's time is ahead of the slowest clock that disagrees with it.
    pub fn lead_over_slowest(&self) -> i64 {
        let store = self.store.filter(|store| !store.agrees(self.offset));
        let others = [
            self.doubted.map(|(system, _)| system),
            store.map(|s| s.offset),
        ];
        let slowest = others.into_iter().flatten().fold(self.offset, i64::min);
        self.offset.saturating_sub(slowest)
    }

    /// Whether to read the store's clock again, so that an old measurement does not keep out a
    /// step for good.
    pub fn wants_witness(&mut self, monotonic: i64) -> bool {
        let is_due = self.doubted.is_some() && monotonic - self.asked >= STORE_INTERVAL;
        if is_due {
            self.asked = monotonic;
        }
        is_due
    }

    /// Whether [`Self::witness`] would overrule this process's time, unless the last writer helps.
    pub fn needs_last_writer(&self, store: Witness) -> bool {
        self.store.is_none() && !store.agrees(self.offset)
    }

    /// Takes a measurement of the store's clock. `writer_lead` is how far the last commit's time
    /// is ahead of its modification time.
    ///
    /// Only the first can set this process's time, since the monotonic clock cannot vouch for the
    /// time at which it started. Later ones must not: the store's clock can step too.
    pub fn witness(&mut self, store: Witness, writer_lead: i64) {
        if self.needs_last_writer(store) {
            let writer = store.shifted(writer_lead);
            if writer.distance(self.offset) < store.distance(self.offset) {
                self.store_error = writer_lead;
            }
            let nearest = store.shifted(self.store_error);
            if !nearest.agrees(self.offset) {
                self.offset = nearest.offset;
            }
        }
        self.store = Some(store);
    }

    fn store_allows(&self, offset: i64) -> bool {
        let allows = |s: Witness| s.agrees(offset) || s.shifted(self.store_error).agrees(offset);
        self.store.is_none_or(allows)
    }

    /// A store that has drifted a little agrees with no clock, but still tells the better of two.
    fn store_backs(&self, offset: i64) -> bool {
        let store = self.store.map(|store| store.shifted(self.store_error));
        self.store_allows(offset)
            || store.is_some_and(|store| store.distance(offset) < store.distance(self.offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600;
    const TRUE_OFFSET: i64 = 1_800_000_000 * SECOND;

    fn reading(second: i64, seconds_fast: i64) -> Reading {
        Reading {
            monotonic: second * SECOND,
            system: TRUE_OFFSET + (second + seconds_fast) * SECOND,
        }
    }

    fn store(seconds_fast: i64) -> Witness {
        Witness {
            offset: TRUE_OFFSET + seconds_fast * SECOND,
            error: SECOND / 2,
        }
    }

    /// How many seconds fast the guarded time is, and the skew that is reported.
    fn read(guard: &mut Guard, second: i64, seconds_fast: i64) -> (i64, Option<i64>) {
        let error = guard.now(reading(second, seconds_fast)).0 - reading(second, 0).system;
        (error / SECOND, guard.skew.map(|skew| skew.micros / SECOND))
    }

    #[test]
    fn a_short_step_either_way_is_reported_and_not_followed() {
        for step in [HOUR, -HOUR, 2] {
            let mut guard = Guard::new(reading(0, 0));
            assert_eq!(read(&mut guard, 100, step), (0, Some(step)));
            assert_eq!(read(&mut guard, 129, step), (0, Some(step)));
            assert_eq!(read(&mut guard, 130, 0), (0, None));
            assert_eq!(read(&mut guard, 131, step), (0, Some(step)));
            assert_eq!(guard.steps, 2);
        }
    }

    #[test]
    fn a_lasting_step_is_followed_once_the_store_agrees() {
        for step in [HOUR, -HOUR] {
            let mut guard = Guard::new(reading(0, 0));
            guard.witness(store(0), 0);
            read(&mut guard, 1, step);
            assert_eq!(read(&mut guard, 500, step), (0, Some(step)));
            guard.witness(store(step), 0);
            assert_eq!(read(&mut guard, 501, step), (step, None));
            assert_eq!(guard.followed, Some(step * SECOND));
        }
    }

    #[test]
    fn a_store_that_has_drifted_still_backs_a_step_towards_it() {
        // A virtual machine that is paused for an hour wakes with its monotonic clock behind.
        let mut guard = Guard::new(reading(0, -HOUR));
        guard.witness(store(-HOUR), 0);
        read(&mut guard, 1, 0);
        guard.witness(store(5), 0);
        assert_eq!(read(&mut guard, 31, 0), (0, Some(-5)));
    }

    #[test]
    fn the_store_is_asked_again_now_and_then_while_a_step_is_in_doubt() {
        let mut guard = Guard::new(reading(0, -HOUR));
        guard.witness(store(-HOUR), 0);
        assert!(!guard.wants_witness(50 * SECOND));
        let mut asked = Vec::new();
        for second in 100..200 {
            read(&mut guard, second, 0);
            if guard.wants_witness(second * SECOND) {
                guard.witness(store(0), 0);
                asked.push(second);
            }
        }
        assert_eq!(asked, [100, 110, 120]);
        assert_eq!(read(&mut guard, 200, 0), (0, None));
    }

    #[test]
    fn the_slowest_clock_is_known_whichever_is_believed() {
        for (system, stores, lead) in [
            (0, 1, 0),
            (0, HOUR, 0),
            (HOUR, 0, 0),
            (0, -HOUR, HOUR),
            (-HOUR, 0, HOUR),
        ] {
            let mut guard = Guard::new(reading(0, 0));
            guard.witness(store(0), 0);
            guard.witness(store(stores), 0);
            read(&mut guard, 1, system);
            assert_eq!(guard.lead_over_slowest(), lead * SECOND);
        }
    }

    #[test]
    fn a_process_that_never_asks_the_store_follows_a_lasting_step() {
        let mut guard = Guard::new(reading(0, -HOUR));
        assert_eq!(read(&mut guard, 1, 0), (-HOUR, Some(HOUR)));
        assert_eq!(read(&mut guard, 31, 0), (0, None));
    }

    #[test]
    fn a_folder_on_the_same_host_cannot_vouch_for_a_short_step() {
        let mut guard = Guard::new(reading(0, 0));
        guard.witness(store(0), 0);
        read(&mut guard, 1, HOUR);
        guard.witness(store(HOUR), 0);
        assert_eq!(read(&mut guard, 3, HOUR), (0, Some(HOUR)));
    }

    #[test]
    fn a_process_that_starts_with_a_wrong_clock_takes_the_stores_time() {
        // The last commit is sound, comes from a host that was a day fast, or is an old copy.
        for writer_lead in [0, 24 * HOUR, -1_000 * HOUR] {
            for wrong in [HOUR, -HOUR] {
                let mut guard = Guard::new(reading(0, wrong));
                guard.witness(store(0), writer_lead * SECOND);
                assert_eq!(read(&mut guard, 1, wrong), (0, Some(wrong)));
                assert_eq!(read(&mut guard, 100, wrong), (0, Some(wrong)));
                assert_eq!(read(&mut guard, 101, 0), (0, None));
            }
        }
    }

    #[test]
    fn a_store_with_a_wrong_clock_is_outvoted_by_the_writers() {
        for (own, skew) in [(0, None), (60, Some(60))] {
            let mut guard = Guard::new(reading(0, own));
            guard.witness(store(HOUR), -HOUR * SECOND);
            assert_eq!(read(&mut guard, 1, own), (0, skew));
            assert_eq!(read(&mut guard, 100, own), (0, skew));
        }
    }

    #[test]
    fn drift_from_the_store_is_reported_and_moves_nothing() {
        let mut guard = Guard::new(reading(0, 0));
        guard.witness(store(1), 0);
        assert_eq!(read(&mut guard, 1, 0), (0, None));
        guard.witness(store(HOUR), 0);
        assert_eq!(read(&mut guard, 100, 0), (0, Some(-HOUR)));
    }
}
