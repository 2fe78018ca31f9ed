//! What a Delta log says of a data file and of a commit. The names are those of Delta's protocol.

use std::collections::HashMap;

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use headrace_table::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub(super) type Version = u64;

type PartitionValues = HashMap<String, Option<String>>;

/// An `add` or a `remove` action, or a file of a snapshot.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DataFile {
    /// A URI, usually relative to the table's folder.
    pub path: String,
    /// Only a `remove` may lack it, and the partition's values.
    pub size: Option<u64>,
    #[serde(default)]
    pub modification_time: i64,
    /// False where rows are only moved, as by a compaction.
    #[serde(default)]
    pub data_change: bool,
    pub deletion_vector: Option<DeletionVectorDescriptor>,
    #[serde(default, rename = "stats", deserialize_with = "rows_in_stats")]
    stored_rows: Option<u64>,
    partition_values: Option<PartitionValues>,
    /// Where the kernel's scan of a snapshot has them.
    file_constant_values: Option<ConstantValues>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConstantValues {
    partition_values: Option<PartitionValues>,
}

impl DataFile {
    pub fn partition_values(&self) -> Option<&PartitionValues> {
        let scanned = || {
            self.file_constant_values
                .as_ref()?
                .partition_values
                .as_ref()
        };
        self.partition_values.as_ref().or_else(scanned)
    }

    /// How many rows it gives the table, if its writer said.
    pub fn rows(&self) -> Option<u64> {
        let deleted = (self.deletion_vector.as_ref()).map_or(0, |vector| vector.cardinality);
        self.stored_rows?.checked_sub(deleted.try_into().ok()?)
    }

    /// Sets it apart from the same file with other rows deleted.
    pub fn vector_name(&self) -> String {
        let name = |vector: &DeletionVectorDescriptor| {
            format!(
                "{}@{}",
                vector.path_or_inline_dv,
                vector.offset.unwrap_or(0)
            )
        };
        self.deletion_vector.as_ref().map(name).unwrap_or_default()
    }
}

fn rows_in_stats<'de, D: serde::Deserializer<'de>>(stats: D) -> Result<Option<u64>, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Stats {
        num_records: u64,
    }
    let rows = |json: String| serde_json::from_str::<Stats>(&json).ok();
    let stats = Option::<String>::deserialize(stats)?.and_then(rows);
    Ok(stats.map(|stats| stats.num_records))
}

/// One line of a commit.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Action {
    add: Option<DataFile>,
    remove: Option<DataFile>,
    meta_data: Option<IgnoredAny>,
    commit_info: Option<CommitInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CommitInfo {
    timestamp: i64,
    operation: String,
}

#[derive(Debug, Default)]
pub(super) struct Commit {
    pub version: Version,
    pub time: Timestamp,
    /// Such as `WRITE` or `MERGE`. Writers may leave it out, or call things what they like.
    pub operation: String,
    pub added: Vec<DataFile>,
    pub removed: Vec<DataFile>,
    pub changes_metadata: bool,
    /// By the writer's clock. Unlike `time`, it stays when the table is copied.
    written: i64,
}

impl Commit {
    pub fn new(version: Version, time: Timestamp, actions: Vec<Action>) -> Self {
        let mut commit = Self {
            version,
            time,
            ..Self::default()
        };
        for action in actions {
            commit.added.extend(action.add);
            commit.removed.extend(action.remove);
            commit.changes_metadata |= action.meta_data.is_some();
            if let Some(info) = action.commit_info {
                (commit.written, commit.operation) = (info.timestamp, info.operation);
            }
        }
        commit
    }

    /// The files that it added, other than to hold rows that it moved.
    pub fn data_added(&self) -> Vec<DataFile> {
        Vec::from_iter(self.added.iter().filter(|file| file.data_change).cloned())
    }

    pub fn data_removed(&self) -> Vec<DataFile> {
        Vec::from_iter(self.removed.iter().filter(|file| file.data_change).cloned())
    }

    /// Whether it did more than to append or to compact.
    pub fn is_change(&self) -> bool {
        self.removed.iter().any(|file| file.data_change) || self.operation == "RESTORE"
    }

    /// Whether, although it may write new files, it cannot have inserted a row.
    pub fn inserts_nothing(&self) -> bool {
        matches!(&*self.operation, "DELETE" | "UPDATE" | "RESTORE")
            || !self.added.iter().any(|file| file.data_change)
    }

    /// For messages.
    pub fn describe(&self) -> String {
        let operation = self.operation.replace(char::is_control, " ");
        match operation.as_str() {
            "" => format!("version {}", self.version),
            "WRITE" => format!("version {} (an overwrite)", self.version),
            _ => format!("version {} ({operation})", self.version),
        }
    }

    /// Differs between two commits that have the same number in copies of one table.
    pub fn digest(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.written.to_le_bytes());
        for file in self.added.iter().chain(&self.removed) {
            hasher.update(file.path.as_bytes()).update(&[0]);
        }
        hasher.finalize().into()
    }
}
