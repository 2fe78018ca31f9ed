"""Cuts the peers' transformed columns into batches in KeyedJaggedTensor layout, with one copy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from testbed.bench.workloads import BATCH_SIZE

Array = NDArray[Any]


@dataclass
class Chunk:
    """Any number of rows, column by column. Lengths may be booleans, for single ids."""

    labels: Array
    dense: list[Array]
    values: list[Array]
    lengths: list[Array]


@dataclass
class Batch:
    """The same arrays as a Headrace batch has."""

    labels: Array
    dense: Array
    values: Array
    lengths: Array


def valid(column: pa.Array) -> Array:
    """Which rows are not null."""
    if column.null_count == 0:
        return np.ones(len(column), np.bool_)
    bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(np.bool_)


def from_arrow(rows: pa.RecordBatch, dense_features: int) -> Chunk:
    """Takes the label, the dense features with no nulls, then the sparse ones, in that order."""
    label, *features = rows.columns
    chunk = Chunk(label.to_numpy(), [c.to_numpy() for c in features[:dense_features]], [], [])
    for column in features[dense_features:]:
        if column.type.num_fields:
            chunk.values.append(column.flatten().to_numpy())
            chunk.lengths.append(pc.list_value_length(column).fill_null(0).to_numpy())
        else:
            chunk.values.append(column.drop_null().to_numpy())
            chunk.lengths.append(valid(column))
    return chunk


def _assemble(pieces: list[Chunk]) -> Batch:
    labels = np.concatenate([piece.labels for piece in pieces], dtype=np.float32)
    dense = np.empty((len(labels), len(pieces[0].dense)), np.float32)
    first = 0
    for piece in pieces:
        dense[first : first + len(piece.labels)] = np.stack(piece.dense).T
        first += len(piece.labels)
    features = range(len(pieces[0].values))
    values = [piece.values[feature] for feature in features for piece in pieces]
    lengths = [piece.lengths[feature] for feature in features for piece in pieces]
    return Batch(
        labels[:, None],
        dense,
        np.concatenate(values, dtype=np.int32, casting="unsafe"),
        np.concatenate(lengths, dtype=np.int32, casting="unsafe"),
    )


def cut(chunks: Iterable[Chunk]) -> Iterator[Batch]:
    """Full batches across chunk boundaries, then what is left."""
    pieces: list[Chunk] = []
    room = BATCH_SIZE
    for chunk in chunks:
        row, starts = 0, [0] * len(chunk.values)
        while row < len(chunk.labels):
            rows = slice(row, min(row + room, len(chunk.labels)))
            lengths = [column[rows] for column in chunk.lengths]
            ends = [
                start + int(np.count_nonzero(part) if part.dtype == np.bool_ else part.sum())
                for start, part in zip(starts, lengths, strict=True)
            ]
            values = [v[a:b] for v, a, b in zip(chunk.values, starts, ends, strict=True)]
            dense = [column[rows] for column in chunk.dense]
            pieces.append(Chunk(chunk.labels[rows], dense, values, lengths))
            room -= rows.stop - row
            row, starts = rows.stop, ends
            if room == 0:
                yield _assemble(pieces)
                pieces, room = [], BATCH_SIZE
    if pieces:
        yield _assemble(pieces)
