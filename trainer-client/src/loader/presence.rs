//! Tells the master where this rank is, even while its trainer is busy, and when it has gone.
//!
//! This serves monitoring, and brings a run's pinned head back to a master that has restarted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use headrace_proto::v1::ProgressRequest;
use headrace_table::Position;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connection::Connection;

const INTERVAL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Presence {
    place: Arc<Place>,
    leave: DropGuard,
    task: JoinHandle<()>,
}

struct Place {
    position: AtomicU64,
    is_at_end: AtomicBool,
}

impl Presence {
    pub fn start(connection: &Connection, mut request: ProgressRequest) -> Self {
        let place = Arc::new(Place {
            position: request.position.into(),
            is_at_end: false.into(),
        });
        let leave = CancellationToken::new();
        let (mut master, latest, leaving) =
            (connection.master.clone(), place.clone(), leave.clone());
        let task = tokio::spawn(async move {
            while !request.leaving {
                request.leaving = leaving.is_cancelled();
                request.position = latest.position.load(Ordering::Relaxed);
                request.finished = latest.is_at_end.load(Ordering::Relaxed);
                let reply = tokio::time::timeout(PATIENCE, master.progress(request.clone())).await;
                if matches!(reply, Ok(Ok(reply)) if reply.get_ref().all_attached) {
                    request.head_json = None;
                }
                leaving
                    .run_until_cancelled(tokio::time::sleep(INTERVAL))
                    .await;
            }
        });
        Self {
            place,
            leave: leave.drop_guard(),
            task,
        }
    }

    pub fn move_to(&self, position: Position) {
        self.place.position.store(position.0, Ordering::Relaxed);
    }

    pub fn reach_end(&self) {
        self.place.is_at_end.store(true, Ordering::Relaxed);
    }

    pub async fn leave(self) {
        drop(self.leave);
        let _ = self.task.await;
    }
}
