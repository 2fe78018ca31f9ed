"""`headrace amend`, judged by DuckDB's UPDATE."""

import gzip
import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from interruptions import run_through_kills
from manual import run_shell_block
from numbered_table import CONFIG, JOB, NumberedTable, ids_of, open_ranks, read
from table_contents import lines, read_rows

import headrace
from testbed.checkout import BINARY

START = datetime(2026, 3, 1, 13, tzinfo=UTC)
CLICKS = {
    "table": {"name": "clicks", "event_time": "ts"},
    "columns": {
        "request_id": "int64",
        "user": "string",
        "item": "int32",
        "ts": "timestamp",
        "click": "int32",
        "price": "float32",
        "seen": "bool",
        "tags": "list<string>",
    },
}


def clicks(ids):
    draw = random.Random(ids[0])
    return [
        {
            "request_id": id,
            "user": draw.choice(["ann", "bob", "çé", "", None]),
            "item": draw.choice([*range(6), None]),
            "ts": (START + timedelta(minutes=id)).isoformat(),
            "click": draw.choice([0, 1, None]),
            "price": draw.choice([0.5, 2.25, None]),
            "seen": draw.choice([True, False, None]),
            "tags": draw.choice([[], ["a"], ["b", None], None]),
        }
        for id in ids
    ]


def import_files(project, files):
    for number, rows in enumerate(files):
        project.write(f"in/{number}.jsonl", lines(rows))
    project.run("import", "in")
    return project


@pytest.fixture
def project(make_project):
    """Three files of an hour each."""
    files = [clicks(range(first, first + 60)) for first in (0, 60, 120)]
    return import_files(make_project(CLICKS), files)


def amend(project, *arguments, **options):
    return json.loads(project.run("amend", "--json", *arguments, **options).stdout)


def stored(project):
    return headrace.dataset(project.config).to_table()


def data_files(project):
    return [file["path"] for file in json.loads(project.run("log", "--files", "--json").stdout)]


def updated(before, statement, **tables):
    """`before`, as DuckDB leaves it after the statement."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        for name, table in {"before": before, **tables}.items():
            database.register(name, table)
        database.sql(f"SET TimeZone = 'UTC'; CREATE TABLE t AS FROM before; {statement}")
        after = database.sql("FROM t ORDER BY request_id").to_arrow_table()
    return after.cast(before.schema).to_pylist()


def count_changed(before, after):
    return sum(old != new for old, new in zip(before.to_pylist(), after, strict=True))


@pytest.mark.parametrize(
    ("assignments", "where"),
    [
        (["click = NULL"], "ts >= '2026-03-01 14:00' AND ts < '2026-03-01 15:00'"),
        (["click = item", "item = click"], "seen"),
        (["price = price * 3 + item", "seen = click = 1", "tags = NULL"], "\"user\" <> 'ann'"),
        (['"user" = coalesce("user", \'who\')', "item = request_id / 7"], None),
        (["ts = ts + INTERVAL 1 DAY"], "len(tags) = 2"),
    ],
)
def test_set_agrees_with_duckdb(project, assignments, where):
    before, files = stored(project), data_files(project)
    expected = updated(before, f"UPDATE t SET {', '.join(assignments)} WHERE {where or 'true'}")
    flags = [f"--set={text}" for text in assignments] + (["--where", where] if where else [])

    planned = amend(project, *flags, "--dry-run")
    assert data_files(project) == files
    assert amend(project, *flags) == planned | {"dry_run": False}
    assert stored(project).to_pylist() == expected
    assert planned["rows_changed"] == count_changed(before, expected) > 0
    assert planned["files"] == len(set(files) - set(data_files(project)))


def test_only_files_in_which_a_value_changes_are_rewritten(project):
    first, second, third = data_files(project)
    flags = ["--set", "click = 7", "--where", "_position BETWEEN 70 AND 79"]
    assert "Changed 10 rows of the 10 matched, in 1 file" in project.run("amend", *flags).stdout
    files = data_files(project)
    assert (files[0], files[2]) == (first, third) and files[1] != second
    again = amend(project, *flags)
    assert (again["rows_matched"], again["rows_changed"], again["files"]) == (10, 0, 0)
    assert data_files(project) == files


def test_a_job_finds_rows_by_their_amended_times(project):
    project.run("amend", "--set", "ts = '2030-01-01'", "--where", "request_id = 5")
    job = {"filter": "ts > '2029-01-01'", "passthrough": ["request_id"]}
    assert [batch.positions.tolist() for batch in headrace.Loader(project.config, job)] == [[5]]


NEW = [
    {"user": "ann", "item": 1, "price": 9.5, "tags": ["x", "y"]},
    {"user": "çé", "item": 2, "price": None, "tags": ["z"]},
    {"user": "bob", "item": 99, "price": 1.0, "tags": None},
]
NEW_AS_TEXT = "Tags;User;Item;Price\r\nx|y;ann;1;9,5\r\nz;çé;2;\r\n;bob;99;1,0\r\n"


@pytest.mark.parametrize("form", ["parquet", "json", "gzip", "latin-1", "headerless", "folder"])
def test_a_file_of_any_form_sets_the_rows_that_match(project, form):
    flags, stdin = ["new"], ""
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(NEW), project.folder / "new")
    elif form == "folder":
        project.write("new/a", json.dumps(NEW[:1]))
        pq.write_table(pa.Table.from_pylist(NEW[1:]), project.folder / "new" / "b")
    elif form == "headerless":
        flags, stdin = ["-", "--columns", "tags,user,item,price"], NEW_AS_TEXT.split("\n", 1)[1]
    else:
        text = {"json": lines(NEW).encode(), "gzip": gzip.compress(NEW_AS_TEXT.encode())}
        project.write("new", text.get(form, NEW_AS_TEXT.encode("latin-1")))
    before = stored(project)
    expected = updated(
        before,
        'UPDATE t SET price = n.price, tags = n.tags FROM n WHERE (t."user", t.item) = (n."user", n.item)',
        n=pa.Table.from_pylist(NEW),
    )
    done = project.run("amend", *flags, "--on", "user,item", stdin=stdin)
    assert stored(project).to_pylist() == expected
    assert "Keys: 2 matched, 1 not in the table" in done.stdout
    assert f"Changed {count_changed(before, expected)} rows" in done.stdout
    assert "will be null" not in done.stderr


def test_a_field_that_a_json_row_leaves_out_stays_as_it_is(project):
    project.run("amend", "--set", "click = 1", "--set", "price = 2")
    new = [{"request_id": 0, "click": None}, {"request_id": 1, "price": 3}, {"request_id": 2}]
    project.run("amend", project.write("new.jsonl", lines(new)), "--on", "request_id")
    found = [tuple(row.values()) for row in read_rows(project, "click", "price")[:3]]
    assert found == [(None, 2), (1, 3), (1, 2)]


def test_an_edited_export_goes_back_by_position(project):
    project.run("export", "out", "--where", "item = 3 AND click = 1", "--columns", "user,price")
    exported = pq.read_table(project.folder / "out")
    before = stored(project).to_pylist()
    chosen = [row["request_id"] for row in before if (row["item"], row["click"]) == (3, 1)]
    assert exported["_position"].to_pylist() == chosen != []
    assert exported.column_names == ["_position", "user", "price"]

    edited = exported.set_column(2, "price", pa.array([8.0] * len(chosen)))
    pq.write_table(edited.append_column("remark", edited["user"]), project.folder / "edited")
    amend(project, "edited", "--on", "_position", "--only", "price", "--where", "request_id > 60")
    expected = [
        row | {"price": 8} if row["request_id"] in chosen and row["request_id"] > 60 else row
        for row in before
    ]
    assert stored(project).to_pylist() == expected

    project.run("export", "none", "--where", "item = 77", "--columns", "user")
    assert pq.read_table(project.folder / "none").to_pydict() == {"_position": [], "user": []}


def test_the_manuals_commands_add_a_column_to_old_rows(project):
    project.write("headrace.toml", project.config.read_text() + 'genres = "list<string>"\n')
    genres = pa.table({"request_id": [3, 100], "genres": [["Drama"], ["War", "Noir"]]})
    pq.write_table(genres, project.folder / "genres.parquet")
    run_shell_block("amend.md", "headrace schema --apply", project.folder)
    run_shell_block("amend.md", "headrace amend --set", project.folder)
    project.run("upkeep")
    rows = read_rows(project, "genres", "click")
    assert {at: row["genres"] for at, row in enumerate(rows) if row["genres"]} == {
        3: ["Drama"],
        100: ["War", "Noir"],
    }
    assert {row["click"] for row in rows[60:120]} == {None}
    assert stored(project)["genres"].null_count == 178
    assert "Not checked" not in project.run("verify").stdout


BAD_FILES = {
    "request_id,click\n1,1\n2,many\n": 'line 3, column "click"',
    "request_id,click\n1,1\n,0\n": 'row 3 (counting any header) has no "request_id"',
    "request_id,click\n7,1\n8,1\n7,1\n": "request_id = 7: row 2 of new and row 4 of new",
    "request_id,click,clack\n1,1,\n": 'no column "clack"; did you mean "click"?',
    '{"request_id": 1, "click": 5}\n{"request_id": 2, "mood": 1}': 'no column "mood"',
    "request_id,click,_producer\n1,1,me\n": '"_producer" is a system column',
    "request_id,click,before.item\n1,1,[]\n": '"before.item" is derived',
    "item,click\n1,1\n": 'no column "request_id", which --on names',
    '{"request_id": 1}': "nothing to set",
}
BAD_FLAGS = {
    ("--set", "click = 1", "--where", "item = 1 OR 2"): "a number stands where a condition should",
    ("--set", "clack = 1"): "did you mean `click`?",
    ("--set", "_position = 1"): "system column",
    ("--set", "before.item = NULL"): "is derived",
    ("--set", "click"): "`column = value`",
    ("--set", "click + 1 = 2"): "`column = value`",
    ("--set", "click = 1, item = 2"): "a --set of its own",
    ("--set", "click = 1", "--set", "CLICK = 2"): "set twice",
    ("--set", "click = 'yes'"): "not a valid int32",
    ("--set", "tags = 'a'"): "not a valid list<string>",
    # Only the last file overflows.
    ("--set", "item = request_id * 15000000"): "out of range for int32",
    ("new", "--on", "tags"): "is a list",
    ("new", "--on", "request"): 'no column "request"',
    ("new", "--on", "request_id", "--only", "price"): 'no row has "price"',
    ("new",): "--on",
    ("missing", "--on", "request_id"): "check the path",
}


def test_bad_input_is_explained_and_changes_nothing(make_project):
    history = {"name": "before", "by": "user", "columns": ["item"], "last": 2}
    project = make_project(CLICKS | {"derive": {"history": [history]}})
    import_files(project, [clicks(range(first, first + 60)) for first in (0, 60, 120)])
    files = data_files(project)
    for text, cause in BAD_FILES.items():
        project.write("new", text)
        refused = project.run("amend", "new", "--on", "request_id", check=False)
        assert refused.returncode == 1 and cause in refused.stderr, refused.stderr
    project.write("new", "request_id,click\n1,5\n")
    for flags, cause in BAD_FLAGS.items():
        refused = project.run("amend", *flags, check=False)
        assert refused.returncode > 0 and cause in refused.stderr, refused.stderr
    assert data_files(project) == files


def test_a_file_larger_than_memory_gives_the_same_as_one_that_fits(make_project):
    project = make_project({"table": {"name": "t"}, "columns": {"key": "int64", "note": "string"}})
    draw = random.Random(1)
    keys = [draw.randrange(30_000) if at % 2 else 7 for at in range(40_000)]
    import_files(project, [[{"key": key} for key in keys[at::4]] for at in range(4)])
    notes = {key: f"{key:0500}" for key in draw.sample(range(8, 36_000), 20_000)} | {7: "hot"}
    text = "key,note\n" + "".join(f"{key},{note}\n" for key, note in notes.items())
    flags = [project.write("new.csv", text), "--on", "key"]

    nowhere = {"TMPDIR": str(project.folder / "missing")}
    in_memory = amend(project, *flags, "--dry-run", env=nowhere)
    assert (
        "TMPDIR" in project.run("amend", *flags, "--memory=1MiB", env=nowhere, check=False).stderr
    )
    assert amend(project, *flags, "--memory=1MiB") == in_memory | {"dry_run": False}
    matched = len(set(keys) & set(notes))
    assert (in_memory["keys_matched"], in_memory["keys_unmatched"]) == (matched, 20_001 - matched)
    rows = stored(project).to_pydict()
    assert rows["note"] == [notes.get(key) for key in rows["key"]]

    project.write("new.csv", text + "7,again\n")
    assert "key = 7" in project.run("amend", *flags, "--memory=1MiB", check=False).stderr


def test_a_killed_set_that_is_run_again_adds_to_no_row_twice(make_project):
    project = import_files(make_project(CLICKS), [clicks([id]) for id in range(16)])
    assert run_through_kills(project, "amend", "--set", "request_id = request_id + 100") > 0
    assert stored(project)["request_id"].to_pylist() == list(range(100, 116))


def test_an_interrupted_set_is_finished_only_by_the_same_command(project):
    path = project.folder / "table" / data_files(project)[1]
    whole = path.read_bytes()
    expected = [(click or 0) + 1 for click in stored(project)["click"].to_pylist()]
    # The rewrite checks the whole file, and the survey only the column.
    path.write_bytes(whole[:10] + bytes([whole[10] ^ 1]) + whole[11:])
    failed = project.run("amend", "--set", "click = coalesce(click, 0) + 1", check=False)
    assert "run the same command again" in failed.stderr
    path.write_bytes(whole)

    project.run("import", project.write("later.jsonl", lines([{"click": 0}])))
    project.run("upkeep")
    assert "--abandon" in project.run("amend", "--set", "click = click + 1", check=False).stderr
    assert amend(project, "--set", "click = coalesce(click, 0) + 1")["resumed_at"] == 60
    assert stored(project)["click"].to_pylist() == [*expected, 0]
    assert amend(project, "--set", "click = coalesce(click, 0) + 1")["rows_changed"] == 181


def test_a_set_whose_report_cannot_be_printed_is_safe_to_repeat(make_project):
    window = {"name": "w", "by": "user", "over": "1h", "values": {"n": "sum(click)"}}
    project = make_project(CLICKS | {"derive": {"window": [window]}})
    import_files(project, [[{"click": 1}]]).run("derive", "--once")
    flags = ["--set", "click = click * 100"]
    with open("/dev/full", "w") as full:
        failed = subprocess.run([BINARY, "amend", *flags], cwd=project.folder, stdout=full)
    assert failed.returncode == 1
    assert amend(project, *flags)["rebuild"][0]["sections"] == ["w"]
    assert stored(project)["click"].to_pylist() == [100]


def test_amendments_merges_and_erasures_may_race(make_project):
    project = import_files(make_project(CLICKS), [clicks(range(n, n + 5)) for n in range(0, 60, 5)])
    project.run("amend", "--set", "click = 0", "--set", "item = 0")
    commands = [
        ["amend", "--set", "click = click + 1"],
        ["amend", "--set", "item = item + request_id"],
        ["erase", "--where", "request_id % 7 = 0"],
        ["upkeep"],
    ]
    with ThreadPoolExecutor(len(commands)) as pool:
        list(pool.map(lambda command: project.run(*command), commands))
    found = [tuple(row.values()) for row in read_rows(project, "request_id", "item", "click")]
    assert found == [(id, id, 1) for id in range(60) if id % 7]
    project.run("verify")


WITH_NOTE = {**CONFIG, "columns": {**CONFIG["columns"], "note": "int64"}}


def test_only_jobs_that_read_a_changed_column_are_stopped_and_cursors_resume(make_project):
    table = NumberedTable(make_project(WITH_NOTE)).add(*[40] * 4)
    job = {**JOB, "end": 160}
    noted = {**job, "passthrough": ["note"]}
    others, readers = open_ranks(table.config, job, 2), open_ranks(table.config, noted, 2)
    table.project.run("amend", "--set", "note = id", "--where", "id >= 100")

    assert sorted(read(others[0]) + read(others[1])) == list(range(160))
    for loader in readers:
        with pytest.raises(headrace.HeadraceError, match="resume them all"):
            read(loader)
    (resumed,) = open_ranks(table.config, noted, 1, readers[0].state_dict())
    batches = list(resumed)
    assert [id for batch in batches for id in ids_of(batch)] == list(range(64, 160))
    notes = [note for batch in batches for note in batch.passthrough["note"].to_pylist()]
    assert notes == [None] * 36 + list(range(100, 160))


def test_lineage_says_which_rows_were_amended_since_the_mark(make_project):
    table = NumberedTable(make_project(WITH_NOTE)).add(40, 40, 40)
    project = table.project
    project.run("amend", "--set", "x = x", "--set", "note = 1", "--where", "id = 12")
    with headrace.Loader(table.config, {**JOB, "start": 10, "batch_size": 60}) as loader:
        loader.mark("model", next(loader).cursor)
    assert "amended" not in project.run("lineage", "model").stdout

    project.run("amend", "--set", "note = 2", "--where", "id IN (9, 10, 39, 40, 41, 69, 70, 100)")
    project.run("amend", "--set", "label = 0", "--where", "id BETWEEN 41 AND 43")
    project.run("upkeep")
    (found,) = json.loads(project.run("lineage", "model", "--json").stdout)["ranges"]
    assert found["amended_positions"] == [[10, 10], [39, 41], [43, 43], [69, 69]]
    assert (found["amended_rows"], found["amended_columns"]) == (6, ["label", "note"])
    assert "positions 10, 39 to 41, 43, 69" in project.run("lineage", "model").stdout


def test_it_names_the_sections_to_rebuild_here_and_in_other_tables(make_project):
    items = make_project({"table": {"name": "items"}, "columns": {"id": "int32", "kind": "string"}})
    items.run("import", items.write("items.csv", "id,kind\n1,toy\n2,book\n"))
    lookup = {"name": "it", "table": str(items.config), "on": {"item": "id"}, "columns": ["kind"]}
    derive = {
        "lookup": [lookup],
        "history": [{"name": "kinds", "by": "user", "columns": ["it.kind"], "last": 3}],
        "window": [{"name": "w", "by": "user", "over": "1h", "values": {"n": "sum(click)"}}],
    }
    project = import_files(make_project(CLICKS | {"derive": derive}), [clicks(range(60))])
    project.run("derive", "--once")

    def stale(table, assignment):
        found = amend(table, "--set", assignment, "--dry-run")["rebuild"]
        return {each["table"]: sorted(each["sections"]) for each in found}

    assert stale(project, "price = 1") == {}
    assert stale(project, "click = 1") == {"clicks": ["w"]}
    assert stale(project, "item = 1") == {"clicks": ["it", "kinds"]}
    assert stale(project, "ts = NULL") == {"clicks": ["it", "kinds", "w"]}
    assert stale(items, "kind = 'game'") == {"clicks": ["it", "kinds"]}

    command = items.run("amend", "--set", "kind = 'game'").stdout.splitlines()[-1].split()
    assert set(stored(project)["it.kind"].to_pylist()) == {"toy", "book", None}
    items.run(*command[1:])
    assert set(stored(project)["it.kind"].to_pylist()) == {"game", None}
    project.run("export", "out")
    assert (
        pq.read_table(project.folder / "out")["kinds.it.kind"] == stored(project)["kinds.it.kind"]
    )
