//! `headrace serve`: every role in one process, wired as they are when they run apart.

use std::path::Path;

use anyhow::Result;
use headrace_proto::Link;

use super::{compact, derive, import, ingest, master, upkeep, worker};
use crate::config::Config;
use crate::node::{ListenArgs, Node};
use crate::operators::ImportArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: ListenArgs,
    #[command(flatten)]
    spool: ingest::SpoolArgs,
    #[command(flatten)]
    operators: ImportArgs,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let mut config = Config::load(config)?;
    args.operators.register()?;
    args.spool.apply(&mut config);
    let table = config.open_table().await?;
    let pipeline = ingest::pipeline(&config, table.clone())?;
    if args.spool.salvage {
        return ingest::salvage(&pipeline).await;
    }
    let mut node = Node::bind(&config, &args.listen).await?;
    node.watch_clock(&table).await;
    ingest::start(&mut node, &pipeline).await?;
    if config.kafka.is_some() {
        compact::start(&mut node, &pipeline).await?;
    }
    if config.derive.enabled {
        derive::start(&mut node, &config, table.clone(), Vec::new())?;
    }
    import::follow::start(&mut node, &config, &table).await?;
    upkeep::start(&mut node, &config, table.clone())?;
    super::columns::watch(
        &mut node,
        &config,
        table.clone(),
        headrace_drift::Priority::Always,
    )?;
    let master = Link::Local(master::start(&mut node, &config, table.clone()).routes());
    // The worker has no address of its own: trainers reach it wherever they reach the master.
    worker::start(&mut node, &config, table, master, String::new())?;
    node.run().await
}
