//! What `/v1/features` and its gRPC twin share: the memory budget, the metrics and the refusals.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use headrace_derive::role::{Answer, Features, Question, Refusal};
use headrace_ingest::PipelineError;
use headrace_ingest::admission::{Allowance, is_grpc, read_body};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;
use tonic::Status;

/// More than one, since an answer may wait for the state's disk.
const THREADS_PER_CORE: usize = 4;
const OUTCOMES: [&str; 3] = ["answered", "refused", "unavailable"];

pub struct Service {
    features: Features,
    bodies: Allowance,
    answers: Allowance,
    /// Fills and the store's reads use the same pool of threads, so a flood must not take it all.
    threads: Arc<Semaphore>,
    requests: Family<[(&'static str, &'static str); 1], Counter>,
    seconds: Histogram,
}

impl Service {
    pub fn new(features: Features, memory: usize, registry: &mut Registry) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let service = Self {
            features,
            bodies: Allowance::new(memory / 4),
            answers: Allowance::new(memory - memory / 4),
            threads: Arc::new(Semaphore::new(THREADS_PER_CORE * cores)),
            requests: Family::default(),
            seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 14)),
        };
        for outcome in OUTCOMES {
            drop(service.requests.get_or_create(&[("outcome", outcome)]));
        }
        let help = "Requests for rows' derived columns";
        registry.register("headrace_features_requests", help, service.requests.clone());
        let help = "The time from having such a request's rows to having its answer";
        registry.register("headrace_features_seconds", help, service.seconds.clone());
        Arc::new(service)
    }

    pub async fn answer(&self, question: Result<Question, Refusal>) -> Result<Answer, Refusal> {
        let began = Instant::now();
        let answer = async { self.answer_within_budget(question?).await }.await;
        self.count(answer.as_ref().err());
        if answer.is_ok() {
            self.seconds.observe(began.elapsed().as_secs_f64());
        }
        answer
    }

    async fn answer_within_budget(&self, question: Question) -> Result<Answer, Refusal> {
        let inquiry = Arc::new(self.features.admit(question).await?);
        let mut share = (self.answers.take(inquiry.likely_bytes()).await).map_err(refusal)?;
        loop {
            // The thread keeps the share until the memory is free, even if the caller hangs up.
            let (inquiry, thread) = (inquiry.clone(), self.threads.clone().acquire_owned().await);
            let attempt = tokio::task::spawn_blocking(move || {
                let _held = thread;
                (inquiry.answer(&mut |bytes| share.grow_to(bytes)), share)
            });
            let (answer, outgrown) = attempt.await.map_err(|error| {
                Refusal::Unavailable(format!(
                    "the request failed inside Headrace ({error}); please report this"
                ))
            })?;
            match answer? {
                Some(answer) => return Ok(answer),
                None => share = self.answers.exchange(outgrown).await.map_err(refusal)?,
            }
        }
    }

    fn count(&self, refusal: Option<&Refusal>) {
        let outcome = OUTCOMES[match refusal {
            None => 0,
            Some(Refusal::Unavailable(_)) => 2,
            Some(_) => 1,
        }];
        self.requests.get_or_create(&[("outcome", outcome)]).inc();
    }
}

/// Makes a request wait for its share of memory before its body is read.
pub async fn admit(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let is_grpc = is_grpc(&request);
    let refusal = match read_body(request, &service.bodies).await {
        Ok((request, _share)) => return next.run(request).await,
        Err(error) => refusal(error),
    };
    service.count(Some(&refusal));
    match is_grpc {
        true => to_status(refusal).into_http::<Body>(),
        false => to_response(refusal),
    }
}

fn refusal(error: PipelineError) -> Refusal {
    match error {
        PipelineError::TooLarge(cause) => Refusal::TooLarge(cause),
        PipelineError::Busy(_) => {
            Refusal::Unavailable("this deriver has more requests than it can take; retry".into())
        }
        other => Refusal::Unavailable(other.to_string()),
    }
}

pub fn to_status(refusal: Refusal) -> Status {
    match refusal {
        Refusal::Invalid(cause) | Refusal::TooLarge(cause) => Status::invalid_argument(cause),
        Refusal::Mismatch(cause) => Status::failed_precondition(cause),
        Refusal::Unavailable(cause) => Status::unavailable(cause),
    }
}

pub fn to_response(refusal: Refusal) -> Response {
    let body = Json(serde_json::json!({ "error": refusal.to_string() }));
    match refusal {
        Refusal::Invalid(_) | Refusal::Mismatch(_) => {
            (StatusCode::BAD_REQUEST, body).into_response()
        }
        Refusal::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, body).into_response(),
        Refusal::Unavailable(_) => {
            (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], body).into_response()
        }
    }
}
