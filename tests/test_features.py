"""`/v1/features` and its gRPC twin: the values that a row would get, before it is stored."""

import gzip
import json
import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from derived_projects import (
    CATEGORY,
    CLICKED,
    COLUMNS,
    EVENTS,
    ITEM,
    SECTIONS,
    SEEN,
    ask,
    at,
    config,
    event,
    features,
    load,
    make_shop,
    unfilled,
)
from table_contents import lines, read_rows, read_table

from testbed.oversized import peak_mib
from testbed.process import wait_for

ARROW = "application/vnd.apache.arrow.stream"
CANDIDATES = [event(9, 7, 1), event(9, 7, 2), event(9, 8, 404), event(3, 7, 3)]
ANSWERS = [
    dict(zip(COLUMNS, values, strict=True))
    for values in [
        ("tea", 1.5, [2, 3], ["jam", "tea"], 3, 2),
        ("jam", 4.0, [2, 3], ["jam", "tea"], 1, 1),
        (None, None, [], [], 0, 0),
        ("tea", 2.25, [1, 2], ["tea", "jam"], 1, 1),
    ]
]


def to_arrow(rows):
    table, sink = pa.Table.from_pylist(rows), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def refusal(role, body, **options):
    status, _, reply = ask(role, body, **options)
    return status, json.loads(reply)["error"]


def call(role, fields):
    """Calls `Features/Get` with fields of bytes, by number. Returns an error, or the first field."""

    def varint(number):
        return (
            bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)
        )

    message = b"".join(bytes([number << 3 | 2]) + varint(len(it)) + it for number, it in fields)
    frame = b"\0" + len(message).to_bytes(4) + message
    headers = {"Content-Type": "application/grpc"}
    _, headers, body = ask(role, frame, headers, "/headrace.v1.Features/Get")
    if headers["grpc-status"]:
        return headers["grpc-status"], headers["grpc-message"].replace("%20", " ")
    after_length = next(at for at in range(6, 16) if body[at] < 128) + 1
    return pa.ipc.open_stream(body[after_length:]).read_all()


@pytest.fixture
def shop(make_project):
    project = make_shop(make_project)
    load(project, EVENTS)
    project.deriver = project.start("derive")
    features(project.deriver, CANDIDATES)
    return project


def test_every_encoding_gives_the_next_rows_values_and_stores_nothing(shop):
    for body in (
        CANDIDATES,
        json.dumps(CANDIDATES).encode(),
        gzip.compress(lines(CANDIDATES).encode()),
    ):
        assert features(shop.deriver, body) == {"rows": ANSWERS}
    assert features(shop.deriver, to_arrow(CANDIDATES), {"Content-Type": ARROW})["rows"] == ANSWERS
    assert features(shop.deriver, b"[]") == {"rows": []}

    _, headers, body = ask(shop.deriver, CANDIDATES, {"Accept": ARROW})
    answer, stored = pa.ipc.open_stream(body).read_all(), read_table(shop, COLUMNS)
    assert headers["Content-Type"] == ARROW and answer.to_pylist() == ANSWERS
    assert answer.schema.types == stored.schema.types and len(stored) == len(EVENTS)

    assert call(shop.deriver, [(1, to_arrow(CANDIDATES))]).to_pylist() == ANSWERS
    chained = call(shop.deriver, [(2, lines(CANDIDATES).encode()), (3, b"category_1h.shown")])
    assert chained.to_pydict() == {"category_1h.shown": [3, 1, 0, 1]}


def test_a_missing_time_is_now_and_rows_neither_see_each_other_nor_set_derived_columns(shop):
    now = datetime.now(UTC)
    recent = {"ts": (now - timedelta(minutes=1)).isoformat(), "item_id": 2, "click": 1}
    load(shop, [recent, recent | {"ts": (now + timedelta(minutes=30)).isoformat()}])
    wait_for(lambda: not unfilled(shop), "the fill")
    rows = [recent, {"item_id": 2, "item.category": "tea"}, {"item_id": 2, "ts": None}]
    answer = features(shop.deriver, rows)
    assert [row["category_1h.shown"] for row in answer["rows"]] == [0, 1, 1]
    assert answer["unknown_fields"] == ["item.category"]


def test_bad_requests_are_refused_whole_with_the_cause(shop):
    deriver = shop.deriver
    status, cause = refusal(deriver, [CANDIDATES[0], {"user_id": "seven"}])
    assert status == 400 and 'row 2, column "user_id"' in cause
    assert refusal(deriver, b"{")[0] == 400
    assert refusal(deriver, CANDIDATES, path="/v1/features?table=other")[0] == 400
    status, cause = refusal(deriver, b"{}\n" * 65_537)
    assert status == 413 and "the limit is 65536" in cause
    assert refusal(deriver, gzip.compress(b" " * (65 << 20), 1))[0] == 413

    rows = (1, to_arrow(CANDIDATES))
    for fields, code, cause in [
        ([], "3", "no payload"),
        ([(1, b"not arrow")], "3", "Arrow"),
        ([(1, to_arrow([{"item_id": 1}]))], "3", "the key of a derived section"),
        ([rows, (3, b"item.prise")], "9", "did you mean"),
        ([rows, (4, b"another table")], "9", "the request is for another"),
    ]:
        status, message = call(deriver, fields)
        assert status == code and cause in message, fields
    assert features(deriver, CANDIDATES)["rows"] == ANSWERS


def test_an_answer_larger_than_the_budget_runs_alone_and_one_past_the_limit_is_refused(
    make_project,
):
    settings = config({"history": [SEEN | {"columns": ["note"], "last": 100}], "memory": "32MiB"})
    settings["columns"]["note"] = "string"
    project = make_project(settings)
    load(project, [event(n, 7, 1) | {"note": f"{n:0100}"} for n in range(100)])
    deriver = project.start("derive")
    answer = features(deriver, [{"user_id": 7}] * 1000)["rows"]
    assert answer == [{"seen.note": [f"{n:0100}" for n in range(100)]}] * 1000
    status, cause = refusal(deriver, [{"user_id": 7}] * 8000)
    assert status == 413 and "64 MiB" in cause


def test_json_keeps_every_kind_of_value(make_project):
    values = {
        "bool": [True, None, False],
        "uint64": [2**64 - 1, 0, None],
        "float32": [0.1, "NaN", "-Infinity"],
        "float64": [5e-324, None, "Infinity"],
        "string": ['"\\\n', "", "é🦀"],
        "timestamp": ["1969-12-31T23:59:59.000001Z", None, "2026-03-01T00:00:00Z"],
    }
    settings = config({"history": [SEEN | {"columns": list(values)}]})
    settings["columns"] |= {name: name for name in values}
    project = make_project(settings)
    load(project, [event(n, 7, 1) | {name: it[n] for name, it in values.items()} for n in range(3)])
    (row,) = features(project.start("derive"), [{"user_id": 7}])["rows"]
    assert row == {f"seen.{name}": items for name, items in values.items()}


def test_only_the_train_role_may_ask(make_project):
    project = make_project(config({"history": [SEEN]}))
    tokens = project.lock().tokens
    serve = project.serve()

    def bearing(role):
        return {"Authorization": f"Bearer {tokens[role]}"}

    assert features(serve, [{"user_id": 7}], bearing("train")) == {"rows": [{"seen.item_id": []}]}
    assert ask(serve, [{"user_id": 7}])[0] == 401
    for role in ("produce", "observe", "worker"):
        assert ask(serve, [{"user_id": 7}], bearing(role))[0] == 403
    assert call(serve, [(2, b"{}")])[0] == "16"


def test_a_table_with_no_sections_says_so(make_project):
    status, cause = refusal(make_project(config({})).start("derive"), CANDIDATES)
    assert status == 400 and "has no derived columns" in cause


def test_a_section_that_cannot_answer_is_left_out_while_new_and_a_503_afterwards(make_project):
    project = make_shop(make_project, config({"history": [SEEN]}))
    load(project, EVENTS)
    project.write("headrace.toml", config({"history": [SEEN], "lookup": [ITEM]}))
    project.run("schema", "--apply")
    items, away = project.folder / "items/table", project.folder / "away"
    items.rename(away)
    deriver, row = project.start("derive"), [event(9, 7, 2)]
    expected = {"rows": [{"seen.item_id": [2, 3, 9]}], "left_out": ["item"]}
    wait_for(lambda: features(deriver, row) == expected, "the older section")
    assert ask(deriver, row)[1]["Headrace-Left-Out"] == "item"
    assert call(deriver, [(1, to_arrow(row)), (3, b"item.price")])[0] == "14"

    away.rename(items)
    wait_for(lambda: features(deriver, row)["rows"][0].get("item.price") == 4, "the lookup")
    items.rename(away)
    wait_for(lambda: ask(deriver, row)[0] == 503, "the lease to run out")
    status, headers, body = ask(deriver, row)
    assert (status, headers["Retry-After"]) == (503, "1") and b"its side table" in body


def test_served_values_are_stored_through_a_join_and_those_that_differ_are_counted(make_project):
    join = {
        "key": "request",
        "window": "1s",
        "outcomes": {"click": {"type": "int32", "default": 0}},
    }
    derive = SECTIONS | {"history": [CLICKED | {"last": 5}, SEEN | {"delay": "0s"}]}
    settings = config(derive | {"window": [CATEGORY]}, join=join)
    settings["columns"] = {
        "ts": "timestamp",
        "request": "int64",
        "user_id": "int64",
        "item_id": "int32",
    }
    project = make_shop(make_project, settings)
    serve, chance, served = project.serve(), random.Random(1), {}

    def serve_and_log(second):
        rows = [
            {"ts": at(second), "request": len(served) + n, "user_id": user, "item_id": item}
            for n, (user, item) in enumerate((user, item) for user in (7, 8) for item in (1, 2, 3))
        ]
        answers = features(serve, rows)["rows"]
        served.update(zip((row["request"] for row in rows), answers, strict=True))
        serve.post("/v1/events", lines(rows))
        clicks = [{"request": row["request"], "click": 1} for row in rows if chance.random() < 0.5]
        serve.post("/v1/outcomes", lines(clicks or [{"request": -1}]))

    # The default delay is 6 s. Each round's second request is served while the join holds the first.
    for second in (0, 10, 20):
        serve_and_log(second)
        serve_and_log(second + 1)
        serve.wait_for_rows(len(served))
        wait_for(lambda: not unfilled(project), "the fill")

    stored = read_rows(project, "request", "seen.item_id", *COLUMNS)
    for row in stored:
        assert {name: served[row["request"]][name] for name in COLUMNS} == {
            name: row[name] for name in COLUMNS
        }
    assert sum(bool(row["clicked.item_id"]) for row in stored) >= 12
    differing = sum(row["seen.item_id"] != served[row["request"]]["seen.item_id"] for row in stored)
    assert differing >= 6
    metrics = serve.get("/metrics")
    for section, count in [("item", 0), ("clicked", 0), ("category_1h", 0), ("seen", differing)]:
        assert f'served_rows_total{{section="{section}"}} 36\n' in metrics
        assert f'served_differently_total{{section="{section}"}} {count}\n' in metrics

    def reported():
        # A name with `#` is the next report, half written.
        files = (project.folder / "table/side/stages/deriver").iterdir()
        (report,) = (file for file in files if "#" not in file.name)
        details = json.loads(report.read_text())["details"]
        return details["recent_served"], details["recent_served_differently"]

    wait_for(lambda: reported() == (36, differing), "the report")


@pytest.mark.parametrize("has_event_time", [True, False])
def test_rows_that_were_served_without_a_time_are_counted(make_project, has_event_time):
    settings = config({"history": [SEEN]})
    if not has_event_time:
        del settings["table"]["event_time"]
    project = make_project(settings)
    serve, logged = project.serve(), []

    def log(*users):
        now = datetime.now(UTC).isoformat()
        rows = [{"ts": now, "user_id": user, "item_id": len(logged)} for user in users]
        logged.extend(rows)
        serve.post("/v1/events", lines(rows))
        serve.wait_for_rows(len(logged))
        wait_for(lambda: not unfilled(project), "the fill")

    def counts():
        return [
            serve.metric(f"headrace_derive_served_{it}_total") for it in ("rows", "differently")
        ]

    features(serve, [{"user_id": 7}, {"user_id": 7}])
    log(7, 7, 8)
    assert counts() == [2, 0]
    log(7)
    assert counts() == [2, 0], "the answer was for the earlier rows"

    # An old row arrives between the answer and its row, which then sees it.
    features(serve, [{"user_id": 9}])
    if has_event_time:
        logged.append(event(1, 9, 1))
        serve.post("/v1/events", lines(logged[-1:]))
    log(9)
    assert counts() == [3, int(has_event_time)]


def test_an_answer_of_long_lists_is_refused_before_it_is_all_computed(make_project):
    project = make_project(config({"lookup": [ITEM | {"columns": ["vector"]}]}), init=False)
    columns = {"id": "int64", "vector": "list<float64>"}
    project.write("items/headrace.toml", {"table": {"name": "items"}, "columns": columns})
    project.run("init", "--config", "items/headrace.toml")
    load(project, [{"id": 1, "vector": [0.5] * 2000}], "--config", "items/headrace.toml")
    project.run("init")
    deriver = project.start("derive")
    assert (
        features(deriver, [{"item_id": 1}] * 100)["rows"] == [{"item.vector": [0.5] * 2000}] * 100
    )

    # The whole answer would take 1 GB.
    status, cause = refusal(deriver, [{"item_id": 1}] * 65_536, headers={"Accept": ARROW})
    assert status == 413 and "64 MiB" in cause
    assert peak_mib(deriver.pid) < 512
