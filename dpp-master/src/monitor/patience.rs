//! Limits how long the monitor waits for the store.

use std::time::Duration;

use headrace_table::TableError;

/// A store that takes longer than this to answer is taken to be failing.
pub const PATIENCE: Duration = Duration::from_secs(3);

pub async fn patiently<T>(read: impl Future<Output = Result<T, TableError>>) -> Result<T, String> {
    match tokio::time::timeout(PATIENCE, read).await {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err(format!("the store has not answered for {PATIENCE:?}")),
    }
}
