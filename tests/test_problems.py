"""Each way for data to stop arriving fails `headrace status --check`, and harmless things do not.

A problem counts only after it has lasted some seconds, so the cases run side by side.
"""

import functools
import http.client
import itertools
import json
import re
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from random import Random

import pytest
from kafka_topics import create_topic, produce
from numbered_table import CONFIG, JOB, NumberedTable, rows
from table_contents import lines

import headrace
from testbed.checkout import BINARY
from testbed.process import wait_for
from testbed.project import Project

FOLLOW = {**JOB, "name": "ctr", "follow": True, "batch_size": 1, "freshness_sla": "1h"}
FRESH = "Every job is getting fresh data"
# Longer than any problem's grace.
WATCHED_SECONDS = 22


class Scene:
    """One case's projects, threads and loaders, which end with it."""

    def __init__(self, folder, kafka, stack):
        self.folder, self.kafka, self.stack = folder, kafka, stack
        self.ids = itertools.count()

    def project(self, **sections):
        self.latest = self.stack.enter_context(Project(self.folder, {**CONFIG, **sections}))
        self.latest.run("init")
        return self.latest

    def serve_on_small_disk(self, folder):
        project = self.project(ingest={"memory": "32MiB"})
        (self.folder / folder).mkdir(exist_ok=True)
        mount = f"mv {folder} old && mkdir {folder} && mount -t tmpfs -o size=48m none {folder}"
        inside = f'{mount} && cp -a old/. {folder} && exec "$0" "$@"'
        script = f"exec unshare --map-root-user --mount sh -c '{inside}' {BINARY} \"$@\""
        wrapper = project.write("wrapper", f"#!/bin/sh\n{script}\n")
        wrapper.chmod(0o755)
        return self.stack.enter_context(Project(self.folder, binary=wrapper)).serve()

    def kafka_section(self):
        return {"brokers": self.kafka, "topic": f"test-{uuid.uuid4().hex}"}

    def rows(self, count=5):
        return rows(itertools.islice(self.ids, count))

    @contextmanager
    def repeating(self, action, pause=0.25):
        """Calls `action` again and again. A producer carries on when it is refused."""
        over = threading.Event()

        def repeat():
            while not over.is_set():
                with suppress(OSError, http.client.HTTPException):
                    action()
                over.wait(pause)

        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(repeat)
            try:
                yield
            finally:
                over.set()
        running.result()

    def sending(self, node, body=None, headers=dict):
        body = body or (lambda: lines(self.rows()))
        return self.repeating(lambda: node.post("/v1/events", body(), headers()))

    def train(self, loader, step_seconds=0):
        """Takes steps in a thread, until the function that this returns is called."""

        def take_steps():
            with suppress(ValueError, headrace.HeadraceError):
                for _ in loader:
                    time.sleep(step_seconds)

        thread = threading.Thread(target=take_steps)
        thread.start()

        def stop():
            loader.close()
            thread.join()

        self.stack.callback(stop)
        return stop

    def follow(self, master, **keys):
        return self.train(headrace.Loader(master.url, {**FOLLOW, **keys}, timeout=None))

    def command(self, master, *arguments):
        locks = self.latest.locks
        env = locks.environment("observe") if locks else None
        return self.latest.run("status", "--at", master.url, *arguments, check=False, env=env)

    def fails(self, master, kind, headline):
        """Waits for the problem, and checks that the command, the status and the metrics agree."""

        def found():
            status = master.status()
            problems = [p for p in status["problems"] if p["kind"] == kind and p["fails_check"]]
            return problems and re.search(headline, status["headline"]) and problems[0]

        problem = wait_for(found, f"{kind} to head the status", timeout=90)
        assert re.search("`[^`]+`", problem["remedy"])
        check = self.command(master, "--check")
        assert check.returncode == 1
        assert problem["remedy"] in check.stdout
        job = f',job_name="{problem["job"]}"' if problem["job"] else ""
        assert f'headrace_problem{{kind="{kind}"{job}}} 1' in master.get("/metrics")
        return problem

    def passes(self, master):
        wait_for(lambda: not master.status()["problems"], "the problems to end")
        check = self.command(master, "--check")
        assert (check.returncode, check.stdout) == (0, "")

    def never_fails(self, master):
        kinds, end = set(), time.monotonic() + WATCHED_SECONDS
        while time.monotonic() < end:
            kinds |= {p["kind"] for p in master.status()["problems"] if p["fails_check"]}
            time.sleep(0.5)
        assert kinds == set()


@contextmanager
def filled(role, folder):
    """Keeps the disk full, whatever the role frees on it."""
    filler, over = Path(f"/proc/{role.pid}/cwd/{folder}/filler"), threading.Event()

    def fill():
        with filler.open("wb", buffering=0) as file:
            while not over.is_set():
                try:
                    file.write(bytes(1 << 20))
                except OSError:
                    over.wait(0.01)

    thread = threading.Thread(target=fill)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        filler.unlink()


def every_row_is_rejected(scene):
    service = scene.project().serve()
    with scene.sending(service, lambda: '{"id": "secret"}'):
        problem = scene.fails(service, "rows_rejected", r'^Every row is rejected .*"id".* int64')
    assert "secret" not in json.dumps(problem)
    with scene.sending(service):
        scene.passes(service)


def every_row_of_one_producer_is_rejected(scene):
    service = scene.project().serve()
    with scene.sending(service, lambda: lines(scene.rows(50))):
        named = {"Headrace-Producer": "secret"}
        with scene.sending(service, lambda: '{"id": "x"}\n' * 4, lambda: named):
            problem = scene.fails(service, "rows_rejected", "^Every row from one producer")
        assert "secret" not in json.dumps(problem)
        scene.passes(service)


def every_record_of_a_topic_is_rejected(scene):
    topic = f"test-{uuid.uuid4().hex}"
    create_topic(scene.kafka, topic)
    produce(scene.kafka, topic, [b'{"id": "x"}'] * 100)
    project = scene.project(kafka={**scene.kafka_section(), "sources": [{"topic": topic}]})
    service = project.serve()
    scene.fails(service, "rows_rejected", f'^Every record of the topic "{topic}" is rejected')
    produce(scene.kafka, topic, [b'{"id": 1}'])
    scene.passes(service)


def every_request_is_refused(scene):
    project = scene.project()
    project.lock(tls=False)
    service = project.serve()

    def announce_too_much():
        connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=60)
        token = f"Bearer {project.locks.tokens['produce']}"
        headers = {"Content-Length": str(1 << 30), "Authorization": token}
        with closing(connection):
            connection.request("POST", "/v1/events", headers=headers)
            assert connection.getresponse().status == 413

    for cause, refused in [
        (
            "for a missing or wrong token",
            scene.sending(service, None, lambda: {"Authorization": ""}),
        ),
        ("as too large", scene.repeating(announce_too_much)),
        ("as invalid", scene.sending(service, lambda: b"\x1f\x8b not gzip")),
    ]:
        with refused:
            scene.fails(service, "requests_refused", f"^Every request .* is refused {cause}")
    with scene.sending(service):
        scene.passes(service)


def the_spools_disk_fills(scene):
    service = scene.serve_on_small_disk("spool")
    # RocksDB sets room aside for its log, and large rows soon use that up.
    random = Random(1)
    large = json.dumps({"id": 1, "items": [random.getrandbits(60) for _ in range(100_000)]})
    with filled(service, "spool"), scene.sending(service, lambda: large):
        scene.fails(service, "spool_full", "^The spool's disk is full")
    with scene.sending(service):
        scene.passes(service)


def the_tables_disk_fills_so_that_no_node_can_report(scene):
    service = scene.serve_on_small_disk("table")
    wait_for(lambda: service.status()["nodes"], "the node to report")
    with filled(service, "table"):
        scene.fails(service, "store_unwritable", "^The table's disk is full")
    scene.passes(service)


def a_producer_starts_again_at_sequence_zero(scene):
    service = scene.project().serve()

    def numbered(producer):
        sequences = map(str, itertools.count())
        return lambda: {"Headrace-Producer": producer, "Headrace-Sequence": next(sequences)}

    first_run = numbered("web")
    for _ in range(3):
        service.post("/v1/events", lines(scene.rows(1)), first_run())
    service.wait_for_rows(3)
    service.post("/v1/events", lines(scene.rows(1)), numbered("web")())
    scene.fails(service, "rows_repeated", "reusing its sequence numbers.* dropped as repeats")
    assert 'the producer "web" sent other rows under sequence 0' in service.output()
    with scene.sending(service, None, numbered("web-2")):
        scene.passes(service)


def the_label_is_renamed(scene):
    service = scene.project().serve()
    scene.follow(service)
    with scene.sending(service):
        wait_for(lambda: service.status()["headline"] == FRESH, "the job to get rows")
    with scene.sending(service, lambda: lines(scene.rows()).replace('"label"', '"clicked"')):
        problem = scene.fails(service, "label_missing", "^ctr gets no rows, .* label")
    assert problem["job"] == "ctr"
    with scene.sending(service):
        scene.passes(service)


def a_source_topic_does_not_exist(scene):
    topic = f"test-{uuid.uuid4().hex}"
    project = scene.project(kafka={**scene.kafka_section(), "sources": [{"topic": topic}]})
    service = project.serve()
    scene.fails(service, "topic_missing", topic)
    create_topic(scene.kafka, topic)
    scene.passes(service)


def an_outcome_goes_silent_long_before_a_window_closes(scene):
    join = {"key": "id", "window": "1h", "outcomes": {"click": {"type": "int32", "default": 0}}}
    service = scene.project(join=join).serve()
    clicks = lines({"id": id, "click": 1} for id in range(5))
    clicking = functools.partial(scene.repeating, lambda: service.post("/v1/outcomes", clicks))
    with clicking(), scene.sending(service):
        wait_for(lambda: service.metric("headrace_join_events_waiting") > 150, "steady clicks")
    with scene.sending(service):
        scene.fails(service, "outcome_silent", "click outcomes have stopped")
        with clicking():
            scene.passes(service)


def the_only_ingest_node_stops(scene):
    project = scene.project()
    node, master = project.start("ingest"), project.start("master")
    node.post("/v1/events", lines(scene.rows(1)))
    master.wait_for_rows(1)
    assert node.stop() == 0
    master.kill()
    master.start()
    scene.fails(master, "ingest_stopped", "^The last ingest node has stopped")
    node.start()
    scene.passes(master)

    node.kill()
    problem = scene.fails(master, "node_silent", "^An ingest node stopped reporting")
    removal = re.search("`headrace status (--remove-node .*?)`", problem["remedy"])[1]
    assert scene.command(master, *removal.split()).returncode == 0
    scene.passes(master)


def the_compactor_and_the_workers_stop(scene):
    project = scene.project(kafka=scene.kafka_section())
    project.start("ingest")
    master = project.start("master")
    scene.stack.enter_context(headrace.Loader(master.url, FOLLOW))
    scene.fails(master, "stage_down", "^No compactor is running")
    project.start("compact")
    scene.fails(master, "stage_down", "^No worker is running")
    project.start("worker", "--master", master.url)
    scene.passes(master)


def one_of_four_ranks_starts(scene):
    service = scene.project().serve()
    for rank in range(4):
        scene.stack.enter_context(headrace.Loader(service.url, FOLLOW, rank, 4))
        if rank == 0:
            scene.fails(service, "ranks_missing", "^Only 1 of 4 ranks of ctr is running")
    scene.passes(service)


def the_stream_is_idle_for_longer_than_max_idle(scene):
    service = scene.project().serve()
    service.post("/v1/events", lines(scene.rows(1)))
    scene.follow(service, name="patient")
    scene.follow(service, max_idle="8s")
    scene.fails(service, "stream_idle", r"^No new events for \d+ s$")
    assert "BREACHED its max_idle of 8 s" in scene.command(service).stdout
    assert scene.command(service, "--check", "--job", "patient").returncode == 0
    with scene.sending(service):
        scene.passes(service)


def a_breached_trainer_is_relaunched(scene):
    table = NumberedTable(scene.project())
    service, job = table.project.serve(), {**FOLLOW, "freshness_sla": "1s"}
    table.send(service, 2)

    def standing():
        return [(job["state"], job["sla"]) for job in service.status()["jobs"]]

    with headrace.Loader(service.url, job) as first:
        next(first), next(first)
        cursor = first.state_dict()
        wait_for(lambda: standing() == [("running", "ok")], "the job to reach the head")
    with scene.sending(service):
        wait_for(lambda: standing() == [("gone", "breached")], "the breach")
        second = headrace.Loader(service.url, job, timeout=None)
        wait_for(lambda: standing()[0][0] == "running", "the relaunch")
        assert standing() == [("running", "breached")]
        second.load_state_dict(cursor)
        scene.train(second, step_seconds=1)
        wait_for(lambda: service.status()["jobs"][0]["position"] > 3, "slow steps")
        assert standing() == [("running", "breached")]


def rows_wait_for_a_full_batch(scene):
    table = NumberedTable(scene.project())
    service = table.project.serve()
    scene.follow(service, batch_size=16, freshness_sla="2s")
    table.send(service, 15)
    waiting = r"15 rows have waited \d+ s for a full batch"
    wait_for(lambda: re.match(waiting, service.status()["headline"]), "the headline")
    view = scene.command(service).stdout
    assert re.search(rf"^ctr: {waiting} \(see max_wait\)", view, re.MULTILINE)
    assert "0 s behind" not in view
    assert scene.command(service, "--check").returncode == 0
    table.send(service, 1)
    scene.passes(service)


def a_few_bad_rows_retries_and_selective_jobs_are_no_problem(scene):
    service = scene.project().serve()
    scene.follow(service, name="filtered", filter="id < 0")
    scene.follow(service, name="sampled", sample={"rate": 1e-9})
    sequences = itertools.count()

    def send_twice():
        body = lines(scene.rows()) + '\n{"id": "x"}'
        headers = {"Headrace-Producer": "web", "Headrace-Sequence": str(next(sequences))}
        for _ in range(2):
            service.post("/v1/events", body, headers)

    with scene.repeating(send_twice):
        scene.never_fails(service)
    assert service.metric("headrace_compactor_rows_repeated_total") > 0


def a_stray_request_and_a_rerun_on_an_idle_stream_are_no_problem(scene):
    service = scene.project().serve()
    for sequence in [*range(30), *range(30)]:
        headers = {"Headrace-Producer": "backfill", "Headrace-Sequence": str(sequence)}
        service.post("/v1/events", lines(rows([sequence])), headers)
    service.post("/v1/events", '{"id": "x"}')
    with pytest.raises(OSError, match="400"):
        service.post("/v1/events", "{}", {"Headrace-Sequence": "x"})
    scene.never_fails(service)
    assert service.metric("headrace_compactor_rows_repeated_total") == 30


def a_rolling_restart_is_no_problem(scene):
    project = scene.project()
    old, master = project.start("ingest"), project.start("master")
    project.start("ingest", "--spool", "second-spool")
    assert old.stop() == 0
    scene.never_fails(master)


def a_table_that_only_imports_feed_is_idle_and_no_problem(scene):
    table = NumberedTable(scene.project()).add(3)
    master = table.project.start("master")
    wait_for(lambda: re.match("No new events for", master.status()["headline"]), "the headline")
    scene.passes(master)


CASES = [
    the_only_ingest_node_stops,
    the_compactor_and_the_workers_stop,
    an_outcome_goes_silent_long_before_a_window_closes,
    a_table_that_only_imports_feed_is_idle_and_no_problem,
    one_of_four_ranks_starts,
    a_few_bad_rows_retries_and_selective_jobs_are_no_problem,
    a_stray_request_and_a_rerun_on_an_idle_stream_are_no_problem,
    a_rolling_restart_is_no_problem,
    every_row_of_one_producer_is_rejected,
    the_label_is_renamed,
    every_row_is_rejected,
    every_record_of_a_topic_is_rejected,
    every_request_is_refused,
    the_spools_disk_fills,
    the_tables_disk_fills_so_that_no_node_can_report,
    a_producer_starts_again_at_sequence_zero,
    a_source_topic_does_not_exist,
    the_stream_is_idle_for_longer_than_max_idle,
    a_breached_trainer_is_relaunched,
    rows_wait_for_a_full_batch,
]


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory, kafka):
    """Starts the cases that pytest has selected."""

    def play(case, folder):
        with ExitStack() as stack:
            case(Scene(folder, kafka, stack))

    tests = [test for test in request.session.items if test.function is test_status]
    cases = [test.callspec.params["case"] for test in tests]
    with ThreadPoolExecutor(10) as threads:
        yield {case: threads.submit(play, case, tmp_path_factory.mktemp("case")) for case in cases}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_status(outcomes, case):
    outcomes[case].result()


def test_a_replay_has_no_max_idle(make_project):
    table = NumberedTable(make_project(CONFIG)).add(16)
    service = table.project.serve()
    with headrace.Loader(service.url, {**JOB, "max_idle": "5m"}) as loader:
        next(loader)
        loader.mark("v1")

    def max_idles():
        return {job["name"]: job["max_idle_seconds"] for job in service.status()["jobs"]}

    with headrace.Loader.replay(service.url, "v1"):
        wait_for(lambda: "replay of v1" in max_idles(), "the replay to be listed")
        assert max_idles()["replay of v1"] is None
    assert 300 in max_idles().values()


def test_max_idle_changes_no_cursor(make_project):
    table = NumberedTable(make_project(CONFIG)).add(16)

    def cursor(job):
        with headrace.Loader(table.config, job) as loader:
            return next(loader).cursor

    assert cursor({**JOB, "max_idle": "5m"}) == cursor(JOB)
    with pytest.raises(headrace.HeadraceError, match="max_idle"):
        cursor({**JOB, "max_idle": "0s"})
