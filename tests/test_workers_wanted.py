"""The number that autoscalers follow, from a real master with trainers that wait on its worker."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import headrace
from testbed.process import wait_for

CONFIG = {"table": {"name": "t"}, "columns": {"id": "int64"}, "worker": {"threads": 1}}
# A float's remainder is slow, so the worker is what the trainers wait for.
COSTLY = " OR ".join(f"id::double * {n} % 1009 % 13 = -1" for n in range(1, 51))


def read_until(done, url, name, remainders):
    for remainder in remainders:
        # A new filter each pass, so that no result of an earlier one can be reused.
        job = {"filter": f"{COSTLY} OR id % 20000 = {remainder}", "passthrough": ["id"]}
        with headrace.Loader(url, {**job, "name": name, "batch_size": 1}) as loader:
            for _ in loader:
                if done.is_set():
                    return


def test_trainers_that_wait_on_a_busy_worker_raise_the_workers_wanted(make_project):
    project = make_project(CONFIG)
    # A pass must take seconds, since a rank's waits are measured afresh in each run.
    pq.write_table(pa.table({"id": np.arange(5_000_000)}), project.folder / "rows.parquet")
    project.run("import", "rows.parquet")
    master = project.start("master")
    project.start("worker", "--master", master.url)
    assert master.metric("headrace_workers_wanted") == 1

    done, remainders = threading.Event(), itertools.count()
    with ThreadPoolExecutor() as pool:
        trainers = [pool.submit(read_until, done, master.url, name, remainders) for name in "ab"]
        try:
            wait_for(lambda: master.metric("headrace_workers_wanted") > 1, "more workers", 120)
        finally:
            done.set()
            for trainer in trainers:
                trainer.result()
    assert master.status()["workers_wanted"] == 2
