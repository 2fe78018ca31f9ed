//! Keeps web pages in the user's browser away from the port, without asking `curl` for a header.
//!
//! A browser names the calling page in `Origin`. A page that has pointed its own domain at
//! 127.0.0.1 is the same origin, but gives itself away in `Host`.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

pub async fn refuse_other_sites(
    State(is_loopback): State<bool>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let text_of = |name| {
        let value = headers.get(name);
        value.map(|value| value.to_str().unwrap_or_default())
    };
    let host = text_of(header::HOST);
    let is_foreign_origin =
        text_of(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != host);
    if is_foreign_origin || (is_loopback && host.is_some_and(|host| !names_this_machine(host))) {
        let reason =
            "requests from web pages are refused; use localhost or 127.0.0.1, and send no Origin\n";
        return (StatusCode::FORBIDDEN, reason).into_response();
    }
    next.run(request).await
}

fn names_this_machine(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}
