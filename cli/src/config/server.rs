//! The `[server]` section of `headrace.toml`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use headrace_settings::Span;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub listen: String,
    /// The address at which trainers reach a worker.
    pub advertise: Option<String>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub tokens: Option<PathBuf>,
    /// Allows listening beyond loopback without TLS or without tokens.
    pub insecure: bool,
    /// How long a role may take to finish its work after SIGTERM.
    pub drain_timeout: Span,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:7400".to_owned(),
            advertise: None,
            tls_cert: None,
            tls_key: None,
            tokens: None,
            insecure: false,
            // Kubernetes allows 30 s before SIGKILL.
            drain_timeout: Span(Duration::from_secs(25)),
        }
    }
}

impl ServerConfig {
    /// Makes relative paths start from the config's folder.
    pub fn resolve(&mut self, folder: &Path) -> Result<()> {
        let paths = [&mut self.tls_cert, &mut self.tls_key, &mut self.tokens];
        for path in paths.into_iter().flatten() {
            // Errors name the path, so it must not be the key itself.
            ensure!(
                !path.to_string_lossy().contains('\n'),
                "`tls_cert`, `tls_key` and `tokens` under [server] take a file's path, not its text"
            );
            *path = folder.join(&*path);
        }
        Ok(())
    }

    /// The certificate's file and its key's.
    pub fn tls(&self) -> Result<Option<(&Path, &Path)>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(cert), Some(key)) => Ok(Some((cert, key))),
            (None, None) => Ok(None),
            _ => bail!("[server] needs both `tls_cert` and `tls_key`, or neither"),
        }
    }

    /// Refuses an address that others can reach, unless it is locked or said to need no lock.
    pub fn check_exposure(&self, address: SocketAddr, origin: &Path) -> Result<()> {
        if address.ip().is_loopback() {
            return Ok(());
        }
        let (risk, lacking) = match (self.tls()?, &self.tokens) {
            (Some(_), Some(_)) => return Ok(()),
            (Some(_), None) => ("could send and read rows", "`tokens`"),
            (None, Some(_)) => (
                "could read tokens and rows in transit",
                "`tls_cert` and `tls_key`",
            ),
            (None, None) => (
                "could send and read rows",
                "`tls_cert`, `tls_key` and `tokens`",
            ),
        };
        if self.insecure {
            tracing::warn!("insecure = true: anyone who can reach {address} {risk}");
            return Ok(());
        }
        bail!(
            "anyone who can reach {address} {risk}; listen on 127.0.0.1, or set {lacking} under \
             [server] in {}, or `insecure = true` if the network is trusted",
            origin.display()
        )
    }
}
