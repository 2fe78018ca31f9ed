"""Reads a project's whole table back, for tests that compare it with what went in."""

import pyarrow as pa

import headrace


def read_table(project, columns=("*",)):
    """The columns in position order, or None if the table has no rows."""
    job = {"name": "read-back", "batch_size": 65_536, "passthrough": list(columns)}
    with headrace.Loader(project.config, job) as loader:
        batches = [batch.passthrough for batch in loader]
    return pa.Table.from_batches(batches) if batches else None


def read_rows(project, columns=("*",)):
    table = read_table(project, columns)
    return [] if table is None else list(zip(*table.to_pydict().values(), strict=True))
