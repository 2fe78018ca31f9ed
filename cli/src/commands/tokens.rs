//! `headrace tokens`: edits the file that `[server].tokens` names. Running roles follow it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use headrace_settings::read_text;
use serde_json::json;

use crate::access::{Role, Tokens};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token and print it. Only its hash is kept
    Add {
        /// Who holds it, for logs and refusals
        name: String,
        /// What it may do. Repeat this, or use commas, for several roles
        #[arg(
            long = "role",
            value_name = "ROLE",
            required = true,
            value_delimiter = ','
        )]
        roles: Vec<Role>,
    },
    /// List the tokens' names and roles
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Revoke a token
    Remove { name: String },
}

pub fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let path = config.server.tokens.with_context(|| {
        let config = config.path.display();
        format!("{config} names no tokens file; add `tokens = \"tokens.toml\"` under [server]")
    })?;
    match args.action {
        Action::Add { name, roles } => {
            let token = edit(&path, |tokens| tokens.add(&name, roles))?;
            writeln!(std::io::stdout(), "{token}")?;
        }
        Action::Remove { name } => edit(&path, |tokens| {
            // The name is not repeated, in case it is the token itself.
            ensure!(
                tokens.remove(&name),
                "no token has that name; `headrace tokens list` shows the names"
            );
            Ok(())
        })?,
        Action::List { json } => list(&read(&path)?, json)?,
    }
    Ok(())
}

fn list(tokens: &Tokens, as_json: bool) -> Result<()> {
    let (mut out, entries) = (std::io::stdout(), tokens.entries().iter());
    if as_json {
        let entries = entries.map(|entry| json!({ "name": entry.name, "roles": entry.roles }));
        return Ok(writeln!(
            out,
            "{:#}",
            json!({ "tokens": Vec::from_iter(entries) })
        )?);
    }
    for entry in entries {
        let roles: Vec<_> = entry.roles.iter().map(Role::to_string).collect();
        writeln!(out, "{}\t{}", entry.name.escape_debug(), roles.join(", "))?;
    }
    Ok(())
}

fn read(path: &Path) -> Result<Tokens> {
    if !path.exists() {
        return Ok(Tokens::default());
    }
    Tokens::parse(&read_text(path)?, &path.display().to_string())
}

/// Under a lock, so that one edit cannot bring back a token that another has just revoked.
fn edit<T>(path: &Path, change: impl FnOnce(&mut Tokens) -> Result<T>) -> Result<T> {
    let cannot = || format!("cannot change {}", path.display());
    let path = (path.canonicalize().or_else(|_| std::path::absolute(path))).with_context(cannot)?;
    let folder = path.parent().unwrap_or(&path);
    let lock = File::open(folder).with_context(cannot)?;
    lock.lock().with_context(cannot)?;
    let mut tokens = read(&path)?;
    let outcome = change(&mut tokens)?;
    let text = tokens.to_text()?;
    let replace = || {
        let kept = fs::metadata(&path).map(|file| file.permissions());
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        (draft.as_file()).set_permissions(kept.unwrap_or(fs::Permissions::from_mode(0o644)))?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        lock.sync_all()
    };
    replace().with_context(cannot)?;
    Ok(outcome)
}
