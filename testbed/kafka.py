"""A real Apache Kafka broker: one KRaft node on free loopback ports.

`python -m testbed.kafka -- COMMAND` runs a command with HEADRACE_TEST_KAFKA set to a fresh
broker's address, and removes the broker afterwards.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from testbed.checkout import cached
from testbed.process import Process, free_port, unwind_on_sigterm

ADDRESS_VARIABLE = "HEADRACE_TEST_KAFKA"
POM = Path(__file__).with_name("kafka.pom.xml")

# A small heap and only the quick compiler: the broker shares two cores with what it serves.
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]

SETTINGS = {
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    # Production clusters seldom allow it, so Headrace must not come to rely on it.
    "auto.create.topics.enable": "false",
    # After kill -9, the broker cannot register again until its old session has expired.
    "broker.session.timeout.ms": "2000",
    "broker.heartbeat.interval.ms": "300",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    "log.initial.task.delay.ms": "500",
    "log.retention.check.interval.ms": "1000",
}


def fetch_jars() -> Path:
    """The folder of the broker's jars, fetched from Maven Central on first use."""

    def fetch(folder: Path) -> None:
        if not shutil.which("mvn"):
            raise RuntimeError("Kafka needs Maven and Java 17: run scripts/system-packages kafka")
        print("Fetching Apache Kafka", file=sys.stderr)
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", POM, *goal], check=True)

    return cached(f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}", fetch)


def new_cluster_id() -> str:
    return uuid.uuid4().hex[:21] + "A"  # 16 bytes in base64, never starting with a dash


class Server(Process):
    """A broker, a controller or both. After `kill` or `stop`, `start` brings it back as it was."""

    def __init__(
        self, name: str, folder: Path, settings: Mapping[str, str], java_options: Sequence[str] = ()
    ) -> None:
        self.data = folder / "data"
        properties = {**SETTINGS, "log.dirs": str(self.data), **settings}
        folder.mkdir(parents=True, exist_ok=True)
        self._config = folder / "server.properties"
        self._config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        self._java = [*JAVA, *java_options, "-cp", f"{fetch_jars()}/*"]
        super().__init__(name, [*self._java, "kafka.Kafka", self._config], folder / "kafka.log")
        self._has_started = False

    def format(self, cluster_id: str) -> None:
        tool: list[str | Path] = [*self._java, "kafka.tools.StorageTool", "format"]
        tool += ["-t", cluster_id, "-c", self._config]
        formatter = Process("Kafka's storage tool", tool, self.log.with_name("format.log"))
        formatter.spawn()
        if formatter.wait(120) != 0:
            raise RuntimeError(f"could not format Kafka's folder:\n{formatter.log_tail()}")

    def spawn(self) -> None:
        self._has_started = False
        super().spawn()

    def ready(self) -> bool:
        # The port opens well before the broker answers on it.
        if not self._has_started:
            self._has_started = "Kafka Server started" in self.output_since_start()
        return self._has_started


class Broker(Server):
    """A formatted broker that is its own controller."""

    def __init__(
        self,
        folder: Path,
        settings: Mapping[str, str] | None = None,
        java_options: Sequence[str] = (),
    ) -> None:
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        controller = f"127.0.0.1:{free_port()}"
        single_node = {
            "process.roles": "broker,controller",
            "node.id": "1",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "controller.quorum.voters": f"1@{controller}",
        }
        super().__init__("kafka", folder, {**single_node, **(settings or {})}, java_options)
        self.format(new_cluster_id())


@contextmanager
def running_broker(
    settings: Mapping[str, str] | None = None, java_options: Sequence[str] = ()
) -> Iterator[Broker]:
    """A started broker in a temporary folder; both are gone when the block ends."""
    with tempfile.TemporaryDirectory(prefix="headrace-kafka-") as folder:
        broker = Broker(Path(folder), settings, java_options)
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m testbed.kafka", description=__doc__)
    parser.add_argument("command", nargs="+")
    command = parser.parse_args().command
    unwind_on_sigterm()
    with running_broker() as broker:
        environment = {**os.environ, ADDRESS_VARIABLE: broker.address}
        return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
