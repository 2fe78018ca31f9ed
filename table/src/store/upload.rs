//! Writes an object piece by piece. Nobody sees it until it is finished.

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload, WriteMultipart};

use crate::storage::trace::{Op, Traced};
use crate::{Environment, Result};

/// S3 refuses a smaller part, unless it is the last.
const SMALLEST_PART: u64 = 5 << 20;

pub(crate) struct Upload<'a> {
    env: &'a Environment,
    path: String,
    part_bytes: usize,
    bytes: usize,
    /// Pieces wait here until they outgrow a part, since a smaller object takes a single request.
    unsent: Vec<Bytes>,
    parts: Option<(WriteMultipart, Traced)>,
}

impl<'a> Upload<'a> {
    /// It holds up to two parts: one that is being sent, and one that is filling.
    pub fn new(env: &'a Environment, path: String, part_bytes: u64) -> Self {
        Self {
            env,
            path,
            part_bytes: part_bytes.max(SMALLEST_PART) as usize,
            bytes: 0,
            unsent: Vec::new(),
            parts: None,
        }
    }

    pub async fn write(&mut self, piece: Bytes) -> Result<()> {
        let failure = |cause| self.env.failure("write", &self.path, cause);
        self.bytes += piece.len();
        self.unsent.push(piece);
        if self.parts.is_none() && self.bytes > self.part_bytes {
            let (traced, location) = (Traced::begin(Op::Put, &self.path), Path::from(&*self.path));
            let upload = self.env.store.put_multipart(&location).await;
            let parts =
                WriteMultipart::new_with_chunk_size(upload.map_err(failure)?, self.part_bytes);
            self.parts = Some((parts, traced));
        }
        let Some((parts, _)) = &mut self.parts else {
            return Ok(());
        };
        (self.unsent.drain(..)).for_each(|piece| parts.put(piece));
        parts.wait_for_capacity(2).await.map_err(failure)
    }

    /// The object is durable when this returns.
    pub async fn finish(mut self) -> Result<()> {
        let Some((parts, traced)) = self.parts.take() else {
            let payload = PutPayload::from_iter(self.unsent.drain(..));
            return self.env.put(&self.path, payload).await;
        };
        match traced.run(parts.finish(), |_| self.bytes).await {
            Ok(_) => Ok(()),
            Err(cause) => Err(self.env.failure("write", &self.path, cause)),
        }
    }

    /// Deletes the parts so far, which S3 would otherwise keep.
    pub async fn abandon(mut self) {
        if let Some((parts, _)) = self.parts.take() {
            abort(parts, self.env.locate(&self.path)).await;
        }
    }
}

/// For work that is cancelled, as when the process stops.
impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some((parts, _)) = self.parts.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(abort(parts, self.env.locate(&self.path)));
        }
    }
}

async fn abort(parts: WriteMultipart, shown_as: String) {
    // S3's reply may quote credentials, so it is not logged.
    if parts.abort().await.is_err() {
        tracing::warn!(
            "cannot delete the parts of {shown_as}, which was left unfinished; on S3 that takes \
             s3:AbortMultipartUpload, or a lifecycle rule for incomplete uploads"
        );
    }
}
