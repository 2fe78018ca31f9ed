//! `headrace worker`: turns blocks of the table into tensors, for the trainers of one master.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use axum::http::Uri;
use headrace_drift::Priority;
use headrace_proto::{Credentials, Link};
use headrace_table::Table;
use headrace_worker::{Depth, Engine, work_for};

use crate::config::Config;
use crate::node::{ListenArgs, Node, names_this_machine};
use crate::operators::ImportArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: ListenArgs,
    /// The master's address
    #[arg(long, value_name = "URL")]
    master: String,
    /// The address at which trainers reach this worker. A bare host gets the scheme and port that it
    /// listens with [default: `[server].advertise`, else the address that it listens on]
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
    #[command(flatten)]
    operators: ImportArgs,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    args.operators.register()?;
    let table = config.open_table().await?;
    let credentials = Credentials::from_env()?;
    let master = credentials.link(&args.master)?;
    let mut node = Node::bind(&config, &args.listen).await?;
    let address = match args.advertise.as_ref().or(config.server.advertise.as_ref()) {
        Some(given) => complete(given, node.scheme(), node.address.port()),
        None => node.url(),
    };
    credentials.link(&address)?;
    check_advertised(&address, node.scheme())?;
    if is_loopback(&address) && !is_loopback(&complete(&args.master, "http", 80)) {
        tracing::warn!(
            "only trainers on this machine can reach {address}; to serve others, give this worker \
             --listen and --advertise"
        );
    }
    tracing::info!(%address, "advertising this worker");
    super::columns::watch(&mut node, &config, table.clone(), Priority::Reader)?;
    start(&mut node, &config, table, master, address)?;
    node.run().await
}

/// Gives `host` or `host:port` the parts that it lacks. A URL stays as it is.
fn complete(given: &str, scheme: &str, port: u16) -> String {
    if given.contains("://") {
        return given.into();
    }
    if let Ok(ip) = given.parse::<IpAddr>() {
        return format!("{scheme}://{}", SocketAddr::new(ip, port));
    }
    match given.rsplit_once(':') {
        Some((_, tail)) if !tail.ends_with(']') => format!("{scheme}://{given}"),
        _ => format!("{scheme}://{given}:{port}"),
    }
}

fn is_loopback(url: &str) -> bool {
    let authority = url
        .parse::<Uri>()
        .ok()
        .and_then(|uri| uri.into_parts().authority);
    authority.is_some_and(|authority| names_this_machine(authority.as_str()))
}

fn check_advertised(address: &str, own_scheme: &str) -> Result<()> {
    let uri: Uri = address.parse()?;
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    if host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        bail!(
            "trainers cannot reach a worker at {address}; give this machine's name or address with \
             --advertise URL, or `advertise` under [server]"
        );
    }
    ensure!(
        own_scheme == "http" || uri.scheme_str() == Some("https"),
        "this worker has TLS, so {address} would not reach it; advertise an https:// address"
    );
    Ok(())
}

pub fn start(
    node: &mut Node,
    config: &Config,
    table: Table,
    master: Link,
    address: String,
) -> Result<()> {
    let keys = config.load_keys(&table)?;
    let engine = Engine::new(table, keys, &config.worker, Depth::Tensors)?;
    engine.register_metrics(&mut node.metrics);
    node.add_routes(engine.router());
    node.spawn(work_for(engine, master, address, node.stop.clone()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advertised_host_gets_the_parts_that_it_lacks() {
        for (given, expected) in [
            ("worker-3", "https://worker-3:7400"),
            ("worker-3:80", "https://worker-3:80"),
            ("10.0.0.3", "https://10.0.0.3:7400"),
            ("fd00::3", "https://[fd00::3]:7400"),
            ("[fd00::3]", "https://[fd00::3]:7400"),
            ("[fd00::3]:80", "https://[fd00::3]:80"),
            ("https://proxy", "https://proxy"),
        ] {
            assert_eq!(complete(given, "https", 7400), expected);
        }
    }
}
