//! Objects on S3, for callers that block.

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::StreamExt;
use headrace_table::s3;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, ObjectStore};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::files::FileError;

/// A request must end within the client's timeout, even on a slow link that others share.
const REQUEST_BYTES: u64 = 4 << 20;
const REQUESTS_AT_ONCE: usize = 4;

#[derive(Debug, Clone)]
pub(in crate::files) struct Bucket {
    pub name: String,
    pub store: Arc<dyn ObjectStore>,
    runtime: Handle,
}

impl Bucket {
    pub(super) fn connect(name: &str) -> Result<Arc<Self>, FileError> {
        Ok(Arc::new(Self {
            name: name.into(),
            store: s3::open_bucket(name)?,
            runtime: Handle::current(),
        }))
    }
}

impl PartialEq for Bucket {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Bucket {}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::files) struct Object {
    pub bucket: Arc<Bucket>,
    pub key: Path,
    /// The version that was listed. Reading fails if the object is another by then.
    pub e_tag: Option<String>,
}

impl Object {
    /// Starts to fetch its first `length` bytes, a few requests ahead of the reader.
    pub fn download(&self, length: u64) -> Download {
        let (sender, pieces) = mpsc::channel(1);
        let object = self.clone();
        self.bucket.runtime.spawn(async move {
            let starts = futures::stream::iter((0..length).step_by(REQUEST_BYTES as usize));
            let requests = starts.map(|start| object.get(start, length.min(start + REQUEST_BYTES)));
            let mut replies = requests.buffered(REQUESTS_AT_ONCE);
            while let Some(reply) = replies.next().await
                && sender.send(reply).await.is_ok()
            {}
        });
        Download {
            pieces,
            piece: Bytes::new(),
            left: length,
        }
    }

    async fn get(&self, start: u64, end: u64) -> Result<Bytes, FileError> {
        let options = GetOptions {
            range: Some(GetRange::Bounded(start..end)),
            if_match: self.e_tag.clone(),
            ..GetOptions::default()
        };
        let reply = async {
            self.bucket
                .store
                .get_opts(&self.key, options)
                .await?
                .bytes()
                .await
        };
        reply.await.map_err(|error| match error {
            Error::NotFound { .. } | Error::Precondition { .. } => {
                FileError::Input("it was deleted or replaced after it was listed".into())
            }
            // This may be so for one object alone, which must not hold up the others.
            Error::PermissionDenied { .. } => FileError::Input(s3::explain_reading(&error)),
            _ => unreachable("read it", &error),
        })
    }
}

pub(super) fn unreachable(action: &str, error: &Error) -> FileError {
    FileError::Unreachable(format!("cannot {action}: {}", s3::explain_reading(error)))
}

impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}/{}", s3::SCHEME, self.bucket.name, self.key)
    }
}

/// An object's bytes. Its errors hold a [`FileError`].
pub(in crate::files) struct Download {
    pieces: mpsc::Receiver<Result<Bytes, FileError>>,
    piece: Bytes,
    left: u64,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() && self.left > 0 {
            let piece = futures::executor::block_on(self.pieces.recv());
            let cut_short = || FileError::Input("it is shorter than it was listed".into());
            self.piece = (piece.unwrap_or_else(|| Err(cut_short()))).map_err(io::Error::other)?;
            self.left = self.left.saturating_sub(self.piece.len() as u64);
        }
        let length = buffer.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
