"""Sends rows to an ingest node, and reads a table back as a trainer would."""

import json

import pyarrow as pa

import headrace
from testbed.process import wait_for


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def send_ids(node, ids, **fields):
    reply = node.post("/v1/events", lines({"id": id, **fields} for id in ids))
    assert reply["rejected"] == []


def read_table(project, columns=("*",)):
    """The columns in position order, or None if the table has no rows."""
    job = {"name": "read-back", "batch_size": 65_536, "passthrough": list(columns)}
    with headrace.Loader(project.config, job) as loader:
        batches = [batch.passthrough for batch in loader]
    return pa.Table.from_batches(batches) if batches else None


def read_tuples(project, columns=("*",)):
    return [tuple(row.values()) for row in read_rows(project, *columns)]


def read_rows(project, *columns):
    table = read_table(project, columns)
    return [] if table is None else table.to_pylist()


def wait_for_rows(project, count, *columns):
    """All the table's rows, once it has at least `count`."""

    def arrived():
        rows = read_rows(project, *columns)
        return rows if len(rows) >= count else None

    return wait_for(arrived, f"{count} rows in the table")


def wait_for_ids(project, count):
    return [row["id"] for row in wait_for_rows(project, count, "id")]
