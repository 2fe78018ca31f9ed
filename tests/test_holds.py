"""Retention leaves the rows that running jobs and pinned marks need."""

import json

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, read

import headrace

EXPIRING = {**CONFIG, "upkeep": {"retain_size": "1B", "delete_after": "0s"}}


@pytest.fixture
def table(make_project):
    return NumberedTable(make_project(EXPIRING)).add(32, 32, 32)


def oldest_after_upkeep(table):
    table.project.run("upkeep")
    with headrace.Loader(table.config, JOB) as loader:
        return next(loader).positions[0]


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_running_job_keeps_its_rows_and_a_closed_one_is_told_of_their_expiry(table, is_remote):
    source = table.project.start_readers(workers=1).url if is_remote else table.config
    with headrace.Loader(source, JOB) as loader:
        assert oldest_after_upkeep(table) == 0
        cursor = next(loader).cursor
        assert read(loader) == list(range(16, 96))
    table.add(32)
    assert oldest_after_upkeep(table) > 16
    with headrace.Loader(source, JOB) as loader:
        loader.load_state_dict(cursor)
        with pytest.raises(headrace.ExpiredError, match="expired"):
            next(loader)


def test_a_pinned_mark_can_be_replayed_until_it_is_unpinned(table):
    with headrace.Loader(table.config, JOB) as loader:
        trained = read([next(loader), next(loader), next(loader)])
        loader.mark("model")
    run = table.project.run
    assert "pinned" in run("lineage", "model", "--pin").stdout
    assert oldest_after_upkeep(table) == 0
    assert json.loads(run("lineage", "--json").stdout)[0]["pinned"]
    with headrace.Loader.replay(table.config, "model") as replay:
        assert read(replay) == trained

    run("lineage", "model", "--unpin")
    table.add(32)
    oldest = oldest_after_upkeep(table)
    (found,) = json.loads(run("lineage", "model", "--json").stdout)["ranges"]
    assert (found["first_position"], found["last_position"]) == (0, 47)
    assert found["expired_before"] == oldest > 0
    assert "already removed" in run("lineage", "model", "--pin", check=False).stderr


def test_check_lets_go_of_its_hold_before_it_exits(table):
    job = table.project.write("job.toml", JOB)
    for _ in range(20):
        assert table.project.run("check", job).stderr == ""
    assert not list(table.project.folder.glob("table/side/holds/*"))
