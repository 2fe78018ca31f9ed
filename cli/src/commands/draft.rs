//! Drafts a config and a job from a sample, for `headrace init --from`.
//!
//! Both work as they stand. They hold no value of the sample: the evidence goes to the terminal.

mod criteo;
mod files;
mod role;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use headrace_formats::{DraftedColumn, ReadOptions};
use headrace_ingest::files::{Source, draft_columns};
use headrace_table::Schema;

use self::role::Role;
use super::text_table;

/// Past this many columns, the summary gives neighbours that are alike one line.
const COLUMNS_LISTED: usize = 100;
const NOTES_SHOWN: usize = 50;

pub struct Draft {
    name: String,
    columns: Vec<(DraftedColumn, Role)>,
    rows: u64,
    /// What the user should know of the draft.
    pub notes: Vec<String>,
}

pub async fn draft(sample: &Path, options: ReadOptions) -> Result<Draft> {
    let (sources, mut notes) = Source::list(&[sample.into()]).await?;
    let origin = match &sources[..] {
        [only] => only.to_string(),
        _ => sample.display().to_string(),
    };
    let drafting = tokio::task::spawn_blocking(move || draft_columns(&sources, &options));
    let mut found = drafting.await?.context(origin.clone())?;
    found.columns.retain(|column| {
        let schema = Schema::from_columns([(column.name.clone(), column.ty)]);
        let refusal = schema.validate(None).err();
        let reason = refusal.as_ref().map(ToString::to_string);
        (found.left_out).extend(reason.map(|reason| (column.name.clone(), reason)));
        refusal.is_none()
    });
    let left_out = found.left_out.iter();
    notes.extend(left_out.map(|(name, why)| format!("left out column {name:?}: {why}")));
    ensure!(
        !found.columns.is_empty(),
        "{origin} has no column that a table can hold; give a sample with some rows\n{}",
        notes.join("\n")
    );
    if found.names_made_up && !criteo::rename(&mut found.columns) {
        notes.push(
            "the sample has no header, so its columns are numbered, and nothing tells ids from \
             counts; --columns names them"
                .into(),
        );
    }
    notes.append(&mut found.notes);
    notes.extend(
        found
            .columns
            .iter()
            .filter_map(|column| column.note.clone()),
    );
    if notes.len() > NOTES_SHOWN {
        let more = notes.split_off(NOTES_SHOWN).len();
        notes.push(format!("there are {more} more notes like these"));
    }
    let roles = role::assign(&found.columns);
    Ok(Draft {
        name: table_name(sample),
        columns: found.columns.into_iter().zip(roles).collect(),
        rows: found.rows,
        notes,
    })
}

impl Draft {
    /// Each column's type and role, and what they rest on.
    pub fn summarise(&self, out: &mut impl Write) -> io::Result<()> {
        let is_wide = self.columns.len() > COLUMNS_LISTED;
        let runs = self.columns.chunk_by(|(a, role), (b, next_role)| {
            is_wide && (a.ty, role) == (b.ty, next_role) && a.note.is_none() && b.note.is_none()
        });
        let lines = runs.map(|run| {
            let (first, role) = &run[0];
            let name = match run.len() {
                1 => first.name.clone(),
                count => format!("{} and the next {}", first.name, count - 1),
            };
            vec![
                name,
                first.ty.to_string(),
                role.to_string(),
                first.evidence.clone(),
            ]
        });
        let (rows, plural) = (self.rows, if self.rows == 1 { "" } else { "s" });
        writeln!(
            out,
            "\nGuessed from {rows} row{plural}. Check these before you import:\n"
        )?;
        let lines = Vec::from_iter(lines);
        text_table::write(
            out,
            &["column", "type", "role", "evidence"],
            lines.into_iter(),
        )
    }
}

fn table_name(sample: &Path) -> String {
    let stem = sample.file_prefix().unwrap_or_default().to_string_lossy();
    let words: Vec<_> = stem
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .take(6)
        .collect();
    if words.is_empty() {
        "events".into()
    } else {
        words.join("_")
    }
}
