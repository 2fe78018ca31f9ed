//! Drafts a config and a job from a sample file, for `headrace init --from`.
//!
//! Both work as they stand. The columns' types come from the sample's values; what each column is
//! for is a guess from its name and type, which the job says at its top.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use headrace_ingest::decode::Inferred;
use headrace_ingest::files::{Source, infer_columns};
use headrace_table::{ColumnType, Schema, ValueType};

use super::import::FormatArgs;

pub struct Draft {
    pub config: String,
    pub job: String,
    /// What the user should know of the draft.
    pub notes: Vec<String>,
}

type Columns = Vec<(String, ColumnType)>;

pub fn draft(sample: &Path, format: &FormatArgs) -> Result<Draft> {
    let source = Source::expand(&[sample.into()])?.remove(0);
    let inferred =
        infer_columns(&source, &format.read_options()).with_context(|| source.to_string())?;
    let Inferred {
        mut columns,
        mut left_out,
        names_made_up,
    } = inferred;
    columns.retain(|(name, ty)| {
        let refusal = Schema::from_columns([(name.clone(), *ty)])
            .validate(None)
            .err();
        left_out.extend(
            refusal
                .as_ref()
                .map(|error| (name.clone(), error.to_string())),
        );
        refusal.is_none()
    });
    let mut notes: Vec<_> = left_out
        .iter()
        .map(|(name, why)| format!("left out column {name:?}: {why}"))
        .collect();
    ensure!(
        !columns.is_empty(),
        "{source} has no column that a table can hold; give a sample with some rows\n{}",
        notes.join("\n")
    );
    Schema::from_columns(columns.clone())
        .validate(None)
        .with_context(|| source.to_string())?;
    if names_made_up && !name_as_criteo(&mut columns) {
        notes.push(
            "the sample has no header, so its columns are numbered; --columns names them".into(),
        );
    }
    let name = table_name(sample);
    Ok(Draft {
        config: config(&name, &columns),
        job: job(&name, &columns),
        notes,
    })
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

/// Criteo's click logs, the field's usual first test, have no header.
fn name_as_criteo(columns: &mut Columns) -> bool {
    let is = |wanted| move |(_, ty): &&(String, ColumnType)| *ty == ColumnType::Single(wanted);
    let fits = columns.len() == 40
        && columns[..14].iter().filter(is(ValueType::Int64)).count() >= 10
        && columns[14..].iter().filter(is(ValueType::String)).count() >= 20;
    if fits {
        let numbers = ["label".into()]
            .into_iter()
            .chain((1..=13).map(|n| format!("I{n}")));
        let ids = (1..=26).map(|n| (format!("C{n}"), ColumnType::Single(ValueType::String)));
        *columns = numbers
            .map(|name| (name, ColumnType::Single(ValueType::Int64)))
            .chain(ids)
            .collect();
    }
    fits
}

fn config(name: &str, columns: &Columns) -> String {
    let mut text = format!("[table]\nname = {}\n", toml_string(name));
    if let Some((time, _)) = columns
        .iter()
        .find(|(_, ty)| *ty == ColumnType::Single(ValueType::Timestamp))
    {
        text += &format!("event_time = {}\n", toml_string(time));
    }
    text += "\n[columns]\n";
    for (name, ty) in columns {
        let is_bare = name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        let key = if is_bare {
            name.clone()
        } else {
            toml_string(name)
        };
        text += &format!("{key} = \"{ty}\"\n");
    }
    text
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Label,
    Measure,
    Count,
    Id,
    IdList,
    Passthrough,
}

fn role(name: &str, ty: ColumnType) -> Role {
    const LABELS: [&str; 12] = [
        "label",
        "target",
        "y",
        "click",
        "clicked",
        "is_click",
        "conversion",
        "converted",
        "purchase",
        "purchased",
        "like",
        "rating",
    ];
    let lower = name.to_lowercase();
    let is_id = ["id", "ids", "session", "user", "item"]
        .iter()
        .any(|end| lower.ends_with(end));
    match ty {
        // The unnamed first column that pandas writes is a row number.
        _ if name == "column_1" => Role::Passthrough,
        ColumnType::Single(ValueType::Timestamp) => Role::Passthrough,
        ColumnType::Single(ValueType::String) => Role::Id,
        ColumnType::Single(_) if LABELS.contains(&lower.as_str()) => Role::Label,
        ColumnType::Single(ValueType::Bool | ValueType::Float32 | ValueType::Float64) => {
            Role::Measure
        }
        ColumnType::Single(value) if is_id || value == ValueType::UInt64 => Role::Id,
        ColumnType::Single(_) => Role::Count,
        ColumnType::List(
            ValueType::Int32 | ValueType::Int64 | ValueType::UInt64 | ValueType::String,
        ) => Role::IdList,
        ColumnType::List(_) => Role::Passthrough,
    }
}

fn job(name: &str, columns: &Columns) -> String {
    const HASH: &str = r#"{ op = "hash", buckets = 100003 }"#;
    let with_role = |wanted| {
        let chosen = columns
            .iter()
            .filter(|(name, ty)| role(name, *ty) == wanted);
        toml_list(
            &chosen
                .map(|(name, _)| toml_string(name))
                .collect::<Vec<_>>(),
        )
    };
    let mut text = format!(
        "# A first guess from the columns' names and types. Before training, check the labels, and\n\
         # remove any feature that is known only after the event.\n\
         name = {}\nbatch_size = 1024\n",
        toml_string(name)
    );
    if let Some(names) = with_role(Role::Passthrough) {
        text += &format!("passthrough = {names}\n");
    }
    if with_role(Role::Label).is_none() {
        text += "\n# [[labels]]\n# columns = [\"click\"]\n";
    }
    let groups = [
        ("labels", Role::Label, String::new()),
        ("dense", Role::Measure, String::new()),
        (
            "dense",
            Role::Count,
            "ops = [{ op = \"clamp\", min = 0 }, { op = \"log1p\" }]\n".into(),
        ),
        ("sparse", Role::Id, format!("ops = [{HASH}]\n")),
        (
            "sparse",
            Role::IdList,
            format!("ops = [{{ op = \"first\", n = 50 }}, {HASH}]\n"),
        ),
    ];
    for (group, role, ops) in groups {
        if let Some(names) = with_role(role) {
            text += &format!("\n[[{group}]]\ncolumns = {names}\n{ops}");
        }
    }
    text
}

/// JSON's escapes are TOML's too, which also wants DEL escaped.
fn toml_string(text: &str) -> String {
    serde_json::Value::from(text)
        .to_string()
        .replace('\u{7f}', "\\u007f")
}

/// On one line if it is short. `None` if it is empty.
fn toml_list(items: &[String]) -> Option<String> {
    let line = items.join(", ");
    match line.len() {
        0 => None,
        1..=80 => Some(format!("[{line}]")),
        _ => Some(format!("[\n    {},\n]", items.join(",\n    "))),
    }
}
