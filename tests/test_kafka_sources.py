"""Topics that others write, with kcat and confluent-kafka as the producers."""

import json
import subprocess
import time
import uuid

import pytest
from confluent_kafka import Producer
from kafka_projects import config, problem
from kafka_topics import create_topic, grow_topic, produce, produce_ids
from table_contents import lines, send_ids, wait_for_ids, wait_for_rows

from testbed.process import wait_for


@pytest.fixture
def new_topic(kafka):
    def create():
        name = f"theirs-{uuid.uuid4().hex}"
        create_topic(kafka, name)
        return name

    return create


def test_json_from_kcat_lands_once_beside_our_own_rows(make_project, kafka_section, new_topic):
    topic = new_topic()

    def kcat(text):
        command = ["kcat", "-P", "-b", kafka_section["brokers"], "-t", topic, "-K", "|", "-Z"]
        subprocess.run(command, input=text, text=True, check=True, timeout=60)

    project = make_project(config(kafka_section, {"topic": topic}))
    kcat('a|{"id": 0}\nb|not json\nc|\nd|{"id": "one"}\ne|{"id": 1, "extra": true}\n')
    compactor = project.start("compact")
    assert wait_for_rows(project, 2, "id", "_producer")[1]["_producer"] == f"kafka/{topic}"
    assert compactor.metric("headrace_topic_tombstones_total") == 1
    assert compactor.metric("headrace_topic_records_rejected_total") == 2
    assert compactor.metric("headrace_topic_unknown_fields_total") == 1
    assert f"kafka/{topic}/0" in project.run("rejects").stdout

    compactor.kill()
    kcat('f|{"id": 2}\n')
    send_ids(project.start("ingest"), [3])
    compactor.start()
    assert sorted(wait_for_ids(project, 4)) == [0, 1, 2, 3]


def test_only_committed_transactions_are_read(make_project, kafka_section, new_topic):
    topic = new_topic()
    project = make_project(config(kafka_section, {"topic": topic}))
    compactor = project.start("compact")
    producer = Producer({"bootstrap.servers": kafka_section["brokers"], "transactional.id": topic})
    producer.init_transactions(60)
    errors = []
    for id in range(5):
        producer.begin_transaction()
        value = json.dumps({"id": id}, indent=2)
        producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
        producer.flush(30)
        if id == 3:
            wait_for_ids(project, 2)
            compactor.kill()
            compactor.start()
        (producer.abort_transaction if id % 2 else producer.commit_transaction)(60)
    assert errors == [None] * 5
    assert wait_for_ids(project, 3) == [0, 2, 4]


def test_latest_skips_history_but_not_an_added_partition(
    make_project, kafka, kafka_section, new_topic
):
    topic = new_topic()
    produce(kafka, topic, ['{"id": 0}'])
    project = make_project(config(kafka_section, {"topic": topic, "start": "latest"}))
    project.start("compact")
    wait_for(lambda: topic in project.run("log", "--json").stdout, "the start to be committed")
    grow_topic(kafka, topic, 2)
    produce(kafka, topic, ['{"id": 1}'], partition=1)
    assert wait_for_ids(project, 1) == [1]


def test_a_backlog_joins_by_its_record_times(make_project, kafka, kafka_section, new_topic):
    events, clicks = new_topic(), new_topic()
    yesterday, minute = int(time.time() - 86_400) * 1000, 60_000
    produce(kafka, events, lines({"id": id} for id in range(3)).splitlines(), timestamp=yesterday)
    produce(kafka, clicks, ['{"id": 1, "click": 1}'], timestamp=yesterday + 9 * minute)
    produce(kafka, clicks, ['{"id": 2, "click": 1}'], timestamp=yesterday + 11 * minute)

    outcomes = {"click": {"type": "int32", "default": 0}}
    join = {"key": "id", "window": "10m", "outcomes": outcomes}
    sources = {"topic": events}, {"topic": clicks, "holds": "outcomes"}
    project = make_project(config(kafka_section, *sources, join=join))
    project.start("compact")
    assert [row["click"] for row in wait_for_rows(project, 3, "click")] == [0, 1, 0]


def test_an_open_transaction_holds_the_join_back(make_project, kafka_section, new_topic):
    clicks = new_topic()
    join = {"key": "id", "window": "2s", "outcomes": {"click": {"type": "int32", "default": 0}}}
    project = make_project(config(kafka_section, {"topic": clicks, "holds": "outcomes"}, join=join))
    node, compactor = project.start("ingest"), project.start("compact")
    producer = Producer({"bootstrap.servers": kafka_section["brokers"], "transactional.id": clicks})
    producer.init_transactions(60)
    producer.begin_transaction()
    wait_for(lambda: clicks in project.run("log", "--json").stdout, "the topic to be read")

    producer.produce(clicks, '{"id": 0, "click": 1}')
    producer.flush(30)
    send_ids(node, [0])
    wait_for(lambda: 4 <= compactor.metric("headrace_join_lag_seconds") < 600, "the join to wait")
    producer.commit_transaction(60)
    assert wait_for_rows(project, 1, "click") == [{"click": 1}]


def test_a_record_from_the_future_does_not_drag_a_backlog_along(
    make_project, kafka, kafka_section, new_topic
):
    topic, now = new_topic(), int(time.time()) * 1000
    stamps = [now - 9_000_000, now + 1_800_000, now - 8_000_000]
    for id, stamp in enumerate(stamps):
        produce_ids(kafka, topic, [id], timestamp=stamp)
    project = make_project(config(kafka_section, {"topic": topic}))
    compactor = project.start("compact")
    times = [row["_accept_time"] for row in wait_for_rows(project, 3, "_accept_time")]
    assert [at.timestamp() * 1000 for at in times] == [stamps[0], stamps[0], stamps[2]]
    assert compactor.metric("headrace_topic_records_future_total") == 1


def test_a_source_that_does_not_exist_is_a_problem_until_it_does(
    make_project, kafka, kafka_section
):
    topic = f"{kafka_section['topic']}-misspelt"
    project = make_project(config(kafka_section, {"topic": topic}))
    master, _ = project.start("master"), project.start("compact")
    missing = wait_for(lambda: problem(master, "topic_missing"), "the topic to be missed")
    assert topic in missing["message"] and missing["fails_check"]

    create_topic(kafka, topic)
    produce_ids(kafka, topic, [0])
    assert wait_for_ids(project, 1) == [0]
    wait_for(lambda: not problem(master, "topic_missing"), "the problem to end")
