//! Reads Avro: container files, and records in Confluent's framing, which is a zero byte, the id of
//! a schema in a registry, and the datum. Source topics have those, and so do their rejects.

mod client;
mod column;
mod columns;
mod container;
mod datum;
mod layout;
mod registry;
mod schema;
mod tls;

pub(crate) use self::column::HEX;
pub(crate) use self::container::AvroFile;
pub(crate) use self::registry::{NOT_FRAMED, SchemaRegistry, schema_id};
