//! The `headrace` binary: one subcommand for each role, and the tools around them.

mod access;
mod allocator;
mod commands;
mod config;
mod logs;
mod node;
mod operators;
mod page;
mod python;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use headrace_host::allocator::{
    Shelves, recycle_while_reading, return_memory_after, return_memory_promptly,
};

use crate::logs::LogFormat;

/// Batches and pages are large and short-lived; the system allocator returns each to the kernel.
#[global_allocator]
static ALLOCATOR: Shelves = Shelves::closed();

#[derive(Parser)]
#[command(name = "headrace", version, about)]
struct Cli {
    /// The table's config file
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        default_value = "headrace.toml"
    )]
    config: PathBuf,
    /// How to write logs, which go to standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    #[arg(env = "HEADRACE_LOG_FORMAT")]
    log_format: LogFormat,
    /// Record every storage operation in FILE, for `headrace io-report`
    #[arg(long, global = true, value_name = "FILE")]
    io_trace: Option<PathBuf>,
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if let commands::Command::Serve(_) | commands::Command::Derive(_) = cli.command {
        allocator::share_one_arena();
    }
    match &cli.command {
        // mimalloc waits a second, in which a backfill frees many blocks' arrays. That added a quarter
        // to the peak. Faulting the pages in again costs CPU, so `serve`, which has workers too, waits.
        commands::Command::Derive(_) => return_memory_promptly(),
        // Likewise for the rows that a sort has just spilled.
        commands::Command::Import(import) if import.sorts() => return_memory_promptly(),
        // Leaves room for the filter of keys. With no wait at all, it took a third more CPU.
        commands::Command::Import(import) if import.dedupes() => {
            return_memory_after(std::time::Duration::from_millis(50));
        }
        // Not `serve`, where a longer wait would raise the peaks of its other roles.
        commands::Command::Worker(_) => recycle_while_reading(&ALLOCATOR),
        _ => {}
    }
    run(cli)
}

#[tokio::main]
async fn run(cli: Cli) -> ExitCode {
    cli.log_format.install();
    // It fails only if one is installed already.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum ciphers, but builds without CMake"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let run = async {
        if let Some(file) = &cli.io_trace {
            headrace_table::storage::trace_to(file)?;
        }
        cli.command.run(&cli.config).await
    };
    let outcome = run.await;
    logs::close();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of our output, such as `head`, has all that it wants.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            logs::report(&error);
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<std::io::Error>();
    cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe)
}
