//! `headrace master`: plans jobs, leases their splits and watches the pipeline. It never loads the keys.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{delete, get};
use axum::{Json, Router};
use headrace_master::{History, Master, MasterError, Monitor, Removal, Status};
use headrace_table::Table;
use serde::Deserialize;

use crate::config::Config;
use crate::node::{ListenArgs, Node};
use crate::page;

const DAY_MINUTES: u64 = 24 * 60;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: ListenArgs,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let mut node = Node::bind(&config, &args.listen).await?;
    node.watch_clock(&table).await;
    start_master(&mut node, &config, table, false);
    node.run().await
}

/// Starts a master beside an ingest node.
pub fn start(node: &mut Node, config: &Config, table: Table) -> Master {
    start_master(node, config, table, true)
}

fn start_master(node: &mut Node, config: &Config, table: Table, takes_events: bool) -> Master {
    node.add_routes(page::example::routes(config, table.clone(), takes_events));
    let master = Master::new(table.clone());
    let join_window = (config.join.as_ref()).map_or(Duration::ZERO, |join| join.window.0);
    let monitor = Monitor::new(&master, join_window, &mut node.metrics);
    super::columns::show(node, config, &table, monitor.clone());
    let routes = Router::new()
        .route("/v1/status", get(status))
        .route("/v1/history", get(history))
        .route("/v1/jobs", delete(remove_job))
        .route("/v1/models", delete(remove_model))
        .route("/v1/nodes", delete(remove_node));
    node.add_routes(routes.with_state(monitor.clone()));
    node.add_routes(master.routes().into_axum_router().reset_fallback());
    node.add_routes(page::routes());
    let planning = master.clone().run(node.stop.clone());
    let watching = monitor.run(node.stop.clone());
    node.spawn(async {
        tokio::join!(planning, watching);
        Ok::<_, Infallible>(())
    });
    master
}

async fn status(State(monitor): State<Monitor>) -> Json<Status> {
    Json(monitor.status().await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HistoryQuery {
    minutes: Option<u64>,
    job: Option<String>,
}

async fn history(
    State(monitor): State<Monitor>,
    Query(query): Query<HistoryQuery>,
) -> Result<Json<History>, (StatusCode, String)> {
    let minutes = query.minutes.unwrap_or(DAY_MINUTES);
    if !(1..=DAY_MINUTES).contains(&minutes) {
        let reason = format!("the history covers a day, so `minutes` is from 1 to {DAY_MINUTES}");
        return Err((StatusCode::BAD_REQUEST, reason));
    }
    let span = Duration::from_secs(60 * minutes);
    Ok(Json(monitor.history(span, query.job.as_deref()).await))
}

#[derive(Deserialize)]
struct NameQuery {
    name: String,
}

#[derive(Deserialize)]
struct NodeQuery {
    id: String,
}

type Answer = Result<StatusCode, (StatusCode, String)>;

async fn remove_job(State(monitor): State<Monitor>, Query(job): Query<NameQuery>) -> Answer {
    let removal = monitor.remove_job(&job.name).await;
    answer(removal, &format!("job {:?}", job.name))
}

async fn remove_model(State(monitor): State<Monitor>, Query(model): Query<NameQuery>) -> Answer {
    let removal = monitor.remove_model(&model.name).await;
    answer(removal, &format!("model {:?}", model.name))
}

async fn remove_node(State(monitor): State<Monitor>, Query(node): Query<NodeQuery>) -> Answer {
    let removal = monitor.remove_node(&node.id).await;
    answer(removal, &format!("node {:?}", node.id))
}

fn answer(removal: Result<Removal, MasterError>, subject: &str) -> Answer {
    match removal {
        Ok(Removal::Done) => Ok(StatusCode::NO_CONTENT),
        Ok(Removal::Unknown) => Err((
            StatusCode::NOT_FOUND,
            format!("there is no {subject}; `headrace status` lists those that there are"),
        )),
        Ok(Removal::StillRunning) => Err((
            StatusCode::CONFLICT,
            format!("the {subject} is still running; stop it first"),
        )),
        Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
    }
}
