//! A writer's schema. It rewrites a topic's datum as JSON, so that it meets the same decoder and
//! rules as any other record.

use std::collections::{BTreeMap, HashMap};

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::validator::{self, EnumSymbolNameValidator, RecordFieldNameValidator};
use apache_avro::{AvroResult, BigDecimal, Schema};
use serde_json::{Value as Json, json};

use super::layout::layout;
use crate::decode::{MAX_DEPTH, MAX_ROW_BYTES};

pub(super) struct AvroSchema {
    root: Schema,
    named: HashMap<Name, Schema>,
}

impl AvroSchema {
    /// `referenced` has all the schemas that it refers to, directly or not, in any order.
    pub fn parse(text: &str, referenced: &[String]) -> Result<Self, String> {
        // A datum states its own lengths, and the library would believe up to 512 MiB.
        apache_avro::util::max_allocation_bytes(16 * MAX_ROW_BYTES);
        apache_avro::util::max_decode_recursion_depth(2 * MAX_DEPTH);
        // Each of these takes effect the first time only.
        _ = validator::set_record_field_name_validator(Box::new(AnyName));
        _ = validator::set_enum_symbol_name_validator(Box::new(AnyName));
        let root = Schema::parse(layout(text, referenced)?).map_err(|error| error.to_string())?;
        let resolved = ResolvedSchema::new(&root).map_err(|error| error.to_string())?;
        let names = resolved.get_names().iter();
        let named = names.map(|(name, &schema)| (name.clone(), schema.clone()));
        Ok(Self {
            named: named.collect(),
            root,
        })
    }

    pub fn root(&self) -> &Schema {
        &self.root
    }

    /// The type that `schema` names, or else `schema` itself.
    pub fn resolve<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        match schema {
            Schema::Ref { name } => self.named.get(name).unwrap_or(schema),
            other => other,
        }
    }

    pub fn to_json(&self, mut datum: &[u8]) -> Result<Vec<u8>, String> {
        let value = (GenericDatumReader::builder(&self.root).build())
            .and_then(|reader| reader.read_value(&mut datum))
            .map_err(|error| error.to_string())?;
        if !datum.is_empty() {
            return Err("bytes are left over; was it written with another schema?".into());
        }
        serde_json::to_vec(&self.convert(value, &self.root)).map_err(|error| error.to_string())
    }

    /// Only a decimal needs `schema`, for its scale, but it may lie at any depth.
    fn convert(&self, value: Value, schema: &Schema) -> Json {
        const NANOS_A_DAY: i128 = 86_400_000_000_000;
        match (value, self.resolve(schema)) {
            (Value::Union(index, value), Schema::Union(union)) => {
                self.convert(*value, &union.variants()[index as usize])
            }
            (Value::Record(fields), Schema::Record(record)) => {
                let fields = fields.into_iter().zip(&record.fields);
                Json::from_iter(fields.map(|((name, v), f)| (name, self.convert(v, &f.schema))))
            }
            (Value::Map(entries), Schema::Map(map)) => {
                // The library gives them in a random order, which `m.key` would show.
                let entries = BTreeMap::from_iter(entries).into_iter();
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

/// Fields and symbols keep the writer's names, which registries do not hold to the specification.
struct AnyName;

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl EnumSymbolNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    fn record(name: &str, fields: &[(&str, Json)]) -> Json {
        let fields = fields.iter().map(|(n, t)| json!({"name": n, "type": t}));
        json!({"type": "record", "name": name, "fields": Json::from_iter(fields)})
    }

    fn read(root: &Json, referenced: &[&Json], datum: &[u8]) -> Result<Json, String> {
        let referenced = Vec::from_iter(referenced.iter().map(|schema| schema.to_string()));
        let json = AvroSchema::parse(&root.to_string(), &referenced)?.to_json(datum)?;
        Ok(serde_json::from_slice(&json).unwrap())
    }

    #[test]
    fn references_may_come_in_any_order_and_define_a_type_twice() {
        let geo = record("a.Geo", &[("zip", json!("int"))]);
        let user = record("a.User", &[("geo", json!("Geo"))]);
        let item = record("b.Item", &[("geo", json!("a.Geo"))]);
        let event = record("E", &[("u", json!("a.User")), ("i", json!("b.Item"))]);
        let expected = json!({"u": {"geo": {"zip": 1}}, "i": {"geo": {"zip": 2}}});
        let mut referenced = [&geo, &user, &item];
        for turn in 0..6 {
            referenced.swap(turn % 2, turn % 2 + 1);
            assert_eq!(read(&event, &referenced, &[2, 4]), Ok(expected.clone()));
        }
        let twice = [&geo, &user, &item, &geo];
        assert_eq!(read(&event, &twice, &[2, 4]), Ok(expected));

        let other_geo = record("a.Geo", &[("zip", json!("string"))]);
        let refusal = read(&event, &[&geo, &user, &item, &other_geo], &[2, 4]);
        assert!(refusal.unwrap_err().contains("\"a.Geo\" in two ways"));
        let refusal = read(&event, &[&user, &item], &[2, 4]);
        assert!(refusal.unwrap_err().contains("\"a.Geo\" is not defined"));
    }

    #[test]
    fn what_does_not_change_a_datum_is_not_held_against_a_schema() {
        let page = json!({"type": "enum", "name": "1st", "symbols": ["a-b"], "default": "c"});
        let schema = json!({
            "type": "record", "name": "my-event", "namespace": "my-shop.2024", "doc": 1,
            "aliases": ["not valid"],
            "fields": [
                {"name": "text", "type": "string", "default": null, "order": "up", "doc": []},
                {"name": "user-id", "type": {"type": "int", "logicalType": 3}, "default": "0"},
                {"name": "page", "type": page, "aliases": [4]},
                {"name": "again", "type": ["null", {"type": "1st"}], "default": 5},
                {"name": "plain", "type": "Plain"},
                {"name": "next", "type": ["null", "my-event"]},
            ],
        });
        let plain = json!({"type": "error", "name": "Plain", "fields": []});
        let expected = json!({
            "text": "x", "user-id": 3, "page": "a-b", "again": "a-b", "plain": {}, "next": null,
        });
        let datum = [2, b'x', 6, 0, 2, 0, 0];
        assert_eq!(read(&schema, &[&plain], &datum), Ok(expected));
    }

    #[test]
    fn a_named_decimal_keeps_its_scale_wherever_it_is_used() {
        let money = json!({
            "type": "fixed", "name": "Money", "size": 1,
            "logicalType": "decimal", "precision": 2, "scale": 1,
        });
        let prices = json!({"type": "array", "items": "Money"});
        let root = record("E", &[("a", json!("Money")), ("b", prices)]);
        let expected = json!({"a": "1.5", "b": ["2.5"]});
        assert_eq!(read(&root, &[&money], &[15, 2, 25, 0]), Ok(expected));
    }

    #[test]
    fn a_long_chain_of_references_is_refused_before_it_exhausts_the_stack() {
        let link = |n: usize| record(&format!("T{n}"), &[("next", json!(format!("T{}", n + 1)))]);
        let chain = move |length: usize| {
            let last = record(&format!("T{length}"), &[]);
            let links = (0..length).map(link).chain([last]);
            let links = Vec::from_iter(links.map(|schema| schema.to_string()));
            AvroSchema::parse("\"T0\"", &links).map(drop)
        };
        // The size of the stacks of Tokio's threads.
        let thread = std::thread::Builder::new().stack_size(2 << 20);
        let outcomes = thread.spawn(move || [250, 999].map(chain)).unwrap();
        let too_deep = Err("the schema is nested too deeply".into());
        assert_eq!(outcomes.join().unwrap(), [Ok(()), too_deep]);
    }
}
