//! Side objects lie beside the log but are no part of it: rejects, artifacts, jobs' positions.
//! They are stored as given, so seal any that hold values.

use bytes::Bytes;

use crate::{Result, Table, TableError};

impl Table {
    pub async fn put_side(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.env().put(&side_path(path)?, bytes).await
    }

    /// Writes only if nothing is at `path`, and says whether it did.
    pub async fn create_side(&self, path: &str, bytes: Bytes) -> Result<bool> {
        self.env().create(&side_path(path)?, bytes).await
    }

    pub async fn get_side(&self, path: &str) -> Result<Option<Bytes>> {
        self.env().get(&side_path(path)?).await
    }

    /// The full paths of the side objects under the folder `prefix`, sorted.
    pub async fn list_side(&self, prefix: &str) -> Result<Vec<String>> {
        let folder = side_path(prefix.trim_end_matches('/'))?;
        let paths = self.env().list(&folder).await?;
        let inner = paths.iter().filter_map(|path| path.strip_prefix("side/"));
        Ok(inner.map(String::from).collect())
    }

    /// Deleting what is not there succeeds.
    pub async fn delete_side(&self, path: &str) -> Result<()> {
        self.env().delete(&side_path(path)?).await
    }
}

/// Allows only names that every store keeps as they are. Hash or hex-encode users' text.
fn side_path(path: &str) -> Result<String> {
    let plain = |part: &str| {
        !matches!(part, "" | "." | "..")
            && (part.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    if path.split('/').all(plain) {
        return Ok(format!("side/{path}"));
    }
    Err(TableError::Invalid(format!(
        "{path:?} cannot name a side object; use letters, digits, '-', '_' and '.' between slashes"
    )))
}
