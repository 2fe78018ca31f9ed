"""`init --from` drafts what a column means, or names the cell and the flag."""

import csv
import io
import json
import re
import tomllib
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import fastavro
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_contents import read_table
from test_file_formats import example, tfrecord

import headrace


class Drafted:
    """A project that `init --from` has drafted, and what it said."""

    def __init__(self, project, sample, flags):
        self.project, self.sample, self.flags = project, sample, flags
        result = project.run("init", "--from", sample, *flags)
        self.notes, self.said = result.stderr, result.stdout
        self.config = tomllib.loads(project.config.read_text())
        self.types = self.config["columns"]
        job = tomllib.loads((project.folder / "job.toml").read_text())
        self.roles = dict.fromkeys(job.get("passthrough", []), "passthrough")
        for section in ["labels", "dense", "sparse"]:
            for group in job.get(section, []):
                self.roles |= dict.fromkeys(group["columns"], section)

    def kinds(self):
        return {name: (ty, self.roles[name]) for name, ty in self.types.items()}

    def train(self, *flags, rejected=0):
        """Imports the sample, runs the drafted job over it, and returns the table's columns."""
        arguments = ["import", self.sample, "--json", *self.flags, *flags]
        summary = json.loads(self.project.run(*arguments, check=not rejected).stdout)
        assert summary["rejected"] == rejected
        self.project.run("check", "job.toml")
        with headrace.Loader(self.project.config, self.project.folder / "job.toml") as loader:
            assert sum(map(len, loader)) == summary["added"] > 0
        return read_table(self.project).to_pydict()


@pytest.fixture
def draft(make_project):
    """`draft(content, *flags)`, where content is a file's, or a dict of a folder's files."""

    def make(content, *flags):
        project = make_project(init=False)
        files = content if isinstance(content, dict) else {"": content}
        for name, data in files.items():
            project.write(f"log/{name}".rstrip("/"), data)
        return Drafted(project, "log", flags)

    return make


def as_csv(columns):
    text = io.StringIO()
    csv.writer(text).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def rows_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def as_json(columns):
    return "".join(json.dumps(row) + "\n" for row in rows_of(columns))


def as_parquet(columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue()


def as_avro(columns):
    def avro_type(ty):
        if pa.types.is_list(ty):
            return {"type": "array", "items": avro_type(ty.value_type)}
        return {pa.int64(): "long", pa.float64(): "double", pa.string(): "string"}[ty]

    fields = [
        {"name": f.name, "type": ["null", avro_type(f.type)]} for f in pa.table(columns).schema
    ]
    sink = io.BytesIO()
    fastavro.writer(sink, {"type": "record", "name": "row", "fields": fields}, rows_of(columns))
    return sink.getvalue()


def day(number, hour=0):
    return datetime(2024, 1, number, hour, tzinfo=UTC)


every_format = pytest.mark.parametrize("save", [as_csv, as_json, as_parquet, as_avro])

# For each column: what is saved, the type and role that it should get, and what the table then has.
MEANT = {
    "item_id": ([123.0, None, 456.0], "int64", "sparse", [123, None, 456]),
    "category": ([3.0, 4.0, None], "int64", "sparse", [3, 4, None]),
    "candidate_id": ([1706702400] * 3, "int64", "sparse", [1706702400] * 3),
    "ref": ([5400123.0, None, 7100456.0], "int64", "sparse", [5400123, None, 7100456]),
    "zip": (["01234", "99999", None], "string", "sparse", ["01234", "99999", None]),
    "paid": ([1.0, 20.0, 3.0], "float64", "dense", [1, 20, 3]),
    "price": (["9.99", "12", None], "float64", "dense", [9.99, 12, None]),
    "views": (["7", "1200", "0"], "int64", "dense", [7, 1200, 0]),
    "rating": ([4.0, 3.0, 5.0], "float64", "labels", [4, 3, 5]),
    "click": (["t", "f", "f"], "bool", "labels", [True, False, False]),
    "ts": ([1704067200, 1704153600, None], "timestamp", "passthrough", [day(1), day(2), None]),
    "ds": ([20240101, 20240131, None], "timestamp", "passthrough", [day(1), day(31), None]),
    "seen": (["20240102030000"] * 3, "timestamp", "passthrough", [day(2, 3)] * 3),
    "month": ([202401, 202402, 202412], "int64", "sparse", [202401, 202402, 202412]),
    "numpy": (["[ 98 117\n 108]", "[5]", "[]"], "list<int64>", "sparse", [[98, 117, 108], [5], []]),
    "python": (
        ["['a', 'b c']", "('d',)", "[]"],
        "list<string>",
        "sparse",
        [["a", "b c"], ["d"], []],
    ),
    "hive": (["a\2b", "c", None], "list<string>", "sparse", [["a", "b"], ["c"], None]),
    "postgres": (["{1,2}", "{3}", "{}"], "list<int64>", "sparse", [[1, 2], [3], []]),
    "history": (["98 117 108", "5", None], "list<int64>", "sparse", [[98, 117, 108], [5], None]),
    "item_ids": ([[1.0, 2.0], [3.0], []], "list<int64>", "sparse", [[1, 2], [3], []]),
    "emb": (
        ["[0.5 1. ]", "[2.  0.25]", None],
        "list<float64>",
        "dense",
        [[0.5, 1], [2, 0.25], None],
    ),
    "title": (
        ["[deleted]", "Up (2009)", "A|B"],
        "string",
        "sparse",
        ["[deleted]", "Up (2009)", "A|B"],
    ),
}


@every_format
def test_every_format_gets_the_same_guesses_and_then_trains(draft, save):
    drafted = draft(save({name: saved for name, (saved, *_) in MEANT.items()}))
    assert drafted.kinds() == {name: (ty, role) for name, (_, ty, role, _) in MEANT.items()}
    assert re.findall(r'column "(\w+)"', drafted.notes) == ["ref"]
    assert drafted.config["table"]["event_time"] == "ts"
    assert drafted.train() == {name: stored for name, (*_, stored) in MEANT.items()}


def test_a_tfrecord_gets_those_guesses_too(draft):
    record = example(item_id=[123.0], price=[b"9.99"], ds=[20240102], history=[5, 6], tag=[b"a|b"])
    drafted = draft(tfrecord(record))
    assert drafted.roles["item_id"] == "sparse" and drafted.types["item_id"] == "int64"
    stored = {"item_id": 123, "price": 9.99, "ds": day(2), "history": [5, 6], "tag": "a|b"}
    assert rows_of(drafted.train()) == [stored]


def test_the_draft_ends_with_each_columns_type_role_and_evidence(draft):
    drafted = draft("user_id,item_id,click\n1,123.0,1\n2,,0\n3,456.0,1\n")
    assert [re.split(r"\s\s+", line) for line in drafted.said.splitlines()[-4:]] == [
        ["column", "type", "role", "evidence"],
        ["user_id", "int64", "sparse, hashed", "integers from 1 to 3; named like an id"],
        [
            *("item_id", "int64", "sparse, hashed"),
            "whole numbers from 123 to 456, written as floats; named like an id",
        ],
        ["click", "int64", "label", "integers from 0 to 1; named like a label"],
    ]
    assert "456" not in "".join(p.read_text() for p in drafted.project.folder.glob("[hj]*.toml"))


def test_a_wide_table_gets_a_short_summary(draft):
    drafted = draft(as_csv({"user_id": [1]} | {f"f{n}": [0.5] for n in range(2_000)}))
    assert drafted.said.splitlines()[-1].startswith("f0 and the next 1999  float64")


@every_format
def test_a_stray_dash_leaves_a_number_a_number(draft, save):
    drafted = draft(save({"item_id": [1, 2, 3], "price": ["9.99", "—", "12.5"]}))
    assert drafted.kinds()["price"] == ("float64", "dense")
    assert re.search(r"""(line|row) [23] has "—".*--null '—'""", drafted.notes)
    assert drafted.train("--null", "—")["price"] == [9.99, None, 12.5]


@every_format
def test_a_total_row_is_rejected_as_under_a_declared_table(draft, save):
    drafted = draft(save({"qty": ["1", "2", "Total"], "price": [19.95, 7.25, 27.2]}))
    assert drafted.types["qty"] == "int64" and '"Total"' in drafted.notes
    assert drafted.train(rejected=1)["qty"] == [1, 2]


def test_a_total_row_keeps_ids_integers_and_is_named_among_strings(draft):
    drafted = draft("user_id,price,click\n101,19.95,1\n102,7.25,0\nTotal,27.2,1\n")
    assert drafted.train(rejected=1)["user_id"] == [101, 102]
    assert 'line 4 has "Grand Total". If' in draft("u,n\na,1\nb,2\nGrand Total,3\n").notes
    assert '"Total (2 stores)". If' in draft("u,n\na,1\nb,2\nTotal (2 stores),3\n").notes
    assert 'line 4 has "3", the sum' in draft("u,n\na,1\nb,2\n,3\n").notes
    assert draft("u,n\na,1\nb,2\nc,3\n").notes == ""


@pytest.mark.parametrize(
    ("name", "cells", "flag", "stored"),
    [
        ("date", ["2024010203", "2024013100"], ("--time-format", "%Y%m%d%H"), [day(2, 3), day(31)]),
        ("hour", ["24010203", "24013100"], ("--time-format", "%y%m%d%H"), [day(2, 3), day(31)]),
        ("day", ["240102", "240131"], ("--time-format", "%y%m%d"), [day(2), day(31)]),
        ("date", ["45293", "45322"], ("--time-format", "spreadsheet"), [day(2), day(31)]),
        ("date", ["1/2/24", "1/31/24"], ("--time-format", "%m/%d/%y"), [day(2), day(31)]),
        ("shown", ["N1 N2", "N3"], ("--list-separator", " "), [["N1", "N2"], ["N3"]]),
        ("genres", ["War,Drama", "Noir"], ("--list-separator", ","), [["War", "Drama"], ["Noir"]]),
        ("x", ["1,234", "5"], ("--decimal-mark", "point"), [1234, 5]),
    ],
)
def test_an_open_reading_names_the_cell_and_the_flag_that_settles_it(
    draft, name, cells, flag, stored
):
    sample = as_csv({"user_id": [1, 2], name: cells})
    unsure = draft(sample)
    assert f'line 2 has "{cells[0]}"' in unsure.notes and flag[0] in unsure.notes
    assert unsure.roles[name] == "passthrough"
    settled = draft(sample, *flag)
    assert settled.notes == "" and settled.train()[name] == stored


def test_whatever_else_makes_numbers_a_string_or_a_reject_is_named(draft):
    def but(*last):
        return [*range(1, 101 - len(last)), *last]

    columns = {
        "age": but("unknown"),
        "invoice_no": but("C536379"),
        "size": but(*["XL"] * 10),
        "cost": [f"${n}.50" for n in range(100)],
        "when_time": ["01/02/2024"] * 100,
        "history": ["[1 2]"] * 99 + ["[1 2 ... 9]"],
    }
    drafted = draft(as_csv(columns))
    assert list(drafted.types.values()) == [
        *("int64", "string", "string", "string", "timestamp", "list<int64>")
    ]
    for cell in ['line 101 has "unknown"', 'line 92 has "XL"', 'line 2 has "$0.50"']:
        assert cell in drafted.notes
    assert "day or the month first" in drafted.notes
    assert 'line 101 has "C536379"' in drafted.said


def test_what_only_looks_like_a_list_a_time_or_a_label_is_kept_from_the_model(draft):
    columns = {"props": ['{"a": 1}'], "stamp": [20240131120000123], "label": ["bought"]}
    drafted = draft(as_csv({"user_id": [1]} | columns))
    assert list(drafted.types.values()) == ["int64", "string", "int64", "string"]
    for name in columns:
        assert drafted.roles[name] == "passthrough" and f'column "{name}"' in drafted.notes


def test_vectors_and_codes_keep_their_meaning_however_plain_the_sample(draft):
    columns = {
        "emb": [[0.0, 1.0], [1.0, 0.0]],
        "genre_multi_hot": [[0, 1, 0], [1, 0, 0]],
        "category": ["1.1", "1.10"],
        "event_date": ["01022024", "31012024"],
        "f9": [2.0**60, 2.0**61],
    }
    drafted = draft(as_parquet(columns))
    assert list(drafted.kinds().values()) == [
        *(("list<float64>", "dense"), ("list<int64>", "dense"), ("string", "sparse")),
        *(("string", "passthrough"), ("float64", "dense")),
    ]
    assert re.findall(r'column "(\w+)"', drafted.notes) == ["category", "event_date", "f9"]
    assert drafted.train() == columns


def test_parts_that_write_a_time_or_a_label_in_two_ways_get_the_type_that_reads_both(draft):
    old, new = {"ts": [1704067200], "click": [0]}, {"ts": [day(2)], "click": [True]}
    drafted = draft({"0": as_parquet(old), "1": as_parquet(new)})
    assert drafted.train() == {"ts": [day(1), day(2)], "click": [False, True]}


def test_a_repeated_header_or_a_row_of_types_leaves_ids_integers(draft):
    joined = draft("user_id,price\n1,2.5\n" * 2)
    assert joined.notes == "" and joined.train() == {"user_id": [1, 1], "price": [2.5, 2.5]}
    typed = draft("user_id,price\nUInt64,Nullable(Float64)\n1,2.5\n")
    assert typed.train(rejected=1) == {"user_id": [1], "price": [2.5]}


@pytest.mark.parametrize(
    "sample",
    [
        "item_id\n5\n1.23457E+18\n",
        as_parquet({"item_id": [5.0, 2.0**60]}),
        as_parquet({"item_id": pa.array([5.0, 2.0**24 + 2], pa.float32())}),
    ],
    ids=["spreadsheet", "float64", "float32"],
)
def test_ids_that_a_float_has_rounded_are_named_and_not_imported(draft, sample):
    drafted = draft(sample)
    assert "ids that a float has rounded" in drafted.notes
    assert drafted.train(rejected=1)["item_id"] == [5]


def test_decimals_that_are_ids_keep_every_digit(draft):
    """Snowflake writes every integer as NUMBER(38, 0), and BigQuery's NUMERIC has nine places."""
    long, longer = 2**60 + 1, 10**25 + 1
    columns = {
        "user_id": pa.array([Decimal(long)], pa.decimal128(38, 9)),
        "order_id": pa.array([Decimal(longer)], pa.decimal128(38, 0)),
        "quantity": pa.array([Decimal(3)], pa.decimal128(38, 0)),
        "price": pa.array([Decimal("3.00")], pa.decimal128(9, 2)),
    }
    drafted = draft(as_parquet(columns))
    assert list(drafted.types.values()) == ["int64", "string", "int64", "float64"]
    assert list(drafted.train().values()) == [[long], [str(longer)], [3], [3.0]]


def test_quotes_count_only_where_the_writer_chose_them(draft):
    assert draft(as_json({"f1": ["3", "4"], "id": ["7", "8"]})).kinds() == {
        "f1": ("int64", "dense"),
        "id": ("string", "sparse"),
    }
    chosen = draft(as_json({"f1": ["3", "4"], "f2": [5, 6]}))
    assert chosen.types["f1"] == "string" and '"3" in quotes' in chosen.notes


def test_a_typed_header_gives_names_and_roles(draft):
    header = (
        "user_id:token\tjob:token\trating:float\ttimestamp:float\tclass:token_seq\tv:float_seq\n"
    )
    drafted = draft(
        header + "196\t3\t3\t1704067200\tWar Drama\t0.5 1\n7\t4\t4\t1704153600\tNoir\t2 3\n"
    )
    assert drafted.kinds() == {
        "user_id": ("string", "sparse"),
        "job": ("string", "sparse"),
        "rating": ("float64", "labels"),
        "timestamp": ("timestamp", "passthrough"),
        "class": ("list<string>", "sparse"),
        "v": ("list<float64>", "dense"),
    }
    rows = drafted.train()
    assert (rows["user_id"], rows["class"]) == (["196", "7"], [["War", "Drama"], ["Noir"]])


def test_an_object_whose_names_are_data_is_a_map(draft):
    rows = {"seen": [{"17": 2, "5": 1}, {"9": 4}] * 200, "w": [{f"w{n}": 1} for n in range(400)]}
    drafted = draft(as_json(rows))
    assert list(drafted.types) == ["seen.key", "seen.value", "w.key", "w.value"]
    rows = drafted.train()
    assert (rows["seen.key"][0], rows["w.key"][0]) == ([17, 5], ["w0"])


def test_what_duckdb_and_polars_write_gives_one_draft(draft, tmp_path):
    query = """SELECT n::DOUBLE AS item_id, [n, n + 1] AS history, ['a', 'b c'] AS tags, n / 4 AS price,
               n = 1 AS click, TIMESTAMP '2024-01-02 03:00:00' AS ts FROM range(1, 3) AS t(n)"""
    for name in ["a.csv", "b.json", "c.parquet"]:
        duckdb.sql(f"COPY ({query}) TO '{tmp_path / name}'")
    polars.read_parquet(tmp_path / "c.parquet").write_ndjson(tmp_path / "d.json")
    drafts = [draft(path.read_bytes()) for path in sorted(tmp_path.glob("?.*"))]
    for drafted in drafts:
        assert drafted.kinds() == drafts[0].kinds()
        assert list(drafted.train().values()) == [
            *([1, 2], [[1, 2], [2, 3]], [["a", "b c"]] * 2),
            *([0.25, 0.5], [True, False], [day(2, 3)] * 2),
        ]


def test_a_data_set_is_drafted_from_all_over_with_its_partitions(draft):
    parts = {
        f"dt=2024-01-{n:02}/shard={n % 2}/part-0.csv": f"user_id,score\n{n},{n}\n"
        for n in range(2, 31)
    }
    parts |= {"_SUCCESS": "", "dt=2024-01-01/shard=0/part-0.csv": ""}
    parts["dt=2024-01-31/shard=__HIVE_DEFAULT_PARTITION__/part-0.csv"] = (
        "User ID,score,os\n31,0.5,ios\n"
    )
    drafted = draft(parts)
    assert drafted.kinds() == {
        "user_id": ("int64", "sparse"),
        "score": ("float64", "dense"),
        "os": ("string", "sparse"),
        "dt": ("timestamp", "passthrough"),
        "shard": ("int64", "sparse"),
    }
    assert [values[-1] for values in drafted.train().values()] == [31, 0.5, "ios", day(31), None]


def test_a_part_with_no_header_is_sampled_under_the_header_before_it(draft):
    drafted = draft({"xaa": "user_id,score\n1,2\n", "xab": "3,4.5\n"})
    assert drafted.train() == {"user_id": [1, 3], "score": [2, 4.5]}


def test_parts_with_other_types_get_one_that_holds_all_and_a_broken_one_is_named(draft):
    narrow = {"item_id": pa.array([1], pa.int32()), "n": pa.array([2], pa.int32())}
    wide = as_parquet({"item_id": [2.0, None], "n": [2**40, 3]})
    drafted = draft({"0": as_parquet(narrow), "1": wide, "2": wide[:-9]})
    assert drafted.types == {"item_id": "int64", "n": "int64"}
    assert "did not sample log/2" in drafted.notes


def test_real_invoices_keep_their_customers_as_ids(make_project, shared_data):
    project = make_project(init=False)
    invoices = pq.read_table(shared_data / "online-retail" / "purchases.parquet")[:3_000]
    pq.write_table(invoices, project.folder / "log")
    drafted = Drafted(project, "log", ())
    kinds = drafted.kinds()
    assert kinds["InvoiceNo"] == kinds["StockCode"] == ("string", "sparse")
    assert kinds["CustomerID"][1] == "sparse" and kinds["UnitPrice"][1] == "dense"
    assert drafted.train()["CustomerID"] == invoices["CustomerID"].to_pylist()
