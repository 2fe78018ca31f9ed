"""Records what this version stores, as a fixture that every later version must open.

Run `python -m testbed.record_formats NAME` when a stored format changes, and keep the old folders
of tests/formats as they are. The rows are made up, and the keys protect nothing.
"""

import argparse
import base64
import json
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from confluent_kafka import Consumer, TopicPartition

import headrace
from headrace.torch import Checkpointer
from testbed.checkout import ROOT
from testbed.kafka import running_broker
from testbed.project import Project, Role

FORMATS = ROOT / "tests" / "formats"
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
    """Imports, rejects, merges, erases, trims and fits, so that each leaves its kind of record."""
    project.run("init")
    for number, ids in enumerate(IMPORTED):
        rows = lines({**event(id), "click": clicked(id)} for id in ids)
        project.run("import", project.write(f"rows-{number}.jsonl", rows).name)
        if number == 1:
            project.run("upkeep")
    project.run("import", project.write("bad.jsonl", '{"id": "unknown"}\n').name, check=False)
    project.run("erase", "--where", f"id = {ERASED}")
    project.run("upkeep")
    project.run("fit", project.write("job.toml", JOB).name)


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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m testbed.record_formats", description=__doc__)
    parser.add_argument("name", help="a new folder of tests/formats")
    target = FORMATS / parser.parse_args().name
    with tempfile.TemporaryDirectory() as folder, Project(Path(folder), CONFIG) as project:
        write_table(project)
        add_token(project)
        train(project)
        leave_events_on_their_way(project)
        unwanted = shutil.ignore_patterns("ingest-*.log", "LOG", "LOG.old.*", "bad.jsonl")
        shutil.copytree(folder, target, ignore=unwanted)


if __name__ == "__main__":
    main()
