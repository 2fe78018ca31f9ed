//! How the log stores a record: JSON, wrapped with a format number and a checksum.

use std::num::NonZero;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Environment, Format, Result, TableError};

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

#[derive(Deserialize)]
struct Checksummed<'a> {
    format: NonZero<u32>,
    checksum: &'a str,
    #[serde(borrow)]
    body: &'a RawValue,
}

pub(crate) fn encode(body: &impl Serialize) -> Bytes {
    encode_as(body, Format::FIRST)
}

pub(crate) fn encode_as(body: &impl Serialize, format: Format) -> Bytes {
    let body = serde_json::to_string(body).expect("log records have string keys");
    let checksum = checksum(&body);
    format!("{{\"format\":{format},\"checksum\":\"{checksum}\",\"body\":{body}}}\n").into()
}

pub(crate) async fn read<T: DeserializeOwned>(env: &Environment, path: &str) -> Result<Option<T>> {
    let bytes = env.get(path).await?;
    bytes.map(|bytes| decode(env, path, &bytes)).transpose()
}

pub(crate) fn decode<T: DeserializeOwned>(
    env: &Environment,
    path: &str,
    bytes: &[u8],
) -> Result<T> {
    let damaged = |error: serde_json::Error| env.damaged(path, error);
    let record = serde_json::from_slice::<Checksummed>(bytes);
    let format = match &record {
        Ok(record) => record.format.get(),
        // A newer format may have another shape.
        Err(_) => (serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?).format,
    };
    TableError::check_format(env.locate(path), format, Format::LATEST.number())?;
    let record = record.map_err(damaged)?;
    if record.checksum != checksum(record.body.get()) {
        return Err(env.damaged(path, "its checksum does not match"));
    }
    if !bytes.ends_with(b"}\n") {
        return Err(env.damaged(path, "it is cut short"));
    }
    serde_json::from_str(record.body.get()).map_err(damaged)
}

fn checksum(body: &str) -> String {
    format!("{:016x}", xxh3_64(body.as_bytes()))
}
