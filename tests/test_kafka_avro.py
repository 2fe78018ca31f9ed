"""Avro topics: fastavro writes the records, and a registry that can fail and lag has the schemas."""

import base64
import io
import json
import ssl
import subprocess
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import fastavro
import pytest
from kafka_projects import config, problem
from kafka_topics import create_topic, produce
from table_contents import read_rows, wait_for_ids, wait_for_rows

from testbed.authority import Authority
from testbed.process import wait_for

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


class Routes(BaseHTTPRequestHandler):
    """The two routes of Confluent's schema registry that a consumer uses."""

    def do_GET(self):
        registry = self.server
        login = base64.b64encode(f"me:{registry.password}".encode()).decode()
        if registry.failure or self.headers["Authorization"] != f"Basic {login}":
            status = registry.failure or 401
            reply = {"error_code": status * 100 + 1}
        elif self.path in registry.known:
            status, reply = 200, registry.known[self.path]
        elif self.path in registry.refusals:
            status = registry.refusals[self.path]
            reply = {"error_code": status}
        else:
            status, reply = 404, {"error_code": 40403}
        registry.answered.append((self.path, status))
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Registry(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Routes)
        self.known, self.password, self.failure = {}, "hunter2", None
        self.refusals, self.answered = {}, []
        self.authority, self.tls = Authority(folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue(folder / "tls.crt", folder / "tls.key", "127.0.0.1")
        self.tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        self.socket = self.tls.wrap_socket(self.socket, server_side=True)

    def add(self, key, schema, *subjects, query=""):
        """`key` is a schema's id, or a subject. `subjects` are those that it refers to."""
        references = [{"name": name, "subject": name, "version": 3} for name in subjects]
        is_id = isinstance(key, int)
        path = f"/schemas/ids/{key}" if is_id else f"/subjects/{quote(key, safe='')}/versions/3"
        self.known[path + query] = {"schema": json.dumps(schema), "references": references}


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def avro_project(make_project, kafka, kafka_section, registry):
    """`avro_project(values)`: a project whose source holds them, and is `project.topic`."""

    def make(values, columns=None, password="hunter2", sections=None, **settings):
        topic = f"{kafka_section['topic']}-avro"
        create_topic(kafka, topic)
        produce(kafka, topic, values)
        url = f"https://me:{password}@127.0.0.1:{registry.server_port}"
        source = {"topic": topic, "format": "avro", "schema_registry": url, **settings}
        sections = {"columns": columns or {"id": "int64"}, **(sections or {})}
        project = make_project(config(kafka_section, source, **sections))
        project.env["SSL_CERT_FILE"], project.topic = str(registry.authority.ca_file), topic
        return project

    return make


def framed(schema_id, schema, record, referenced=(USER,)):
    named, out = {}, io.BytesIO()
    for other in referenced:
        fastavro.parse_schema(other, named)
    fastavro.schemaless_writer(out, fastavro.parse_schema(schema, named), record)
    return b"\0" + schema_id.to_bytes(4, "big") + out.getvalue()


def record_of(name, **fields):
    fields = [{"name": name, "type": type} for name, type in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


def reasons(project):
    listing = json.loads(project.run("rejects", "--json").stdout)
    return [reject["reason"] for reject in listing["rejects"]]


def test_avro_waits_for_its_registry_and_rejects_only_bad_records(avro_project, registry):
    registry.add(1, OLD)
    registry.add(2, NEW, "shop/user")
    registry.add("shop/user", USER)
    at = datetime(1970, 1, 2, 3, 4, 5, 6000, UTC)
    row = {"id": 1, "text": "HOME", "at": at, "scores": [0.1, float("-inf")]}
    new = framed(2, NEW, {**row, "price": Decimal("-12.25"), "user": {"age": 41}})
    bad = [framed(9, OLD, {"id": 9}), new[:-3], b"{}"]
    columns = {"id": "int64", "text": "string", "at": "timestamp", "scores": "list<float64>"}
    columns |= {"price": "float64", "user.age": "int32"}
    project = avro_project([*bad, new, framed(1, OLD, {"id": 2})], columns, schema_wait="1s")

    registry.failure = 500
    compactor = project.start("compact")
    wait_for(lambda: "waiting for the schema registry" in compactor.output(), "a warning")
    registry.failure = None
    assert wait_for_rows(project, 2, *columns) == [
        {**row, "price": -12.25, "user.age": 41},
        {**dict.fromkeys(columns), "id": 2},
    ]
    assert compactor.metric("headrace_topic_records_rejected_total") == 3
    assert "hunter2" not in compactor.output()


def test_whatever_a_registry_accepts_is_read(avro_project, registry):
    geo = record_of("Geo", zip="int")
    user, item = record_of("User", geo="Geo"), record_of("Item", geo="Geo")
    event = record_of("Event", id="long", user="User", item="Item")
    registry.add(1, event, "user", "item")
    registry.add("user", user, "geo")
    registry.add("item", item, "geo")
    registry.add("geo", geo, query="?deleted=true")
    plain = record_of("Plain", id="long", text="string")
    null_default = {"name": "text", "type": "string", "default": None}
    registry.add(2, {**plain, "fields": [plain["fields"][0], null_default]})
    registry.add(3, {**plain, "namespace": "my-shop.events"})

    diamond = {"id": 1, "user": {"geo": {"zip": 10}}, "item": {"geo": {"zip": 20}}}
    values = [framed(1, event, diamond, [geo, user, item])]
    values += [framed(id, plain, {"id": id, "text": "a"}) for id in (2, 3)]
    columns = {"id": "int64", "text": "string", "user.geo.zip": "int32", "item.geo.zip": "int32"}
    project = avro_project(values, columns)
    project.start("compact")
    wait_for(lambda: len(reasons(project)) + len(read_rows(project, "id")) == 3, "all to be read")
    assert reasons(project) == []
    rows = [tuple(row.values()) for row in read_rows(project, *columns)]
    assert rows == [(1, None, 10, 20), (2, "a", None, None), (3, "a", None, None)]


def test_a_registry_that_lags_or_refuses_delays_rows_and_is_a_problem(avro_project, registry):
    project = avro_project([framed(1, OLD, {"id": 0})], schema_wait="10m")
    master, _ = project.start("master"), project.start("compact")

    def says(cause):
        return cause in (problem(master, "registry_unavailable") or {}).get("message", "")

    wait_for(lambda: says("does not have it"), "the lag to show")
    registry.password = "changed"
    wait_for(lambda: says("401"), "the refusal to show")
    assert "hunter2" not in master.get("/v1/status")

    registry.add(1, OLD)
    registry.password = "hunter2"
    assert wait_for_ids(project, 1) == [0]
    assert reasons(project) == []
    wait_for(lambda: not problem(master, "registry_unavailable"), "the problem to end")


def test_a_registrys_self_signed_certificate_is_accepted_only_if_trusted(
    avro_project, registry, tmp_path
):
    cert, key = tmp_path / "own.crt", tmp_path / "own.key"
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    command = ["openssl", "req", "-x509", *new_key, "-subj", "/CN=127.0.0.1", "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    registry.tls.load_cert_chain(cert, key)
    registry.add(1, OLD)
    project = avro_project([framed(1, OLD, {"id": 0})])

    untrusting = project.start("compact")
    wait_for(lambda: "invalid peer certificate" in untrusting.output(), "a refusal")
    untrusting.stop()
    assert registry.answered == []

    project.env["SSL_CERT_FILE"] = str(cert)
    project.start("compact")
    assert wait_for_ids(project, 1) == [0]


def test_junk_whose_id_the_registry_cannot_parse_does_not_stop_the_topic(avro_project, registry):
    junk, large = 2**32 - 1, 2**31
    registry.refusals[f"/schemas/ids/{junk}"] = 404
    registry.add(large, OLD)
    values = [framed(junk, OLD, {"id": 0}), framed(large, OLD, {"id": 1})]
    project = avro_project(values, schema_wait="1s")
    project.start("compact")
    assert wait_for_ids(project, 1) == [1]
    assert ["does not have it" in reason for reason in reasons(project)] == [True]


def test_an_error_about_a_deleted_reference_is_waited_out(avro_project, registry):
    view, path = record_of("View", id="long", user="shop.User"), "/subjects/user/versions/3"
    registry.add(1, view, "user")
    registry.refusals[f"{path}?deleted=true"] = 500
    project = avro_project([framed(1, view, {"id": 0, "user": {"age": 41}})], schema_wait="1s")
    project.start("compact")
    wait_for(lambda: registry.answered.count((path, 404)) > 3, "schema_wait to pass")
    registry.add("user", USER, query="?deleted=true")
    assert wait_for_ids(project, 1) == [0]
    assert reasons(project) == []


def test_a_registry_may_lag_after_an_outage_even_behind_junk(avro_project, registry, kafka):
    project = avro_project([framed(9, OLD, {"id": 9})], schema_wait="5s")
    project.start("compact")
    wait_for(lambda: reasons(project), "the junk to be rejected")
    registry.failure, path = 503, "/schemas/ids/1"
    produce(kafka, project.topic, [framed(1, OLD, {"id": 1})], timestamp=1000)
    wait_for(lambda: (path, 503) in registry.answered, "the outage to be met")
    registry.failure = None
    wait_for(lambda: (path, 404) in registry.answered, "the lag to be met")
    registry.add(1, OLD)
    assert wait_for_ids(project, 1) == [1]


def test_unread_records_can_be_replayed_and_keep_their_reasons_until_then(avro_project, registry):
    text_id = record_of("View", id="string")
    late, misfit = framed(2, OLD, {"id": 2}), framed(3, text_id, {"id": "three"})
    registry.add(1, OLD)
    values = [late, misfit, b"\xffjunk", b"", framed(1, OLD, {"id": 1})]
    project = avro_project(values, schema_wait="1s")
    project.start("compact")
    assert wait_for_ids(project, 1) == [1]
    first = reasons(project)
    assert ["does not have it" in reason for reason in first] == [True, True, False, False]

    def replay():
        return json.loads(project.run("rejects", "--replay", "--json", check=False).stdout)

    for registry.failure in (None, 503):
        assert replay() == {"added": 0, "still_rejected": 4, "unused_fixes": 0}
        assert reasons(project) == first

    registry.failure = None
    registry.add(2, OLD)
    registry.add(3, text_id)
    assert [replay()["added"] for _ in range(2)] == [1, 0]
    assert wait_for_ids(project, 2) == [1, 2]
    wrong_type, *rest = reasons(project)
    assert "three" in wrong_type and rest == first[2:]


def test_a_reject_that_a_join_reads_again_does_not_also_become_a_row(avro_project, registry):
    registry.add(1, OLD)
    join = {"key": "id", "window": "1h", "outcomes": {"click": {"type": "int32", "default": 0}}}
    values = [framed(1, OLD, {"id": 1}), framed(2, OLD, {"id": 2}), framed(1, OLD, {"id": 3})]
    project = avro_project(values, sections={"join": join}, schema_wait="1s")
    compactor = project.start("compact")

    def held():
        return compactor.metric("headrace_join_events_waiting")

    wait_for(lambda: held() == 2, "the events to be held")
    assert compactor.stop() == 0
    registry.add(2, OLD)
    compactor.start()
    wait_for(lambda: held() >= 2, "the events to be held again")
    assert (held(), len(reasons(project))) == (2, 1)


@pytest.mark.parametrize(
    ("password", "written"),
    [("hun/t@e:r%2", "hun/t@e:r%2"), ("hun/ter", "hun%2Fter"), ("hun%2Fter", "hun%2Fter")],
    ids=["as it is", "escaped", "only looks escaped"],
)
def test_a_registry_password_may_hold_any_character(avro_project, registry, password, written):
    registry.add(1, OLD)
    project = avro_project([framed(1, OLD, {"id": 0})], password=written)
    compactor = project.start("compact")
    wait_for(lambda: "waiting for the schema registry" in compactor.output(), "a refusal")
    registry.password = password
    assert wait_for_ids(project, 1) == [0]
    assert not any(part in compactor.output() for part in ("hun/", "hun%", "r%2"))
