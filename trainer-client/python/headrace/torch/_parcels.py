"""Lays shards, or their changed rows, out in files of a bounded size, and copies them there."""

import math
from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from headrace._checkpoints.catalog import Catalog
from headrace._checkpoints.contents import MODEL, File, Piece
from headrace.torch._shards import Shard, dtype_named
from headrace.torch._state import ShardKey

# A file is one request, one checksum and one encryption. Only a single larger row exceeds this.
FILE_BYTES = 16 << 20
ALIGNMENT = 16


class Buffers:
    """Memory that snapshots reuse, since fresh pages would double the pause."""

    def __init__(self) -> None:
        self._spare: deque[NDArray[np.uint8]] = deque()
        self.limit = 0
        """How many to keep."""

    def take(self, size: int) -> NDArray[np.uint8]:
        try:
            if size <= FILE_BYTES:
                return self._spare.pop()
        except IndexError:
            pass
        return np.empty(max(size, FILE_BYTES), np.uint8)

    def give(self, buffer: NDArray[np.uint8]) -> None:
        if len(buffer) == FILE_BYTES and len(self._spare) < self.limit:
            self._spare.append(buffer)


class Parcel:
    """A file to be. Until it is packed, it reads from the live tensors."""

    def __init__(self, name: str, buffers: Buffers) -> None:
        self.name, self._buffers = name, buffers
        self.size = 0
        self._pieces: list[Piece] = []
        self._sources: list[tuple[Tensor, Tensor | None]] = []
        self._padding: list[slice] = []
        self._buffer: NDArray[np.uint8] | None = None

    def add(self, name: str, offsets: tuple[int, ...], source: Tensor, rows: Tensor | None) -> None:
        shape, numbers = tuple(source.shape), None
        if rows is not None:
            shape, kind = (len(rows), *shape[1:]), _row_type(source)
            numbers = (kind, self._reserve(len(rows) * dtype_named(kind).itemsize))
        start = self._reserve(math.prod(shape) * source.element_size())
        self._pieces.append(Piece(name, offsets, shape, start, numbers))
        self._sources.append((source, rows))

    def pack(self) -> NDArray[np.uint8]:
        if self._buffer is not None:
            return self._buffer
        buffer = self._buffers.take(self.size)
        memory = torch.from_numpy(buffer)
        for gap in self._padding:
            buffer[gap] = 0
        for piece, (source, rows) in zip(self._pieces, self._sources, strict=True):
            values = view(memory, piece.start, source.dtype, piece.shape)
            if rows is None or piece.rows is None:
                values.copy_(source)
                continue
            view(memory, piece.rows[1], dtype_named(piece.rows[0]), (len(rows),)).copy_(rows)
            if source.device.type == "cpu":
                torch.index_select(source, 0, rows, out=values)
            else:
                values.copy_(source.index_select(0, rows))
        self._buffer, self._sources = buffer, []
        return buffer

    def packed_pieces(self) -> Iterator[tuple[Piece, Tensor]]:
        """Packs it, and gives each piece with its values, which last until `write`."""
        kinds = [source.dtype for source, _ in self._sources]
        memory = torch.from_numpy(self.pack())
        for piece, dtype in zip(self._pieces, kinds, strict=True):
            yield piece, view(memory, piece.start, dtype, piece.shape)

    def write(self, catalog: Catalog, id: str) -> File:
        buffer = self.pack()
        file = catalog.write(id, self.name, buffer[: self.size])
        self._buffer = None
        self._buffers.give(buffer)
        return file._replace(pieces=tuple(self._pieces))

    def _reserve(self, size: int) -> int:
        start = self.size
        self.size += size + -size % ALIGNMENT
        if size % ALIGNMENT:
            self._padding.append(slice(start + size, self.size))
        return start


def lay_out(
    prefix: str,
    shards: Mapping[ShardKey, Shard],
    changes: Mapping[ShardKey, Tensor],
    buffers: Buffers,
    kind: type[Parcel] = Parcel,
) -> list[Parcel]:
    """A shard is whole unless `changes` has its rows. The model's files are apart from the rest."""
    parcels: dict[str, list[Parcel]] = {"model": [], "trainer": []}
    for key, (tensor, offsets) in shards.items():
        name, rows = key[0], changes.get(key)
        role = "model" if name.startswith(MODEL) else "trainer"
        files, height = parcels[role], len(tensor) if tensor.dim() else 1
        row_bytes = tensor.nbytes // height
        if rows is not None:
            row_bytes += dtype_named(_row_type(tensor)).itemsize
        done, count = 0, height if rows is None else len(rows)
        while done < count:
            room = FILE_BYTES - 2 * ALIGNMENT - files[-1].size if files else 0
            if room < row_bytes:
                files.append(kind(f"{prefix}-{role}-{len(files)}", buffers))
                room = FILE_BYTES - 2 * ALIGNMENT
            end = min(count, done + max(1, room // row_bytes))
            if rows is not None:
                files[-1].add(name, offsets, tensor, rows[done:end])
            elif end - done == height:
                files[-1].add(name, offsets, tensor, None)
            else:
                files[-1].add(name, (offsets[0] + done, *offsets[1:]), tensor[done:end], None)
            done = end
    return [*parcels["model"], *parcels["trainer"]]


def view(memory: Tensor, start: int, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    return memory[start : start + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)


def _row_type(tensor: Tensor) -> str:
    return "int32" if len(tensor) < 1 << 31 else "int64"
