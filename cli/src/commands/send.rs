//! `headrace send`: files through a running ingest service. It needs no config and no keys.

use std::time::Duration;

use anyhow::Result;
use headrace_ingest::files::{Destination, Stream};

use super::import::{LoadArgs, Run, list};

/// How many seconds to keep trying a service that is busy or has gone away.
pub const DEFAULT_TIMEOUT: u64 = 60;

#[derive(clap::Args)]
pub struct Args {
    /// The address of `headrace serve` or `headrace ingest`
    #[arg(long, value_name = "URL")]
    to: String,
    /// The rows are outcomes for the table's [join], not events
    #[arg(long)]
    outcomes: bool,
    /// How long to keep trying a service that is busy or has gone away
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_TIMEOUT)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=31_536_000))]
    timeout: u64,
    #[command(flatten)]
    load: LoadArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let run = Run::new(args.load.json);
    let sources = list(&args.load.files, &run).await?;
    let stream = if args.outcomes {
        Stream::Outcomes
    } else {
        Stream::Events
    };
    let service = Destination::service(&args.to, stream, Duration::from_secs(args.timeout)).await?;
    run.conclude(run.load(&sources, &service, &args.load.options()).await?)
}
