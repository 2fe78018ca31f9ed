//! The one policy for trying a failed operation again.
//!
//! A [`Policy`] gives the delays between attempts. Each delay is drawn between half of its nominal
//! value and all of it, so callers that failed together do not all return together, and no caller
//! waits longer than its policy says.
//!
//! Use [`Policy::retry`] where an attempt is one call. Use [`Policy::backoff`] in a loop that keeps
//! state between attempts. Dropping either future cancels it.
//!
//! ```
//! use std::time::Duration;
//! use headrace_retry::Policy;
//!
//! const READS: Policy = Policy::doubling(Duration::from_millis(1), Duration::from_secs(1));
//! let mut answers = [Err("busy"), Err("busy"), Ok(7)].into_iter();
//! let read = READS.attempts(4).retry_blocking(|| answers.next().unwrap());
//! assert_eq!(read.when(|cause| *cause == "busy").call(), Ok(7));
//! ```

use std::time::Duration;

use backon::{
    BackoffBuilder, BlockingRetry, BlockingRetryable, ExponentialBackoff, ExponentialBuilder,
    Retry, Retryable,
};
use tokio_util::sync::CancellationToken;

/// How long to wait between attempts, and how many to make. By default there is no last attempt.
#[derive(Clone, Copy, Debug)]
pub struct Policy(ExponentialBuilder);

impl Policy {
    /// The nominal delay starts at `first`, and doubles until it is `longest`.
    pub const fn doubling(first: Duration, longest: Duration) -> Self {
        // backon's jitter lengthens a delay by up to as much again, so it is given the halves.
        let halves = ExponentialBuilder::new()
            .with_min_delay(half(first))
            .with_max_delay(half(longest));
        Self(halves.with_jitter().without_max_times())
    }

    /// The nominal delay is always `delay`.
    pub const fn fixed(delay: Duration) -> Self {
        Self::doubling(delay, delay)
    }

    /// Gives up after this many attempts, counting the first.
    pub const fn attempts(self, attempts: usize) -> Self {
        Self(self.0.with_max_times(attempts.saturating_sub(1)))
    }

    /// Draws the delays from `seed`. Code that runs in a seeded simulation must call this, with a
    /// number that the simulation decides, or a failing run cannot be replayed.
    pub fn seeded(self, seed: u64) -> Self {
        Self(self.0.with_jitter_seed(seed))
    }

    /// Calls `attempt` until it succeeds, and otherwise gives its last error. Chain `when` to say
    /// which errors are worth another attempt, and `notify` to log them; then `await`.
    pub fn retry<T, E, Attempt, F>(self, attempt: F) -> Retry<Backoff, T, E, Attempt, F>
    where
        F: FnMut() -> Attempt,
        Attempt: Future<Output = Result<T, E>>,
    {
        Retryable::retry(attempt, self.backoff())
    }

    /// [`Self::retry`] for a thread that may block. It ends with `call` in place of `await`.
    pub fn retry_blocking<T, E, F>(self, attempt: F) -> BlockingRetry<Backoff, T, E, F>
    where
        F: FnMut() -> Result<T, E>,
    {
        BlockingRetryable::retry(attempt, self.backoff())
    }

    pub fn backoff(self) -> Backoff {
        Backoff {
            policy: self,
            delays: self.0.build(),
        }
    }
}

const fn half(delay: Duration) -> Duration {
    delay.checked_div(2).expect("2 is not 0")
}

/// The delays of one series of attempts. As an iterator it ends when no attempt is left.
#[derive(Debug)]
pub struct Backoff {
    policy: Policy,
    delays: ExponentialBackoff,
}

impl Backoff {
    /// Sleeps for the next delay. Returns false, at once, if no attempt is left.
    pub async fn wait(&mut self) -> bool {
        let Some(delay) = self.next() else {
            return false;
        };
        tokio::time::sleep(delay).await;
        true
    }

    /// Like [`Self::wait`], but also returns false as soon as `stop` is cancelled.
    pub async fn wait_unless(&mut self, stop: &CancellationToken) -> bool {
        stop.run_until_cancelled(self.wait()).await == Some(true)
    }

    /// Starts a new series, as after a success.
    pub fn reset(&mut self) {
        *self = self.policy.backoff();
    }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.delays.next()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const POLICY: Policy = Policy::doubling(Duration::from_millis(100), Duration::from_millis(500));

    fn delays(policy: Policy) -> Vec<Duration> {
        policy.backoff().take(6).collect()
    }

    #[test]
    fn a_delay_lies_between_half_of_the_nominal_one_and_all_of_it() {
        for seed in 0..200 {
            let drawn = delays(POLICY.seeded(seed));
            assert_eq!(drawn.len(), 6);
            for (delay, nominal) in drawn.iter().zip([100, 200, 400, 500, 500, 500]) {
                let millis = (delay.as_secs_f64() * 1e3).round() as u64;
                assert!((nominal / 2..=nominal).contains(&millis), "{drawn:?}");
            }
        }
    }

    #[test]
    fn only_a_seed_makes_two_series_alike() {
        assert_eq!(delays(POLICY.seeded(1)), delays(POLICY.seeded(1)));
        assert_ne!(delays(POLICY.seeded(1)), delays(POLICY.seeded(2)));
        assert_ne!(delays(POLICY), delays(POLICY));
    }

    #[tokio::test(start_paused = true)]
    async fn retries_end_at_the_last_attempt_or_at_a_final_error() {
        for (final_error, expected) in [(0, 4), (2, 2)] {
            let mut made = 0;
            let failing = POLICY.attempts(4).retry(|| {
                made += 1;
                std::future::ready(Err::<(), u32>(made))
            });
            let outcome = failing.when(|error| *error != final_error).await;
            assert_eq!(outcome, Err(expected));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_says_whether_to_try_again() {
        let (mut backoff, stop) = (POLICY.attempts(2).backoff(), CancellationToken::new());
        assert!(backoff.wait_unless(&stop).await);
        assert!(!backoff.wait().await, "both attempts are made");

        backoff.reset();
        assert!(backoff.wait().await);

        backoff.reset();
        stop.cancel();
        let cancelled = Instant::now();
        assert!(!backoff.wait_unless(&stop).await);
        assert_eq!(cancelled.elapsed(), Duration::ZERO);
    }
}
