"""One run: rounds of faults under load, each followed by a calm, and then the audit.

In a calm, the table and the trainers must catch up. Otherwise a later kill could cure a stall unseen.
"""

import random
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

import headrace
from testbed.chaos.audit import (
    Findings,
    Row,
    audit_derived,
    audit_join,
    audit_table,
    audit_training,
)
from testbed.chaos.cluster import Cluster, Setup, running_cluster
from testbed.chaos.dealer import Dealer
from testbed.chaos.events import COLUMNS, JOB
from testbed.chaos.faults import Kind, Scene
from testbed.chaos.ledger import ids_of
from testbed.chaos.producers import Producers
from testbed.chaos.rank import fingerprints
from testbed.chaos.remedies import UNEXPLAINED_STOPS, Operator
from testbed.chaos.trainers import Trainers
from testbed.derive_audit import explain, read_contents, read_sources
from testbed.derive_oracle import expected_columns
from testbed.process import wait_for

FAULTS_A_ROUND = 100
CATCH_UP_SECONDS = 90
# Many times their budget, and far below what a hot key takes if it costs events times outcomes.
WRITER_MEMORY_MIB = 512
TOO_MUCH_MEMORY = f"ingest nodes, compactors and derivers that took over {WRITER_MEMORY_MIB} MiB"
PEAK_MEMORY = "MiB, the most that an ingest node, compactor or deriver took"


@dataclass
class Report:
    faults: dict[str, int]
    # How much went on. A run in which nothing did would pass the audit and show nothing.
    activity: dict[str, int]
    findings: Findings


def _read(config: Path, columns: Sequence[str], start: int = 0) -> Iterator[Any]:
    """The table's rows as Arrow batches, read in this process, away from the roles that are harmed."""
    job = {"name": "audit", "batch_size": 16_384, "passthrough": columns, "start": start}
    with headrace.Loader(config, job) as loader:
        yield from (batch.passthrough for batch in loader)


def _rows(config: Path, *columns: str) -> Iterator[Row]:
    return (row for batch in _read(config, columns) for row in batch.to_pylist())


def _replay(config: Path) -> NDArray[np.int64]:
    with headrace.Loader(config, {**JOB, "batch_size": 4096}) as loader:
        return np.concatenate([np.array(fingerprints(batch), np.int64) for batch in loader])


class TableTail:
    """The ids in the table so far."""

    def __init__(self, config: Path) -> None:
        self.ids: set[int] = set()
        self.rows = 0
        self.rows_for_trainers = 0
        self._config = config

    def read(self) -> "TableTail":
        for batch in _read(self._config, ["id", "price"], self.rows):
            self.ids.update(batch["id"].to_pylist())
            self.rows += len(batch)
            self.rows_for_trainers += sum(price > 0 for price in batch["price"].to_pylist())
        return self


class Run:
    def __init__(self, scene: Scene, kinds: Mapping[str, Kind]) -> None:
        self._scene = scene
        self._dealer = Dealer(scene, kinds)
        self._operator = Operator(scene)
        self._table = TableTail(scene.cluster.project.config)
        self._over_memory: set[int] = set()
        for name in (UNEXPLAINED_STOPS, "stalls", "damaged files that verify missed"):
            scene.findings[name] = 0

    def deal(self, count: int) -> None:
        """A calm in which the pipeline does not catch up ends the run early."""
        scene, began = self._scene, time.monotonic()
        while (left := count - self._dealer.dealt.total()) > 0:
            scene.producers.resume()
            before = self._table.rows
            self._dealer.deal(min(left, FAULTS_A_ROUND), self._attend)
            scene.activity["rows committed while faults went on"] += (
                self._table.read().rows - before
            )
            calm_began = time.monotonic()
            caught_up = self._calm()
            print(
                f"{time.monotonic() - began:6.0f} s: {self._dealer.dealt.total():,} faults,",
                f"{self._table.rows:,} rows, a calm of {time.monotonic() - calm_began:.0f} s,",
                f"{scene.findings.total()} findings",
                flush=True,
            )
            if not caught_up:
                return

    def audit(self, join: bool) -> Report:
        scene, table = self._scene, self._table
        ledger, config = scene.producers.ledger, scene.cluster.project.config
        ranks, rows_due = len(scene.trainers.ranks), table.rows_for_trainers
        scene.trainers.checkpoint()
        # A request in doubt may land at any time, so the replay is read after the trainers stop.
        replay = _replay(config)[: max(rows_due, scene.trainers.rows_consumed)]
        findings = audit_table(ledger, _rows(config, *COLUMNS, "_position"))
        findings |= audit_training(scene.trainers.consumed, replay, ranks)
        findings |= self._audit_derived()
        findings["steps with ranks out of step"] = scene.trainers.uneven_steps
        if join:
            findings |= audit_join(
                ledger, _rows(config, "key", "click", "_accept_time"), scene.note
            )
            clicks = (batch["click"].to_numpy() for batch in _read(config, ["click"]))
            scene.activity["events joined with a click"] = sum(int(sum(c > 0)) for c in clicks)
        verdict = scene.cluster.project.run("verify", "--config", "node-3.toml", check=False)
        scene.note(f"headrace verify:\n{verdict.stdout}{verdict.stderr}")
        findings["damage left in the table"] = int(verdict.returncode != 0)
        findings[TOO_MUCH_MEMORY] = len(self._over_memory)
        findings["panics"] = _logged(scene.cluster, "panicked at")

        acknowledged = [request for request in ledger.events() if request.acknowledged]
        written_off = ids_of(request for request in acknowledged if request.reported_lost)
        table.read()
        activity = {
            "rows acknowledged": sum(len(request.ids) for request in acknowledged),
            "rows lost and reported": sum(number not in table.ids for number in written_off),
            "requests sent again after a report": ledger.resent,
            "HTTP failovers": ledger.failovers,
            "changes of a compactor's partitions": _logged(
                scene.cluster, "this compactor now reads"
            ),
            "commits that the table fenced off": _logged(
                scene.cluster, "another writer came first"
            ),
            "trainer resumes": scene.trainers.runs - 1,
            "rows consumed": scene.trainers.rows_consumed,
            **dict(sorted(scene.activity.items())),
        }
        return Report(dict(sorted(self._dealer.dealt.items())), activity, findings | scene.findings)

    def _audit_derived(self) -> Findings:
        scene, config = self._scene, self._scene.cluster.project.config
        table = read_contents(config, CATCH_UP_SECONDS)
        expected = expected_columns(table, read_sources(config))
        for line in explain(table.rows, expected):
            scene.note(line)
        scene.activity["derived values compared"] = len(table.rows) * len(expected)
        scene.activity["items in their histories"] = len(pc.list_flatten(table.rows["recent.id"]))
        return audit_derived(table.rows, expected)

    def _attend(self) -> None:
        self._scene.producers.check()
        self._operator.attend(self._dealer.harmed())
        processes, activity = self._scene.cluster.processes, self._scene.activity
        for writer in (*processes["ingest"], *processes["compactor"], *processes["deriver"]):
            if writer.running():
                status = Path(f"/proc/{writer.pid}/status").read_text()
                peak = max(map(int, re.findall(r"VmHWM:\s*(\d+)", status)), default=0) >> 10
                activity[PEAK_MEMORY] = max(activity[PEAK_MEMORY], peak)
                if peak > WRITER_MEMORY_MIB:
                    self._over_memory.add(writer.pid)

    def _calm(self) -> bool:
        producers, trainers, table = self._scene.producers, self._scene.trainers, self._table
        self._scene.note("a calm begins")
        producers.rest()

        def table_has_all() -> bool:
            # A spool that is salvaged meanwhile changes what is owed, and what is sent again.
            return producers.are_at_rest() and table.read().ids.issuperset(producers.ledger.owed())

        complete = self._wait_for(table_has_all, "the table to hold every acknowledged row")
        if not complete:
            self._note_what_is_missing()
        trained = self._wait_for(
            lambda: trainers.have_reached(table.rows_for_trainers), "the trainers to catch up"
        )
        return complete and trained

    def _wait_for(self, condition: Callable[[], bool], what: str) -> bool:
        def met() -> bool:
            self._attend()
            # Checking is costly, and would take the processor from those who are to catch up.
            time.sleep(0.3)
            return condition()

        try:
            return wait_for(met, what, CATCH_UP_SECONDS)
        except TimeoutError as error:
            self._scene.find("stalls", str(error))
            return False

    def _note_what_is_missing(self) -> None:
        for request in self._scene.producers.ledger.events():
            is_owed = request.acknowledged and not request.reported_lost
            if is_owed and not self._table.ids.issuperset(request.ids):
                self._scene.note(f"missing: {request}")


def _logged(cluster: Cluster, text: str) -> int:
    logs = (log for log in cluster.project.folder.glob("*.log") if log.name != "faults.log")
    return sum(log.read_text(errors="replace").count(text) for log in logs)


def _save_disks(cluster: Cluster) -> None:
    """The mounts end with this process."""
    for role in cluster.roles:
        role.kill()
    for disk in cluster.disks:
        with suppress(FileNotFoundError):
            shutil.copytree(disk.path, cluster.project.folder / "saved" / disk.name)


def run(folder: Path, setup: Setup, seed: int, count: int, kinds: Mapping[str, Kind]) -> Report:
    with running_cluster(folder, setup) as cluster, ExitStack() as stack:
        stack.callback(_save_disks, cluster)
        env = cluster.clocks["trainer"][0].environment()
        master_url = cluster.links["trainers to master"][0].url
        trainers = stack.enter_context(closing(Trainers(folder, master_url, seed, env)))
        nodes = cluster.links["producers to ingest"]
        producers = Producers(nodes, seed, setup.join, cluster.accept_time_error)
        stack.callback(producers.close)
        trainers.start()
        wait_for(cluster.processes["master"][0].rows, "the first commit", 2 * CATCH_UP_SECONDS)

        this_run = Run(Scene(cluster, producers, trainers, random.Random(seed)), kinds)
        this_run.deal(count)
        return this_run.audit(setup.join)
