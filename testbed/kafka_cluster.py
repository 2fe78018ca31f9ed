"""A real Apache Kafka cluster: three brokers, and a KRaft controller in a process of its own.

The controller stands apart so that any number of brokers can be down while leaders are elected.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from testbed.kafka import Server, new_cluster_id
from testbed.process import free_port, wait_for

BROKER_IDS = (1, 2, 3)
CONTROLLER_ID = 9
# Four of these start at once, and checking the classes' bytecode is a good part of a start.
JAVA_OPTIONS = ["-Xmx256m", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]
PATIENCE_SECONDS = 120

REPLICATED = {
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PEERS:PLAINTEXT",
    "default.replication.factor": "3",
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    # On a busy machine, a shorter session would depose leaders that nobody has harmed.
    "broker.session.timeout.ms": "3000",
    "replica.lag.time.max.ms": "5000",
    "replica.fetch.backoff.ms": "200",
    "auto.leader.rebalance.enable": "false",
    "unclean.leader.election.interval.ms": "1000",
    "num.network.threads": "1",
    "num.io.threads": "2",
    "background.threads": "2",
}


class Member(Server):
    """One broker of a cluster. Replication has its own port, so a relay can cut clients alone."""

    def __init__(
        self,
        folder: Path,
        broker_id: int,
        cluster_id: str,
        settings: Mapping[str, str],
        advertise: Callable[[int], int],
    ) -> None:
        self.id = broker_id
        self.port = free_port()
        self.address = f"127.0.0.1:{advertise(self.port)}"
        peers = f"PEERS://127.0.0.1:{free_port()}"
        own = {
            "process.roles": "broker",
            "node.id": str(broker_id),
            "listeners": f"PLAINTEXT://127.0.0.1:{self.port},{peers}",
            "advertised.listeners": f"PLAINTEXT://{self.address},{peers}",
            "inter.broker.listener.name": "PEERS",
        }
        super().__init__(f"broker-{broker_id}", folder, {**own, **settings}, JAVA_OPTIONS)
        # This is all that a broker needs of the storage tool, which takes seconds to start.
        self.data.mkdir()
        identity = f"version=1\ncluster.id={cluster_id}\nnode.id={broker_id}\n"
        (self.data / "meta.properties").write_text(identity)


class KafkaCluster:
    """`advertise` is given each broker's port, and returns the one that clients are sent to."""

    def __init__(
        self,
        folder: Path,
        settings: Mapping[str, str] | None = None,
        advertise: Callable[[int], int] = lambda port: port,
    ) -> None:
        cluster_id = new_cluster_id()
        controller = f"127.0.0.1:{free_port()}"
        voters = {"controller.quorum.voters": f"{CONTROLLER_ID}@{controller}"}
        shared = {**REPLICATED, **voters, **(settings or {})}
        own = {
            "process.roles": "controller",
            "node.id": str(CONTROLLER_ID),
            "listeners": f"CONTROLLER://{controller}",
        }
        self.controller = Server("controller", folder / "controller", own | shared, JAVA_OPTIONS)
        self.controller.format(cluster_id)
        self.brokers = {
            n: Member(folder / f"broker-{n}", n, cluster_id, shared, advertise) for n in BROKER_IDS
        }
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def start(self) -> None:
        """Starts every server that is not running, and waits until all brokers are listed."""
        down = [s for s in (self.controller, *self.brokers.values()) if not s.running()]
        for server in down:
            server.spawn()
        for server in down:
            server.wait_until_ready(2 * PATIENCE_SECONDS)

        def all_listed() -> bool:
            answers = map(self._metadata, self.brokers.values())
            return all(answer and len(answer.brokers) == len(self.brokers) for answer in answers)

        wait_for(all_listed, "the brokers to list each other", PATIENCE_SECONDS)

    def kill(self) -> None:
        for server in (*self.brokers.values(), self.controller):
            server.kill()

    def create_topic(
        self, topic: str, replicas: Sequence[Sequence[int]], config: Mapping[str, str] | None = None
    ) -> None:
        """`replicas` has the ids of each partition's brokers. The first of them leads it."""
        ids = [list(brokers) for brokers in replicas]
        placed = NewTopic(topic, len(ids), replica_assignment=ids, config=dict(config or {}))
        admin = _admin(self.address)
        admin.create_topics([placed])[topic].result(PATIENCE_SECONDS)
        for partition, (first, *_) in enumerate(replicas):
            self.wait_for_leader(topic, partition, first)

    def leader(self, topic: str, partition: int = 0) -> Member | None:
        """As the first running broker to answer sees it. None if there is none, or no answer."""
        states = (self._state(broker, topic, partition) for broker in self._running())
        return next((self.brokers.get(state.leader) for state in states if state), None)

    def kill_leader(self, topic: str, partition: int = 0) -> Member:
        """Returns the killed broker once the others know that it no longer leads."""
        leader = wait_for(lambda: self.leader(topic, partition), "a leader", PATIENCE_SECONDS)
        leader.kill()
        self._wait_until(topic, partition, lambda s: s.leader != leader.id, "to lose its leader")
        return leader

    def wait_for_leader(self, topic: str, partition: int, broker_id: int | None) -> None:
        """With None, waits until the partition has no leader."""
        wanted = -1 if broker_id is None else broker_id
        self._wait_until(topic, partition, lambda s: s.leader == wanted, f"to have leader {wanted}")

    def wait_for_in_sync(self, topic: str, partition: int, broker_ids: Sequence[int]) -> None:
        """Waits until exactly these replicas are in sync."""
        wanted = set(broker_ids)
        self._wait_until(topic, partition, lambda s: set(s.isrs) == wanted, f"to be on {wanted}")

    def _wait_until(
        self, topic: str, partition: int, holds: Callable[[Any], bool], what: str
    ) -> None:
        """Brokers hear of a change one by one, so every running one must agree."""

        def agreed() -> bool:
            states = (self._state(broker, topic, partition) for broker in self._running())
            return all(state and holds(state) for state in states)

        wait_for(agreed, f"{topic}/{partition} {what}", PATIENCE_SECONDS)

    def _running(self) -> list[Member]:
        return [broker for broker in self.brokers.values() if broker.running() and broker.ready()]

    def _state(self, broker: Member, topic: str, partition: int) -> Any:
        metadata = self._metadata(broker, topic)
        return metadata and metadata.topics[topic].partitions.get(partition)

    def _metadata(self, broker: Member, topic: str | None = None) -> Any:
        """A new client each time, since one that knows the other brokers might ask any of them."""
        with suppress(KafkaException):
            return _admin(f"127.0.0.1:{broker.port}").list_topics(topic, timeout=2)
        return None


def _admin(address: str) -> AdminClient:
    return AdminClient({"bootstrap.servers": address, "log_level": 0})


@contextmanager
def running_kafka_cluster(settings: Mapping[str, str] | None = None) -> Iterator[KafkaCluster]:
    """A started cluster in a temporary folder; both are gone when the block ends."""
    with tempfile.TemporaryDirectory(prefix="headrace-kafka-") as folder:
        cluster = KafkaCluster(Path(folder), settings)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.kill()
