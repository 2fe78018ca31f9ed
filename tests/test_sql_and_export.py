"""`headrace sql` and `headrace export`."""

import json
import os
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from numbered_table import CONFIG, NumberedTable, rows

from testbed.checkout import BINARY

NAME = 'my "clicks"'
QUOTED = '"my ""clicks"""'


@pytest.fixture
def table(make_project):
    config = {**CONFIG, "table": {"name": NAME}}
    return NumberedTable(make_project(config)).add(10, 20, 30)


def refusal(table, *arguments):
    result = table.project.run(*arguments, check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    return result.stderr


def test_sql_finds_the_table_under_its_name(table):
    def query(text, *flags):
        return json.loads(table.project.run("sql", "--json", *flags, text).stdout)

    table.project.write("duckdb.py", "raise SystemExit('a file of the user was imported')")
    total = f"SELECT sum(id) AS total, 'nan'::float AS odd FROM {QUOTED}"
    assert query(total) == [{"total": 1770, "odd": None}]
    assert query(total, "--commit", str(table.commits()[0]["commit"]))[0]["total"] == 45
    assert query(f"-- none\nSELECT * FROM {QUOTED} WHERE id < 0") == []
    [row] = query(f"SELECT items, _accept_time FROM {QUOTED} WHERE id = 5")
    assert row["items"] == [5, 5] and row["_accept_time"].endswith("+00:00")
    assert "_producer" in table.project.run("sql", f"DESCRIBE {QUOTED}").stdout
    assert "1770" in table.project.run("sql", total).stdout
    assert "named 'a'" in refusal(table, "sql", "--json", "SELECT 1 AS a, 2 AS a")
    assert "nothing" in refusal(table, "sql", f"SELECT nothing FROM {QUOTED}")


def test_sql_takes_the_python_beside_it_or_on_path_and_says_what_to_install(table, tmp_path):
    def sql(binary, path):
        return subprocess.run(
            [binary, "sql", "SELECT 41 + 1"],
            cwd=table.project.folder,
            env={"PATH": str(path)},
            capture_output=True,
            text=True,
        )

    alone, bare = tmp_path / "alone", tmp_path / "bare" / "bin"
    alone.mkdir()
    shutil.copy(BINARY, alone)
    assert "needs Python" in sql(alone / "headrace", alone).stderr
    assert "42" in sql("headrace", f"{alone}{os.pathsep}{BINARY.parent}").stdout

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare.parent], check=True)
    (bare / "headrace").symlink_to(BINARY)
    result = sql(bare / "headrace", BINARY.parent)
    assert result.returncode == 1
    assert f"{bare}/python3 -m pip install duckdb" in result.stderr


def test_export_writes_a_range_as_plain_parquet(table):
    project = table.project
    project.run("erase", "--where", "id = 12")
    flags = ["--start", "5", "--end", "35", "--file-size", "1B", "--json"]
    report = json.loads(project.run("export", "out", *flags).stdout)
    assert report == {"rows": 29, "files": 3, "start": 5, "end": 35}
    expected = [{"_position": row["id"], **row} for row in rows(range(5, 35)) if row["id"] != 12]
    assert pq.read_table(project.folder / "out").to_pylist() == expected

    assert (project.folder / "out").stat().st_mode & 0o777 == 0o700

    since = table.commits()[2]["time"]
    assert (
        "not encrypted" in project.run("export", "late", "--start", since, "--columns", "x").stdout
    )
    late = pq.read_table(project.folder / "late").to_pydict()
    assert late == {"_position": list(range(30, 60)), "x": [id / 2 for id in range(30, 60)]}


def test_an_export_that_fails_leaves_nothing(table):
    folder = table.project.folder
    before = set(folder.iterdir())
    assert "already exists" in refusal(table, "export", "table")
    assert '"nope"' in refusal(table, "export", "out", "--columns", "nope")
    assert "no rows" in refusal(table, "export", "out", "--start", "60")
    last = folder / "table" / table.commits()[2]["files"][0]["path"]
    last.write_bytes(last.read_bytes()[:-9])
    assert last.name in refusal(table, "export", "out")
    assert set(folder.iterdir()) == before
