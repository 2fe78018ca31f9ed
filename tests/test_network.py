"""Roles on hosts of their own, with TLS and tokens, and links that fail."""

import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from table_contents import read_table

from testbed.checkout import BINARY
from testbed.network import Network
from testbed.process import Process, wait_for

CONFIG = {
    "table": {"name": "clicks", "commit_interval": "100ms"},
    "columns": {"id": "int64"},
    "server": {"listen": "0.0.0.0:7400"},
    "worker": {"threads": 1},
}
HOSTS = ["ingest", "master", "worker1", "worker2", "producer", "trainer"]
CLIENT = [sys.executable, Path(__file__).with_name("remote_client.py")]


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path, HOSTS) as network:
        yield network


@pytest.fixture
def project(make_project):
    return make_project(CONFIG)


@pytest.fixture
def start(network, project):
    """`start(host, *command, env=...)`: a process on that host, killed when the test ends."""

    def start(host, *command, env=()):
        log, env = project.folder / f"{host}.log", project.env | dict(env)
        process = Process(host, [*network.on(host), *command], log, cwd=project.folder, env=env)
        stack.callback(lambda: print(f"--- {host}\n{process.log_tail()}"))
        stack.callback(process.kill)
        process.spawn()
        return process

    with ExitStack() as stack:
        yield start


def ids_of(process):
    return [int(line) for line in process.output().splitlines() if line.isdigit()]


def wait_for_line(process, text):
    wait_for(lambda: process.check_running() or text in process.output(), f"{text!r} in the log")


def test_rows_arrive_once_and_in_order_through_cut_links(network, project, start):
    at = network.addresses
    locks = project.lock(*at.values())
    ingest_url, master_url = (f"https://{at[host]}:7400" for host in ["ingest", "master"])

    def start_worker(host):
        command = [BINARY, "worker", "--master", master_url, "--advertise", at[host]]
        return start(host, *command, env=locks.environment("worker"))

    def wait_for_trainer(rows):
        wait_for(lambda: trainer.check_running() or len(ids_of(trainer)) >= rows, f"{rows} rows")

    ingest, master = start("ingest", BINARY, "ingest"), start("master", BINARY, "master")
    wait_for_line(ingest, "listening on")
    wait_for_line(master, "listening on https://0.0.0.0:7400")
    first_worker = start_worker("worker1")
    producer = start(
        "producer", *CLIENT, "produce", ingest_url, "stop", env=locks.environment("produce")
    )
    trainer = start("trainer", *CLIENT, "train", master_url, env=locks.environment("train"))
    wait_for_trainer(20)

    # The only worker is lost for good, and the producer for longer than a connection survives.
    heard = first_worker.output().count("waiting for the master")
    network.cut("producer")
    network.cut("worker1")
    sent_before_cut = len(ids_of(producer))
    second_worker = start_worker("worker2")
    wait_for(
        lambda: first_worker.output().count("waiting for the master") > heard,
        "the worker's connection to break",
    )
    wait_for_line(producer, "retried")
    assert len(ids_of(trainer)) <= sent_before_cut + 1 < len(ids_of(producer))
    network.mend("producer")

    project.write("stop", "")
    assert producer.wait() == 0
    wait_for_trainer(len(ids_of(producer)))
    assert ids_of(trainer) == ids_of(producer)
    for role in [ingest, second_worker, master]:
        assert role.stop() == 0
    assert read_table(project, ["id"])["id"].to_pylist() == ids_of(producer)


def test_a_worker_on_every_interface_must_advertise_one_address(project, start):
    insecure = {"HEADRACE__SERVER__INSECURE": "true"}
    worker = start("worker1", BINARY, "worker", "--master", "127.0.0.1:7401", env=insecure)
    assert worker.wait() != 0
    assert "insecure = true: anyone who can reach 0.0.0.0:7400" in worker.output()
    assert "trainers cannot reach a worker at http://0.0.0.0:7400" in worker.output()
    assert "--advertise" in worker.output()
