//! Criteo's click logs, the field's usual first test, have no header.

use headrace_formats::{DraftedColumn, Meaning};
use headrace_table::{ColumnType, ValueType};

/// Gives the columns their usual names, types and meanings, if they have the logs' shape.
pub fn rename(columns: &mut [DraftedColumn]) -> bool {
    let count = |columns: &[DraftedColumn], wanted| {
        let types = columns.iter().map(|column| column.ty);
        types.filter(|&ty| ty == ColumnType::Single(wanted)).count()
    };
    let of_files = columns.iter().take_while(|column| !column.is_partition);
    let fits = of_files.count() == 40
        && count(&columns[..14], ValueType::Int64) >= 10
        && count(&columns[14..40], ValueType::String) >= 20;
    if !fits {
        return false;
    }
    for (place, column) in columns[..40].iter_mut().enumerate() {
        let ty;
        (column.name, ty, column.meaning) = match place {
            0 => ("label".into(), ValueType::Int64, Meaning::Label),
            1..=13 => (format!("I{place}"), ValueType::Int64, Meaning::Count),
            _ => (format!("C{}", place - 13), ValueType::String, Meaning::Id),
        };
        column.ty = ColumnType::Single(ty);
        (column.evidence, column.note) = ("the layout of Criteo's logs".into(), None);
    }
    true
}
