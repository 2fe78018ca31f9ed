//! The master's side of the watch on columns: `GET /v1/columns`, and shifts as the status's problems.
//!
//! Null shares and shifts come from the store. Ranges are values: they come only from a watcher in
//! this process, and go only to a caller who may read rows.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use headrace_drift::{ColumnShares, LatestView, Shares, ValueRange};
use headrace_master::Monitor;
use headrace_table::{MAX_COLUMNS, Table, TableError};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::faults;
use crate::access::MayReadRows;
use crate::config::Config;
use crate::node::Node;

/// However many pages are open, the stored shares are read no more often than this.
const REREAD_AFTER: Duration = Duration::from_secs(2);

struct Columns {
    table: Table,
    is_enabled: bool,
    latest: LatestView,
    stored: Mutex<Option<(Instant, Arc<Shares>)>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    /// Part of a name, in any letter case.
    #[serde(default)]
    find: String,
    #[serde(default)]
    skip: usize,
    limit: Option<usize>,
}

#[derive(Serialize)]
pub struct ColumnRow<'a> {
    #[serde(flatten)]
    pub shares: &'a ColumnShares,
    pub range: Option<&'a ValueRange>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Withheld {
    Role,
    NoKeys,
    Rereading,
}

#[derive(Serialize)]
struct Answer<'a> {
    enabled: bool,
    rows: u64,
    rows_read: u64,
    total: usize,
    matching: usize,
    ranges_withheld: Option<Withheld>,
    /// Those that have shifted come first.
    columns: Vec<ColumnRow<'a>>,
}

/// Adds the route and the problems to a master.
pub fn show(node: &mut Node, config: &Config, table: &Table, monitor: Monitor) {
    let columns = Columns {
        table: table.clone(),
        is_enabled: config.drift.enabled,
        latest: node.columns.clone(),
        stored: Mutex::default(),
    };
    let routes = Router::new().route("/v1/columns", get(answer));
    node.add_routes(routes.with_state(Arc::new(columns)));
    if config.drift.enabled {
        let reporting = faults::keep_reporting(table.clone(), monitor);
        let reporting = node.stop.clone().run_until_cancelled_owned(reporting);
        node.spawn(async {
            reporting.await;
            Ok::<_, Infallible>(())
        });
    }
}

async fn answer(
    State(columns): State<Arc<Columns>>,
    Extension(MayReadRows(may_read_rows)): Extension<MayReadRows>,
    Query(wanted): Query<Wanted>,
) -> Result<Response, (StatusCode, String)> {
    let failed = |error: TableError| (StatusCode::SERVICE_UNAVAILABLE, error.to_string());
    let Some(view) = columns.latest.get() else {
        let shares = columns.stored_shares().await.map_err(failed)?;
        return Ok(columns.respond(&shares, Err(Withheld::NoKeys), &wanted));
    };
    if !may_read_rows {
        return Ok(columns.respond(&view.shares, Err(Withheld::Role), &wanted));
    }
    // An erasure that has finished must be seen, though the watcher may not have noticed it yet.
    let head = columns.table.catch_up().await.map_err(failed)?;
    let ranges = view.ranges(&head).ok_or(Withheld::Rereading);
    Ok(columns.respond(&view.shares, ranges, &wanted))
}

impl Columns {
    async fn stored_shares(&self) -> Result<Arc<Shares>, TableError> {
        let mut stored = self.stored.lock().await;
        let fresh = stored
            .as_ref()
            .filter(|(at, _)| at.elapsed() < REREAD_AFTER);
        if let Some((_, shares)) = fresh {
            return Ok(shares.clone());
        }
        let shares = Arc::new(match self.is_enabled {
            true => Shares::load(&self.table).await?.unwrap_or_default(),
            false => Shares::default(),
        });
        *stored = Some((Instant::now(), shares.clone()));
        Ok(shares)
    }

    fn respond(
        &self,
        shares: &Shares,
        ranges: Result<&[Option<ValueRange>], Withheld>,
        wanted: &Wanted,
    ) -> Response {
        let find = wanted.find.to_lowercase();
        let rows = shares.columns.iter().enumerate();
        let rows = rows.filter(|(_, column)| column.name.to_lowercase().contains(&find));
        let mut rows = Vec::from_iter(rows.map(|(place, shares)| ColumnRow {
            shares,
            range: ranges.ok().and_then(|ranges| ranges[place].as_ref()),
        }));
        rows.sort_by_key(|row| row.shares.shift.is_none());
        let answer = Answer {
            enabled: self.is_enabled,
            rows: shares.rows,
            rows_read: shares.rows_read,
            total: shares.columns.len(),
            matching: rows.len(),
            ranges_withheld: ranges.err(),
            columns: (rows.into_iter().skip(wanted.skip))
                .take(wanted.limit.unwrap_or(MAX_COLUMNS))
                .collect(),
        };
        ([(header::CACHE_CONTROL, "no-store")], Json(answer)).into_response()
    }
}
