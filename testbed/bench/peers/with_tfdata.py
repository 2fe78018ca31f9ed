"""tf.data parses and transforms TFRecord files, with TensorFlow's own hash for strings.

TensorFlow reads no Parquet, so it gets the form that suits it best: uncompressed files of only the
job's columns, in which each `tf.train.Example` holds a whole batch of rows.
"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf

from testbed.bench.peers.batching import Batch, Chunk, cut
from testbed.bench.workloads import (
    BATCH_SIZE,
    BORDERS,
    BUCKETS,
    FILTER_COLUMN,
    LABEL,
    WORKLOADS,
    Workload,
)
from testbed.checkout import cached

ODD = 0x9E3779B97F4A7C15
# An Example has no nulls. These values stand for them, and occur in no workload.
NO_NUMBER, NO_ID, NO_STRING = np.nan, -1, ""


def _example(rows: pa.RecordBatch, workload: Workload) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    for name in (LABEL, *workload.numbers):
        numbers = rows[name].cast(pa.float32(), safe=False).fill_null(NO_NUMBER)
        features[name].float_list.value.extend(numbers.to_numpy().tolist())
    for name in workload.ids:
        if workload.columns[name] == "string":
            strings = rows[name].fill_null(NO_STRING).cast(pa.binary())
            features[name].bytes_list.value.extend(strings.to_numpy(zero_copy_only=False))
        else:
            features[name].int64_list.value.extend(rows[name].fill_null(NO_ID).to_numpy().tolist())
    for name in workload.lists:
        lengths = pc.list_value_length(rows[name]).fill_null(0)
        features[name].int64_list.value.extend(rows[name].flatten().to_numpy().tolist())
        features[f"{name}.lengths"].int64_list.value.extend(lengths.to_numpy().tolist())
    serialized: bytes = example.SerializeToString()
    return serialized


def _record_files(workload: Workload) -> list[str]:
    def convert(folder: Path) -> None:
        for path in workload.plain_files():
            with tf.io.TFRecordWriter(str(folder / f"{path.stem}.tfrecord")) as writer:
                file = pq.ParquetFile(path)
                for rows in file.iter_batches(BATCH_SIZE, columns=workload.columns_read):
                    writer.write(_example(rows, workload))

    return sorted(map(str, cached(f"{workload.cache_name}-tfrecord", convert).glob("*.tfrecord")))


def _stored_features(workload: Workload) -> dict[str, Any]:
    types = dict.fromkeys((LABEL, *workload.numbers), tf.float32)
    types |= {name: tf.as_dtype(workload.columns[name]) for name in workload.ids}
    types |= {f"{name}.lengths": tf.int64 for name in workload.lists}
    fixed = {name: tf.io.FixedLenFeature([BATCH_SIZE], dtype) for name, dtype in types.items()}
    return fixed | {name: tf.io.RaggedFeature(tf.int64) for name in workload.lists}


def _bits(ids: Any) -> Any:
    return tf.bitcast(ids, tf.uint64)


def _hash(bits: Any) -> Any:
    """The pyarrow peer's multiplicative hash: TensorFlow's own would first print each integer."""
    shift = tf.constant(32, tf.uint64)
    mixed = tf.bitwise.right_shift(bits * tf.constant(ODD, tf.uint64), shift)
    return tf.cast(tf.bitwise.right_shift(mixed * BUCKETS, shift), tf.int32)


def _transform(record: Any, workload: Workload) -> tuple[Any, ...]:
    rows = tf.io.parse_single_example(record, _stored_features(workload))
    keep = rows[FILTER_COLUMN] >= 0
    kept = tf.where(keep)[:, 0]
    numbers = tf.gather(tf.stack([rows[name] for name in workload.numbers]), kept, axis=1)
    dense = tf.unstack(tf.math.log1p(tf.where(numbers > 0, numbers, 0.0)))
    values, lengths = [], []

    def add_single(ids: Any, present: Any) -> None:
        values.append(tf.boolean_mask(ids, present & keep))
        lengths.append(tf.gather(present, kept))

    for name in workload.ids:
        if rows[name].dtype == tf.string:
            hashed = tf.strings.to_hash_bucket_fast(rows[name], BUCKETS)
            add_single(hashed, tf.not_equal(rows[name], NO_STRING))
        else:
            add_single(_hash(_bits(rows[name])), rows[name] >= 0)
    for name in workload.lists:
        hashed, stored_lengths = _hash(_bits(rows[name])), rows[f"{name}.lengths"]
        lists = tf.RaggedTensor.from_row_lengths(hashed, stored_lengths, validate=False)
        values.append(tf.gather(lists, kept).flat_values)
        lengths.append(tf.gather(stored_lengths, kept))
        if name in workload.lengths:
            dense.append(tf.cast(lengths[-1], tf.float32))
    for a, b in workload.crosses:
        pair = tf.bitwise.bitwise_xor(_bits(rows[a]) * tf.constant(ODD, tf.uint64), _bits(rows[b]))
        add_single(_hash(pair), (rows[a] >= 0) & (rows[b] >= 0))
    for name in workload.bucketized:
        above = tf.cast(rows[name] > tf.constant(BORDERS)[:, None], tf.int32)
        add_single(tf.reduce_sum(above, axis=0), ~tf.math.is_nan(rows[name]))
    return tf.gather(rows[LABEL], kept), tuple(dense), tuple(values), tuple(lengths)


@functools.cache
def _pipeline(name: str) -> Any:
    """Traced once, so that the timed passes only run the graph."""
    records = tf.data.TFRecordDataset(_record_files(WORKLOADS[name]))
    return records.map(lambda record: _transform(record, WORKLOADS[name]))


def batches(workload: Workload) -> Iterator[Batch]:
    chunks = _pipeline(workload.name).as_numpy_iterator()
    return cut(Chunk(labels, *map(list, features)) for labels, *features in chunks)
