//! `headrace import`: files straight into the table, with or without a running service.

mod flags;
pub mod follow;
mod resources;
mod run;
mod summary;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use headrace_ingest::files::{DataSet, Event, Lake, Passed, Source, is_delta_table};

use self::flags::LakeArgs;
pub use self::flags::{FormatArgs, LoadArgs, ValueArgs};
use self::follow::Following;
pub use self::run::Run;
pub use self::summary::{describe_reject, rows};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lake: LakeArgs,
    #[command(flatten)]
    load: LoadArgs,
}

impl Args {
    pub fn dedupes(&self) -> bool {
        !self.lake.dedupe_on.is_empty()
    }

    pub fn sorts(&self) -> bool {
        !self.lake.order_by.is_empty()
    }
}

/// What is loaded in one go.
enum Input {
    /// Files that were named one by one, or any that are to be added again or sorted with others.
    Files(Vec<Source>),
    Lake(DataSet),
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    if args.lake.follow {
        return follow_all(&config, &args).await;
    }
    let run = Run::new(args.load.json);
    let options = args.lake.options(&args.load, resources::of(&config));
    let sorts_several = args.sorts() && args.load.files.len() > 1;
    let mut inputs = inputs(&args.load.files, options.load.again || sorts_several, &run).await?;
    if sorts_several {
        inputs = gather_files(inputs);
    }
    let has_no_folder = inputs.iter().all(|input| matches!(input, Input::Files(_)));
    if let Some(flag) = options.delta.flag_in_use().filter(|_| has_no_folder) {
        run.observe(Event::Warning(format!(
            "{flag} does nothing, as no input is a Delta table"
        )));
    }
    let table = config.open_matching_table().await?;
    let keys = config.load_keys(&table)?;

    let mut passed = Passed::Through;
    for input in inputs {
        passed = match (passed, input) {
            (Passed::Through, Input::Files(sources)) => {
                let destination = options.destination(&table, &keys)?;
                run.load(&sources, &destination, &options.load).await?
            }
            (Passed::Through, Input::Lake(set)) => {
                let mut lake = Lake::new(set, table.clone(), keys.clone(), options.clone())?;
                lake.pass(&|event| run.observe(event)).await?
            }
            (Passed::Stopped { files_left }, input) => Passed::Stopped {
                files_left: files_left + input.count().await,
            },
        };
    }
    run.conclude(passed)
}

/// Looks at every location first, so that a slip in the last one is found before any work.
async fn inputs(locations: &[PathBuf], as_files: bool, run: &Run) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for location in locations {
        if Source::stream(location).is_none() {
            let set = DataSet::open(location).await?;
            if set.only().is_none() && (!as_files || is_delta_table(&set).await?) {
                inputs.push(Input::Lake(set));
                continue;
            }
        }
        let sources = list(std::slice::from_ref(location), run).await?;
        match inputs.last_mut() {
            Some(Input::Files(before)) => before.extend(sources),
            _ => inputs.push(Input::Files(sources)),
        }
    }
    Ok(inputs)
}

/// Puts all files in one input, ahead of the Delta tables that stood between them.
fn gather_files(inputs: Vec<Input>) -> Vec<Input> {
    let (mut files, mut others) = (Vec::new(), Vec::new());
    for input in inputs {
        match input {
            Input::Files(sources) => files.extend(sources),
            lake @ Input::Lake(_) => others.push(lake),
        }
    }
    others.insert(0, Input::Files(files));
    others
}

/// The files at `locations`. `run` is told of those that are passed over.
pub async fn list(locations: &[PathBuf], run: &Run) -> Result<Vec<Source>> {
    let (sources, notes) = Source::list(locations).await?;
    (notes.into_iter()).for_each(|note| run.observe(Event::Note(note)));
    Ok(sources)
}

impl Input {
    /// Only for a message about an earlier failure, which one here must not hide.
    async fn count(&self) -> usize {
        match self {
            Self::Files(sources) => sources.len(),
            Self::Lake(set) => {
                let listed = Source::list(&[set.to_string().into()]).await;
                listed.map_or(0, |(sources, _)| sources.len())
            }
        }
    }
}

async fn follow_all(config: &Config, args: &Args) -> Result<()> {
    let table = config.open_matching_table().await?;
    let mut followers = Vec::new();
    for location in &args.load.files {
        ensure!(
            Source::stream(location).is_none(),
            "{}: --follow cannot read a pipe; give a folder or s3://bucket/prefix, or send a \
             stream with a producer",
            location.display()
        );
        let options = args.lake.options(&args.load, resources::of(config));
        let pace = args.lake.pace();
        followers.push(Following::open(config, &table, location, options, pace).await?);
    }
    follow::until_signalled(followers).await
}
