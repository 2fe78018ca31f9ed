//! The schema that a config asks for, checked as a whole before anything is written.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use headrace_settings::Size;
use headrace_table::{
    ColumnId, Keys, MAX_BLOCK_ROWS, Result, Schema, SchemaChange, Table, TableError, ValueType,
};

use super::config::{DeriveConfig, LookupConfig};
use super::draft::Draft;
use super::inputs::time_column;
use super::source::{Reader, Source};
use super::stored::{Definition, Kind};
use super::{filter, growth, invalid};

const MAX_SECTIONS: usize = 64;
const MAX_NAME_BYTES: usize = 64;

/// What the meaning of a config's sections depends on.
pub struct Context<'a> {
    /// The producers' columns.
    pub columns: &'a Schema,
    pub event_time: Option<&'a str>,
    /// The table's schema, if there is a table yet.
    pub stored: Option<&'a Schema>,
    pub keys: &'a Keys,
    /// For a new section that names no `delay`.
    pub default_delay: Duration,
    /// Each lookup's source, by the lookup's name. One that the table has already may be missing.
    pub sources: &'a BTreeMap<String, Source>,
}

pub struct Proposal {
    /// With the sections in an order in which each follows those that it reads.
    pub schema: Schema,
    /// What is allowed, but may not be meant.
    pub warnings: Vec<String>,
    filters: Vec<String>,
    sources: BTreeMap<String, Source>,
}

impl Proposal {
    pub fn new(config: &DeriveConfig, context: &Context) -> Result<Self> {
        check_names(config, context.columns)?;
        let lookups = config.lookup.iter();
        let lookups = lookups.map(|it| (&it.name, draft_lookup(it, context)));
        let histories = (config.history.iter()).map(|it| (&it.name, Draft::history(it)));
        let windows = config.window.iter().map(|it| (&it.name, Draft::window(it)));
        let mut drafts = Vec::new();
        for (name, draft) in lookups.chain(histories).chain(windows) {
            let mut draft = draft.map_err(|problem| blame(name, &problem))?;
            let stored = context.stored.and_then(|schema| schema.section(name));
            let stored = stored.map(Definition::of).transpose()?;
            draft.settle(context.keys, context.default_delay, stored);
            drafts.push(draft);
        }
        let mut warnings = Vec::from_iter(drafts.iter().filter_map(leak_warning));
        let filters = drafts.iter().filter_map(|it| it.filter.clone()).collect();
        let schema = bind_in_order(drafts, context)?;
        warnings.extend(memory_warning(config, &schema));
        Ok(Self {
            schema,
            warnings,
            filters,
            sources: context.sources.clone(),
        })
    }

    /// `names`, and every section that reads one of them, however indirectly.
    pub fn with_readers(&self, names: &[String]) -> Vec<String> {
        let (mut sections, mut columns) = (Vec::new(), HashSet::new());
        for section in &self.schema.derived {
            let reads_one = section.reads.iter().any(|name| columns.contains(name));
            if reads_one || names.contains(&section.name) {
                sections.push(section.name.clone());
                columns.extend(section.columns.iter().map(|column| &column.name));
            }
        }
        sections
    }

    /// Refuses a lookup whose source is `table` itself.
    pub fn check_sources(&self, table: &Table) -> Result<()> {
        let own = (self.sources.iter()).find(|(_, source)| source.table.id() == table.id());
        let problem =
            "`table` names this table itself; for its own last row, use a history with `last = 1`";
        own.map_or(Ok(()), |(name, _)| Err(blame(name, problem)))
    }

    /// Refuses to give up a lookup's stored values while there is nothing to replace them from.
    fn check_rebuild(&self, rebuilt: &[String]) -> Result<()> {
        let sections = rebuilt.iter().filter_map(|name| self.schema.section(name));
        for section in sections.filter(|it| !self.sources.contains_key(&it.name)) {
            if Definition::of(section)?.source_table().is_some() {
                let problem = "it cannot be rebuilt while its side table cannot be read, so its \
                               values stay; bring that table back, or correct `table`";
                return Err(blame(&section.name, problem));
            }
        }
        Ok(())
    }

    /// About how many bytes the columns of `sections` would take in the rows that `table` has now.
    pub async fn growth(&self, table: &Source, sections: &[String]) -> Result<u64> {
        growth::estimate(table, &self.schema, &self.sources, sections).await
    }

    /// Commits the schema, with the sections in `rebuilt` to be computed again. `config` is the
    /// table's config file, by which an erasure in a lookup's source finds this table.
    pub async fn apply(
        &self,
        table: &Table,
        keys: &Keys,
        config: &Path,
        rebuilt: &[String],
    ) -> Result<Vec<SchemaChange>> {
        self.check_sources(table)?;
        self.check_rebuild(rebuilt)?;
        for text in &self.filters {
            filter::store(table, keys, text).await?;
        }
        for source in self.sources.values() {
            Reader::new(table, config).register(&source.table).await?;
        }
        table.change_schema_rebuilding(&self.schema, rebuilt).await
    }
}

fn blame(section: &str, problem: &str) -> TableError {
    TableError::Invalid(format!("the derived section `{section}`: {problem}"))
}

fn check_names(config: &DeriveConfig, columns: &Schema) -> Result<()> {
    let count = config.section_names().count();
    if count > MAX_SECTIONS {
        return invalid(format!(
            "[derive] has {count} sections, and the limit is {MAX_SECTIONS}"
        ));
    }
    let mut seen = HashSet::new();
    for name in config.section_names() {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
            return invalid(format!(
                "{name:?} cannot name a derived section; use 1 to {MAX_NAME_BYTES} letters, digits \
                 and underscores"
            ));
        }
        // SQL would take `name.x` for a field of that column.
        let user = match columns.column_id(name) {
            Some(_) => "a column",
            None if !seen.insert(name) => "another section",
            None => continue,
        };
        let problem = format!("that name is in use by {user}; rename one of them");
        return Err(blame(name, &problem));
    }
    Ok(())
}

fn draft_lookup(config: &LookupConfig, context: &Context) -> Result<Draft, String> {
    if let Some(source) = context.sources.get(&config.name) {
        return Draft::lookup(config, &source.table);
    }
    let stored = context.stored.and_then(|it| it.section(&config.name));
    let draft = stored.and_then(|stored| Draft::unchanged_lookup(config, stored));
    draft.ok_or_else(|| {
        let path = config.table.display();
        format!("it cannot be checked without the table that {path} names")
    })
}

fn leak_warning(draft: &Draft) -> Option<String> {
    matches!(draft.definition.kind, Kind::Lookup { by_time: false, .. }).then(|| {
        format!(
            "the table that `{}` reads has no event_time, so rows that are backfilled get its \
             newest values, which can leak the future into training",
            draft.name
        )
    })
}

/// A block's values are computed whole, so no budget can bound them. Up to three blocks' are in
/// progress, beside the half of the budget that caches the state.
fn memory_warning(config: &DeriveConfig, schema: &Schema) -> Option<String> {
    let mut row_bytes = 0;
    for history in &config.history {
        for column in &schema.section(&history.name)?.columns {
            let is_wide = matches!(
                column.ty.value_type(),
                ValueType::Int64 | ValueType::UInt64 | ValueType::Float64 | ValueType::Timestamp
            );
            row_bytes += history.last as u64 * if is_wide { 8 } else { 4 };
        }
    }
    let block = row_bytes * MAX_BLOCK_ROWS as u64;
    (3 * block > config.memory.0).then(|| {
        format!(
            "the histories of a full block take {}, so a deriver can pass its memory of {} when \
             rows come in bulk; lower `last`, or raise `memory` under [derive] to {}",
            Size(block),
            config.memory,
            Size(7 * block)
        )
    })
}

/// A `where` tells which columns it reads only once it can be bound, so the order is found by trying.
fn bind_in_order(mut drafts: Vec<Draft>, context: &Context) -> Result<Schema> {
    let mut schema = context.columns.clone();
    schema.derived.clear();
    let time = time_column(context.event_time);
    let mut last_id = schema.columns.iter().map(|it| it.id.0).max().unwrap_or(0);
    while !drafts.is_empty() {
        let (before, mut failed) = (drafts.len(), Vec::new());
        for draft in drafts {
            match draft.bind(&schema, time) {
                Ok(mut section) => {
                    // The table assigns the real ids. These tell the columns apart until then.
                    for column in &mut section.columns {
                        last_id += 1;
                        column.id = ColumnId(last_id);
                    }
                    schema.derived.push(section);
                }
                Err(problem) => failed.push((draft, problem)),
            }
        }
        if failed.len() == before {
            return Err(root_cause(&failed));
        }
        drafts = failed.into_iter().map(|(draft, _)| draft).collect();
    }
    schema.validate(context.event_time)?;
    Ok(schema)
}

/// Follows what the failed sections wait for, to one that waits for none or to a cycle.
fn root_cause(failed: &[(Draft, String)]) -> TableError {
    let mut path = vec![0];
    loop {
        let (draft, problem) = &failed[path[path.len() - 1]];
        let is_read = |(other, _): &(Draft, _)| other.column_names().any(|it| draft.mentions(&it));
        let Some(next) = failed.iter().position(is_read) else {
            return blame(&draft.name, problem);
        };
        if let Some(start) = path.iter().position(|&at| at == next) {
            let cycle = path[start..].iter().chain([&next]);
            let names = Vec::from_iter(cycle.map(|&at| format!("`{}`", failed[at].0.name)));
            return TableError::Invalid(format!(
                "derived sections form a cycle: {}; a section cannot depend on its own columns",
                names.join(" reads ")
            ));
        }
        path.push(next);
    }
}
