//! `headrace sql`: hands a query to DuckDB, by way of the Python package.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::config::Config;
use crate::python::find_python;

/// Run by `python -c`, because the package that holds the rest may be what is missing.
const LAUNCHER: &str = r#"
import importlib.util, sys
sys.path[:] = [folder for folder in sys.path if folder]  # never import from the user's folder
remedies = {
    "headrace": "pip install . (in Headrace's checkout; or give pip its wheel)",
    "duckdb": "pip install duckdb",
}
missing = [name for name in remedies if importlib.util.find_spec(name) is None]
if missing:
    steps = "".join(f"\n  {sys.executable} -m {remedies[name]}" for name in missing)
    sys.exit(f"error: `headrace sql` needs the Python package {' and '.join(missing)}. Run:{steps}")
from headrace._sql import main
main(*sys.argv[1:])
"#;

#[derive(clap::Args)]
pub struct Args {
    /// DuckDB's SQL. The table goes by its own name
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// Query the table as it was after this commit, which `headrace log` lists
    #[arg(long, value_name = "NUMBER")]
    commit: Option<u64>,
    /// Print every row, as a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(config: &Path, args: Args) -> Result<()> {
    let name = Config::load(config)?.table.name;
    let python = find_python().context(
        "`headrace sql` needs Python, and there is none beside `headrace` or on PATH; install \
         Python 3.10 or newer with the packages headrace and duckdb",
    )?;
    let failure = Command::new(&python)
        .args(["-c", LAUNCHER])
        .arg(config)
        .args([&name, &args.query])
        .arg(args.commit.map(|n| n.to_string()).unwrap_or_default())
        .arg(if args.json { "json" } else { "table" })
        .exec();
    Err(failure).with_context(|| format!("cannot run {}", python.display()))
}
