"""`headrace.Producer` against real ingest nodes."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from table_contents import wait_for_ids, wait_for_rows

import headrace
from testbed.process import free_port, wait_for

CONFIG = {
    "table": {"name": "clicks", "commit_interval": "50ms"},
    "columns": {"id": "int64", "text": "string", "at": "timestamp", "tags": "list<string>"},
}


@pytest.fixture
def project(make_project):
    return make_project(CONFIG)


def test_every_kind_of_input_arrives_in_order(project):
    at = datetime(2026, 1, 31, 13, 0, 0, 5, timezone(timedelta(hours=1)))
    ids = np.array([5, 6])
    with headrace.Producer(project.start("ingest").url, id="web-1") as producer:
        producer.send({"id": np.int32(0), "at": at, "tags": np.array(["é\n"])})
        producer.send({"id": id} for id in (1, 2))
        producer.send([])
        producer.send(pa.table({"text": pa.array(["a"]).dictionary_encode(), "id": [3]}))
        producer.send(pl.DataFrame({"id": [4], "tags": [["x", "y"]]}))
        producer.send(pa.record_batch({"id": ids}))
        ids[:] = -1

    rows = wait_for_rows(project, 7, "id", "text", "at", "tags", "_producer")
    assert [row["id"] for row in rows] == list(range(7))
    assert (rows[0]["at"], rows[0]["tags"]) == (at.astimezone(UTC), ["é\n"])
    assert (rows[3]["text"], rows[4]["tags"]) == ("a", ["x", "y"])
    assert {row["_producer"] for row in rows} == {"web-1"}


def test_a_table_larger_than_a_request_is_split(project):
    count = 100_000
    frame = pl.DataFrame({"id": range(count)}).with_columns(
        tags=pl.concat_list(pl.col("id").cast(pl.String).str.zfill(800))
    )
    with headrace.Producer(project.start("ingest").url) as producer:
        with pytest.raises(ValueError, match="64 MiB"):
            producer.send(frame, sequence=0)
        producer.send(frame)
    assert wait_for_ids(project, count) == list(range(count))


def test_a_stable_id_repeats_only_what_it_numbers(project):
    url = project.start("ingest").url
    for _run in range(2):
        with headrace.Producer(url, id="nightly") as producer:
            producer.send([{"id": 0}], sequence=0)
            producer.send([{"id": 0}], sequence=0)
            producer.send([{"id": 1}])
    assert wait_for_ids(project, 3) == [0, 1, 1]


def test_rejects_are_reported_by_their_place(project):
    with headrace.Producer(project.start("ingest").url) as producer:
        for id in (0, 1, "two"):
            producer.send({"id": id})
        producer.send(pa.table({"id": [3.0, 4.5]}))
        with pytest.warns(match="2 rows were rejected.*row 2, column 'id'"):
            receipt = producer.flush()
        assert (receipt.accepted, [row.row for row in receipt.rejected]) == (3, [2, 4])
        assert producer.flush().rejected == []

        producer.send_outcomes({"id": 1})
        with pytest.raises(ValueError, match=r"1 rows were refused.*\[join\]"):
            producer.flush()
    counts = {"queued": 0, "accepted": 3, "rejected": 2, "refused": 1, "overflowed": 0}
    assert producer.stats() == {**counts, "retries": 0}


def test_a_row_that_cannot_be_encoded_costs_no_other(project):
    with (
        pytest.raises(TypeError, match=r"2 rows were left out.*row 1 .*type object"),
        headrace.Producer(project.start("ingest").url) as producer,
    ):
        producer.send([{"id": 0}, {"id": object()}, "no dict", {"id": 1}])
    assert wait_for_ids(project, 2) == [0, 1]


def test_failover_from_a_frozen_node_keeps_each_row_once(project):
    frozen, spare = (project.start("ingest", "--spool", spool) for spool in "ab")
    with headrace.Producer([frozen.url, spare.url]) as producer:
        producer.send({"id": 0})
        producer.flush()
        frozen.pause()
        producer.send({"id": 1})
    assert producer.stats()["retries"] == 1
    frozen.resume()
    assert frozen.stop() == spare.stop() == 0
    assert sorted(wait_for_ids(project, 2)) == [0, 1]


def test_rows_outlast_a_timeout_and_overflow_is_counted(project):
    port = free_port()
    producer = headrace.Producer(f"127.0.0.1:{port}", timeout=0.3, block=False, buffer_bytes=1000)
    queued = [id for id in range(50) if producer.send({"id": id})]
    assert 0 < len(queued) < 50
    with pytest.raises(TimeoutError, match=f"{len(queued)} are still queued.*{port}.*refused"):
        producer.flush()

    project.start("ingest", port=port)
    wait_for(lambda: producer.stats()["queued"] == 0, "the queue to empty")
    with pytest.warns(match=f"{50 - len(queued)} rows were dropped"):
        producer.close()
    assert wait_for_ids(project, len(queued)) == queued
    with pytest.raises(ValueError, match="closed"):
        producer.send({"id": 0})


def test_a_producer_that_is_never_closed_flushes_at_exit(project):
    url = project.start("ingest").url
    script = f"import headrace; p = headrace.Producer({url!r}); p.send({{'id': 7}})"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert wait_for_ids(project, 1) == [7]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_rather_than_hung():
    with headrace.Producer(f"127.0.0.1:{free_port()}") as producer:
        if (child := os.fork()) == 0:
            try:
                producer.send({"id": 0})
            except headrace.HeadraceError as error:
                os._exit(0 if "fork" in str(error) else 2)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
