//! Reads Avro records in Confluent's framing: a zero byte, the id of a schema in a registry, and
//! the datum. Source topics use it, and so does a replay of their rejects.

mod client;
mod layout;
mod registry;
mod schema;
mod tls;

pub(crate) use self::registry::{NOT_FRAMED, SchemaRegistry, schema_id};
