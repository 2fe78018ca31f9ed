//! Tells the master which weights a server is using, for the status's `model` stage.
//!
//! Every report holds all that the master needs, so one that is lost costs nothing. No caller ever
//! waits for one, and a failure is only kept for the caller to log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_master::check_model_names;
use headrace_proto::v1::master_client::MasterClient;
use headrace_proto::v1::{ReportModelRequest, ServedWeights};
use headrace_proto::{Credentials, Link, cause_of};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tonic::Code;

use crate::LoaderError;

const INTERVAL: Duration = Duration::from_secs(1);
/// New weights are reported at once, but no more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_ERROR_BYTES: usize = 1024;

/// What a follower says of itself.
#[derive(Clone, Debug)]
pub struct FollowerFacts {
    pub model: String,
    pub follower: String,
    pub sla: Option<Duration>,
    pub weights: Option<ServedWeights>,
    /// When it last had all that its folder held. At first, when it started.
    pub refreshed: Instant,
    /// Why its last refresh failed.
    pub error: Option<String>,
}

/// Reports once a second until it is dropped. The last report then says that the follower has left.
pub struct ModelReporter {
    facts: watch::Sender<FollowerFacts>,
    warning: Arc<Mutex<Option<String>>>,
    task: JoinHandle<()>,
}

impl ModelReporter {
    /// Call it inside a Tokio runtime.
    pub fn start(
        address: &str,
        credentials: &Credentials,
        facts: FollowerFacts,
    ) -> Result<Self, LoaderError> {
        let invalid = |error: &dyn ToString| LoaderError::Invalid(error.to_string());
        check_model_names(&facts.model, &facts.follower).map_err(|error| invalid(&error))?;
        let link = credentials.link(address).map_err(|error| invalid(&error))?;
        let (facts, latest) = watch::channel(facts);
        let warning = Arc::default();
        let sending = Sending {
            master: MasterClient::new(link),
            address: address.to_owned(),
            facts: latest,
            warning: Arc::clone(&warning),
            is_failing: false,
        };
        Ok(Self {
            facts,
            warning,
            task: tokio::spawn(sending.run()),
        })
    }

    pub fn update(&self, facts: &FollowerFacts) {
        self.facts.send_if_modified(|old| {
            let is_news = old.weights != facts.weights || old.error != facts.error;
            old.clone_from(facts);
            is_news
        });
    }

    /// Gives a message once, each time that reports begin to fail.
    pub fn take_warning(&self) -> Option<String> {
        self.warning.lock().take()
    }

    /// Waits for the last report to be answered, or to fail.
    pub async fn leave(self) {
        drop(self.facts);
        let _ = self.task.await;
    }
}

struct Sending {
    master: MasterClient<Link>,
    address: String,
    facts: watch::Receiver<FollowerFacts>,
    warning: Arc<Mutex<Option<String>>>,
    is_failing: bool,
}

impl Sending {
    async fn run(mut self) {
        loop {
            self.report(false).await;
            tokio::time::sleep(SHORTEST_INTERVAL).await;
            let news = tokio::time::timeout(INTERVAL - SHORTEST_INTERVAL, self.facts.changed());
            if let Ok(Err(_closed)) = news.await {
                return self.report(true).await;
            }
        }
    }

    async fn report(&mut self, leaving: bool) {
        let facts = self.facts.borrow_and_update().clone();
        let mut error = facts.error.unwrap_or_default();
        error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
        let request = ReportModelRequest {
            model: facts.model,
            follower: facts.follower,
            freshness_sla_seconds: facts.sla.map(|sla| sla.as_secs_f64()),
            weights: facts.weights,
            seconds_since_refresh: facts.refreshed.elapsed().as_secs_f64(),
            error,
            leaving,
        };
        let failure = match tokio::time::timeout(PATIENCE, self.master.report_model(request)).await
        {
            Ok(Ok(_)) => None,
            Ok(Err(status)) if status.code() == Code::Unimplemented => {
                Some("it is not a master, or is one of an older version".to_owned())
            }
            Ok(Err(status)) => Some(cause_of(&status)),
            Err(_) => Some(format!("it has not answered for {PATIENCE:?}")),
        };
        let was_failing = std::mem::replace(&mut self.is_failing, failure.is_some());
        if let (Some(cause), false) = (failure, was_failing) {
            *self.warning.lock() = Some(format!(
                "serving goes on, but the model cannot be reported to {}: {cause}",
                self.address
            ));
        }
    }
}
