//! Opens a lookup's source, and keeps reading its log.

use std::sync::Arc;
use std::time::Duration;

use headrace_table::Table;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::error::{DeriveError, Result};
use super::followed::Followed;
use super::session::Shared;
use crate::definition::{Bound, Inputs, Reader, Source};

/// The sections in a lookup's lane wait this long once, before they go on without it.
const PATIENCE: Duration = Duration::from_secs(10);

/// Not open until it is first reached.
#[derive(Default)]
pub(super) struct SideTable(Option<(Arc<Followed>, AbortOnDropHandle<()>)>);

impl SideTable {
    /// The source with all of its commits so far, and what `lookup` reads of it.
    pub async fn reach(
        &mut self,
        shared: &Shared,
        lookup: &Bound,
    ) -> Result<(Arc<Followed>, Inputs)> {
        let reaching = async {
            let feed = match &self.0 {
                Some((feed, _)) => feed.clone(),
                None => self.open(shared, lookup).await?,
            };
            feed.catch_up().await?;
            let inputs = inputs(lookup, &feed.table)?;
            Ok((feed, inputs))
        };
        let silent = |_| DeriveError::SourceUnavailable("its store does not answer".into());
        timeout(PATIENCE, reaching).await.map_err(silent)?
    }

    async fn open(&mut self, shared: &Shared, lookup: &Bound) -> Result<Arc<Followed>> {
        let Source { table, keys } = (shared.options.open_source)(&lookup.section.name).await?;
        inputs(lookup, &table)?;
        // Whoever applied the section gave a path that `erase` is more likely to reach.
        let reader = Reader::new(&shared.table, &shared.options.config);
        if !reader.is_registered(&table).await? {
            reader.register(&table).await?;
        }
        let feed = Followed::new(table, keys, Some(reader));
        let watch = AbortOnDropHandle::new(tokio::spawn(feed.clone().watch()));
        self.0 = Some((feed.clone(), watch));
        Ok(feed)
    }
}

fn inputs(lookup: &Bound, source: &Table) -> Result<Inputs> {
    let inputs = lookup.source_inputs(source);
    inputs.map_err(|error| DeriveError::SourceChanged(error.to_string()))
}
