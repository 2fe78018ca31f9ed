//! The table's columns that a flag names.

use headrace_table::{ColumnType, Schema};

use super::FileError;

/// Their places in `schema`. There must be one or more, and none may be a list.
pub(super) fn single_columns(
    flag: &str,
    names: &[String],
    schema: &Schema,
) -> Result<Vec<usize>, FileError> {
    let refuse = |problem: String| FileError::Input(format!("{flag}: {problem}"));
    let known = || schema.columns.iter().map(|column| column.name.as_str());
    let place = |name: &String| match known().position(|known| known == name) {
        Some(at) if matches!(schema.columns[at].ty, ColumnType::Single(_)) => Ok(at),
        Some(_) => Err(refuse(format!(
            "{name:?} is a list; name columns of single values"
        ))),
        None => {
            let near = headrace_settings::closest(name, known());
            let hint = near.map_or(String::new(), |near| format!("; did you mean {near:?}?"));
            Err(refuse(format!("[columns] has no {name:?}{hint}")))
        }
    };
    match names.is_empty() {
        true => Err(refuse("name at least one column".into())),
        false => names.iter().map(place).collect(),
    }
}
