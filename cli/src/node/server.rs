//! Serves gRPC and HTTP on one port.

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use headrace_proto::{CONNECTION_WINDOW, MAX_FRAME_BYTES, STREAM_WINDOW};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::guard;

/// How long requests in flight get to finish. A frozen client must not hold up an exit.
const CLOSING_GRACE: Duration = Duration::from_secs(3);

pub async fn serve(
    listener: TcpListener,
    routes: Router,
    closing: CancellationToken,
) -> Result<()> {
    let is_loopback = listener.local_addr()?.ip().is_loopback();
    let routes = routes
        // With no body, gRPC clients read this as "unimplemented".
        .fallback(async || StatusCode::NOT_FOUND)
        .layer(axum::middleware::from_fn_with_state(
            is_loopback,
            guard::refuse_other_sites,
        ));
    let server = Server::builder()
        .accept_http1(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME_BYTES)
        .add_routes(Routes::from(routes))
        .serve_with_incoming_shutdown(
            TcpIncoming::from(listener).with_nodelay(Some(true)),
            closing.cancelled(),
        );
    let out_of_grace = async {
        closing.cancelled().await;
        tokio::time::sleep(CLOSING_GRACE).await;
    };
    tokio::select! {
        ended = server => Ok(ended?),
        () = out_of_grace => Ok(()),
    }
}

pub fn scrape(metrics: &Registry) -> Response {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, metrics) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
