"""The table's files are standard Parquet to those with the key, and noise to those without."""

import datetime
import json
import re
import struct

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cryptography.exceptions import InvalidTag

import headrace
from headrace.errors import HeadraceError
from testbed.checkout import ROOT

ROWS = 3000
SECRET_ID = 0x1122334455667788
START = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)

# Each column's Arrow type and values, chosen to reach every encoding that the writer has.
COLUMNS = {
    "ts": ("timestamp", pa.timestamp("us", "UTC"), lambda i: START + datetime.timedelta(seconds=i)),
    "clicked": ("bool", pa.bool_(), lambda i: i % 3 == 0),
    "count": ("int32", pa.int32(), lambda i: i % 50 - 25),
    "user": ("int64", pa.int64(), lambda i: SECRET_ID + i * i),
    "item": ("uint64", pa.uint64(), lambda i: i * 0x9E3779B97F4A7C15 % 2**64),
    "price": ("float32", pa.float32(), lambda i: i / 4),
    "rating": ("float64", pa.float64(), lambda i: i % 10 / 2),
    "email": ("string", pa.string(), lambda i: f"secret-{i % 100}@example.com"),
    "history": ("list<int64>", pa.list_(pa.int64()), lambda i: [i, None, i * 7][: i % 4]),
    "tags": ("list<string>", pa.list_(pa.string()), lambda i: ["secret-tag", ""][: i % 3]),
}
CONFIG = {"table": {"name": "clicks"}, "columns": {name: c[0] for name, c in COLUMNS.items()}}


@pytest.fixture
def rows():
    return pa.table(
        {
            name: pa.array([None if i % 11 == 10 else value(i) for i in range(ROWS)], arrow_type)
            for name, (_, arrow_type, value) in COLUMNS.items()
        }
    )


@pytest.fixture
def project(make_project, rows, tmp_path):
    project = make_project(CONFIG)
    for name, part in [("first", rows[:2500]), ("second", rows[2500:])]:
        pq.write_table(part, tmp_path / f"{name}.parquet")
        project.run("import", tmp_path / f"{name}.parquet")
    return project


@pytest.fixture
def open_table():
    """The recipe in the manual, exactly as printed there."""
    recipe = re.search(r"```python\n(.*?)```", (ROOT / "docs/table.md").read_text(), re.DOTALL)
    names = {}
    exec(recipe[1], names)
    return names["open_table"]


def test_pyarrow_and_duckdb_read_every_value_with_the_key(project, rows, open_table):
    dataset = open_table(project.folder / "table", project.folder / "keys.toml")
    assert dataset.schema.names == [*COLUMNS, "_accept_time", "_producer"]
    assert dataset.to_table(columns=list(COLUMNS)).equals(rows)
    emails = duckdb.sql("select count(distinct email) from dataset").fetchall()
    assert emails == [(100,)]


def test_pyarrow_reads_what_upkeep_and_erasure_leave(project, rows, open_table, tmp_path):
    def read():
        dataset = open_table(project.folder / "table", project.folder / "keys.toml")
        return dataset.to_table(columns=list(COLUMNS))

    # A job's columns move to the front of the merged file.
    job = {"dense": [{"columns": ["rating"]}], "sparse": [{"columns": ["history"]}]}
    with headrace.Loader(project.config, job) as loader:
        next(iter(loader))
    project.run("upkeep", "--reorder", env={"HEADRACE__UPKEEP__KEEP_COMMITS": "1"})
    assert read().equals(rows)

    # The second block is left empty.
    project.run("erase", "--where", "_position < 10 OR _position >= 2500")
    project.run("upkeep", env={"HEADRACE__UPKEEP__KEEP_COMMITS": "1"})
    pq.write_table(rows[:7], tmp_path / "third.parquet")
    project.run("import", tmp_path / "third.parquet")
    assert read().equals(pa.concat_tables([rows[10:2500], rows[:7]]))


def test_pyarrow_reads_nothing_without_the_key(project, make_project, open_table):
    files = list(project.folder.glob("table/data/*/*.parquet"))
    assert len(files) == 2
    for file in files:
        with pytest.raises(OSError, match="encrypted"):
            pq.read_metadata(file)

    other_keys = make_project(CONFIG).folder / "keys.toml"
    with pytest.raises(ValueError, match="wrong key"):
        open_table(project.folder / "table", other_keys)

    # Another table's master key, under this one's name.
    ours = (project.folder / "keys.toml").read_text()
    theirs = other_keys.read_text()
    forged = project.write("forged.toml", ours.replace(ours.split('"')[-2], theirs.split('"')[-2]))
    with pytest.raises(InvalidTag):
        open_table(project.folder / "table", forged)


def test_a_wrong_key_is_a_clear_error(project, make_project, tmp_path):
    project.write("keys.toml", (make_project(CONFIG).folder / "keys.toml").read_bytes())
    message = r"wrong key: .*keys\.toml does not hold the keys of the table \"clicks\""

    result = project.run("import", tmp_path / "first.parquet", check=False)
    assert result.returncode != 0
    assert re.search(message, result.stderr)

    job = {"name": "job", "batch_size": 8, "dense": [{"columns": ["price"]}]}
    with (
        pytest.raises(HeadraceError, match=message),
        headrace.Loader(project.config, job) as loader,
    ):
        next(iter(loader))


def test_no_value_is_readable_in_any_stored_byte(project):
    server = project.serve()
    event = {"email": "secret-1@example.com", "user": SECRET_ID}
    headers = {"Headrace-Producer": "secret-producer", "Headrace-Sequence": "0"}
    reply = server.post("/v1/events", json.dumps([event, {"count": "secret-reject"}]), headers)
    assert (reply["accepted"], len(reply["rejected"])) == (1, 1)
    server.wait_for_rows(ROWS + 1)
    server.kill()

    stored = [p for p in project.folder.glob("*/**/*") if p.is_file()]
    assert {"data", "log", "side"} <= {part for path in stored for part in path.parts}
    secrets = [b"secret", b"example.com", struct.pack("<q", SECRET_ID), b"%d" % SECRET_ID]
    for path in stored:
        content = path.read_bytes()
        # A zstd frame in the clear would hide values from this search, but not from a reader.
        assert struct.pack("<I", 0xFD2FB528) not in content, path
        assert not [secret for secret in secrets if secret in content], path
