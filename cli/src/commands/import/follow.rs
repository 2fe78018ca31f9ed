//! Follows lakes, for `import --follow` and inside `serve`. What becomes of each file is logged.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use headrace_ingest::files::{DataSet, Event, Follower, Lake, LakeOptions, Pace};
use headrace_table::Table;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::resources;
use super::summary::{FileSummary, Mentions};
use crate::config::Config;
use crate::node::{Node, signalled, signals};

/// A follower's notes are mostly the same for every file. It forgets them once it has this many.
const MAX_REMEMBERED_NOTES: usize = 1_000;

/// A follower, with its lake's name.
pub struct Following(String, Follower);

impl Following {
    pub async fn open(
        config: &Config,
        table: &Table,
        location: &Path,
        options: LakeOptions,
        pace: Pace,
    ) -> Result<Self> {
        let set = DataSet::open(location).await?;
        let (name, keys) = (set.to_string(), config.load_keys(table)?);
        let lake = Lake::new(set, table.clone(), keys, options).context(name.clone())?;
        Ok(Self(name, Follower::new(lake, pace)))
    }

    async fn run(self, stop: CancellationToken) -> Result<()> {
        let Self(name, follower) = self;
        tracing::info!("following {name}");
        let mentioned = Mutex::default();
        let observe = |event: Event| log(event, &mut mentioned.lock().expect("none panics"));
        let followed = follower.run(&observe, &stop).await;
        followed.with_context(|| format!("stopped following {name}"))
    }
}

/// Runs until a signal comes, or one of them stops on an error.
pub async fn until_signalled(followers: Vec<Following>) -> Result<()> {
    let (mut signals, stop) = (signals()?, CancellationToken::new());
    let mut tasks = JoinSet::from_iter(followers.into_iter().map(|one| one.run(stop.clone())));
    let mut outcome = tokio::select! {
        () = signalled(&mut signals) => Ok(()),
        Some(ended) = tasks.join_next() => ended?,
    };
    stop.cancel();
    while let Some(ended) = tasks.join_next().await {
        outcome = outcome.and(ended?);
    }
    outcome
}

/// Follows the config's lakes. One that stops on an error is a problem in the status, and the
/// node's other roles go on.
pub async fn start(node: &mut Node, config: &Config, table: &Table) -> Result<()> {
    for lake in &config.lake {
        let options = lake.options(resources::of(config)).context("[[lake]]")?;
        let follower = Following::open(config, table, &lake.from, options, lake.pace());
        let (follower, stop) = (follower.await.context("[[lake]]")?, node.stop.clone());
        node.spawn(async move {
            if let Err(error) = follower.run(stop.clone()).await {
                tracing::error!("{error:#}");
                stop.cancelled().await;
            }
            anyhow::Ok(())
        });
    }
    Ok(())
}

fn log(event: Event, mentioned: &mut Mentions) {
    match event {
        Event::Loaded(source, report, error) => {
            if mentioned.len() > MAX_REMEMBERED_NOTES {
                *mentioned = HashSet::new();
            }
            let file = FileSummary::new(source, report, error);
            for remark in file.remarks(mentioned) {
                tracing::warn!("{remark}");
            }
            if error.is_none() || report.added > 0 {
                tracing::info!("{}", file.line());
            }
            if let Some(error) = error {
                tracing::warn!("{source} waits: {error}");
            }
        }
        Event::Note(note) => tracing::info!("{note}"),
        Event::Warning(warning) => tracing::warn!("{warning}"),
        Event::Progress(..) | Event::Sorting { .. } | Event::Unchanged { .. } => {}
    }
}
