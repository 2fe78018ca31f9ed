//! The object store, with errors that name the path. A write is durable when it returns.

pub(crate) mod coalesce;
mod folder;
pub(crate) mod trace;
mod upload;

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode, PutPayload};

use self::coalesce::Request;
use self::trace::{Op, Traced};
pub(crate) use self::upload::Upload;
use crate::{DataFile, Environment, Result, TableError, s3};

/// For one block, on an object store.
const REQUESTS_AT_ONCE: usize = 32;
/// A read that takes this long has probably been lost, and a second try beats its timeout.
const SECOND_TRY_AFTER: Duration = Duration::from_secs(2);

impl Environment {
    pub(crate) async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let read = async { self.store.get(&Path::from(path)).await?.bytes().await };
        match Traced::begin(Op::Get, path).run(read, Bytes::len).await {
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
        let requests: Vec<_> = ranges.iter().cloned().map(Request::exactly).collect();
        self.read(path, size, &requests).await
    }

    /// As [`get_ranges`](Self::get_ranges), for ranges that have been coalesced.
    pub(crate) async fn read(
        &self,
        path: &str,
        size: u64,
        requests: &[Request],
    ) -> Result<Vec<Bytes>> {
        let reply = self.send(path, requests).await;
        self.check_reply(path, size, requests, reply).await
    }

    /// A stretch of a file that is being read from end to end. It may be long, so it is not hurried
    /// with a second try.
    pub(crate) async fn get_part(&self, file: &DataFile, range: Range<u64>) -> Result<Bytes> {
        let (location, request) = (Path::from(&*file.path), [Request::exactly(range.clone())]);
        let traced = Traced::begin(Op::Get, &file.path).at(range.start, 0);
        let reply = traced.run(self.store.get_range(&location, range), Bytes::len);
        let reply = reply.await.map(|bytes| vec![bytes]);
        let parts = self.check_reply(&file.path, file.bytes, &request, reply);
        Ok(parts.await?.remove(0))
    }

    /// Tells a file that is missing or cut short from a store that fails.
    async fn check_reply(
        &self,
        path: &str,
        size: u64,
        requests: &[Request],
        reply: Result<Vec<Bytes>, Error>,
    ) -> Result<Vec<Bytes>> {
        let wanted = requests.iter().map(Request::len);
        let cause = match reply {
            Ok(parts) if parts.iter().map(|part| part.len() as u64).eq(wanted) => return Ok(parts),
            Ok(_) => return Err(self.damaged(path, "it is cut short")),
            Err(Error::NotFound { .. }) => return Err(self.damaged(path, "it is missing")),
            Err(cause) => cause,
        };
        // Stores report a range past the end like any passing fault, but no retry would help.
        let location = Path::from(path);
        let head = Traced::begin(Op::Head, path).run(self.store.head(&location), |_| 0);
        match head.await {
            Ok(found) if found.size < size => Err(self.damaged(path, "it is cut short")),
            _ => Err(self.failure("read", path, cause)),
        }
    }

    async fn send(&self, path: &str, requests: &[Request]) -> Result<Vec<Bytes>, Error> {
        if self.bucket.is_none() && !trace::is_on() && !requests.is_empty() {
            // The same reads in the same order, but the file is opened once.
            let ranges: Vec<_> = requests.iter().map(|r| r.range.clone()).collect();
            // The store reads again after any failure here, and so words it as it does all others.
            if let Some(file) = self.folder.as_ref().map(|folder| folder.join(path)) {
                let ranges = ranges.clone();
                let read = tokio::task::spawn_blocking(move || folder::read_ranges(&file, &ranges));
                if let Ok(Ok(parts)) = read.await {
                    return Ok(parts);
                }
            }
            return self.store.get_ranges(&Path::from(path), &ranges).await;
        }
        let at_once = self.bucket.as_ref().map_or(1, |_| REQUESTS_AT_ONCE);
        let replies: Vec<_> = requests.iter().map(|r| self.send_one(path, r)).collect();
        stream::iter(replies).buffered(at_once).try_collect().await
    }

    async fn send_one(&self, path: &str, request: &Request) -> Result<Bytes, Error> {
        let location = Path::from(path);
        let attempt = || {
            let traced = Traced::begin(Op::Read, path).at(request.range.start, request.over_read);
            traced.run(
                self.store.get_range(&location, request.range.clone()),
                Bytes::len,
            )
        };
        let Some(bucket) = &self.bucket else {
            return attempt().await;
        };
        let second = async {
            tokio::time::sleep(SECOND_TRY_AFTER).await;
            let _turn = bucket.second_tries.acquire().await;
            attempt().await
        };
        tokio::select! { reply = attempt() => reply, reply = second => reply }
    }

    pub(crate) async fn put(&self, path: &str, payload: impl Into<PutPayload>) -> Result<()> {
        let (location, payload) = (Path::from(path), payload.into());
        let size = payload.content_length();
        let put = Traced::begin(Op::Put, path).run(self.store.put(&location, payload), |_| size);
        match put.await {
            Ok(_) => Ok(()),
            Err(cause) => Err(self.failure("write", path, cause)),
        }
    }

    /// Writes only if nothing is there, and says whether it did.
    pub(crate) async fn create(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let failure = |cause| self.failure("write", path, cause);
        if let Some(bucket) = &self.bucket
            && !bucket.has_exclusive_writes().await.map_err(failure)?
        {
            return Err(TableError::Invalid(format!(
                "{} ignores `If-None-Match`, so two writers could overwrite each other's commits; \
                 use a store that has conditional writes",
                bucket.url
            )));
        }
        let (location, size) = (Path::from(path), bytes.len());
        let create = async {
            if let Some(bucket) = &self.bucket {
                return bucket.create(&location, bytes, self.host.unique_id()).await;
            }
            let options = PutMode::Create.into();
            match self.store.put_opts(&location, bytes.into(), options).await {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        let create = Traced::begin(Op::Create, path).run(create, |_| size);
        create.await.map_err(failure)
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<()> {
        let location = Path::from(path);
        let delete = async {
            match &self.bucket {
                Some(bucket) => bucket.delete(&location).await,
                None => self.store.delete(&location).await,
            }
        };
        match Traced::begin(Op::Delete, path).run(delete, |_| 0).await {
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
        let paths = Traced::begin(Op::List, folder).run(paths, |_| 0);
        let mut paths: Vec<String> = (paths.await).map_err(|e| self.failure("list", folder, e))?;
        paths.sort_unstable();
        Ok(paths)
    }

    /// The folders directly under `folder`, sorted.
    pub(crate) async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let location = Path::from(folder);
        let listing = self.store.list_with_delimiter(Some(&location));
        let listing = Traced::begin(Op::List, folder).run(listing, |_| 0).await;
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
        match (&self.folder, &self.bucket) {
            (Some(folder), _) => folder.join(path).display().to_string(),
            (None, Some(bucket)) => format!("{}/{path}", bucket.url),
            (None, None) => path.into(),
        }
    }

    pub(crate) fn damaged(&self, path: &str, reason: impl ToString) -> TableError {
        TableError::damaged(self.locate(path), reason)
    }

    pub(crate) fn failure(&self, action: &'static str, path: &str, cause: Error) -> TableError {
        TableError::Store {
            action,
            path: self.locate(path),
            cause: Box::new(match self.bucket {
                Some(_) => s3::explain(&cause),
                None => cause,
            }),
        }
    }
}
