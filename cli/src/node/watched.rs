//! A value made from files, and made again when they change: a token is revoked, or a certificate
//! renewed, with no restart.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

const REREAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Watched<T>(watch::Receiver<Arc<T>>);

impl<T: Send + Sync + 'static> Watched<T> {
    /// Only the first reading may fail. After it, files that will not do leave the value as it was.
    pub async fn load<const N: usize>(
        paths: [PathBuf; N],
        make: impl Fn(&[Vec<u8>; N]) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let mut contents = read(&paths).await?;
        let (sender, receiver) = watch::channel(Arc::new(make(&contents)?));
        tokio::spawn(async move {
            let mut reported = None;
            while !sender.is_closed() {
                tokio::time::sleep(REREAD_INTERVAL).await;
                let outcome = read(&paths).await.and_then(|found| {
                    if found != contents {
                        sender.send_replace(Arc::new(make(&found)?));
                        contents = found;
                        tracing::info!(file = %paths[0].display(), "read the changed file");
                    }
                    Ok(())
                });
                let problem = outcome.err().map(|error| format!("{error:#}"));
                if let Some(cause) = problem.as_ref().filter(|_| problem != reported) {
                    tracing::error!(%cause, "keeping the file as it was last read");
                }
                reported = problem;
            }
        });
        Ok(Self(receiver))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.borrow().clone()
    }
}

async fn read<const N: usize>(paths: &[PathBuf; N]) -> Result<[Vec<u8>; N]> {
    let mut contents = [const { Vec::new() }; N];
    for (content, path) in contents.iter_mut().zip(paths) {
        let read = tokio::fs::read(path).await;
        *content = read.with_context(|| format!("cannot read {}", path.display()))?;
    }
    Ok(contents)
}
