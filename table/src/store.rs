//! The object store, with errors that name the path. A write is durable when it returns.

use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode, PutPayload};

use crate::{Environment, Result, TableError};

impl Environment {
    pub(crate) async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let read = async { self.store.get(&Path::from(path)).await?.bytes().await };
        match read.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(self.failure("read", path, cause)),
        }
    }

    /// Reads parts of a file that the log says is there, with `size` bytes.
    pub(crate) async fn get_ranges(
        &self,
        path: &str,
        size: u64,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>> {
        let location = Path::from(path);
        let wanted = ranges.iter().map(|range| range.end - range.start);
        let cause = match self.store.get_ranges(&location, ranges).await {
            Ok(parts) if parts.iter().map(|part| part.len() as u64).eq(wanted) => return Ok(parts),
            Ok(_) => return Err(self.damaged(path, "it is cut short")),
            Err(Error::NotFound { .. }) => return Err(self.damaged(path, "it is missing")),
            Err(cause) => cause,
        };
        // Stores report a range past the end like any passing fault, but no retry would help.
        match self.store.head(&location).await {
            Ok(found) if found.size < size => Err(self.damaged(path, "it is cut short")),
            _ => Err(self.failure("read", path, cause)),
        }
    }

    pub(crate) async fn put(&self, path: &str, payload: impl Into<PutPayload>) -> Result<()> {
        match self.store.put(&Path::from(path), payload.into()).await {
            Ok(_) => Ok(()),
            Err(cause) => Err(self.failure("write", path, cause)),
        }
    }

    /// Writes only if nothing is there, and says whether it did.
    pub(crate) async fn create(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let (location, options) = (Path::from(path), PutMode::Create.into());
        match self.store.put_opts(&location, bytes.into(), options).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(self.failure("write", path, cause)),
        }
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<()> {
        match self.store.delete(&Path::from(path)).await {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(self.failure("delete", path, cause)),
        }
    }

    /// Every path under `folder`, at any depth, sorted.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.store.list(Some(&Path::from(folder)));
        let paths = listing
            .map_ok(|object| object.location.into())
            .try_collect();
        let mut paths: Vec<String> = (paths.await).map_err(|e| self.failure("list", folder, e))?;
        paths.sort_unstable();
        Ok(paths)
    }

    /// The folders directly under `folder`, sorted.
    pub(crate) async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let location = Path::from(folder);
        let listing = self.store.list_with_delimiter(Some(&location)).await;
        let listing = listing.map_err(|cause| self.failure("list", folder, cause))?;
        let mut folders: Vec<String> = listing
            .common_prefixes
            .into_iter()
            .map(Into::into)
            .collect();
        folders.sort_unstable();
        Ok(folders)
    }

    /// `path` as a user would find it.
    pub(crate) fn locate(&self, path: &str) -> String {
        match &self.folder {
            Some(folder) => folder.join(path).display().to_string(),
            None => path.into(),
        }
    }

    pub(crate) fn damaged(&self, path: &str, reason: impl ToString) -> TableError {
        TableError::damaged(self.locate(path), reason)
    }

    fn failure(&self, action: &'static str, path: &str, cause: Error) -> TableError {
        TableError::Store {
            action,
            path: self.locate(path),
            cause: Box::new(cause),
        }
    }
}
