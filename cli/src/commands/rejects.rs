//! `headrace rejects`: lists the rows that were set aside, replays them or discards them.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use headrace_ingest::files::{Reject, RejectStore, Replay};
use serde::Deserialize;

use super::import::{ValueArgs, describe_reject, rows};
use super::send::DEFAULT_TIMEOUT;
use crate::config::Config;

const ROWS_SHOWN: u64 = 20;
const CHARACTERS_SHOWN: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Only the rejects of this file name or producer id
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// List only the newest ones [default: 20, or all with --json]
    #[arg(long, value_name = "ROWS", conflicts_with_all = ["replay", "discard"])]
    limit: Option<u64>,
    /// Try them again; each that now fits is added once
    #[arg(long)]
    replay: bool,
    /// With --replay: the output of `headrace rejects --json`, with its rows corrected
    #[arg(long, value_name = "FILE", requires = "replay")]
    fixes: Option<PathBuf>,
    /// With --replay and [join]: the ingest service to go through [default: [server] listen]
    #[arg(long, value_name = "URL", requires = "replay")]
    to: Option<String>,
    /// Delete them for good
    #[arg(long, conflicts_with = "replay")]
    discard: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    values: ValueArgs,
}

pub async fn run(config: &Path, args: Args) -> Result<()> {
    let config = Config::load(config)?;
    let table = config.open_table().await?;
    let keys = config.load_keys(&table)?;
    let store = RejectStore::new(table, keys);
    if args.replay {
        replay(&store, args, &config).await
    } else if args.discard {
        let discarded = store.discard(args.source.as_deref()).await?;
        if args.json {
            println!("{}", serde_json::json!({ "discarded": discarded }));
        } else {
            println!("discarded {}", rows(discarded));
        }
        Ok(())
    } else {
        list(&store, &args).await
    }
}

/// Prints rejects as they are read, since all of them may not fit in memory.
async fn list(store: &RejectStore, args: &Args) -> Result<()> {
    let mut output = io::BufWriter::new(io::stdout());
    let limit = args
        .limit
        .unwrap_or(if args.json { u64::MAX } else { ROWS_SHOWN });
    let (mut shown, mut written) = (0, Ok(()));
    let print = |reject: Reject| {
        let text = match (args.json, shown) {
            (false, _) => as_text(&reject),
            (true, 0) => format!("{{\"rejects\": [\n{}", serde_json::json!(reject)),
            (true, _) => format!(",\n{}", serde_json::json!(reject)),
        };
        shown += 1;
        if written.is_ok() {
            written = output.write_all(text.as_bytes());
        }
    };
    let total = store.list(args.source.as_deref(), limit, print).await?;
    written?;
    match (args.json, shown) {
        (true, 0) => writeln!(output, "{{\"rejects\": [], \"total\": {total}}}")?,
        (true, _) => writeln!(output, "\n], \"total\": {total}}}")?,
        _ if total == 0 => writeln!(output, "no rejects")?,
        _ if shown < total => writeln!(
            output,
            "the newest {shown} of {}; --limit shows more",
            rows(total)
        )?,
        _ => writeln!(output, "{}; --replay tries again", rows(total))?,
    }
    Ok(output.flush()?)
}

fn as_text(reject: &Reject) -> String {
    let source = if reject.source.is_empty() {
        "a request"
    } else {
        &reject.source
    };
    let fault = describe_reject(
        source,
        reject.line,
        reject.column.as_deref(),
        &reject.reason,
    );
    let mut row = String::new();
    for character in reject.row.chars().take(CHARACTERS_SHOWN) {
        if character.is_control() {
            row.extend(character.escape_default())
        } else {
            row.push(character)
        }
    }
    let cut = if reject.row.chars().nth(CHARACTERS_SHOWN).is_some() {
        "..."
    } else {
        ""
    };
    format!("{}  {fault}\n    {row}{cut}\n", reject.time)
}

async fn replay(store: &RejectStore, args: Args, config: &Config) -> Result<()> {
    let url = args
        .to
        .unwrap_or_else(|| format!("http://{}", config.server.listen));
    let format = args.values.read_options();
    let replay = Replay {
        source: args.source,
        format: format.basic.clone(),
        fixes: args
            .fixes
            .as_deref()
            .map(read_fixes)
            .transpose()?
            .unwrap_or_default(),
        service: config
            .join
            .is_some()
            .then(|| (url, Duration::from_secs(DEFAULT_TIMEOUT))),
    };
    let replayed = store
        .replay_as(replay, &format, config.kafka.as_ref())
        .await?;
    if args.json {
        println!("{}", serde_json::json!(replayed));
    } else {
        println!("added {}", rows(replayed.added));
    }
    if replayed.unused_fixes > 0 {
        eprintln!(
            "note: passed over the fixes for {} no longer among the rejects",
            rows(replayed.unused_fixes)
        );
    }
    if replayed.still_rejected > 0 {
        bail!(
            "{} still rejected; `headrace rejects` says why. Change the schema, pass a format flag, \
             correct them with --fixes, or --discard them",
            rows(replayed.still_rejected)
        );
    }
    Ok(())
}

/// Each reject's corrected text, by its id.
fn read_fixes(path: &Path) -> Result<HashMap<String, String>> {
    #[derive(Deserialize)]
    struct Listing {
        rejects: Vec<Fix>,
    }
    #[derive(Deserialize)]
    struct Fix {
        id: String,
        row: String,
    }
    let text = headrace_settings::read_text(path)?;
    let listing: Listing = serde_json::from_str(&text).with_context(|| {
        format!(
            "{} is not the output of `headrace rejects --json`; edit only its \"row\" texts",
            path.display()
        )
    })?;
    Ok(listing
        .rejects
        .into_iter()
        .map(|fix| (fix.id, fix.row))
        .collect())
}
