//! What retiring a master key asks of the table, beyond rewriting its data files.

use std::collections::BTreeMap;

use crate::{Keys, Result, Table, TableError, Timestamp};

const RETIRED_FOLDER: &str = "retired-keys";

/// The folders of sealed side objects, with their purposes. Each object is tied to its own path.
pub(crate) const SEALED_SIDE: [(&str, &str); 8] = [
    ("artifacts", "artifact"),
    ("dedupe", "dedupe"),
    ("derive/filters", "derive-filter"),
    ("derive/ghosts", "ghosts"),
    ("derive/states", "derive-state"),
    ("jobs", "job"),
    ("lakes", "lake"),
    ("rejects", "rejects"),
];

impl Table {
    /// The paths of sealed side objects, such as rejects and stored jobs, by the id of the key that seals them.
    pub async fn sealed_side_objects(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut by_key = BTreeMap::<String, Vec<String>>::new();
        for (folder, _) in SEALED_SIDE {
            for path in self.list_side(folder).await? {
                let sealed = self.get_side(&path).await?;
                if let Some(key) = sealed.as_deref().and_then(Keys::sealed_by) {
                    by_key.entry(key).or_default().push(path);
                }
            }
        }
        Ok(by_key)
    }

    /// Seals one of [`sealed_side_objects`](Self::sealed_side_objects) again, with the current key.
    pub async fn reseal_side(&self, keys: &Keys, path: &str) -> Result<()> {
        let is_in = |folder| {
            path.strip_prefix(folder)
                .is_some_and(|rest| rest.starts_with('/'))
        };
        let known = SEALED_SIDE.iter().find(|(folder, _)| is_in(*folder));
        let (Some((_, purpose)), Some(sealed)) = (known, self.get_side(path).await?) else {
            return Ok(());
        };
        let plain = (keys.open(purpose, path.as_bytes(), &sealed))
            .map_err(|error| TableError::Keys(format!("{path}: {error}")))?;
        let resealed = keys.seal(purpose, path.as_bytes(), &plain);
        self.put_side(path, resealed.into()).await
    }

    /// From now on, a file that is already begun cannot be committed. Its writer makes it again,
    /// with whatever key it has by then.
    pub async fn refuse_begun_files(&self) -> Result<()> {
        self.check_clock().await;
        // While the cutoff is ahead of the clock, writers date their files at the cutoff itself.
        self.catch_up().await?;
        let just_past = Timestamp(self.state().cutoff.0 + 1);
        self.commit_cutoff(self.now().max(just_past)).await
    }

    /// Leaves word for any machine whose copy of the keys still seals with `id`.
    pub async fn record_retired_key(&self, id: &str) -> Result<()> {
        let path = format!("{RETIRED_FOLDER}/{id}");
        self.put_side(&path, "{\"format\":1}\n".into()).await
    }

    pub async fn retired_keys(&self) -> Result<Vec<String>> {
        let paths = self.list_side(RETIRED_FOLDER).await?;
        let ids = paths.iter().filter_map(|path| path.rsplit('/').next());
        Ok(ids.map(String::from).collect())
    }
}
