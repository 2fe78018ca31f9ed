//! `headrace profile`.

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: &std::path::Path, _: Args) -> anyhow::Result<()> {
    anyhow::bail!("this build has no `profile` yet")
}
