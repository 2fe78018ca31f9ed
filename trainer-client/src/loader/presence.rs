//! Tells the master how this rank is doing, even while its trainer is busy, and when it has gone.
//!
//! This serves monitoring and retention, and brings what a run has agreed back to a master that has
//! restarted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_proto::v1::ProgressRequest;
use headrace_table::{Position, Timestamp};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connection::Connection;
use super::trail::Trail;

const INTERVAL: Duration = Duration::from_millis(500);
/// Catching up is reported sooner, or a job would seem to lag by the interval.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(1);

pub type SharedTrail = Arc<Mutex<Trail>>;

pub struct Presence {
    /// Each feed has its own, since a feed that was dropped may run on for a moment.
    pub trail: SharedTrail,
    trails: watch::Sender<SharedTrail>,
    leave: DropGuard,
    task: JoinHandle<()>,
}

impl Presence {
    pub fn start(connection: Arc<Connection>, request: ProgressRequest) -> Self {
        let trail = SharedTrail::new(Trail::new(Position(request.position)).into());
        let (trails, latest) = watch::channel(trail.clone());
        let leave = CancellationToken::new();
        let reporter = Reporter {
            connection,
            trail: latest,
            request,
        };
        Self {
            trail,
            trails,
            task: tokio::spawn(reporter.run(leave.clone())),
            leave: leave.drop_guard(),
        }
    }

    pub fn restart_at(&mut self, cursor: Position) {
        let trail = self.trail.lock().restarted(cursor);
        self.trail = SharedTrail::new(trail.into());
        self.trails.send_replace(self.trail.clone());
    }

    pub async fn leave(self) {
        drop(self.leave);
        let _ = self.task.await;
    }
}

struct Reporter {
    connection: Arc<Connection>,
    trail: watch::Receiver<SharedTrail>,
    request: ProgressRequest,
}

impl Reporter {
    async fn run(mut self, leave: CancellationToken) {
        while !self.request.leaving {
            self.request.leaving = leave.is_cancelled();
            self.report().await;
            leave.run_until_cancelled(self.next_report_due()).await;
        }
    }

    async fn report(&mut self) {
        let (connection, request) = (&self.connection, &mut self.request);
        let (trail, began) = (self.trail.borrow().clone(), Instant::now());
        let buffered = {
            let mut trail = trail.lock();
            trail.report(request, began, Timestamp::now());
            trail.buffered_bytes as f64
        };
        request.buffer_fill = (buffered / connection.prefetch_bytes.max(1) as f64).min(1.0);
        request.time_spent = Some(connection.waits.stalls.time_spent());
        let mut master = connection.master.clone();
        let reply = tokio::time::timeout(PATIENCE, master.progress(request.clone())).await;
        if let Ok(Ok(reply)) = reply {
            connection.note_round_trip(began.elapsed());
            if reply.get_ref().all_attached {
                (request.head, request.head_json) = (None, None);
            }
        }
    }

    async fn next_report_due(&self) {
        let began = Instant::now();
        while began.elapsed() < INTERVAL {
            tokio::time::sleep(SHORTEST_INTERVAL).await;
            let trail = self.trail.borrow();
            let trail = trail.lock();
            if trail.has_caught_up() && trail.position(Instant::now()).0 != self.request.position {
                return;
            }
        }
    }
}
