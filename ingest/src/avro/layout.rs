//! Reduces a writer's schema, and those that it refers to, to one schema that says only how a
//! datum is laid out.
//!
//! Registries accept schemas that the Avro specification does not: defaults of the wrong type,
//! hyphens in namespaces, a type that two references both define. None of that changes a datum's
//! bytes. So defaults, aliases and documentation are dropped, and each named type is defined where
//! it is first used, under a name of ours. The order of the references then plays no part.

use std::collections::HashMap;

use serde_json::{Map, Value as Json, json};

/// Parsing recurses, so a chain of references must not be able to exhaust the stack.
const MAX_NESTING: usize = 256;
const PRIMITIVES: [&str; 8] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string",
];
/// Beside its fields or inner types, these are all of a type's attributes that affect a value.
const ATTRIBUTES: [&str; 5] = ["symbols", "size", "logicalType", "precision", "scale"];

pub(super) fn layout(root: &str, referenced: &[String]) -> Result<Json, String> {
    let mut types = NamedTypes::default();
    let mut read = |text: &str| {
        let schema = serde_json::from_str(text).map_err(|e| format!("it is not JSON: {e}"))?;
        types.gather(&schema, "")
    };
    for text in referenced {
        read(text)?;
    }
    let root = read(root)?;
    types.define_at_first_use(root, 0)
}

#[derive(Default)]
struct NamedTypes {
    /// By full name. They refer to other named types by full name too.
    definitions: HashMap<String, Json>,
    /// Our names for those that have been used so far.
    used: HashMap<String, String>,
}

impl NamedTypes {
    /// Moves the named types out of `schema`, and returns what is left.
    fn gather(&mut self, schema: &Json, namespace: &str) -> Result<Json, String> {
        let object = match schema {
            Json::String(name) if PRIMITIVES.contains(&name.as_str()) => return Ok(json!(name)),
            Json::String(name) => return Ok(json!(full_name(name, namespace))),
            Json::Array(union) => return union.iter().map(|s| self.gather(s, namespace)).collect(),
            Json::Object(object) => object,
            other => return Err(format!("{other} is not a type")),
        };
        let attributes = ATTRIBUTES.iter().filter_map(|&key| {
            let value = object.get(key)?;
            (key != "logicalType" || value.is_string()).then(|| (key.to_owned(), value.clone()))
        });
        let mut kept = Map::from_iter(attributes);
        let kind = part(schema, "type")?;
        match kind.as_str() {
            Some("record" | "error" | "enum" | "fixed") => {
                return self.gather_named(schema, kept, namespace);
            }
            Some(container @ ("array" | "map")) => {
                let key = if container == "map" {
                    "values"
                } else {
                    "items"
                };
                kept.insert("type".into(), kind.clone());
                kept.insert(key.into(), self.gather(part(schema, key)?, namespace)?);
            }
            _ if !kept.contains_key("logicalType") => return self.gather(kind, namespace),
            _ => _ = kept.insert("type".into(), self.gather(kind, namespace)?),
        }
        Ok(kept.into())
    }

    /// Returns the type's full name.
    fn gather_named(
        &mut self,
        schema: &Json,
        mut kept: Map<String, Json>,
        namespace: &str,
    ) -> Result<Json, String> {
        let name = (part(schema, "name")?.as_str()).ok_or("a type's name is not a string")?;
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(namespace));
        if matches!(schema["type"].as_str(), Some("enum" | "fixed")) {
            kept.insert("type".into(), schema["type"].clone());
        } else {
            let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
            let listed = part(schema, "fields")?.as_array();
            let mut fields = Vec::new();
            for field in listed.ok_or("a record's fields are not a list")? {
                let of_type = self.gather(part(field, "type")?, namespace)?;
                fields.push(json!({"name": part(field, "name")?, "type": of_type}));
            }
            kept.insert("type".into(), json!("record"));
            kept.insert("fields".into(), fields.into());
        }
        let definition = Json::from(kept);
        // To pick one of two could misread every record.
        match self.definitions.insert(name.clone(), definition.clone()) {
            Some(other) if other != definition => Err(format!(
                "the schema and its references define the type {:?} in two ways",
                name.trim_start_matches('.')
            )),
            _ => Ok(json!(name)),
        }
    }

    fn define_at_first_use(&mut self, schema: Json, depth: usize) -> Result<Json, String> {
        if depth > MAX_NESTING {
            return Err("the schema is nested too deeply".into());
        }
        let mut define = |inner: &mut Json| {
            *inner = self.define_at_first_use(inner.take(), depth + 1)?;
            Ok::<_, String>(())
        };
        match schema {
            Json::String(name) if name.contains('.') => self.use_named(&name, depth),
            Json::Array(mut union) => {
                union.iter_mut().try_for_each(define)?;
                Ok(union.into())
            }
            Json::Object(mut object) => {
                for (key, value) in &mut object {
                    match (key.as_str(), value) {
                        ("type" | "items" | "values", inner) => define(inner)?,
                        ("fields", Json::Array(fields)) => {
                            (fields.iter_mut()).try_for_each(|field| define(&mut field["type"]))?;
                        }
                        _ => {}
                    }
                }
                Ok(object.into())
            }
            keyword => Ok(keyword),
        }
    }

    fn use_named(&mut self, name: &str, depth: usize) -> Result<Json, String> {
        // Java's parser also looks for a name outside any namespace.
        let bare = &name[name.rfind('.').unwrap_or(0)..];
        let mut candidates = [name, bare].into_iter();
        let Some((name, definition)) = candidates.find_map(|n| self.definitions.get_key_value(n))
        else {
            let name = name.trim_start_matches('.');
            return Err(format!("the type {name:?} is not defined"));
        };
        if let Some(ours) = self.used.get(name) {
            return Ok(json!(ours));
        }
        let (ours, mut definition) = (format!("Type{}", self.used.len()), definition.clone());
        self.used.insert(name.clone(), ours.clone());
        definition["name"] = json!(ours);
        self.define_at_first_use(definition, depth)
    }
}

/// It always has a dot, even with no namespace, so it cannot be mistaken for a keyword.
fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') {
        true => name.into(),
        false => format!("{namespace}.{name}"),
    }
}

fn part<'a>(schema: &'a Json, key: &str) -> Result<&'a Json, String> {
    (schema.get(key)).ok_or_else(|| format!("a part of the schema has no {key:?}"))
}
