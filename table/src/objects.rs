//! Objects under an `s3://` prefix that is not a table, such as a model's checkpoints.
//!
//! They get a table's client, retries, exclusive writes and explained errors.

use futures::TryStreamExt;
use object_store::path::Path;

use crate::{Environment, Result, TableConfig};

pub struct Objects(Environment);

impl Objects {
    /// Sets up a client from the `AWS_*` variables. It sends no request.
    pub fn connect(url: &str) -> Result<Self> {
        let mut config = TableConfig::new("");
        config.store = url.into();
        Environment::for_config(&config, false).map(Self)
    }

    pub async fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(path).await?.map(Into::into))
    }

    pub async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.0.put(path, bytes).await
    }

    /// Writes only if nothing is there, and says whether it did.
    pub async fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        self.0.create(path, bytes.into()).await
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.0.delete(path).await
    }

    /// The paths under `folder` that sort after `after`, in any order.
    pub async fn list_after(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        let listing =
            (self.0.store).list_with_offset(Some(&Path::from(folder)), &Path::from(after));
        let paths = listing.map_ok(|object| object.location.into());
        let paths = paths.try_collect().await;
        paths.map_err(|cause| self.0.failure("list", folder, cause))
    }

    /// The folders directly under `folder`, sorted.
    pub async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        self.0.list_folders(folder).await
    }
}
