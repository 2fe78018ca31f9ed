//! The config's derived sections, as the schema that they ask for.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result};
use headrace_derive::definition::{Context, Proposal, Source};
use headrace_table::{Keys, Table};

use super::Config;

/// The join holds every event back for its window, so no server can see one sooner. This is for
/// the commit and the fill that follow.
const DELAY_BEYOND_JOIN: Duration = Duration::from_secs(5);

/// Each lookup's source table, by the lookup's name.
pub type Sources = BTreeMap<String, Source>;

impl Config {
    pub fn has_sections(&self) -> bool {
        self.derive.section_names().next().is_some()
    }

    pub fn join_window(&self) -> Option<Duration> {
        self.join.as_ref().map(|join| join.window.0)
    }

    /// A lookup that `table` has already may lack its source, so that other changes need not wait.
    pub async fn open_sources(&self, table: Option<&Table>) -> Result<Sources> {
        let mut sources = Sources::new();
        for (name, path) in self.derive.source_configs() {
            let problem = || format!("the derived section `{name}` cannot read its side table");
            match Source::open(path).await {
                Ok(source) => _ = sources.insert(name.to_owned(), source),
                Err(error) if table.is_some_and(|it| it.schema().section(name).is_some()) => {
                    tracing::warn!("{}: {error}", problem());
                }
                Err(error) => return Err(error).context(problem()),
            }
        }
        Ok(sources)
    }

    /// The whole schema that the config asks of `table`, or of a new table.
    pub fn propose(
        &self,
        table: Option<&Table>,
        keys: &Keys,
        sources: &Sources,
    ) -> Result<Proposal> {
        let stored = table.map(Table::schema);
        let default_delay = self.join_window().map(|window| window + DELAY_BEYOND_JOIN);
        let context = Context {
            columns: &self.schema(),
            event_time: self.table.event_time.as_deref(),
            stored: stored.as_deref(),
            keys,
            default_delay: default_delay.unwrap_or_default(),
            sources,
        };
        Proposal::new(&self.derive, &context).context(self.path.display().to_string())
    }
}
