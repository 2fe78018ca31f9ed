//! Calls ingest nodes until one answers. `Producer` and `headrace send` both send through this.
//!
//! A *round* tries each node once, starting with the one that last answered, and a pause follows a
//! round in which all failed. Repeating a request is safe only if it carries an identity.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use headrace_retry::Policy;
use tonic::{Code, Response, Status};

use crate::connect::{cause_of, is_denial, never_connected};
use crate::link::Link;
use crate::v1::ingest_client::IngestClient;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const ROUNDS: Policy = Policy::doubling(Duration::from_millis(20), LONGEST_PAUSE);
/// A refused token is mended by a person, so asking sooner would only load the nodes.
const ROUNDS_WHILE_DENIED: Policy = Policy::fixed(LONGEST_PAUSE);

pub struct Sender {
    /// Each with its address. Never empty.
    nodes: Vec<(String, IngestClient<Link>)>,
    /// The node to try next.
    current: AtomicUsize,
    rules: Rules,
}

#[derive(Clone, Copy)]
pub struct Rules {
    /// How long one node may take to answer one call.
    pub attempt_timeout: Duration,
    /// Whether a failure ends the call. Any other is tried again, without limit.
    pub is_final: fn(&Status) -> bool,
}

/// One attempt that failed.
#[derive(Debug)]
pub struct Failure {
    pub address: String,
    pub status: Status,
}

/// A final failure.
#[derive(Debug)]
pub struct Refusal {
    pub failure: Failure,
    /// An earlier attempt got no clear answer, so its node may have kept the rows.
    pub in_doubt: bool,
}

/// What a caller hears while its call is being retried.
pub enum Setback<'a> {
    Attempt(&'a Failure),
    /// Every node has failed. `denial` is the round's last failure on a token or a certificate.
    Round {
        denial: Option<&'a Failure>,
    },
}

impl Sender {
    /// `None` if there are no nodes.
    pub fn new(nodes: Vec<(String, IngestClient<Link>)>, rules: Rules) -> Option<Self> {
        (!nodes.is_empty()).then(|| Self {
            nodes,
            current: AtomicUsize::new(0),
            rules,
        })
    }

    /// Makes the call `rpc` until a node answers it or refuses it for good. To set a deadline,
    /// drop the future.
    pub async fn call<T, F>(
        &self,
        rpc: impl Fn(IngestClient<Link>) -> F,
        mut on_setback: impl FnMut(Setback<'_>),
    ) -> Result<T, Box<Refusal>>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (mut pauses, mut denied_pauses) = (ROUNDS.backoff(), ROUNDS_WHILE_DENIED.backoff());
        let mut in_doubt = false;
        loop {
            let mut denial = None;
            for node in self.round() {
                let failure = match self.attempt(node, &rpc).await {
                    Ok(reply) => return Ok(reply),
                    Err(status) => {
                        let address = self.nodes[node].0.clone();
                        Failure { address, status }
                    }
                };
                if (self.rules.is_final)(&failure.status) {
                    let reply = match in_doubt {
                        true => self.ask_the_others(&rpc).await,
                        false => None,
                    };
                    return reply.ok_or_else(|| Box::new(Refusal { failure, in_doubt }));
                }
                in_doubt |= may_have_been_kept(&failure.status);
                on_setback(Setback::Attempt(&failure));
                if is_denial(&failure.status) {
                    denial = Some(failure);
                }
                (self.current).store((node + 1) % self.nodes.len(), Ordering::Relaxed);
            }
            let denial = denial.as_ref();
            on_setback(Setback::Round { denial });
            match denial {
                Some(_) => denied_pauses.wait().await,
                None => pauses.wait().await,
            };
        }
    }

    /// Every node's index, from the current one on.
    fn round(&self) -> impl Iterator<Item = usize> + use<> {
        let first = self.current.load(Ordering::Relaxed);
        (first..self.nodes.len()).chain(0..first)
    }

    /// A node that kept the request before will take it again, and that settles the doubt.
    async fn ask_the_others<T, F>(&self, rpc: &impl Fn(IngestClient<Link>) -> F) -> Option<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        for node in self.round().skip(1) {
            if let Ok(reply) = self.attempt(node, rpc).await {
                self.current.store(node, Ordering::Relaxed);
                return Some(reply);
            }
        }
        None
    }

    async fn attempt<T, F>(
        &self,
        node: usize,
        rpc: &impl Fn(IngestClient<Link>) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let answer = rpc(self.nodes[node].1.clone());
        match tokio::time::timeout(self.rules.attempt_timeout, answer).await {
            Ok(answer) => answer.map(Response::into_inner),
            Err(_) => Err(Status::deadline_exceeded("it did not answer in time")),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.address, cause_of(&self.status))
    }
}

/// False only if the attempt failed before the node could write to its spool.
fn may_have_been_kept(failure: &Status) -> bool {
    // HTTP/2 reports some broken connections as exhaustion too, and those have a source.
    let is_busy =
        failure.code() == Code::ResourceExhausted && std::error::Error::source(failure).is_none();
    let is_no_ingest_node = failure.code() == Code::Unimplemented;
    !(is_busy || is_no_ingest_node || is_denial(failure) || never_connected(failure))
}
