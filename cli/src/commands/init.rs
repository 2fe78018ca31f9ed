//! `headrace init`: makes keys and an empty table. It never overwrites anything.

use std::path::Path;

use anyhow::Result;
use headrace_table::{Keys, Table, TableError};

use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(config: &Path, _args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let (store, key_file) = (config.table.store.display(), config.table.keys.display());
    // Before any keys are made: new ones could not open a table that is already there.
    match Table::open(&config.table).await {
        Ok(table) => {
            config.load_keys(&table)?;
            println!("The table in {store} and its keys in {key_file} exist. Nothing was changed.");
            return Ok(());
        }
        Err(TableError::NoTable { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    let keys = if config.table.keys.exists() {
        println!("Keeping the keys in {key_file}.");
        Keys::load(&config.table.keys)?
    } else {
        let keys = Keys::create(&config.table.keys)?;
        println!("Wrote new keys to {key_file}, readable by you alone.");
        keys
    };
    let table = Table::create(&config.table, config.schema(), &keys).await?;
    let (name, columns) = (table.name(), table.schema().columns.len());
    println!("Created the table `{name}` in {store}, with {columns} columns.");
    println!("Back up {key_file}: losing the keys loses the data.");
    Ok(())
}
