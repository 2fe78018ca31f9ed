//! TLS for the port. tonic's own offers only HTTP/2, which many HTTP clients do not speak.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::{Stream, StreamExt};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::watched::Watched;

/// A peer that connects and says nothing holds up no other, and is dropped after this long.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Tls(Watched<ServerConfig>);

impl Tls {
    pub async fn load(cert: &Path, key: &Path) -> Result<Self> {
        let (cert_name, key_name) = (cert.display().to_string(), key.display().to_string());
        // The PEM reader's messages can quote the key, so none of them is passed on.
        let make = move |[cert, key]: &[Vec<u8>; 2]| {
            let chain = (CertificateDer::pem_slice_iter(cert)
                .collect::<Result<Vec<_>, _>>()
                .ok())
            .filter(|chain| !chain.is_empty())
            .with_context(|| format!("tls_cert, {cert_name}, holds no certificate in PEM form"))?;
            let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| {
                anyhow!("tls_key, {key_name}, holds no unencrypted private key in PEM form")
            })?;
            let provider = CryptoProvider::get_default().context("TLS is not set up")?;
            let mut config = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .with_context(|| format!("{key_name} cannot be used as the key of {cert_name}"))?;
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            Ok(config)
        };
        Ok(Self(Watched::load([cert.into(), key.into()], make).await?))
    }

    /// The connections that complete a handshake.
    pub fn accept(
        self,
        connections: impl Stream<Item = TcpStream>,
    ) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
        let handshakes = connections.map(move |connection| {
            let handshake = TlsAcceptor::from(self.0.get()).accept(connection);
            tokio::spawn(tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake))
        });
        (handshakes.buffer_unordered(usize::MAX)).filter_map(|outcome| async {
            let outcome = outcome.ok()?.ok()?;
            let outcome =
                outcome.inspect_err(|error| tracing::debug!(%error, "a handshake failed"));
            outcome.ok().map(Ok)
        })
    }
}
