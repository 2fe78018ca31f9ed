//! The subcommands, one to a file.

mod amend;
mod check;
mod columns;
mod compact;
mod completions;
mod derive;
mod draft;
mod erase;
mod export;
mod fit;
mod import;
mod ingest;
mod init;
mod io_report;
mod keys;
mod lineage;
mod log;
mod master;
mod profile;
mod rejects;
mod scan;
mod schema;
mod send;
mod serve;
mod sql;
mod status;
mod text_table;
mod tokens;
mod upkeep;
mod verify;
mod worker;
mod write_off;

use std::path::Path;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make keys and an empty table
    Init(init::Args),
    /// Run every role in one process
    Serve(serve::Args),
    /// Run the role that accepts events
    Ingest(ingest::Args),
    /// Run the role that moves events from Kafka into the table
    Compact(compact::Args),
    /// Run the role that computes histories, windows and lookups
    Derive(derive::Args),
    /// Run the role that plans jobs and leases their splits to workers
    Master(master::Args),
    /// Run the role that turns blocks of the table into tensors
    Worker(worker::Args),
    /// Validate a job and print its first batch
    Check(check::Args),
    /// Say which rows trained a model, or list the marks
    Lineage(lineage::Args),
    /// Send files through a running ingest service
    Send(send::Args),
    /// Write files straight into the table
    Import(import::Args),
    /// Learn a job's vocabularies, means and quantile borders from the table
    Fit(fit::Args),
    /// Describe each of a job's features, and how it has drifted
    Profile(profile::Args),
    /// Show each column's null share and range over the last day, or accept a shift
    Columns(columns::Args),
    /// List, replay or discard the rows that were rejected
    Rejects(rejects::Args),
    /// List the table's commits
    Log(log::Args),
    /// Compare the config's columns with the table's, or change the table's to match
    Schema(schema::Args),
    /// Say whether each job is getting fresh data, and if not, which stage is to blame
    Status(status::Args),
    /// Merge small files, apply retention and trim the log now
    Upkeep(upkeep::Args),
    /// Check every file of the table
    Verify(verify::Args),
    /// Set or correct values in rows that are already in the table
    Amend(amend::Args),
    /// Remove the rows that match a filter, for good
    Erase(erase::Args),
    /// Give up the unreadable rows of a damaged or missing data file
    WriteOff(write_off::Args),
    /// List, rotate or retire master keys
    Keys(keys::Args),
    /// Add, list or remove access tokens
    Tokens(tokens::Args),
    /// Summarise a trace that --io-trace wrote
    IoReport(io_report::Args),
    /// Query the table with DuckDB
    Sql(sql::Args),
    /// Write rows as plain, unencrypted Parquet
    Export(export::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self, config: &Path) -> anyhow::Result<()> {
        match self {
            Self::Init(args) => init::run(config, args).await,
            Self::Serve(args) => serve::run(config, args).await,
            Self::Ingest(args) => ingest::run(config, args).await,
            Self::Compact(args) => compact::run(config, args).await,
            Self::Derive(args) => derive::run(config, args).await,
            Self::Master(args) => master::run(config, args).await,
            Self::Worker(args) => worker::run(config, args).await,
            Self::Check(args) => check::run(config, args).await,
            Self::Lineage(args) => lineage::run(config, args).await,
            Self::Send(args) => send::run(args).await,
            Self::Import(args) => import::run(config, args).await,
            Self::Fit(args) => fit::run(config, args).await,
            Self::Profile(args) => profile::run(config, args).await,
            Self::Columns(args) => columns::run(config, args).await,
            Self::Rejects(args) => rejects::run(config, args).await,
            Self::Log(args) => log::run(config, args).await,
            Self::Schema(args) => schema::run(config, args).await,
            Self::Status(args) => status::run(config, args).await,
            Self::Upkeep(args) => upkeep::run(config, args).await,
            Self::Verify(args) => verify::run(config, args).await,
            Self::Amend(args) => amend::run(config, args).await,
            Self::Erase(args) => erase::run(config, args).await,
            Self::WriteOff(args) => write_off::run(config, args).await,
            Self::Keys(args) => keys::run(config, args).await,
            Self::Tokens(args) => tokens::run(config, args),
            Self::IoReport(args) => io_report::run(config, args).await,
            Self::Sql(args) => sql::run(config, args),
            Self::Export(args) => export::run(config, args).await,
            Self::Completions(args) => completions::run(args),
        }
    }
}
