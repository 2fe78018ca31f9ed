//! Finds out whether the store takes writes. If it does not, every node falls silent, and none of
//! them can say why.

use std::time::Duration;

use headrace_table::Table;
use parking_lot::Mutex;

use super::patience::patiently;

/// Beside the reports, so that it needs the access that they need.
const PATH: &str = "stages/probe";
const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Probe {
    error: Mutex<Option<String>>,
}

impl Probe {
    /// Writes only while `has_silent_node`.
    pub async fn run(&self, table: &Table, has_silent_node: impl Fn() -> bool) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let trial = async {
                table.put_side(PATH, vec![b' '; 4096].into()).await?;
                table.delete_side(PATH).await
            };
            let error = match has_silent_node() {
                true => patiently(trial).await.err(),
                false => None,
            };
            *self.error.lock() = error;
        }
    }

    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }
}
