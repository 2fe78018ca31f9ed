"""A worker never answers for another table, even one with the same schema and job."""

import json

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, read, rows

import headrace


def test_a_warm_worker_refuses_another_tables_fetch(make_project):
    ours, theirs = make_project(CONFIG), make_project(CONFIG)
    NumberedTable(ours).add(16)
    other_rows = "\n".join(map(json.dumps, rows(range(100, 116))))
    theirs.run("import", theirs.write("rows.jsonl", other_rows))

    our_master = ours.start("master")
    our_worker = ours.start("worker", "--master", our_master.url)
    with headrace.Loader(our_master.url, JOB) as loader:
        assert read(loader) == list(range(16))

    their_master = theirs.start("master")
    theirs.start("worker", "--master", their_master.url, "--advertise", our_worker.url)
    with (
        headrace.Loader(their_master.url, JOB) as loader,
        pytest.raises(headrace.HeadraceError, match=r"another table.*--advertise"),
    ):
        next(loader)
