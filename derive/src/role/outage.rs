//! Reports a deriver that cannot open its state. The usual report goes by that state's id.

use headrace_table::stages::{DeriverReport, Report};
use headrace_table::{Result, Table};

use super::error::DeriveError;
use super::session::Shared;

#[derive(Default)]
pub(super) struct Outage(Option<Report<DeriverReport>>);

impl Outage {
    pub async fn report(&mut self, shared: &Shared, error: &DeriveError) -> Result<()> {
        let (table, schema) = (&shared.table, shared.table.schema());
        let sections = shared.options.sections(&schema);
        let names = Vec::from_iter(sections.iter().map(|section| section.name.clone()));
        for name in &names {
            (shared.roster).set_fault(name, error.to_fault(name, table.now()));
        }
        let id = self.0.take().map(|report| report.id);
        let report = self.0.insert(Report {
            id: id.unwrap_or_else(|| format!("{:032x}", table.unique_id())),
            time: table.now(),
            key: shared.keys.current_id(),
            // All sections have the same cause.
            faults: Vec::from_iter(names.first().and_then(|name| shared.roster.fault(name))),
            details: DeriverReport {
                // It stands for no state, so no erasure need wait for it.
                revision: u64::MAX,
                sections: names.clone(),
                blocked: names,
                ..DeriverReport::default()
            },
            ..Report::default()
        });
        report.publish(table).await
    }

    pub async fn end(&mut self, table: &Table) -> Result<()> {
        if let Some(report) = &self.0 {
            report.withdraw(table).await?;
        }
        self.0 = None;
        Ok(())
    }
}
