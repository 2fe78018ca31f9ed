//! A *data set* is a folder or an `s3://` prefix whose files, its *parts*, hold rows of one kind.
//!
//! This module finds the parts and what their paths say. It reads none of them.

mod listing;
mod object;
mod part;
mod partition;
mod renames;
mod side_files;

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use headrace_table::s3;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use url::Url;

pub(super) use self::listing::{Listed, Listing, Version, passed_over_note};
pub(super) use self::object::Object;
use self::object::{Bucket, unreachable};
pub use self::part::Part;
pub(super) use self::part::{Header, History, Place, Trace, Writer};
pub use self::partition::Partition;
pub(super) use self::partition::PartitionColumns;
use self::partition::key_and_value;
pub(super) use self::renames::{Rename, Renames};
use super::FileError;

#[derive(Debug, Clone)]
pub struct DataSet {
    /// As the user wrote it.
    shown: String,
    root: Root,
    /// The name of its only part, if the user named a file.
    only: Option<PathBuf>,
    /// The `key=value` folders that the root's own path ends in. With them, a file has the same
    /// partition whether the user names the lake, one of its partitions, or the file.
    above: Vec<String>,
}

#[derive(Debug, Clone)]
enum Root {
    Folder { given: PathBuf, absolute: PathBuf },
    Prefix(Arc<Bucket>, Key),
}

impl DataSet {
    pub fn is_on_s3(location: &Path) -> bool {
        (location.as_os_str().as_encoded_bytes()).starts_with(s3::SCHEME.as_bytes())
    }

    /// `location` is a folder, a file, or an `s3://` prefix or object.
    pub async fn open(location: &Path) -> Result<Self, FileError> {
        let shown = location.to_string_lossy().into_owned();
        let Some(place) = shown.strip_prefix(s3::SCHEME) else {
            return Self::open_local(location);
        };
        let (bucket, key) = place.split_once('/').unwrap_or((place, ""));
        let bucket = Bucket::connect(bucket)?;
        let invalid = |error| FileError::Input(format!("{shown}: {error}"));
        let mut prefix = Key::parse(key).map_err(invalid)?;
        let mut only = None;
        if !key.is_empty() && !key.ends_with('/') {
            // Whatever makes this fail for a prefix will make its listing fail, with more to say.
            let object = bucket.store.head(&prefix).await;
            if object.is_ok_and(|object| object.size > 0) {
                let (folder, name) = key.rsplit_once('/').unwrap_or(("", key));
                (prefix, only) = (Key::parse(folder).map_err(invalid)?, Some(name.into()));
            }
        }
        Ok(Self {
            above: last_partition_folders(Path::new(prefix.as_ref())),
            root: Root::Prefix(bucket, prefix),
            shown,
            only,
        })
    }

    pub(super) fn open_local(location: &Path) -> Result<Self, FileError> {
        let shown = location.display().to_string();
        let unreadable = |error| {
            FileError::Input(match shown.contains("://") {
                true => format!("{shown}: of addresses, only s3://bucket/prefix can be read"),
                false => format!("{shown}: {error}; check the path"),
            })
        };
        let (given, only) = match location.metadata().map_err(unreadable)?.is_dir() {
            true => (location, None),
            false => (
                location.parent().unwrap_or(Path::new("")),
                location.file_name().map(PathBuf::from),
            ),
        };
        // Links are not followed: a partition's folder may be a link to one of another name.
        let mut absolute = std::path::absolute(Path::new(".").join(given)).map_err(unreadable)?;
        if absolute.components().any(|it| it == Component::ParentDir) {
            absolute = absolute.canonicalize().map_err(unreadable)?;
        }
        let given = given.into();
        Ok(Self {
            above: last_partition_folders(&absolute),
            root: Root::Folder { given, absolute },
            shown,
            only,
        })
    }

    /// Its folder or prefix, with a slash at the end.
    pub(super) fn url(&self) -> Url {
        match &self.root {
            Root::Folder { absolute, .. } => {
                let real = absolute.canonicalize().unwrap_or_else(|_| absolute.clone());
                Url::from_directory_path(real).expect("the path is absolute")
            }
            Root::Prefix(bucket, prefix) => {
                let url = Url::parse(&format!("{}{}/", s3::SCHEME, bucket.name));
                let mut url = url.expect("a bucket's name is plain");
                if let Ok(mut segments) = url.path_segments_mut() {
                    segments.pop_if_empty().extend(prefix.parts()).push("");
                }
                url
            }
        }
    }

    /// The name of its only part, if it is a single file.
    pub fn only(&self) -> Option<&Path> {
        self.only.as_deref()
    }

    /// The whole bucket, or `None` for a folder.
    pub(super) fn store(&self) -> Option<Arc<dyn ObjectStore>> {
        match &self.root {
            Root::Folder { .. } => None,
            Root::Prefix(bucket, _) => Some(bucket.store.clone()),
        }
    }

    /// Whether it has a folder of this name at its top.
    pub(super) async fn holds(&self, name: &str) -> Result<bool, FileError> {
        match &self.root {
            _ if self.only.is_some() => Ok(false),
            Root::Folder { absolute, .. } => Ok(absolute.join(name).is_dir()),
            Root::Prefix(bucket, prefix) => {
                let mut objects = bucket.store.list(Some(&below(prefix, name)?));
                let first = objects.try_next().await;
                Ok(first.map_err(|error| self.cannot_list(&error))?.is_some())
            }
        }
    }

    pub(super) async fn list(&self) -> Result<Listing, FileError> {
        let Root::Prefix(bucket, prefix) = &self.root else {
            let set = self.clone();
            let listing = tokio::task::spawn_blocking(move || set.list_local());
            return listing.await.expect("listing does not panic");
        };
        let Some(name) = &self.only else {
            let listing = Listing::of_prefix(bucket, prefix).await;
            return listing.map_err(|error| self.cannot_list(&error));
        };
        let key = below(prefix, &name.to_string_lossy())?;
        let object = bucket.store.head(&key).await;
        let object = object.map_err(|error| self.cannot_list(&error))?;
        Ok(Listing {
            files: vec![Listed::of_object(name.clone(), object)],
            ..Listing::default()
        })
    }

    /// Blocks.
    pub(super) fn list_local(&self) -> Result<Listing, FileError> {
        let Root::Folder { absolute, .. } = &self.root else {
            return Err(FileError::Input(format!("{self} is not on this machine")));
        };
        let listing = match &self.only {
            None => Listing::of_folder(absolute),
            Some(name) => absolute.join(name).metadata().map(|metadata| Listing {
                files: vec![Listed::of_file(name.clone(), &metadata)],
                ..Listing::default()
            }),
        };
        listing.map_err(|error| FileError::Unreachable(format!("{self}: {error}; check the path")))
    }

    fn cannot_list(&self, error: &object_store::Error) -> FileError {
        match error {
            object_store::Error::InvalidPath { source } => FileError::Unreachable(format!(
                "cannot list {self}: {source}; rename that object, or move it out of the prefix"
            )),
            _ => unreachable(&format!("list {self}"), error),
        }
    }

    /// Refuses a listing that has no file, or that is not whole.
    pub(super) fn check(&self, listing: &Listing) -> Result<(), FileError> {
        if let Some((path, cause)) = listing.unreadable.first() {
            let path = self.show(path);
            return Err(FileError::Input(format!("{path}: {cause}; check the path")));
        }
        let kind = self.store().map_or("folder", |_| "prefix");
        let note = passed_over_note(&listing.passed_over).map(|note| format!("; {note}"));
        match listing.files.is_empty() {
            false => Ok(()),
            true => Err(FileError::Input(format!(
                "{self}: the {kind} has no files{}",
                note.unwrap_or_default()
            ))),
        }
    }

    /// The whole path of something within it, for messages.
    pub(super) fn show(&self, path: &Path) -> String {
        match self.only {
            Some(_) => self.shown.clone(),
            None => Path::new(&self.shown).join(path).display().to_string(),
        }
    }

    /// The part at `path` within it, in the partition that its folders name.
    pub(super) fn part(&self, path: &Path, size: u64) -> Result<Part, FileError> {
        let text = path.to_string_lossy();
        let folders = text.rsplit_once('/').map_or("", |(folders, _)| folders);
        let above = self.above.iter().map(String::as_str);
        Ok(Part {
            place: match &self.root {
                Root::Folder { given, .. } => Place::File(given.join(path)),
                Root::Prefix(bucket, prefix) => Place::Object(Object {
                    bucket: bucket.clone(),
                    key: below(prefix, &text)?,
                    e_tag: None,
                }),
            },
            partition: Partition::of(above.chain(folders.split('/'))),
            path: text.into(),
            size,
            id: None,
            deleted_rows: Default::default(),
            renames: None,
            history: History::default(),
        })
    }

    pub(super) fn listed_part(&self, file: &Listed) -> Result<Part, FileError> {
        let mut part = self.part(&file.path, file.size)?;
        if let (Place::Object(object), Version::Object { e_tag }) = (&mut part.place, &file.version)
        {
            object.e_tag.clone_from(e_tag);
        }
        Ok(part)
    }
}

impl fmt::Display for DataSet {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.shown)
    }
}

/// `Key::from` would escape the `%` in a partition's name once more.
fn below(prefix: &Key, path: &str) -> Result<Key, FileError> {
    Key::parse(format!("{prefix}/{path}")).map_err(|error| FileError::Input(error.to_string()))
}

fn last_partition_folders(root: &Path) -> Vec<String> {
    let names = root.iter().rev().map(|name| name.to_string_lossy().into());
    let mut folders = Vec::from_iter(names.take_while(|it: &String| key_and_value(it).is_some()));
    folders.reverse();
    folders
}
