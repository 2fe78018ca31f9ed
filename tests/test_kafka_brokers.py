"""Three real brokers: replication, a partition with no leader, and an unclean election."""

import time
import uuid

import pytest
from kafka_projects import config, gap_reported, problem
from kafka_topics import produce, produce_ids, topic_settings
from table_contents import read_rows, send_ids, wait_for_ids, wait_for_rows

from testbed.kafka_cluster import running_kafka_cluster
from testbed.process import wait_for

CLICK = {"click": {"type": "int32", "default": 0}}


@pytest.fixture(scope="module")
def started_cluster():
    with running_kafka_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(started_cluster):
    started_cluster.start()
    return started_cluster


def section(cluster):
    return {"brokers": cluster.address, "topic": uuid.uuid4().hex, "partitions": 1}


def relay(node, ids):
    for id in ids:
        send_ids(node, [id])
    wait_for(lambda: node.metric("headrace_ingest_spool_bytes") == 0, "the spool to empty")


def test_our_topic_needs_one_broker_if_it_gets_one_replica(make_project):
    with running_kafka_cluster({"default.replication.factor": "1"}) as cluster:
        ours = {**section(cluster), "retention": "1d"}
        node = make_project(config(ours)).start("ingest")
        relay(node, [0])

        def setting(name):
            return topic_settings(cluster.address, ours["topic"])[name].value

        wait_for(lambda: setting("min.insync.replicas") == "1", "the setting to be corrected")
        assert setting("retention.ms") == "86400000"
        wait_for(lambda: "has one replica" in node.output(), "a warning")


def test_our_topic_needs_two_brokers_and_one_that_does_not_is_warned_of(make_project, cluster):
    ours, theirs = section(cluster), section(cluster)
    cluster.create_topic(theirs["topic"], [[1, 2, 3]])
    creator, user = (make_project(config(kafka)).start("ingest") for kafka in (ours, theirs))
    relay(creator, [0])
    assert topic_settings(cluster.address, ours["topic"])["min.insync.replicas"].value == "2"
    wait_for(lambda: "has min.insync.replicas=1" in user.output(), "a warning")
    assert "min.insync.replicas" not in creator.output()


def test_a_partition_with_no_leader_holds_up_only_what_needs_it(make_project, cluster):
    events, clicks = uuid.uuid4().hex, uuid.uuid4().hex
    cluster.create_topic(events, [[1], [2]])
    cluster.create_topic(clicks, [[1], [2]])
    produce_ids(cluster.address, events, [0], partition=0)
    produce_ids(cluster.address, events, [1], partition=1)
    cluster.create_topic(views := uuid.uuid4().hex, [[1]])
    now = int(time.time()) * 1000
    produce_ids(cluster.address, views, [7], timestamp=now)
    produce(cluster.address, clicks, ['{"id": 7, "click": 1}'], partition=1, timestamp=now)
    cluster.kill_leader(events, 1)

    plain = make_project(config(section(cluster), {"topic": events}))
    join = {"key": "id", "window": "2s", "outcomes": CLICK}
    sources = {"topic": views}, {"topic": clicks, "holds": "outcomes"}
    joined = make_project(config(section(cluster), *sources, join=join))
    master, _, joiner = plain.start("master"), plain.start("compact"), joined.start("compact")
    assert wait_for_ids(plain, 1) == [0]
    found = wait_for(lambda: problem(master, "partition_leaderless"), "the problem to show")
    assert f'Partition 1 of topic "{events}"' in found["message"]

    def kafka_lag():
        stages = master.status()["stages"]
        return next(stage["lag_seconds"] for stage in stages if stage["name"] == "kafka")

    wait_for(lambda: kafka_lag() > 5, "the lag to rise")
    wait_for(lambda: joiner.metric("headrace_join_events_waiting") == 1, "the event to be held")
    assert read_rows(joined, "id") == []

    cluster.start()
    assert wait_for_ids(plain, 2) == [0, 1]
    assert wait_for_rows(joined, 1, "click") == [{"click": 1}]
    wait_for(lambda: not problem(master, "partition_leaderless"), "the problem to end")


def test_a_partition_cut_from_10_to_5_and_regrown_to_12_is_a_gap(make_project, cluster):
    """One election serves every case, since it takes so long."""
    theirs, held, ours = uuid.uuid4().hex, uuid.uuid4().hex, section(cluster)
    topics = theirs, held, ours["topic"]
    for topic in topics:
        cluster.create_topic(topic, [[1, 2]], {"unclean.leader.election.enable": "true"})
    projects = {
        "running": make_project(config(section(cluster), {"topic": theirs})),
        "stopped": make_project(config(section(cluster), {"topic": theirs})),
        "own topic": make_project(config(ours)),
    }
    node = projects["own topic"].start("ingest")
    compactors = {case: project.start("compact") for case, project in projects.items()}
    # This one's offset stays at 0, so it reads the records before the cut again, a reject too.
    join = {"key": "id", "window": "1h", "outcomes": CLICK}
    joined = make_project(config(section(cluster), {"topic": held}, join=join))
    joiner = joined.start("compact")

    def write(ids):
        produce_ids(cluster.address, theirs, ids)
        produce_ids(cluster.address, held, ["three" if id == 3 else id for id in ids])
        relay(node, ids)

    def wait_until_held(events):
        wait_for(lambda: joiner.metric("headrace_join_events_waiting") == events, "the join")

    write(range(5))
    cluster.brokers[2].kill()
    for topic in topics:
        cluster.wait_for_in_sync(topic, 0, [1])
    write(range(5, 10))
    for project in projects.values():
        wait_for_ids(project, 10)
    wait_until_held(9)
    compactors["running"].pause()
    assert joiner.stop() == 0
    for case in ("stopped", "own topic"):
        assert compactors[case].stop() == 0

    cluster.kill_leader(theirs)
    cluster.brokers[2].start()
    for topic in topics:
        cluster.wait_for_leader(topic, 0, 2)
    write(range(10, 17))

    for case, compactor in compactors.items():
        (compactor.resume if case == "running" else compactor.spawn)()
    for case, compactor in compactors.items():
        assert "truncated to offset 5" in gap_reported(compactor), case
        projects[case].run("compact", "--accept-gap")
        compactor.start()
    joiner.spawn()
    assert "truncated to offset 5" in gap_reported(joiner)
    joined.run("compact", "--accept-gap")
    joiner.start()

    write([17])
    wait_until_held(4 + 8)
    assert joined.run("rejects").stdout.count('{"id": "three"}') == 1
    for case, project in projects.items():
        wait_for(lambda project=project: {"id": 17} in read_rows(project, "id"), case)
        assert wait_for_ids(project, 18) == list(range(18)), case
