//! `POST /v1/events` and `POST /v1/outcomes`.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;

use super::Intake;
use super::request::{Numbering, Payload, Request};
use crate::entry::Kind;
use crate::error::{PipelineError, Result};

pub(super) fn routes(intake: &Arc<Intake>) -> Router {
    let route = |kind| {
        post(move |State(intake), uri, headers, body| answer(intake, kind, uri, headers, body))
    };
    Router::new()
        .route("/v1/events", route(Kind::Events))
        .route("/v1/outcomes", route(Kind::Outcomes))
        // Admission has applied the limit already.
        .route_layer(DefaultBodyLimit::disable())
        .with_state(Arc::clone(intake))
}

async fn answer(
    intake: Arc<Intake>,
    kind: Kind,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let accepting = async {
        refuse_parameters(&uri, intake.table.name())?;
        intake.accept(request(kind, &headers, body)?).await
    };
    match accepting.await {
        Ok(receipt) => Json(receipt).into_response(),
        Err(error) => refusal(&intake, error),
    }
}

/// A sender that writes `?table=x` or `?sequence=1` expects something that would not happen.
fn refuse_parameters(uri: &Uri, table: &str) -> Result<()> {
    let mut parameters = uri.query().unwrap_or_default().split('&');
    let Some(parameter) = parameters.find(|parameter| !parameter.is_empty()) else {
        return Ok(());
    };
    // The value may be a secret, so only the name is repeated.
    let name = parameter.split('=').next().unwrap_or_default();
    Err(PipelineError::Invalid(format!(
        "unknown query parameter {:?}: {} takes none, and no row was kept; this node writes only \
         to the table {table:?}, and a producer and sequence go in the Headrace-Producer and \
         Headrace-Sequence headers",
        &name[..name.floor_char_boundary(100)],
        uri.path()
    )))
}

fn request(kind: Kind, headers: &HeaderMap, body: Bytes) -> Result<Request> {
    let header = |name: &str| {
        let text = headers
            .get(name)
            .map(|value| str::from_utf8(value.as_bytes()));
        (text.transpose())
            .map_err(|_| PipelineError::Invalid(format!("the {name} header must be UTF-8")))
    };
    let numbering = match header("Headrace-Sequence")? {
        None => Numbering::None,
        Some(text) => Numbering::Sequence(text.trim().parse().map_err(|_| {
            PipelineError::Invalid(format!(
                "the Headrace-Sequence header is {text:?}; it must be a whole number, 0 or more"
            ))
        })?),
    };
    Ok(Request {
        kind,
        payload: Payload::Json(body),
        producer: header("Headrace-Producer")?.unwrap_or_default().into(),
        numbering,
    })
}

pub(super) fn refusal(intake: &Intake, error: PipelineError) -> Response {
    intake.metrics.count_refusal(&error);
    let body = Json(serde_json::json!({ "error": error.to_string() }));
    let status = match error {
        _ if error.is_retryable() => {
            return (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], body).into_response();
        }
        PipelineError::Invalid(_) => StatusCode::BAD_REQUEST,
        PipelineError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, body).into_response()
}
