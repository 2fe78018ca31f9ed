//! `headrace ingest`: takes events into the spool, and passes them on.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use headrace_drift::Priority;
use headrace_ingest::Pipeline;
use headrace_table::Table;

use crate::config::Config;
use crate::node::{ListenArgs, Node};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: ListenArgs,
    #[command(flatten)]
    spool: SpoolArgs,
}

/// The flags of every command that runs an ingest node.
#[derive(clap::Args)]
pub struct SpoolArgs {
    /// This node's own spool folder [default: `[ingest].spool`]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
    /// Rebuild a damaged spool from what can be read, list what is lost, then exit
    #[arg(long)]
    pub salvage: bool,
}

impl SpoolArgs {
    pub fn apply(&self, config: &mut Config) {
        if let Some(spool) = &self.spool {
            config.ingest.spool.clone_from(spool);
        }
    }
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let mut config = Config::load(config)?;
    args.spool.apply(&mut config);
    let pipeline = pipeline(&config, config.open_table().await?)?;
    if args.spool.salvage {
        return salvage(&pipeline).await;
    }
    let mut node = Node::bind(&config, &args.listen).await?;
    node.watch_clock(&pipeline.table).await;
    start(&mut node, &pipeline).await?;
    if config.kafka.is_none() {
        super::upkeep::start(&mut node, &config, pipeline.table.clone())?;
        super::columns::watch(&mut node, &config, pipeline.table.clone(), Priority::Writer)?;
    }
    node.run().await
}

pub async fn salvage(pipeline: &Pipeline) -> Result<()> {
    for line in pipeline.salvage_spool().await? {
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}

pub fn pipeline(config: &Config, table: Table) -> Result<Pipeline> {
    Ok(Pipeline {
        keys: config.load_keys(&table)?,
        table,
        commit_interval: config.table.commit_interval.map(|interval| interval.0),
        ingest: config.ingest.clone(),
        kafka: config.kafka.clone(),
        join: config.join.clone(),
    })
}

pub async fn start(node: &mut Node, pipeline: &Pipeline) -> Result<()> {
    let refused = node.refused_producers();
    let (routes, task) = pipeline
        .start_gated_ingest(&mut node.metrics, node.stop.clone(), refused)
        .await?;
    node.add_routes(routes);
    node.spawn(task);
    Ok(())
}
