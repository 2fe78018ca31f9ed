//! `headrace import`: files straight into the table, with or without a running service.

mod flags;
mod run;

use std::path::Path;

use anyhow::Result;
use headrace_ingest::files::{Destination, Source};

pub use flags::{FormatArgs, LoadArgs, ValueArgs};
pub use run::{describe_reject, load_files, rows};

use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    load: LoadArgs,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let sources = Source::expand(&args.load.files)?;
    let table = config.open_matching_table().await?;
    let keys = config.load_keys(&table)?;
    load_files(&sources, &Destination::table(table, keys), &args.load).await
}
