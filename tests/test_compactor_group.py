"""Compactors that share a topic through a real broker's consumer group."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from kafka_topics import create_topic, produce
from table_contents import lines, read_rows, send_ids, wait_for_ids, wait_for_rows

from testbed.process import wait_for

COMMITTED = "headrace_compactor_rows_committed_total"
JOIN = {
    "key": "id",
    "window": "2s",
    "outcomes": {"click": {"type": "int32", "default": 0, "combine": "sum"}},
}


def config(kafka, **sections):
    return {
        "table": {"name": "clicks", "commit_interval": "100ms"},
        "columns": {"id": "int64"},
        "kafka": kafka,
        **sections,
    }


def wait_for_shares(compactors, expected):
    def shares():
        return sorted(role.metric("headrace_compactor_partitions") for role in compactors)

    wait_for(lambda: shares() == expected, f"shares of {expected} partitions")


def send_until(done, nodes, join, pause=0.1):
    """Sends each request to every node, and returns how many ids there were."""
    for sequence in count():
        if done.wait(pause):
            return sequence * 8
        ids = range(sequence * 8, sequence * 8 + 8)
        headers = {"Headrace-Producer": "web", "Headrace-Sequence": str(sequence)}
        for node in nodes:
            node.post("/v1/events", lines({"id": id} for id in ids), headers)
            if join:
                clicks = lines({"id": id, "click": 1} for id in ids if id % 3 == 0)
                node.post("/v1/outcomes", clicks, headers)


@pytest.mark.parametrize("join", [False, True], ids=["labelled", "joined"])
def test_rows_land_once_as_compactors_join_freeze_and_leave(make_project, kafka_section, join):
    kafka = {**kafka_section, "options": {"session.timeout.ms": 2000}}
    project = make_project(config(kafka, **({"join": JOIN} if join else {})))
    nodes = [project.start("ingest", "--spool", spool) for spool in "ab"]
    first, done = project.start("compact"), threading.Event()

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(send_until, done, nodes, join)
        try:
            wait_for_shares([first], [4])
            second = project.start("compact")
            wait_for_shares([first, second], [2, 2])
            if join:
                before = first.metric(COMMITTED)
                wait_for(lambda: first.metric(COMMITTED) > before, "the first to commit")
                wait_for(lambda: second.metric(COMMITTED), "the second to commit")

            first.pause()
            wait_for_shares([second], [4])
            first.resume()
            wait_for_shares([first, second], [2, 2])
            assert second.stop() == 0
            wait_for_shares([first], [4])
        finally:
            done.set()
    sent = sending.result()

    rows = wait_for_rows(project, sent, "id", *(["click"] if join else []))
    assert sorted(row["id"] for row in rows) == list(range(sent))
    assert not join or all(row["click"] == (row["id"] % 3 == 0) for row in rows)


def start_node_in(project, compactor, spools):
    """An ingest node whose partition that compactor reads. A spool's id picks it, at random."""
    for spool in spools:
        node, rows = project.start("ingest", "--spool", spool), len(read_rows(project, "id"))
        before = compactor.metric(COMMITTED)
        send_ids(node, [-1])
        wait_for_ids(project, rows + 1)
        wait_for(lambda n=rows: committed_by_all(project) > n, "the commit to be counted")
        if compactor.metric(COMMITTED) > before:
            return node
        node.stop()


def committed_by_all(project):
    return sum(role.metric(COMMITTED) for role in project.roles if role.name.startswith("compact"))


def test_repeats_across_partitions_starve_neither_compactor(make_project, kafka_section):
    project = make_project(config(kafka_section))
    compactors = [project.start("compact") for _ in range(2)]
    spools, done = (f"spool-{number}" for number in count()), threading.Event()
    project.start("ingest", "--spool", next(spools))
    wait_for_shares(compactors, [2, 2])
    nodes = [start_node_in(project, compactor, spools) for compactor in compactors]

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(send_until, done, nodes, False, 0.01)
        try:
            conflicts = "headrace_compactor_conflicts_total"
            wait_for(lambda: any(role.metric(conflicts) for role in compactors), "a lost race")
            for node, id in zip(nodes, (-2, -3), strict=True):
                send_ids(node, [id])
            wait_for(lambda: {-2, -3} <= set(wait_for_ids(project, 1)), "each node's own row")
        finally:
            done.set()
    expected = list(range(sending.result()))
    wait_for(
        lambda: sorted(id for id in wait_for_ids(project, 1) if id >= 0) == expected, "all once"
    )


@pytest.fixture
def theirs(kafka):
    """A topic of two partitions that others write, and a function that writes to one."""
    topic = f"theirs-{uuid.uuid4().hex}"
    create_topic(kafka, topic, 2)

    def write(partition, row):
        produce(kafka, topic, [lines([row])], partition=partition)

    return topic, write


def test_the_topics_of_others_are_shared_too(make_project, kafka_section, theirs):
    topic, write = theirs
    for partition in range(2):
        write(partition, {"id": -1})
    sources = [{"topic": topic, "start": "latest"}]
    project = make_project(config({**kafka_section, "sources": sources}))
    compactors = [project.start("compact") for _ in range(2)]
    wait_for_shares(compactors, [1, 1])
    wait_for(lambda: topic in project.run("log", "--json").stdout, "the start to be fixed")

    for partition in range(2):
        write(partition, {"id": partition})
    assert sorted(wait_for_ids(project, 2)) == [0, 1]
    assert [role.metric("headrace_topic_rows_total") for role in compactors] == [1, 1]


def test_one_compactor_runs_a_join_that_reads_others_topics(make_project, kafka_section, theirs):
    topic, write = theirs
    kafka = {**kafka_section, "sources": [{"topic": topic, "holds": "outcomes"}]}
    project = make_project(config(kafka, join=JOIN))
    node = project.start("ingest")
    compactors = [project.start("compact") for _ in range(2)]
    wait_for_shares(compactors, [0, 6])

    node.post("/v1/events", lines({"id": id} for id in range(8)))
    for id in range(4):
        write(id % 2, {"id": id, "click": 1})
    rows = wait_for_rows(project, 8, "click")
    assert [row["click"] for row in rows] == [1] * 4 + [0] * 4
