//! An HTTP client for commands that ask a running role.

use anyhow::{Context, Result};
use headrace_proto::Credentials;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client};

/// It follows no redirect and uses no proxy, so the token goes only to the address given.
pub fn http_client(credentials: &Credentials) -> Result<Client> {
    let mut headers = HeaderMap::new();
    if let Some(token) = credentials.token() {
        let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    let builder = || {
        let builder = Client::builder().default_headers(headers.clone());
        builder.no_proxy().redirect(Policy::none())
    };
    let client = match credentials.ca_pem() {
        Some(pem) => (builder().tls_certs_only(Certificate::from_pem_bundle(pem)?)).build(),
        // A system with no authorities of its own can still use http://.
        None => (builder().build()).or_else(|_| builder().tls_certs_only([]).build()),
    };
    client.context("cannot set up TLS; check HEADRACE_CA_FILE")
}
