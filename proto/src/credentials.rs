//! What a client shows to a service, and whom it trusts. The token never reaches `Debug` or an error.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tonic::codegen::http::HeaderValue;
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::connect::{CONNECT_TIMEOUT, endpoint, root_cause};
use crate::{ConnectError, Link};

const SCHEME: &str = "Bearer ";

/// A token and the certificate authorities to trust. The default has neither.
#[derive(Clone, Default)]
pub struct Credentials {
    authorization: Option<HeaderValue>,
    /// Without these, the system's authorities are trusted.
    ca_pem: Option<Arc<[u8]>>,
    tls_name: Option<String>,
}

impl Credentials {
    /// What is not given comes from `HEADRACE_TOKEN` and `HEADRACE_CA_FILE`. An empty value is none.
    ///
    /// `HEADRACE_TLS_NAME` is the name that certificates must bear, in place of the address's host.
    pub fn new(token: Option<&str>, ca_file: Option<&Path>) -> Result<Self, ConnectError> {
        let variable = |name| std::env::var_os(name).map(|text| text.to_string_lossy().into());
        let token: Option<String> = token.map(Into::into).or_else(|| variable("HEADRACE_TOKEN"));
        let token = token.as_deref().map(str::trim);
        let ca_file = (ca_file.map(PathBuf::from))
            .or_else(|| std::env::var_os("HEADRACE_CA_FILE").map(PathBuf::from))
            .filter(|path| !path.as_os_str().is_empty());
        Ok(Self {
            authorization: (token.filter(|token| !token.is_empty()))
                .map(authorization)
                .transpose()?,
            ca_pem: ca_file.as_deref().map(read_authorities).transpose()?,
            tls_name: variable("HEADRACE_TLS_NAME").filter(|name: &String| !name.is_empty()),
        })
    }

    pub fn from_env() -> Result<Self, ConnectError> {
        Self::new(None, None)
    }

    /// A link to `https://host:port`, `http://host:port` or `host:port`, which connects on first
    /// use and after any break. Call it inside a Tokio runtime.
    pub fn link(&self, address: &str) -> Result<Link, ConnectError> {
        let mut endpoint = endpoint(address)?;
        if endpoint.uri().scheme_str() == Some("https") {
            endpoint = endpoint
                .tls_config(self.tls())
                .map_err(|error| ConnectError::Tls {
                    address: address.to_owned(),
                    cause: root_cause(&error).to_string(),
                })?;
        }
        let channel = endpoint.connect_lazy();
        Ok(match &self.authorization {
            Some(authorization) => Link::Authorized(channel, authorization.clone()),
            None => Link::Remote(channel),
        })
    }

    pub fn token(&self) -> Option<&str> {
        let header = self.authorization.as_ref()?;
        header.to_str().ok()?.strip_prefix(SCHEME)
    }

    pub fn ca_pem(&self) -> Option<&[u8]> {
        self.ca_pem.as_deref()
    }

    fn tls(&self) -> ClientTlsConfig {
        let mut tls = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
        if let Some(name) = &self.tls_name {
            tls = tls.domain_name(name);
        }
        match self.ca_pem() {
            Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
            None => tls.with_native_roots(),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("has_token", &self.authorization.is_some())
            .field("has_ca", &self.ca_pem.is_some())
            .finish()
    }
}

fn authorization(token: &str) -> Result<HeaderValue, ConnectError> {
    let mut header = HeaderValue::try_from(format!("{SCHEME}{token}"))
        .ok()
        .filter(|_| token.bytes().all(|byte| byte.is_ascii_graphic()))
        .ok_or(ConnectError::Token)?;
    header.set_sensitive(true);
    Ok(header)
}

fn read_authorities(path: &Path) -> Result<Arc<[u8]>, ConnectError> {
    let unusable = |cause: String| ConnectError::CaFile {
        path: path.to_owned(),
        cause,
    };
    let pem = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
    if !found.is_ok_and(|certificates| !certificates.is_empty()) {
        return Err(unusable("it holds no certificate in PEM form".into()));
    }
    Ok(pem.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_never_shown() {
        let credentials = Credentials::new(Some(" s3cret\n"), Some(Path::new(""))).unwrap();
        assert_eq!(credentials.token(), Some("s3cret"));
        let shown = [
            format!("{credentials:?} {:?}", credentials.authorization),
            authorization("s3cret\nmore").unwrap_err().to_string(),
            endpoint("https://me:s3cret@host").unwrap_err().to_string(),
            endpoint("ftp://me:s3cret@host").unwrap_err().to_string(),
        ];
        for text in shown {
            assert!(!text.contains("s3cret"), "{text}");
        }
    }

    #[test]
    fn a_file_without_certificates_is_refused_by_name() {
        let error = read_authorities(Path::new("Cargo.toml")).unwrap_err();
        assert!(error.to_string().contains("Cargo.toml"), "{error}");
    }
}
