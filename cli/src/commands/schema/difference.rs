//! How the config differs from the table, and whether that may be committed.

use anyhow::{Result, bail, ensure};
use headrace_derive::definition::{Proposal, Source};
use headrace_settings::Size;
use headrace_table::{Schema, SchemaChange, Table};

use crate::config::Config;

pub struct Difference {
    pub changes: Vec<SchemaChange>,
    pub warnings: Vec<String>,
    /// About how many bytes new sections will add to the rows that the table has.
    pub growth: u64,
    wanted: Schema,
    /// Without derived sections, no keys are needed.
    derived: Option<(Proposal, Source)>,
    rebuilt: Vec<String>,
}

impl Difference {
    /// The sections in `rebuild`, and those that read them, are to be computed again.
    pub async fn find(config: &Config, table: &Table, rebuild: &[String]) -> Result<Self> {
        check_event_time(table, config.table.event_time.as_deref())?;
        let stored = table.schema();
        if !config.has_sections() {
            let wanted = config.schema();
            wanted.validate(table.event_time_column())?;
            return Ok(Self {
                changes: stored.changes_to(&wanted)?,
                warnings: Vec::new(),
                growth: 0,
                wanted,
                derived: None,
                rebuilt: Vec::new(),
            });
        }
        let own = Source {
            table: table.clone(),
            keys: config.load_keys(table)?,
        };
        let sources = config.open_sources(Some(table)).await?;
        let proposal = config.propose(Some(table), &own.keys, &sources)?;
        proposal.check_sources(table)?;
        let mut changes = stored.changes_to(&proposal.schema)?;
        let mut rebuilt = proposal.with_readers(rebuild);
        rebuilt.retain(|name| stored.section(name).is_some());
        for section in rebuilt.iter().cloned() {
            let change = SchemaChange::Rebuild { section };
            changes.extend((!changes.contains(&change)).then_some(change));
        }
        let added = changes.iter().filter_map(|change| match change {
            SchemaChange::AddSection { section } => Some(section.clone()),
            _ => None,
        });
        let to_fill = Vec::from_iter(added.chain(rebuilt.iter().cloned()));
        Ok(Self {
            growth: proposal.growth(&own, &to_fill).await?,
            warnings: proposal.warnings.clone(),
            wanted: proposal.schema.clone(),
            derived: Some((proposal, own)),
            changes,
            rebuilt,
        })
    }

    /// Refuses what would change stored values unasked, or make retention expire rows.
    pub fn check(&self, config: &Config, table: &Table) -> Result<()> {
        let unasked = self.changes.iter().filter_map(|change| match change {
            SchemaChange::Rebuild { section } if !self.rebuilt.contains(section) => Some(section),
            _ => None,
        });
        let unasked = Vec::from_iter(unasked);
        if let Some(first) = unasked.first() {
            let all = self.rebuilt.iter().chain(unasked.iter().copied());
            let flags = String::from_iter(all.map(|name| format!(" --rebuild {name}")));
            bail!(
                "the definition of `{first}` has changed, or the type of a column that it reads, \
                 and so would its stored values; run `headrace derive{flags}` to compute it \
                 again, or put it back and give the new definition another name"
            );
        }
        let (size, growth) = (Size(table.usage().bytes), Size(self.growth));
        if let Some(limit) = config.upkeep.retain_size
            && growth.0 > 0
            && size.0.saturating_add(growth.0) > limit.0
        {
            bail!(
                "the derived columns would add up to about {growth} to the table's {size}, and \
                 pass retain_size = {limit}, so the oldest rows would expire; raise retain_size \
                 under [upkeep], or derive less"
            );
        }
        Ok(())
    }

    /// Returns what was changed.
    pub async fn apply(&self, config: &Config, table: &Table) -> Result<Vec<SchemaChange>> {
        self.check(config, table)?;
        Ok(match &self.derived {
            None => table.change_schema(&self.wanted).await?,
            Some((proposal, own)) => {
                (proposal.apply(table, &own.keys, &config.path, &self.rebuilt)).await?
            }
        })
    }
}

/// Blocks already record the range of that column, and jobs skip blocks by it.
fn check_event_time(table: &Table, configured: Option<&str>) -> Result<()> {
    let remedy = match table.event_time_column() {
        Some(column) => format!("set it back to {column:?}"),
        None => "remove it".into(),
    };
    ensure!(
        configured == table.event_time_column(),
        "event_time is fixed when a table is created; {remedy}"
    );
    Ok(())
}
