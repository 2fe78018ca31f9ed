"""A table of 1,000 features, each shaped like one of Criteo's: numbers, ids and lists of ids."""

from itertools import cycle

import numpy as np
import pyarrow as pa

from testbed import criteo
from testbed.traffic import Popularity, scramble

NUMBERS = [f"I{n}" for n in range(1, 601)]
IDS = [f"C{n}" for n in range(1, 301)]
LISTS = [f"L{n}" for n in range(1, 101)]
MEAN_LIST_LENGTH = 8

COLUMNS = {
    "click": "int32",
    **dict.fromkeys(NUMBERS, "float32"),
    **dict.fromkeys(IDS, "int64"),
    **dict.fromkeys(LISTS, "list<int64>"),
}


def draw(random: np.random.Generator, rows: int) -> pa.RecordBatch:
    columns = {"click": pa.array((random.random(rows) < criteo.CLICK_RATE).astype(np.int32))}

    for name, count in zip(NUMBERS, cycle(criteo.COUNTS.values())):
        logs = random.normal(count.log1p_mean, count.log1p_sd, rows).clip(0)
        numbers = np.expm1(logs).round(2).astype(np.float32)
        numbers[random.random(rows) < count.negative_share] = -1
        columns[name] = pa.array(numbers, mask=random.random(rows) < count.null_share)

    shapes = cycle([(shape, Popularity(shape)) for shape in criteo.IDS.values()])
    for salt, (name, (shape, popularity)) in enumerate(zip(IDS + LISTS, shapes, strict=False)):
        null = random.random(rows) < shape.null_share
        if name in IDS:
            ids = scramble(popularity.draw(random, rows), salt).astype(np.int64)
            columns[name] = pa.array(ids, mask=null)
        else:
            lengths = random.poisson(MEAN_LIST_LENGTH, rows) * ~null
            offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
            ids = scramble(popularity.draw(random, offsets[-1]), salt).astype(np.int64)
            columns[name] = pa.ListArray.from_arrays(offsets, ids, mask=pa.array(null))

    return pa.RecordBatch.from_pydict(columns)
