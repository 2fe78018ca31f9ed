//! Headrace's Loader and Producer for Rust.
