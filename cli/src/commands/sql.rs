//! `headrace sql`.

use std::path::Path;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_config: &Path, _args: Args) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
