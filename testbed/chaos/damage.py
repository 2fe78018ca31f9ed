"""Faults of disks: flipped bits, no room, and lost power."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from testbed.chaos.disk import Disk
from testbed.chaos.faults import POLL_SECONDS, Fault, Kind, Scene, Steps
from testbed.process import Process

SPOOL_POWER_CUT = "power cut, an ingest node"
FULL_POWER_CUT = "power cut, every role"
BACKLOG_SECONDS = (0.3, 0.8)
START_SECONDS = 10


def _flip_bit(file: Path, bit: int) -> None:
    with file.open("r+b", buffering=0) as stream:
        stream.seek(bit // 8)
        (byte,) = stream.read(1)
        stream.seek(bit // 8)
        stream.write(bytes([byte ^ (1 << bit % 8)]))


def _flip_in_one_of(scene: Scene, disk: Disk, files: Sequence[Path]) -> tuple[Path, int] | None:
    """None if each of the files is empty, or has been deleted meanwhile."""
    for file in scene.dice.sample(files, len(files)):
        with suppress(FileNotFoundError):
            if size := file.stat().st_size:
                bit = scene.dice.randrange(8 * size)
                _flip_bit(file, bit)
                disk.flipped[file] = True
                scene.note(f"flipped bit {bit % 8} of byte {bit // 8} of {size} in {file}")
                scene.activity["bits flipped"] += 1
                return file, bit
    return None


@contextmanager
def _without_kafka(scene: Scene) -> Iterator[None]:
    """Otherwise a spool is emptied at once, and holds the only copy of nothing."""
    links = scene.cluster.links["roles to a broker"]
    for link in links:
        link.cut()
    yield
    for link in links:
        link.mend()


def _flip_in_spools_log(scene: Scene, node: Process, spool: Disk) -> Steps:
    with _without_kafka(scene):
        yield scene.dice.uniform(*BACKLOG_SECONDS)
        node.kill()
    _flip_in_one_of(scene, spool, sorted(spool.path.glob("*.log")))
    node.spawn()


def _flip_in_spools_files(scene: Scene, node: Process, spool: Disk) -> Steps:
    with _without_kafka(scene):
        yield scene.dice.uniform(*BACKLOG_SECONDS)
        # At a start, RocksDB moves what its log holds into table files.
        node.kill()
        node.spawn()
        deadline = time.monotonic() + START_SECONDS
        while node.running() and not node.ready() and time.monotonic() < deadline:
            yield POLL_SECONDS
        if is_stopped := scene.dice.random() < 0.5:
            node.kill()
        tables = sorted(spool.path.glob("*.sst"))[-2:]
        others = [
            file
            for file in sorted(spool.path.iterdir())
            if file.is_file() and file.suffix != ".sst" and not file.name.startswith("LOG")
        ]
        _flip_in_one_of(scene, spool, scene.dice.choice([tables, others]) or others)
    if is_stopped:
        node.spawn()


def _cut_power(scene: Scene, processes: Sequence[Process], disks: Sequence[Disk]) -> None:
    # Freezing is quick, so all of them end at nearly the same moment.
    for process in processes:
        process.pause()
    for process in processes:
        process.kill()
    for disk in disks:
        dropped = disk.cut_power(scene.dice)
        scene.note(f"{disk.name} lost {dropped['bytes']} bytes and {dropped['names']} names")
        scene.activity["unsynced bytes dropped by power cuts"] += dropped["bytes"]
        scene.activity["unsynced names dropped by power cuts"] += dropped["names"]


def _cut_a_nodes_power(scene: Scene, node: Process, spool: Disk) -> Steps:
    spool.slow_down()
    with _without_kafka(scene):
        yield scene.dice.uniform(*BACKLOG_SECONDS)
        _cut_power(scene, [node], [spool])
    yield scene.a_while()
    node.spawn()


def _on_a_spool(harm: Callable[[Scene, Process, Disk], Steps], scene: Scene) -> list[Fault]:
    cluster = scene.cluster
    to_kafka = cluster.links["roles to a broker"]
    return [
        Fault(spool.name, [node, spool, *to_kafka], harm(scene, node, spool))
        for node, spool in zip(cluster.processes["ingest"], cluster.spools, strict=True)
        if node.running() and spool.path.exists()
    ]


def _cut_all_power(scene: Scene) -> list[Fault]:
    """The roles share the table's disk. Kafka and the trainers are elsewhere."""
    cluster = scene.cluster
    roles, disks = cluster.roles, [cluster.table, *cluster.spools, *cluster.derive_states]

    def steps() -> Steps:
        for disk in disks:
            disk.slow_down()
        yield scene.dice.uniform(*BACKLOG_SECONDS)
        _cut_power(scene, roles, disks)
        yield POLL_SECONDS
        for role in roles:
            role.spawn()

    return [Fault("every role", [*roles, *disks], steps())]


def _newest_commit(table: Disk) -> list[Path]:
    return sorted(table.path.glob("log/*.json"))[-1:]


def _newest_data_files(table: Disk) -> list[Path]:
    """Those of the last commit that added or filled any, which derivers or workers have yet to read."""
    for commit in sorted(table.path.glob("log/*.json"), reverse=True):
        with suppress(FileNotFoundError):
            body = json.loads(commit.read_bytes())["body"]
            fills = [body["rewrite"]] if body.get("rewrite", {}).get("filled") else []
            if files := body.get("files", fills):
                return [table.path / entry["file"]["path"] for entry in files]
    return []


def _flip_in_table(newest: Callable[[Disk], list[Path]], scene: Scene) -> list[Fault]:
    """`verify` must name the file, which is then restored."""
    project, table = scene.cluster.project, scene.cluster.table

    def is_in_use(file: Path) -> bool:
        """A merge may have read a data file just before it was damaged."""
        if file.suffix != ".parquet":
            return file.exists()
        return file.name in project.run("log", "--files").stdout

    def steps() -> Steps:
        if not (flipped := _flip_in_one_of(scene, table, newest(table))):
            return
        file, bit = flipped
        yield scene.a_while()
        verdict = project.run("verify", "--no-keys", "--config", "node-3.toml", check=False)
        if verdict.returncode != 0 and file.name in verdict.stderr:
            scene.activity["damaged files that verify named"] += 1
        elif is_in_use(file):
            scene.find("damaged files that verify missed", f"{file}: {verdict.stderr}")
        with suppress(FileNotFoundError):
            _flip_bit(file, bit)
        table.flipped[file] = False

    return [Fault(table.name, [table], steps())]


def _flip_in_join_state(scene: Scene) -> list[Fault]:
    """A compactor has such files only once it has held a share of the keys for some seconds."""

    def newest_files(state: Disk) -> list[Path]:
        with suppress(FileNotFoundError):
            files = [*state.path.glob("*/*.sst"), *state.path.glob("*/*.blob")]
            return sorted(files, key=lambda file: file.name)[-2:]
        return []

    def steps(state: Disk) -> Steps:
        _flip_in_one_of(scene, state, newest_files(state))
        yield 0

    return [Fault(s.name, [], steps(s)) for s in scene.cluster.join_states if newest_files(s)]


def _flip_in_derive_state(scene: Scene) -> list[Fault]:
    """In RocksDB's log, tables or manifest, under a running deriver or a stopped one."""

    def steps(deriver: Process, state: Disk) -> Steps:
        if is_stopped := scene.dice.random() < 0.7:
            deriver.kill()
        files = [
            Path(folder, name)
            for folder, _, names in os.walk(state.path)
            for name in sorted(names)
            if name.endswith((".log", ".sst", ".blob")) or name.startswith("MANIFEST")
        ]
        _flip_in_one_of(scene, state, files)
        yield 0
        if is_stopped:
            deriver.spawn()

    pairs = zip(scene.cluster.processes["deriver"], scene.cluster.derive_states, strict=True)
    return [Fault(d.name, [d, state], steps(d, state)) for d, state in pairs if d.running()]


def _lose_state(scene: Scene, role: str, states: Sequence[Disk]) -> list[Fault]:
    def steps(process: Process, state: Disk) -> Steps:
        process.kill()
        if state.path.exists():
            shutil.rmtree(state.path)
        yield scene.a_while()
        process.spawn()

    pairs = zip(scene.cluster.processes[role], states, strict=True)
    return [Fault(p.name, [p], steps(p, state)) for p, state in pairs if p.running()]


def _fill(scene: Scene, disks: Sequence[Disk]) -> list[Fault]:
    def steps(disk: Disk) -> Steps:
        disk.fill()
        yield scene.a_while()
        disk.make_room()

    return [Fault(disk.name, [disk], steps(disk)) for disk in disks]


def kinds(join: bool) -> dict[str, Kind]:
    found: dict[str, Kind] = {
        "bit flip, a spool's log": partial(_on_a_spool, _flip_in_spools_log),
        "bit flip, a spool's files": partial(_on_a_spool, _flip_in_spools_files),
        "bit flip, a data file": partial(_flip_in_table, _newest_data_files),
        "bit flip, a commit": partial(_flip_in_table, _newest_commit),
        "bit flip, a deriver's state": _flip_in_derive_state,
        "full disk, a deriver's state": lambda scene: _fill(scene, scene.cluster.derive_states),
        "lose a deriver's disk": lambda s: _lose_state(s, "deriver", s.cluster.derive_states),
        "full disk, a spool": lambda scene: _fill(scene, scene.cluster.spools),
        "full disk, the table": lambda scene: _fill(scene, [scene.cluster.table]),
        SPOOL_POWER_CUT: partial(_on_a_spool, _cut_a_nodes_power),
        FULL_POWER_CUT: _cut_all_power,
    }
    if join:
        found["bit flip, the join's state"] = _flip_in_join_state
        found["full disk, the join's state"] = lambda scene: _fill(scene, scene.cluster.join_states)
        found["lose the join's disk"] = lambda s: _lose_state(s, "compactor", s.cluster.join_states)
    return found
