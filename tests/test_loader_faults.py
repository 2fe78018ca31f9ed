"""Loaders whose master, workers or files fail."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, ids_of, read

import headrace
from testbed.process import free_port, wait_for

SHUFFLED = {**JOB, "shuffle_seed": 4, "batch_size": 50}


@pytest.fixture
def table(make_project):
    return NumberedTable(make_project(CONFIG)).add(*[200] * 6)


def unhurried(master, **options):
    """A loader that fetches one step at a time, so that a fault always lands in mid-stream."""
    return headrace.Loader(master.url, SHUFFLED, memory=1, **options)


def start_worker(table, master):
    worker = table.project.start("worker", "--master", master.url)
    wait_for(lambda: worker.url in worker_addresses(master), "the worker to join")
    return worker


def worker_addresses(master):
    return [worker["address"] for worker in master.status()["workers"]]


def test_with_no_master_a_loader_says_so_and_gives_up(caplog):
    address = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(headrace.WaitTimeout, match=f"no master answers at {address}.*serve"):
        headrace.Loader(address, JOB, timeout=2.5)
    assert [(r.levelno, "no master" in r.getMessage()) for r in caplog.records] == [
        (logging.WARNING, True)
    ]


def test_with_no_worker_a_loader_says_so_and_can_go_on_later(table):
    master = table.project.start("master")
    loader = headrace.Loader(master.url, JOB, timeout=1)
    with pytest.raises(headrace.WaitTimeout, match=r"no worker.*headrace worker"):
        next(loader)
    start_worker(table, master)
    assert read(loader) == table.stream()


def test_roles_start_in_any_order(table):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(lambda: read(headrace.Loader(url, JOB)))
        table.project.start("worker", "--master", url)
        table.project.start("master", port=port)
        assert reading.result(timeout=60) == table.stream()


def test_a_loader_rides_out_a_restart_of_the_master_and_the_loss_of_every_worker(table):
    master = table.project.start("master")
    worker = start_worker(table, master)
    loader = unhurried(master)
    positions = ids_of(next(loader))
    master.kill()
    worker.kill()
    master.start()
    start_worker(table, master)
    assert positions + read(loader) == table.stream(4)


def test_a_frozen_workers_splits_are_run_elsewhere(table):
    master = table.project.start("master")
    frozen = start_worker(table, master)
    loader = unhurried(master)
    positions = ids_of(next(loader))
    frozen.pause()
    start_worker(table, master)
    assert positions + read(loader) == table.stream(4)


def test_a_worker_drains_on_sigterm(table):
    master = table.project.start("master")
    leaving = start_worker(table, master)
    loader = unhurried(master)
    positions = ids_of(next(loader))
    staying = start_worker(table, master)
    assert leaving.stop() == 0
    assert worker_addresses(master) == [staying.url]
    assert positions + read(loader) == table.stream(4)


def test_a_trainer_may_pause_for_longer_than_anything_remembers_it(table):
    """Minutes of checkpointing cost a rank its place at the master and its results at the workers.

    Here both are gone at once, for longer than the loader's timeout.
    """
    master = table.project.start("master")
    worker = start_worker(table, master)
    loader = unhurried(master, timeout=3)
    positions = ids_of(next(loader))
    master.kill()
    worker.kill()
    with pytest.raises(headrace.WaitTimeout):
        headrace.Loader(master.url, JOB, timeout=3.5)
    master.start()
    start_worker(table, master)
    assert positions + read(loader) == table.stream(4)


@pytest.mark.parametrize("where", ["in-process", "remote"])
def test_a_split_that_fails_everywhere_fails_its_own_job_and_no_other(table, where):
    source = table.config if where == "in-process" else table.project.start_readers().url
    path = table.commits()[3]["files"][0]["path"]
    file = table.project.folder / "table" / path
    whole = file.read_bytes()
    file.write_bytes(whole[:-200])
    failing = headrace.Loader(source, {**JOB, "batch_size": 100})
    other = headrace.Loader(source, {**JOB, "start": 800})
    positions = []
    for _ in range(2):
        with pytest.raises(headrace.HeadraceError, match=f"block 3 failed.*{path}"):
            for batch in failing:
                positions += ids_of(batch)
    assert positions == list(range(600))
    assert read(other) == list(range(800, 1200))

    file.write_bytes(whole)
    failing.load_state_dict(failing.state_dict())
    assert read(failing) == list(range(600, 1200))


def test_the_master_needs_no_keys_and_refuses_another_tables_worker(table, make_project):
    keys = table.project.folder / "keys.toml"
    hidden = keys.rename(keys.with_name("hidden"))
    master = table.project.start("master")
    hidden.rename(keys)
    stranger = make_project(CONFIG).run(
        "worker", "--master", master.url, "--listen", "127.0.0.1:0", check=False
    )
    assert stranger.returncode == 1 and "the worker is for another" in stranger.stderr
    worker = start_worker(table, master)
    assert read(headrace.Loader(master.url, JOB)) == table.stream()
    with pytest.raises(headrace.InvalidError, match="is not a master"):
        headrace.Loader(worker.url, JOB)


def test_a_cursor_past_the_end_of_a_restored_table_is_refused(table, tmp_path):
    shutil.copytree(table.project.folder, tmp_path / "backup")
    newer = headrace.Loader(table.add(10).config, JOB)
    read(newer)
    restored = headrace.Loader(tmp_path / "backup" / "headrace.toml", JOB)
    restored.load_state_dict(newer.state_dict())
    with pytest.raises(headrace.InvalidError, match=r"position 1209.*only 1200 rows"):
        next(restored)


def test_workers_read_only_the_columns_that_a_job_needs(make_project):
    project = make_project({"table": {"name": "t"}, "columns": {"id": "int64", "text": "string"}})
    lines = (f"{i},{hash((i, 1)):x}{hash((i, 2)):x}" for i in range(50_000))
    project.run("import", project.write("rows.csv", "\n".join(lines)))
    service, totals = project.serve(), []
    for column in ("id", "text"):
        list(headrace.Loader(service.url, {"passthrough": [column]}))
        totals.append(service.metric("headrace_store_read_bytes_total"))
    assert totals[0] * 10 < totals[1]
    assert service.metric("headrace_worker_rows_decoded_total") == 100_000
