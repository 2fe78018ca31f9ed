//! `headrace serve`: every role in one process, wired as they are when they run apart.

use std::path::Path;

use anyhow::Result;

use super::{compact, ingest};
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
    let pipeline = ingest::pipeline(&config, table.clone())?;
    let mut node = Node::bind(&config, &args.listen).await?;
    ingest::start(&mut node, &pipeline).await?;
    if config.kafka.is_some() {
        compact::start(&mut node, &pipeline).await?;
    }
    node.run().await
}
