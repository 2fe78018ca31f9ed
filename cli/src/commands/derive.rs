//! `headrace derive`: fills derived columns, as a role that also answers `/v1/features`, or once.

mod grpc;
mod http;
mod once;
mod service;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::middleware::from_fn_with_state;
use headrace_derive::definition::Source;
use headrace_derive::role::{Deriver, OpenSource, Options};
use headrace_settings::closest;
use headrace_table::{Table, TableError};
use tokio_util::sync::CancellationToken;

use self::service::Service;
use crate::config::Config;
use crate::node::{ListenArgs, Node};

/// Requests to `/v1/features` get one part in this many of `[derive].memory`.
const SERVING_SHARE: usize = 8;
/// A backfill is not waited for. It goes on at the next start.
const PATIENCE_WITH_LAST_ROWS: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("ends").multiple(true).conflicts_with("listen"))]
pub struct Args {
    #[command(flatten)]
    listen: ListenArgs,
    /// Fill the rows that are in the table now, then exit
    #[arg(long, group = "ends")]
    once: bool,
    /// Compute this section again as the config now defines it, and those that read it; then exit
    #[arg(long, value_name = "NAME", value_delimiter = ',', group = "ends")]
    rebuild: Vec<String>,
    /// Fill only these sections, and leave the others to other derivers
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        env = "HEADRACE_DERIVE_ONLY"
    )]
    #[arg(conflicts_with = "rebuild")]
    only: Vec<String>,
    /// The folder for the state [default: `[derive].state`]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// With --once or --rebuild, print a JSON object
    #[arg(long, requires = "ends")]
    json: bool,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let mut config = Config::load(config)?;
    if let Some(state) = args.state {
        config.derive.state = state;
    }
    let table = config.open_table().await?;
    let schema = table.schema();
    let stored = Vec::from_iter(schema.derived.iter().map(|section| &*section.name));
    check_names("--only", &args.only, "the table", &stored)?;
    let configured = Vec::from_iter(config.derive.section_names());
    check_names("--rebuild", &args.rebuild, "the config", &configured)?;

    if args.once || !args.rebuild.is_empty() {
        let deriver = deriver(&config, &table, args.only, memory(&config))?;
        return once::run(&config, &table, &deriver, &args.rebuild, args.json).await;
    }
    let mut node = Node::bind(&config, &args.listen).await?;
    node.watch_clock(&table).await;
    start(&mut node, &config, table, args.only)?;
    node.run().await
}

/// `only` names the sections to fill, or is empty for all, those that are added later included.
pub fn start(node: &mut Node, config: &Config, table: Table, only: Vec<String>) -> Result<()> {
    if let Some(name) = once::unapplied_section(config, &table) {
        tracing::warn!("the table has no section `{name}` yet; `headrace schema --apply` adds it");
    }
    let for_serving = memory(config) / SERVING_SHARE;
    let deriver = deriver(config, &table, only, memory(config) - for_serving)?;
    deriver.register_metrics(&mut node.metrics);
    let service = Service::new(deriver.features(), for_serving, &mut node.metrics);
    let routes = http::routes(&service).merge(grpc::routes(&service));
    node.add_routes(routes.route_layer(from_fn_with_state(service, service::admit)));
    node.spawn_last(|others| async move {
        let stop = CancellationToken::new();
        // A compactor in this process commits its last rows as it drains.
        let stopping = async {
            others.wait().await;
            _ = tokio::time::timeout(PATIENCE_WITH_LAST_ROWS, deriver.until_idle()).await;
            stop.cancel();
        };
        tokio::join!(deriver.run(stop.clone()), stopping);
    });
    Ok(())
}

fn memory(config: &Config) -> usize {
    usize::try_from(config.derive.memory.0).unwrap_or(usize::MAX)
}

fn deriver(config: &Config, table: &Table, only: Vec<String>, memory: usize) -> Result<Deriver> {
    let options = Options {
        folder: config.derive.state.clone(),
        memory,
        only,
        config: config.path.clone(),
        join_window: config.join_window().unwrap_or_default(),
        open_source: source_opener(config.path.clone()),
    };
    Ok(Deriver::new(
        table.clone(),
        config.load_keys(table)?,
        options,
    ))
}

/// The config is read again each time, for a lookup that was added or moved since the start.
fn source_opener(config: PathBuf) -> OpenSource {
    Arc::new(move |section| {
        let (path, section) = (config.clone(), section.to_owned());
        Box::pin(async move {
            // The cause may quote the config, and this text goes into a report that is not encrypted.
            let lacking = |what: &str| TableError::Invalid(format!("{} {what}", path.display()));
            let config = Config::load(&path);
            let config =
                config.map_err(|_| lacking("cannot be read; `headrace schema` says why"))?;
            let found = config.derive.source_configs().find(|it| it.0 == section);
            let (_, source) =
                found.ok_or_else(|| lacking("has no such lookup, to say where that is"))?;
            Source::open(source).await
        })
    })
}

fn check_names(flag: &str, names: &[String], place: &str, known: &[&str]) -> Result<()> {
    let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) else {
        return Ok(());
    };
    let remedy = match closest(name, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "it has none".into(),
        None => format!("choose from {}", known.join(", ")),
    };
    bail!("{flag}: {place} has no derived section `{name}`; {remedy}")
}
