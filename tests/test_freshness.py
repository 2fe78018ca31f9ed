"""A job's lag, through real processes: what it counts, who is blamed, and what outlives a restart."""

import itertools
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, rows
from table_contents import lines

import headrace
from testbed.process import wait_for

FOLLOW = {**JOB, "follow": True, "freshness_sla": "2s"}
STAGES = ["spool", "kafka", "join", "table", "workers", "trainer"]


def job_when(master, condition, what):
    def found():
        return next(filter(condition, master.status()["jobs"]), None)

    return wait_for(found, what)


def remove(master, route, **query):
    url = f"{master.url}/v1/{route}?{urllib.parse.urlencode(query)}"
    try:
        with master.opener.open(urllib.request.Request(url, method="DELETE")) as reply:
            return reply.status
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code


@contextmanager
def repeating(action):
    """Calls `action` again and again in a thread, while the event that this gives is set."""
    allowed, over = threading.Event(), threading.Event()

    def repeat():
        while allowed.wait() and not over.wait(0.02):
            action()

    thread = threading.Thread(target=repeat)
    allowed.set()
    thread.start()
    try:
        yield allowed
    finally:
        over.set()
        allowed.set()
        thread.join()


def test_each_stage_is_blamed_when_it_stops(make_project, kafka_section):
    join = {"key": "id", "window": "200ms", "outcomes": {"click": {"type": "int32", "default": 0}}}
    project = make_project({**CONFIG, "kafka": kafka_section, "join": join})
    node, compactor, master = (project.start(role) for role in ("ingest", "compact", "master"))
    worker = project.start("worker", "--master", master.url)
    loader = headrace.Loader(master.url, {**FOLLOW, "batch_size": 1}, timeout=None)
    ids = itertools.count()

    def produce():
        with suppress(OSError):
            node.post("/v1/events", lines(rows([next(ids)])))
        time.sleep(0.2)

    def train():
        with suppress(headrace.HeadraceError, ValueError, StopIteration):
            next(loader)

    def assert_blamed(stage):
        def adds(seconds):
            return lambda job: (
                job["slowest_stage"] == stage and job["lag_by_stage"][stage] > seconds
            )

        first = job_when(master, adds(2), f"the {stage} to be blamed")
        later = job_when(master, adds(first["lag_by_stage"][stage] + 0.2), "its lag to rise")
        assert later["sla"] == "breached"
        assert later["lag_seconds"] == pytest.approx(sum(later["lag_by_stage"].values()))
        return {stage["name"]: stage for stage in master.status()["stages"]}[stage]

    def states():
        return [(stage["name"], stage["state"]) for stage in master.status()["stages"]]

    def recovery():
        position = master.status()["jobs"][0]["position"]
        job_when(master, lambda job: job["lag_seconds"] < 1 and job["position"] > position, "calm")

    with repeating(produce), repeating(train) as training, loader:
        job_when(master, lambda job: job["position"] > 0, "the first step")
        recovery()
        # Rows can arrive before the compactor's first report does.
        wait_for(lambda: states() == [(stage, "up") for stage in STAGES], "every stage to be up")

        training.clear()
        assert assert_blamed("trainer")["backlog"] > 0
        training.set()
        for stage, role in [("workers", worker), ("kafka", compactor), ("spool", node)]:
            recovery()
            role.pause()
            assert_blamed(stage)
            role.resume()

        recovery()
        unreadable = project.write("table/side/stages/ingest/torn", "{")
        assert assert_blamed("table")["state"] == "down"
        assert "torn" in master.status()["table"]["error"]
        unreadable.unlink()

        # The join waits for a node that has died, even once the status no longer does.
        recovery()
        known = {found["id"] for found in master.status()["nodes"]}
        second = project.start("ingest", env={"HEADRACE__INGEST__SPOOL": "second-spool"})
        (new,) = wait_for(lambda: {n["id"] for n in master.status()["nodes"]} - known, "its report")
        assert remove(master, "nodes", id=new) == 409
        second.kill()
        wait_for(lambda: remove(master, "nodes", id=new) == 204, "the node to be removed")
        assert assert_blamed("join")["backlog"] > 0


def test_lag_counts_prefetched_rows_but_not_too_few_for_a_step(make_project):
    table = NumberedTable(make_project(CONFIG))
    service = table.project.serve()
    table.send(service, 16)
    with headrace.Loader(service.url, {**FOLLOW, "freshness_sla": "100ms"}) as loader:
        next(loader)
        table.send(service, 15)
        idle = job_when(service, lambda job: job["position"] == 31, "the rows to be passed over")
        assert (idle["lag_seconds"], idle["slowest_stage"], idle["sla"]) == (0, None, "ok")

        table.send(service, 1)
        job_when(service, lambda job: job["sla"] == "breached", "the step to be overdue")
        next(loader)
        job_when(service, lambda job: job["lag_seconds"] == 0, "the step to be yielded")

        delays = "headrace_job_accept_to_trainer_seconds"
        wait_for(lambda: service.metric(f"{delays}_count") == 2, "both steps' delays")
        assert service.metric(f"{delays}_sum") > 0.1
        assert f'{delays}_bucket{{le="+Inf",job_name="numbered"}} 2' in service.get("/metrics")


def test_rows_that_came_late_count_from_when_they_were_accepted(make_project, kafka_section):
    table = NumberedTable(make_project({**CONFIG, "kafka": kafka_section}))
    node, master = table.project.start("ingest"), table.project.start("master")
    node.post("/v1/events", lines(rows([100])))
    accepted = time.time()
    table.add(16)
    table.project.start("compact")
    master.wait_for_rows(17)
    with headrace.Loader(master.url, FOLLOW):
        job_when(master, lambda job: job["rows_behind"] == 17, "the job to report")
        status = master.status()
        assert status["jobs"][0]["lag_seconds"] >= status["time"] - accepted


def test_a_job_whose_trainer_has_gone_stays_until_it_is_removed(make_project):
    table = NumberedTable(make_project(CONFIG)).add(16)
    master = table.project.start_readers(workers=1)
    name = 'a "job" & its\\name'
    with headrace.Loader(master.url, {**FOLLOW, "name": name, "freshness_sla": "1ms"}) as loader:
        next(loader)
        job_when(master, lambda job: job["position"] == 16, "the job to report")
        assert remove(master, "jobs", name=name) == 409
    with headrace.Loader(master.url, {**JOB, "name": "whole"}) as loader:
        next(loader)
    table.add(16)
    assert [(job["state"], job["sla"]) for job in master.status()["jobs"]] == [
        ("gone", "breached"),
        ("finished", None),
    ]

    master.stop()
    master.start()
    (job,) = master.status()["jobs"]
    assert (job["name"], job["position"], job["slowest_stage"]) == (name, 16, "trainer")
    assert master.status()["jobs"][0]["lag_seconds"] > job["lag_seconds"] > 0
    series = 'headrace_job_sla_breached{job_name="a \\"job\\" & its\\\\name"} 1'
    assert series in master.get("/metrics")

    assert [remove(master, "jobs", name=name) for _ in range(2)] == [204, 404]
    assert "job_name" not in master.get("/metrics")
    master.kill()
    master.start()
    assert master.status()["jobs"] == []
