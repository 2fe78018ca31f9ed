//! Vault's transit engine, which wraps the keys in a key file.
//!
//! The address comes from the environment and never from the file, so that whoever can edit the
//! file cannot choose where the Vault token goes.

use std::error::Error;
use std::time::Duration;
use std::{env, fmt, fs, thread};

use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use reqwest::{Certificate, StatusCode, Url};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::{Result, TableError};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A key of a transit engine, written `mount/name`.
#[derive(Clone)]
pub(super) struct TransitKey {
    mount: String,
    name: String,
}

struct Operation {
    name: &'static str,
    takes: &'static str,
    gives: &'static str,
}

impl TransitKey {
    pub fn parse(text: &str) -> Result<Self> {
        let is_plain = |part: &str| {
            !matches!(part, "" | "." | "..")
                && (part.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        match text.rsplit_once('/') {
            Some((mount, name)) if text.split('/').all(is_plain) => Ok(Self {
                mount: mount.into(),
                name: name.into(),
            }),
            _ => Err(TableError::Invalid(format!(
                "{text:?} does not name a key in Vault; give the engine's mount and the key's \
                 name, like transit/headrace"
            ))),
        }
    }

    /// Replaces each base64 secret with its ciphertext.
    pub fn encrypt(&self, texts: Vec<&mut Zeroizing<String>>, origin: &str) -> Result<()> {
        let operation = Operation {
            name: "encrypt",
            takes: "plaintext",
            gives: "ciphertext",
        };
        self.apply(&operation, texts, origin)
    }

    /// Replaces each ciphertext with its base64 secret.
    pub fn decrypt(&self, texts: Vec<&mut Zeroizing<String>>, origin: &str) -> Result<()> {
        let operation = Operation {
            name: "decrypt",
            takes: "ciphertext",
            gives: "plaintext",
        };
        self.apply(&operation, texts, origin)
    }

    fn apply(
        &self,
        operation: &Operation,
        texts: Vec<&mut Zeroizing<String>>,
        origin: &str,
    ) -> Result<()> {
        let path = format!("{}/{}/{}", self.mount, operation.name, self.name);
        let work = || {
            let vault = Vault::from_env()?;
            for text in texts {
                *text = vault.call(&path, operation, text)?;
            }
            Ok::<_, String>(())
        };
        // The blocking client may not run on a Tokio thread, which the caller's can be.
        let outcome = thread::scope(|scope| scope.spawn(work).join());
        outcome
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .map_err(|cause| {
                let action = operation.name;
                TableError::Keys(format!(
                    "cannot {action} {origin} with the Vault key {self}: {cause}"
                ))
            })
    }
}

impl fmt::Display for TransitKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.mount, self.name)
    }
}

struct Vault {
    client: Client,
    address: String,
    token: Zeroizing<String>,
}

impl Vault {
    fn from_env() -> Result<Self, String> {
        let address = variable("VAULT_ADDR")
            .and_then(|address| Url::parse(&address).ok())
            .filter(|url| {
                matches!(url.scheme(), "http" | "https") && !url.authority().contains('@')
            })
            .ok_or("set VAULT_ADDR to Vault's address, like https://vault.example.com:8200")?;
        let token = Zeroizing::new(match variable("VAULT_TOKEN_FILE") {
            Some(path) => fs::read_to_string(&path)
                .map_err(|error| format!("cannot read VAULT_TOKEN_FILE, {path}: {error}"))?,
            None => variable("VAULT_TOKEN").ok_or("set VAULT_TOKEN or VAULT_TOKEN_FILE")?,
        });
        // Another library may have installed it already.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum ciphers, but builds without CMake"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = Client::builder().timeout(TIMEOUT).redirect(Policy::none());
        if address.scheme() == "http" {
            // A proxy would see the keys.
            client = client.no_proxy().tls_certs_only([]);
        } else if let Some(path) = variable("VAULT_CACERT") {
            let unusable = |error: &dyn Error| format!("cannot use VAULT_CACERT, {path}: {error}");
            let pem = fs::read(&path).map_err(|error| unusable(&error))?;
            let authorities = Certificate::from_pem_bundle(&pem).map_err(|e| unusable(&e))?;
            client = client.tls_certs_only(authorities);
        }
        Ok(Self {
            client: client.build().map_err(|error| root_cause(&error))?,
            address: address.as_str().trim_end_matches('/').into(),
            token,
        })
    }

    fn call(
        &self,
        path: &str,
        operation: &Operation,
        text: &str,
    ) -> Result<Zeroizing<String>, String> {
        let address = &self.address;
        let mut request = (self.client.post(format!("{address}/v1/{path}")))
            .bearer_auth(self.token.trim())
            .json(&json!({ operation.takes: text }));
        if let Some(namespace) = variable("VAULT_NAMESPACE") {
            request = request.header("X-Vault-Namespace", namespace);
        }
        let reply = request.send().map_err(|error| {
            let cause = root_cause(&error);
            format!("{address} cannot be reached: {cause}; check VAULT_ADDR and VAULT_CACERT")
        })?;
        // Only the status is passed on: whatever answered could have echoed the request.
        let remedy = match reply.status() {
            StatusCode::OK => {
                let mut body: Value = reply.json().unwrap_or_default();
                let field = body.pointer_mut(&format!("/data/{}", operation.gives));
                return match field.map(Value::take) {
                    Some(Value::String(text)) if is_quotable(&text) => Ok(text.into()),
                    _ => Err(format!("{address} does not answer as Vault does")),
                };
            }
            StatusCode::FORBIDDEN => format!("use a token whose policy may update {path}"),
            StatusCode::NOT_FOUND => "check that a transit engine is mounted there".into(),
            StatusCode::BAD_REQUEST => {
                "check that the key exists, and that it is the one that wrapped this file".into()
            }
            _ => "check that Vault is active and unsealed".into(),
        };
        Err(format!("{address} answered {}; {remedy}", reply.status()))
    }
}

fn is_quotable(text: &str) -> bool {
    (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b":+/=".contains(&byte))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
