//! An import's patience with the table's store.

use std::time::Duration;

use headrace_retry::Policy;
use headrace_table::TableError;

/// How often to repeat a write after a failure of the store, or a conflict that changed nothing.
pub(super) const ATTEMPTS: usize = 6;
const STORE_RETRIES: Policy =
    Policy::doubling(Duration::from_millis(200), Duration::from_millis(3_200)).attempts(ATTEMPTS);

pub(super) async fn with_retries<T, F>(attempt: impl FnMut() -> F) -> Result<T, TableError>
where
    F: Future<Output = Result<T, TableError>>,
{
    STORE_RETRIES
        .retry(attempt)
        .when(TableError::is_retryable)
        .await
}
