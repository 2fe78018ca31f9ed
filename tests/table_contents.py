"""Sends rows to an ingest node, and reads a table back as a trainer would."""

import json

import headrace
from testbed.process import wait_for


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def send_ids(node, ids, **fields):
    reply = node.post("/v1/events", lines({"id": id, **fields} for id in ids))
    assert reply["rejected"] == []


def read_rows(project, *columns):
    job = {"name": "contents", "batch_size": 65536, "passthrough": list(columns)}
    with headrace.Loader(str(project.config), job) as loader:
        return [row for batch in loader for row in batch.passthrough.to_pylist()]


def wait_for_rows(project, count, *columns):
    """All the table's rows, once it has at least `count`."""

    def arrived():
        rows = read_rows(project, *columns)
        return rows if len(rows) >= count else None

    return wait_for(arrived, f"{count} rows in the table")


def wait_for_ids(project, count):
    return [row["id"] for row in wait_for_rows(project, count, "id")]
