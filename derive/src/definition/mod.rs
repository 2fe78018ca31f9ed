//! The `[derive]` sections of `headrace.toml`.
