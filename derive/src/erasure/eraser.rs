//! One erasure from start to end.

use std::path::Path;
use std::sync::Arc;

use headrace_table::{Erasure, Keys, Position, Result, Table, TableError};
use headrace_transform::Condition;

use super::cleanup::{Erased, OpenTable, Unreached};
use super::witness::before_erasure;
use crate::definition::Source;
use crate::patch::{invalid, positions};

pub struct Eraser {
    subject: Source,
    erasure: Erasure,
    open_reader: OpenTable,
}

impl Eraser {
    /// Chooses rows exactly as a job with this `filter` would. `progress` is told the number of rows
    /// in each block that is searched.
    pub fn new(
        table: &Table,
        keys: &Arc<Keys>,
        filter: &str,
        progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Self> {
        let schema = table.schema();
        let condition = Condition::parse_strictly(filter, &schema.to_arrow_with_system());
        let condition = condition.map_err(|problem| invalid(format!("--where: {problem}")))?;
        let names = condition.columns().iter();
        let columns = Vec::from_iter(names.filter_map(|name| schema.column_id(name)));
        let erasure = Erasure::new(schema, &columns, move |rows| {
            progress(rows.num_rows() as u64);
            let (chosen, positions) = (condition.holds(rows).map_err(invalid)?, positions(rows));
            Ok((chosen
                .set_indices()
                .map(|row| Position(positions[row] as u64)))
            .collect())
        });
        Ok(Self::of(table, keys, erasure))
    }

    /// Erases the rows that `erasure` chooses.
    pub fn of(table: &Table, keys: &Arc<Keys>, erasure: Erasure) -> Self {
        let subject = Source {
            table: table.clone(),
            keys: keys.clone(),
        };
        let for_ghosts = subject.clone();
        let erasure = erasure.before_each(move |file, holes| {
            let Source { table, keys } = for_ghosts.clone();
            async move { before_erasure(&table, &keys, &file, &holes).await }
        });
        Self {
            subject,
            erasure,
            open_reader: Arc::new(|config| {
                let config = config.to_owned();
                Box::pin(async move { Source::open(&config).await })
            }),
        }
    }

    /// Opens the tables that look this one up by `open_reader`, rather than from their config files.
    #[must_use]
    pub fn opening_readers_with(self, open_reader: OpenTable) -> Self {
        Self {
            open_reader,
            ..self
        }
    }

    /// Counts the rows that [`run`](Self::run) would erase, and the files that hold them.
    pub async fn count(&self) -> Result<(u64, usize)> {
        (self.erasure.count(&self.subject.table, &self.subject.keys)).await
    }

    /// It also finishes any earlier erasure that was interrupted. After an error, run it again.
    ///
    /// `config` is the table's config file. It is read only to find the source of a lookup whose
    /// key is itself derived.
    pub async fn run(&self, config: Option<&Path>) -> Result<Erased> {
        let (subject, table) = (&self.subject, &self.subject.table);
        let mut erased = Erased::default();
        (erased.rows, erased.files) = match self.erasure.run(table, &subject.keys).await {
            Err(TableError::LeftOut {
                rows_erased,
                files_rewritten,
                damage,
            }) => {
                erased.damage = damage;
                (rows_erased, files_rewritten)
            }
            outcome => outcome?,
        };
        if let Err(error) = erased.clean_own_table(subject, config).await {
            erased.unreached.push(Unreached {
                table: table.name().to_owned(),
                id: table.id(),
                config: None,
                error: error.to_string(),
            });
        }
        erased.clean_readers(subject, &self.open_reader).await?;
        Ok(erased)
    }
}
