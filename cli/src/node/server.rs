//! Serves gRPC and HTTP on one port.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt};
use headrace_proto::{CONNECTION_WINDOW, MAX_FRAME_BYTES, STREAM_WINDOW};
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::gate::{self, Gate};
use super::tls::Tls;

/// How long requests in flight get to finish. A frozen client must not hold up an exit.
const CLOSING_GRACE: Duration = Duration::from_secs(3);
/// Frees what a peer that was cut off has left open.
const KEEPALIVE: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(500);

pub async fn serve(
    listener: TcpListener,
    tls: Option<Tls>,
    gate: Gate,
    routes: Router,
    closing: CancellationToken,
) -> Result<()> {
    let routes = routes
        // With no body, gRPC clients read this as "unimplemented".
        .fallback(async || StatusCode::NOT_FOUND)
        .layer(from_fn_with_state(Arc::new(gate), gate::admit));
    let server = Server::builder()
        .accept_http1(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME_BYTES)
        .add_routes(Routes::from(routes));
    let (connections, closed) = (connections(listener), closing.cancelled());
    let server = async {
        match tls {
            Some(tls) => {
                (server.serve_with_incoming_shutdown(tls.accept(connections), closed)).await
            }
            None => {
                let connections = connections.map(io::Result::Ok);
                server
                    .serve_with_incoming_shutdown(connections, closed)
                    .await
            }
        }
    };
    let out_of_grace = async {
        closing.cancelled().await;
        tokio::time::sleep(CLOSING_GRACE).await;
    };
    tokio::select! {
        ended = server => Ok(ended?),
        () = out_of_grace => Ok(()),
    }
}

fn connections(listener: TcpListener) -> impl Stream<Item = TcpStream> {
    let incoming = TcpIncoming::from(listener)
        .with_nodelay(Some(true))
        .with_keepalive(Some(KEEPALIVE));
    incoming.filter_map(|accepted| async {
        if let Err(error) = &accepted {
            // Most likely the process is out of file descriptors, which a moment may free.
            tracing::warn!(%error, "cannot accept a connection");
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
        accepted.ok()
    })
}

pub fn scrape(metrics: &Registry) -> Response {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, metrics) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
