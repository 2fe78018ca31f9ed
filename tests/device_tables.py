"""Tables with every kind of column and value, and a comparison of a device's batches with the CPU's.

Triton's interpreter takes as long for a tile of 1 row as for one of 1,024. So the tests have few
batches, each with many rows.
"""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import headrace
from testbed.project import Project

ARRAYS = ("dense", "labels", "label_mask", "values", "lengths", "weights", "sample_weights")
SHARED_ARRAYS = ("values", "lengths", "weights", "inverse")
TYPES = {
    "bool": pa.bool_(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "uint64": pa.uint64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "string": pa.string(),
    "timestamp": pa.timestamp("us", "UTC"),
}
TYPES |= {f"list<{name}>": pa.list_(item) for name, item in TYPES.items()}


def make_table(folder, *blocks):
    """A Project whose table has a block for each of the Arrow tables."""
    names = {kind: name for name, kind in TYPES.items()}
    columns = {field.name: names[field.type] for field in blocks[0].schema}
    project = Project(folder, {"table": {"name": "device"}, "columns": columns})
    project.run("init")
    for index, block in enumerate(blocks):
        pq.write_table(block, project.folder / f"{index}.parquet")
        project.run("import", f"{index}.parquet")
    return project


def with_nulls(random, values, kind=None, share=0.2):
    return pa.array(values, kind, mask=random.random(len(values)) < share)


def lists_of(random, rows, longest, items, null_share=0.1):
    """`items(n)` gives n items. A null list has none."""
    is_null = random.random(rows) < null_share
    lengths = np.where(is_null, 0, random.integers(0, longest + 1, rows))
    offsets = np.concatenate([[0], lengths.cumsum()])
    return pa.ListArray.from_arrays(offsets, items(offsets[-1]), mask=pa.array(is_null))


def shop_rows(seed, rows):
    """Ordinary rows. Those of one user have the same history."""
    random = np.random.default_rng(seed)
    user = np.sort(random.integers(0, 1 + rows // 10, rows))
    basket = lists_of(random, rows, 3, lambda n: random.integers(0, 1000, n), null_share=0)
    histories = lists_of(random, 1 + rows // 10, 12, lambda n: random.integers(0, 10**12, n))
    dwell = random.random(len(basket.values), np.float32)
    return pa.table(
        {
            "click": with_nulls(random, (random.random(rows) < 0.3).astype(np.int32), share=0.05),
            "user": user,
            "price": with_nulls(random, random.lognormal(0, 2, rows).astype(np.float32)),
            "item": with_nulls(random, [f"{n:08x}" for n in random.integers(0, 150, rows) ** 4]),
            "history": histories.take(user),
            "basket": basket,
            "dwell": pa.ListArray.from_arrays(basket.offsets, dwell),
            "ts": pa.array(random.integers(0, 17 * 10**14, rows), TYPES["timestamp"]),
        }
    )


def read_all(source, job, *place, **options):
    """The job's batches, the loader's last stats, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", headrace.DataWarning)
        with headrace.Loader(source, job, *place, **options) as loader:
            return list(loader), loader.stats(), sorted(str(each.message) for each in caught)


def compare(source, job, device, *place, **options):
    """Checks that `device` gives what the CPU path does. Returns its batches and its stats."""
    expected, plain_stats, plain_warnings = read_all(source, job, *place)
    batches, stats, said = read_all(source, job, *place, device=device, **options)
    assert len(batches) == len(expected) > 0
    for batch, wanted in zip(batches, expected, strict=True):
        assert_same(batch, wanted, device)
    for name in ("steps", "rows", "replaced"):
        assert stats[name] == plain_stats[name], (name, stats[name], plain_stats[name])
    assert said == plain_warnings, (said, plain_warnings)
    return batches, stats


def assert_same(batch, wanted, device):
    """`batch` is on `device`, and has the bits of the CPU path's `wanted`."""
    assert_same_arrays(batch, wanted, ARRAYS, device)
    assert isinstance(batch.positions, np.ndarray)
    assert batch.positions.tolist() == wanted.positions.tolist()
    assert (batch.keys, batch.cursor) == (wanted.keys, wanted.cursor)
    assert batch.passthrough.equals(wanted.passthrough)
    assert (batch.shared is None) == (wanted.shared is None)
    if shared := wanted.shared:
        assert_same_arrays(batch.shared, shared, SHARED_ARRAYS, device)
        assert (batch.shared.keys, batch.shared.all_keys) == (shared.keys, shared.all_keys)
    assert batch._count_ids() == wanted._count_ids()
    if batch.keys and hasattr(batch, "_offsets"):
        assert batch._offsets.tolist() == [0, *wanted.lengths.cumsum().tolist()]


def assert_same_arrays(holder, wanted, names, device):
    for name in names:
        tensor, array = getattr(holder, name), getattr(wanted, name)
        if array is None:
            assert tensor is None, name
            continue
        assert tensor.device.type == torch.device(device).type, name
        assert tensor.is_contiguous(), name
        found = tensor.cpu().numpy()
        assert (found.dtype, found.shape) == (array.dtype, array.shape), name
        bits = f"u{array.itemsize}"
        np.testing.assert_array_equal(found.view(bits), array.view(bits), err_msg=name)
