//! Rewrites an Avro datum as JSON, so that it meets the same decoder and rules as any other row.

use std::collections::HashMap;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};
use serde_json::{Value as Json, json};

use crate::decode::{MAX_DEPTH, MAX_ROW_BYTES};

pub(super) struct AvroSchema {
    root: Schema,
    /// Schemas that `root` refers to, each after those that it refers to itself.
    referenced: Vec<Schema>,
    named: HashMap<Name, Schema>,
}

impl AvroSchema {
    /// In `referenced`, a schema comes ahead of those that it refers to.
    pub fn parse(text: &str, referenced: &[String]) -> Result<Self, String> {
        // A datum states its own lengths, and the library would believe up to 512 MiB.
        apache_avro::util::max_allocation_bytes(16 * MAX_ROW_BYTES);
        apache_avro::util::max_decode_recursion_depth(2 * MAX_DEPTH);
        let parsed = Schema::parse_str_with_list(text, referenced.iter().rev());
        let (root, referenced) = parsed.map_err(|error| error.to_string())?;
        let all = referenced.iter().chain([&root]).collect();
        let resolved = ResolvedSchema::new_with_schemata(all).map_err(|e| e.to_string())?;
        let names = resolved.get_names().iter();
        let named = names.map(|(name, &schema)| (name.clone(), schema.clone()));
        Ok(Self {
            named: named.collect(),
            root,
            referenced,
        })
    }

    pub fn to_json(&self, mut datum: &[u8]) -> Result<Vec<u8>, String> {
        let all = self.referenced.iter().chain([&self.root]).collect();
        let value = GenericDatumReader::builder(&self.root)
            .writer_schemata(all)
            .and_then(|reader| reader.build()?.read_value(&mut datum))
            .map_err(|error| error.to_string())?;
        if !datum.is_empty() {
            return Err("bytes are left over; was it written with another schema?".into());
        }
        serde_json::to_vec(&self.convert(value, &self.root)).map_err(|error| error.to_string())
    }

    /// Only a decimal needs `schema`, for its scale, but it may lie at any depth.
    fn convert(&self, value: Value, schema: &Schema) -> Json {
        const NANOS_A_DAY: i128 = 86_400_000_000_000;
        let schema = match schema {
            Schema::Ref { name } => self.named.get(name).unwrap_or(schema),
            other => other,
        };
        match (value, schema) {
            (Value::Union(index, value), Schema::Union(union)) => {
                self.convert(*value, &union.variants()[index as usize])
            }
            (Value::Record(fields), Schema::Record(record)) => {
                let fields = fields.into_iter().zip(&record.fields);
                Json::from_iter(fields.map(|((name, v), f)| (name, self.convert(v, &f.schema))))
            }
            (Value::Map(entries), Schema::Map(map)) => {
                let entries = entries.into_iter();
                Json::from_iter(entries.map(|(name, v)| (name, self.convert(v, &map.types))))
            }
            (Value::Array(items), Schema::Array(array)) => {
                Json::from_iter(items.into_iter().map(|v| self.convert(v, &array.items)))
            }
            (Value::Decimal(digits), Schema::Decimal(decimal)) => {
                json!(BigDecimal::new(digits.into(), decimal.scale as i64).to_string())
            }
            (Value::BigDecimal(number), _) => json!(number.to_string()),
            (Value::Boolean(value), _) => json!(value),
            (Value::Int(value) | Value::TimeMillis(value), _) => json!(value),
            (Value::Long(value) | Value::TimeMicros(value), _) => json!(value),
            (Value::Float(value), _) => float(value.into()),
            (Value::Double(value), _) => float(value),
            (Value::String(text) | Value::Enum(_, text), _) => Json::String(text),
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => json!(hex::encode(bytes)),
            (Value::Uuid(id), _) => json!(id.to_string()),
            (Value::Date(days), _) => time(days.into(), NANOS_A_DAY),
            (Value::TimestampMillis(t) | Value::LocalTimestampMillis(t), _) => time(t, 1_000_000),
            (Value::TimestampMicros(t) | Value::LocalTimestampMicros(t), _) => time(t, 1_000),
            (Value::TimestampNanos(t) | Value::LocalTimestampNanos(t), _) => time(t, 1),
            (Value::Null, _) => Json::Null,
            // A duration, which no column type holds: its text is rejected by all but a string.
            (other, _) => json!(format!("{other:?}")),
        }
    }
}

/// JSON has no NaN or infinity, but the decoder reads them from strings.
fn float(value: f64) -> Json {
    match value.is_finite() {
        true => json!(value),
        false => json!(value.to_string()),
    }
}

/// As RFC 3339, since the decoder would have to guess a number's unit.
fn time(count: i64, nanos_each: i128) -> Json {
    match jiff::Timestamp::from_nanosecond(i128::from(count) * nanos_each) {
        Ok(time) => json!(time.to_string()),
        Err(_) => json!("a time outside the years -9999 to 9999"),
    }
}
