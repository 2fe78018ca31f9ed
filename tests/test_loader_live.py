"""Loaders on a table that is growing."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, ids_of, open_ranks, read, read_together

import headrace
from testbed.process import wait_for

FOLLOW = {**JOB, "follow": True}


@pytest.fixture
def table(make_project):
    return NumberedTable(make_project(CONFIG))


@pytest.fixture
def service(table):
    return table.project.serve()


@pytest.fixture(params=["in-process", "remote"])
def source(request, table, service):
    return table.config if request.param == "in-process" else service.url


def test_a_follower_gets_rows_as_they_come_and_a_bounded_run_does_not(table, service, source):
    table.send(service, 20)
    follower, bounded = headrace.Loader(source, FOLLOW), headrace.Loader(source, JOB)
    latest = headrace.Loader(source, {**FOLLOW, "start": "latest"})
    assert ids_of(next(follower)) == list(range(16))
    table.send(service, 16)
    assert ids_of(next(follower)) == list(range(16, 32))
    assert ids_of(next(latest)) == list(range(20, 36))
    assert read(bounded) == list(range(20))


def test_ranks_agree_on_bounds_while_the_table_grows(table, service):
    loaders = {"a": [], "b": []}
    for rank in range(3):
        for run_id, ranks in loaders.items():
            table.send(service, 12)
            ranks.append(headrace.Loader(service.url, JOB, rank, 3, run_id=run_id))
    assert read_together(loaders["a"]) == list(range(12))
    assert read_together(loaders["b"]) == list(range(24))
    assert read_together(open_ranks(service.url, JOB, 3, run_id="a")) == list(range(72))


def test_ranks_agree_on_bounds_across_a_restart_of_the_master(table):
    master = table.add(10).project.start_readers(workers=1)
    first = headrace.Loader(master.url, JOB, 0, 2)
    master.kill()
    table.add(10)
    master.start()
    assert read_together([first, headrace.Loader(master.url, JOB, 1, 2)]) == list(range(10))


def test_max_wait_makes_short_steps_at_the_head_and_full_ones_in_a_backfill(table, service):
    for _ in range(3):
        table.send(service, 12)
    loaders = open_ranks(service.url, {**FOLLOW, "max_wait": "1ms"}, 2)
    assert read_together(loaders, steps=1) == list(range(32))
    assert read_together(loaders, steps=1) == list(range(32, 36))
    table.send(service, 1)
    table.send(service, 4)
    assert read_together(loaders, steps=1) == [36, 37]
    assert read_together(loaders, steps=1) == [38, 39, 40]


def test_a_quiet_stream_gives_control_back_to_all_ranks_at_the_same_step(table, service):
    table.send(service, 70)
    prompt, late = open_ranks(service.url, FOLLOW, 2, idle_after=0.3)
    assert len(list(prompt)) == 2
    table.send(service, 26)
    # The rows for a third step are there by now, but came after the pause.
    assert len(list(late)) == 2
    assert prompt.idle and late.idle and prompt.state_dict() == late.state_dict()
    while not (positions := read_together([prompt, late])):
        assert prompt.idle and late.idle
    assert positions == list(range(64, 96))


def test_a_stalled_job_does_not_hold_up_a_fast_one(table, service):
    table.add(*[2000] * 12)
    stalled = headrace.Loader(service.url, {**JOB, "name": "stalled"}, memory="1MiB")
    first = ids_of(next(stalled))
    fast = {**JOB, "batch_size": 4096, "shuffle_seed": 1}
    assert read(headrace.Loader(service.url, fast)) == table.stream(1)
    assert first + read(stalled) == table.stream()


def test_status_shows_a_jobs_position_and_lag(table, service):
    table.send(service, 32)
    with headrace.Loader(service.url, {**FOLLOW, "freshness_sla": "1ms"}) as loader:

        def status_at(position):
            return next((j for j in service.status()["jobs"] if j["position"] == position), None)

        next(loader)
        wait_for(lambda: status_at(16), "the job to report")
        assert status_at(16)["lag_seconds"] > 0 and status_at(16)["sla"] == "catching_up"
        next(loader)
        wait_for(lambda: status_at(32), "the job to catch up")
        expected = {"name": "numbered", "position": 32, "lag_seconds": 0, "sla": "ok"}
        assert status_at(32).items() >= expected.items()
        table.send(service, 16)
        assert status_at(32)["sla"] == "breached"
    assert [job["state"] for job in service.status()["jobs"]] == ["gone"]


def test_waiting_releases_the_gil_and_other_threads_can_mark_and_close(table, service, source):
    table.send(service, 16)
    loader = headrace.Loader(source, FOLLOW)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read, loader)
        wait_for(lambda: loader.state_dict()["position"] == 15, "the first step")
        loader.mark("while-waiting")
        loader.close()
        assert reading.result(timeout=30) == list(range(16))
    with pytest.raises(headrace.InvalidError, match="closed"):
        read(loader)


def test_ctrl_c_ends_a_wait_and_loses_nothing(table, service):
    program = f"""
import headrace
loader = headrace.Loader({service.url!r}, {FOLLOW!r})
try:
    print("waiting", flush=True)
    next(loader)
except KeyboardInterrupt:
    print("interrupted", flush=True)
print(next(loader).positions[0])
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as trainer:
        assert trainer.stdout.readline() == b"waiting\n"
        wait_for(lambda: service.status()["jobs"], "the job to report")
        trainer.send_signal(signal.SIGINT)
        assert trainer.stdout.readline() == b"interrupted\n"
        table.send(service, 16)
        assert trainer.stdout.readline() == b"0\n"


def test_a_signal_that_comes_just_before_a_step_loses_nothing(table):
    table.add(60_000)

    def interrupt(*_):
        raise KeyboardInterrupt

    loader = headrace.Loader(table.config, JOB)
    handler = signal.signal(signal.SIGPROF, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_PROF, 0.001)
            list(loader)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
    last = loader.state_dict()["position"]
    assert ids_of(next(loader))[0] == (0 if last is None else last + 1)


@pytest.mark.parametrize("where", ["in-process", "remote"])
def test_the_compactor_hears_of_a_waiting_job_and_of_its_end(make_project, where):
    table = NumberedTable(make_project({**CONFIG, "table": {"name": "numbered"}}))
    service = table.project.serve()
    source = table.config if where == "in-process" else service.url
    notes = table.project.folder / "table/side/stages/demands"

    def is_hurried():
        return service.metric("headrace_compactor_job_waiting") == 1

    # Had either of these asked, its smaller step would name the note.
    shuffled = headrace.Loader(source, {**FOLLOW, "batch_size": 4, "shuffle_seed": 1})
    with shuffled, headrace.Loader(source, {**JOB, "batch_size": 2}):
        with headrace.Loader(source, FOLLOW) as follower:
            wait_for(is_hurried, "the compactor to hear of the job")
            table.send(service, 16)
            assert ids_of(next(follower)) == list(range(16))
            assert [note.name for note in notes.glob("*") if "#" not in note.name] == ["16"]
            assert json.loads(table.project.run("verify", "--json").stdout)["unchecked"] == []
        wait_for(lambda: not is_hurried(), "the usual pace")
