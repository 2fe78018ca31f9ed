"""How batches reach the trainer: threads, recycled memory, shared memory and lazy attributes."""

import copy
import dataclasses
import json
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numbered_table import CONFIG, JOB, NumberedTable, ids_of, read

import headrace
from testbed.checkout import BINARY
from testbed.network import Network
from testbed.process import Process, wait_for

SHARING = "headrace_worker_sharing_trainers"
# A run then takes hundreds of fetches, and 512 KiB of shared memory at most.
SMALL = {"memory": "1MiB"}
TRAINER = """
import json, sys, time, headrace
loader = headrace.Loader(sys.argv[1], json.loads(sys.argv[2]), memory="1MiB")
positions = [position for batch in loader for position in batch.positions.tolist()]
print(json.dumps([positions, loader.stats()]), flush=True)
time.sleep(600)
"""


@pytest.fixture
def table(make_project):
    return NumberedTable(make_project(CONFIG))


def shared_mappings(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return [line.split()[1] for line in lines if "memfd:headrace-tensors" in line]


def read_until_shared(loader):
    batches = []
    while loader.stats()["transport"] != "shared_memory":
        batches.append(next(loader))
    return batches


def outcome_of(trainer):
    def printed():
        trainer.check_running()
        return trainer.output().endswith("}]\n") and json.loads(trainer.output().splitlines()[-1])

    return wait_for(printed, "the trainer to finish")


@pytest.mark.parametrize("where", ["in-process", "remote"])
@pytest.mark.parametrize("threads", [1, 12])
def test_any_number_of_threads_gives_one_order(table, where, threads):
    table.add(3000, 7, 2000)
    source = table.config if where == "in-process" else table.project.serve().url
    with headrace.Loader(source, {**JOB, "shuffle_seed": 3}, threads=threads) as loader:
        assert read(list(loader)) == table.stream(3)
        stats = loader.stats()
    assert (stats["transport"] == "in_process") == (where == "in-process")
    assert (stats["bytes_fetched"] > 0) == (where == "remote")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_views_outlive_their_batch_their_loader_and_a_fork(table):
    import torch

    table.add(4000)
    with headrace.Loader(table.config, {**JOB, "batch_size": 500}) as loader:
        kept = [(batch.positions[1:], torch.from_numpy(batch.dense)) for batch in loader]

    def reuse_memory_and_check():
        assert read(headrace.Loader(table.config, {**JOB, "batch_size": 500, "shuffle_seed": 1}))
        for number, (positions, dense) in enumerate(kept):
            ids = np.arange(500 * number, 500 * (number + 1))
            assert positions.tolist() == ids[1:].tolist()
            assert dense.numpy()[:, 0].tolist() == (ids / 2).tolist()

    if (child := os.fork()) == 0:
        try:
            reuse_memory_and_check()
            kept.clear()
            os._exit(0)
        finally:
            os._exit(1)
    reuse_memory_and_check()
    assert os.waitpid(child, 0)[1] == 0


def test_an_idle_process_gives_its_buffers_back(make_project, tmp_path):
    project = make_project(CONFIG)
    pq.write_table(pa.table({"id": np.arange(500_000)}), project.folder / "rows.parquet")
    project.run("import", "rows.parquet")
    # 200 MB of batches, all alive at once, and then all dropped.
    job = {
        "batch_size": 10_000,
        "dense": [{"name": f"n{n}", "columns": ["id"]} for n in range(100)],
    }
    script = """
import json, sys, time, headrace, psutil
loader = headrace.Loader(sys.argv[1], json.loads(sys.argv[2]))
batches = list(loader)
peak = psutil.Process().memory_info().rss
loader.close()
del batches
while psutil.Process().memory_info().rss > peak - 150e6:
    time.sleep(0.1)
"""
    command = [sys.executable, "-c", script, project.config, json.dumps(job)]
    trainer = Process("trainer", command, tmp_path / "trainer.log")
    trainer.spawn()
    try:
        assert trainer.wait(30) == 0
    finally:
        trainer.kill()


def test_lazy_attributes_act_as_ordinary_ones(table):
    with headrace.Loader(table.add(80).config, JOB) as loader:
        batches = list(loader)
    assert batches[0].cursor["position"] == 15 and batches[0].cursor is batches[0].cursor
    batches[0].keys.append("mine")
    assert batches[0].keys == ["id", "items", "mine"] and batches[1].keys == loader.keys
    copiers = [copy.copy, dataclasses.replace, lambda batch: pickle.loads(pickle.dumps(batch))]
    for batch, copier in zip(batches[2:], copiers, strict=True):
        copied = copier(batch)
        assert (ids_of(copied), copied.cursor) == (ids_of(batch), batch.cursor)
    assert not hasattr(batches[0], "nothing")


def test_tensors_come_through_shared_memory_that_only_the_worker_can_write(table):
    locks = table.add(20_000).project.lock()
    service = table.project.serve()
    keys = {"token": locks.tokens["train"], "ca_file": locks.authority.ca_file}
    with headrace.Loader(service.url, JOB, **SMALL, **keys) as loader:
        batches = read_until_shared(loader)
        assert (shared_mappings(os.getpid()), shared_mappings(service.pid)) == (["r--s"], ["rw-s"])
        assert read([*batches, *loader]) == table.stream()
        stats = loader.stats()
    # More than the memory holds, so it was reused.
    assert stats["bytes_fetched"] > stats["bytes_through_shared_memory"] > 512 << 10
    wait_for(lambda: not shared_mappings(os.getpid()) + shared_mappings(service.pid), "unmapping")


@pytest.mark.parametrize("limit", ["0B", "1KiB"])
def test_without_room_in_shared_memory_the_socket_is_used(table, limit):
    service = table.add(2000).project.start("serve", env={"HEADRACE__WORKER__SHARED_MEMORY": limit})
    with headrace.Loader(service.url, JOB, **SMALL) as loader:
        assert read(loader) == table.stream()
        stats = loader.stats()
    assert (stats["transport"], stats["bytes_through_shared_memory"]) == ("socket", 0)


def test_a_killed_worker_leaves_what_it_lent_and_its_successor_shares_again(table):
    master = table.add(30_000).project.start_readers(workers=1)
    worker = table.project.roles[-1]
    with headrace.Loader(master.url, JOB, **SMALL) as loader:
        batches = read_until_shared(loader)
        worker.kill()
        worker.start()
        assert read([*batches, *loader]) == table.stream()
        assert loader.stats()["transport"] == "shared_memory" and worker.metric(SHARING) == 1


def test_a_resume_in_mid_fetch_reads_the_right_rows(table):
    service = table.add(20_000).project.serve()
    with headrace.Loader(service.url, JOB, **SMALL) as loader:
        for _ in range(5):
            read_until_shared(loader)
            cursor = loader.state_dict()
            next(loader)
            loader.load_state_dict(cursor)
            assert ids_of(next(loader))[0] == cursor["position"] + 1
        first = loader.state_dict()["position"] + 1
        assert read(loader) == table.stream()[first:]


def test_a_killed_trainer_leaves_nothing_behind(table, tmp_path):
    service = table.add(20_000).project.serve()
    # It stops itself, or it would soon give up memory that it no longer uses.
    script = TRAINER.replace(
        "time.sleep(600)", f"import os; os.kill(os.getpid(), {signal.SIGSTOP:d})"
    )
    command = [sys.executable, "-c", script, service.url, json.dumps(JOB)]
    trainer = Process("trainer", command, tmp_path / "trainer.log")
    trainer.spawn()
    try:
        assert outcome_of(trainer)[1]["transport"] == "shared_memory"
        assert service.metric(SHARING) == len(shared_mappings(service.pid)) == 1
    finally:
        trainer.kill()
    wait_for(lambda: service.metric(SHARING) == len(shared_mappings(service.pid)) == 0, "its end")


def test_a_trainer_in_another_network_namespace_uses_the_socket(table, tmp_path):
    locks = table.add(2000).project.lock("192.0.2.1")
    folder, env = table.project.folder, {**table.project.env, **locks.environment("train")}
    with Network(tmp_path, ["service", "trainer"]) as network:
        address = f"{network.addresses['service']}:7400"
        commands = {
            "service": [BINARY, "serve", "--listen", address],
            "trainer": [sys.executable, "-c", TRAINER, f"https://{address}", json.dumps(JOB)],
        }
        processes = [
            Process(
                host, [*network.on(host), *command], folder / f"{host}.log", cwd=folder, env=env
            )
            for host, command in commands.items()
        ]
        try:
            for process in processes:
                process.spawn()
            positions, stats = outcome_of(processes[1])
        finally:
            for process in processes:
                process.kill()
    assert positions == table.stream()
    assert (stats["transport"], stats["bytes_through_shared_memory"]) == ("socket", 0)
