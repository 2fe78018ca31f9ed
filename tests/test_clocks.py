"""Wrong clocks, in real processes."""

import json
import os
from datetime import UTC, datetime, timedelta

import pytest
from table_contents import lines, read_rows, send_ids, wait_for_rows

import headrace
from testbed.clock import Clock
from testbed.process import wait_for

HOUR, DAY = 3_600, 86_400
TABLE = {"table": {"name": "clicks", "commit_interval": "50ms"}, "columns": {"id": "int64"}}
JOIN = {"key": "id", "window": "3s", "outcomes": {"click": {"type": "int32", "default": 0}}}
FOLLOW = {
    "name": "trainer",
    "batch_size": 1_000,
    "passthrough": ["id"],
    "follow": True,
    "max_wait": "200ms",
}


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "clock")


def click(node, id):
    node.post("/v1/outcomes", lines([{"id": id, "click": 1}]))


def send_clicked(node, id):
    send_ids(node, [id])
    click(node, id)


def is_about_now(time):
    return abs(time - datetime.now(UTC)) < timedelta(minutes=10)


def commit_times(project):
    commits = json.loads(project.run("log", "--json", "--heartbeats", "-n", "10000").stdout)
    return [datetime.fromisoformat(commit["time"]) for commit in commits]


def problem(server, kind):
    return next((found for found in server.status()["problems"] if found["kind"] == kind), None)


def check_every_event_was_clicked_about_now(project, count):
    rows = wait_for_rows(project, count, "click", "_accept_time")
    assert [row["click"] for row in rows] == [1] * count
    assert all(is_about_now(row["_accept_time"]) for row in rows)
    assert all(map(is_about_now, commit_times(project)))


def import_one_row(project, clock):
    project.run("import", project.write("row.jsonl", '{"id": 0}\n'), env=clock.environment())


def read_a_short_step(server):
    with headrace.Loader(server.url, FOLLOW, idle_after=30) as loader:
        batches = iter(loader)
        assert next(batches).passthrough["id"].to_pylist() == [0]
        send_ids(server, [1])
        assert next(batches).passthrough["id"].to_pylist() == [1]


@pytest.mark.parametrize("step", [HOUR, -HOUR])
def test_a_step_neither_stalls_the_join_nor_costs_a_click_through_a_restart(
    make_project, clock, step
):
    project = make_project({**TABLE, "join": JOIN})
    server = project.start("serve", env=clock.environment())
    send_ids(server, [0])
    clock.set(step)
    click(server, 0)
    assert server.metric("headrace_clock_skew_seconds") == pytest.approx(step, abs=2)
    assert server.metric("headrace_clock_steps_total") == 1
    wait_for(lambda: "clock skew" in server.output(), "a line in the log")

    server.kill()
    server.start()
    skew = wait_for(lambda: problem(server, "clock_skew"), "the status to tell")
    assert "1h" in skew["message"] and "NTP" in skew["remedy"]
    send_ids(server, [1])
    clock.set(0)
    click(server, 1)
    send_clicked(server, 2)
    check_every_event_was_clicked_about_now(project, 3)
    wait_for(lambda: not problem(server, "clock_skew"), "the problem to end")


def test_one_fast_node_and_a_fast_compactor_cost_no_click(make_project, clock, kafka_section):
    project = make_project({**TABLE, "join": JOIN, "kafka": kafka_section})
    sound = project.start("ingest")
    project.start("compact", env=clock.environment())
    clock.set(HOUR)
    fast = project.start("ingest", "--spool", "fast", env=clock.environment())
    for id, (events, outcomes) in enumerate([(fast, sound), (sound, fast)]):
        send_ids(events, [id])
        click(outcomes, id)
    check_every_event_was_clicked_about_now(project, 2)


def test_a_host_that_is_a_day_fast_imports_and_expires_by_the_tables_time(make_project, clock):
    project = make_project({**TABLE, "upkeep": {"retain_age": "1h"}})
    clock.set(DAY)
    import_one_row(project, clock)
    project.run("upkeep", env=clock.environment())
    assert [is_about_now(row["_accept_time"]) for row in read_rows(project, "_accept_time")] == [
        True
    ]
    assert all(map(is_about_now, commit_times(project)))
    read_a_short_step(project.serve())


def test_a_fast_host_that_outvotes_the_store_expires_nothing_early(make_project, clock):
    project = make_project({**TABLE, "upkeep": {"retain_age": "1h"}})
    import_one_row(project, clock)
    # As if the last commit had come from that host.
    last_commit = max(project.folder.glob("*/log/*.json"))
    yesterday = last_commit.stat().st_mtime - DAY
    os.utime(last_commit, (yesterday, yesterday))
    clock.set(DAY)
    project.run("upkeep", env=clock.environment())
    assert read_rows(project, "id") == [{"id": 0}]


def test_max_wait_works_on_a_table_whose_commit_times_are_in_the_future(make_project, clock):
    # The host that made the table outvotes the store, so it can leave such times behind.
    clock.set(DAY)
    project = make_project(TABLE, init=False)
    project.run("init", env=clock.environment())
    import_one_row(project, clock)
    server = project.serve()
    read_a_short_step(server)

    times = commit_times(project)
    assert not is_about_now(min(times)) and len(set(times)) == len(times)
    assert server.metric("headrace_compactor_commit_time_lead_seconds") > DAY - HOUR
    assert (
        "in the future"
        in wait_for(lambda: problem(server, "commit_times_ahead"), "a note")["message"]
    )


def leave_a_spool_in_the_future(make_project, clock, config):
    clock.set(HOUR)
    project = make_project(config, init=False)
    project.run("init", env=clock.environment())
    node = project.start("ingest", env=clock.environment())
    send_clicked(node, 0)
    node.kill()
    return project


def test_the_join_goes_on_over_a_spool_whose_accept_times_are_in_the_future(make_project, clock):
    project = leave_a_spool_in_the_future(make_project, clock, {**TABLE, "join": JOIN})
    server = project.serve()
    send_clicked(server, 1)
    assert wait_for_rows(project, 2, "click") == [{"click": 1}] * 2
    skew = wait_for(lambda: problem(server, "clock_skew"), "the status to tell")
    assert "accept times" in skew["message"]


def test_events_that_wait_in_the_future_raise_the_lag(make_project, clock, kafka_section):
    config = {**TABLE, "join": {**JOIN, "window": "1s"}, "kafka": kafka_section}
    project = leave_a_spool_in_the_future(make_project, clock, config)
    # This node's watermarks are at the true time, which is an hour before those events are due.
    project.start("ingest", "--spool", "sound")
    project.start("ingest")
    compactor, master = project.start("compact"), project.start("master")
    wait_for(lambda: compactor.metric("headrace_join_lag_seconds") >= 2, "the join's lag")
    wait_for(lambda: problem(master, "clock_skew"), "the status to tell")

    def lag():
        return max(stage["lag_seconds"] for stage in master.status()["stages"])

    wait_for(lambda: lag() >= 2, "the status's lag")
