//! Encrypted Parquet files under a commit log.
