"""Makes a whole checkpoint readable by `torch.distributed.checkpoint`, with no second copy.

That reads each chunk of a tensor as a `torch.save` archive, at a place that its `.metadata` gives.
An archive holds the tensor's raw bytes, so each piece is written as one, and our own list of
contents points inside it. Headrace never reads the archives' pickles, nor the two files made here.
"""

import io
import pickle
import struct
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributed.checkpoint._nested_dict import flatten_state_dict
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)

from headrace._checkpoints.catalog import Catalog
from headrace._checkpoints.contents import File, Piece, Spec
from headrace.errors import InvalidError
from headrace.torch._parcels import ALIGNMENT, Parcel
from headrace.torch._shards import dtype_named, spec_of
from headrace.torch._state import State
from headrace.torch._values import is_stored_as_tensor

_METADATA = ".metadata"
_VALUES = "values.distcp"
# A zip entry's header, which ends with the lengths of the two fields between it and the data.
_ZIP_HEADER = struct.Struct("<26xHH")


class Chunk(NamedTuple):
    """A piece, and where its archive lies."""

    piece: Piece
    place: _StorageInfo


class Item(NamedTuple):
    """A leaf of the nested state: one of our tensors by name, or else an archive of its own."""

    path: tuple[str | int, ...]
    content: str | bytes
    spec: Spec | None = None
    """If the archive is of a tensor."""


class ArchiveParcel(Parcel):
    """Takes no scattered rows, and reads from the live tensors until it is written."""

    chunks: Sequence[Chunk] = ()

    def write(self, catalog: Catalog, id: str) -> File:
        parts: list[bytes] = []
        chunks, size = [], 0
        for piece, (source, _) in zip(self._pieces, self._sources, strict=True):
            archive = _archive(_alone(source))
            start = _start_of_data(archive)
            gap = -(size + start) % ALIGNMENT
            place = _StorageInfo(self.name, size + gap, len(archive))
            chunks.append(Chunk(piece._replace(start=place.offset + start), place))
            parts += [bytes(gap), archive]
            size = place.offset + place.length
        self.chunks = chunks
        file = catalog.write(id, self.name, b"".join(parts))
        return file._replace(pieces=tuple(chunk.piece for chunk in chunks))


def items_of(state: State, cursor: str) -> dict[str, Item]:
    """This rank's state, under the keys that other tools know it by."""
    optimizers = {
        name: saved
        for name, saved in state.optimizer_states.items()
        if name.isdigit() or name == "fused"
    }
    nested = {
        "model": state.model_state,
        "optimizers": optimizers,
        "extra": state.extra_states,
        "cursor": cursor,
    }
    try:
        leaves, paths = flatten_state_dict(nested)
    except ValueError as error:
        raise InvalidError(f"cannot save the state ({error}); rename one of the two") from error
    names = {id(tensor): name for name, tensor in state.tensors.items()}
    return {key: _item(paths[key], value, names) for key, value in leaves.items()}


def write_index(
    catalog: Catalog,
    id: str,
    items: Mapping[str, Item],
    chunks: Sequence[Chunk],
    specs: Mapping[str, Spec],
) -> None:
    """Takes the items, chunks and specs of all ranks."""
    by_tensor = defaultdict(list)
    for chunk in chunks:
        by_tensor[chunk.piece.tensor].append(chunk)
    metadata, values = Metadata({}, planner_data={}, storage_data={}), io.BytesIO()

    def add_tensor(key: str, spec: Spec, held: Sequence[Chunk]) -> None:
        blocks = [
            ChunkStorageMetadata(torch.Size(piece.offsets), torch.Size(piece.shape))
            for piece, _ in held
        ]
        metadata.state_dict_metadata[key] = TensorStorageMetadata(
            TensorProperties(dtype_named(spec.dtype)), torch.Size(spec.shape), blocks
        )
        metadata.storage_data |= {MetadataIndex(key, piece.offsets): at for piece, at in held}

    for key, (path, content, spec) in items.items():
        metadata.planner_data[key] = path
        if isinstance(content, str):
            add_tensor(key, specs[content], by_tensor[content])
            continue
        place = _StorageInfo(_VALUES, values.tell(), values.write(content))
        if spec is None:
            metadata.state_dict_metadata[key] = BytesStorageMetadata()
            metadata.storage_data[MetadataIndex(key)] = place
        else:
            add_tensor(key, spec, [Chunk(Piece(key, (0,) * len(spec.shape), spec.shape, 0), place)])
    for name, data in [(_VALUES, values.getvalue()), (_METADATA, pickle.dumps(metadata))]:
        catalog.store.write(id, name, np.frombuffer(data, np.uint8))


def _item(path: tuple[str | int, ...], value: Any, names: Mapping[int, str]) -> Item:
    if id(value) in names:
        return Item(path, names[id(value)])
    if is_stored_as_tensor(value):  # within a kind of mapping that `State` pickles whole
        return Item(path, _archive(_alone(value.detach())), spec_of(value))
    return Item(path, _archive(value))


def _alone(tensor: Tensor) -> Tensor:
    """A row-major copy, since `torch.save` writes all the memory that a tensor is a view of."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)


def _archive(value: Any) -> bytes:
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def _start_of_data(archive: bytes) -> int:
    with zipfile.ZipFile(io.BytesIO(archive)) as entries:
        (entry,) = (each for each in entries.infolist() if "/data/" in each.filename)
    lengths: tuple[int, ...] = _ZIP_HEADER.unpack_from(archive, entry.header_offset)
    return entry.header_offset + _ZIP_HEADER.size + sum(lengths)
