"""The manual's backup and restore, on a table that is being written and merged."""

import itertools
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from manual import run_shell_block

import headrace
from testbed.conda import program
from testbed.process import wait_for

CONFIG = {
    "table": {"name": "clicks", "commit_interval": "50ms"},
    "columns": {"id": "int64"},
    "upkeep": {"interval": "100ms"},
}
JOB = {"name": "all", "batch_size": 4, "sparse": [{"columns": ["id"]}]}


def send(service, number):
    once = {"Headrace-Producer": "web", "Headrace-Sequence": str(number)}
    service.post("/v1/events", json.dumps({"id": number}), once)


def read_ids(project, cursor=None):
    with headrace.Loader(project.config, JOB) as loader:
        if cursor:
            loader.load_state_dict(cursor)
        return [id for batch in loader for id in batch.values.tolist()]


@pytest.mark.parametrize("through_kafka", [True, False])
def test_a_backup_of_a_live_table_restores_its_rows_and_cursors(
    make_project, tmp_path, request, through_kafka
):
    kafka = {"kafka": request.getfixturevalue("kafka_section")} if through_kafka else {}
    project = make_project({**CONFIG, **kafka})
    table, keys = project.folder / "table", project.folder / "keys.toml"
    rclone = program("rclone", "rclone=1.73.3")
    places = {"table": str(table), "backup": str(tmp_path / "backup")}

    def follow_manual(beginning):
        run_shell_block("operations.md", beginning, project.folder, [rclone], places)

    saved_keys = keys.read_bytes()
    service = project.serve()
    enough = threading.Event()

    def keep_sending():
        for number in itertools.count():
            if enough.wait(0.02):
                return number
            send(service, number)

    with ThreadPoolExecutor() as background:
        sending = background.submit(keep_sending)
        try:
            with headrace.Loader(service.url, {**JOB, "follow": True}) as loader:
                cursor = next(loader).cursor
            time.sleep(1)  # the manual copies only commits of that age
            wait_for(lambda: service.metric("headrace_upkeep_files_merged_total"), "a merge")
            follow_manual('rclone copy "$table"')
        finally:
            enough.set()
    sent = sending.result()
    service.wait_for_rows(sent)
    service.stop()

    shutil.rmtree(table)
    keys.unlink()
    unreadable = project.run(
        "verify", env={"HEADRACE__TABLE__STORE": places["backup"]}, check=False
    )
    assert unreadable.returncode != 0
    assert "keys.toml" in unreadable.stderr
    keys.write_bytes(saved_keys)
    follow_manual('rclone copy "$backup"')
    restored = read_ids(project)
    assert 4 <= len(restored) < sent
    assert restored == list(range(len(restored)))
    assert read_ids(project, cursor) == restored[4:]

    if not through_kafka:
        project.run("compact", "--accept-gap")
    service.start()
    if not through_kafka:
        for number in range(sent):
            send(service, number)
    service.wait_for_rows(sent)
    assert read_ids(project) == list(range(sent))
