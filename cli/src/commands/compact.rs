//! `headrace compact`: moves events from Kafka into the table.

use std::path::Path;

use anyhow::Result;
use headrace_drift::Priority;
use headrace_ingest::Pipeline;

use crate::config::Config;
use crate::node::{ListenArgs, Node};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: ListenArgs,
    /// Write off the rows that a stopped compactor found missing, then exit
    #[arg(long)]
    accept_gap: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let pipeline = super::ingest::pipeline(&config, config.open_table().await?)?;
    if args.accept_gap {
        pipeline.table.check_clock().await;
        for line in pipeline.accept_gap().await? {
            println!("{line}");
        }
        return Ok(());
    }
    let mut node = Node::bind(&config, &args.listen).await?;
    node.watch_clock(&pipeline.table).await;
    start(&mut node, &pipeline).await?;
    super::upkeep::start(&mut node, &config, pipeline.table.clone())?;
    super::columns::watch(&mut node, &config, pipeline.table.clone(), Priority::Writer)?;
    node.run().await
}

pub async fn start(node: &mut Node, pipeline: &Pipeline) -> Result<()> {
    let task = pipeline
        .start_compactor(&mut node.metrics, node.stop.clone())
        .await?;
    node.spawn(task);
    Ok(())
}
