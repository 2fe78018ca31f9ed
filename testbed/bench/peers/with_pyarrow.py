"""pyarrow reads and NumPy transforms, with a multiplicative hash and no division."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from testbed.bench.peers.batching import Array, Batch, Chunk, cut, valid
from testbed.bench.workloads import BORDERS, BUCKETS, FILTER_COLUMN, LABEL, Workload

ODD = np.uint64(0x9E3779B97F4A7C15)
# Strings with few distinct values are quicker read as dictionaries; the rest are not.
DICTIONARY_BYTES = 100_000


def _hash(bits: Array) -> Array:
    mixed: Array = bits.view(np.uint64) * ODD
    mixed >>= 32
    mixed *= BUCKETS
    mixed >>= 32
    return mixed.astype(np.int32)


def _slots(column: pa.Array) -> Array:
    """A fixed-width column's values with no copy, whatever lies under its nulls included."""
    values = np.frombuffer(column.buffers()[1], column.type.to_pandas_dtype())
    return values[column.offset : column.offset + len(column)]


def string_bits(column: pa.Array) -> Array:
    """The strings that are not null, as integers. This relies on ids of exactly eight bytes."""
    _, offsets, data = column.buffers()
    first = int(np.frombuffer(offsets, np.int32)[column.offset])
    return np.frombuffer(data, np.uint64, len(column) - column.null_count, first)


def transform(rows: pa.RecordBatch, workload: Workload) -> Chunk:
    """Filters each column as late as it can, once it is a narrow NumPy array."""
    keep = (_slots(rows[FILTER_COLUMN]) >= 0) & valid(rows[FILTER_COLUMN])
    kept = np.flatnonzero(keep)
    chunk = Chunk(_slots(rows[LABEL]).take(kept), [], [], [])

    def add_single(ids: Array, present: Array) -> None:
        """Adds a feature from an array with a slot for every row."""
        chunk.values.append(ids.take(kept) if present.all() else ids.compress(present & keep))
        chunk.lengths.append(present.take(kept))

    for name in workload.numbers:
        numbers = _slots(rows[name])
        if rows[name].null_count:
            numbers = numbers * valid(rows[name])
        numbers = numbers.take(kept).astype(np.float32, copy=False)
        chunk.dense.append(np.log1p(np.maximum(numbers, 0, out=numbers), out=numbers))

    for name in workload.ids:
        column, present = rows[name], valid(rows[name])
        if pa.types.is_dictionary(column.type):
            add_single(_slots(column.indices), present)
            chunk.values[-1] = _hash(string_bits(column.dictionary)).take(chunk.values[-1])
        elif pa.types.is_string(column.type):
            wanted = keep.compress(present) if column.null_count else keep
            chunk.values.append(_hash(string_bits(column)).compress(wanted))
            chunk.lengths.append(present.take(kept))
        else:
            add_single(_hash(_slots(column)), present)

    for name in workload.lists:
        lengths = np.diff(rows[name].offsets.to_numpy())
        hashed = _hash(rows[name].flatten().to_numpy())
        chunk.values.append(hashed[np.repeat(keep, lengths)])
        chunk.lengths.append(lengths.take(kept))
        if name in workload.lengths:
            chunk.dense.append(chunk.lengths[-1].astype(np.float32))

    for a, b in workload.crosses:
        pair = _slots(rows[a]).view(np.uint64) * ODD ^ _slots(rows[b]).view(np.uint64)
        add_single(_hash(pair), valid(rows[a]) & valid(rows[b]))

    for name in workload.bucketized:
        numbers = _slots(rows[name])
        buckets = np.array([numbers > border for border in BORDERS]).sum(axis=0, dtype=np.int8)
        add_single(buckets, valid(rows[name]))

    return chunk


def _few_distinct_strings(metadata: pq.FileMetaData) -> list[str]:
    columns = map(metadata.row_group(0).column, range(metadata.num_columns))
    return [
        column.path_in_schema
        for column in columns
        if column.physical_type == "BYTE_ARRAY"
        and column.data_page_offset - column.dictionary_page_offset < DICTIONARY_BYTES
    ]


def batches(workload: Workload) -> Iterator[Batch]:
    def chunks() -> Iterator[Chunk]:
        paths = workload.plain_files()
        dictionaries = _few_distinct_strings(pq.read_metadata(paths[0]))
        for path in paths:
            file = pq.ParquetFile(path, read_dictionary=dictionaries, memory_map=True)
            for rows in file.read(workload.columns_read, use_threads=False).to_batches():
                yield transform(rows, workload)

    return cut(chunks())
