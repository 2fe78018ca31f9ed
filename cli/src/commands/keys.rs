//! `headrace keys`: lists, rotates and retires master keys, and moves them into or out of Vault.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use headrace_table::keys::{KeyFile, KeyState};
use headrace_table::stages::Stages;
use headrace_table::{Keys, Table};
use serde::Serialize;

use crate::config::Config;

/// Long enough for every process that follows the key file to have read it again.
const SETTLING: Duration = Duration::from_secs(2);

/// The state of a key that something needs and the key file has never had.
const MISSING: &str = "missing";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print the list as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the master keys and what needs each (the default)
    List,
    /// Seal new data with a new master key. Old data stays readable
    Rotate {
        /// Only add the key, so that it can reach every machine before the next `rotate` uses it
        #[arg(long)]
        stage: bool,
    },
    /// Rewrite all that old keys seal in the table's store, under the current key
    Reseal,
    /// Take a master key out of the key file, once nothing needs it
    Retire {
        /// The key's id, as `headrace keys list` shows it
        id: String,
    },
    /// Have a key of Vault's transit engine wrap the key file, or wrap it again
    Wrap {
        #[arg(value_name = "MOUNT/NAME")]
        vault_key: String,
    },
    /// Store the keys in the file as they are, without Vault
    Unwrap,
}

#[derive(Serialize)]
struct Listed {
    id: String,
    state: &'static str,
    created: Option<String>,
    data_files: u64,
    side_objects: usize,
    /// What in the pipeline seals with the key, or holds records that it sealed.
    pipeline: Vec<String>,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let keys = config.load_keys(&table)?;
    let (path, origin) = (&config.table.keys, keys.origin());
    let message = match args.action.unwrap_or(Action::List) {
        Action::List => return list(&table, &keys, args.json).await,
        Action::Rotate { stage: true } => {
            let id = edit(path, |file| Ok(file.stage()))?;
            format!(
                "Staged master key {id}. Back up {origin} and copy it to every machine, then run \
                 `headrace keys rotate`."
            )
        }
        Action::Rotate { stage: false } => {
            let id = edit(path, |file| Ok(file.rotate()))?;
            format!("New data is sealed with master key {id}. Back up {origin} again.")
        }
        Action::Reseal => reseal(&table, &keys).await?,
        Action::Retire { id } => retire(&table, &keys, path, &id).await?,
        Action::Wrap { vault_key } => {
            edit(path, |file| file.wrap_with(Some(&vault_key)))?;
            format!("The keys in {origin} are now wrapped by {vault_key}, and need Vault to open.")
        }
        Action::Unwrap => {
            edit(path, |file| file.wrap_with(None))?;
            format!("{origin} now holds the keys themselves.")
        }
    };
    Ok(writeln!(std::io::stdout(), "{message}")?)
}

fn edit<T>(
    path: &Path,
    change: impl FnOnce(&mut KeyFile) -> headrace_table::Result<T>,
) -> Result<T> {
    let mut file = KeyFile::edit(path)?;
    let outcome = change(&mut file)?;
    file.save()?;
    Ok(outcome)
}

/// Rows move from the pipeline into the store, so looking in that order misses none.
async fn survey(table: &Table, keys: &Keys) -> Result<Vec<Listed>> {
    let stages = Stages::read(table).await?;
    let masters = keys.masters();
    let pipeline_keys = stages.keys_in_use();
    let needs = |id: &String| (id.clone(), stages.needs_key(id, table.now()));
    let ids = masters.iter().map(|key| &key.id).chain(&pipeline_keys);
    let mut pipeline = BTreeMap::from_iter(ids.map(needs));
    let files = table.master_keys_in_use().await?;
    let side = table.sealed_side_objects().await?;

    let mut missing = BTreeSet::from_iter(files.keys().chain(side.keys()).chain(&pipeline_keys));
    missing.retain(|&id| masters.iter().all(|key| key.id != *id));
    let known = masters.iter().map(|key| {
        let state = match key.state {
            KeyState::Staged => "staged",
            KeyState::Current => "current",
            KeyState::Old => "old",
            KeyState::Retired => "retired",
        };
        (&key.id, state, key.created)
    });
    let all = known.chain(missing.into_iter().map(|id| (id, MISSING, None)));
    let listed = all.map(|(id, state, created)| Listed {
        id: id.clone(),
        state,
        created: created.map(|time| time.to_string()),
        data_files: files.get(id).copied().unwrap_or(0),
        side_objects: side.get(id).map_or(0, Vec::len),
        pipeline: pipeline.remove(id).unwrap_or_default(),
    });
    Ok(listed.collect())
}

async fn list(table: &Table, keys: &Keys, as_json: bool) -> Result<()> {
    let (listed, mut out) = (survey(table, keys).await?, std::io::stdout());
    if as_json {
        let report = serde_json::json!({ "vault_key": keys.vault_key(), "keys": listed });
        return Ok(writeln!(out, "{report:#}")?);
    }
    if let Some(vault_key) = keys.vault_key() {
        writeln!(out, "Wrapped by {vault_key} in Vault.")?;
    }
    writeln!(
        out,
        "KEY               STATE    CREATED     DATA FILES  SIDE OBJECTS"
    )?;
    for key in listed {
        let created = key.created.unwrap_or_default();
        writeln!(
            out,
            "{}  {:7}  {created:10.10}  {:10}  {:12}",
            key.id, key.state, key.data_files, key.side_objects
        )?;
        let seals_stored_data = key.data_files > 0 || key.side_objects > 0;
        if key.state == MISSING || key.state == "retired" && seals_stored_data {
            let origin = keys.origin();
            writeln!(
                out,
                "  {origin} lacks this key, so what it seals cannot be read; use a copy of the \
                 key file that has it"
            )?;
        }
        for cause in key.pipeline.iter().filter(|_| key.state != "current") {
            writeln!(out, "  {cause}")?;
        }
    }
    Ok(())
}

async fn reseal(table: &Table, keys: &Keys) -> Result<String> {
    let files = table.rekey(keys).await?;
    let mut side = table.sealed_side_objects().await?;
    side.remove(&keys.current_id());
    let paths = Vec::from_iter(side.into_values().flatten());
    for path in &paths {
        table.reseal_side(keys, path).await?;
    }
    Ok(format!(
        "Rewrote {files} data files and {} side objects under master key {}.",
        paths.len(),
        keys.current_id()
    ))
}

async fn retire(table: &Table, keys: &Keys, path: &Path, id: &str) -> Result<String> {
    let origin = keys.origin();
    let key = keys.masters().into_iter().find(|key| key.id == id);
    match key.map(|key| key.state) {
        // The id is not repeated, in case it is the key itself.
        None => bail!("{origin} has no master key with that id; `headrace keys list` shows them"),
        Some(KeyState::Retired) => {
            table.record_retired_key(id).await?;
            return Ok(format!("Master key {id} is already retired."));
        }
        Some(KeyState::Current) => {
            bail!("master key {id} seals new data; run `headrace keys rotate` first")
        }
        Some(KeyState::Old | KeyState::Staged) => {}
    }
    let mut file = KeyFile::edit(path)?;
    file.retire(id)?;
    refuse_if_needed(table, keys, id).await?;
    // An import writes no report, and may be about to commit a file that it began under this key.
    let age = path.metadata()?.modified()?.elapsed().unwrap_or_default();
    tokio::time::sleep(SETTLING.saturating_sub(age)).await;
    table.refuse_begun_files().await?;
    refuse_if_needed(table, keys, id).await?;
    // The file goes first. A staged key that was recorded as retired but stayed in it would become
    // current at the next rotation, and then every command and role would refuse the file.
    file.save()?;
    let recorded = table.record_retired_key(id).await;
    recorded.context("the retirement is not complete; run it again")?;
    Ok(format!(
        "Retired master key {id}. Older backups of the table still need an older copy of {origin}."
    ))
}

async fn refuse_if_needed(table: &Table, keys: &Keys, id: &str) -> Result<()> {
    let mut causes = Vec::new();
    for key in (survey(table, keys).await?.into_iter()).filter(|key| key.id == id) {
        if !key.pipeline.is_empty() {
            causes.extend(key.pipeline);
            causes.push(
                "(let those roles run with the new keys until they are done with it; \
                 `headrace status --remove-node ID` writes off one that will not be back)"
                    .into(),
            );
        }
        let stored = [
            (key.data_files, "data files"),
            (key.side_objects as u64, "rejects, stored jobs or artifacts"),
        ];
        for (count, kind) in stored.into_iter().filter(|(count, _)| *count > 0) {
            causes.push(format!(
                "it seals {kind} ({count}), which `headrace keys reseal` rewrites"
            ));
        }
    }
    if !causes.is_empty() {
        bail!(
            "master key {id} is still needed:\n  {}",
            causes.join("\n  ")
        );
    }
    Ok(())
}
