//! The check that every request passes, gRPC or HTTP, before any of its body is read.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tracing::Instrument;

use super::browsers::is_from_another_site;
use super::watched::Watched;
use crate::access::{MayReadRows, Need, Role, Tokens, need_of};

pub struct Gate {
    tokens: Option<Watched<Tokens>>,
    only_local_names: bool,
    refusals: Family<[(&'static str, &'static str); 1], Counter>,
    pub refused_producers: Counter,
}

enum Refusal {
    OtherSite,
    NoToken,
    UnknownToken,
    WrongRole { holder: String, needed: Role },
    Closed,
}

impl Gate {
    pub fn new(tokens: Option<Watched<Tokens>>, is_loopback: bool, metrics: &mut Registry) -> Self {
        let gate = Self {
            // With tokens a page has none to show, and a proxy on this machine may pass on its Host.
            only_local_names: is_loopback && tokens.is_none(),
            tokens,
            refusals: Family::default(),
            refused_producers: Counter::default(),
        };
        for reason in Refusal::REASONS {
            drop(gate.refusals.get_or_create(&[("reason", reason)]));
        }
        metrics.register(
            "headrace_access_refused",
            "Requests refused for their token, or for coming from a web page",
            gate.refusals.clone(),
        );
        gate
    }

    fn check(&self, request: &Request) -> Result<MayReadRows, Refusal> {
        if is_from_another_site(request, self.only_local_names) {
            return Err(Refusal::OtherSite);
        }
        let need = need_of(request.method(), request.uri().path());
        let Some(tokens) = self.tokens.as_ref().filter(|_| need != Need::Nothing) else {
            return Ok(MayReadRows(self.tokens.is_none()));
        };
        let tokens = tokens.get();
        let token = bearer_token(request).ok_or(Refusal::NoToken)?;
        let entry = tokens.find(token).ok_or(Refusal::UnknownToken)?;
        match need {
            Need::Role(needed) if entry.may(needed) => Ok(MayReadRows(entry.may(Role::Train))),
            Need::Role(needed) => Err(Refusal::WrongRole {
                holder: entry.name.clone(),
                needed,
            }),
            _ => Err(Refusal::Closed),
        }
    }
}

pub async fn admit(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let status = tracing::field::Empty;
    let span = tracing::debug_span!("request", route = known_route(&request), status);
    let response = answer(&gate, request, next).instrument(span.clone()).await;
    span.record("status", response.status().as_u16());
    response
}

/// Any other path is the caller's own text, which may hold a secret and must stay out of the logs.
fn known_route(request: &Request) -> Option<&str> {
    let path = request.uri().path();
    (need_of(request.method(), path) != Need::Closed).then_some(path)
}

async fn answer(gate: &Gate, mut request: Request, next: Next) -> Response {
    let mut response = match gate.check(&request) {
        Ok(may_read_rows) => {
            request.extensions_mut().insert(may_read_rows);
            // What comes after cannot leak a token that it never sees.
            request.headers_mut().remove(header::AUTHORIZATION);
            next.run(request).await
        }
        Err(refusal) => {
            let reason = refusal.reason();
            gate.refusals.get_or_create(&[("reason", reason)]).inc();
            if need_of(request.method(), request.uri().path()) == Need::Role(Role::Produce) {
                gate.refused_producers.inc();
            }
            tracing::debug!(reason, "refused a request");
            refusal.answer(&request)
        }
    };
    let no_sniffing = HeaderValue::from_static("nosniff");
    (response.headers_mut()).insert(header::X_CONTENT_TYPE_OPTIONS, no_sniffing);
    response
}

fn bearer_token(request: &Request) -> Option<&str> {
    let header = request.headers().get(header::AUTHORIZATION)?;
    let (scheme, token) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

impl Refusal {
    const REASONS: [&str; 5] = [
        "other_site",
        "no_token",
        "unknown_token",
        "wrong_role",
        "no_such_route",
    ];

    fn reason(&self) -> &'static str {
        Self::REASONS[match self {
            Self::OtherSite => 0,
            Self::NoToken => 1,
            Self::UnknownToken => 2,
            Self::WrongRole { .. } => 3,
            Self::Closed => 4,
        }]
    }

    fn message(&self) -> String {
        match self {
            Self::OtherSite => "requests from web pages are refused; send no Origin, and on \
                                loopback use localhost or 127.0.0.1"
                .into(),
            Self::NoToken => "this service needs a token; set HEADRACE_TOKEN, or send \
                              `Authorization: Bearer TOKEN`"
                .into(),
            Self::UnknownToken => "the token is not known to this service; it may have been \
                                   revoked, and `headrace tokens add` makes another"
                .into(),
            Self::WrongRole { holder, needed } => format!(
                "the token {holder:?} lacks the role `{needed}`; make one that has it with \
                 `headrace tokens add NAME --role {needed}`"
            ),
            Self::Closed => "no role may use this method and path; check both".into(),
        }
    }

    fn answer(&self, request: &Request) -> Response {
        let (status, code) = match self {
            Self::NoToken | Self::UnknownToken => {
                (StatusCode::UNAUTHORIZED, tonic::Code::Unauthenticated)
            }
            _ => (StatusCode::FORBIDDEN, tonic::Code::PermissionDenied),
        };
        let content_type = request.headers().get(header::CONTENT_TYPE);
        if content_type.is_some_and(|text| text.as_bytes().starts_with(b"application/grpc")) {
            return tonic::Status::new(code, self.message()).into_http::<Body>();
        }
        // A browser cannot send a token as it opens the page, so this copy asks for one.
        let wants_page = (request.method(), request.uri().path()) == (&Method::GET, "/");
        let mut response = if wants_page && !matches!(self, Self::OtherSite) {
            crate::page::locked(status)
        } else {
            (status, Json(serde_json::json!({ "error": self.message() }))).into_response()
        };
        if status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            (response.headers_mut()).insert(header::WWW_AUTHENTICATE, scheme);
        }
        response
    }
}
