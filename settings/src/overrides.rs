//! Config values from the environment: `HEADRACE__SERVER__LISTEN` sets `listen` under `[server]`.
//!
//! The underscores are doubled because Kubernetes sets names such as `HEADRACE_WORKER_PORT` itself.

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::SettingsErrorCause;
use crate::{SettingsError, describe, line_of, parse_document};

const PREFIX: &str = "HEADRACE__";
/// librdkafka's names are written with dots, which a shell's variables cannot hold.
const DOTTED_SECTION: [&str; 2] = ["kafka", "options"];

/// Reads `headrace.toml` as [`parse_toml`](crate::parse_toml) does, with the environment's overrides.
pub fn parse_config<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T, SettingsError> {
    let mut overrides = Vec::new();
    for (name, value) in std::env::vars_os() {
        if let Some(name) = name.to_str().filter(|name| name.starts_with(PREFIX)) {
            let not_text = |_| SettingsErrorCause::VariableNotText {
                origin: name.into(),
            };
            overrides.push(Override::new(name, value.into_string().map_err(not_text)?));
        }
    }
    overrides.sort_by(|a, b| a.path.cmp(&b.path));
    parse_with(text, origin, overrides)
}

struct Override {
    variable: String,
    path: Vec<String>,
    value: String,
    /// A value is text until its key turns out to want something else.
    is_toml: bool,
}

impl Override {
    fn new(variable: &str, value: String) -> Self {
        let words = variable[PREFIX.len()..].split("__");
        let mut path: Vec<String> = words.map(str::to_lowercase).collect();
        let is_dotted = path.len() > 2 && path[..2] == DOTTED_SECTION;
        if is_dotted {
            let name = path.split_off(2).join("_");
            path.extend(name.split('_').map(String::from));
        }
        Self {
            variable: variable.into(),
            path,
            is_toml: !is_dotted && value.starts_with(['[', '{']),
            value,
        }
    }

    fn to_value(&self) -> DeValue<'_> {
        let parsed = DeValue::parse(&self.value).ok().filter(|_| self.is_toml);
        let as_text = || DeValue::String(self.value.as_str().into());
        parsed.map_or_else(as_text, Spanned::into_inner)
    }

    /// Whether `key`, as an error names it, is this override's or lies inside it.
    fn sets(&self, key: &str) -> bool {
        let (key, path) = (key.to_lowercase(), self.path.join("."));
        (key.strip_prefix(&path))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }
}

fn parse_with<T: DeserializeOwned>(
    text: &str,
    origin: &str,
    mut overrides: Vec<Override>,
) -> Result<T, SettingsError> {
    let text = text.trim_start_matches('\u{feff}');
    loop {
        let error = {
            let mut document = parse_document(text, origin)?;
            for item in &overrides {
                set(document.get_mut(), &item.path, item.to_value());
            }
            match serde_path_to_error::deserialize(toml::Deserializer::from(document)) {
                Ok(config) => return Ok(config),
                Err(error) => error,
            }
        };
        let (key, error) = (error.path().to_string(), error.inner());
        if let Some(item) = overrides.iter_mut().rfind(|item| item.sets(&key)) {
            if !item.is_toml && DeValue::parse(&item.value).is_ok() {
                item.is_toml = true;
                continue;
            }
            return Err(describe(&item.variable, None, ".", error.message()));
        }
        // A section that the file lacks has no place in it.
        let maker = (overrides.iter().find(|item| item.path[0] == key))
            .filter(|_| error.span().is_none_or(|span| span.is_empty()));
        return Err(match maker {
            Some(item) => describe(&item.variable, None, &key, error.message()),
            None => describe(origin, line_of(text, error), &key, error.message()),
        });
    }
}

fn set<'a>(table: &mut DeTable<'a>, path: &[String], value: DeValue<'a>) {
    fn unplaced<T>(value: T) -> Spanned<T> {
        Spanned::new(0..0, value)
    }
    let spelt = |name: &str| {
        let mut keys = table.keys();
        keys.find(|key| key.get_ref().eq_ignore_ascii_case(name))
            .cloned()
    };
    let Some((first, rest)) = path.split_first() else {
        return;
    };
    // The file may have the rest of the path as one quoted key.
    if let Some(key) = spelt(&path.join(".")) {
        table.insert(key, unplaced(value));
        return;
    }
    let key = spelt(first).unwrap_or_else(|| unplaced(first.clone().into()));
    if rest.is_empty() {
        table.insert(key, unplaced(value));
        return;
    }
    let empty = || unplaced(DeValue::Table(DeTable::new()));
    let section = table.entry(key).or_insert_with(empty);
    if !section.get_ref().is_table() {
        *section = empty();
    }
    if let DeValue::Table(section) = section.get_mut() {
        set(section, rest, value);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Config {
        server: Server,
        kafka: Option<BTreeMap<String, serde_json::Value>>,
    }

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default, deny_unknown_fields)]
    struct Server {
        name: String,
        insecure: bool,
        max_threads: u32,
        hosts: Vec<String>,
    }

    fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
        let overrides = (variables.iter())
            .map(|&(name, value)| Override::new(&format!("{PREFIX}{name}"), value.into()));
        parse_with(text, "headrace.toml", overrides.collect()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_value_takes_the_type_of_its_key() {
        let variables = [
            ("SERVER__NAME", "123"),
            ("SERVER__INSECURE", "true"),
            ("SERVER__MAX_THREADS", "123"),
            ("SERVER__HOSTS", "['a', 'b']"),
        ];
        let expected = Server {
            name: "123".into(),
            insecure: true,
            max_threads: 123,
            hosts: vec!["a".into(), "b".into()],
        };
        for text in ["", "[server]\nname = 'old'\nmax_threads = 1"] {
            assert_eq!(parse(text, &variables).unwrap().server, expected);
        }
    }

    #[test]
    fn a_kafka_option_replaces_either_spelling_and_stays_text() {
        let options = |line: &str| {
            let text = format!("[server]\n[kafka.options]\n{line}");
            let config = parse(&text, &[("KAFKA__OPTIONS__SASL_PASSWORD", "[0x10]")]);
            config.unwrap().kafka.unwrap()["options"].to_string()
        };
        assert_eq!(
            options("'sasl.password' = 'old'"),
            r#"{"sasl.password":"[0x10]"}"#
        );
        assert_eq!(
            options("sasl.password = 'old'"),
            r#"{"sasl":{"password":"[0x10]"}}"#
        );
    }

    #[test]
    fn an_error_names_the_variable_or_the_line_at_fault() {
        let error = |text, name, value| parse(text, &[(name, value)]).unwrap_err();
        assert_eq!(
            error("[server]", "SERVER__INSECUR", "true"),
            "HEADRACE__SERVER__INSECUR: unknown key `insecur`; did you mean `insecure`?"
        );
        let wrong_type = error("", "SERVER__MAX_THREADS", "many");
        assert!(wrong_type.starts_with("HEADRACE__SERVER__MAX_THREADS: "));
        assert!(error("[server]", "SERVR__NAME", "a").starts_with("HEADRACE__SERVR__NAME"));
        let in_file = error("[server]\ninsecure = 3", "SERVER__NAME", "a");
        assert!(in_file.starts_with("headrace.toml, line 2"), "{in_file}");
    }
}
