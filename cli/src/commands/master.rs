//! `headrace master`: plans jobs and leases their splits. It never loads the keys.

use std::convert::Infallible;
use std::path::Path;

use anyhow::Result;
use axum::Json;
use axum::http::StatusCode;
use axum::routing::get;
use headrace_master::Master;
use headrace_table::Table;

use crate::config::Config;
use crate::node::{ListenArgs, Node};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: ListenArgs,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let mut node = Node::bind(&config, &args.listen).await?;
    start(&mut node, table);
    node.run().await
}

pub fn start(node: &mut Node, table: Table) -> Master {
    let master = Master::new(table);
    let reporter = master.clone();
    let status = async move || {
        let status = reporter.status().await;
        status
            .map(Json)
            .map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
    };
    let routes = master.routes().into_axum_router().reset_fallback();
    node.add_routes(routes.route("/v1/status", get(status)));
    node.add_routes(crate::page::routes());
    let running = master.clone().run(node.stop.clone());
    node.spawn(async {
        running.await;
        Ok::<_, Infallible>(())
    });
    master
}
