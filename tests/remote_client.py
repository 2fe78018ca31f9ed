"""A producer or a trainer for a host that the test itself cannot reach. Each prints its rows' ids."""

import itertools
import sys
import time
from pathlib import Path

import headrace


def produce(address, stop_file):
    with headrace.Producer(address) as producer:
        for id in itertools.count():
            if Path(stop_file).exists():
                break
            producer.send({"id": id})
            print(id, flush=True)
            if producer.stats()["retries"]:
                print("retried", flush=True)
            time.sleep(0.02)


def train(address):
    job = {"name": "remote", "batch_size": 1, "follow": True, "passthrough": ["id"]}
    with headrace.Loader(address, job) as loader:
        for batch in loader:
            print(*batch.passthrough["id"].to_pylist(), flush=True)


if __name__ == "__main__":
    {"produce": produce, "train": train}[sys.argv[1]](*sys.argv[2:])
