"""The files that other tools write: each is read with the right values, or refused by name.

Spark and TensorFlow wrote the files in `samples/`.
"""

import bz2
import gzip
import io
import json
import lzma
import pickle
import random
import sqlite3
import struct
import tomllib
import uuid
import zipfile
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import fastavro
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from table_contents import read_table, read_tuples, wait_for_rows

import headrace

SAMPLES = Path(__file__).parent / "samples"
ID = uuid.UUID("cfcd2084-95d5-65ef-66e7-dff9f98764da")


def table_of(columns):
    return {"table": {"name": "t", "commit_interval": "20ms"}, "columns": columns}


def load(project, *contents, flags=(), check=True):
    """Imports each content as a file, and returns the summary."""
    paths = [project.write(f"part-{n}", content) for n, content in enumerate(contents)]
    result = project.run("import", "--json", "--again", *flags, *paths, check=check)
    return json.loads(result.stdout)


def written(write):
    sink = io.BytesIO()
    write(sink)
    return sink.getvalue()


def parquet(table):
    return written(lambda sink: pq.write_table(table, sink))


def feather(table, **options):
    return written(lambda sink: pyarrow.feather.write_feather(table, sink, **options))


def arrow_stream(table):
    def write(sink):
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)

    return written(write)


def avro(fields, rows, **options):
    fields = [{"name": name, "type": kind} for name, kind in fields.items()]
    schema = {"type": "record", "name": "Row", "fields": fields}
    return written(lambda sink: fastavro.writer(sink, schema, rows, **options))


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(tag, payload):
    return varint(tag << 3 | 2) + varint(len(payload)) + payload


def example(**features):
    def feature(values):
        if isinstance(values[0], bytes):
            return field(1, b"".join(field(1, value) for value in values))
        if isinstance(values[0], float):
            return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
        return field(3, field(1, b"".join(map(varint, values))))

    entries = (field(1, name.encode()) + field(2, feature(v)) for name, v in features.items())
    return field(1, b"".join(field(1, entry) for entry in entries))


def tfrecord(*records):
    def checked(data):
        crc = 0xFFFFFFFF
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        crc ^= 0xFFFFFFFF
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    return b"".join(checked(struct.pack("<Q", len(r))) + checked(r) for r in records)


MAP_COLUMNS = {"w.key": "list<string>", "w.value": "list<float32>", "w.a": "float64"}
DICTS = [{"z": 0.5, "a": 1.0}, {}, None, {"b": 2.0}]
MAPS = pa.table({"w": pa.array(DICTS, pa.map_(pa.string(), pa.float64()))})
MAP_ROWS = [(["z", "a"], [0.5, 1.0], 1.0), ([], [], None), (None, None, None), (["b"], [2.0], None)]


def test_a_map_is_read_alike_from_every_format(make_project):
    entries = [d if d is None else [{"key": k, "value": v} for k, v in d.items()] for d in DICTS]
    as_lines = lambda rows: "".join(json.dumps(row) + "\n" for row in rows)  # noqa: E731
    forms = [
        parquet(MAPS),
        parquet(pa.table({"w": DICTS})),
        parquet(pa.table({"w": entries})),
        feather(MAPS, chunksize=3),
        arrow_stream(MAPS),
        avro({"w": ["null", {"type": "map", "values": "double"}]}, [{"w": d} for d in DICTS]),
        as_lines({"w": d} for d in DICTS),
        as_lines({"w": d} for d in entries),
        as_lines(MAPS.to_pylist()),
    ]
    project = make_project(table_of(MAP_COLUMNS))
    summary = load(project, *forms)
    assert read_tuples(project) == MAP_ROWS * len(forms)
    assert [file["unknown_fields"] for file in summary["files"]] == [{}] * len(forms)


def test_a_producer_sends_maps_uuids_and_dates_as_a_file_has_them(make_project):
    project = make_project(table_of(MAP_COLUMNS | {"id": "string", "day": "string"}))
    table = MAPS.append_column("id", pa.array([ID.bytes] * 4, pa.uuid()))
    table = table.append_column("day", pa.array([date(2024, 1, 31)] * 4))
    with headrace.Producer(project.serve().url) as producer:
        producer.send(table)
        producer.send(table.to_pylist())
    rows = [tuple(row.values()) for row in wait_for_rows(project, 8, "*")]
    assert rows == [(*row, str(ID), "2024-01-31") for row in MAP_ROWS] * 2


def test_a_transform_reads_a_map_as_import_does(make_project):
    project = make_project(table_of(MAP_COLUMNS))
    load(project, parquet(MAPS))
    job = {
        "name": "maps",
        "batch_size": 4,
        "dense": [{"columns": ["w.a"]}],
        "sparse": [{"columns": ["w.key"], "ops": [{"op": "hash", "buckets": 1009}]}],
    }
    with headrace.Loader(project.config, job) as loader:
        trained = next(iter(loader))
        dense, ids = trained.dense.copy(), trained.values.tolist()
    assert dense[0, 0] == 1 and len(set(ids)) == 3
    transform = headrace.Transform(job, read_table(project).schema)
    for rows in [MAPS, {"w": DICTS}, [{"w": entries} for entries in DICTS]]:
        served = transform(rows)
        np.testing.assert_array_equal(served.dense, dense)
        assert served.values.tolist() == ids


def test_typed_values_bound_for_strings_get_their_usual_text(make_project, tmp_path):
    duckdb.sql(
        f"""COPY (SELECT '{ID}'::UUID AS id, ['{ID}'::UUID, NULL] AS ids, DATE '9999-12-31' AS day,
        TIMESTAMP '2024-01-31 12:00:00' AS ts, NULL::DOUBLE AS nothing, 123::DOUBLE AS item)
        TO '{tmp_path}/duck.parquet'"""
    )
    names = ["id", "ids", "day", "ts", "nothing", "item"]
    project = make_project(table_of(dict.fromkeys(names, "string") | {"ids": "list<string>"}))
    project.run("import", tmp_path / "duck.parquet")
    expected = (str(ID), [str(ID), None], "9999-12-31", "2024-01-31T12:00:00Z", None, "123")
    assert read_tuples(project) == [expected]


@pytest.mark.parametrize("kind", ["int64", "string"])
def test_a_float_that_has_lost_digits_is_no_id_in_any_format_nor_on_replay(make_project, kind):
    ids = [2.0**24 - 1, 2.0**24 + 1]
    forms = [
        parquet(pa.table({"id": pa.array(ids, pa.float32())})),
        feather(pa.table({"id": np.array([2047, 2049], np.float16)})),
        parquet(pa.table({"id": [2.0**24 + 1, 2.0**53 + 1]})),
        avro({"id": ["int", "float"]}, [{"id": id} for id in ids]),
        tfrecord(*(example(id=[id]) for id in ids)),
    ]
    project = make_project(table_of({"id": kind}))
    for file in load(project, *forms, check=False)["files"]:
        assert ["lost its last digits" in row["reason"] for row in file["rejects"]] == [True]
    assert project.run("rejects", "--replay", check=False).returncode == 1
    kept = [2**24 - 1, 2047, 2**24 + 1, 2**24 - 1, 2**24 - 1]
    assert read_tuples(project) == [(id if kind == "int64" else str(id),) for id in kept]


def test_whole_floats_in_a_string_column_are_noted_and_a_flag_mends_them(make_project):
    forms = [
        "n,id\n1,123.0\n",
        '{"n": 1, "id": 123.0}\n',
        parquet(pa.table({"n": [1], "id": [Decimal("123.00")]})),
    ]
    project = make_project(table_of({"n": "int32", "id": "string"}))
    for file in load(project, *forms)["files"]:
        assert ["--float-ids" in note for note in file["notes"]] == [True]
    for file in load(project, *forms, flags=["--float-ids", "id"])["files"]:
        assert file["notes"] == []
    assert read_tuples(project, ["id"]) == [("123.0",), ("123.0",), ("123.00",), *[("123",)] * 3]

    node = project.serve()
    assert "notes" not in node.post("/v1/events", '{"id": 123}')
    [note] = node.post("/v1/events", '{"id": 123.0}')["notes"]
    assert '"123.0" is another id' in note and note in node.output().replace('\\"', '"')


def test_backslashes_are_read_where_that_is_sure_and_otherwise_the_flag_is_named(make_project):
    project = make_project(
        table_of({"user_id": "int64", "title": "string", "tags": "list<string>"})
    )
    load(project, (SAMPLES / "spark.csv").read_bytes(), "4\x01\\N\x01a\x02\\N\n")
    [file] = load(project, "5\t\\N\t\\N\n")["files"]
    assert "--null '\\N'" in file["notes"][0]
    load(project, "6\t\\N\t\\N\n", flags=["--null", "\\N"])
    [file] = load(project, "7,a,x\n8,a\\,b,\\N\n", check=False)["files"]
    assert "--escape hive" in file["rejects"][0]["reason"]
    project.run("rejects", "--replay", "--escape", "hive")
    assert read_tuples(project) == [
        (1, 'a 12" pan', ["x", "y"]),
        (2, "plain", ["z"]),
        (3, "", [None, "z"]),
        (4, None, ["a", None]),
        (5, "\\N", ["\\N"]),
        (6, None, None),
        (7, "a", ["x"]),
        (8, "a,b", None),
    ]


def test_a_list_that_was_not_split_is_noted(make_project):
    text = "u\thist\n1\tN1 N2 N3\n2\tN4\x02N5\n3\t('N6', 'N7')\n"
    project = make_project(table_of({"u": "int64", "hist": "list<string>"}))
    assert "--list-separator ' '" in load(project, text)["files"][0]["notes"][-1]
    assert load(project, text, flags=["--list-separator", " "])["files"][0]["notes"] == []
    lists = [["N1", "N2", "N3"], ["N4", "N5"], ["N6", "N7"]]
    assert [row[1] for row in read_tuples(project)] == [["N1 N2 N3"], *lists[1:], *lists]


def drafted(make_project, path):
    project = make_project(init=False)
    project.run("init", "--from", path)
    project.run("import", path)
    return project, tomllib.loads(project.config.read_text())["columns"]


def test_tensorflows_own_files_are_drafted_and_read(make_project):
    project, columns = drafted(make_project, SAMPLES / "tensorflow-zlib.tfrecord")
    types = {"country": "string", "history": "list<int64>", "price": "float32", "user": "int64"}
    assert columns == types
    for name in ["plain", "gzip", "sequence"]:
        project.run("import", "--again", SAMPLES / f"tensorflow-{name}.tfrecord")
    rows = [("de", [], 0, 2**62), ("côte", [-1], 0.5, 2**62 + 1), ("a|b", [-1, 0], 1, 2**62 + 2)]
    assert read_tuples(project) == [*rows * 3, (None, [3, 4], None, 7)]


@pytest.mark.parametrize("command", ["import", "send"])
def test_bad_records_are_rejected_alone_and_replayed(make_project, command):
    records = [example(n=[1], tags=[b"a|b"]), example(n=[2**40], tags=[b"c|d"]), example(n=[3, 4])]
    fields = {"n": "long", "tags": {"type": "array", "items": "string"}}
    rows = [{"n": 5, "tags": ["good"]}, {"n": 2**41, "tags": []}, {"n": 6, "tags": ["bad!"]}]
    project = make_project(table_of({"n": "int32", "tags": "list<string>"}))
    files = [
        project.write("a", tfrecord(*records, b"\x08\x01", example(tags=[b"\xff"]))),
        project.write("b", avro(fields, rows).replace(b"bad!", b"bad\xff")),
    ]
    node = project.serve() if command == "send" else None
    to = ["--to", node.url] if node else []
    summary = json.loads(project.run(command, *files, *to, "--json", check=False).stdout)
    lines = [[row["line"] for row in file["rejects"]] for file in summary["files"]]
    assert lines == [[2, 3, 4, 5], [2, 3]]
    wait_for_rows(project, 2, "*")

    project.write("headrace.toml", project.config.read_text().replace("int32", "int64"))
    project.run("schema", "--apply")
    project.run("rejects", "--replay", check=False)
    replayed = [(2**40, ["c|d"]), (2**41, [])]
    assert sorted(read_tuples(project)) == [(1, ["a|b"]), (5, ["good"]), *replayed]
    assert len(json.loads(project.run("rejects", "--json").stdout)["rejects"]) == 4


def test_avro_gives_every_type_under_every_codec(make_project, tmp_path):
    node = {
        "type": "record",
        "name": "Node",
        "fields": [{"name": "next", "type": ["null", "Node"]}],
    }
    click = {"type": "record", "name": "Click", "fields": [{"name": "item", "type": "int"}]}
    fields = {
        "tree": node,
        "flag": ["boolean", "null"],
        "page": {"type": "enum", "name": "Page", "symbols": ["home", "cart"]},
        "ts": {"type": "long", "logicalType": "timestamp-millis"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "id": {"type": "string", "logicalType": "uuid"},
        "raw": "bytes",
        "either": ["null", "long", "string"],
        "clicks": {"type": "array", "items": click},
        "last": ["null", "Click"],
    }
    noon = datetime(2024, 1, 31, 12, tzinfo=UTC)
    row = {
        "tree": {"next": {"next": None}},
        "page": "cart",
        "ts": noon,
        "id": ID,
        "raw": b"\x01\xff",
    }
    rows = [
        row | {"flag": True, "price": Decimal("-1.50"), "either": 7, "clicks": [], "last": None},
        row | {"flag": None, "price": Decimal("2.25"), "either": "x"},
    ]
    rows[1] |= {"clicks": [{"item": 1}, {"item": -2}], "last": {"item": 3}}
    (tmp_path / "rows").write_bytes(avro(fields, rows))
    project, columns = drafted(make_project, tmp_path / "rows")
    assert list(columns) == [*list(fields)[1:-2], "clicks.item", "last.item"]
    codecs = ["deflate", "bzip2", "xz"]
    load(project, *(avro(fields, rows, codec=codec, sync_interval=1) for codec in codecs))
    expected = [
        (True, "cart", noon, -1.5, str(ID), "01ff", "7", [], None),
        (None, "cart", noon, 2.25, str(ID), "01ff", "x", [1, -2], 3),
    ]
    assert read_tuples(project) == expected * (1 + len(codecs))


def test_the_hex_of_avros_bytes_is_noted_and_is_no_number(make_project):
    project = make_project(table_of({"n": "int64", "id": "string"}))
    [file] = load(project, avro({"id": "bytes"}, [{"id": b"123"}]))["files"]
    assert "as hex" in file["notes"][0]
    [file] = load(project, avro({"n": "bytes"}, [{"n": b"123"}]), check=False)["files"]
    assert 'column "n"' in file["error"]
    assert read_tuples(project) == [(None, "313233")]


def test_what_polars_and_pyarrow_write_is_read_across_many_batches(make_project):
    count = 70_000
    frame = pl.DataFrame({"n": range(count), "id": [f"user-{n % 7}" for n in range(count)]})
    categories = frame.with_columns(pl.col("id").cast(pl.Categorical))
    forms = [
        written(lambda sink: frame.write_avro(sink, "snappy")),
        written(lambda sink: categories.write_ipc(sink, compression="zstd")),
        written(frame.write_ipc_stream),
        gzip.compress(feather(frame.to_arrow(), compression="lz4", chunksize=999), 1),
        zlib.compress(frame.write_csv().encode(), 1),
    ]
    project = make_project(table_of({"n": "int32", "id": "string"}))
    load(project, *forms)
    assert read_tuples(project) == frame.rows() * len(forms)


def zipped(member):
    def write(sink):
        with zipfile.ZipFile(sink, "w") as archive:
            archive.writestr(member, "1")

    return written(write)


def sqlite():
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (line)")
    return database.serialize()


def test_other_formats_are_refused_by_name_and_never_read_as_text(make_project):
    text, table = b"line\na\n", pa.table({"line": ["a"]})
    samples = [
        ("Snappy", (SAMPLES / "spark.csv.snappy").read_bytes()),
        ("LZ4", struct.pack(">II", 7, 8) + b"\x70" + text),
        ("lz4", pa.compress(text, "lz4", asbytes=True)),
        ("bzip2", bz2.compress(text)),
        ("xz", lzma.compress(text)),
        ("ORC", written(lambda sink: pyarrow.orc.write_table(table, sink))),
        ("SequenceFile", b"SEQ\x06\x19org.apache.hadoop.io.Text"),
        ("pickle", pickle.dumps([{"line": "a"}])),
        (".npy", written(lambda sink: np.save(sink, np.arange(3)))),
        (".npz", written(lambda sink: np.savez(sink, np.arange(3)))),
        (".xlsx", zipped("[Content_Types].xml")),
        ("HDF5", b"\x89HDF\r\n\x1a\n" + bytes(9)),
        ("SQLite", sqlite()),
        ("LIBSVM", b"1 1:0.5 7:1\n0 2:0.25 3:1 9:1\n"),
        ("Vowpal Wabbit", b"1 |user age:25 |item id_7\n-1 |user new |item id_8\n"),
        ("XML", b'<?xml version="1.0"?>\n<rows>\n<row line="a"/>\n</rows>\n'),
        ("binary data", random.Random(1).randbytes(500)),
        ("binary data", np.arange(1, 99, dtype=np.int32).tobytes()),
        ("not tf.train.Example", tfrecord(b"plain bytes")),
    ]
    project = make_project(table_of({"line": "string"}))
    for at, (name, sample) in enumerate(samples):
        path = project.write("sample", gzip.compress(sample) if at % 2 else sample)
        result = project.run("import", path, check=False)
        assert result.returncode == 1 and name in result.stderr, (name, result.stderr)
    for command in [["import", "-"], ["init", "--config", "new/headrace.toml", "--from", "-"]]:
        assert "LIBSVM" in project.run(*command, stdin="1 1:0.5 7:1\n", check=False).stderr
    assert read_tuples(project) == []


def test_a_cut_or_damaged_file_of_records_adds_no_row(make_project):
    rows = [{"n": n} for n in range(300)]
    records, blocks = (
        tfrecord(*(example(n=[n]) for n in range(300))),
        avro({"n": "int"}, rows, sync_interval=9),
    )
    table = pa.Table.from_pylist(rows)
    samples = [
        ("cut short", records[:-1]),
        ("cut short", zlib.compress(records)[:-4]),
        ("record 300 fails its checksum", records[:-5] + b"?" + records[-4:]),
        ("cut short", blocks[:-1]),
        ("cut short", blocks + b"\x80"),
        ("wrong marker", blocks[:-16] + bytes(16)),
        ("cut short", feather(table, chunksize=9)[:-1]),
        ("cut short", arrow_stream(table)[:-9]),
    ]
    project = make_project(table_of({"n": "int32"}))
    for cause, sample in samples:
        assert cause in load(project, sample, check=False)["files"][0]["error"]
    assert read_tuples(project) == []


def test_a_few_bytes_that_stand_for_gigabytes_are_refused(make_project):
    def avro_block(fields, rows, data):
        header = avro(fields, [])
        return header + varint(2 * rows) + varint(2 * len(data)) + data + header[-16:]

    nulls = {"n": "int", "nulls": {"type": "array", "items": "null"}}
    zeros = feather(pa.table({"n": np.zeros(1234, np.int64)}), compression="zstd")
    assert zeros.count(struct.pack("<q", 8 * 1234) + b"\x28\xb5") == 1
    samples = [
        ("limit of 64 MiB", avro_block(nulls, 1, b"\0" + varint(2**60))),
        ("limit of 256 MiB", avro(nulls, []) + varint(2) + varint(2**40)),
        (
            "limit of 1 GiB",
            zeros.replace(
                struct.pack("<q", 8 * 1234) + b"\x28", struct.pack("<q", 2**40) + b"\x28"
            ),
        ),
    ]
    project = make_project(table_of({"n": "int32"}))
    for cause, sample in samples:
        assert cause in load(project, sample, check=False)["files"][0]["error"]
