//! Sends a file's rows to an ingest service as Arrow, one request at a time so that they keep
//! their order. Every request names its rows, so repeating one is always safe.

use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, SchemaRef};
use bytes::Bytes;
use headrace_proto::sender::{self, Failure, Rules, Setback};
use headrace_proto::v1::ingest_client::IngestClient;
use headrace_proto::v1::send_request::{Identity, Payload};
use headrace_proto::v1::{
    ArrivedRequest, DescribeRequest, FileRows, KeepRejectsRequest, RowKind, RowRange, SendRequest,
};
use headrace_proto::{Credentials, Link, cause_of, is_retryable, is_untrusted};
use headrace_table::RangeSet;
use tokio::time::timeout;
use tonic::{Code, Response, Status};

use super::batch::{BatchSize, Delivered, Numbered};
use super::rejects::{RejectBatch, renumber};
use super::{FileError, Origin, Stream};
use crate::decode::{MAX_REQUEST_BYTES, Rejected};

/// How long to wait for a service that has never answered: most likely the address is wrong.
const FIRST_CONTACT: Duration = Duration::from_secs(5);
const RULES: Rules = Rules {
    // The user's `--timeout` limits the whole call, and there is no other node to try.
    attempt_timeout: Duration::MAX,
    is_final: |status| is_untrusted(status) || !is_retryable(status),
};

pub(super) struct Sender {
    service: Service,
    pub(super) schema: SchemaRef,
    pub(super) stream: Stream,
    max_request_bytes: usize,
}

struct Service {
    url: String,
    sender: sender::Sender,
    patience: Duration,
}

impl Sender {
    pub(super) const BATCH: BatchSize = BatchSize {
        rows: 32_768,
        bytes: 4 << 20,
    };

    pub(super) async fn connect(
        url: &str,
        stream: Stream,
        patience: Duration,
    ) -> Result<Self, FileError> {
        let link = Credentials::from_env()
            .and_then(|credentials| credentials.link(url))
            .map_err(|error| FileError::Service(error.to_string()))?;
        let client = IngestClient::new(link).max_decoding_message_size(MAX_REQUEST_BYTES);
        let mut service = Service {
            url: url.into(),
            sender: sender::Sender::new(vec![(url.into(), client)], RULES).expect("it has a node"),
            patience: patience.min(FIRST_CONTACT),
        };
        let table = service
            .call(|mut client| async move { client.describe(DescribeRequest {}).await })
            .await?;
        service.patience = patience;
        let schema = match stream {
            Stream::Outcomes if table.outcomes_schema.is_empty() => {
                return Err(FileError::Service(format!(
                    "the table at {url} takes no outcomes; add [join] to its config, or drop --outcomes"
                )));
            }
            Stream::Outcomes => table.outcomes_schema,
            Stream::Events | Stream::Rows => table.events_schema,
        };
        let schema = arrow_ipc::convert::try_schema_from_ipc_buffer(&schema).map_err(|error| {
            FileError::Service(format!("{url} sent an unreadable schema: {error}"))
        })?;
        Ok(Self {
            service,
            schema: schema.into(),
            stream,
            max_request_bytes: table.max_request_bytes as usize,
        })
    }

    pub(super) async fn arrived(&self, origin: &Origin) -> Result<RangeSet, FileError> {
        let request = &ArrivedRequest {
            content_hash: origin.id.to_vec().into(),
        };
        let reply = self
            .service
            .call(|mut client| async move { client.arrived(request.clone()).await })
            .await?;
        let mut arrived = RangeSet::default();
        reply
            .rows
            .into_iter()
            .for_each(|range| arrived.insert(range.start..range.end));
        Ok(arrived)
    }

    pub(super) async fn keep_rejects(&self, record: RejectBatch) -> Result<(), FileError> {
        let request = &KeepRejectsRequest {
            report: record.encode().into(),
        };
        self.service
            .call(|mut client| async move { client.keep_rejects(request.clone()).await })
            .await?;
        Ok(())
    }

    pub(super) async fn send(
        &self,
        origin: &Origin,
        mut parts: Vec<Numbered>,
    ) -> Result<Delivered, FileError> {
        let mut delivered = Delivered::default();
        parts.reverse();
        while let Some(part) = parts.pop() {
            let payload =
                to_ipc(&part.batch).map_err(|error| FileError::Input(error.to_string()))?;
            if payload.len() > self.max_request_bytes && part.len() > 1 {
                let (first, second) = part.halve();
                parts.extend([second, first]);
            } else if part.len() > 0 {
                self.send_one(origin, &part, payload, &mut delivered)
                    .await?;
            }
        }
        Ok(delivered)
    }

    async fn send_one(
        &self,
        origin: &Origin,
        part: &Numbered,
        payload: Bytes,
        delivered: &mut Delivered,
    ) -> Result<(), FileError> {
        let kind = if self.stream == Stream::Outcomes {
            RowKind::Outcomes
        } else {
            RowKind::Events
        };
        let request = &SendRequest {
            kind: kind.into(),
            payload: Some(Payload::ArrowIpc(payload)),
            identity: Some(Identity::File(FileRows {
                content_hash: origin.id.to_vec().into(),
                rows: part
                    .numbers
                    .iter()
                    .map(|rows| RowRange {
                        start: rows.start,
                        end: rows.end,
                    })
                    .collect(),
                name: origin.name.clone(),
            })),
        };
        let reply = self
            .service
            .call(|mut client| async move { client.send(request.clone()).await })
            .await?;
        let refused = reply.rejected.into_iter().map(|row| Rejected {
            row: row.line.saturating_sub(1),
            line: row.line,
            column: Some(row.column).filter(|column| !column.is_empty()),
            reason: row.reason,
            raw: Vec::new(),
        });
        let mut refused: Vec<_> = refused.collect();
        renumber(&mut refused, &part.numbers);
        delivered.added += reply.accepted;
        delivered.refused += reply.rejected_count;
        delivered.first_refused.extend(refused);
        Ok(())
    }
}

impl Service {
    /// Repeats a call until it is answered or refused, or patience runs out.
    async fn call<T, F>(&self, rpc: impl Fn(IngestClient<Link>) -> F) -> Result<T, FileError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut cause = "it does not answer".to_owned();
        let call = self.sender.call(rpc, |setback| {
            if let Setback::Attempt(failure) = setback {
                cause = cause_of(&failure.status);
            }
        });
        match timeout(self.patience, call).await {
            Ok(outcome) => outcome.map_err(|refusal| refused(&refusal.failure)),
            Err(_) => Err(FileError::Service(format!(
                "gave up on {} after {:?}: {cause}; check that `headrace serve` or `headrace \
                 ingest` runs there, then repeat the command, which adds only what is missing",
                self.url, self.patience
            ))),
        }
    }
}

fn refused(Failure { address, status }: &Failure) -> FileError {
    FileError::Service(match status.code() {
        _ if is_untrusted(status) => format!("cannot trust {address}: {}", cause_of(status)),
        Code::Unimplemented => format!(
            "{address} is not an ingest service; give the address of `headrace serve` or \
             `headrace ingest`"
        ),
        _ => format!("{address} refused: {}", status.message()),
    })
}

fn to_ipc(batch: &RecordBatch) -> Result<Bytes, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner().map(Bytes::from)
}
