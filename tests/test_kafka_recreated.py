"""A source topic that is deleted and created again under its name."""

import pytest
from kafka_projects import config, gap_reported
from kafka_topics import create_topic, delete_topic, grow_topic, produce, produce_ids
from table_contents import wait_for_ids


@pytest.fixture
def topic(kafka, kafka_section):
    name = f"{kafka_section['topic']}-theirs"
    create_topic(kafka, name, 2)
    produce_ids(kafka, name, [0, 1, 2], partition=0)
    produce_ids(kafka, name, [3, 4, 5], partition=1)
    return name


@pytest.mark.parametrize(
    ("lengths", "is_running"),
    [((2, 5), False), ((5, 5), False), ((5, 5), True)],
    ids=["one partition is shorter", "both have grown", "under a running compactor"],
)
def test_every_partition_is_read_from_its_start(
    make_project, kafka, kafka_section, topic, lengths, is_running
):
    project = make_project(config(kafka_section, {"topic": topic}))
    compactor = project.start("compact")
    wait_for_ids(project, 6)
    (compactor.pause if is_running else compactor.stop)()
    delete_topic(kafka, topic)
    create_topic(kafka, topic, 2)
    new = [range(100 * (n + 1), 100 * (n + 1) + length) for n, length in enumerate(lengths)]
    for partition, ids in enumerate(new):
        produce_ids(kafka, topic, ids, partition=partition)

    (compactor.resume if is_running else compactor.spawn)()
    assert "recreated" in gap_reported(compactor)
    assert project.run("compact", "--accept-gap").stdout.count("from offset 3 to 0") == 2
    compactor.start()
    expected = [*range(6), *new[0], *new[1]]
    assert sorted(wait_for_ids(project, len(expected))) == expected

    compactor.stop()
    assert "goes back" not in project.run("compact", "--accept-gap").stdout


def test_a_partition_that_returns_later_starts_afresh_and_old_rejects_stay(
    make_project, kafka, kafka_section, topic
):
    produce(kafka, topic, ["old junk", '{"id": 6}'], partition=0)
    project = make_project(config(kafka_section, {"topic": topic}))
    compactor = project.start("compact")
    wait_for_ids(project, 7)
    compactor.stop()
    delete_topic(kafka, topic)
    create_topic(kafka, topic, 1)
    project.run("compact", "--accept-gap")

    grow_topic(kafka, topic, 2)
    produce(kafka, topic, [None, None, None, "new junk", '{"id": 7}'], partition=0)
    produce_ids(kafka, topic, [8, 9, 10, 11], partition=1)
    compactor.start()
    assert sorted(wait_for_ids(project, 12)) == list(range(12))
    rejects = project.run("rejects").stdout
    assert "old junk" in rejects and "new junk" in rejects
