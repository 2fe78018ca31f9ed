"""`import --dedupe-on` never adds a row whose key the table has had."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from interruptions import run_through_kills
from table_contents import read_tuples, send_ids

COLUMNS = {"id": "int32", "item": "string", "n": "int64", "tags": "list<string>"}
KEY = ("--dedupe-on", "id,item")


@pytest.fixture
def project(make_project):
    project = make_project({"table": {"name": "clicks"}, "columns": COLUMNS})
    (project.folder / "lake").mkdir()
    return project


def write(project, name, ids, n=0):
    ids = list(ids)
    rows = pa.table({"id": ids, "item": ["a"] * len(ids), "n": [n] * len(ids)})
    pq.write_table(rows, project.folder / name)
    return name


def load(project, *arguments, key=KEY, **options):
    return json.loads(project.run("import", *arguments, *key, "--json", **options).stdout)


def ids(project):
    return [id for (id,) in read_tuples(project, ["id"])]


def links(project):
    return sorted((project.folder / "table" / "side" / "dedupe").glob("*/*"))


def test_a_compacted_lake_adds_only_its_new_rows(project):
    for part in range(3):
        write(project, f"lake/part-{part}.parquet", range(10 * part, 10 * part + 10))
    assert load(project, "lake")["added"] == 30

    shutil.rmtree(project.folder / "lake")
    (project.folder / "lake").mkdir()
    write(project, "lake/compacted.parquet", reversed(range(32)))
    report = load(project, "lake", key=("--dedupe-on", "item,id"))
    assert (report["added"], report["duplicates"]) == (2, 30)
    assert ids(project) == [*range(30), 31, 30]
    assert load(project, "lake")["duplicates"] == 0
    project.run("verify")


def test_the_first_row_of_a_key_wins_and_keys_do_not_run_together(project):
    columns = {"a": "string", "b": "string", "n": "int64"}
    project.write("headrace.toml", {"table": {"name": "clicks"}, "columns": COLUMNS | columns})
    project.run("schema", "--apply")
    rows = project.write("rows.csv", "a,b,n\nx,yz,1\nxy,z,2\nx,yz,3\n")
    load(project, rows, key=("--dedupe-on", "a,b"))
    assert read_tuples(project, ["n"]) == [(1,), (2,)]


def test_rows_that_came_another_way_count_and_erased_ones_never_return(project):
    project.run("import", write(project, "plain.parquet", [1, 2]))
    load(project, write(project, "first.parquet", [2, 3]))
    node = project.serve()
    send_ids(node, [4], item="a")
    send_ids(node, [5])
    node.wait_for_rows(5)
    project.run("erase", "--where", "id IN (1, 3)")

    assert load(project, write(project, "all.parquet", range(1, 7)))["added"] == 2
    assert ids(project) == [2, 4, 5, 5, 6]


def test_keys_outlive_a_wider_column_and_a_retired_master_key(project):
    load(project, write(project, "first.parquet", [-1, 2]))
    project.run("erase", "--where", "id = -1")
    project.write("headrace.toml", project.config.read_text().replace("int32", "int64"))
    project.run("schema", "--apply")
    old = json.loads(project.run("keys", "list", "--json").stdout)["keys"][0]["id"]
    project.run("keys", "rotate")
    project.run("keys", "reseal")
    project.run("keys", "retire", old)

    load(project, write(project, "second.parquet", [-1, 2, 2**40]))
    assert ids(project) == [2, 2**40]


def test_a_null_key_is_rejected_and_a_replay_drops_duplicates_too(project):
    rows = project.write("rows.csv", "id,item,n\n1,a,1\n,a,2\n3,a,many\n4,,4\n")
    report = load(project, rows, check=False)
    assert (report["added"], report["rejected"]) == (1, 3)
    rejects = json.loads(project.run("rejects", "--json").stdout)["rejects"]
    assert sorted(reject["column"] for reject in rejects) == ["id", "item", "n"]

    fixed = {"id": '{"id": 1, "item": "a"}', "item": '{"id": 4, "item": "b"}', "n": "1,a,3"}
    assert project.run("rejects", "--replay", check=False).returncode == 1
    fixes = [reject | {"row": fixed[reject["column"]]} for reject in rejects]
    project.run(
        "rejects",
        "--replay",
        "--fixes",
        project.write("fixes.json", json.dumps({"rejects": fixes})),
    )
    assert read_tuples(project, ["id", "item"]) == [(1, "a"), (4, "b")]
    assert json.loads(project.run("rejects", "--json").stdout)["rejects"] == []


def test_importers_that_race_or_are_killed_add_each_key_once(project):
    def overlapping(who):
        return [
            write(project, f"{who}-{k}.parquet", range(k * 50, k * 50 + 80), who) for k in range(8)
        ]

    def one_by_one(files):
        for file in files:
            load(project, file)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(one_by_one, map(overlapping, range(3))))
    assert sorted(ids(project)) == list(range(430))

    write(project, "large.parquet", [id % 300_000 for id in range(450_000)])
    assert run_through_kills(project, "import", "large.parquet", *KEY) > 0
    assert sorted(ids(project)) == list(range(300_000))


@pytest.mark.parametrize("harm", [lambda link: link.unlink(), lambda link: link.write_bytes(b"x")])
def test_lost_keys_stop_the_import(project, harm):
    load(project, write(project, "first.parquet", [1]))
    harm(links(project)[0])
    again = project.run("import", write(project, "second.parquet", [1, 2]), *KEY, check=False)
    assert again.returncode == 1
    assert "side/dedupe/" in again.stderr
    assert ids(project) == [1]
    assert project.run("verify", check=False).returncode == 1


@pytest.mark.parametrize(("key", "cause"), [("itme", 'did you mean "item"'), ("tags", "is a list")])
def test_a_key_that_cannot_be_is_refused(project, key, cause):
    result = project.run(
        "import", write(project, "a.parquet", [1]), "--dedupe-on", key, check=False
    )
    assert result.returncode != 0
    assert cause in result.stderr
