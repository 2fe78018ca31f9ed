//! Strict reading of config and job files.
