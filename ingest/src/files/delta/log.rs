//! Reads a Delta table's log through `delta_kernel`. No row of the table passes through the kernel.

use std::ops::RangeInclusive;
use std::sync::Arc;

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::arrow::json::ArrayWriter;
use delta_kernel::commit_range::{CommitRange, DeltaAction};
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::snapshot::SnapshotRef;
use delta_kernel::{Engine, EngineData, KernelError, KernelResult, Snapshot};
use delta_kernel_default_engine::DefaultEngineBuilder;
use headrace_table::{Timestamp, s3};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use percent_encoding::percent_decode_str;
use roaring::RoaringTreemap;
use serde::de::DeserializeOwned;
use url::Url;

use super::actions::{Commit, DataFile, Version};
use crate::files::FileError;
use crate::files::data_set::DataSet;

pub(super) const FOLDER: &str = "_delta_log";

#[derive(Clone)]
pub(super) struct Log {
    pub set: DataSet,
    root: Url,
    store: Arc<dyn ObjectStore>,
    engine: Arc<dyn Engine>,
}

impl Log {
    pub fn new(set: &DataSet) -> Self {
        let store = (set.store()).unwrap_or_else(|| Arc::new(LocalFileSystem::new()));
        Self {
            engine: Arc::new(DefaultEngineBuilder::new(store.clone()).build()),
            root: set.url(),
            set: set.clone(),
            store,
        }
    }

    /// `None` if the log has no commit yet.
    pub async fn latest(&self) -> Result<Option<SnapshotRef>, FileError> {
        self.ask(
            |engine, root| match Snapshot::builder_for(root).build(&*engine) {
                Err(error) if matches!(error.without_backtrace(), KernelError::EmptyLog) => {
                    Ok(None)
                }
                outcome => outcome.map(Some),
            },
        )
        .await
    }

    /// `None` if the log has been cleaned up that far.
    pub async fn snapshot_at(&self, version: Version) -> Result<Option<SnapshotRef>, FileError> {
        self.ask(move |engine, root| {
            unless_cleaned(
                Snapshot::builder_for(root)
                    .at_version(version)
                    .build(&*engine),
            )
        })
        .await
    }

    /// In the order in which they were written.
    pub async fn files(&self, snapshot: &SnapshotRef) -> Result<Vec<DataFile>, FileError> {
        let scan = snapshot.clone().scan_builder().without_row_transforms();
        self.ask(|engine, _| {
            let mut files: Vec<DataFile> = Vec::new();
            for scanned in scan.build()?.scan_metadata(&*engine)? {
                files.extend(parse(scanned?.scan_files.apply_selection_vector()?)?);
            }
            files.sort_by(|a, b| {
                (a.modification_time, &a.path).cmp(&(b.modification_time, &b.path))
            });
            Ok(files)
        })
        .await
    }

    /// Those of `versions` that the log still has, which are the last ones.
    pub async fn commits(
        &self,
        versions: RangeInclusive<Version>,
    ) -> Result<Vec<Commit>, FileError> {
        use DeltaAction::{Add, CommitInfo, Metadata, Remove};
        self.ask(move |engine, root| {
            let from = |first| {
                let range = CommitRange::builder_for(root, first).with_end_version(*versions.end());
                range.build(&*engine)
            };
            let mut range = from(*versions.start());
            if let Err(error) = &range
                && let &KernelError::StartVersionNotFound { earliest, .. } =
                    error.without_backtrace()
                && versions.contains(&earliest)
            {
                range = from(earliest);
            }
            let Some(range) = unless_cleaned(range)? else {
                return Ok(Vec::new());
            };
            let mut commits = Vec::new();
            for commit in
                range.commits(engine.clone(), None, &[Add, Remove, Metadata, CommitInfo])?
            {
                let (commit, mut actions) = (commit?, Vec::new());
                for lines in commit.get_actions(&*engine)? {
                    actions.extend(parse(lines?)?);
                }
                let time = Timestamp(commit.timestamp().saturating_mul(1_000));
                commits.push(Commit::new(commit.version(), time, actions));
            }
            Ok(commits)
        })
        .await
    }

    pub async fn commit(&self, version: Version) -> Result<Option<Commit>, FileError> {
        Ok(self.commits(version..=version).await?.pop())
    }

    pub async fn deleted_rows(
        &self,
        vector: &DeletionVectorDescriptor,
    ) -> Result<RoaringTreemap, FileError> {
        let place = vector.absolute_path(&self.root);
        if let Some(place) = place.map_err(|error| self.explain(&error))? {
            self.path_within(place.as_str())?;
        }
        let vector = vector.clone();
        self.ask(move |engine, root| vector.read(engine.storage_handler(), root))
            .await
    }

    /// The path within the table's folder that a `uri` of the log names. Whoever can write to the
    /// table must not be able to make us read anything else.
    pub fn path_within(&self, uri: &str) -> Result<String, FileError> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let path = match Url::parse(uri) {
            Ok(url) if !url.cannot_be_a_base() => {
                let is_here = url.host_str() == self.root.host_str() && url.query().is_none();
                let (path, root) = (decode(url.path()), decode(self.root.path()));
                (path.strip_prefix(&root).filter(|_| is_here)).map(String::from)
            }
            _ => Some(decode(uri)),
        };
        let is_plain = |path: &String| path.split('/').all(|name| !matches!(name, "" | ".."));
        path.filter(is_plain).ok_or_else(|| {
            FileError::Input(format!(
                "{}: its log names a file outside its folder, as a shallow clone's does; import \
                 the table that it was cloned from, or a deep clone",
                self.set
            ))
        })
    }

    /// What the store says of the file at `path` within the table's folder, if there is one.
    pub async fn stat(&self, path: &str) -> Result<Option<ObjectMeta>, FileError> {
        let head = async {
            let root = Key::from_url_path(self.root.path())?;
            self.store
                .head(&Key::parse(format!("{root}/{path}"))?)
                .await
        };
        match head.await {
            Ok(found) => Ok(Some(found)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.explain(&error.into())),
        }
    }

    pub async fn stat_commit(&self, version: Version) -> Result<Option<ObjectMeta>, FileError> {
        self.stat(&format!("{FOLDER}/{version:020}.json")).await
    }

    /// The kernel's calls block.
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(Arc<dyn Engine>, &Url) -> KernelResult<T> + Send + 'static,
    ) -> Result<T, FileError> {
        let (engine, root) = (self.engine.clone(), self.root.clone());
        let answer = tokio::task::spawn_blocking(move || question(engine, &root)).await;
        let answer = answer.unwrap_or_else(|panic| Err(KernelError::generic(panic)));
        answer.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &KernelError) -> FileError {
        let failed = format!("{}: cannot read its Delta log", self.set);
        let error = error.without_backtrace();
        let mut causes =
            std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
        let of_store = match error {
            KernelError::ObjectStore(cause) => Some(cause),
            _ => causes.find_map(|cause| cause.downcast_ref::<object_store::Error>()),
        };
        match of_store {
            Some(cause) if self.set.store().is_some() => {
                FileError::Unreachable(format!("{failed}: {}", s3::explain_reading(cause)))
            }
            Some(cause) => FileError::Unreachable(format!("{failed}: {cause}")),
            None => FileError::Input(format!("{failed}: {error}")),
        }
    }
}

fn unless_cleaned<T>(outcome: KernelResult<T>) -> KernelResult<Option<T>> {
    use KernelError::{EmptyLog, MissingVersion, StartVersionNotFound};
    match outcome.as_ref().map_err(KernelError::without_backtrace) {
        Err(EmptyLog | MissingVersion(_) | StartVersionNotFound { .. }) => Ok(None),
        _ => outcome.map(Some),
    }
}

/// The kernel gives actions as Arrow rows, and keeps its own types for them private.
fn parse<T: DeserializeOwned>(rows: Box<dyn EngineData>) -> KernelResult<Vec<T>> {
    let mut writer = ArrayWriter::new(Vec::new());
    writer.write(&rows.try_into_record_batch()?)?;
    writer.finish()?;
    Ok(serde_json::from_slice(&writer.into_inner())?)
}
