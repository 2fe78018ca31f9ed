//! What follows once the rows are gone: this table's derived columns and states, and then the same
//! in each table that looks this one up.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use headrace_settings::{parse_toml, read_text};
use headrace_table::{BlockId, Erasure, Result, Section, TableError, TableId};
use serde::{Deserialize, Serialize};

use super::copies::Origin;
use super::expired::repair_outliving_copies;
use super::ghosts::{Audience, Ghosts, delete_orphans};
use super::repair::repair;
use crate::definition::{Definition, DeriveConfig, Reader, Source};
use crate::patch::{Scan, invalid};
use crate::role::forget_erased;

/// Opens a table, given its config file.
pub type OpenTable = Arc<dyn Fn(&Path) -> BoxFuture<'static, Result<Source>> + Send + Sync>;

/// What an erasure did. It is complete only if `damage` and `unreached` are empty.
#[derive(Debug, Default)]
pub struct Erased {
    pub rows: u64,
    pub files: usize,
    /// Why each file that was passed over could not be read.
    pub damage: Vec<TableError>,
    pub repaired: Vec<Repaired>,
    /// How many derivers did not confirm in time, and so lost their states' keys.
    pub states_revoked: usize,
    pub unreached: Vec<Unreached>,
}

#[derive(Debug, Serialize)]
pub struct Repaired {
    pub table: String,
    pub section: String,
    pub rows: u64,
}

/// A table that may still hold values of the erased rows.
#[derive(Debug, Serialize)]
pub struct Unreached {
    pub table: String,
    pub id: TableId,
    /// `None` for the table that was erased from.
    pub config: Option<PathBuf>,
    pub error: String,
}

impl Unreached {
    fn of(reader: Reader, error: impl ToString) -> Self {
        Self {
            table: reader.name,
            id: reader.table,
            config: Some(reader.config),
            error: error.to_string(),
        }
    }
}

impl Erased {
    pub(super) async fn clean_own_table(
        &mut self,
        subject: &Source,
        config: Option<&Path>,
    ) -> Result<()> {
        let repaired = self.repair_sections(subject, config).await;
        if !subject.table.schema().derived.is_empty() {
            subject.table.purge().await?;
        }
        // Whatever became of the stored values, the states must lose the rows.
        self.states_revoked += forget_erased(&subject.table, None).await?;
        repaired
    }

    /// Deals with the ghosts of the table's own rows.
    async fn repair_sections(&mut self, subject: &Source, config: Option<&Path>) -> Result<()> {
        let table = &subject.table;
        delete_orphans(table).await?;
        for section in &table.schema().derived {
            let due = Audience::Section(section.id).due(table).await?;
            if due.is_empty() {
                continue;
            }
            let source = match Definition::of(section)?.source_table() {
                Some(_) => Some(open_source(section, config).await?),
                None => None,
            };
            let source = source.as_ref().map(|source| (source, Origin::Own));
            self.repair(subject, section, (subject, &due), source)
                .await?;
            for path in &due {
                table.delete_side(path).await?;
            }
        }
        Ok(())
    }

    /// The ghosts for readers stay until every reader is clean.
    pub(super) async fn clean_readers(&mut self, source: &Source, open: &OpenTable) -> Result<()> {
        let due = Audience::Readers.due(&source.table).await?;
        if due.is_empty() {
            return Ok(());
        }
        let unreached_before = self.unreached.len();
        for reader in Reader::list(&source.table).await? {
            if let Err(error) = self.clean_reader(&reader, open, source, &due).await {
                self.unreached.push(Unreached::of(reader, error));
            }
        }
        for path in due
            .iter()
            .filter(|_| self.unreached.len() == unreached_before)
        {
            source.table.delete_side(path).await?;
        }
        Ok(())
    }

    async fn clean_reader(
        &mut self,
        reader: &Reader,
        open: &OpenTable,
        source: &Source,
        due: &[String],
    ) -> Result<()> {
        let subject = open(&reader.config).await?;
        let table = &subject.table;
        if table.id() != reader.table {
            return Err(invalid("its config now names another table"));
        }
        // A deriver may have computed a fill from the source as it was.
        table.refuse_begun_fills().await?;
        for section in &table.schema().derived {
            if Definition::of(section)?.source_table() == Some(source.table.id()) {
                let origin = Some((source, Origin::Source));
                self.repair(&subject, section, (source, due), origin)
                    .await?;
            }
        }
        self.repair_sections(&subject, Some(&reader.config)).await?;
        if table.catch_up().await?.oldest_block > BlockId(0) {
            for (section, rows) in repair_outliving_copies(&subject, source, due).await? {
                self.note(&subject, &section, rows);
            }
            self.repair_sections(&subject, Some(&reader.config)).await?;
        }
        // An erasure of no rows drops the columns of removed lookups, and deletes old files.
        let nothing = Erasure::new(table.schema(), &[], |_| Ok(Vec::new()));
        nothing.run(table, &subject.keys).await?;
        self.states_revoked += forget_erased(table, Some(&source.table)).await?;
        Ok(())
    }

    /// Repairs `section` of `subject` for the ghosts at `paths` in the store of `owner`.
    async fn repair(
        &mut self,
        subject: &Source,
        section: &Section,
        (owner, mut paths): (&Source, &[String]),
        source: Option<(&Source, Origin)>,
    ) -> Result<()> {
        let (store, mut rows) = (
            Scan::new(&owner.table, &owner.keys, owner.table.schema()),
            0,
        );
        while !paths.is_empty() {
            let (ghosts, rest) = Ghosts::load(&store, paths).await?;
            let repaired = repair(subject, section.id, &ghosts, source).await;
            rows += repaired.map_err(|error| invalid(format!("`{}`: {error}", section.name)))?;
            paths = rest;
        }
        self.note(subject, &section.name, rows);
        Ok(())
    }

    fn note(&mut self, subject: &Source, section: &str, rows: u64) {
        self.repaired.extend((rows > 0).then(|| Repaired {
            table: subject.table.name().to_owned(),
            section: section.to_owned(),
            rows,
        }));
    }
}

/// The table that the lookup `section` reads. Only its own table's `config` says where that is.
async fn open_source(section: &Section, config: Option<&Path>) -> Result<Source> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(default)]
        derive: DeriveConfig,
    }
    let name = &section.name;
    let unknown = || {
        invalid(format!(
            "the config does not say which table `{name}` reads"
        ))
    };
    let config = config.ok_or_else(unknown)?;
    let origin = config.display().to_string();
    let parsed = read_text(config).and_then(|text| parse_toml::<Config>(&text, &origin));
    let mut derive = parsed.map_err(invalid)?.derive;
    derive.resolve(config.parent().unwrap_or(Path::new("")));
    let found = derive.source_configs().find(|(lookup, _)| lookup == name);
    Source::open(found.ok_or_else(unknown)?.1).await
}
