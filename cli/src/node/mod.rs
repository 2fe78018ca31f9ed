//! One process's port, metrics and background tasks, shared by the roles that it runs.
//!
//! SIGTERM or Ctrl-C cancels `stop`. Tasks drain while the port still answers, then it closes.

mod guard;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::config::Config;

#[derive(clap::Args)]
pub struct ListenArgs {
    /// Where to answer gRPC and HTTP [default: `[server].listen`]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

pub struct Node {
    pub metrics: Registry,
    pub stop: CancellationToken,
    pub address: SocketAddr,
    listener: TcpListener,
    routes: Router,
    tasks: JoinSet<Result<()>>,
    signals: [Signal; 2],
}

impl Node {
    pub async fn bind(config: &Config, args: &ListenArgs) -> Result<Self> {
        let wanted = args.listen.as_ref().unwrap_or(&config.server.listen);
        let address = tokio::net::lookup_host(wanted).await.ok();
        let address = address
            .and_then(|mut found| found.next())
            .with_context(|| {
                format!("cannot listen on {wanted:?}; write the address like 127.0.0.1:7400")
            })?;
        anyhow::ensure!(
            address.ip().is_loopback() || config.server.insecure,
            "anyone who can reach {wanted} could send and read rows; listen on 127.0.0.1, or set \
             `insecure = true` under [server] in {} if the network is trusted",
            config.path.display()
        );
        let listener = TcpListener::bind(address).await.map_err(|error| {
            anyhow::anyhow!("cannot listen on {wanted}: {error}; choose another with --listen ADDR")
        })?;
        Ok(Self {
            metrics: Registry::default(),
            stop: CancellationToken::new(),
            address: listener.local_addr()?,
            listener,
            routes: Router::new(),
            tasks: JoinSet::new(),
            signals: [
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
            ],
        })
    }

    pub fn add_routes(&mut self, routes: Router) {
        self.routes = std::mem::take(&mut self.routes).merge(routes);
    }

    /// Runs a task that ends once `stop` is cancelled. If it ends sooner, the process stops.
    pub fn spawn<E: Into<anyhow::Error>>(
        &mut self,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        self.tasks.spawn(async { task.await.map_err(Into::into) });
    }

    /// Serves until a signal comes or a task fails.
    pub async fn run(mut self) -> Result<()> {
        let metrics = Arc::new(self.metrics);
        let routes = self
            .routes
            .route("/healthz", get(async || "ok\n"))
            .route("/metrics", get(async move || server::scrape(&metrics)));
        let closing = CancellationToken::new();
        let server = tokio::spawn(server::serve(self.listener, routes, closing.clone()));
        println!("listening on http://{}", self.address);

        let [terminate, interrupt] = &mut self.signals;
        let mut outcome = tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            Some(ended) = self.tasks.join_next() => ended?,
        };
        tracing::info!("stopping");
        self.stop.cancel();
        while let Some(ended) = self.tasks.join_next().await {
            outcome = outcome.and(ended?);
        }
        closing.cancel();
        outcome.and(server.await?)
    }
}
