//! `headrace worker`: turns blocks of the table into tensors, for the trainers of one master.

use std::path::Path;

use anyhow::Result;
use headrace_proto::{Link, channel};
use headrace_table::Table;
use headrace_worker::{Depth, Engine, work_for};

use crate::config::Config;
use crate::node::{ListenArgs, Node};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: ListenArgs,
    /// The master's address
    #[arg(long, value_name = "URL")]
    master: String,
    /// The address at which trainers reach this worker [default: the one it listens on]
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let master = Link::Remote(channel(&args.master)?);
    let mut node = Node::bind(&config, &args.listen).await?;
    anyhow::ensure!(
        args.advertise.is_some() || !node.address.ip().is_unspecified(),
        "trainers cannot reach a worker at {}; give its address with --advertise URL",
        node.address
    );
    let address = args
        .advertise
        .unwrap_or_else(|| format!("http://{}", node.address));
    channel(&address)?;
    start(&mut node, &config, table, master, address)?;
    node.run().await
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
