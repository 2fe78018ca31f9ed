"""`start` and `end` are commit times. One that was meant as an event time gets a warning."""

import datetime
import tomllib
import warnings

import pytest

import headrace

JOB = {"sparse": [{"columns": ["item"]}]}
JUNE, JULY = "2011-06-01T00:00:00Z", "2011-07-01T00:00:00Z"


def backfilled(make_project, column="ts", is_event_time=True):
    table = {"name": "shop"} | ({"event_time": column} if is_event_time else {})
    project = make_project({"table": table, "columns": {"item": "int64", column: "timestamp"}})
    rows = "".join(f"{month},2011-{month:02}-15T00:00:00Z\n" for month in range(1, 13))
    project.run("import", project.write("rows.csv", f"item,{column}\n{rows}"))
    return project


def items_of(source, job):
    with headrace.Loader(source, job) as loader:
        return [item for batch in loader for item in batch.values.tolist()]


@pytest.mark.parametrize(
    ("column", "is_event_time"), [("ts", True), ("Invoice Date", True), ("timestamp", False)]
)
def test_the_filter_that_the_loader_names_chooses_the_rows_meant(
    make_project, column, is_event_time
):
    project = backfilled(make_project, column, is_event_time)
    with pytest.warns(headrace.DataWarning, match="are commit times") as caught:
        assert items_of(project.config, JOB | {"start": JUNE, "end": JULY}) == []
    advice = tomllib.loads("filter =" + str(caught[0].message).partition("filter =")[2])
    assert items_of(project.config, JOB | advice) == [6]


def test_check_fit_and_a_remote_loader_warn_too(make_project):
    project = backfilled(make_project)
    advice = f"filter = \"ts >= '{JUNE}'\""
    project.write("job.toml", JOB | {"start": JUNE})
    assert advice in project.run("check", "job.toml").stderr
    with pytest.warns(headrace.DataWarning, match=advice):
        headrace.Loader(project.start("master").url, project.folder / "job.toml").close()

    project.write("job.toml", {"sparse": [{"columns": ["item"], "ops": [{"op": "vocabulary"}]}]})
    assert advice in project.run("fit", "job.toml", "--start", JUNE).stderr
    assert f"ts < '{JULY}'" in project.run("fit", "job.toml", "--end", JULY, check=False).stderr


def test_a_time_that_can_be_meant_as_written_gives_no_warning(make_project):
    project = backfilled(make_project)
    tomorrow = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
    with warnings.catch_warnings(action="error"):
        bounds = {"start": "2000-01-01T00:00:00Z", "end": tomorrow}
        assert len(items_of(project.config, JOB | bounds)) == 12
