"""A table that lakes have fed, for `record_formats --lake`: ledger, keys, rejects and Delta cursor."""

import pyarrow as pa
from deltalake import write_deltalake

from testbed.project import Project

CONFIG = """\
[table]
name = "clicks"
keys = "public-test-keys.toml"

[columns]
request = "string"
item = "int64"
day = "int32"
country = "string"
"""
DEDUPE = ["--dedupe-on", "request,item"]
FILES = {
    "lake/day=1/country=S%C3%A3o/a.csv": "request,item\nr1,1\nr2,2\nr3,bad\n",
    "lake/day=2/country=__HIVE_DEFAULT_PARTITION__/b.csv": "r4,4\n",
}


def append_to_delta(project: Project, item: int) -> None:
    rows = pa.table({"request": [f"d{item}"], "item": [item]})
    write_deltalake(project.folder / "delta", rows, mode="append")


def write_table(project: Project) -> None:
    project.run("init")
    for name, content in FILES.items():
        project.write(name, content)
    project.run("import", "lake", *DEDUPE, check=False)
    project.run("erase", "--where", "item = 2")
    for item in (10, 11):
        append_to_delta(project, item)
        project.run("import", "delta")
