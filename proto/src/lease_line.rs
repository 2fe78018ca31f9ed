//! One worker slot's leases, over a stream once the master has said that it has those.
//!
//! A message on an open stream costs the master a fraction of what a call does.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tonic::codegen::tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Response, Status, Streaming};

use crate::connect::cause_of;
use crate::link::Link;
use crate::v1::master_client::MasterClient;
use crate::v1::{LeaseReply, LeaseRequest, ReportRequest};
use crate::version::{WIRE_VERSION, reads_spans};

/// How long a master reads from one stream. A token is checked only when a stream opens.
pub const LEASE_STREAM_LIFE: Duration = Duration::from_secs(10);
/// Well short of that, so that no request is sent too late.
const USED_FOR: Duration = Duration::from_secs(8);

pub struct LeaseLine {
    master: MasterClient<Link>,
    is_master_current: bool,
    stream: Option<OpenStream>,
}

struct OpenStream {
    /// It holds one request at most, since each is answered before the next.
    requests: mpsc::UnboundedSender<LeaseRequest>,
    replies: Streaming<LeaseReply>,
    opened: Instant,
}

impl LeaseLine {
    pub fn new(master: MasterClient<Link>) -> Self {
        Self {
            master,
            is_master_current: false,
            stream: None,
        }
    }

    /// Whether the master, when it last answered, would have read a request's `report`.
    pub fn carries_reports(&self) -> bool {
        self.is_master_current
    }

    /// Reports on a split without asking for another.
    pub async fn report(&mut self, report: ReportRequest) -> Result<(), Status> {
        if !self.is_master_current {
            return self.master.report(report).await.map(drop);
        }
        let request = LeaseRequest {
            worker: None,
            wire_version: WIRE_VERSION,
            report: Some(report),
        };
        self.lease(request).await.map(drop)
    }

    pub async fn lease(&mut self, request: LeaseRequest) -> Result<LeaseReply, Status> {
        let reply = match std::mem::take(&mut self.is_master_current) {
            // An older master may have taken over. The next call is plain, and its error is final.
            true => (self.lease_by_stream(request).await)
                .map_err(|status| Status::unavailable(cause_of(&status)))?,
            false => self.master.lease(request).await.map(Response::into_inner)?,
        };
        self.is_master_current = reads_spans(reply.wire_version);
        Ok(reply)
    }

    async fn lease_by_stream(&mut self, request: LeaseRequest) -> Result<LeaseReply, Status> {
        let ended = || Status::unavailable("the master has ended the stream of leases");
        let usable = self.stream.take();
        let mut stream = match usable.filter(|stream| stream.opened.elapsed() < USED_FOR) {
            Some(stream) => stream,
            None => self.open().await?,
        };
        stream.requests.send(request).map_err(|_| ended())?;
        let reply = stream.replies.message().await?.ok_or_else(ended)?;
        self.stream = Some(stream);
        Ok(reply)
    }

    async fn open(&mut self) -> Result<OpenStream, Status> {
        let ((requests, unsent), opened) = (mpsc::unbounded_channel(), Instant::now());
        let replies = self.master.leases(UnboundedReceiverStream::new(unsent));
        Ok(OpenStream {
            requests,
            replies: replies.await?.into_inner(),
            opened,
        })
    }
}
