"""The derived columns of a format fixture, and the steps that leave each kind of their records."""

import json

from testbed.project import Project

SIDE_CONFIG = "countries/headrace.toml"
HALF_ERASED = "JPY"
SECTIONS = f"""
[[derive.lookup]]
name = "land"
table = "{SIDE_CONFIG}"
on = {{ country = "code" }}
columns = ["currency"]

[[derive.history]]
name = "clicked"
by = "country"
columns = ["id", "land.currency", "slot"]
where = "click = 1"
last = 3

[[derive.window]]
name = "minute"
by = "country"
over = "1m"
values = {{ shown = "count(*)", spent = "sum(price)", top = "max(slot)" }}
"""
FEATURES = """
[[dense]]
columns = ["minute.*"]

[[sparse]]
columns = ["clicked.id", "clicked.slot", "land.currency"]
ops = [{ op = "hash", buckets = 1009 }]
"""


def make_side_table(project: Project) -> None:
    table = {"name": "countries", "keys": "public-test-keys.toml"}
    project.write(
        SIDE_CONFIG, {"table": table, "columns": {"code": "string", "currency": "string"}}
    )
    project.run("init", "--config", SIDE_CONFIG)
    rows = [{"code": "de", "currency": "EUR"}, {"code": "日本", "currency": HALF_ERASED}]
    project.run("import", "-", "--config", SIDE_CONFIG, stdin=json.dumps(rows))


def amend_and_rebuild(project: Project, where: str) -> None:
    project.run("derive", "--once")
    project.run("amend", "--set", "slot = id % 5", "--where", where)
    project.run("derive", "--rebuild", "clicked", "--rebuild", "minute")


def leave_an_erasure_unfinished(project: Project) -> None:
    """The side table loses a row, and cannot reach the table that has copies of it."""
    away = project.config.rename(project.folder / "away.toml")
    where = f"currency = '{HALF_ERASED}'"
    erased = project.run("erase", "--config", SIDE_CONFIG, "--where", where, check=False)
    away.rename(project.config)
    if "not complete" not in erased.stderr:
        raise RuntimeError(erased.stdout + erased.stderr)
