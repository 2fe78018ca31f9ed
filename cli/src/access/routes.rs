//! The role that each route needs. Where tokens are checked, a route that is not here is closed.

use axum::http::Method;

use super::Role::{self, Admin, Observe, Produce, Train, Worker};

const ROUTES: &[(&str, &str, Role)] = &[
    ("POST", "/v1/events", Produce),
    ("POST", "/v1/outcomes", Produce),
    ("POST", "/headrace.v1.Ingest/Describe", Produce),
    ("POST", "/headrace.v1.Ingest/Send", Produce),
    ("POST", "/headrace.v1.Ingest/KeepRejects", Produce),
    ("POST", "/headrace.v1.Ingest/Arrived", Produce),
    ("POST", "/headrace.v1.Master/Attach", Train),
    ("POST", "/headrace.v1.Master/Locate", Train),
    ("POST", "/headrace.v1.Master/Plan", Train),
    ("POST", "/headrace.v1.Master/PickWorker", Train),
    ("POST", "/headrace.v1.Master/Progress", Train),
    ("POST", "/headrace.v1.Master/PutMark", Train),
    ("POST", "/headrace.v1.Master/GetMark", Train),
    ("POST", "/headrace.v1.Master/ReportModel", Train),
    ("POST", "/headrace.v1.Worker/Fetch", Train),
    ("POST", "/headrace.v1.Worker/RecallJob", Train),
    ("POST", "/headrace.v1.SharedMemory/Open", Train),
    ("POST", "/v1/features", Train),
    ("POST", "/headrace.v1.Features/Get", Train),
    ("POST", "/headrace.v1.Master/Lease", Worker),
    ("POST", "/headrace.v1.Master/Leases", Worker),
    ("POST", "/headrace.v1.Master/Report", Worker),
    ("POST", "/headrace.v1.Master/Heartbeat", Worker),
    ("GET", "/", Observe),
    ("GET", "/v1/status", Observe),
    ("GET", "/v1/history", Observe),
    ("GET", "/v1/columns", Observe),
    ("GET", "/v1/example", Observe),
    ("GET", "/metrics", Observe),
    ("DELETE", "/v1/jobs", Admin),
    ("DELETE", "/v1/nodes", Admin),
    ("DELETE", "/v1/models", Admin),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Role(Role),
    /// No token will do.
    Closed,
}

/// `path` is compared as it was sent, as the router compares it.
pub fn need_of(method: &Method, path: &str) -> Need {
    let method = match method.as_str() {
        "HEAD" => "GET",
        other => other,
    };
    if (method, path) == ("GET", "/healthz") {
        return Need::Nothing;
    }
    let route = ROUTES
        .iter()
        .find(|route| (route.0, route.1) == (method, path));
    route.map_or(Need::Closed, |route| Need::Role(route.2))
}
