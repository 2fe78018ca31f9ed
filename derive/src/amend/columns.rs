//! Which columns an amendment may set.

use headrace_settings::closest;
use headrace_table::{Column, Result, Schema};

use crate::patch::invalid;

/// The producers' column called `name`, or why it cannot be set.
pub(super) fn settable<'a>(schema: &'a Schema, name: &str) -> Result<&'a Column> {
    let column = readable(schema, name)?;
    if let Some(section) = schema.section_of(column.id) {
        return Err(invalid(format!(
            "{name:?} is derived, so it cannot be set; amend the columns that it is computed \
             from, and run `headrace derive --rebuild {}`",
            section.name
        )));
    }
    match schema.columns.contains(column) {
        true => Ok(column),
        false => Err(invalid(format!(
            "{name:?} is a system column, so it cannot be set"
        ))),
    }
}

/// Any column called `name`.
pub(super) fn readable<'a>(schema: &'a Schema, name: &str) -> Result<&'a Column> {
    let column = schema.column_id(name).and_then(|id| schema.column(id));
    column.ok_or_else(|| {
        let names = schema.readable_columns().map(|column| column.name.as_str());
        let remedy = match closest(name, names) {
            Some(near) => format!("did you mean {near:?}?"),
            None => "add it to [columns], and run `headrace schema --apply`".into(),
        };
        invalid(format!("the table has no column {name:?}; {remedy}"))
    })
}
