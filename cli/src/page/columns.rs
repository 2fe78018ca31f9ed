//! `GET /v1/columns`: each column's last day.

use headrace_master::Monitor;
use headrace_table::Table;

use crate::config::Config;
use crate::node::Node;

pub fn start(_: &mut Node, _: &Config, _: &Table, _: Monitor) {}
