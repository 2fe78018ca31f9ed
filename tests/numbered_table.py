"""A table whose every row says where it is, so that any stream can be predicted exactly."""

import json

import numpy as np
import pyarrow as pa
from numpy_reference import sigrid_mix

import headrace

CONFIG = {
    "table": {"name": "numbered", "commit_interval": "50ms"},
    "columns": {"id": "int64", "x": "float32", "label": "int32", "items": "list<int64>"},
}
JOB = {
    "name": "numbered",
    "batch_size": 16,
    "labels": [{"columns": ["label"]}],
    "dense": [{"columns": ["x"]}],
    "sparse": [{"columns": ["id", "items"]}],
}


def rows(ids):
    return [{"id": i, "x": i / 2, "label": i % 2, "items": [i] * (i % 3)} for i in ids]


class NumberedTable:
    """`add(n)` commits one block of n rows, whose ids are their positions."""

    def __init__(self, project):
        self.project = project
        self.config = project.config
        self.blocks = []

    @property
    def size(self):
        return self.blocks[-1].stop if self.blocks else 0

    def add(self, *counts):
        for count in counts:
            ids = range(self.size, self.size + count)
            text = "\n".join(map(json.dumps, rows(ids)))
            self.project.run("import", self.project.write("rows.jsonl", text))
            self.blocks.append(ids)
        return self

    def send(self, service, count):
        ids = range(self.size, self.size + count)
        with headrace.Producer(service.url) as producer:
            producer.send(pa.Table.from_pylist(rows(ids)))
        service.wait_for_rows(ids.stop)
        self.blocks.append(ids)

    def stream(self, seed=None):
        """Every position, in the order that the seed gives."""
        order = []
        for block in self.blocks:
            ids = np.array(block)
            if seed is not None:
                ids = ids[np.lexsort((ids, sigrid_mix(ids.astype(np.uint64), seed)))]
            order += ids.tolist()
        return order

    def commits(self):
        log = json.loads(self.project.run("log", "--json", "-n", "1000").stdout)
        return [commit for commit in log if commit["rows"]]


def ids_of(batch):
    """The batch's positions, after checking that every tensor belongs to them."""
    ids = batch.positions
    assert batch.passthrough.num_rows == len(batch) > 0
    assert batch.dense[:, 0].tolist() == (ids / 2).tolist()
    assert batch.labels[:, 0].tolist() == (ids % 2).tolist()
    assert batch.lengths.tolist() == [1] * len(ids) + (ids % 3).tolist()
    assert batch.values.tolist() == ids.tolist() + np.repeat(ids, ids % 3).tolist()
    return ids.tolist()


def read(batches):
    return [position for batch in batches for position in ids_of(batch)]


def read_together(loaders, steps=None):
    """The positions that ranks read, in stream order, checking that they stay in step."""
    positions = []
    for step, batches in enumerate(zip(*loaders, strict=True), start=1):
        assert all(batch.cursor == batches[0].cursor for batch in batches)
        assert max(map(len, batches)) - min(map(len, batches)) <= 1
        positions += read(batches)
        assert batches[0].cursor["position"] == positions[-1]
        if step == steps:
            break
    return positions


def open_ranks(source, job, world_size, cursor=None, **options):
    loaders = [
        headrace.Loader(source, job, rank, world_size, **options) for rank in range(world_size)
    ]
    for loader in loaders if cursor else ():
        loader.load_state_dict(json.loads(json.dumps(cursor)))
    return loaders
