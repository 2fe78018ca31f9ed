//! What `check` warns of in a valid job, beyond what every loader does.

use anyhow::Result;
use headrace_formats::StringNotes;
use headrace_table::{BlockReader, Schema, Table};
use headrace_transform::{Job, Plan};

use crate::commands::scan::{self, Scan};
use crate::config::Config;

/// How much is read at each end of the table. Ids change their spelling when their producer changes.
const ROWS_READ: u64 = 8_192;
const SPANS_READ: usize = 16;

pub async fn of(job: &Job, config: &Config) -> Result<Vec<String>> {
    let table = config.open_table().await?;
    let schema = table.schema();
    let plan = Plan::bind(job, &schema.to_arrow_with_system())?;
    let mut warnings = Vec::new();
    if job.shuffle_seed.is_some() && !plan.layout().shared.is_empty() {
        warnings.push(
            "a shuffle scatters the rows of a request over many batches, so `shared` saves little; \
             remove `shuffle_seed`, or `shared`"
                .into(),
        );
    }
    warnings.extend(plan.advice());
    match altered_ids(&plan, &table, &schema, config).await {
        Ok(notes) => warnings.extend(notes.for_senders()),
        Err(cause) => warnings.push(format!("the table's ids were not looked at: {cause:#}")),
    }
    Ok(warnings)
}

/// Looks through the oldest and the newest strings that become ids.
async fn altered_ids(
    plan: &Plan,
    table: &Table,
    schema: &Schema,
    config: &Config,
) -> Result<StringNotes> {
    let mut notes = StringNotes::default();
    let names = plan.string_id_columns().into_iter();
    let columns = names
        .filter(|&name| name != "_producer")
        .chain(["_position"]);
    // Reading a derived column could mean waiting for it.
    let columns = columns.filter_map(|name| schema.column_id(name));
    let columns = Vec::from_iter(columns.filter(|&id| schema.section_of(id).is_none()));
    let all = scan::positions(table, None, None).await?;
    if columns.len() == 1 || all.is_empty() {
        return Ok(notes);
    }
    let reader = BlockReader::new(table.clone(), config.load_keys(table)?);
    let middle = all.end.min(all.start + ROWS_READ);
    let ends = [
        all.start..middle,
        middle.max(all.end.saturating_sub(ROWS_READ))..all.end,
    ];
    for positions in ends.into_iter().filter(|positions| !positions.is_empty()) {
        let mut scan = Scan::start(table, &reader, positions).await?;
        for _ in 0..SPANS_READ {
            let Some(rows) = scan.next(schema, &columns).await? else {
                break;
            };
            let stored = columns.iter().filter_map(|&id| schema.column(id));
            for (column, array) in stored.zip(rows.columns()) {
                let plain = arrow_cast::cast(array, &column.ty.to_arrow())?;
                notes.look_at_ids(&column.name, &plain);
            }
        }
    }
    Ok(notes)
}
