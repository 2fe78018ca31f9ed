//! The `[[lake]]` sections of `headrace.toml`.

use std::path::{Path, PathBuf};

use headrace_settings::{Span, one_or_many};
use serde::{Deserialize, Deserializer};

use super::{LakeOptions, Pace};
use crate::decode::{DecimalMark, Escape, Options, ReadOptions, TimeFormat};
use crate::files::{DataSet, DeltaOptions, FileError, FileOptions, OnChange, Resources};

/// A lake that `serve` follows. The keys are the flags of `import --follow`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LakeConfig {
    /// A folder or an `s3://` prefix.
    pub from: PathBuf,
    #[serde(default, deserialize_with = "one_or_many")]
    dedupe_on: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    order_by: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    erase_by: Vec<String>,
    #[serde(default)]
    ignore_changes: bool,
    from_version: Option<u64>,
    interval: Option<Span>,
    settle: Option<Span>,
    max_rejects: Option<u64>,
    delimiter: Option<String>,
    columns: Option<Vec<String>>,
    encoding: Option<String>,
    list_separator: Option<String>,
    #[serde(default, deserialize_with = "time_format")]
    time_format: Option<TimeFormat>,
    decimal_mark: Option<DecimalMark>,
    escape: Option<Escape>,
    null: Option<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    float_ids: Vec<String>,
}

impl LakeConfig {
    /// Makes a relative path relative to `base`, the config's folder.
    pub fn resolve(&mut self, base: &Path) {
        if !DataSet::is_on_s3(&self.from) {
            self.from = base.join(&self.from);
        }
    }

    pub fn options(&self, resources: Resources) -> Result<LakeOptions, FileError> {
        if self.ignore_changes && !self.erase_by.is_empty() {
            let conflict = "erase_by and ignore_changes contradict each other; remove one";
            return Err(FileError::Input(conflict.into()));
        }
        let mut format = ReadOptions::from(Options {
            delimiter: self.delimiter.clone(),
            columns: self.columns.clone(),
            encoding: self.encoding.clone(),
            list_separator: self.list_separator.clone(),
            time_format: self.time_format.clone(),
            decimal_mark: self.decimal_mark,
        });
        format.escape = self.escape;
        format.null.clone_from(&self.null);
        format.float_ids.clone_from(&self.float_ids);
        Ok(LakeOptions {
            load: FileOptions::new(
                format,
                false,
                self.max_rejects.unwrap_or(FileOptions::USUAL_MAX_REJECTS),
            ),
            dedupe_on: self.dedupe_on.clone(),
            order_by: self.order_by.clone(),
            delta: DeltaOptions {
                on_change: OnChange::new(self.erase_by.clone(), self.ignore_changes),
                from_version: self.from_version,
            },
            resources,
        })
    }

    pub fn pace(&self) -> Pace {
        Pace::or_default(self.interval, self.settle)
    }
}

impl Pace {
    pub fn or_default(interval: Option<Span>, settle: Option<Span>) -> Self {
        let usual = Self::default();
        Self {
            interval: interval.map_or(usual.interval, |span| span.0),
            settle: settle.map_or(usual.settle, |span| span.0),
        }
    }
}

fn time_format<'de, D: Deserializer<'de>>(input: D) -> Result<Option<TimeFormat>, D::Error> {
    let parsed = String::deserialize(input)?.parse();
    parsed.map(Some).map_err(serde::de::Error::custom)
}
