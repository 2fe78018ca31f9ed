//! `POST /v1/features`.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use headrace_derive::role::{Encoding, Question, Refusal};

use super::service::{Service, to_response};

const ARROW: &str = "application/vnd.apache.arrow.stream";

pub fn routes(service: &Arc<Service>) -> Router {
    Router::new()
        .route("/v1/features", post(answer))
        // Admission has applied the limit already.
        .route_layer(DefaultBodyLimit::disable())
        .with_state(service.clone())
}

async fn answer(
    State(service): State<Arc<Service>>,
    uri: Uri,
    headers: HeaderMap,
    rows: Bytes,
) -> Response {
    let answer_in = encoding(&headers, ACCEPT);
    let question = refuse_parameters(&uri).map(|()| Question {
        rows,
        encoding: encoding(&headers, CONTENT_TYPE),
        answer_in,
        columns: Vec::new(),
        table_id: String::new(),
    });
    let answer = match service.answer(question).await {
        Ok(answer) => answer,
        Err(refusal) => return to_response(refusal),
    };
    let kind = match answer_in {
        Encoding::Json => "application/json",
        Encoding::Arrow => ARROW,
    };
    let headers = [(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-store")];
    let mut response = (headers, answer.body).into_response();
    // Sections' names are letters, digits and underscores.
    if let Ok(names) = HeaderValue::from_str(&answer.left_out.join(","))
        && !names.is_empty()
    {
        response.headers_mut().insert("headrace-left-out", names);
    }
    response
}

/// Anything but Arrow is taken for JSON, as `/v1/events` takes it.
fn encoding(headers: &HeaderMap, name: HeaderName) -> Encoding {
    let values = headers.get_all(name).into_iter();
    let mut kinds = values.flat_map(|value| value.to_str().unwrap_or_default().split([',', ';']));
    match kinds.any(|kind| kind.trim().eq_ignore_ascii_case(ARROW)) {
        true => Encoding::Arrow,
        false => Encoding::Json,
    }
}

/// A caller that writes `?table=x` expects something that would not happen.
fn refuse_parameters(uri: &Uri) -> Result<(), Refusal> {
    match uri.query().unwrap_or_default() {
        "" => Ok(()),
        _ => Err(Refusal::Invalid(
            "/v1/features takes no query parameters".into(),
        )),
    }
}
