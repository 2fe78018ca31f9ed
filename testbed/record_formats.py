"""Records what this version stores, as a fixture that every later version must open.

Run `python -m testbed.record_formats NAME` when a stored format changes, and keep the old folders
of tests/formats as they are. With `--long` it records a narrow table with a long history instead,
and with `--lake` one that lakes have fed. The rows are made up, and the keys protect nothing.
"""

import argparse
import base64
import json
import shutil
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from confluent_kafka import Consumer, TopicPartition

import headrace
from headrace.torch import Checkpointer
from testbed import recorded_chain, recorded_encodings, recorded_lake, recorded_sections
from testbed.kafka import running_broker
from testbed.process import wait_for
from testbed.project import Project, Role

FORMATS = Path(__file__).resolve().parent.parent / "tests" / "formats"
CONFIG = """\
[table]
name = "clicks"
keys = "public-test-keys.toml"
event_time = "ts"
commit_interval = "100ms"

[columns]
id = "int64"
ts = "timestamp"
price = "float32"
country = "string"
history = "list<int64>"
slot = "int32"

[upkeep]
keep_commits = 2
delete_after = "0s"

[ingest]
reject_retention = "100years"

[kafka]
brokers = "127.0.0.1:9092"
topic = "clicks"
partitions = 1

[join]
key = "id"
window = "10s"
shards = 1
outcomes = { click = { type = "int32", default = 0 } }
"""
JOB = """\
name = "ctr"
batch_size = 8
filter = "id % 10 <> 3"
shuffle_seed = 7

[[labels]]
columns = ["click"]

[[dense]]
columns = ["price"]
ops = [{ op = "fill_null", value = 0 }, { op = "log1p" }]

[[sparse]]
columns = ["country"]
ops = [{ op = "vocabulary" }]

[[sparse]]
columns = ["history"]
ops = [{ op = "hash", buckets = 1009, salt = 5 }]
"""
IMPORTED = [range(0, 20), range(20, 40), range(40, 60)]
ERASED = 25
WEIGHT = 0.5
IN_KAFKA = range(60, 65)
IN_SPOOL = range(65, 70)
PRODUCER = {"Headrace-Producer": "web-1", "Headrace-Sequence": "0"}
WITH_TOKENS = {"HEADRACE__SERVER__TOKENS": "tokens.toml"}

LONG_CONFIG = """\
[table]
name = "long"
keys = "public-test-keys.toml"
commit_interval = "100ms"

[columns]
id = "int64"

[upkeep]
delete_after = "0s"
"""
LONG_JOB = """\
name = "replay"
batch_size = 16
shuffle_seed = 7
passthrough = ["id"]
"""
COMMITS_PER_CHECKPOINT = 256
# A page of 512 blocks is written once as many again follow it.
LONG_BLOCKS = 1030
ROWS_PER_BLOCK = 3
# Erasing all but every 50th block keeps the files small, and rewrites the index page.
KEPT_EVERY = 50 * ROWS_PER_BLOCK
LONG_KEPT = [id for id in range(LONG_BLOCKS * ROWS_PER_BLOCK) if id % KEPT_EVERY < ROWS_PER_BLOCK]
LONG_IN_SPOOL = range(10_000, 10_020)
NEVER_COMMITTING = {"HEADRACE__TABLE__COMMIT_INTERVAL": "1h", "HEADRACE__UPKEEP__ENABLED": "false"}


def event(id: int) -> dict[str, Any]:
    return {
        "id": id,
        "ts": 1_700_000_000 + id,
        "price": id / 4 if id % 7 else None,
        "country": ["de", "fr", "日本"][id % 3],
        "history": list(range(id, id + id % 4)),
    }


def clicked(id: int) -> int:
    return id % 2


def lines(rows: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def contents(batch: headrace.Batch) -> dict[str, Any]:
    names = ["positions", "labels", "dense", "lengths", "values"]
    return {name: getattr(batch, name).tolist() for name in names}


def write_table(project: Project) -> None:
    """Takes every kind of step, so that each leaves its record in the log or below its floor."""
    recorded_sections.make_side_table(project)
    project.run("init")
    for number, ids in enumerate(IMPORTED):
        rows = lines({**event(id), "click": clicked(id)} for id in ids)
        project.run("import", project.write(f"rows-{number}.jsonl", rows).name)
        if number == 1:
            recorded_sections.amend_and_rebuild(project, "id < 10")
            project.run("upkeep")
    project.run("import", project.write("bad.jsonl", '{"id": "unknown"}\n').name, check=False)
    project.run("erase", "--where", f"id = {ERASED}")
    project.run("upkeep")
    recorded_sections.amend_and_rebuild(project, "id >= 50")
    project.run("upkeep", env={"HEADRACE__UPKEEP__KEEP_COMMITS": "4096"})
    project.run("fit", project.write("job.toml", JOB + recorded_sections.FEATURES).name)


def add_token(project: Project) -> None:
    added = project.run("tokens", "add", "reader", "--role", "observe", env=WITH_TOKENS)
    project.write("public-test-token", added.stdout)


def make_checkpointer(
    project: Project, loader: headrace.Loader, model: torch.nn.Module
) -> Checkpointer:
    optimizer = torch.optim.SGD(model.parameters())
    return Checkpointer(project.folder / "checkpoints", loader, model, optimizer)


def train(project: Project) -> None:
    with headrace.Loader(project.config, project.folder / "job.toml") as loader:
        batches = list(loader)
        loader.mark("model-1", batches[2].cursor)
        model = torch.nn.Linear(1, 1)
        torch.nn.init.constant_(model.weight, WEIGHT)
        checkpointer = make_checkpointer(project, loader, model)
        checkpointer.step(batches[2].cursor)
        checkpointer.save()
    project.write("cursor.json", json.dumps(batches[2].cursor) + "\n")
    project.write("batches.jsonl", lines(map(contents, batches)))


def send(node: Role, ids: range, headers: dict[str, str]) -> None:
    node.post("/v1/events", lines(map(event, ids)), headers)
    node.post("/v1/outcomes", lines({"id": id, "click": 1} for id in ids if clicked(id)))


def topic_records(brokers: str) -> list[dict[str, Any]]:
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "formats"})
    partition = TopicPartition("clicks", 0, 0)
    _, end = consumer.get_watermark_offsets(partition, timeout=30)
    consumer.assign([partition])
    messages = consumer.consume(end, timeout=30)
    consumer.close()
    return [
        {
            "key": base64.b64encode(m.key() or b"").decode(),
            "value": base64.b64encode(value).decode(),
        }
        for m in messages
        if (value := m.value())
    ]


def leave_events_on_their_way(project: Project) -> None:
    with running_broker() as broker:
        node = project.start("ingest", env={"HEADRACE__KAFKA__BROKERS": broker.address})
        send(node, IN_KAFKA, PRODUCER)
        # It exits cleanly only once Kafka has all that it accepted.
        if node.stop() != 0:
            raise RuntimeError(node.log_tail())
        project.write("kafka-records.jsonl", lines(topic_records(broker.address)))
        broker.pause()
        node.start()
        send(node, IN_SPOOL, {})
        node.kill()


def write_long_table(project: Project) -> None:
    """Leaves an index page, and a short log from a floor past a checkpoint."""
    project.run("init")
    node = project.start(
        "ingest", env={**NEVER_COMMITTING, "HEADRACE__TABLE__COMMIT_INTERVAL": "2ms"}
    )

    def commit(ids: range) -> None:
        node.post("/v1/events", lines({"id": id} for id in ids))
        committed = "headrace_compactor_rows_committed_total"
        wait_for(lambda: node.metric(committed) == ids.stop, "a commit")

    for first in range(0, LONG_BLOCKS * ROWS_PER_BLOCK, ROWS_PER_BLOCK):
        commit(range(first, first + ROWS_PER_BLOCK))
    node.stop()
    project.run("upkeep")
    project.run("erase", "--where", f"id % {KEPT_EVERY} >= {ROWS_PER_BLOCK}")
    # Each start and stop makes a heartbeat commit or two. The last two checkpoints are kept, and
    # one from before the merge would be large.
    checkpoint = (newest_commit(project) // COMMITS_PER_CHECKPOINT + 2) * COMMITS_PER_CHECKPOINT
    while newest_commit(project) < checkpoint + 2:
        node.start()
        node.stop()
    project.run("upkeep", env={"HEADRACE__UPKEEP__KEEP_COMMITS": "8"})


def newest_commit(project: Project) -> int:
    return int(max(project.folder.glob("table/log/*.json")).stem)


def long_contents(batch: headrace.Batch) -> dict[str, Any]:
    return {"positions": batch.positions.tolist(), "ids": batch.passthrough["id"].to_pylist()}


def crash_in_mid_run(project: Project) -> None:
    """Leaves a pinned mark, a watched job, reports, and a spool with table files and a log."""
    job = project.write("job.toml", LONG_JOB)
    with headrace.Loader(project.config, job) as loader:
        batches = list(loader)
        loader.mark("model-1", batches[1].cursor)
    project.run("lineage", "--pin", "model-1")
    project.write("cursor.json", json.dumps(batches[1].cursor) + "\n")
    project.write("batches.jsonl", lines(map(long_contents, batches)))

    service = project.start("serve", env=NEVER_COMMITTING)
    for id in LONG_IN_SPOOL:
        service.post("/v1/events", lines([{"id": id}]))
        if id == LONG_IN_SPOOL[len(LONG_IN_SPOOL) // 2]:
            service.kill()
            service.start()
    with headrace.Loader(service.url, job) as loader:
        next(loader)
        for folder in ("watched-jobs", "stages/compactor"):
            stored = project.folder / "table" / "side" / folder
            wait_for(partial(has_files, stored), folder)
        service.kill()


def has_files(folder: Path) -> bool:
    return any("#" not in file.name for file in folder.glob("*"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m testbed.record_formats", description=__doc__)
    parser.add_argument("name", help="a new folder of tests/formats")
    parser.add_argument("--long", action="store_true", help="record a long history")
    parser.add_argument("--lake", action="store_true", help="record a table that lakes have fed")
    arguments = parser.parse_args()
    config = CONFIG + recorded_sections.SECTIONS
    steps = [write_table, add_token, train, recorded_chain.train, leave_events_on_their_way]
    steps += [recorded_sections.leave_an_erasure_unfinished, recorded_encodings.write_table]
    if arguments.long:
        config, steps = LONG_CONFIG, [write_long_table, crash_in_mid_run]
    elif arguments.lake:
        config, steps = recorded_lake.CONFIG, [recorded_lake.write_table]
    with tempfile.TemporaryDirectory() as folder, Project(Path(folder), config) as project:
        for step in steps:
            step(project)
        logs = ["ingest-*.log", "serve-*.log", "LOG", "LOG.old.*"]
        unwanted = shutil.ignore_patterns(*logs, "bad.jsonl")
        shutil.copytree(folder, FORMATS / arguments.name, ignore=unwanted)


if __name__ == "__main__":
    main()
