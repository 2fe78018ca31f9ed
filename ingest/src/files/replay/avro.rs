//! Gives a replay another try at Avro records that the compactor could not read.
//!
//! Such a reject holds the record's bytes. One that was read, but did not fit, holds JSON.

use crate::KafkaConfig;
use crate::avro::{SchemaRegistry, schema_id};
use crate::decode::{MAX_ROW_BYTES, Rejected};
use crate::faults::Faults;
use crate::files::RejectBatch;
use crate::kafka::is_source_of;

pub(super) struct AvroRejects {
    /// By topic. A registry that has failed to answer is dropped, and not asked again.
    registries: Vec<(String, SchemaRegistry)>,
}

impl AvroRejects {
    pub fn new(kafka: Option<&KafkaConfig>) -> Self {
        let sources = kafka.iter().flat_map(|kafka| &kafka.sources);
        let registries = sources.filter_map(|source| {
            let registry = SchemaRegistry::of(source, &Faults::default())?;
            Some((source.topic.clone(), registry))
        });
        Self {
            registries: registries.collect(),
        }
    }

    /// Takes out and returns the Avro rows that still cannot be read. Each keeps its reason, unless
    /// the registry has given a newer one.
    pub async fn rewrite_as_json(&mut self, record: &mut RejectBatch) -> Vec<Rejected> {
        let (source, mut unreadable) = (&record.origin.name, Vec::new());
        for mut row in std::mem::take(&mut record.rows) {
            let Some(id) = schema_id(&row.raw).filter(|_| source.starts_with("kafka/")) else {
                record.rows.push(row);
                continue;
            };
            match self.read(source, id, &row.raw).await {
                Some(Ok(json)) => record.rows.push(Rejected { raw: json, ..row }),
                // A record that was too large to keep whole would fail for that alone.
                Some(Err(reason)) if row.raw.len() < MAX_ROW_BYTES => {
                    row.reason = reason;
                    unreadable.push(row);
                }
                _ => unreadable.push(row),
            }
        }
        unreadable
    }

    /// `None` if there is no registry to ask.
    async fn read(&mut self, source: &str, id: u32, raw: &[u8]) -> Option<Result<Vec<u8>, String>> {
        let index = (self.registries.iter()).position(|(topic, _)| is_source_of(topic, source))?;
        let (topic, registry) = &mut self.registries[index];
        if let Err(why) = registry.learn_now(id).await {
            tracing::warn!("cannot ask the schema registry of topic {topic:?}: {why}");
            self.registries.remove(index);
            return None;
        }
        Some(registry.to_json(raw))
    }
}
