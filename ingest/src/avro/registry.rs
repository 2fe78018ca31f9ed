//! Keeps writers' Avro schemas, by the id that each record begins with.
//!
//! A registry that cannot answer holds its topic up for as long as it takes. One that says it has
//! no such schema may only be lagging, so it holds the topic up too, but only for `schema_wait`:
//! otherwise one record with a junk id would stop the topic for good. Such a record then becomes a
//! reject, which can be replayed if its schema does turn up.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use headrace_retry::Policy;
use tokio::time::Instant;

use super::client::{Client, Failure};
use super::schema::AvroSchema;
use crate::config::{SourceConfig, SourceFormat};
use crate::faults::Faults;

pub(crate) const NOT_FRAMED: &str =
    "it is not Avro in Confluent's framing: a zero byte, a schema id, then the datum";

const FAULT: &str = "registry_unavailable";
/// A shorter wait is no fault: a replica is always a moment behind.
const FAULT_AFTER: Duration = Duration::from_secs(3);
const RETRIES: Policy = Policy::fixed(Duration::from_secs(1));
/// An id that was given up on is asked for again at every read, but not waited for again until no
/// record has had it for this long.
const JUNK_MEMORY: Duration = Duration::from_secs(600);

pub(crate) struct SchemaRegistry {
    client: Client,
    topic: String,
    schema_wait: Duration,
    faults: Faults,
    /// An id never changes its schema, so the reason why one cannot be used is kept too.
    schemas: HashMap<u32, Result<AvroSchema, String>>,
    /// Ids that the registry does not have: when each was last asked for, and what it said.
    junk: HashMap<u32, (Instant, String)>,
}

/// An id that records need.
#[derive(Default)]
struct Wanted {
    /// That of its newest record, when it was read.
    age: Duration,
    /// Since then the registry has kept saying that it has no such schema.
    missing_since: Option<Instant>,
}

impl SchemaRegistry {
    /// `None` unless the source is Avro.
    pub fn of(source: &SourceConfig, faults: &Faults) -> Option<Self> {
        let address = source.schema_registry.as_deref()?;
        (source.format == SourceFormat::Avro).then(|| Self {
            client: Client::new(address),
            topic: source.topic.clone(),
            schema_wait: source.schema_wait.0,
            faults: faults.clone(),
            schemas: HashMap::new(),
            junk: HashMap::new(),
        })
    }

    /// Makes [`Self::to_json`] ready for these values, each given with its record's age.
    pub async fn learn(&mut self, values: &[(&[u8], Duration)]) {
        (self.junk).retain(|_, (asked, _)| asked.elapsed() < JUNK_MEMORY);
        let mut wanted = BTreeMap::new();
        for &(value, age) in values {
            if let Some(id) = schema_id(value).filter(|id| !self.schemas.contains_key(id)) {
                let missing_since = None;
                let wanted = wanted.entry(id).or_insert(Wanted { age, missing_since });
                wanted.age = wanted.age.min(age);
            }
        }
        let (began, mut rounds, mut backoff) = (Instant::now(), 0_u32, RETRIES.backoff());
        while let Some((why, remedy)) = self.ask_for_all(&mut wanted).await {
            let topic = &self.topic;
            let message = format!("Topic {topic:?} is waiting for the schema registry {why}");
            rounds += 1;
            if rounds.is_power_of_two() {
                tracing::warn!("{message}. {remedy}");
            }
            if began.elapsed() >= FAULT_AFTER {
                self.faults.raise(FAULT, topic, message, remedy);
            }
            backoff.wait().await;
        }
        self.faults.clear(FAULT, &self.topic);
    }

    /// Removes the ids that are settled. While any is left, returns why, and the remedy.
    async fn ask_for_all(
        &mut self,
        wanted: &mut BTreeMap<u32, Wanted>,
    ) -> Option<(String, String)> {
        // Once a topic is known to hold junk, the time that a record has spent in Kafka counts as
        // waiting. A stream of new junk ids then delays the topic by one wait, not by one for each.
        let (counts_age, mut waiting) = (!self.junk.is_empty(), None);
        for id in Vec::from_iter(wanted.keys().copied()) {
            let why = match self.ask_for(id).await {
                Ok(None) => {
                    wanted.remove(&id);
                    continue;
                }
                Ok(Some(why)) => why,
                Err(why) => {
                    // It may come back with much to catch up on, so the wait begins again.
                    wanted.values_mut().for_each(|w| *w = Wanted::default());
                    let remedy = "Start the registry, or correct its address and password in \
                                  [[kafka.sources]]; no row is lost meanwhile";
                    return Some((format!("to give schema {id}: {why}"), remedy.into()));
                }
            };
            let Wanted { age, missing_since } = wanted.get_mut(&id).expect("listed above");
            let waited = missing_since.get_or_insert_with(Instant::now).elapsed();
            let waited = waited.saturating_add(if counts_age { *age } else { Duration::ZERO });
            if waited >= self.schema_wait || self.junk.contains_key(&id) {
                self.give_up(id, why);
                wanted.remove(&id);
            } else {
                let remedy = format!(
                    "Check that the producers use the same registry. After schema_wait, {} s, \
                     those records become rejects, which `headrace rejects --replay` tries again",
                    self.schema_wait.as_secs()
                );
                waiting = Some((format!("to give schema {id}: {why}"), remedy));
            }
        }
        waiting
    }

    fn give_up(&mut self, id: u32, why: String) {
        if self.junk.is_empty() {
            tracing::error!(
                "records of topic {:?} with schema {id} become rejects: {why}",
                self.topic
            );
        }
        self.junk.insert(id, (Instant::now(), why));
    }

    /// Returns why the schema is missing, if it is. Fails if the registry cannot say.
    async fn ask_for(&mut self, id: u32) -> Result<Option<String>, String> {
        let schema = match self.client.fetch(id).await {
            Ok(schema) => Ok(schema),
            Err(Failure::Unusable(why)) => Err(why),
            Err(Failure::Missing(why)) => return Ok(Some(why)),
            Err(Failure::Unavailable(why)) => return Err(why),
        };
        self.schemas.insert(id, schema);
        self.junk.remove(&id);
        Ok(None)
    }

    /// Like [`Self::learn`], but takes the first answer. Fails if the registry cannot give one.
    pub async fn learn_now(&mut self, id: u32) -> Result<(), String> {
        if !self.schemas.contains_key(&id)
            && !self.junk.contains_key(&id)
            && let Some(why) = self.ask_for(id).await?
        {
            self.junk.insert(id, (Instant::now(), why));
        }
        Ok(())
    }

    /// The record as a JSON object, or the reason to reject it.
    pub fn to_json(&self, value: &[u8]) -> Result<Vec<u8>, String> {
        let (id, datum) = unframe(value).ok_or(NOT_FRAMED)?;
        match (self.schemas.get(&id), self.junk.get(&id)) {
            (Some(Ok(schema)), _) => schema.to_json(datum),
            (Some(Err(why)), _) | (None, Some((_, why))) => Err(why.clone()),
            (None, None) => Err("its schema is unknown".into()),
        }
        .map_err(|why| format!("cannot read it with Avro schema {id}: {why}"))
    }
}

/// The topic may go to another compactor, which then reports its faults.
impl Drop for SchemaRegistry {
    fn drop(&mut self) {
        self.faults.clear(FAULT, &self.topic);
    }
}

/// `None` unless the value is in Confluent's framing.
pub(crate) fn schema_id(value: &[u8]) -> Option<u32> {
    unframe(value).map(|(id, _)| id)
}

fn unframe(value: &[u8]) -> Option<(u32, &[u8])> {
    let (id, datum) = value.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), datum))
}
