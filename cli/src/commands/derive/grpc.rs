//! The `headrace.v1.Features` service.

use std::sync::Arc;

use headrace_derive::role::{Encoding, Question, Refusal};
use headrace_proto::v1::features_request::Payload;
use headrace_proto::v1::features_server::{Features, FeaturesServer, SERVICE_NAME};
use headrace_proto::v1::{FeaturesReply, FeaturesRequest};
use tonic::{Request, Response, Status};

use super::service::{Service, to_status};

pub fn routes(service: &Arc<Service>) -> axum::Router {
    // Admission has applied the limit already.
    let server = FeaturesServer::new(Server(service.clone())).max_decoding_message_size(usize::MAX);
    axum::Router::new().route_service(&format!("/{SERVICE_NAME}/{{method}}"), server)
}

struct Server(Arc<Service>);

#[tonic::async_trait]
impl Features for Server {
    async fn get(
        &self,
        request: Request<FeaturesRequest>,
    ) -> Result<Response<FeaturesReply>, Status> {
        let answer = self.0.answer(from_wire(request.into_inner())).await;
        let answer = answer.map_err(to_status)?;
        Ok(Response::new(FeaturesReply {
            arrow_ipc: answer.body.into(),
            left_out: answer.left_out,
            unknown_fields: answer.unknown_fields,
        }))
    }
}

fn from_wire(request: FeaturesRequest) -> Result<Question, Refusal> {
    let (rows, encoding) = match request.payload {
        Some(Payload::ArrowIpc(rows)) => (rows, Encoding::Arrow),
        Some(Payload::Json(rows)) => (rows, Encoding::Json),
        None => {
            let cause = "the request has no payload; set arrow_ipc or json";
            return Err(Refusal::Invalid(cause.into()));
        }
    };
    Ok(Question {
        rows,
        encoding,
        answer_in: Encoding::Arrow,
        columns: request.columns,
        table_id: request.table_id,
    })
}
