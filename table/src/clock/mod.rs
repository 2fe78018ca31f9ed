//! The process's clock, which [`Timestamp::now`] reads.
//!
//! Accept times, watermarks and commit times never go back, so a system clock that is wrong for a
//! moment would push them ahead for good. This clock is the system's only while other witnesses
//! agree: the monotonic clock, the modification times that the table's store gives its objects,
//! and the clock of whoever made the last commit.

mod guard;
mod rising;

use std::sync::LazyLock;
use std::time::Duration;

use headrace_settings::Span;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

pub(crate) use self::guard::Witness;
use self::guard::{Guard, Reading, Skew};
pub use self::rising::RisingClock;
use crate::Timestamp;
use crate::fault::Fault;

/// Two clocks that are read further apart than this were not read together.
const TOGETHER: Duration = Duration::from_millis(10);

pub(crate) static GUARD: LazyLock<Mutex<Guard>> =
    LazyLock::new(|| Mutex::new(Guard::new(read_clocks())));

impl Timestamp {
    /// The system clock, [guarded against steps](crate::clock). Code that tests drive should ask
    /// [`Table::now`](crate::Table::now).
    pub fn now() -> Self {
        GUARD.lock().now(read_clocks())
    }
}

/// How far [`Timestamp::now`] is ahead of the host's clock or the store's, whichever is slower.
/// Zero if they agree.
pub(crate) fn lead_over_slowest() -> Duration {
    Duration::from_micros(GUARD.lock().lead_over_slowest().unsigned_abs())
}

/// How far the system clock is ahead of its witnesses, or behind if negative. Zero if they agree.
pub fn skew_seconds() -> f64 {
    skew().map_or(0.0, |skew| skew.micros as f64 / 1e6)
}

/// How often the system clock has stepped away from this process's time.
pub fn steps() -> u64 {
    GUARD.lock().steps
}

/// A `clock_skew` fault, while the system clock and its witnesses disagree.
pub fn fault() -> Option<Fault> {
    let Skew { micros, since } = skew()?;
    let size = rounded(Duration::from_micros(micros.unsigned_abs()));
    let side = if micros > 0 { "ahead of" } else { "behind" };
    Some(Fault {
        kind: "clock_skew".into(),
        message: format!("The host's clock is {size} {side} the table's time"),
        remedy: "Check NTP on that host and on the table's store (`timedatectl`, `chronyc \
                 tracking`). Headrace follows a clock that has been set once it has held for 30 s \
                 and the store agrees."
            .into(),
        since,
    })
}

/// A difference between clocks, as precisely as a person needs it.
pub fn rounded(difference: Duration) -> Span {
    let seconds = difference.as_secs_f64().round() as u64;
    let unit = if seconds < 600 { 1 } else { 60 };
    Span(Duration::from_secs((seconds + unit / 2) / unit * unit))
}

fn skew() -> Option<Skew> {
    let mut guard = GUARD.lock();
    guard.now(read_clocks());
    guard.skew
}

/// `Instant` stands still while the host is suspended, so waking would look like a step.
pub(crate) fn monotonic() -> i64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1_000_000 + time.tv_nsec / 1_000
}

/// A thread that is paused between the two readings would otherwise see a step.
fn read_clocks() -> Reading {
    loop {
        let before = monotonic();
        let system = jiff::Timestamp::now().as_microsecond();
        let monotonic = monotonic();
        if monotonic - before < TOGETHER.as_micros() as i64 {
            return Reading { monotonic, system };
        }
    }
}
