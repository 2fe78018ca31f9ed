"""`import --order-by`: sorted, in little memory, and once whatever interrupts it."""

import json
import random
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from interruptions import kill_after_commits, run_through_kills
from table_contents import lines, read_table, read_tuples

from testbed.checkout import BINARY
from testbed.process import wait_for

COLUMNS = {"id": "int64", "ts": "int64", "user": "string"}
CONFIG = {"table": {"name": "t"}, "columns": COLUMNS}
# A few hundred kilobytes of rows fill a run, and about a thousand rows a commit.
SMALL = {**CONFIG, "ingest": {"memory": "1MiB"}}


def write_parts(project, files, rows_each, user="user"):
    """Files whose times overlap and repeat. Returns (id, ts, _producer) in the order to expect."""
    chance, rows = random.Random(1), []
    (project.folder / "lake").mkdir()
    for file in range(files):
        ids = range(file * rows_each, (file + 1) * rows_each)
        times = [chance.randrange(rows_each) for _ in ids]
        columns = {"id": ids, "ts": times, "user": [f"{user}-{id}" for id in ids]}
        pq.write_table(pa.table(columns), project.folder / f"lake/{file}.parquet")
        rows += [(id, ts, f"{file}.parquet") for id, ts in zip(ids, times, strict=True)]
    return sorted(rows, key=lambda row: row[1])


def summary(project, *arguments, **options):
    return json.loads(project.run("import", *arguments, "--json", **options).stdout)


def commits(project):
    return sorted((project.folder / "table/log").glob("*.json"))


def interrupt(project, *arguments):
    """Kills an import once it has committed some rows."""
    kill_after_commits(project, 1, "import", *arguments)
    return read_table(project, ["id"]).num_rows


def test_rows_of_all_arguments_are_sorted_together_and_ties_keep_their_order(make_project):
    project = make_project(CONFIG)
    project.write("a.csv", "id,ts,user\n1,10,b\n2,,a\n3,9,b\n4,10,a\n")
    project.write("more/b.jsonl", lines([{"id": 5, "ts": 10, "user": "b"}, {"id": 6, "ts": -1}]))
    arguments = ["a.csv", "more", "-", "--order-by", "ts,user"]
    assert summary(project, *arguments, stdin="id,ts,user\n7,10,B\n")["added"] == 7
    assert read_tuples(project, ["id", "_producer"]) == [
        (6, "b.jsonl"),
        (3, "a.csv"),
        (7, "stdin"),
        (4, "a.csv"),
        (1, "a.csv"),
        (5, "b.jsonl"),
        (2, "a.csv"),
    ]
    for again in (["a.csv", "more"], ["a.csv", "more", "--order-by", "id"]):
        assert summary(project, *again)["added"] == 0


def test_kills_change_neither_rows_nor_order_and_the_log_stays_small(make_project):
    project = make_project(SMALL)
    expected = write_parts(project, files=4, rows_each=6_000)
    assert run_through_kills(project, "import", "lake", "--order-by", "ts", "--json") > 0
    assert read_tuples(project, ["id", "ts", "_producer"]) == expected
    # A claim on each row's number would take tens of kilobytes a commit.
    assert max(commit.stat().st_size for commit in commits(project)) < 4_000
    assert summary(project, "lake")["added"] == 0


def test_a_half_sorted_file_is_finished_only_in_the_same_order(make_project):
    project = make_project(SMALL)
    expected = write_parts(project, files=2, rows_each=40_000)
    had = interrupt(project, "lake", "--order-by", "ts")
    assert 0 < had < len(expected)

    for flags in ([], ["--order-by", "user"]):
        refused = project.run("import", "lake", *flags, check=False)
        assert refused.returncode == 1 and "an import with --order-by" in refused.stderr
    project.write("lake/2.csv", "id,ts\n-1,0\n")
    result = summary(project, "lake", "--order-by", "ts")
    assert (result["added"], result["already_there"]) == (len(expected) - had + 1, had)
    rows = read_tuples(project, ["id", "ts", "_producer"])
    assert rows == [*expected[:had], (-1, 0, "2.csv"), *expected[had:]]


def test_a_half_sorted_file_may_grow(make_project):
    project = make_project(SMALL)
    log = project.write("lake/log.csv", "id,ts\n" + "".join(f"{n},{-n}\n" for n in range(60_000)))
    had = interrupt(project, "lake", "--order-by", "ts")
    assert 0 < had < 60_000
    with log.open("a") as file:
        file.write("-1,1\n")
    assert summary(project, "lake", "--order-by", "ts")["added"] == 60_001 - had
    assert read_table(project, ["id"])["id"].to_pylist() == list(range(59_999, -2, -1))
    assert summary(project, "lake")["added"] == 0


def test_what_is_spilled_is_encrypted_and_has_no_name(make_project, tmp_path):
    project = make_project(SMALL)
    write_parts(project, files=1, rows_each=40_000, user="confidential")
    spill = tmp_path / "spill"
    spill.mkdir()

    def spilled(pid):
        files = [file for file in Path(f"/proc/{pid}/fd").iterdir() if file.is_file()]
        return [file.read_bytes() for file in files if file.readlink().parent == spill]

    # The sort cannot end while standard input is open.
    command = [BINARY, "import", "lake", "-", "--order-by", "ts"]
    options = {"cwd": project.folder, "env": {"TMPDIR": spill}, "stdin": subprocess.PIPE}
    with subprocess.Popen(command, **options) as process:
        wait_for(lambda: sum(map(len, spilled(process.pid))) > 200_000 or None, "spilled runs")
        assert not any(b"confidential" in run for run in spilled(process.pid))
        assert not list(spill.iterdir())
        process.kill()


def test_bad_rows_are_kept_and_an_unreadable_file_adds_nothing(make_project):
    project = make_project(CONFIG)
    project.write("lake/a.csv", "id,ts\n1,5\n2,soon\n3,4\n")
    broken = project.write("lake/b.parquet", b"PAR1\x00 cut short")
    result = project.run("import", "lake", "--order-by", "ts", check=False)
    assert result.returncode == 1 and "b.parquet" in result.stderr
    assert "added 2" not in result.stdout and read_table(project) is None

    broken.unlink()
    assert summary(project, "lake", "--order-by", "ts", check=False)["rejected"] == 1
    assert read_tuples(project, ["id"]) == [(3,), (1,)]
    assert "line 3" in project.run("rejects").stdout


def test_of_rows_with_one_key_the_first_in_order_is_kept(make_project):
    project = make_project(CONFIG)
    project.write("a.csv", "id,ts\n1,30\n2,20\n,1\n")
    project.write("b.csv", "id,ts\n1,10\n2,40\n")
    flags = ["--order-by", "ts", "--dedupe-on", "id"]
    result = summary(project, "a.csv", "b.csv", *flags, check=False)
    assert (result["added"], result["duplicates"], result["rejected"]) == (2, 2, 1)
    assert [file["added"] for file in result["files"]] == [1, 1]
    assert read_tuples(project, ["id", "ts"]) == [(1, 10), (2, 20)]


def test_a_follower_sorts_what_each_pass_found(make_project):
    project = make_project({**CONFIG, "lake": [{"from": "lake", "order_by": "ts"}]})
    project.write("lake/a.csv", "id,ts\n1,30\n2,10\n")
    project.write("lake/b.csv", "id,ts\n3,20\n")
    server = project.serve()
    server.wait_for_rows(3)
    project.write("c.csv", "id,ts\n4,5\n5,1\n").rename(project.folder / "lake/c.csv")
    server.wait_for_rows(5)
    assert read_tuples(project, ["ts"]) == [(10,), (20,), (30,), (1,), (5,)]


@pytest.mark.parametrize(
    ("column", "message"), [("usr", 'did you mean "user"'), ("items", '"items" is a list')]
)
def test_a_column_that_cannot_be_sorted_by_is_named(make_project, column, message):
    project = make_project({**CONFIG, "columns": {**COLUMNS, "items": "list<int64>"}})
    result = project.run(
        "import", project.write("a.csv", "id\n1\n"), "--order-by", column, check=False
    )
    assert result.returncode == 1 and message in result.stderr
