"""Labels that come late, through real processes."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest
from table_contents import lines, read_rows, send_ids, wait_for_rows

from testbed.process import free_port, wait_for

CLICK = {"click": {"type": "int32", "default": 0}}


def config(*, kafka=None, **join):
    return {
        "table": {"name": "clicks", "commit_interval": "50ms"},
        "columns": {"id": "int64", "site": "string"},
        "join": {"key": "id", "window": "2s", "outcomes": CLICK, **join},
        **({"kafka": kafka} if kafka else {}),
    }


def send_outcomes(node, *rows):
    assert node.post("/v1/outcomes", lines(rows)) == {"accepted": len(rows), "rejected": []}


def labels(project, count):
    return {row["id"]: row["click"] for row in wait_for_rows(project, count, "id", "click")}


def wait_for_metric(role, name, value):
    wait_for(lambda: role.metric(f"headrace_join_{name}") >= value, f"{name} to reach {value}")


def test_several_outcomes_meet_events_on_a_key_of_two_columns(make_project):
    outcomes = {
        **CLICK,
        "dwell": {"type": "float32", "combine": "max"},
        "spent": {"type": "int64", "default": 0, "combine": "sum"},
    }
    project = make_project(config(key=["id", "site"], outcomes=outcomes))
    node = project.start("ingest")
    one = {"id": 1, "site": "a"}
    send_outcomes(node, {**one, "dwell": 9, "spent": 5}, {"id": 404, "site": "a", "click": 1})
    node.post("/v1/events", lines([one, {"id": 1, "site": "b"}, {"id": 2}]))
    send_outcomes(node, {**one, "click": 1, "dwell": 2.5}, {**one, "click": 7, "spent": 3})
    reply = node.post("/v1/outcomes", lines([{"id": 9, "site": "a"}, {"id": 2, "click": 1}]))
    assert reply["accepted"] == 1
    assert [(row["line"], row["column"]) for row in reply["rejected"]] == [(2, "site")]

    rows = wait_for_rows(project, 3, "_accept_time", *outcomes)
    assert datetime.now(UTC) - rows[0]["_accept_time"] >= timedelta(seconds=2)
    assert [[row[name] for name in outcomes] for row in rows] == [
        [1, 9.0, 8],
        [0, None, 0],
        [0, None, 0],
    ]
    send_outcomes(node, {"id": 1, "site": "b", "click": 1})
    wait_for_metric(node, "outcomes_late_total", 1)
    assert node.metric("headrace_join_outcomes_unmatched_total") == 2
    assert node.metric("headrace_join_events_labelled_total") == 3
    assert node.metric("headrace_join_outcomes_matched_total") == 3
    assert node.metric("headrace_join_events_matched_total") == 1
    assert node.metric("headrace_join_events_unmatched_total") == 2
    assert node.metric("headrace_join_events_waiting") == 0


def test_a_dead_click_producer_is_noticed_and_so_is_its_return(make_project):
    node = make_project(config(window="1s")).start("ingest")
    send_outcomes(node, *({"id": id, "click": 1} for id in range(10)))
    send_ids(node, range(20))
    wait_for_metric(node, "events_labelled_total", 10)
    send_outcomes(node, {"id": 20, "click": 1})
    assert node.metric("headrace_join_outcome_silent") == 0

    node.post(
        "/v1/events", lines({"id": id} for id in range(20, 220)), {"Headrace-Producer": 'a"b'}
    )
    wait_for_metric(node, "outcome_silent", 1)
    assert 'producer_rows_total{kind="events",producer="a\\"b"} 200' in node.get("/metrics")
    send_outcomes(node, {"id": 220, "click": 1})
    wait_for(lambda: node.metric("headrace_join_outcome_silent") == 0, "the alarm to end")


def test_the_state_is_sealed_and_comes_back_from_kafka(make_project, kafka_section):
    project = make_project(config(kafka=kafka_section, window="4s"))
    node, compactor = project.start("ingest"), project.start("compact")
    send_ids(node, range(20), site="secret-value")
    send_outcomes(node, {"id": 3, "click": 1})
    wait_for_metric(compactor, "events_waiting", 20)
    compactor.kill()
    state = project.folder / "join-state"
    assert not any(b"secret" in path.read_bytes() for path in state.glob("*/*"))
    shutil.rmtree(state)

    compactor.start()
    assert labels(project, 20) == {id: int(id == 3) for id in range(20)}


def start_cut_off_node(project, kafka_section, **join):
    """An ingest node whose relay cannot reach Kafka until `reconnect` is called."""
    nowhere = {**kafka_section, "brokers": f"127.0.0.1:{free_port()}"}
    path = project.write("cut-off.toml", config(kafka=nowhere, **join))
    node = project.start("ingest", "--config", path, "--spool", "cut-off")

    def reconnect():
        node.kill()
        project.write("cut-off.toml", config(kafka=kafka_section, **join))
        node.start()

    return node, reconnect


def test_a_stalled_relay_holds_the_join_back(make_project, kafka_section):
    project = make_project(config(kafka=kafka_section, window="1s"))
    node, compactor = project.start("ingest"), project.start("compact")
    cut_off, reconnect = start_cut_off_node(project, kafka_section, window="1s")
    send_outcomes(cut_off, {"id": 1, "click": 1})
    send_ids(node, [0, 1])
    wait_for_metric(compactor, "events_waiting", 2)
    wait_for_metric(compactor, "lag_seconds", 3)
    assert read_rows(project, "id") == []

    reconnect()
    assert labels(project, 2) == {0: 0, 1: 1}


def test_a_stall_is_given_up_on_at_the_limit(make_project, kafka_section):
    join = {"window": "1s", "max_stall": "3s"}
    project = make_project(config(kafka=kafka_section, **join))
    node, compactor = project.start("ingest"), project.start("compact")
    cut_off, reconnect = start_cut_off_node(project, kafka_section, **join)
    send_ids(node, [0])
    send_ids(cut_off, [1])
    send_outcomes(cut_off, {"id": 1, "click": 1})
    assert labels(project, 1) == {0: 0}
    assert compactor.metric("headrace_join_stalls_given_up_total") > 0

    reconnect()
    assert labels(project, 2) == {0: 0, 1: 1}


def test_a_node_that_stops_cleanly_holds_nothing_back(make_project, kafka_section):
    project = make_project(config(kafka=kafka_section, window="1s"))
    node = project.start("ingest")
    send_ids(node, [0])
    assert node.stop() == 0
    project.start("compact")
    assert labels(project, 1) == {0: 0}


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"shards": 9}, "shards = 4"),
        ({"key": "site"}, 'key = ["id"]'),
        ({"key": "nope"}, "not in the table's [columns]"),
        ({"outcomes": {"click": {"type": "int32", "default": "x"}}}, "default does not fit"),
        ({"outcomes": {"like": {"type": "bool"}}}, "no such column"),
    ],
)
def test_a_join_that_cannot_work_is_refused(make_project, change, advice):
    project = make_project(config())
    assert project.start("ingest").stop() == 0
    project.write("headrace.toml", config(**change))
    assert advice in project.run("ingest", "--listen", "127.0.0.1:0", check=False).stderr
