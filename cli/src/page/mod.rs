//! The status page.

pub fn routes() -> axum::Router {
    axum::Router::new()
}
