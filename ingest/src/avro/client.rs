//! Asks a schema registry for a schema and all that it refers to, over Confluent's HTTP API.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::{StatusCode, Url};
use serde::Deserialize;

use super::schema::AvroSchema;
use super::tls;
use crate::blocking::blocking;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REFERENCES: usize = 1_000;
const MAX_REPLY_BYTES: usize = 10 << 20;
/// More than `Url` escapes: servers give characters such as `;` and `+` a meaning in a path.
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

/// No error shows the address, since a mistyped one may have some of the password as its host.
#[derive(Clone)]
pub(super) struct Client {
    /// Or why none could be made.
    http: Result<reqwest::Client, String>,
    /// Without its login, and ending in a slash. `None` if the address is not valid.
    url: Option<Url>,
    /// `user:password`, as it is written in the address.
    login: Option<String>,
    /// A `%` may be meant as it is, or as an escape. Only the registry can say which.
    decodes_login: Arc<AtomicBool>,
}

impl Client {
    pub fn new(address: &str) -> Self {
        let (url, login) = split_login(address.trim_end_matches('/'));
        Self {
            http: http_client(),
            url: Url::parse(&format!("{url}/")).ok(),
            login: login.map(String::from),
            decodes_login: Arc::default(),
        }
    }

    pub async fn fetch(&self, id: u32) -> Result<AvroSchema, Failure> {
        // A task of its own goes on while the compactor is busy, so no request times out for that.
        let client = self.clone();
        let fetched = tokio::spawn(async move {
            let (root, referenced) = client.fetch_texts(id).await?;
            blocking(|| AvroSchema::parse(&root, &referenced)).map_err(Failure::Unusable)
        });
        (fetched.await).unwrap_or_else(|error| Err(Failure::Unusable(error.to_string())))
    }

    /// The schema's own text, and those of all the schemas that it refers to.
    async fn fetch_texts(&self, id: u32) -> Result<(String, Vec<String>), Failure> {
        // Confluent's registry cannot parse an id above its own range, which junk may well have. It
        // then answers as a wrong address would. Other registries do issue such ids.
        let may_be_unparsable = i32::try_from(id).is_err();
        let root = self
            .get(&format!("schemas/ids/{id}"), may_be_unparsable)
            .await?;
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
            let found = self.get_referenced(&reference).await?;
            wanted.extend(found.references.unwrap_or_default());
            texts.push(found.schema);
            fetched.push(reference);
        }
        Ok((root.schema, texts))
    }

    async fn get_referenced(&self, reference: &Reference) -> Result<Registered, Failure> {
        let Reference { subject, version } = reference;
        let segment = utf8_percent_encode(subject, ESCAPED_IN_PATH);
        let path = format!("subjects/{segment}/versions/{version}");
        let found = match self.get(&path, false).await {
            // Records outlive their subjects, which a deletion only hides.
            Err(Failure::Missing(_)) => self.get(&format!("{path}?deleted=true"), false).await,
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
    async fn get(&self, path: &str, may_be_unparsable: bool) -> Result<Registered, Failure> {
        let decodes = self.decodes_login.load(Ordering::Relaxed);
        let ask = |decodes| self.get_as(path, may_be_unparsable, self.credentials(decodes));
        let answer = ask(decodes).await;
        if matches!(answer, Err(Failure::Unavailable(_)))
            && self.credentials(!decodes) != self.credentials(decodes)
        {
            let other = ask(!decodes).await;
            if !matches!(other, Err(Failure::Unavailable(_))) {
                self.decodes_login.store(!decodes, Ordering::Relaxed);
                return other;
            }
        }
        answer
    }

    /// The user and the password.
    fn credentials(&self, decodes: bool) -> Option<[String; 2]> {
        let login = self.login.as_deref()?;
        let parts = <[&str; 2]>::from(login.split_once(':').unwrap_or((login, "")));
        Some(parts.map(|part| match decodes {
            true => percent_decode_str(part).decode_utf8_lossy().into(),
            false => part.into(),
        }))
    }

    async fn get_as(
        &self,
        path: &str,
        may_be_unparsable: bool,
        credentials: Option<[String; 2]>,
    ) -> Result<Registered, Failure> {
        #[derive(Deserialize)]
        struct Refusal {
            error_code: u32,
        }
        let (status, body) = (self.send(path, credentials).await).map_err(Failure::Unavailable)?;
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

    /// Fails with the reason why there is no reply.
    async fn send(
        &self,
        path: &str,
        credentials: Option<[String; 2]>,
    ) -> Result<(StatusCode, Vec<u8>), String> {
        let url = self.url.as_ref().and_then(|url| url.join(path).ok());
        let mut request = (self.http.clone()?).get(url.ok_or("its address is not valid")?);
        if let Some([user, password]) = credentials {
            request = request.basic_auth(user, Some(password));
        }
        let (mut reply, mut body) = (request.send().await.map_err(root_cause)?, Vec::new());
        while let Some(chunk) = reply.chunk().await.map_err(root_cause)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(format!("its reply is over {} MiB", MAX_REPLY_BYTES >> 20));
            }
        }
        Ok((reply.status(), body))
    }
}

fn http_client() -> Result<reqwest::Client, String> {
    let tls = tls::client_config().map_err(|error| error.to_string())?;
    let builder = reqwest::Client::builder().timeout(REQUEST_TIMEOUT);
    (builder.tls_backend_preconfigured(tls).build()).map_err(root_cause)
}

fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}

/// The address without its `user:password@`, and that login. `Url` cannot do this, because the
/// password may be written as it is, with any `/`, `?` or `#`.
fn split_login(address: &str) -> (String, Option<&str>) {
    let Some((scheme, rest)) = address.split_once("://") else {
        return (address.into(), None);
    };
    // The login ends before the first slash, unless what then follows it is no host and port.
    let authority = rest.split('/').next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    // With a scheme that has no default port, any port that is written is kept.
    let parse = |authority: &str| Url::parse(&format!("any://{authority}")).ok();
    let is_host =
        parse(host).is_some_and(|url| url.host_str() == Some(host) || url.port().is_some());
    // Or unless a port follows a later `@`, which in a path it would hardly do.
    let last_host = rest.rsplit('@').next().unwrap_or_default();
    let has_port = |text: &str| parse(text).is_some_and(|url| url.port().is_some());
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
