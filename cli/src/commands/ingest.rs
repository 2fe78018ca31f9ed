//! `headrace ingest`: takes events into the spool, and passes them on.

use std::path::{Path, PathBuf};

use anyhow::Result;
use headrace_ingest::Pipeline;
use headrace_table::Table;

use crate::config::Config;
use crate::node::{ListenArgs, Node};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: ListenArgs,
    /// This node's own spool folder [default: `[ingest].spool`]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let mut config = Config::load(config)?;
    if let Some(spool) = args.spool {
        config.ingest.spool = spool;
    }
    let pipeline = pipeline(&config, config.open_table().await?)?;
    let mut node = Node::bind(&config, &args.listen).await?;
    start(&mut node, &pipeline).await?;
    if config.kafka.is_none() {
        super::upkeep::start(&mut node, &config, pipeline.table.clone())?;
    }
    node.run().await
}

pub fn pipeline(config: &Config, table: Table) -> Result<Pipeline> {
    Ok(Pipeline {
        keys: config.load_keys(&table)?,
        table,
        commit_interval: config.table.commit_interval.0,
        ingest: config.ingest.clone(),
        kafka: config.kafka.clone(),
        join: config.join.clone(),
    })
}

pub async fn start(node: &mut Node, pipeline: &Pipeline) -> Result<()> {
    let (routes, task) = pipeline
        .start_ingest(&mut node.metrics, node.stop.clone())
        .await?;
    node.add_routes(routes);
    node.spawn(task);
    Ok(())
}
