"""What a loader tells its trainer and the master about where it is, and what it waits for."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numbered_table import CONFIG, JOB, NumberedTable, ids_of, read

import headrace
from testbed.chaos.link import Link
from testbed.process import wait_for
from testbed.s3_proxy import S3Proxy

FOLLOW = {**JOB, "follow": True}


@pytest.fixture
def table(make_project):
    return NumberedTable(make_project(CONFIG))


class SlowLink(Link):
    def _copy(self, source, sink, replies):
        def receive_late(size):
            data = source.recv(size)
            time.sleep(0.15)
            return data

        slow = SimpleNamespace(recv=receive_late, shutdown=source.shutdown)
        super()._copy(slow if replies else source, sink, replies)


def job_status(service, **expected):
    """The only job's status, once it has these values."""

    def matching():
        return next((j for j in service.status()["jobs"] if j.items() >= expected.items()), None)

    return wait_for(matching, f"a job with {expected}")


def assert_stalled_by(loader, cause):
    stats = loader.stats()
    assert stats["bottleneck"] == cause, stats
    assert (
        stats["stall_share"] > 0.5 and stats["waited_seconds"] >= stats["seconds_by_cause"][cause]
    )


@pytest.mark.parametrize("where", ["in-process", "remote"])
def test_a_wait_at_the_head_is_for_new_data_and_shows_while_it_lasts(table, where):
    service = table.add(16).project.serve()
    loader = headrace.Loader(table.config if where == "in-process" else service.url, FOLLOW)
    assert loader.stats()["bottleneck"] is None
    with ThreadPoolExecutor() as pool, loader:
        pool.submit(read, loader)
        wait_for(lambda: loader.stats()["bottleneck"] == "no_new_data", "the wait to be named")
        wait_for(lambda: loader.stats()["stall_share"] > 0.9, "the wait to count")
        if where == "remote":
            assert job_status(service, bottleneck="no_new_data")["stall_share"] > 0.5


def test_a_slow_trainer_is_its_own_bottleneck(table):
    service = table.add(20_000).project.serve()
    with headrace.Loader(service.url, JOB) as loader:
        for _ in loader:
            time.sleep(0.05)
            if loader.stats()["bottleneck"] == "trainer":
                break
        stats = loader.stats()
        assert stats["bottleneck"] == "trainer" and stats["stall_share"] < 0.05
        assert stats["seconds_by_cause"]["trainer"] >= 0.05 * (stats["steps"] - 1)
        job_status(service, bottleneck="trainer")


@pytest.mark.parametrize("where", ["in-process", "remote"])
def test_a_costly_filter_makes_worker_cpu_the_bottleneck(make_project, where):
    project = make_project({**CONFIG, "worker": {"threads": 1}})
    ids = np.arange(200_000)
    pq.write_table(pa.table({"id": ids, "x": ids / 2}), project.folder / "rows.parquet")
    project.run("import", "rows.parquet")
    never = " OR ".join(f"id * {n} % 1009 % 13 = -1" for n in range(1, 51))
    job = {"filter": f"{never} OR id % 20000 = 0", "passthrough": ["id"], "batch_size": 1}
    loader = headrace.Loader(project.config if where == "in-process" else project.serve().url, job)
    assert len(list(loader)) == 10
    assert_stalled_by(loader, "worker_cpu")


def test_a_missing_worker_counts_as_worker_cpu(table):
    loader = headrace.Loader(table.add(16).project.start("master").url, JOB, timeout=0.2)
    with pytest.raises(headrace.WaitTimeout):
        next(loader)
    assert_stalled_by(loader, "worker_cpu")


def test_a_slow_store_is_the_bottleneck_and_so_is_one_that_hangs(make_project, minio):
    config = {**CONFIG, "table": {"name": "t", "store": minio.new_store()}}
    project = make_project(config, init=False)
    project.env |= minio.env
    project.run("init")
    table, master = NumberedTable(project).add(32, 32), project.start("master")
    with S3Proxy(minio.port) as proxy, ThreadPoolExecutor() as pool:
        project.start("worker", "--master", master.url, env=minio.env_through(proxy.url))
        proxy.delay = 1
        # The master needs a few seconds to learn how its workers spend their time.
        for seed in (1, 2):
            with headrace.Loader(master.url, {**JOB, "shuffle_seed": seed}) as loader:
                assert read(loader) == table.stream(seed)
        assert_stalled_by(loader, "storage")

        proxy.delay = 600
        with headrace.Loader(master.url, JOB) as loader:
            pool.submit(read, loader)
            wait_for(lambda: loader.stats()["bottleneck"] == "storage", "the store to be named")


def test_a_slow_network_is_the_bottleneck(table):
    service = table.add(96).project.serve()
    with closing(SlowLink(service.port)) as link:
        loader = headrace.Loader(link.url, JOB, memory=1)
        assert read(loader) == table.stream()
    assert_stalled_by(loader, "network")


def test_poll_never_waits_and_loses_nothing(table):
    service = table.add(16).project.serve()
    with headrace.Loader(service.url, {**FOLLOW, "end": 32}) as loader:
        assert ids_of(wait_for(loader.poll, "the first batch")) == list(range(16))
        wait_for(lambda: loader.poll() or loader.stats()["bottleneck"] == "no_new_data", "a stall")
        assert loader.poll() is None and loader.state_dict()["position"] == 15
        table.send(service, 16)
        assert ids_of(wait_for(loader.poll, "the second batch")) == list(range(16, 32))
        with pytest.raises(StopIteration):
            wait_for(loader.poll, "the end")


def test_the_position_passes_rows_that_make_no_step_but_never_a_prefetched_one(table):
    service = table.add(40).project.serve()
    job = {**FOLLOW, "filter": "id < 45 OR id >= 100"}
    with headrace.Loader(service.url, job) as loader:
        next(loader)
        assert job_status(service, position=16)["lag_seconds"] > 0
        next(loader)
        job_status(service, position=40, lag_seconds=0)

        # From here on the trainer is busy. Eight rows wait for a step; five more do not make one.
        table.send(service, 60)
        job_status(service, position=100, lag_seconds=0)
        table.send(service, 3)
        assert job_status(service, position=32)["lag_seconds"] > 0
        assert ids_of(next(loader)) == [*range(32, 45), 100, 101, 102]
        job_status(service, position=103, lag_seconds=0)


def test_the_master_hears_how_old_rows_were_when_the_trainer_got_them(make_project):
    config = {"table": {"name": "t", "event_time": "ts"}, "columns": {"ts": "timestamp"}}
    service, began = make_project(config).serve(), time.time()
    an_hour_ago = pa.array([int((began - 3600) * 1e6)] * 3, pa.timestamp("us"))
    with headrace.Producer(service.url) as producer:
        producer.send(pa.table({"ts": an_hour_ago}))
    job = {"name": "j", "batch_size": 1, "follow": True, "end": 3, "passthrough": ["ts"]}
    with headrace.Loader(service.url, job) as loader:
        assert len(list(loader)) == 3
    since_accept, since_event = (
        service.metric(f"headrace_job_{clock}_to_trainer_seconds_sum") / 3
        for clock in ("accept", "event")
    )
    assert 0 < since_accept < since_event - 3600 < time.time() - began
