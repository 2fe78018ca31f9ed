//! Refuses to read a table's files without its log. They hold deleted rows, and others twice.

use std::path::Path;

use futures::TryStreamExt;
use object_store::path::Path as Key;

use super::log;
use crate::files::FileError;
use crate::files::data_set::{DataSet, Listing};

const HUDI_FOLDER: &str = ".hoodie";
const ICEBERG_FOLDER: &str = "metadata";

#[derive(Clone, Copy)]
enum Format {
    Delta,
    Hudi,
    Iceberg,
}

/// Refuses a `listing` of `set` that shows a table, at its top or further down.
pub(in crate::files) fn refuse_tables_within(
    set: &DataSet,
    listing: &Listing,
) -> Result<(), FileError> {
    let hidden = listing.passed_over.iter().map(Path::new);
    let hidden = hidden.filter_map(|path| match path.file_name()?.to_str()? {
        log::FOLDER => Some((Format::Delta, path.parent()?)),
        HUDI_FOLDER => Some((Format::Hudi, path.parent()?)),
        _ => None,
    });
    let iceberg = listing.files.iter().filter_map(|file| {
        let folder = file.path.parent()?;
        let is_metadata =
            folder.ends_with(ICEBERG_FOLDER) && is_iceberg_metadata(file.path.to_str()?);
        is_metadata.then_some((Format::Iceberg, folder.parent()?))
    });
    match hidden.chain(iceberg).next() {
        None => Ok(()),
        // It was made after this pass looked for one.
        Some((Format::Delta, root)) if root.as_os_str().is_empty() => Err(FileError::Unreachable(
            format!("{set}: it has just become a Delta table; try again"),
        )),
        Some((format, root)) => {
            let root = set.show(root);
            Err(refusal(format, root.trim_end_matches('/'), String::new()))
        }
    }
}

/// Refuses a folder or a Parquet file that lies in a table.
pub(in crate::files) async fn refuse_part_of_table(set: &DataSet) -> Result<(), FileError> {
    if (set.only()).is_some_and(|name| name.extension().is_none_or(|end| end != "parquet")) {
        return Ok(());
    }
    let url = set.url();
    let Ok(own) = Key::from_url_path(url.path()) else {
        return Ok(());
    };
    let names = Vec::from_iter(own.parts());
    for depth in (0..names.len() + usize::from(set.only().is_some())).rev() {
        let root = Key::from_iter(names[..depth].iter().cloned());
        let is_in_data = names.get(depth).is_some_and(|name| name.as_ref() == "data");
        if let Some(format) = format_at(set, &root, is_in_data).await {
            let root = format!(
                "{}/{root}",
                set.store()
                    .map_or("", |_| &url[..url::Position::BeforePath])
            );
            return Err(refusal(
                format,
                &root,
                format!("{set} is a part of a table. "),
            ));
        }
    }
    Ok(())
}

async fn format_at(set: &DataSet, root: &Key, may_be_iceberg: bool) -> Option<Format> {
    if has_file(set, root, log::FOLDER, |_| true).await {
        Some(Format::Delta)
    } else if has_file(set, root, HUDI_FOLDER, |_| true).await {
        Some(Format::Hudi)
    } else if may_be_iceberg && has_file(set, root, ICEBERG_FOLDER, is_iceberg_metadata).await {
        Some(Format::Iceberg)
    } else {
        None
    }
}

/// A folder that cannot be listed counts as empty: leave to read a prefix seldom covers those above it.
async fn has_file(set: &DataSet, root: &Key, folder: &str, is_wanted: fn(&str) -> bool) -> bool {
    let Some(store) = set.store() else {
        let folder = Path::new("/").join(root.as_ref()).join(folder);
        let mut entries = folder.read_dir().into_iter().flatten().flatten();
        return entries.any(|entry| is_wanted(&entry.file_name().to_string_lossy()));
    };
    let folder = Key::from_iter(root.parts().chain([folder.into()]));
    let mut objects = store.list(Some(&folder));
    while let Ok(Some(object)) = objects.try_next().await {
        if is_wanted(object.location.as_ref()) {
            return true;
        }
    }
    false
}

fn is_iceberg_metadata(path: &str) -> bool {
    path.trim_end_matches(".gz").ends_with(".metadata.json")
}

fn refusal(format: Format, root: &str, start: String) -> FileError {
    let unread = |name: &str| {
        format!(
            "{name} table, which Headrace cannot read, and whose files hold deleted and repeated \
             rows. Have Spark or Trino write its rows to a Delta table or to a folder of Parquet \
             files, and import that"
        )
    };
    let what = match format {
        Format::Delta => "a Delta table, whose files hold deleted and repeated rows. Give its own \
                          path, so that it is read through its log"
            .into(),
        Format::Hudi => unread("an Apache Hudi"),
        Format::Iceberg => unread("an Apache Iceberg"),
    };
    FileError::Input(format!("{start}{root} is {what}"))
}
