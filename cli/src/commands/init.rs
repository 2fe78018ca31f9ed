//! `headrace init`: makes keys and an empty table. It never overwrites anything.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use headrace_table::keys::KeyFile;
use headrace_table::{Keys, Table, TableError};

use super::draft::{Draft, draft};
use super::import::FormatArgs;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// Draft the config, and a job beside it, from a sample of the data: a file, a folder, an
    /// s3:// prefix, or - for standard input
    #[arg(long, value_name = "SAMPLE")]
    from: Option<PathBuf>,
    /// Have this key of Vault's transit engine wrap the new keys
    #[arg(long, value_name = "MOUNT/NAME")]
    vault_key: Option<String>,
    #[command(flatten)]
    format: FormatArgs,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let Some(sample) = &args.from else {
        return make_table(config, &args).await;
    };
    let draft = write_draft(config, sample, &args.format).await?;
    make_table(config, &args).await?;
    Ok(draft.summarise(&mut std::io::stdout().lock())?)
}

async fn make_table(config: &Path, args: &Args) -> Result<()> {
    let config = Config::load(config)?;
    let store = config.table.store.display();
    // Before any keys are made: new ones could not open a table that is already there.
    match Table::open(&config.table).await {
        Ok(table) => {
            let keys = config.load_keys(&table)?;
            check_wrapping(&keys, args)?;
            let key_file = keys.origin();
            println!("The table in {store} and its keys in {key_file} exist. Neither was changed.");
            return Ok(());
        }
        Err(TableError::NoTable { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    // Before anything is written. The keys only name each `where`, so any will do for a check.
    let sources = config.open_sources(None).await?;
    config.propose(None, &Keys::generate(), &sources)?;
    let is_new = Keys::is_missing(&config.table.keys);
    if is_new {
        KeyFile::create(&config.table.keys, args.vault_key.as_deref())?;
    }
    let keys = Keys::load(&config.table.keys)?;
    check_wrapping(&keys, args)?;
    let key_file = keys.origin();
    match is_new {
        true => println!("Wrote new keys to {key_file}, readable by you alone."),
        false => println!("Keeping the keys in {key_file}."),
    }
    let table = Table::create(&config.table, config.schema(), &keys).await?;
    let proposal = config.propose(Some(&table), &keys, &sources)?;
    if !proposal.schema.derived.is_empty() {
        let applied = proposal.apply(&table, &keys, &config.path, &[]).await;
        applied.context(
            "the table has no derived sections yet; `headrace schema --apply` adds them",
        )?;
    }
    for warning in &proposal.warnings {
        eprintln!("warning: {warning}");
    }
    let (name, columns) = (table.name(), table.schema().readable_columns().count());
    println!("Created the table `{name}` in {store}, with {columns} columns.");
    println!("Back up {key_file}: losing the keys loses the data.");
    Ok(())
}

fn check_wrapping(keys: &Keys, args: &Args) -> Result<()> {
    let Some(wanted) = &args.vault_key else {
        return Ok(());
    };
    ensure!(
        keys.vault_key() == args.vault_key,
        "the keys in {} exist, and {wanted} does not wrap them; run `headrace keys wrap {wanted}`",
        keys.origin()
    );
    Ok(())
}

async fn write_draft(config: &Path, sample: &Path, format: &FormatArgs) -> Result<Draft> {
    ensure!(
        !config.exists(),
        "{} exists; run `headrace init` without --from to use it, or draft another with --config FILE",
        config.display()
    );
    let draft = draft(sample, format.read_options()).await?;
    for note in &draft.notes {
        eprintln!("note: {note}");
    }
    let job = config.with_file_name("job.toml");
    for (path, text) in [(config, draft.config()), (&job, draft.job())] {
        if path.exists() {
            println!("Keeping {}.", path.display());
            continue;
        }
        std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
            .and_then(|()| std::fs::File::create_new(path)?.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("Drafted {} from {}.", path.display(), sample.display());
    }
    Ok(draft)
}
