//! What a folder or a prefix holds, found without opening a file.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use headrace_table::Timestamp;
use object_store::ObjectMeta;

use super::object::Bucket;
use super::side_files::{Kind, kind_of};

/// How many of the names that were passed over a note gives.
const NAMES_SHOWN: usize = 8;

#[derive(Debug, Default)]
pub(in crate::files) struct Listing {
    /// In the order of their paths, with `day_2` before `day_10`.
    pub files: Vec<Listed>,
    /// The paths of what is probably no data.
    pub passed_over: BTreeSet<String>,
    /// Folders and links that could not be looked into, each with the cause.
    pub unreadable: Vec<(PathBuf, String)>,
}

#[derive(Debug, Clone)]
pub(in crate::files) struct Listed {
    /// Within the data set.
    pub path: PathBuf,
    pub size: u64,
    pub modified: Timestamp,
    pub version: Version,
}

/// What changes whenever a file's content does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::files) enum Version {
    /// Unlike the time of modification, `changed` cannot be set back, as `cp -p` does.
    File {
        inode: u64,
        changed: Timestamp,
    },
    Object {
        e_tag: Option<String>,
    },
}

impl Listed {
    pub(super) fn of_file(path: PathBuf, metadata: &Metadata) -> Self {
        let time = |seconds: i64, nanos: i64| {
            Timestamp(
                seconds
                    .saturating_mul(1_000_000)
                    .saturating_add(nanos / 1_000),
            )
        };
        Self {
            path,
            size: metadata.len(),
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            version: Version::File {
                inode: metadata.ino(),
                changed: time(metadata.ctime(), metadata.ctime_nsec()),
            },
        }
    }

    pub(super) fn of_object(path: PathBuf, object: ObjectMeta) -> Self {
        let e_tag = object.e_tag;
        Self {
            path,
            size: object.size,
            modified: Timestamp(object.last_modified.timestamp_micros()),
            version: Version::Object { e_tag },
        }
    }
}

impl Listing {
    /// Blocks.
    pub(super) fn of_folder(root: &Path) -> io::Result<Self> {
        let mut listing = Self::default();
        listing.add_folder(root, Path::new(""), &root.canonicalize()?)?;
        Ok(listing.sorted())
    }

    fn add_folder(&mut self, folder: &Path, within: &Path, root: &Path) -> io::Result<()> {
        for entry in folder.read_dir()? {
            let entry = entry?;
            let name = entry.file_name();
            let (path, name) = (within.join(&name), name.to_string_lossy());
            if kind_of(&name, false) == Kind::Marker {
                continue;
            }
            // A cycle of links ends in the system's own error, after a few dozen levels.
            let metadata = entry.metadata().and_then(|own| match own.is_symlink() {
                true => entry.path().metadata(),
                false => Ok(own),
            });
            let is_folder = metadata.as_ref().is_ok_and(Metadata::is_dir);
            if !self.admits(&name, is_folder, || path.to_string_lossy().into()) {
                continue;
            }
            let added = match metadata {
                Ok(_) if is_folder && is_second_way_in(&entry.path(), root) => {
                    self.passed_over.insert(path.to_string_lossy().into());
                    continue;
                }
                Ok(_) if is_folder => self.add_folder(&entry.path(), &path, root),
                Ok(metadata) if metadata.is_file() => {
                    self.files.push(Listed::of_file(path, &metadata));
                    continue;
                }
                other => other.map(drop),
            };
            // Writers rename and delete as they go. Only a broken link is still there.
            let has_gone = |error: &io::Error| {
                error.kind() == ErrorKind::NotFound && !entry.path().is_symlink()
            };
            if let Some(error) = added.err().filter(|error| !has_gone(error)) {
                self.unreadable.push((path, error.to_string()));
            }
        }
        Ok(())
    }

    pub(super) async fn of_prefix(
        bucket: &Bucket,
        prefix: &object_store::path::Path,
    ) -> object_store::Result<Self> {
        let mut listing = Self::default();
        let mut objects = bucket.store.list(Some(prefix));
        while let Some(object) = objects.try_next().await? {
            let key = object.location.as_ref();
            let path = key.strip_prefix(prefix.as_ref()).unwrap_or(key);
            let path = path.trim_start_matches('/');
            // Consoles and Hadoop mark a folder with an empty object.
            if object.size > 0 && listing.admits_key(path) {
                let path = PathBuf::from(path);
                listing.files.push(Listed::of_object(path, object));
            }
        }
        Ok(listing.sorted())
    }

    fn admits_key(&mut self, path: &str) -> bool {
        let mut end = 0;
        path.split_inclusive('/').all(|name| {
            end += name.len();
            let so_far = || path[..end].trim_end_matches('/').into();
            self.admits(name.trim_end_matches('/'), name.ends_with('/'), so_far)
        })
    }

    fn admits(&mut self, name: &str, is_folder: bool, path: impl Fn() -> String) -> bool {
        let kind = kind_of(name, is_folder);
        if kind == Kind::Doubtful {
            self.passed_over.insert(path());
        }
        kind == Kind::Data
    }

    fn sorted(mut self) -> Self {
        (self.files).sort_by_cached_key(|file| natural_order(&file.path));
        self
    }
}

/// Whether `folder` is a link, such as `latest`, to a folder that is listed under its own name.
fn is_second_way_in(folder: &Path, root: &Path) -> bool {
    let is_data = |name: &OsStr| kind_of(&name.to_string_lossy(), true) == Kind::Data;
    let target = folder.is_symlink().then(|| folder.canonicalize().ok());
    let is_listed = |target: PathBuf| {
        target
            .strip_prefix(root)
            .is_ok_and(|it| it.iter().all(is_data))
    };
    target.flatten().is_some_and(is_listed)
}

/// Tells the user which of `paths` were not taken for data, if any.
pub(in crate::files) fn passed_over_note<'a>(
    paths: impl IntoIterator<Item = &'a String>,
) -> Option<String> {
    let mut paths = paths.into_iter();
    let mut shown = Vec::from_iter(paths.by_ref().take(NAMES_SHOWN).map(|it| format!("{it:?}")));
    if let more @ 1.. = paths.count() {
        shown.push(format!("and {more} more"));
    }
    (!shown.is_empty()).then(|| {
        format!(
            "passed over what is hidden, temporary, a link or not named like data: {}; to load such a \
             file, give its own path",
            shown.join(", ")
        )
    })
}

/// Sorts `day_2` before `day_10`, folder by folder, by padding each run of digits.
fn natural_order(path: &Path) -> Vec<u8> {
    let mut key = Vec::new();
    for name in path.iter().map(|name| name.as_encoded_bytes()) {
        for run in name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
            if run[0].is_ascii_digit() {
                key.resize(key.len() + 24usize.saturating_sub(run.len()), b'0');
            }
            key.extend_from_slice(run);
        }
        // The name itself decides between `01` and `1`.
        key.push(0);
        key.extend_from_slice(name);
        key.push(0);
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_sort_by_number_and_folder_by_folder() {
        let sorted = [
            "a/z", "a-b", "d=01/x", "d=1/a", "d=2/p9", "d=2/p10", "d=10/a",
        ];
        assert!(sorted.is_sorted_by_key(|path| natural_order(Path::new(path))));
    }
}
