"""Ray Data runs the pyarrow peer's transform in its workers, fused with the read."""

import atexit
import functools
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from testbed.bench.peers.batching import Batch, Chunk, cut
from testbed.bench.peers.with_pyarrow import transform
from testbed.bench.workloads import WORKLOADS, Workload
from testbed.ray_cluster import local_environment


@functools.cache
def _local_ray() -> Any:
    """Starts Ray so that it contacts nothing beyond loopback."""
    home = Path(tempfile.mkdtemp(prefix="ray-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    os.environ.update(local_environment(home))
    import ray.data  # it reads the environment as it is imported

    ray.init(
        address="local",
        num_cpus=len(os.sched_getaffinity(0)),
        object_store_memory=2 << 30,
        include_dashboard=False,
        logging_level=logging.ERROR,
        _node_ip_address="127.0.0.1",
        _temp_dir=str(home),
    )
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    return ray


def _transform_block(rows: pa.Table, workload: str) -> pa.Table:
    """One row for each chunk, holding its arrays as lists, which cross to the driver uncopied."""
    chunks = [transform(batch, WORKLOADS[workload]) for batch in rows.to_batches()]
    tables = []
    for chunk in chunks:
        arrays = [chunk.labels, *chunk.dense, *chunk.values]
        arrays += [a.view(np.uint8) if a.dtype == np.bool_ else a for a in chunk.lengths]
        columns = [pa.ListArray.from_arrays([0, len(array)], array) for array in arrays]
        tables.append(pa.table(columns, names=[str(n) for n in range(len(columns))]))
    return pa.concat_tables(tables)


def _to_chunk(row: pa.Table, workload: Workload) -> Chunk:
    labels, *arrays = (column.chunk(0).flatten().to_numpy() for column in row.columns)
    dense_features = len(workload.numbers) + len(workload.lengths)
    dense, sparse = arrays[:dense_features], arrays[dense_features:]
    values, lengths = sparse[: len(sparse) // 2], sparse[len(sparse) // 2 :]
    return Chunk(labels, dense, values, [a.view(bool) if a.itemsize == 1 else a for a in lengths])


def batches(workload: Workload) -> Iterator[Batch]:
    paths = list(map(str, workload.plain_files()))
    dataset = _local_ray().data.read_parquet(
        paths, columns=workload.columns_read, override_num_blocks=len(paths)
    )
    dataset = dataset.map_batches(
        _transform_block,
        fn_kwargs={"workload": workload.name},
        batch_size=None,
        batch_format="pyarrow",
        zero_copy_batch=True,
    )
    blocks = dataset.iter_batches(batch_size=None, batch_format="pyarrow")
    rows = (block.slice(n, 1) for block in blocks for n in range(len(block)))
    return cut(_to_chunk(row, workload) for row in rows)
