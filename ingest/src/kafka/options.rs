//! Makes librdkafka's clients from our defaults, the user's options, and the settings that the
//! guarantees rest on. Each of the three overrides the one before, under any of a setting's names.

use std::collections::BTreeMap;

use rdkafka::ClientContext;
use rdkafka::config::{ClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;

use super::Reporter;
use crate::KafkaConfig;
use crate::error::{PipelineError, Result};

type Settings<'a> = &'a [(&'a str, &'a str)];

/// A producer that stores each record once and in order, and never gives one up.
pub(super) const NEVER_GIVES_UP: [(&str, &str); 7] = [
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("enable.gapless.guarantee", "true"),
    ("max.in.flight", "1"),
    ("retries", "2147483647"),
    ("message.timeout.ms", "0"),
    ("delivery.report.only.error", "false"),
];

/// A consumer that reads only committed records, and never chooses an offset by itself.
pub(super) const READS_COMMITTED: [(&str, &str); 3] = [
    ("enable.auto.commit", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
];

pub(super) fn connect<Client: FromClientConfigAndContext<Reporter>>(
    config: &KafkaConfig,
    defaults: Settings<'_>,
    required: Settings<'_>,
) -> Result<Client> {
    connect_with(Reporter::default(), config, defaults, required)
}

pub(super) fn connect_with<Context: ClientContext, Client: FromClientConfigAndContext<Context>>(
    context: Context,
    config: &KafkaConfig,
    defaults: Settings<'_>,
    required: Settings<'_>,
) -> Result<Client> {
    let client = combine(config, defaults, required).create_with_context(context);
    client.map_err(|error| match error {
        // The error's own text would show the value, which may be a password.
        KafkaError::ClientConfig(_, reason, name, value) => {
            let reason = reason.replace(&format!("\"{value}\""), "(hidden)");
            PipelineError::Invalid(format!("[kafka.options] {name:?} is refused: {reason}"))
        }
        other => PipelineError::Invalid(format!("[kafka.options] cannot be used: {other}")),
    })
}

fn combine(config: &KafkaConfig, defaults: Settings<'_>, required: Settings<'_>) -> ClientConfig {
    let basics = [
        ("bootstrap.servers", &*config.brokers),
        ("client.id", "headrace"),
        ("reconnect.backoff.max.ms", "1000"),
        ("allow.auto.create.topics", "false"),
    ];
    let options = config.options.iter().map(|(k, v)| (&**k, &**v));
    let in_order = (basics.into_iter().chain(defaults.iter().copied()))
        .chain(options)
        .chain(required.iter().copied());
    // `ClientConfig` applies its settings in no order, so it must get only one name for each.
    let mut winners = BTreeMap::new();
    for (name, value) in in_order {
        winners.insert(main_name(name), (name.to_owned(), value.to_owned()));
    }
    let mut client = ClientConfig::new();
    client.set_log_level(RDKafkaLogLevel::Error);
    client.extend(winners.into_values());
    client
}

/// Resolves librdkafka's aliases for the settings that we set. It also takes those that apply to a
/// topic with "topic." in front.
fn main_name(name: &str) -> &str {
    match name {
        "bootstrap.servers" => "metadata.broker.list",
        "max.in.flight" => "max.in.flight.requests.per.connection",
        "max.partition.fetch.bytes" => "fetch.message.max.bytes",
        "linger.ms" => "queue.buffering.max.ms",
        "retries" => "message.send.max.retries",
        _ => match name.strip_prefix("topic.").unwrap_or(name) {
            "acks" | "request.required.acks" => "request.required.acks",
            "delivery.timeout.ms" | "message.timeout.ms" => "message.timeout.ms",
            "auto.offset.reset" => "auto.offset.reset",
            _ => name,
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What librdkafka itself makes of the settings. It would pick among aliases at random.
    fn assert_always(option: (&str, &str), name: &str, expected: &str) {
        let config = json!({"brokers": "b", "topic": "t", "options": {option.0: option.1}});
        let config: KafkaConfig = serde_json::from_value(config).unwrap();
        let required = [&NEVER_GIVES_UP[..], &READS_COMMITTED].concat();
        for _ in 0..32 {
            let combined = combine(&config, &[("linger.ms", "2")], &required);
            let native = combined.create_native_config().unwrap();
            assert_eq!(native.get(name).unwrap(), expected, "with {option:?}");
        }
    }

    #[test]
    fn no_spelling_of_an_option_weakens_a_guarantee() {
        for name in ["retries", "message.send.max.retries"] {
            assert_always((name, "1"), "retries", "2147483647");
        }
        for name in ["max.in.flight", "max.in.flight.requests.per.connection"] {
            assert_always((name, "5"), "max.in.flight", "1");
        }
        for prefix in ["", "topic."] {
            for name in ["acks", "request.required.acks"] {
                assert_always((&format!("{prefix}{name}"), "1"), "acks", "-1");
            }
            for name in ["delivery.timeout.ms", "message.timeout.ms"] {
                assert_always((&format!("{prefix}{name}"), "9"), "message.timeout.ms", "0");
            }
            let name = format!("{prefix}auto.offset.reset");
            assert_always((&name, "latest"), "auto.offset.reset", "error");
        }
    }

    #[test]
    fn any_spelling_of_an_option_overrides_a_default() {
        assert_always(("queue.buffering.max.ms", "7"), "linger.ms", "7");
    }
}
