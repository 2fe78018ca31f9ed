"""Erasure under wrong clocks and damage, and writing off what cannot be read."""

import json
import os
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from kafka_topics import create_topic, delete_topic, produce
from numbered_table import CONFIG, JOB, NumberedTable, read, rows
from table_contents import wait_for_ids

import headrace
from testbed.checkout import BINARY
from testbed.clock import Clock
from testbed.process import Process, wait_for


def positions(project):
    with headrace.Loader(project.config, JOB) as loader:
        return read(loader)


def data_files(project):
    listed = json.loads(project.run("log", "--files", "--json").stdout)
    return [project.folder / "table" / file["path"] for file in listed]


@pytest.fixture
def slow_clock(tmp_path):
    return Clock(tmp_path / "clock", seconds_fast=-60).environment()


def test_a_slow_clock_does_not_make_erasure_miss_an_acknowledged_row(make_project, slow_clock):
    project = make_project({**CONFIG, "table": {**CONFIG["table"], "commit_interval": "4s"}})
    server = project.serve()
    server.post("/v1/events", json.dumps(rows(range(5))))
    server.wait_for_rows(5)
    server.post("/v1/events", json.dumps(rows(range(5, 10))))
    done = project.run("erase", "--where", "id = 7", "--wait", "60s", "--json", env=slow_clock)
    assert json.loads(done.stdout)["rows"] == 1
    assert positions(project) == [0, 1, 2, 3, 4, 5, 6, 8, 9]


def test_erasure_waits_for_the_offsets_of_a_topic_that_others_write(
    make_project, kafka, kafka_section, slow_clock
):
    topic = f"theirs-{uuid.uuid4().hex}"
    create_topic(kafka, topic)
    produce(kafka, topic, [json.dumps(row) for row in rows(range(4))])
    project = make_project({**CONFIG, "kafka": {**kafka_section, "sources": [{"topic": topic}]}})

    unread = project.run("erase", "--where", "id = 2", "--wait", "0s", check=False)
    assert unread.returncode != 0
    assert f"kafka/{topic}/0 is in the table up to offset 0 of 4" in unread.stderr

    project.start("compact", wait=False)
    project.run("erase", "--where", "id = 2", "--wait", "60s", env=slow_clock)
    assert positions(project) == [0, 1, 3]


def test_a_lost_file_keeps_no_other_from_erasure_and_can_be_written_off(make_project):
    project = make_project(CONFIG)
    NumberedTable(project).add(16, 16, 16)
    with headrace.Loader(project.config, JOB) as loader:
        next(loader)
        in_the_lost_file = next(loader).cursor
    first, lost, last = data_files(project)
    lost.unlink()

    partly = project.run("erase", "--where", "id IN (1, 17, 33)", "--json", check=False)
    assert partly.returncode != 0
    assert json.loads(partly.stdout)["rows"] == 2
    assert lost.name in partly.stderr
    assert "headrace write-off" in partly.stderr
    assert not first.exists()
    assert not last.exists()

    assert "16 rows lost, 0 kept" in project.run("write-off", lost, "--dry-run").stdout
    assert project.run("verify", check=False).returncode != 0
    assert "lost: positions 16 to 31" in project.run("write-off", lost).stdout
    assert f"{lost.name}, lost rows: 16" in project.run("log").stdout
    project.run("erase", "--where", "id IN (1, 17, 33)")
    project.run("verify")
    kept = [i for i in range(48) if i not in (1, 33) and not 16 <= i < 32]
    assert positions(project) == kept
    assert headrace.dataset(project.config).to_table()["id"].to_pylist() == kept
    with headrace.Loader(project.config, JOB) as loader:
        loader.load_state_dict(in_the_lost_file)
        assert read(loader) == kept[15:]


def test_a_write_off_keeps_the_row_groups_that_are_whole(make_project):
    project = make_project(CONFIG)
    # The two small blocks are joined, and the full one fits in no row group but its own.
    NumberedTable(project).add(10, 10, 65_536)
    project.run("upkeep")
    project.run("erase", "--where", "id IN (3, 25)")
    (merged,) = data_files(project)
    for path, cause in [(merged, "is whole"), ("data/none.parquet", "has no data file")]:
        assert cause in project.run("write-off", path, check=False).stderr

    damaged = bytearray(merged.read_bytes())
    damaged[30] ^= 1
    merged.write_bytes(damaged)
    done = json.loads(project.run("write-off", merged, "--json").stdout)
    assert (done["lost"], done["rows_kept"]) == ([[0, 2], [4, 19]], 65_535)
    assert positions(project) == [i for i in range(20, 65_556) if i != 25]
    project.run("verify")


def test_erasure_waits_for_the_backlog_from_before_an_accepted_gap(make_project, kafka_section):
    project = make_project({**CONFIG, "kafka": kafka_section})
    node = project.start("ingest")
    node.post("/v1/events", json.dumps(rows(range(4))))
    wait_for(lambda: node.metric("headrace_ingest_relayed_bytes_total"), "Kafka to have the rows")
    project.run("compact", "--accept-gap")
    early = project.run("erase", "--where", "id = 2", check=False)
    assert early.returncode != 0
    assert "is in the table up to offset 0 of 1" in early.stderr

    project.start("compact")
    project.run("erase", "--where", "id = 2", "--wait", "60s")
    assert positions(project) == [0, 1, 3]


def test_a_gap_that_is_accepted_during_the_wait_does_not_end_it(make_project, kafka_section):
    project = make_project({**CONFIG, "kafka": kafka_section})
    node = project.start("ingest")
    node.post("/v1/events", json.dumps(rows(range(4))))
    wait_for(lambda: node.metric("headrace_ingest_relayed_bytes_total"), "Kafka to have the rows")
    command = [BINARY, "erase", "--where", "id = 2", "--wait", "10s"]
    erase = Process("erase", command, project.folder / "erase.log", cwd=project.folder)
    erase.spawn()
    wait_for(lambda: "Waiting for the events" in erase.output(), "the erasure to wait")
    project.run("compact", "--accept-gap")
    assert erase.wait() != 0
    assert "the erasure is not complete" in erase.output()


@pytest.mark.parametrize("new_ids", [[9], [6, 7, 8, 9]], ids=["shorter", "just-as-long"])
def test_erasure_is_incomplete_for_a_topic_that_it_cannot_follow(
    make_project, kafka, kafka_section, new_ids
):
    topic = f"theirs-{uuid.uuid4().hex}"
    create_topic(kafka, topic)
    produce(kafka, topic, [json.dumps(row) for row in rows(range(4))])
    project = make_project({**CONFIG, "kafka": {**kafka_section, "sources": [{"topic": topic}]}})
    compactor = project.start("compact")
    wait_for_ids(project, 4)

    def complaint(*flags):
        return project.run("erase", "--where", "id = 9", "--wait", "0s", *flags, check=False).stderr

    without = project.write("without.toml", CONFIG)
    wait_for(lambda: "which this config lacks" in complaint("--config", without), "its report")
    compactor.kill()
    delete_topic(kafka, topic)
    create_topic(kafka, topic)
    produce(kafka, topic, [json.dumps(row) for row in rows(new_ids)])
    assert "was truncated or recreated" in complaint()


def test_a_store_whose_clock_has_jumped_ahead_expires_nothing(make_project, tmp_path):
    week = 7 * 24 * 3600
    project = make_project({**CONFIG, "upkeep": {"retain_age": "1d"}}, init=False)
    # The table is made a week ago, as the file system saw it too: then the store's clock jumps.
    project.env |= Clock(tmp_path / "clock", seconds_fast=-week).environment()
    project.run("init")
    NumberedTable(project).add(4)
    (commit,) = NumberedTable(project).commits()
    assert datetime.now(UTC) - datetime.fromisoformat(commit["time"]) > timedelta(days=6)
    for path in project.folder.glob("table/log/*"):
        os.utime(path, (path.stat().st_mtime - week,) * 2)
    project.run("upkeep")
    assert positions(project) == list(range(4))
