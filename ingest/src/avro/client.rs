//! Asks a schema registry for a schema and all that it refers to, over Confluent's HTTP API.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use ureq::config::RedirectAuthHeaders;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use super::avro::AvroSchema;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REFERENCES: usize = 1_000;
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) enum Failure {
    /// No record that names this schema can be read.
    Unusable(String),
    /// The registry says that it has no such schema, which may be because it lags.
    Missing(String),
    /// The registry gave no answer to go by.
    Unavailable(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize, PartialEq)]
struct Reference {
    subject: String,
    version: i32,
}

/// Neither part is ever shown: a mistyped address may have some of the password as its host.
#[derive(Clone)]
pub(super) struct Client {
    agent: ureq::Agent,
    url: String,
    /// `user:password`, as it is written in the address.
    login: Option<String>,
    /// A `%` may be meant as it is, or as an escape. Only the registry can say which.
    decodes_login: Arc<AtomicBool>,
}

impl Client {
    pub fn new(address: &str) -> Self {
        let tls = TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(RootCerts::PlatformVerifier);
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(REQUEST_TIMEOUT))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .tls_config(tls.build());
        let (url, login) = split_login(address.trim_end_matches('/'));
        Self {
            agent: config.build().into(),
            url,
            login: login.map(String::from),
            decodes_login: Arc::default(),
        }
    }

    pub async fn fetch(&self, id: u32) -> Result<AvroSchema, Failure> {
        let client = self.clone();
        let fetched = tokio::task::spawn_blocking(move || client.fetch_blocking(id)).await;
        fetched.unwrap_or_else(|error| Err(Failure::Unusable(error.to_string())))
    }

    fn fetch_blocking(&self, id: u32) -> Result<AvroSchema, Failure> {
        // Confluent's registry cannot parse an id above its own range, which junk may well have. It
        // then answers as a wrong address would. Other registries do issue such ids.
        let may_be_unparsable = i32::try_from(id).is_err();
        let root = self.get(&format!("schemas/ids/{id}"), may_be_unparsable)?;
        if let Some(other) = root.schema_type.filter(|kind| kind != "AVRO") {
            return Err(Failure::Unusable(format!("the schema is {other:?}")));
        }
        let mut wanted = root.references.unwrap_or_default();
        let (mut fetched, mut texts) = (Vec::new(), Vec::new());
        while let Some(reference) = wanted.pop() {
            if fetched.contains(&reference) {
                continue;
            }
            if fetched.len() >= MAX_REFERENCES {
                return Err(Failure::Unusable("it has too many references".into()));
            }
            let found = self.get_referenced(&reference)?;
            wanted.extend(found.references.unwrap_or_default());
            texts.push(found.schema);
            fetched.push(reference);
        }
        AvroSchema::parse(&root.schema, &texts).map_err(Failure::Unusable)
    }

    fn get_referenced(&self, reference: &Reference) -> Result<Registered, Failure> {
        let Reference { subject, version } = reference;
        let segment = utf8_percent_encode(subject, ESCAPED_IN_PATH);
        let path = format!("subjects/{segment}/versions/{version}");
        let found = match self.get(&path, false) {
            // Records outlive their subjects, which a deletion only hides.
            Err(Failure::Missing(_)) => self.get(&format!("{path}?deleted=true"), false),
            found => found,
        };
        found.map_err(|failure| match failure {
            Failure::Missing(_) => Failure::Missing(format!(
                "the registry does not have version {version} of {subject:?}, to which it refers"
            )),
            other => other,
        })
    }

    /// With `may_be_unparsable`, a refusal of the path itself also means that the schema is missing.
    fn get(&self, path: &str, may_be_unparsable: bool) -> Result<Registered, Failure> {
        let decodes = self.decodes_login.load(Ordering::Relaxed);
        let ask = |decodes| self.get_as(path, may_be_unparsable, self.authorization(decodes));
        let answer = ask(decodes);
        if matches!(answer, Err(Failure::Unavailable(_)))
            && self.authorization(!decodes) != self.authorization(decodes)
        {
            let other = ask(!decodes);
            if !matches!(other, Err(Failure::Unavailable(_))) {
                self.decodes_login.store(!decodes, Ordering::Relaxed);
                return other;
            }
        }
        answer
    }

    fn authorization(&self, decodes: bool) -> Option<String> {
        let login = self.login.as_ref()?;
        let mut bytes = match decodes {
            true => percent_decode_str(login).collect(),
            false => login.clone().into_bytes(),
        };
        if !login.contains(':') {
            bytes.push(b':');
        }
        Some(format!("Basic {}", BASE64_STANDARD.encode(bytes)))
    }

    fn get_as(
        &self,
        path: &str,
        may_be_unparsable: bool,
        authorization: Option<String>,
    ) -> Result<Registered, Failure> {
        #[derive(Deserialize)]
        struct Refusal {
            error_code: u32,
        }
        let unreachable = |error: ureq::Error| match error {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                Failure::Unavailable("its address is not valid".into())
            }
            other => Failure::Unavailable(other.to_string()),
        };
        let mut request = self.agent.get(format!("{}/{path}", self.url));
        if let Some(authorization) = authorization {
            request = request.header("Authorization", authorization);
        }
        let mut reply = request.call().map_err(unreachable)?;
        let body = reply.body_mut().read_to_vec().map_err(unreachable)?;
        let status = reply.status();
        // A bare 404 means a wrong address, which must not turn a whole topic into rejects.
        let code = serde_json::from_slice(&body).map(|refusal: Refusal| refusal.error_code);
        if matches!(code, Ok(40401..=40403))
            || may_be_unparsable && matches!(status.as_u16(), 400 | 404 | 422)
        {
            return Err(Failure::Missing("the registry does not have it".into()));
        }
        serde_json::from_slice(&body)
            .map_err(|_| Failure::Unavailable(format!("it answered {status} with no schema")))
    }
}

/// The address without its `user:password@`, and that login.
fn split_login(address: &str) -> (String, Option<&str>) {
    let Some((scheme, rest)) = address.split_once("://") else {
        return (address.into(), None);
    };
    // The login ends before the first slash, unless what then follows it is no host and port.
    let authority = rest.split('/').next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    let is_host = host.parse::<Uri>().is_ok_and(|uri| {
        let has_only_host = uri.host() == Some(host);
        has_only_host || uri.port_u16().is_some()
    });
    // Or unless a port follows a later `@`, which in a path it would hardly do.
    let last_host = rest.rsplit('@').next().unwrap_or_default();
    let has_port = |text: &str| {
        let uri = text.split('/').next().unwrap_or_default().parse::<Uri>();
        uri.is_ok_and(|uri| uri.port_u16().is_some())
    };
    let searched = match is_host && !has_port(last_host) {
        true => authority,
        false => rest,
    };
    match searched.rfind('@') {
        Some(at) => (format!("{scheme}://{}", &rest[at + 1..]), Some(&rest[..at])),
        None => (address.into(), None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_hold_any_character() {
        for password in [
            "p", "a/b", "/", "a@b", "a:b", "a%b", "a?b#c/", "a/b@c:d", "ü /",
        ] {
            for host in ["registry", "registry:8081", "[::1]:8081/sr", "registry/sr"] {
                let (address, login) = (format!("https://me:{password}@{host}"), "me:".to_owned());
                let expected = (format!("https://{host}"), Some(&*(login + password)));
                assert_eq!(split_login(&address), expected);
            }
        }
        for password in ["12/3", "a@b/c"] {
            let address = format!("http://me:{password}@registry:8081");
            assert_eq!(split_login(&address).0, "http://registry:8081");
        }
    }

    #[test]
    fn an_at_sign_in_the_path_is_no_login() {
        for address in ["http://registry", "http://registry:8081/team@eu"] {
            assert_eq!(split_login(address), (address.into(), None));
        }
        let expected = ("http://registry/team@eu".into(), Some("me:p"));
        assert_eq!(split_login("http://me:p@registry/team@eu"), expected);
    }
}
