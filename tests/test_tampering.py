"""A Kafka record that is changed on its way is never taken, and its loss is never passed over."""

import pytest
from confluent_kafka import Consumer, TopicPartition
from kafka_topics import create_topic, produce
from table_contents import read_rows, send_ids

from testbed.process import wait_for


def config(kafka):
    return {
        "table": {"name": "clicks", "commit_interval": "50ms"},
        "columns": {"id": "int64"},
        "kafka": kafka | {"partitions": 1},
    }


def consume(kafka, count):
    settings = {"bootstrap.servers": kafka["brokers"], "group.id": "test", "fetch.wait.max.ms": 10}
    consumer = Consumer(settings)
    consumer.assign([TopicPartition(kafka["topic"], 0, 0)])
    records = [record.value() for record in consumer.consume(count, timeout=60)]
    consumer.close()
    return records


def fill_topic(kafka, records):
    create_topic(kafka["brokers"], kafka["topic"])
    produce(kafka["brokers"], kafka["topic"], records)


@pytest.mark.parametrize(
    "tamper",
    [
        lambda a, b, c: [a, b[:-1] + bytes([b[-1] ^ 1]), c],
        lambda a, b, c: [a, b[:-1], c],
        lambda a, b, c: [a, c, b],
    ],
    ids=["altered", "truncated", "swapped"],
)
def test_the_compactor_stops_at_a_record_that_was_tampered_with(
    make_project, kafka_section, tamper
):
    project = make_project(config(kafka_section))
    node = project.start("ingest")
    for id in range(3):
        send_ids(node, [id])
    wait_for(lambda: node.metric("headrace_ingest_spool_bytes") == 0, "the spool to empty")
    copy = kafka_section | {"topic": kafka_section["topic"] + "-tampered"}
    fill_topic(copy, tamper(*consume(kafka_section, 3)))

    project.write("headrace.toml", config(copy))
    compactor = project.start("compact", wait=False)
    assert compactor.wait() != 0
    assert "never reached the table" in compactor.output()
    assert read_rows(project, "id") in ([], [{"id": 0}])
