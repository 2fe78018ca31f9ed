"""One process for each role, several where Headrace allows it, with links, disks and clocks to harm."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed.chaos.disk import Disk
from testbed.chaos.events import COLUMNS, JOIN, PROFILE_COLUMNS, PROFILES, PROFILES_CONFIG, derived
from testbed.chaos.link import Link
from testbed.chaos.power import recording
from testbed.clock import Clock
from testbed.kafka_cluster import KafkaCluster
from testbed.process import free_port
from testbed.project import Project, Role

TOPIC = "chaos"
PARTITIONS = 4
# Leaders go back to their first brokers, or they would all gather on the one least harmed.
KAFKA = {"auto.leader.rebalance.enable": "true", "leader.imbalance.check.interval.seconds": "10"}
# A role that starts with its clock this close to the store's believes it, and goes on doing so
# for a while after the clock is put right. Any larger error must not show in accept times.
BELIEVED_SKEW_SECONDS = 3
BELIEVED_FOR_SECONDS = 40
STORE_TIME_ERROR_SECONDS = 0.25


@dataclass(frozen=True)
class Setup:
    binary: Path
    join: bool
    sabotage: str | None
    # The records of a disk's syncs grow until its next cut, so none are made unless one will come.
    spools_lose_power: bool
    all_lose_power: bool


class SteppingClock(Clock):
    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self.name = file.stem
        # Until when each error may show in accept times.
        self._errors: dict[float, float] = {}

    @contextmanager
    def stepped(self, seconds: float) -> Iterator[None]:
        believed = abs(seconds) if abs(seconds) <= BELIEVED_SKEW_SECONDS else 0
        error = believed + STORE_TIME_ERROR_SECONDS
        self._errors[error] = math.inf
        self.set(seconds)
        yield
        self.set(0)
        self._errors[error] = time.monotonic() + BELIEVED_FOR_SECONDS

    def error(self) -> float:
        now = time.monotonic()
        return max((error for error, end in self._errors.copy().items() if now < end), default=0)


@dataclass
class Cluster:
    project: Project
    kafka: KafkaCluster
    processes: dict[str, list[Role]]
    links: dict[str, list[Link]]
    clocks: dict[str, list[SteppingClock]]
    table: Disk
    # In the order of the ingest nodes, of the compactors and of the derivers.
    spools: list[Disk]
    join_states: list[Disk]
    derive_states: list[Disk]
    configs: list[Path]

    @property
    def roles(self) -> list[Role]:
        return [role for group in self.processes.values() for role in group]

    @property
    def disks(self) -> list[Disk]:
        return [self.table, *self.spools, *self.join_states, *self.derive_states]

    def accept_time_error(self) -> float:
        return max(clock.error() for clock in self.clocks["ingest"])


def _config(
    brokers: str, table: Disk, spool: Path, join_state: Disk | None, group: str
) -> dict[str, Any]:
    kafka = {"brokers": brokers, "topic": TOPIC, "partitions": PARTITIONS}
    config: dict[str, Any] = {
        "table": {"name": "chaos", "store": str(table.path), "commit_interval": "100ms"},
        "columns": COLUMNS,
        # With so little memory, RocksDB has files to damage within seconds.
        "ingest": {"spool": str(spool), "memory": "32MiB"},
        "derive": {**derived(join_state is not None), "memory": "32MiB"},
        "kafka": {**kafka, "options": {"group.id": group}},
        # Files are deleted and the log is trimmed within a run, which also keeps a long one small.
        "upkeep": {"delete_after": "20s", "keep_commits": 512, "file_size": "4MiB"},
    }
    if join_state:
        config["join"] = {**JOIN, "state": str(join_state.path)}
    return config


def _make_profiles(project: Project) -> None:
    config = {"table": {"name": "profiles"}, "columns": PROFILE_COLUMNS}
    path = project.write(PROFILES_CONFIG, config)
    project.run("init", "--config", path)
    project.run("import", "-", "--config", path, stdin=json.dumps(PROFILES))


def _combine(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    """The variables of both, with the libraries of both preloaded."""
    libraries = " ".join(env["LD_PRELOAD"] for env in (first, second) if "LD_PRELOAD" in env)
    return {**first, **second, "LD_PRELOAD": libraries}


@contextmanager
def running_cluster(folder: Path, setup: Setup) -> Iterator[Cluster]:
    """Three compactors share the topic, so fencing is at work around each rebalance.

    To show what happens without it, the third has a group of its own and races for every commit.
    Two derivers race for every fill, each from a state of its own.
    """
    with ExitStack() as stack:

        def link(target_port: int) -> Link:
            return stack.enter_context(closing(Link(target_port)))

        to_kafka: list[Link] = []

        def through_a_link(port: int) -> int:
            to_kafka.append(link(port))
            return to_kafka[-1].port

        kafka = KafkaCluster(folder / "kafka", KAFKA, through_a_link)
        stack.callback(kafka.kill)
        kafka.start()

        table = Disk(folder / "disks", "table")
        spools = [Disk(folder / "disks", f"spool-{n}") for n in (1, 2)]
        states = [Disk(folder / "disks", f"join-state-{n}") for n in (1, 2, 3) if setup.join]
        derive_states = [Disk(folder / "disks", f"derive-state-{n}") for n in (1, 2)]
        project = stack.enter_context(Project(folder, binary=setup.binary))
        _make_profiles(project)
        configs = []
        for n, name in enumerate(["headrace.toml", "node-2.toml", "node-3.toml"]):
            spool = spools[n].path if n < len(spools) else folder / "no-spool"
            group = "rival" if setup.sabotage == "fencing" and n == 2 else "chaos"
            config = _config(kafka.address, table, spool, states[n] if states else None, group)
            configs.append(project.write(name, config))
        recorded = spools * setup.spools_lose_power + [table, *derive_states] * setup.all_lose_power
        project.env |= recording(recorded) if recorded else {}
        project.env["HEADRACE_SABOTAGE"] = setup.sabotage or ""
        project.run("init")

        processes: dict[str, list[Role]] = {}
        clocks = {"trainer": [SteppingClock(folder / "trainers.clock")]}

        def start(role: str, command: str, *arguments: str | Path, port: int | None = None) -> Role:
            own = clocks.setdefault(role, [])
            own.append(SteppingClock(folder / f"{command}-{len(own) + 1}.clock"))
            env = _combine(project.env, own[-1].environment())
            process = project.start(command, *arguments, port=port, env=env)
            processes.setdefault(role, []).append(process)
            return process

        ingests = [start("ingest", "ingest", "--config", config) for config in configs[:2]]
        for path in configs:
            start("compactor", "compact", "--config", path)
        for state in derive_states:
            start("deriver", "derive", "--state", state.path)
        master = start("master", "master")
        to_master = [link(master.port) for _ in range(2)]
        to_workers = [link(free_port()) for _ in range(2)]
        for up, down in zip(to_master, to_workers, strict=True):
            addresses = ["--master", up.url, "--advertise", down.url]
            start("worker", "worker", *addresses, port=down.target_port)

        links = {
            "producers to ingest": [link(ingest.port) for ingest in ingests],
            "roles to a broker": to_kafka,
            "worker to master": to_master,
            "trainers to master": [link(master.port)],
            "trainers to worker": to_workers,
        }
        yield Cluster(
            project, kafka, processes, links, clocks, table, spools, states, derive_states, configs
        )
