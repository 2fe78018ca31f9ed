//! Whether a backfill is losing ground to the head, so that it will never get there.

use std::time::Duration;

use headrace_table::Timestamp;

/// Long enough that a relaunch, a checkpoint or a burst of events does not decide it.
const COMPARED_EVERY: Duration = Duration::from_secs(300);

/// Either measure alone would mislead. Lag rises all through rows that were imported together, and
/// the count of rows rises with the traffic.
#[derive(Default)]
pub struct Gap {
    /// When it was last compared, and its rows and lag then.
    earlier: Option<(Timestamp, u64, f64)>,
    pub is_widening: bool,
}

impl Gap {
    pub fn observe(&mut self, rows: u64, lag: f64, now: Timestamp) {
        let (then, rows_then, lag_then) = *self.earlier.get_or_insert((now, rows, lag));
        let is_wider = rows > rows_then && lag > lag_then;
        if now.since(then) >= COMPARED_EVERY {
            (self.earlier, self.is_widening) = (Some((now, rows, lag)), is_wider);
        }
    }
}
