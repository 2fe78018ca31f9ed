"""Topics that others write, with kcat and confluent-kafka as the producers."""

import base64
import io
import json
import ssl
import subprocess
import threading
import time
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import pytest
from confluent_kafka import Producer
from kafka_topics import create_topic, grow_topic, produce
from table_contents import lines, send_ids, wait_for_ids, wait_for_rows

from testbed.authority import Authority
from testbed.process import wait_for


def config(kafka, *sources, **sections):
    return {
        "table": {"name": "clicks", "commit_interval": "50ms"},
        "columns": {"id": "int64", "text": "string"},
        "kafka": {**kafka, "sources": sources},
        **sections,
    }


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


USER = {"type": "record", "name": "shop.User", "fields": [{"name": "age", "type": "int"}]}
OLD = {"type": "record", "name": "View", "fields": [{"name": "id", "type": "long"}]}
NEW = {
    **OLD,
    "fields": [
        *OLD["fields"],
        {"name": "text", "type": ["null", {"type": "enum", "name": "Page", "symbols": ["HOME"]}]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {
            "name": "price",
            "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        },
        {"name": "scores", "type": {"type": "array", "items": "double"}},
        {"name": "user", "type": "shop.User"},
    ],
}


class Registry(BaseHTTPRequestHandler):
    """The two routes of Confluent's schema registry that a consumer uses."""

    def do_GET(self):
        reference = {"name": "shop.User", "subject": "shop/user", "version": 3}
        known = {
            "/schemas/ids/1": {"schema": json.dumps(OLD)},
            "/schemas/ids/2": {"schema": json.dumps(NEW), "references": [reference]},
            "/subjects/shop%2Fuser/versions/3": {"schema": json.dumps(USER)},
        }
        password = "Basic " + base64.b64encode(b"me:hunter2").decode()
        if not self.server.up.is_set() or self.headers["Authorization"] != password:
            status, reply = 500, {"error_code": 50001}
        elif self.path in known:
            status, reply = 200, known[self.path]
        else:
            status, reply = 404, {"error_code": 40403}
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def registry(tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.authority = Authority(tmp_path)
        server.authority.issue(tmp_path / "tls.crt", tmp_path / "tls.key", "127.0.0.1")
        tls.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.up = threading.Event()
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def framed(schema_id, schema, record):
    named, out = {}, io.BytesIO()
    fastavro.parse_schema(USER, named)
    fastavro.schemaless_writer(out, fastavro.parse_schema(schema, named), record)
    return b"\0" + schema_id.to_bytes(4, "big") + out.getvalue()


def test_avro_waits_for_its_registry_and_rejects_only_bad_records(
    make_project, kafka, kafka_section, new_topic, registry
):
    topic = new_topic()
    at = datetime(1970, 1, 2, 3, 4, 5, 6000, UTC)
    row = {"id": 1, "text": "HOME", "at": at, "scores": [0.1, float("-inf")]}
    new = framed(2, NEW, {**row, "price": Decimal("-12.25"), "user": {"age": 41}})
    bad = [framed(9, OLD, {"id": 9}), new[:-3], b"{}"]
    produce(kafka, topic, [*bad, new, framed(1, OLD, {"id": 2})])

    url = f"https://me:hunter2@127.0.0.1:{registry.server_port}"
    source = {"topic": topic, "format": "avro", "schema_registry": url}
    columns = {"id": "int64", "text": "string", "at": "timestamp", "scores": "list<float64>"}
    columns |= {"price": "float64", "user.age": "int32"}
    project = make_project(config(kafka_section, source, columns=columns))
    compactor = project.start("compact", env={"SSL_CERT_FILE": str(registry.authority.ca_file)})
    wait_for(lambda: "waiting for the schema registry" in compactor.output(), "a warning")

    registry.up.set()
    assert wait_for_rows(project, 2, *columns) == [
        {**row, "price": -12.25, "user.age": 41},
        {**dict.fromkeys(columns), "id": 2},
    ]
    assert compactor.metric("headrace_topic_records_rejected_total") == 3
    assert "hunter2" not in compactor.output()
