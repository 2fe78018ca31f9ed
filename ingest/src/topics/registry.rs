//! Fetches writers' Avro schemas from a schema registry, by the id that each record begins with.
//!
//! A registry that cannot answer holds its topic up. Only a schema that it does not have, or that
//! is not Avro, makes records rejects.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use super::avro::AvroSchema;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A registry's replica may lag, so "no such schema" is believed only this long.
const FAULT_LIFETIME: Duration = Duration::from_secs(10);
const MAX_REFERENCES: usize = 1_000;

pub(super) struct SchemaRegistry {
    client: Client,
    schemas: HashMap<u32, AvroSchema>,
    faults: HashMap<u32, (Instant, String)>,
}

enum Failure {
    /// The records that name this schema cannot be read.
    Schema(String),
    /// Ask again.
    Registry(String),
}

impl SchemaRegistry {
    pub fn new(url: &str) -> Self {
        let tls = TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(RootCerts::PlatformVerifier);
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(REQUEST_TIMEOUT))
            .tls_config(tls.build());
        Self {
            client: Client {
                agent: config.build().into(),
                url: url.trim_end_matches('/').into(),
            },
            schemas: HashMap::new(),
            faults: HashMap::new(),
        }
    }

    /// Makes [`Self::to_json`] ready for these values, however long the registry takes.
    pub async fn learn(&mut self, values: &[&[u8]]) {
        (self.faults).retain(|_, (at, _)| at.elapsed() < FAULT_LIFETIME);
        for value in values {
            let Some((id, _)) = unframe(value) else {
                continue;
            };
            let mut attempts = 0_u32;
            while !self.schemas.contains_key(&id) && !self.faults.contains_key(&id) {
                let client = self.client.clone();
                let fetched = tokio::task::spawn_blocking(move || client.fetch(id)).await;
                match fetched.unwrap_or_else(|error| Err(Failure::Schema(error.to_string()))) {
                    Ok(schema) => _ = self.schemas.insert(id, schema),
                    Err(Failure::Schema(why)) => _ = self.faults.insert(id, (Instant::now(), why)),
                    Err(Failure::Registry(why)) => {
                        attempts += 1;
                        if attempts.is_power_of_two() {
                            tracing::warn!(
                                "waiting for the schema registry to give schema {id}: {why}; \
                                 check schema_registry in [[kafka.sources]]"
                            );
                        }
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                }
            }
        }
    }

    /// The record as a JSON object, or the reason to reject it.
    pub fn to_json(&self, value: &[u8]) -> Result<Vec<u8>, String> {
        let (id, datum) = unframe(value).ok_or(
            "it is not Avro in Confluent's framing: a zero byte, a schema id, then the datum",
        )?;
        match (self.schemas.get(&id), self.faults.get(&id)) {
            (Some(schema), _) => schema.to_json(datum),
            (None, fault) => Err(fault.map_or("its schema is unknown", |(_, why)| why).into()),
        }
        .map_err(|why| format!("cannot read it with Avro schema {id}: {why}"))
    }
}

fn unframe(value: &[u8]) -> Option<(u32, &[u8])> {
    let (id, datum) = value.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), datum))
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

#[derive(Clone)]
struct Client {
    agent: ureq::Agent,
    /// May hold a password, so it is never shown.
    url: String,
}

impl Client {
    fn fetch(&self, id: u32) -> Result<AvroSchema, Failure> {
        let root = self.get(&format!("schemas/ids/{id}"))?;
        if let Some(other) = root.schema_type.filter(|kind| kind != "AVRO") {
            return Err(Failure::Schema(format!("the schema is {other:?}")));
        }
        let mut wanted = root.references.unwrap_or_default();
        let (mut fetched, mut named) = (Vec::new(), Vec::new());
        while let Some(reference) = wanted.pop() {
            if fetched.len() >= MAX_REFERENCES {
                return Err(Failure::Schema("the schema has too many references".into()));
            }
            if !fetched.contains(&reference) {
                let (subject, version) = (path_segment(&reference.subject), reference.version);
                let found = self.get(&format!("subjects/{subject}/versions/{version}"))?;
                wanted.extend(found.references.unwrap_or_default());
                named.push(found.schema);
                fetched.push(reference);
            }
        }
        AvroSchema::parse(&root.schema, &named).map_err(Failure::Schema)
    }

    fn get(&self, path: &str) -> Result<Registered, Failure> {
        #[derive(Deserialize)]
        struct Refusal {
            error_code: u32,
        }
        let unreachable = |error: ureq::Error| match error {
            ureq::Error::BadUri(_) => Failure::Registry("its address is not valid".into()),
            other => Failure::Registry(other.to_string()),
        };
        let request = self.agent.get(format!("{}/{path}", self.url));
        let request = request.config().http_status_as_error(false).build();
        let mut reply = request.call().map_err(unreachable)?;
        let body = reply.body_mut().read_to_vec().map_err(unreachable)?;
        // A bare 404 means a wrong address, which must not turn a whole topic into rejects.
        match serde_json::from_slice(&body) {
            Ok(Refusal {
                error_code: 40401..=40403,
            }) => Err(Failure::Schema("the registry does not have it".into())),
            _ => serde_json::from_slice(&body).map_err(|_| {
                Failure::Registry(format!("it answered {} with no schema", reply.status()))
            }),
        }
    }
}

fn path_segment(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'_' | b'.' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}
