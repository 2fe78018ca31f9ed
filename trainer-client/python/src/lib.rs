//! The native half of the headrace Python package.
