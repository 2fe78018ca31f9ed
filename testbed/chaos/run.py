"""One run: faults under load, then quiet, in which the pipeline must catch up, then the audit."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import headrace
from testbed.chaos.audit import Findings, Row, audit_join, audit_table, audit_training
from testbed.chaos.cluster import Cluster, running_cluster
from testbed.chaos.events import COLUMNS, JOB
from testbed.chaos.faults import Faults
from testbed.chaos.producers import Producers
from testbed.chaos.rank import fingerprints
from testbed.chaos.trainers import Trainers
from testbed.process import wait_for

CATCH_UP_SECONDS = 90


@dataclass
class Report:
    faults: Counter[str]
    # How much went on. A run in which nothing did would pass the audit and show nothing.
    activity: dict[str, int]
    findings: Findings


class TableTail:
    """The table's rows so far, read in this process, away from the roles that are harmed."""

    def __init__(self, config: Path, join: bool) -> None:
        self.rows: list[Row] = []
        self.ids: set[int] = set()
        self._config = config
        self._columns = [*COLUMNS, "_position", "_accept_time", *(["click"] if join else [])]

    def read(self) -> "TableTail":
        job = {"name": "audit", "batch_size": 65_536, "passthrough": self._columns}
        with headrace.Loader(self._config, {**job, "start": len(self.rows)}) as loader:
            for batch in loader:
                self.rows += batch.passthrough.to_pylist()
                self.ids.update(batch.passthrough["id"].to_pylist())
        return self


def _replay(config: Path) -> list[tuple[int, int]]:
    with headrace.Loader(config, {**JOB, "batch_size": 4096}) as loader:
        return [row for batch in loader for row in fingerprints(batch)]


def _catch_up(condition: Callable[[], bool], faults: Faults) -> None:
    """Running out of time is no error here: the audit counts what is missing."""

    def met() -> bool:
        faults.check_processes()
        return condition()

    with suppress(TimeoutError):
        wait_for(met, "the pipeline to catch up", CATCH_UP_SECONDS)


def _logged(cluster: Cluster, text: str) -> int:
    logs = cluster.project.folder.glob("*.log")
    return sum(log.read_text(errors="replace").count(text) for log in logs)


def run(folder: Path, seed: int, count: int, join: bool, sabotage: str | None = None) -> Report:
    with (
        running_cluster(folder, join, sabotage) as cluster,
        closing(Trainers(folder, cluster.links["trainers to master"][0].url, seed)) as trainers,
        closing(Producers(cluster.links["producers to ingest"], seed, join)) as producers,
    ):
        table = TableTail(cluster.project.config, join)
        trainers.start()
        wait_for(cluster.master.rows, "the first commit")

        faults = Faults(cluster, trainers, seed, join)
        faults.inject(count, producers.check)
        committed_under_faults = len(table.read().rows)
        consumed_under_faults = len(trainers.consumed)

        ledger = producers.finish()
        _catch_up(lambda: ledger.acknowledged <= table.read().ids, faults)
        # A request in doubt may land at any time, so the replay is read after the trainers stop.
        rows_due = len(_replay(cluster.project.config))
        _catch_up(lambda: trainers.have_reached(rows_due), faults)
        ranks = len(trainers.ranks)
        trainers.checkpoint()
        replay = _replay(cluster.project.config)[: max(rows_due, len(trainers.consumed))]
        rows = table.read().rows

    activity = {
        "rows acknowledged": len(ledger.acknowledged),
        "rows committed while faults went on": committed_under_faults,
        "HTTP failovers": ledger.failovers,
        "changes of a compactor's partitions": _logged(cluster, "this compactor now reads"),
        "commits that the table fenced off": _logged(cluster, "another writer came first"),
        "trainer resumes": trainers.runs - 1,
        "rows consumed before the last resume": consumed_under_faults,
        "rows consumed": len(trainers.consumed),
    }
    panics = _logged(cluster, "panicked at")
    findings = audit_table(ledger, rows) | audit_training(trainers.consumed, replay, ranks)
    findings |= {"steps with ranks out of step": trainers.uneven_steps, "panics": panics}
    if join:
        activity["clicks joined"] = sum(row["click"] > 0 for row in rows)
        findings |= audit_join(ledger, rows)
    return Report(faults.dealt, activity, findings)
