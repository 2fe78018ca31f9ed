//! Strict reading of config and job files.
//!
//! Every error names the file, and the line or key, and suggests the near miss where there is one.

mod error;
mod names;
mod overrides;
mod text;
mod units;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::DeTable;

pub use error::SettingsError;
use error::{Place, SettingsErrorCause};
pub use names::one_or_many;
pub use overrides::parse_config;
pub use text::{decode_text, read_text};
pub use units::{Size, Span};

/// Reads TOML. `origin` names the text in errors.
///
/// ```
/// #[derive(Debug, serde::Deserialize)]
/// #[serde(deny_unknown_fields)]
/// struct Job {
///     batch_size: u32,
/// }
/// let error = headrace_settings::parse_toml::<Job>("\nbatchsize = 8", "job.toml").unwrap_err();
/// assert_eq!(
///     error.to_string(),
///     "job.toml, line 2, at `batchsize`: unknown key `batchsize`; did you mean `batch_size`?"
/// );
/// ```
pub fn parse_toml<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T, SettingsError> {
    let text = text.trim_start_matches('\u{feff}');
    let document = toml::Deserializer::from(parse_document(text, origin)?);
    serde_path_to_error::deserialize(document).map_err(|error| {
        let (key, error) = (error.path().to_string(), error.inner());
        describe(origin, line_of(text, error), &key, error.message())
    })
}

fn parse_document<'a>(text: &'a str, origin: &str) -> Result<Spanned<DeTable<'a>>, SettingsError> {
    DeTable::parse(text).map_err(|error| {
        let line = line_of(text, &error);
        let found = line.and_then(|line| text.lines().nth(line - 1));
        let has = |marks: &[char]| found.is_some_and(|found| found.contains(marks));
        let hint = if has(&['“', '”', '‘', '’']) {
            "; use straight quotes, not curly ones"
        } else if has(&['\u{a0}']) {
            "; the line has a no-break space, so type its spaces again"
        } else {
            ""
        };
        let message = format!("not valid TOML: {}{hint}", error.message());
        describe(origin, line, ".", &message)
    })
}

fn line_of(text: &str, error: &toml::de::Error) -> Option<usize> {
    let before = text.as_bytes().get(..error.span()?.start)?;
    Some(before.iter().filter(|&&byte| byte == b'\n').count() + 1)
}

/// Reads JSON, such as a job given as a Python dict. `origin` names the text in errors.
pub fn parse_json<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T, SettingsError> {
    let mut document = serde_json::Deserializer::from_str(text);
    serde_path_to_error::deserialize(&mut document).map_err(|error| {
        // The JSON is generated, so its line and column would mean nothing to the reader.
        let message = error.inner().to_string();
        let message = message
            .rsplit_once(" at line ")
            .map_or(&*message, |cut| cut.0);
        describe(origin, None, &error.path().to_string(), message)
    })
}

/// The candidate that `name` is most likely a misspelling of.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let allowed = (name.chars().count() / 3).max(1);
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let edits = strsim::damerau_levenshtein(&name, &candidate);
        let cut_short = name.len() >= 4 && candidate.starts_with(&name);
        (edits <= allowed || cut_short).then_some(edits)
    };
    candidates
        .into_iter()
        .filter_map(|candidate| Some((distance(candidate)?, candidate)))
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, candidate)| candidate)
}

fn describe(origin: &str, line: Option<usize>, key: &str, message: &str) -> SettingsError {
    let place = Place {
        origin: origin.to_owned(),
        line,
        key: (key != ".").then(|| key.to_owned()),
    };
    let problem = reword(message);
    SettingsErrorCause::Invalid { place, problem }.into()
}

/// Turns serde's wording into the user's: keys and values, with a remedy.
fn reword(message: &str) -> String {
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("{key} is required; add it");
    }
    for (prefix, noun) in [("unknown field ", "key"), ("unknown variant ", "value")] {
        let Some(rest) = message.strip_prefix(prefix) else {
            continue;
        };
        let mut quoted = rest.split('`').skip(1).step_by(2);
        let name = quoted.next().unwrap_or_default();
        let known: Vec<&str> = quoted.collect();
        let remedy = match closest(name, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if known.is_empty() => "remove it".to_owned(),
            None => format!("use one of {}", known.join(", ")),
        };
        return format!("unknown {noun} `{name}`; {remedy}");
    }
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.to_owned();
    };
    let expected = match expected {
        "u8" | "u16" | "u32" | "u64" | "usize" => {
            "a whole number, 0 or more, that is not too large"
        }
        "i32" | "i64" => "a whole number",
        "f32" | "f64" => "a number",
        _ if expected.starts_with("a nonzero u") => {
            "a whole number, 1 or more, that is not too large"
        }
        _ if expected.starts_with("struct ") => "a table of keys",
        other => other,
    };
    format!("{found}, expected {expected}")
}
