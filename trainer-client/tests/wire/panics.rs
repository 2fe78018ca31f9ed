//! A worker that panics says that the fault is Headrace's, and goes on working.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::stream::BoxStream;
use headrace_proto::v1::FetchRequest;
use headrace_proto::{WIRE_VERSION, is_retryable};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tonic::{Code, Status};

use crate::rig::Rig;

/// Stands in for any bug in a split's path: once armed, it panics when a data file is read.
#[derive(Debug, Default)]
pub struct BuggyStore {
    inner: InMemory,
    pub is_armed: AtomicBool,
}

impl fmt::Display for BuggyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[tonic::async_trait]
impl ObjectStore for BuggyStore {
    async fn get_opts(&self, at: &Path, options: GetOptions) -> Result<GetResult> {
        if self.is_armed.load(Ordering::Relaxed) && at.extension() == Some("parquet") {
            panic!("the test's bug");
        }
        self.inner.get_opts(at, options).await
    }

    async fn put_opts(&self, at: &Path, bytes: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.inner.put_opts(at, bytes, how).await
    }

    async fn put_multipart_opts(
        &self,
        at: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(at, how).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

/// A caller of version 0 would retry INTERNAL until its timeout.
const CODES: [(u32, Code); 2] = [
    (WIRE_VERSION, Code::Internal),
    (0, Code::FailedPrecondition),
];

fn assert_reports_a_bug(status: &Status, code: Code) {
    assert_eq!(status.code(), code, "{status}");
    assert!(
        status.message().contains("report this as a bug"),
        "{status}"
    );
    assert!(!is_retryable(status));
}

#[tokio::test]
async fn a_fetch_that_panics_is_an_internal_error() {
    let store = Arc::new(BuggyStore::default());
    let rig = Rig::over(store.clone()).await;
    let (request, mut worker) = (
        rig.fetch_request(&rig.add_block().await),
        rig.worker_client(),
    );

    store.is_armed.store(true, Ordering::Relaxed);
    for (wire_version, code) in CODES {
        let request = FetchRequest {
            wire_version,
            ..request.clone()
        };
        assert_reports_a_bug(&worker.fetch(request).await.unwrap_err(), code);
    }

    store.is_armed.store(false, Ordering::Relaxed);
    let past_the_block = FetchRequest {
        probes: vec![u32::MAX],
        wire_version: WIRE_VERSION,
        ..request.clone()
    };
    let mistake = worker.fetch(past_the_block).await.unwrap_err();
    assert_eq!(mistake.code(), Code::FailedPrecondition, "{mistake}");
    worker.fetch(request).await.unwrap();
}

#[tokio::test]
async fn a_leased_split_that_panics_is_an_internal_error_in_the_plan() {
    let store = Arc::new(BuggyStore::default());
    let rig = Rig::over(store.clone()).await;
    rig.add_block().await;
    rig.start_roles();

    store.is_armed.store(true, Ordering::Relaxed);
    for (wire_version, code) in CODES {
        assert_reports_a_bug(&rig.plan(wire_version).await.unwrap_err(), code);
    }

    store.is_armed.store(false, Ordering::Relaxed);
    rig.plan(WIRE_VERSION).await.unwrap();
}
