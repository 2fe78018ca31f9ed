//! The `derive` role.
