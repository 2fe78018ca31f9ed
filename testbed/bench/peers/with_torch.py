"""pyarrow reads, and plain PyTorch operations filter and transform on the device.

The hash is Headrace's own, so the ids must be the same. A file's last batch is left short, which
spares this peer the joining of files.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor
from torchrec import KeyedJaggedTensor

from headrace._transfer import Transfer
from headrace.torch import TorchRecBatch
from testbed.bench.peers.with_pyarrow import string_bits
from testbed.bench.workloads import BUCKETS, FILTER_COLUMN, LABEL, Workload

_NO_COLUMNS = pa.record_batch([], names=[])


class Columns(NamedTuple):
    """One file's N rows, in pinned memory."""

    numbers: Tensor
    """[1 + D, N]: the label and the counts. A null is -1."""
    lengths: Tensor
    """[F, N]."""
    ids: Tensor
    """Key-major. A string is its eight bytes."""


def read(file: Path, workload: Workload, transfer: Transfer) -> Columns:
    def pinned(arrays: list[np.ndarray], dtype: torch.dtype) -> Tensor:
        tensor = transfer.host_buffer(sum(map(len, arrays)) * dtype.itemsize).view(dtype)
        np.concatenate(arrays, out=tensor.numpy(), casting="unsafe")
        return tensor

    (rows,) = pq.read_table(file, columns=workload.columns_read).combine_chunks().to_batches()
    numbers = [rows[name].fill_null(-1).to_numpy() for name in (LABEL, *workload.numbers)]
    lengths = [rows[name].is_valid().to_numpy(zero_copy_only=False) for name in workload.ids]
    lengths += [np.diff(rows[name].offsets.to_numpy()) for name in workload.lists]
    ids = [string_bits(rows[name]).view(np.int64) for name in workload.ids]
    ids += [rows[name].flatten().to_numpy() for name in workload.lists]
    return Columns(
        pinned(numbers, torch.int32).view(-1, len(rows)),
        pinned(lengths, torch.uint8).view(-1, len(rows)),
        pinned(ids, torch.int64),
    )


def _signed(bits: int) -> int:
    return bits - (bits >> 63 << 64)


def _shift_right(x: Tensor, bits: int) -> Tensor:
    """PyTorch shifts only signed 64-bit integers."""
    return (x >> bits) & ((1 << 64 - bits) - 1)


def _rotate(x: Tensor, bits: int) -> Tensor:
    return (x << bits) | _shift_right(x, 64 - bits)


def _xxh3_of_eight_bytes(x: Tensor) -> Tensor:
    prime = _signed(0x9FB21C651E98DF25)
    x = _rotate(x, 32) ^ _signed(0x1CAD21F72C81017C ^ 0xDB979083E96DD4DE)
    x = (x ^ _rotate(x, 49) ^ _rotate(x, 24)) * prime
    x = (x ^ (_shift_right(x, 35) + 8)) * prime
    return x ^ _shift_right(x, 28)


def _hash(x: Tensor) -> Tensor:
    """With a salt of 0."""
    x = ~x + (x << 21)
    for bits, factor in [(24, 265), (14, 21), (28, 1 + (1 << 31))]:
        x = (x ^ _shift_right(x, bits)) * factor
    multiplier = _signed(0x9DDFEA08EB382D69)
    for _ in range(2):
        x = x * multiplier
        x ^= _shift_right(x, 47)
    return (x * multiplier % BUCKETS).int()


def batches(
    files: Iterable[Columns], workload: Workload, transfer: Transfer, batch_size: int
) -> Iterator[TorchRecBatch]:
    """On a stream of its own, so that to learn a size it need not wait for the trainer's steps."""
    keys = [*workload.ids, *workload.lists]
    for columns in files:
        with transfer.on_stream():
            numbers, lengths, ids = map(transfer.send, columns)
            keep, lengths = numbers[1 + workload.numbers.index(FILTER_COLUMN)] >= 0, lengths.int()
            of_each_id = keep.repeat(len(keys)).repeat_interleave(
                lengths.flatten(), output_size=len(ids)
            )
            ids, kept = ids[of_each_id], keep.nonzero().squeeze(1)
            ids = _hash(_xxh3_of_eight_bytes(ids) if workload.ids else ids)
            numbers, lengths = numbers[:, kept].float(), lengths[:, kept]
            dense, labels = numbers[1:].clamp(min=0).log1p().T.contiguous(), numbers[0]
            by_batch = torch.split(lengths, batch_size, dim=1)
            counts = torch.stack([part.sum(1) for part in by_batch], dim=1).cpu()
        transfer.deliver(transfer.mark(), ids, lengths, dense, labels)
        pieces = ids.split_with_sizes(counts.flatten().tolist())
        for number, part in enumerate(by_batch):
            transfer.keep_pace()
            rows = slice(number * batch_size, (number + 1) * batch_size)
            yield TorchRecBatch(
                dense_features=dense[rows],
                sparse_features=KeyedJaggedTensor(
                    keys=keys,
                    values=torch.cat(pieces[number :: len(by_batch)]),
                    lengths=part.flatten(),
                    stride=part.shape[1],
                    length_per_key=counts[:, number].tolist(),
                ),
                labels=labels[rows],
                label_mask=labels[rows] >= 0,
                sample_weights=None,
                positions=torch.empty(part.shape[1], dtype=torch.int64),
                passthrough=_NO_COLUMNS,
                cursor={},
            )
