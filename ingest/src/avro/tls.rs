//! How a registry's certificate is checked: against the system's trusted ones, or `SSL_CERT_FILE`.
//!
//! Registries often serve what `openssl req -x509` writes, a self-signed certificate that is marked
//! as an authority. OpenSSL accepts one that is itself trusted, but rustls does not. Accepting it
//! grants nothing new, since its key could sign a certificate for any name.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

pub(super) fn client_config() -> Result<ClientConfig, Error> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum ciphers, but builds without CMake"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()?;
    let trusted = rustls_native_certs::load_native_certs().certs;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let builder = match WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()
    {
        Ok(standard) => {
            let verifier = Arc::new(Verifier { standard, trusted });
            (builder.dangerous()).with_custom_certificate_verifier(verifier)
        }
        // A host with no certificates can still reach a registry over plain HTTP.
        Err(_) => builder.with_root_certificates(RootCertStore::empty()),
    };
    Ok(builder.with_no_client_auth())
}

#[derive(Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        served: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match (self.standard).verify_server_cert(served, intermediates, name, ocsp, now) {
            // The dates are checked before this error is given.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(
                    cause.0.downcast_ref(),
                    Some(webpki::Error::CaUsedAsEndEntity)
                ) && self.trusted.iter().any(|trusted| trusted == served) =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        served: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.standard).verify_tls12_signature(message, served, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        served: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.standard).verify_tls13_signature(message, served, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
