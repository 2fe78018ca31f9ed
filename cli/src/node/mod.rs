//! One process's port, metrics and background tasks, shared by the roles that it runs.
//!
//! SIGTERM or Ctrl-C cancels `stop`. Tasks drain while the port still answers and `/healthz` fails,
//! then it closes. A second signal, or `drain_timeout`, cuts that short, which loses nothing.

mod browsers;
mod client;
mod clock;
mod gate;
mod server;
mod tls;
mod watched;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use headrace_drift::LatestView;
use headrace_settings::{Span, decode_text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::browsers::names_this_machine;
pub use self::client::http_client;
use self::gate::Gate;
use self::tls::Tls;
use self::watched::Watched;
use crate::access::Tokens;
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
    /// What this process has seen of the columns, if it watches them.
    pub columns: LatestView,
    listener: TcpListener,
    tls: Option<Tls>,
    gate: Gate,
    drain_timeout: Span,
    routes: Router,
    tasks: JoinSet<Result<()>>,
    /// Those of `tasks` that drain first.
    first: TaskTracker,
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
        config.server.check_exposure(address, &config.path)?;
        let tls = match config.server.tls()? {
            Some((cert, key)) => Some(Tls::load(cert, key).await?),
            None => None,
        };
        let tokens = match &config.server.tokens {
            Some(path) => Some(watch_tokens(path).await?),
            None => None,
        };
        let mut metrics = Registry::default();
        let gate = Gate::new(tokens, address.ip().is_loopback(), &mut metrics);
        let listener = TcpListener::bind(address).await.map_err(|error| {
            anyhow!("cannot listen on {wanted}: {error}; choose another with --listen ADDR")
        })?;
        Ok(Self {
            metrics,
            stop: CancellationToken::new(),
            address: listener.local_addr()?,
            columns: LatestView::default(),
            listener,
            tls,
            gate,
            drain_timeout: config.server.drain_timeout,
            routes: Router::new(),
            tasks: JoinSet::new(),
            first: TaskTracker::new(),
            signals: signals()?,
        })
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme(), self.address)
    }

    /// Counts the requests for ingest's routes that the gate refuses, which ingest never sees.
    pub fn refused_producers(&self) -> Counter {
        self.gate.refused_producers.clone()
    }

    pub fn add_routes(&mut self, routes: Router) {
        self.routes = std::mem::take(&mut self.routes).merge(routes);
    }

    /// Runs a task that ends once `stop` is cancelled. If it ends sooner, the process stops.
    pub fn spawn<E: Into<anyhow::Error>>(
        &mut self,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        let task = self.first.track_future(task);
        self.tasks.spawn(async { task.await.map_err(Into::into) });
    }

    /// Runs a task that has work left while the others drain. It is given a wait for their end.
    pub fn spawn_last<T: Future<Output = ()> + Send + 'static>(
        &mut self,
        task: impl FnOnce(TaskTracker) -> T,
    ) {
        let task = task(self.first.clone());
        self.tasks.spawn(async {
            task.await;
            Ok(())
        });
    }

    /// Serves until a signal comes or a task fails.
    pub async fn run(mut self) -> Result<()> {
        let (url, stop) = (self.url(), self.stop.clone());
        let metrics = Arc::new(self.metrics);
        let health = async move || match stop.is_cancelled() {
            false => (StatusCode::OK, "ok\n"),
            true => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        };
        let routes = self
            .routes
            .route("/healthz", get(health))
            .route("/metrics", get(async move || server::scrape(&metrics)));
        let closing = CancellationToken::new();
        let serving = server::serve(self.listener, self.tls, self.gate, routes, closing.clone());
        let server = tokio::spawn(serving);
        crate::logs::announce(&format!("listening on {url}"));

        let mut outcome = tokio::select! {
            () = signalled(&mut self.signals) => Ok(()),
            Some(ended) = self.tasks.join_next() => ended?,
        };
        tracing::info!("stopping");
        self.stop.cancel();
        self.first.close();
        let deadline = tokio::time::sleep(self.drain_timeout.0);
        tokio::pin!(deadline);
        loop {
            let cut_short_by = tokio::select! {
                ended = self.tasks.join_next() => match ended {
                    Some(ended) => {
                        outcome = outcome.and(ended?);
                        continue;
                    }
                    None => break,
                },
                () = &mut deadline => "drain_timeout",
                () = signalled(&mut self.signals) => "a second signal",
            };
            return outcome.and(Err(anyhow!(
                "{cut_short_by} stopped this role before it had drained; what it acknowledged is \
                 kept, and moves on when it is started again"
            )));
        }
        closing.cancel();
        outcome.and(server.await?)
    }
}

/// Takes over SIGTERM and Ctrl-C.
pub fn signals() -> Result<[Signal; 2]> {
    Ok([
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    ])
}

pub async fn signalled([terminate, interrupt]: &mut [Signal; 2]) {
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
}

async fn watch_tokens(path: &Path) -> Result<Watched<Tokens>> {
    let origin = path.display().to_string();
    ensure!(
        path.exists(),
        "there is no tokens file at {origin}; make one with `headrace tokens add NAME --role ROLE`"
    );
    let parse = move |[text]: &[Vec<u8>; 1]| Tokens::parse(&decode_text(text, &origin)?, &origin);
    Watched::load([path.into()], parse).await
}
