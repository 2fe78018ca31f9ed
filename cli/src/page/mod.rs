//! The status page: one document that holds no data, and draws what it reads from the master.
//!
//! Its policy lets only its own script and styles run, lets them reach only this server, and
//! makes the browser refuse to turn any string into markup.

pub mod example;

use std::sync::LazyLock;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};

const STYLE: &str = concat!(include_str!("page.css"), include_str!("columns.css"));
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("dom.js"),
    include_str!("words.js"),
    include_str!("chart.js"),
    include_str!("view.js"),
    include_str!("derive.js"),
    include_str!("lakes.js"),
    include_str!("models.js"),
    include_str!("problems.js"),
    include_str!("start.js"),
    include_str!("columns.js"),
    include_str!("poll.js"),
);

static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    include_str!("page.html")
        .replace("<style></style>", &format!("<style>{STYLE}</style>"))
        .replace("<script></script>", &format!("<script>{SCRIPT}</script>"))
});

static POLICY: LazyLock<String> = LazyLock::new(|| {
    let hash = |text: &str| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes()));
    format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        hash(SCRIPT),
        hash(STYLE)
    )
});

pub fn routes() -> Router {
    Router::new().route("/", get(async || document()))
}

/// The page as the body of a refusal. A browser cannot send a token when it navigates, so the
/// page asks for one.
pub fn locked(refusal: StatusCode) -> Response {
    (refusal, document()).into_response()
}

fn document() -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CONTENT_SECURITY_POLICY, POLICY.as_str()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, DOCUMENT.as_str()).into_response()
}
