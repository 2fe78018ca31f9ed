"""One process for each role, several where Headrace allows it, joined by links that can be cut."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed.chaos.events import COLUMNS, JOIN
from testbed.chaos.link import Link
from testbed.checkout import BINARY
from testbed.kafka import Broker
from testbed.process import Process, free_port
from testbed.project import Project, Role

SABOTAGE_BINARY = BINARY.with_name("headrace-sabotage")


@dataclass
class Cluster:
    project: Project
    master: Role
    processes: dict[str, list[Process]]
    links: dict[str, list[Link]]


def _config(brokers: str, join: bool, node: int, group: str = "chaos") -> dict[str, Any]:
    config: dict[str, Any] = {
        "table": {"name": "chaos", "commit_interval": "100ms"},
        "columns": COLUMNS,
        "ingest": {"spool": f"spool-{node}"},
        "kafka": {"brokers": brokers, "topic": "chaos", "options": {"group.id": group}},
    }
    if join:
        config["join"] = {**JOIN, "state": f"join-state-{node}"}
    return config


@contextmanager
def running_cluster(folder: Path, join: bool, sabotage: str | None) -> Iterator[Cluster]:
    """Three compactors share the topic, so fencing is at work around each rebalance.

    To show what happens without it, the third has a group of its own and races for every commit.
    """
    with ExitStack() as stack:

        def link(target_port: int = 0) -> Link:
            return stack.enter_context(closing(Link(target_port)))

        to_kafka = link()
        advertised = {"advertised.listeners": f"PLAINTEXT://{to_kafka.address}"}
        broker = Broker(folder / "kafka", advertised)
        to_kafka.target_port = broker.port
        stack.callback(broker.kill)
        broker.start()

        binary = SABOTAGE_BINARY if sabotage else BINARY
        project = stack.enter_context(Project(folder, _config(to_kafka.address, join, 1), binary))
        configs = [project.config, project.write("node-2.toml", _config(to_kafka.address, join, 2))]
        group = "rival" if sabotage == "fencing" else "chaos"
        configs.append(project.write("node-3.toml", _config(to_kafka.address, join, 3, group)))
        project.run("init")

        env = {"HEADRACE_SABOTAGE": sabotage or ""}
        ingests = [project.start("ingest", "--config", config, env=env) for config in configs[:2]]
        compactors = [project.start("compact", "--config", config, env=env) for config in configs]
        master = project.start("master")
        to_master = [link(master.port) for _ in range(2)]
        to_workers = [link(free_port()) for _ in range(2)]
        workers = [
            project.start(
                "worker", "--master", up.url, "--advertise", down.url, port=down.target_port
            )
            for up, down in zip(to_master, to_workers, strict=True)
        ]

        yield Cluster(
            project,
            master,
            processes={
                "broker": [broker],
                "ingest": [*ingests],
                "compactor": [*compactors],
                "master": [master],
                "worker": [*workers],
            },
            links={
                "producers to ingest": [link(ingest.port) for ingest in ingests],
                "roles to Kafka": [to_kafka],
                "worker to master": to_master,
                "trainers to master": [link(master.port)],
                "trainers to worker": to_workers,
            },
        )
