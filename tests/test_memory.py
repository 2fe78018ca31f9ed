"""Small inputs that stand for large ones take little memory, and so does merging.

The bounds are generous: a process that held what these inputs stand for would pass them by far.
"""

import gzip
import json
import os
import time
import uuid
from urllib.error import HTTPError

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kafka_topics import create_topic, produce
from table_contents import lines, read_table, read_tuples

import headrace
from testbed import oversized
from testbed.oversized import WIDE_ROWS, peak_mib, run_measured
from testbed.process import wait_for
from testbed.s3_proxy import S3Proxy

TABLE = {"name": "wide", "commit_interval": "50ms"}
WIDE = {"table": TABLE, "columns": oversized.WIDE_COLUMNS}
FILES = {"table": TABLE, "columns": oversized.FILE_COLUMNS}


def wait_for_commits(node, rows):
    def committed():
        node.check_running()
        return node.metric("headrace_compactor_rows_committed_total") == rows

    wait_for(committed, f"{rows} rows to be committed", timeout=180)


def test_absent_columns_take_no_memory_by_any_way_in(make_project):
    project = make_project(WIDE)
    node = project.start("ingest")
    idle, body = peak_mib(node.pid), oversized.narrow_rows()
    rows = oversized.post_at_once(node, body, 4)
    rows += oversized.post_at_once(node, gzip.compress(body), 1)
    with headrace.Producer(node.url) as producer:
        producer.send([{"id": 1}] * WIDE_ROWS)
        producer.send(pa.table({"id": np.ones(WIDE_ROWS, np.int64), "c7": pa.nulls(WIDE_ROWS)}))
    assert rows == 5 * WIDE_ROWS
    wait_for_commits(node, 7 * WIDE_ROWS)
    assert peak_mib(node.pid) - idle < 200

    table = read_table(project, ["id", "c7"])
    assert table["id"].unique().to_pylist() == [1]
    assert table["c7"].null_count == 7 * WIDE_ROWS


def test_scattered_values_keep_their_rows_through_shards_and_the_join(make_project, kafka_section):
    join = {"key": "id", "window": "1s", "shards": 3, "outcomes": {"click": {"type": "int32"}}}
    project = make_project({**WIDE, "join": join, "kafka": kafka_section})
    node, compactor = project.start("ingest"), project.start("compact")
    idle = [peak_mib(role.pid) for role in (node, compactor)]
    node.post("/v1/outcomes", lines([{"id": 499, "click": 1}]))
    assert node.post("/v1/events", oversized.scattered_rows())["accepted"] == WIDE_ROWS
    # With no key, these leave two shards empty.
    assert node.post("/v1/events", lines([{"c2": -1}] * 20))["accepted"] == 20
    wait_for_commits(compactor, WIDE_ROWS + 20)
    assert peak_mib(node.pid) - idle[0] < 150
    assert peak_mib(compactor.pid) - idle[1] < 200

    expected = [
        (id, id if id % 499 == 0 else None, id if id % 499 == 1 else None)
        for id in range(WIDE_ROWS)
    ]
    assert read_tuples(project, ["id", "c1", "c2"]) == expected + [(None, None, -1)] * 20


@pytest.mark.parametrize(
    ("columns", "record", "count"),
    [
        ({f"c{n}": "int64" for n in range(4_000)}, {"id": 1}, 10_000),
        ({f"seen.c{n}": "list<int64>" for n in range(100)}, {"id": 1, "seen": [{}] * 1_000}, 400),
    ],
    ids=["absent columns", "lists of objects"],
)
def test_small_records_of_a_topic_take_little_memory(
    make_project, kafka_section, columns, record, count
):
    brokers, topic = kafka_section["brokers"], f"theirs-{uuid.uuid4().hex}"
    create_topic(brokers, topic)
    # One time for all, so that they could be decoded together.
    now = int(time.time() * 1_000)
    produce(brokers, topic, [oversized.json_lines([record])] * count, timestamp=now)
    kafka = {**kafka_section, "sources": [{"topic": topic}]}
    project = make_project({"table": TABLE, "columns": {"id": "int64", **columns}, "kafka": kafka})
    compactor = project.start("compact")
    wait_for_commits(compactor, count)
    assert peak_mib(compactor.pid) < 300


def test_requests_that_outgrow_their_share_take_turns_and_are_kept_whole(make_project):
    project = make_project({**WIDE, "ingest": {"memory": "32MiB"}})
    node = project.start("ingest")
    full = dict.fromkeys(oversized.WIDE_COLUMNS, 1)
    body = oversized.json_lines(full if row % 12 == 0 else {"id": 1} for row in range(720))
    assert oversized.post_at_once(node, body, 8) == 8 * 720
    wait_for_commits(node, 8 * 720)
    assert read_table(project, ["c499"])["c499"].to_pylist() == [1, *[None] * 11] * 480


@pytest.mark.parametrize("route", ["events", "outcomes"])
def test_an_unknown_query_parameter_refuses_the_request(make_project, route):
    join = {"key": "id", "window": "1s", "outcomes": {"click": {"type": "int32"}}}
    node = make_project({**FILES, "join": join}).start("ingest")
    with pytest.raises(HTTPError) as refusal:
        node.post(f"/v1/{route}?table=hunter2", '{"id": 1}')
    message = json.load(refusal.value)["error"]
    assert refusal.value.code == 400
    assert 'unknown query parameter "table"' in message and "hunter2" not in message
    assert node.post(f"/v1/{route}?", '{"id": 1}')["accepted"] == 1
    assert node.metric("headrace_ingest_rows_accepted_total") == 1


def test_a_huge_list_is_refused_by_import_send_and_init(make_project):
    project, empty = make_project(FILES), make_project(init=False)
    node = project.start("ingest")
    path = project.write("list.parquet", oversized.one_list_of_nulls())
    assert path.stat().st_size < 10_000
    for result in [
        run_measured(project, "import", path),
        run_measured(project, "send", path, "--to", node.url),
        run_measured(empty, "init", "--from", typed_list(project)),
    ]:
        assert result.exit_code == 1 and result.peak_mib < 150
        assert 'column "items": row 501 takes' in result.stderr


def typed_list(project):
    """`init` leaves out a column of nulls without reading it."""
    content = oversized.one_long_list(30_000_000, data_page_version="2.0")
    return project.write("typed.parquet", content)


@pytest.mark.parametrize(
    ("make_file", "message"),
    [
        (oversized.one_huge_page, 'column "text": the pages that are read together'),
        (oversized.repeated_dictionary, 'column "text": the values grow more than'),
        (lambda: oversized.understated_page("brotli"), "more than it declares"),
        (lambda: oversized.understated_page("gzip"), "more than it declares"),
    ],
    ids=["page", "dictionary", "brotli", "gzip"],
)
def test_parquet_that_stands_for_far_more_than_it_holds_is_refused(
    make_project, make_file, message
):
    project = make_project(FILES)
    result = run_measured(project, "import", project.write("bomb.parquet", make_file()))
    assert message in result.stderr
    assert result.exit_code == 1 and result.peak_mib < 150
    assert read_table(project) is None


@pytest.mark.parametrize(
    ("make_file", "rows", "bad"),
    [
        (oversized.uneven_lists, 120_000, range(60_000, 60_300)),
        (oversized.shared_prefixes, 201_250, range(1_000, 1_250)),
    ],
    ids=["lists", "prefixes"],
)
def test_large_rows_among_small_ones_are_rejected_and_the_rest_arrive_once(
    make_project, make_file, rows, bad
):
    project = make_project(FILES)
    path = project.write("uneven.parquet", make_file())
    result = run_measured(project, "import", "--json", path)
    report = json.loads(result.stdout)
    assert (report["added"], report["rejected"]) == (rows - len(bad), len(bad))
    assert read_table(project, ["id"])["id"].to_pylist() == [
        id for id in range(rows) if id not in bad
    ]
    assert result.peak_mib < 512, "more than the default budget"
    assert len(list(project.folder.glob("table/data/*/*"))) < 30


@pytest.mark.parametrize("compression", ["none", "brotli", "gzip", "lz4"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_ordinary_pages_pass_the_checks(make_project, compression, version):
    dice = np.random.default_rng(0)
    items = [None if n == 20 else [None, *range(n)] for n in dice.integers(0, 21, 3_000)]
    text = [None if n == 0 else f"https://example.com/{n}" for n in dice.integers(0, 999, 3_000)]
    table = pa.table({"id": range(3_000), "items": items, "text": text})
    project = make_project(FILES)
    pq.write_table(
        table,
        project.folder / "ordinary.parquet",
        row_group_size=1_100,
        data_page_size=1_000,
        write_batch_size=150,
        data_page_version=version,
        compression=compression,
        use_dictionary=["id"],
        column_encoding={"text": "DELTA_BYTE_ARRAY"},
    )
    project.run("import", "ordinary.parquet")
    assert read_table(project, table.column_names).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("compression", ["brotli", "gzip"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_pages_of_nulls_and_of_noise_are_read(make_project, compression, version):
    """In version 2, the first have no values to compress and the second are left as they are."""
    noise = np.random.default_rng(0).integers(-(2**63), 2**63, 500)
    table = pa.table({"id": noise, "text": pa.nulls(500, pa.string())})
    project = make_project(FILES)
    options = {"compression": compression, "data_page_version": version, "use_dictionary": False}
    pq.write_table(table, project.folder / "edges.parquet", **options)
    project.run("import", "edges.parquet")
    assert read_table(project, table.column_names).to_pydict() == table.to_pydict()


def test_usual_pages_of_a_wide_file_are_read_however_well_they_compress(make_project):
    names = [f"c{n}" for n in range(280)]
    project = make_project({"table": TABLE, "columns": dict.fromkeys(names, "string")})
    table = pa.table(dict.fromkeys(names, pa.array(["x" * 1_000] * 1_000)))
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, project.folder / "wide.parquet", **options)
    project.run("import", "wide.parquet")
    assert read_table(project, ["c279"])["c279"].to_pylist() == ["x" * 1_000] * 1_000


def test_wide_nulls_do_not_reserve_a_full_batch(make_project):
    """65,536 of them, the most in a batch, would be 65 GB."""
    project = make_project(FILES)
    table = pa.table({"id": [1, 2, 3], "text": pa.nulls(3, pa.binary(1_000_000))})
    pq.write_table(table, project.folder / "nulls.parquet")
    project.run("import", "nulls.parquet")
    assert read_tuples(project, ["id", "text"]) == [(1, None), (2, None), (3, None)]


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_a_merge_takes_less_memory_than_the_file_that_it_writes(
    make_project, request, monkeypatch, store
):
    table, requests = dict(TABLE), []
    if store == "s3":
        minio = request.getfixturevalue("minio")
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        proxy = S3Proxy(minio.port, plan=lambda sent: requests.append(sent.path))
        request.addfinalizer(proxy.__exit__)
        for name, value in minio.env_through(proxy.url).items():
            monkeypatch.setenv(name, value)
        table["store"] = minio.new_store()
    sections = {"ingest": {"memory": "128MiB"}, "upkeep": {"file_size": "256MiB"}}
    project = make_project({**FILES, "table": table, **sections})
    idle = run_measured(project, "upkeep").peak_mib
    oversized.fill_with_noise(project, files=24, mib_each=4)

    result = run_measured(project, "upkeep", "--json")
    report = json.loads(result.stdout)
    assert (report["files_merged"], report["files_written"]) == (24, 1)
    assert result.peak_mib - idle < 24 * 4
    assert any("partNumber=" in path for path in requests) == (store == "s3")
    project.run("verify")
    assert read_table(project, ["id"])["id"].to_pylist() == list(range(24 * 64))
