//! Keeps web pages in the user's browser away from the port, without asking `curl` for a header.
//!
//! A browser names the calling page in `Origin`, and its relation to us in `Sec-Fetch-Site`. A page
//! that has pointed its own domain at 127.0.0.1 is the same origin, but gives itself away in `Host`.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{Method, header};

/// `only_local_names` is for a loopback port that asks for no token.
pub fn is_from_another_site(request: &Request, only_local_names: bool) -> bool {
    let text_of = |name: &str| {
        let value = request.headers().get(name);
        value.map(|value| value.to_str().unwrap_or_default())
    };
    // HTTP/2 has no Host header.
    let hosts = [
        text_of(header::HOST.as_str()),
        request.uri().authority().map(Authority::as_str),
    ];
    let mut hosts = hosts.into_iter().flatten();
    let is_rebound = only_local_names && !hosts.clone().all(names_this_machine);
    let is_foreign_origin = text_of(header::ORIGIN.as_str()).is_some_and(|origin| {
        let site = origin.split_once("://").map(|(_, site)| site);
        !hosts.any(|host| Some(host) == site)
    });
    // Images, scripts and frames send no Origin. A link from a dashboard to the page is welcome.
    let is_link_to_page = (request.method(), request.uri().path()) == (&Method::GET, "/")
        && text_of("sec-fetch-dest") == Some("document");
    let is_embedded = !is_link_to_page
        && text_of("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    is_rebound || is_foreign_origin || is_embedded
}

pub fn names_this_machine(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}
