"""Does what an operator would: reads why a process has stopped, and does as the message says.

A stop is in order only if its message names damage that a fault really did. Any other is a finding.
"""

import math
import re
import shutil
import subprocess
from collections.abc import Collection
from datetime import datetime

from testbed.chaos.faults import Scene
from testbed.chaos.ledger import Loss
from testbed.process import Process

UNEXPLAINED_STOPS = "stops that name no damage that was done"
# A process that keeps stopping for no reason ends the run.
MOST_UNEXPLAINED_STOPS = 20
TIME = r"\d{4}-\d\d-\d\dT[\d:.]+Z"
# The log prints times to the microsecond, but a report may round them.
ROUNDING_SECONDS = 0.001


def last_words(process: Process) -> str:
    """A role's closing `error:`, or a rank's exception. Warnings before it do not count."""
    output = process.output_since_start()
    starts = [found.start() for found in re.finditer(r"^(error|[\w.]+Error): ", output, re.M)]
    return output[starts[-1] :].strip() if starts else ""


def losses(node: int, report: str) -> list[Loss]:
    """The spans of accept times in what `--salvage` printed. A loss with no times covers nothing."""
    found = []
    for line in re.findall(r"^lost .*", report, re.M):
        times = [datetime.fromisoformat(time).timestamp() for time in re.findall(TIME, line)]
        if len(times) == 1:
            times.append(-math.inf if re.search(f"before {TIME}", line) else math.inf)
        if times:
            found.append(Loss(node, min(times) - ROUNDING_SECONDS, max(times) + ROUNDING_SECONDS))
    return found


class Operator:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._cluster = scene.cluster
        self._has_reported_losses = False

    def attend(self, harmed: Collection[object]) -> None:
        """Starts again each process that has stopped, as soon as what it complains of is mended."""
        kafka, trainers = self._cluster.kafka, self._scene.trainers
        if kafka not in harmed:
            for server in (kafka.controller, *kafka.brokers.values()):
                server.check_running()
        for role in self._cluster.roles:
            if role not in harmed and not role.running() and self._mend(role, harmed):
                role.spawn()
        stopped = next((rank for rank in trainers.ranks if not rank.running()), None)
        if stopped and trainers not in harmed and self._mend(stopped, harmed):
            trainers.crash()
            trainers.start()

    def _mend(self, process: Process, harmed: Collection[object]) -> bool:
        """Whether the process may now be started."""
        message, cluster = last_words(process), self._cluster
        nodes = cluster.processes["ingest"]
        node = next((n for n, ingest in enumerate(nodes) if ingest is process), None)
        named = [file for file in cluster.table.flipped if file.name in message]
        filled = [disk for disk in cluster.disks if disk.was_filled and disk.name in message]
        if named:
            remedy = "restoring a file"
            mended = not any(cluster.table.flipped[file] for file in named)
        elif filled and "No space left" in message:
            remedy = "making room"
            mended = not any(disk.is_full for disk in filled)
        elif "ingest --salvage" in message and node is not None and cluster.spools[node].flipped:
            remedy = "ingest --salvage"
            mended = {cluster.table, cluster.spools[node]}.isdisjoint(harmed)
            mended = mended and self._salvage(node)
        elif "compact --accept-gap" in message and self._has_reported_losses:
            remedy = "compact --accept-gap"
            mended = {cluster.table, *cluster.links["roles to a broker"]}.isdisjoint(harmed)
            mended = mended and self._run("compact", "--accept-gap") is not None
        else:
            evidence = message or process.log_tail(3)
            self._scene.find(UNEXPLAINED_STOPS, f"{process.name} ({process.exit_code}): {evidence}")
            if self._scene.findings[UNEXPLAINED_STOPS] >= MOST_UNEXPLAINED_STOPS:
                process.check_running()
            return True
        if mended:
            self._scene.note(f"{process.name} goes on after {remedy}; it had said {message!r}")
            self._scene.activity[f"loud stops mended by {remedy}"] += 1
        return mended

    def _salvage(self, node: int) -> bool:
        report = self._run("ingest", "--salvage", "--config", str(self._cluster.configs[node]))
        if report is None:
            return False
        spool = self._cluster.spools[node]
        spool.flipped.clear()
        for old_files in spool.path.glob("damaged-*"):
            shutil.rmtree(old_files)
        for loss in losses(node, report):
            self._has_reported_losses = True
            self._scene.producers.resend(loss)
        return True

    def _run(self, *arguments: str) -> str | None:
        """None if the command failed, as it may under other faults. It is then tried again."""
        try:
            result = self._cluster.project.run(*arguments, check=False, timeout=60)
        except subprocess.TimeoutExpired as error:
            self._scene.find("stalls", str(error))
            return None
        self._scene.note(f"headrace {' '.join(arguments)}:\n{result.stdout}{result.stderr}")
        return result.stdout if result.returncode == 0 else None
