"""Ingest nodes and compactors around a real broker: outages, rivals and gaps."""

import json
import random
from urllib.error import HTTPError

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient
from kafka_projects import gap_reported
from kafka_topics import (
    create_topic,
    delete_topic,
    grow_topic,
    produce,
    topic_settings,
    wait_until_listed,
)
from table_contents import lines, send_ids, wait_for_ids

from testbed.authority import Authority
from testbed.kafka import running_broker
from testbed.process import wait_for


def config(kafka, **sections):
    return {
        "table": {"name": "clicks", "commit_interval": "50ms"},
        "columns": {"id": "int64", "text": "string"},
        "kafka": {"partitions": 1, **kafka},
        **sections,
    }


class Topic:
    """The pipeline's topic, as a Kafka operator would handle it."""

    def __init__(self, section):
        self.name, self.brokers = section["topic"], section["brokers"]
        self.client = {"bootstrap.servers": self.brokers}
        self.admin = AdminClient(self.client)

    def records(self):
        consumer = Consumer({**self.client, "group.id": "test", "fetch.wait.max.ms": 10})
        partition = TopicPartition(self.name, 0, 0)
        _, end = consumer.get_watermark_offsets(partition, timeout=30)
        consumer.assign([partition])
        records = [record.value() for record in consumer.consume(end, timeout=30)]
        consumer.close()
        return records

    def produce(self, values):
        produce(self.brokers, self.name, values, partition=0)

    def expire(self, offset):
        """Moves the log's start, as retention does."""
        for done in self.admin.delete_records([TopicPartition(self.name, 0, offset)]).values():
            done.result(30)

    def recreate(self):
        delete_topic(self.brokers, self.name)
        create_topic(self.brokers, self.name)


@pytest.fixture
def topic(kafka_section):
    return Topic(kafka_section)


def send_through_kafka(node, ids):
    """One record for each id."""
    for id in ids:
        send_ids(node, [id])
    wait_for(lambda: node.metric("headrace_ingest_spool_bytes") == 0, "the spool to empty")


def test_two_nodes_and_two_compactors_keep_each_request_once(make_project, kafka_section):
    options = {"session.timeout.ms": 2000}
    project = make_project(config({**kafka_section, "partitions": 3, "options": options}))
    compactors = [project.start("compact") for _ in range(2)]
    nodes = [project.start("ingest", "--spool", spool) for spool in "ab"]
    for sequence in range(40):
        if sequence == 20:
            wait_for_ids(project, 20)
            compactors[0].pause()
        headers = {"Headrace-Producer": "web", "Headrace-Sequence": str(sequence)}
        for node in nodes:
            node.post("/v1/events", lines([{"id": sequence}]), headers)
    wait_for_ids(project, 40)

    compactors[0].resume()
    compactors[1].kill()
    send_ids(nodes[0], [40])
    send_ids(nodes[1], [41])
    assert sorted(wait_for_ids(project, 42)) == list(range(42))


@pytest.fixture
def locked_broker(tmp_path):
    """A broker of the test's own that demands TLS and a password, and the options to reach it."""
    authority, keystore = Authority(tmp_path), tmp_path / "server.pem"
    authority.issue(keystore, keystore, "127.0.0.1")
    login = 'username="me" password="hunter2" user_me="hunter2"'
    settings = {
        "listener.security.protocol.map": "PLAINTEXT:SASL_SSL,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "listener.name.plaintext.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {login};"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority.ca_file,
    }
    options = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(authority.ca_file),
        "sasl": {"mechanism": "PLAIN", "username": "me", "password": "hunter2"},
    }
    with running_broker(settings) as broker:
        yield broker, options


def test_an_outage_fills_the_spool_then_pushes_back_then_catches_up(make_project, locked_broker):
    broker, options = locked_broker
    kafka = {"brokers": broker.address, "topic": "clicks", "options": options}
    project = make_project(config(kafka, ingest={"spool_limit": "2MiB"}))
    node, _ = project.start("ingest"), project.start("compact")
    send_through_kafka(node, [0])
    broker.kill()

    text, sent = random.Random(1).randbytes(100_000).hex(), 1
    with pytest.raises(HTTPError) as refused:
        while sent < 100:
            send_ids(node, [sent], text=text)
            sent += 1
    assert refused.value.code == 503 and "limit" in json.load(refused.value)["error"]
    assert sent > 15
    node.kill()
    node.start()

    broker.start()
    send_through_kafka(node, [])
    send_ids(node, [sent])
    assert wait_for_ids(project, sent + 1) == list(range(sent + 1))
    assert not any("hunter2" in role.output() for role in project.roles)


def test_retention_that_overtakes_the_compactor_stops_it(make_project, kafka_section, topic):
    project = make_project(config(kafka_section))
    node, compactor = project.start("ingest"), project.start("compact")
    send_through_kafka(node, [0, 1])
    wait_for_ids(project, 2)
    assert compactor.stop() == 0
    send_through_kafka(node, [2, 3, 4])
    topic.expire(4)

    compactor.spawn()
    assert "offsets 2 to 3 of partition 0" in gap_reported(compactor)
    assert "offsets 2 to 3 are lost" in project.run("compact", "--accept-gap").stdout
    compactor.start()
    assert wait_for_ids(project, 3) == [0, 1, 4]


@pytest.mark.parametrize("refill", [1, 6], ids=["shorter", "grown past the offset"])
def test_a_recreated_topic_stops_the_compactor(make_project, kafka_section, topic, refill):
    project = make_project(config(kafka_section))
    node, compactor = project.start("ingest"), project.start("compact")
    send_through_kafka(node, [0, 1, 2])
    wait_for_ids(project, 3)
    compactor.pause()
    topic.recreate()
    send_through_kafka(node, range(3, 3 + refill))

    compactor.resume()
    assert "recreated" in gap_reported(compactor)
    project.run("compact", "--accept-gap")
    compactor.start()
    assert wait_for_ids(project, 3 + refill) == list(range(3 + refill))


def test_records_are_sealed_and_strays_or_replays_add_nothing(make_project, kafka_section, topic):
    project = make_project(config(kafka_section))
    node, compactor = project.start("ingest"), project.start("compact")
    send_ids(node, [0], text="secret-value")
    send_through_kafka(node, [])
    (record,) = topic.records()
    assert b"secret" not in record

    altered = record[:-1] + bytes([record[-1] ^ 1])
    topic.produce([record, altered, record[:-20], b'{"id": 9}', None])
    send_ids(node, [1])
    assert wait_for_ids(project, 2) == [0, 1]
    assert compactor.metric("headrace_compactor_entries_repeated_total") == 1
    assert compactor.metric("headrace_compactor_records_unusable_total") == 4


SEALED_FROM = 93


def flip(record, at):
    return record[:at] + bytes([record[at] ^ 1]) + record[at + 1 :]


@pytest.mark.parametrize(
    "harm",
    [
        lambda a, b: [b, a],
        lambda a, b: [a[:SEALED_FROM] + b[SEALED_FROM:], b],
        lambda a, b: [a[:-1], b],
        lambda a, b: [flip(a, len(a) - 30), b],
        lambda a, b: [flip(a, SEALED_FROM + 3), b],
    ],
    ids=["swapped", "another's body", "truncated", "altered", "altered key id"],
)
def test_a_harmed_record_with_no_good_copy_stops_the_compactor(
    make_project, kafka_section, topic, harm
):
    project = make_project(config(kafka_section))
    send_through_kafka(project.start("ingest"), [0, 1, 2])
    first, second, third = topic.records()
    copy = {**kafka_section, "topic": f"{topic.name}-copy"}
    harmed = Topic(copy)
    create_topic(harmed.brokers, harmed.name)
    harmed.produce([first, *harm(second, third)])

    project.write("headrace.toml", config(copy))
    assert "never reached the table" in gap_reported(project.start("compact", wait=False))
    assert wait_for_ids(project, 1) == [0]


def test_a_topic_that_headrace_creates_forgets_in_time(make_project, kafka_section, topic):
    project = make_project(config({**kafka_section, "retention": "8h"}))
    send_through_kafka(project.start("ingest"), [0])
    settings = topic_settings(topic.brokers, topic.name)
    hours = [int(settings[name].value) / 3_600_000 for name in ("retention.ms", "segment.ms")]
    assert hours == [8, 1]
    assert settings["message.timestamp.type"].value == "LogAppendTime"
    min_in_sync = settings["min.insync.replicas"]
    assert (min_in_sync.value, min_in_sync.is_default) == ("1", False)


def test_an_existing_topic_without_min_insync_is_warned_of(make_project, kafka_section, topic):
    create_topic(topic.brokers, topic.name)
    node = make_project(config(kafka_section)).start("ingest")
    wait_for(lambda: "one replica and min.insync.replicas=1" in node.output(), "a warning")


def test_a_topic_that_is_deleted_at_once_is_created_again(make_project, kafka_section, topic):
    node = make_project(config(kafka_section)).start("ingest")
    wait_for(lambda: "created the Kafka topic" in node.output(), "the topic to be created")
    # The node looks for its new topic 250 ms later; the pause is meant to come first.
    node.pause()
    wait_until_listed(topic.admin, topic.name, 1)
    delete_topic(topic.brokers, topic.name)
    node.resume()
    send_through_kafka(node, [0])
    assert len(topic.records()) == 1


def test_added_partitions_do_not_reorder_a_node(make_project, kafka_section, topic):
    project = make_project(config(kafka_section))
    node = project.start("ingest")
    send_through_kafka(node, [0, 1])
    grow_topic(topic.brokers, topic.name, 50)
    assert node.stop() == 0
    node.start()
    send_through_kafka(node, [2])
    assert len(topic.records()) == 3


def test_a_bad_option_is_named_without_its_value(make_project, kafka_section):
    options = {"security.protocol": "hunter2"}
    project = make_project(config({**kafka_section, "options": options}))
    for role in ("ingest", "compact"):
        error = project.run(role, "--listen", "127.0.0.1:0", check=False).stderr
        assert "security.protocol" in error and "hunter2" not in error
