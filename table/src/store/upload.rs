//! Writes an object piece by piece. Nobody sees it until it is finished.
//!
//! `object_store`'s `WriteMultipart` would do, but it hides why finishing failed.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, MultipartUpload, ObjectStoreExt, PutPayload};
use tokio::task::JoinSet;

use super::trace::{Op, Traced};
use crate::{Environment, Result, TableError};

/// S3 refuses a smaller part, unless it is the last.
const SMALLEST_PART: u64 = 5 << 20;

pub(crate) struct Upload<'a> {
    env: &'a Environment,
    path: String,
    part_bytes: usize,
    unsent: VecDeque<Bytes>,
    unsent_bytes: usize,
    /// `None` while the object is small enough for a single request.
    parts: Option<Parts>,
}

struct Parts {
    upload: Box<dyn MultipartUpload>,
    /// At most one.
    sending: JoinSet<Result<(), Error>>,
}

impl<'a> Upload<'a> {
    /// It holds up to two parts: one that is being sent, and one that is filling.
    pub fn new(env: &'a Environment, path: String, part_bytes: u64) -> Self {
        Self {
            env,
            path,
            part_bytes: part_bytes.max(SMALLEST_PART) as usize,
            unsent: VecDeque::new(),
            unsent_bytes: 0,
            parts: None,
        }
    }

    pub async fn write(&mut self, piece: Bytes) -> Result<()> {
        self.unsent_bytes += piece.len();
        self.unsent.push_back(piece);
        while self.unsent_bytes > self.part_bytes {
            let sent = self.send_part().await;
            sent.map_err(|cause| self.failure(cause))?;
        }
        Ok(())
    }

    /// The object is durable when this returns.
    pub async fn finish(&mut self) -> Result<()> {
        if self.parts.is_none() {
            let payload = self.take_part();
            return self.env.put(&self.path, payload).await;
        }
        let completed = self.complete().await;
        completed.map_err(|cause| self.failure(cause))
    }

    /// Deletes any parts of an object that was not finished, which S3 would otherwise keep.
    pub async fn abandon(mut self) {
        if let Some(parts) = self.parts.take() {
            parts.abort(self.env.clone(), self.path.clone()).await;
        }
    }

    /// All parts but the last have one size, as some stores require.
    fn take_part(&mut self) -> PutPayload {
        let (mut pieces, mut missing) = (Vec::new(), self.part_bytes.min(self.unsent_bytes));
        self.unsent_bytes -= missing;
        while missing > 0
            && let Some(first) = self.unsent.front_mut()
        {
            let piece = first.split_to(missing.min(first.len()));
            self.unsent.pop_front_if(|rest| rest.is_empty());
            missing -= piece.len();
            pieces.push(piece);
        }
        PutPayload::from_iter(pieces)
    }

    async fn send_part(&mut self) -> Result<(), Error> {
        let (payload, location) = (self.take_part(), Path::from(&*self.path));
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => none.insert(Parts {
                upload: self.env.store.put_multipart(&location).await?,
                sending: JoinSet::new(),
            }),
        };
        parts.wait().await?;
        let (traced, size) = (Traced::begin(Op::Put, &self.path), payload.content_length());
        let sending = traced.run(parts.upload.put_part(payload), move |_| size);
        parts.sending.spawn(sending);
        Ok(())
    }

    async fn complete(&mut self) -> Result<(), Error> {
        self.send_part().await?;
        if let Some(parts) = &mut self.parts {
            parts.wait().await?;
            parts.upload.complete().await?;
        }
        self.parts = None;
        Ok(())
    }

    /// In a folder, an erasure deletes the unfinished files of others, which may hold its rows.
    fn failure(&self, cause: Error) -> TableError {
        let first: &dyn std::error::Error = &cause;
        let mut causes = std::iter::successors(Some(first), |cause| cause.source());
        let io_error = causes.find_map(|cause| cause.downcast_ref::<io::Error>());
        let is_gone = io_error.is_some_and(|error| error.kind() == io::ErrorKind::NotFound);
        if is_gone && self.env.folder.is_some() && self.parts.is_some() {
            return TableError::Conflict("another process deleted the unfinished file".into());
        }
        self.env.failure("write", &self.path, cause)
    }
}

/// For work that is cancelled, as when the process stops.
impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some(parts) = self.parts.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(parts.abort(self.env.clone(), self.path.clone()));
        }
    }
}

impl Parts {
    async fn wait(&mut self) -> Result<(), Error> {
        self.sending.join_next().await.unwrap_or(Ok(Ok(())))?
    }

    async fn abort(mut self, env: Environment, path: String) {
        self.sending.shutdown().await;
        // In a folder, the sweep deletes what is left.
        if let Err(cause) = self.upload.abort().await
            && env.bucket.is_some()
        {
            let error = env.failure("delete the unfinished parts of", &path, cause);
            tracing::warn!("{error}; that takes s3:AbortMultipartUpload");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TableConfig;

    #[tokio::test]
    async fn an_unfinished_file_that_is_swept_away_is_a_conflict() {
        let (folder, mut config) = (tempfile::tempdir().unwrap(), TableConfig::new("clicks"));
        config.resolve(folder.path());
        let env = Environment::for_config(&config, true).unwrap();
        let mut upload = Upload::new(&env, "file".into(), 0);
        upload.write(vec![7; 6 << 20].into()).await.unwrap();
        std::fs::remove_file(config.store.join("file#1")).unwrap();
        let error = upload.finish().await.unwrap_err();
        assert!(matches!(error, TableError::Conflict(_)), "{error}");
    }
}
