"""Reads a chain, or some links of one, as blocks to copy into live tensors."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch

from headrace._checkpoints.catalog import Catalog
from headrace._checkpoints.contents import Contents, File, Piece, Spec
from headrace._checkpoints.manifest import Manifest, damaged
from headrace._checkpoints.tasks import in_order
from headrace.torch._parcels import view
from headrace.torch._shards import Block, Shard, dtype_named, overlaps

Targets = Mapping[str, Sequence[Shard]]
"""By a saved tensor's name, the memory on this rank that it goes to."""


class Saved(Protocol):
    """The state at one checkpoint, under the names that `State` gives."""

    where: str
    cursor: dict[str, Any]
    values: dict[str, Any]
    tensors: dict[str, Spec]

    def blocks(self, targets: Targets) -> Iterator[Block]:
        """What falls in the targets, in the order in which to copy it."""


class Chain:
    """Checkpoints that follow each other. Unless `from_base`, the reader has the first's parent."""

    def __init__(self, catalog: Catalog, manifests: list[Manifest], from_base: bool = True) -> None:
        self._catalog, self._manifests, self._from_base = catalog, manifests, from_base
        self.last = catalog.contents(manifests[-1])
        self.where = catalog.store.describe(manifests[-1].number)
        self.cursor, self.values = self.last.cursor, self.last.values
        self.tensors = self.last.tensors

    def blocks(self, targets: Targets) -> Iterator[Block]:
        for blocks in in_order(self._read, self._files(targets), self._catalog.store.at_once):
            yield from blocks

    def _files(self, targets: Targets) -> Iterator[tuple[Manifest, File]]:
        """Each with only the pieces that are needed. One whose pieces are all outdated is still
        read, so that damage to a link never goes unreported.
        """
        replaced = _held_whole(self.last)
        contents = in_order(self._contents, self._manifests, self._catalog.store.at_once)
        for manifest, listed in zip(self._manifests, contents, strict=True):
            # A tensor that changed its shape or type was saved whole then, so older pieces are void.
            wanted = {
                name: shards
                for name, shards in targets.items()
                if listed.tensors.get(name) == self.tensors[name]
            }
            needs_base = self._from_base and manifest is self._manifests[0]
            for file in listed.files:
                if needs_base or not file.is_of_base:
                    pieces = tuple(piece for piece in file.pieces if piece.tensor in wanted)
                    if any(_falls_in(piece, wanted) for piece in pieces):
                        if listed is not self.last:
                            pieces = tuple(each for each in pieces if each.tensor not in replaced)
                        yield manifest, file._replace(pieces=pieces)

    def _contents(self, manifest: Manifest) -> Contents:
        return self.last if manifest is self._manifests[-1] else self._catalog.contents(manifest)

    def _read(self, place: tuple[Manifest, File]) -> list[Block]:
        manifest, file = place
        memory = torch.from_numpy(self._catalog.read(manifest, file))
        try:
            return [self._block(memory, piece) for piece in file.pieces]
        except (RuntimeError, ValueError, TypeError) as error:
            where = self._catalog.store.describe(manifest.number)
            raise damaged(where, f"{file.name} is not as listed: {error}") from error

    def _block(self, memory: torch.Tensor, piece: Piece) -> Block:
        dtype, rows = dtype_named(self.tensors[piece.tensor].dtype), None
        if piece.rows is not None:
            rows = view(memory, piece.rows[1], dtype_named(piece.rows[0]), piece.shape[:1])
        return Block(
            piece.tensor, piece.offsets, view(memory, piece.start, dtype, piece.shape), rows
        )


def _held_whole(contents: Contents) -> set[str]:
    """The tensors that a link needs nothing earlier for."""
    sizes: Counter[str] = Counter()
    for file in contents.files:
        for piece in () if file.is_of_base else file.pieces:
            sizes[piece.tensor] += math.prod(piece.shape) if piece.rows is None else 0
    return {name for name, spec in contents.tensors.items() if sizes[name] == math.prod(spec.shape)}


def _falls_in(piece: Piece, targets: Targets) -> bool:
    shards = targets.get(piece.tensor, ())
    return any(
        overlaps(each, piece.offsets, piece.shape, piece.rows is not None) for each in shards
    )
