//! `headrace completions`: prints a shell's completion script.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> Result<()> {
    // The generator panics on a closed pipe, so it does not get the real output.
    let mut script = Vec::new();
    let mut command = crate::Cli::command();
    clap_complete::generate(args.shell, &mut command, "headrace", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
