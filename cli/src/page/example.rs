//! `GET /v1/example`: what the empty page needs to show a first event that fits this table.

use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router};
use headrace_table::{Column, Table};
use serde_json::{Value, json};

use crate::config::Config;

/// Columns that an event leaves out are null, so a few make an example.
const COLUMNS_SHOWN: usize = 6;

struct Example {
    table: Table,
    join_key: Vec<String>,
    outcomes: Vec<String>,
    takes_events: bool,
}

/// `takes_events` says whether an ingest node answers at the same address.
pub fn routes(config: &Config, table: Table, takes_events: bool) -> Router {
    let join = config.join.iter();
    let example = Arc::new(Example {
        table,
        join_key: join.clone().flat_map(|join| join.key.clone()).collect(),
        outcomes: join
            .flat_map(|join| join.outcomes.keys().cloned())
            .collect(),
        takes_events,
    });
    Router::new().route("/v1/example", get(async move || Json(example.body())))
}

impl Example {
    fn body(&self) -> Value {
        let schema = self.table.schema();
        let is_needed = |column: &Column| {
            self.join_key.contains(&column.name)
                || self.table.event_time_column() == Some(&column.name)
        };
        let of_events = (schema.columns.iter()).filter(|c| !self.outcomes.contains(&c.name));
        let shown = (of_events.enumerate()).filter(|(at, c)| *at < COLUMNS_SHOWN || is_needed(c));
        let columns = shown.map(|(_, column)| json!({ "name": column.name, "type": column.ty }));
        json!({ "columns": Vec::from_iter(columns), "takes_events": self.takes_events })
    }
}
