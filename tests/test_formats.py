"""What earlier versions stored opens whole, and what a later one stored is refused by name.

`testbed/record_formats.py` wrote each folder of `formats/`. Never edit or replace one.
"""

import base64
import json
import shutil

import pytest
import torch
from kafka_topics import create_topic, produce
from table_contents import wait_for_rows

import headrace
from testbed import record_formats as recorded

VERSIONS = sorted(
    f.name for f in recorded.FORMATS.iterdir() if not f.name.endswith(("-long", "-lake"))
)


def copy_of(version, make_project):
    project = make_project(init=False)
    shutil.copytree(recorded.FORMATS / version, project.folder, dirs_exist_ok=True)
    for keys in project.folder.rglob("public-test-keys.toml"):
        keys.chmod(0o600)
    return project


@pytest.fixture(params=VERSIONS)
def project(request, make_project):
    return copy_of(request.param, make_project)


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read(project, cursor=None):
    with headrace.Loader(project.config, project.folder / "job.toml") as loader:
        if cursor:
            loader.load_state_dict(cursor)
        return [recorded.contents(batch) for batch in loader]


def saved_cursor(project):
    return json.loads((project.folder / "cursor.json").read_text())


def refill_topic(project, kafka_section, change=lambda value: value):
    """Puts the recorded Kafka records into a new topic, and points the config at it."""
    brokers, topic = kafka_section["brokers"], kafka_section["topic"]
    config = project.config.read_text().replace("127.0.0.1:9092", brokers)
    project.config.write_text(config.replace('topic = "clicks"', f'topic = "{topic}"'))
    records = json_lines(project.folder / "kafka-records.jsonl")
    keys = [base64.b64decode(record["key"]) or None for record in records]
    values = [change(base64.b64decode(record["value"])) for record in records]
    create_topic(brokers, topic)
    produce(brokers, topic, values, keys)


def test_the_job_gives_the_recorded_order_and_values(project):
    project.run("verify")
    batches = json_lines(project.folder / "batches.jsonl")
    assert read(project) == batches
    assert read(project, saved_cursor(project)) == batches[3:] != []


def test_a_checkpoint_restores_its_model_and_cursor(project):
    model = torch.nn.Linear(1, 1)
    with headrace.Loader(project.config, project.folder / "job.toml") as loader:
        recorded.make_checkpointer(project, loader, model).restore()
        assert recorded.contents(next(loader)) == json_lines(project.folder / "batches.jsonl")[3]
    assert model.weight.item() == recorded.WEIGHT


def test_marks_rejects_and_imported_files_are_remembered(project):
    assert "ctr" in project.run("lineage", "model-1").stdout
    assert "unknown" in project.run("rejects").stdout
    assert "added 0 rows" in project.run("import", "rows-0.jsonl").stdout


def test_a_token_still_opens_its_routes(project):
    master = project.start("master", env=recorded.WITH_TOKENS)
    token = (project.folder / "public-test-token").read_text().strip()
    status = ["status", "--at", master.url]
    assert "clicks" in project.run(*status, env={"HEADRACE_TOKEN": token}).stdout
    assert project.run(*status, check=False).returncode != 0


def test_events_in_kafka_and_in_the_spool_reach_the_table_once(project, kafka_section):
    refill_topic(project, kafka_section)
    service = project.serve()
    ids = [id for id in range(recorded.IN_SPOOL.stop) if id != recorded.ERASED]
    columns = ["id", "price", "country", "history"]
    expected = [
        {**{name: recorded.event(id)[name] for name in columns}, "click": recorded.clicked(id)}
        for id in ids
    ]
    rows = wait_for_rows(project, len(ids), *columns, "click")
    assert sorted(rows, key=lambda row: row["id"]) == expected
    assert service.stop() == 0


def test_a_newer_kafka_record_stops_the_compactor(project, kafka_section):
    refill_topic(project, kafka_section, lambda value: value[:4] + bytes([99]) + value[5:])
    compactor = project.start("compact", wait=False)
    assert compactor.wait() != 0
    assert "format 99" in compactor.output()


def test_a_newer_cursor_is_refused(project):
    with pytest.raises(headrace.InvalidError, match="format 99"):
        read(project, {**saved_cursor(project), "format": 99})


def test_a_newer_key_file_is_refused(project):
    keys = project.folder / "public-test-keys.toml"
    keys.write_text(keys.read_text().replace("format = 1", "format = 99"))
    with pytest.raises(headrace.HeadraceError, match=r"public-test-keys\.toml.*format 99"):
        read(project)


def test_a_newer_commit_is_refused(project):
    last = max(project.folder.glob("table/log/*.json"))
    last.write_text(json.dumps({**json.loads(last.read_text()), "format": 99}))
    with pytest.raises(headrace.HeadraceError, match=f"{last.name}.*format 99"):
        read(project)
