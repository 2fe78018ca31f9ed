"""Each workload's job in other tools, tuned as their best users would, on plain Parquet files."""
