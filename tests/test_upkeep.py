"""Merging, retention, erasure and verification, as the binary and a trainer see them."""

import itertools
import json

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, read, rows

import headrace
from headrace.errors import HeadraceError
from testbed.process import wait_for

SEED = 7
SHUFFLED = {**JOB, "shuffle_seed": SEED}
BRISK = {"interval": "50ms", "delete_after": "0s", "keep_commits": 8}


def report(project, *command):
    return json.loads(project.run(*command, "--json").stdout)


def stored(project, pattern):
    return sorted((project.folder / "table").glob(pattern))


def steps(source, job, cursor=None):
    """Each step's positions and cursor."""
    with headrace.Loader(source, job) as loader:
        if cursor:
            loader.load_state_dict(cursor)
        return [(read([batch]), batch.cursor) for batch in loader]


def positions(source, job, cursor=None):
    return [position for step, _ in steps(source, job, cursor) for position in step]


def test_a_service_stays_small_under_a_job_that_follows_it(make_project):
    project = make_project({**CONFIG, "upkeep": BRISK})
    table, server = NumberedTable(project), project.serve()
    with headrace.Loader(server.url, {**SHUFFLED, "follow": True}) as loader:
        batches, seen = iter(loader), []
        for _ in range(12):
            table.send(server, 32)
            seen += read(itertools.islice(batches, 1))
        wait_for(lambda: len(stored(project, "data/*/*")) <= 5, "merges")
        seen += read(itertools.islice(batches, 12))
    assert seen == table.stream(SEED) == positions(project.config, SHUFFLED)
    assert server.metric("headrace_upkeep_files_merged_total") >= 8
    assert server.metric("headrace_upkeep_failures_total") == 0

    # The heartbeats of an idle service go on, and are trimmed as they come.
    def newest():
        return int(stored(project, "log/*.json")[-1].stem)

    idle_from = newest()
    wait_for(lambda: newest() >= idle_from + 12, "heartbeats")
    wait_for(lambda: len(stored(project, "log/*")) <= 11, "a trim")
    assert report(project, "verify")["problems"] == []

    server.kill()
    table.send(project.serve(), 5)
    assert positions(project.config, JOB) == table.stream()


def test_a_merge_and_an_erasure_leave_other_rows_and_cursors_as_they_were(make_project):
    project = make_project({**CONFIG, "upkeep": BRISK})
    table = NumberedTable(project).add(40, 3, 50, 27)
    before = steps(project.config, SHUFFLED)
    done = report(project, "upkeep")
    assert (done["files_merged"], done["files_deleted"], done["table"]["files"]) == (4, 4, 1)
    assert steps(project.config, SHUFFLED) == before

    # The rows include a whole block, and the one that a saved cursor names.
    cursor = before[0][1]
    erased = {cursor["position"], 40, 41, 42, 100}
    where = f"id IN ({', '.join(map(str, erased))})"
    assert report(project, "erase", "--where", where, "--dry-run")["rows"] == 5
    (old,) = stored(project, "data/*/*")
    assert report(project, "erase", "--where", where)["rows"] == 5
    (new,) = stored(project, "data/*/*")
    assert new != old

    def without_erased(stream):
        return [position for position in stream if position not in erased]

    assert positions(project.config, JOB) == without_erased(table.stream())
    for step in (0, 3):
        rest = without_erased(table.stream(SEED)[16 * (step + 1) :])
        assert positions(project.config, SHUFFLED, before[step][1]) == rest
    (file,) = report(project, "log", "--files")
    assert (file["rows"], file["blocks"][1]["erased"]) == (115, [[40, 42]])
    assert "erased rows: 5" in project.run("log").stdout

    mistake = project.run("erase", "--where", "idd = 1", check=False)
    assert mistake.returncode != 0
    assert "did you mean `id`?" in mistake.stderr


def test_erasure_refuses_a_number_as_a_condition(make_project):
    project = make_project(CONFIG)
    NumberedTable(project).add(5)
    for slip in ["3", "id", "id = 3 OR 4", "NOT id - 3", "CASE WHEN id THEN true END"]:
        result = project.run("erase", "--where", slip, check=False)
        assert result.returncode != 0, slip
        assert "a number stands where a condition should" in result.stderr
    assert report(project, "erase", "--where", "id = 3 OR id = 4")["rows"] == 2


def test_erasure_fails_while_a_stopped_node_has_events_in_its_spool(make_project):
    project = make_project({**CONFIG, "table": {**CONFIG["table"], "commit_interval": "1h"}})
    NumberedTable(project).add(5)
    server = project.serve()
    wait_for(lambda: stored(project, "side/stages/ingest/*"), "the service's first report")
    server.post("/v1/events", json.dumps(rows([4])))
    server.kill()
    result = project.run("erase", "--where", "id = 4", "--wait", "0s", "--json", check=False)
    assert result.returncode != 0
    assert "not complete" in result.stderr
    assert json.loads(result.stdout)["in_flight_since"]
    assert 4 not in positions(project.config, JOB)


def test_erasure_reaches_events_that_were_acknowledged_but_not_yet_committed(make_project):
    project = make_project({**CONFIG, "table": {**CONFIG["table"], "commit_interval": "2s"}})
    server = project.serve()
    wait_for(lambda: stored(project, "side/stages/*/*"), "the service's first report")
    server.post("/v1/events", json.dumps(rows(range(10))))
    done = report(project, "erase", "--where", "id = 4", "--wait", "60s")
    assert (done["rows"], done["in_flight_since"]) == (1, None)
    assert positions(server.url, JOB) == [0, 1, 2, 3, 5, 6, 7, 8, 9]


def test_retention_waits_for_jobs_and_pins_and_an_expired_cursor_says_so(make_project):
    project = make_project({**CONFIG, "upkeep": {**BRISK, "retain_size": "1B"}})
    NumberedTable(project).add(32, 32, 32, 32)
    with headrace.Loader(project.config, JOB) as loader:
        batches = iter(loader)
        early = next(batches).cursor
        held = report(project, "upkeep")
        assert held["rows_expired"] == 0
        assert held["held_by"]
        assert read(batches) == list(range(16, 128))
    with headrace.Loader(project.config, {**JOB, "start": 70}) as loader:
        loader.mark("model", next(iter(loader)).cursor)
    project.run("lineage", "--pin", "model")

    def oldest_after_upkeep():
        return report(project, "upkeep")["table"]["expired_rows"]

    # The mark begins in the third block, and a hold keeps the row before too.
    assert wait_for(oldest_after_upkeep, "the finished jobs to let go") == 32
    project.run("lineage", "--unpin", "model")
    assert oldest_after_upkeep() == 96
    assert positions(project.config, JOB) == list(range(96, 128))
    with pytest.raises(HeadraceError, match="expired"):
        positions(project.config, JOB, early)


def test_verify_names_every_damaged_file(make_project):
    project = make_project(CONFIG)
    NumberedTable(project).add(5, 5, 5, 5)
    assert "No damage in 5 commits and 4 data files" in project.run("verify").stdout

    cut, swapped, missing, intact = stored(project, "data/*/*")
    cut.write_bytes(cut.read_bytes()[:-1])
    swapped.write_bytes(intact.read_bytes())
    missing.unlink()
    for flags in ([], ["--no-keys"]):
        result = project.run("verify", *flags, check=False)
        assert result.returncode != 0
        named = [file.name in result.stderr for file in (cut, swapped, missing, intact)]
        assert named == [True, True, True, False]

    commit = stored(project, "log/*")[2]
    commit.write_text(commit.read_text().replace('"rows":5', '"rows":6'))
    result = project.run("verify", "--json", check=False)
    assert result.returncode != 0
    assert commit.name in json.loads(result.stdout)["problems"][0]
