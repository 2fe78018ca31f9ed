//! The master's HTTP routes, as `headrace status` calls them.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use headrace_master::Status;
use headrace_proto::Credentials;
use reqwest::{Client, Method, StatusCode, Url};
use serde::Deserialize;
use serde_json::Value;

use super::words::visible;
use crate::config::Config;

/// A probe must end even if the master is frozen.
const ANSWER_TIME: Duration = Duration::from_secs(5);
const LONGEST_REASON: usize = 300;

pub struct Master {
    client: Client,
    url: Url,
}

pub struct Answer {
    pub status: Status,
    /// The same on one line, with any fields that a newer master has added.
    pub json: String,
}

impl Master {
    pub fn find(at: Option<&str>, config: &Path) -> Result<Self> {
        let address = match at {
            Some(at) if at.contains("://") => at.to_owned(),
            Some(at) => format!("http://{at}"),
            None => own_address(&Config::load(config).context("no --at URL names the master")?),
        };
        let url = Url::parse(&address).ok();
        let url = url.filter(|url| {
            let has_login = !url.username().is_empty() || url.password().is_some();
            matches!(url.scheme(), "http" | "https") && !has_login
        });
        Ok(Self {
            url: url.context(
                "write the master's address like http://127.0.0.1:7400, and put any token in \
                 HEADRACE_TOKEN",
            )?,
            client: crate::node::http_client(&Credentials::from_env()?)?,
        })
    }

    /// The status with only the `jobs` named, or with all of them if none is.
    pub async fn status(&self, jobs: &[String]) -> Result<Answer> {
        let body = self.ask(Method::GET, self.route("/v1/status")).await?;
        let unreadable = || format!("{} gave a status that this version cannot read", self.url);
        let mut json: Value = serde_json::from_str(&body).with_context(unreadable)?;
        if let Some(listed) = json.get_mut("jobs").and_then(Value::as_array_mut)
            && !jobs.is_empty()
        {
            listed.retain(|job| jobs.iter().any(|name| job["name"] == **name));
            let is_missing = |name: &&String| listed.iter().all(|job| job["name"] != **name);
            if let Some(name) = jobs.iter().find(is_missing) {
                bail!("the master lists no job named {name:?}; `headrace status` shows them all");
            }
        }
        if let Some(models) = json.get_mut("models").and_then(Value::as_array_mut)
            && !jobs.is_empty()
        {
            models.retain(|model| {
                model["job"].is_null() || jobs.iter().any(|name| model["job"] == **name)
            });
        }
        let mut status = Status::deserialize(&json).with_context(unreadable)?;
        if !jobs.is_empty() || status.headline.is_empty() {
            status.conclude_for_listed_jobs();
            if let Some(fields) = json.as_object_mut() {
                fields.insert("headline".into(), status.headline.clone().into());
                fields.insert("problems".into(), serde_json::to_value(&status.problems)?);
                let past = serde_json::to_value(&status.past_problems)?;
                fields.insert("past_problems".into(), past);
            }
        }
        Ok(Answer {
            json: json.to_string(),
            status,
        })
    }

    pub async fn remove(&self, path: &str, (key, name): (&str, &str)) -> Result<()> {
        let mut url = self.route(path);
        url.query_pairs_mut().append_pair(key, name);
        self.ask(Method::DELETE, url).await.map(drop)
    }

    fn route(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{path}", self.url.path().trim_end_matches('/')));
        url
    }

    async fn ask(&self, method: Method, url: Url) -> Result<String> {
        let exchange = async {
            let request = self.client.request(method, url).timeout(ANSWER_TIME);
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.text().await?))
        };
        let (code, body) = exchange.await.map_err(|error| {
            anyhow!(
                "cannot reach the master at {}: {}; start it, or give its address with --at URL",
                self.url,
                anyhow::Error::from(error).root_cause()
            )
        })?;
        match code {
            _ if code.is_success() => Ok(body),
            StatusCode::NOT_FOUND if body.is_empty() => {
                bail!(
                    "{} is not a master; give its address with --at URL",
                    self.url
                )
            }
            _ => bail!("{} answered {code}: {}", self.url, reason_in(&body)),
        }
    }
}

/// Where a master with this config is reached from its own machine.
fn own_address(config: &Config) -> String {
    let server = &config.server;
    let scheme = server.tls_cert.as_ref().map_or("http", |_| "https");
    match server.listen.parse::<SocketAddr>() {
        Ok(address) if address.ip().is_unspecified() => {
            format!("{scheme}://{}:{}", Ipv4Addr::LOCALHOST, address.port())
        }
        _ => format!("{scheme}://{}", server.listen),
    }
}

/// A refusal is `{"error": ...}` or plain text.
fn reason_in(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let reason = json["error"].as_str().unwrap_or(body).trim();
    visible(&reason.chars().take(LONGEST_REASON).collect::<String>())
}
