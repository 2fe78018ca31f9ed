//! The `headrace.v1.Ingest` service.

use std::sync::Arc;

use arrow_ipc::writer::StreamWriter;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use headrace_proto::v1 as wire;
use headrace_proto::v1::ingest_server::{Ingest, IngestServer, SERVICE_NAME};
use headrace_proto::v1::send_request;
use headrace_table::TableError;
use tonic::{Response, Status};

use super::Intake;
use super::request::{Numbering, Payload, Request};
use crate::decode::MAX_REQUEST_BYTES;
use crate::entry::Kind;
use crate::error::{PipelineError, Result};
use crate::files;

/// Room for a gRPC message's other fields beside the largest payload.
pub(super) const MAX_MESSAGE_BYTES: usize = MAX_REQUEST_BYTES + (1 << 20);
/// Keeps the reply under gRPC's usual limit. Rows beyond it are sent again, and dropped as repeats.
const MAX_ARRIVED_RANGES: usize = 100_000;

type Reply<T> = Result<Response<T>, Status>;

pub(super) fn routes(intake: &Arc<Intake>) -> axum::Router {
    let service = IngestServer::new(Service(Arc::clone(intake)));
    let service = service.max_decoding_message_size(MAX_MESSAGE_BYTES);
    axum::Router::new().route_service(&format!("/{SERVICE_NAME}/{{method}}"), service)
}

pub(super) fn refusal(intake: &Intake, error: PipelineError) -> Status {
    intake.metrics.count_refusal(&error);
    let message = error.to_string();
    match error {
        PipelineError::Busy(_) => Status::resource_exhausted(message),
        _ if error.is_retryable() => Status::unavailable(message),
        PipelineError::Invalid(_)
        | PipelineError::TooLarge(_)
        | PipelineError::Table(TableError::Invalid(_)) => Status::invalid_argument(message),
        _ => Status::failed_precondition(message),
    }
}

struct Service(Arc<Intake>);

impl Service {
    async fn reply<T>(&self, work: impl Future<Output = Result<T>>) -> Reply<T> {
        let outcome = work.await.map(Response::new);
        outcome.map_err(|error| refusal(&self.0, error))
    }
}

#[tonic::async_trait]
impl Ingest for Service {
    async fn describe(
        &self,
        _: tonic::Request<wire::DescribeRequest>,
    ) -> Reply<wire::DescribeReply> {
        self.reply(async {
            // While the store fails, the last known schema is the one that requests are held to.
            _ = self.0.table.refresh().await;
            let shape = self.0.shapes.current()?;
            let outcomes = shape.of(Kind::Outcomes).ok().map(encode_schema);
            Ok(wire::DescribeReply {
                table_id: self.0.table.id().to_string(),
                table_name: self.0.table.name().into(),
                schema_version: shape.schema.version,
                events_schema: encode_schema(shape.of(Kind::Events)?)?,
                outcomes_schema: outcomes.transpose()?.unwrap_or_default(),
                max_request_bytes: MAX_REQUEST_BYTES as u64,
            })
        })
        .await
    }

    async fn send(&self, request: tonic::Request<wire::SendRequest>) -> Reply<wire::SendReply> {
        self.reply(async {
            let receipt = self.0.accept(from_wire(request.into_inner())?).await?;
            let rejected = receipt.rejected.into_iter().map(|row| wire::RejectedRow {
                line: row.line,
                column: row.column.unwrap_or_default(),
                reason: row.reason,
            });
            Ok(wire::SendReply {
                accepted: receipt.accepted,
                rejected: rejected.collect(),
                rejected_count: receipt.rejected_count,
                unknown_fields: receipt.unknown_fields,
            })
        })
        .await
    }

    async fn keep_rejects(
        &self,
        request: tonic::Request<wire::KeepRejectsRequest>,
    ) -> Reply<wire::KeepRejectsReply> {
        self.reply(async {
            let report = request.into_inner().report;
            self.0.rejects.keep_encoded(&report).await?;
            Ok(wire::KeepRejectsReply {})
        })
        .await
    }

    async fn arrived(
        &self,
        request: tonic::Request<wire::ArrivedRequest>,
    ) -> Reply<wire::ArrivedReply> {
        self.reply(async {
            let hash = content_hash(&request.into_inner().content_hash)?;
            // An old answer only lists fewer rows.
            _ = self.0.table.refresh().await;
            let claimed = self.0.table.claimed(files::claim_key(&self.0.keys, &hash));
            let rows = claimed.iter().map(|range| wire::RowRange {
                start: *range.start(),
                end: range.end().saturating_add(1),
            });
            let rows = rows.take(MAX_ARRIVED_RANGES).collect();
            Ok(wire::ArrivedReply { rows })
        })
        .await
    }
}

fn from_wire(request: wire::SendRequest) -> Result<Request> {
    let invalid = |fault: &str| PipelineError::Invalid(fault.into());
    let kind = match wire::RowKind::try_from(request.kind) {
        Ok(wire::RowKind::Events) => Kind::Events,
        Ok(wire::RowKind::Outcomes) => Kind::Outcomes,
        Err(_) => return Err(invalid("the request's kind is neither events nor outcomes")),
    };
    let payload = match request.payload {
        Some(send_request::Payload::ArrowIpc(bytes)) => Payload::Arrow(bytes),
        Some(send_request::Payload::Json(bytes)) => Payload::Json(bytes),
        None => return Err(invalid("the request has no payload; set arrow_ipc or json")),
    };
    let (producer, numbering) = match request.identity {
        None => (String::new(), Numbering::None),
        Some(send_request::Identity::Producer(producer)) => {
            (producer.id, Numbering::Sequence(producer.sequence))
        }
        Some(send_request::Identity::File(file)) => {
            let hash = content_hash(&file.content_hash)?;
            let rows = file.rows.iter().map(|rows| rows.start..rows.end).collect();
            (file.name, Numbering::File { hash, rows })
        }
    };
    Ok(Request {
        kind,
        payload,
        producer,
        numbering,
    })
}

fn content_hash(bytes: &[u8]) -> Result<[u8; 32]> {
    (bytes.try_into()).map_err(|_| PipelineError::Invalid("content_hash must be 32 bytes".into()))
}

fn encode_schema(schema: &SchemaRef) -> Result<Bytes> {
    Ok(StreamWriter::try_new(Vec::new(), schema)?
        .into_inner()?
        .into())
}
