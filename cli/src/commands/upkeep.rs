//! Runs the table's upkeep beside a compactor.

use anyhow::Result;
use headrace_table::Table;

use crate::config::Config;
use crate::node::Node;

pub fn start(_node: &mut Node, config: &Config, _table: Table) -> Result<()> {
    let _not_built_yet = &config.upkeep;
    Ok(())
}
