"""A new base, copied from the live tables while training goes on: no pause, and no second model.

Such a copy is torn wherever a row is updated meanwhile. So the link that it is published with holds
every row that has changed since the copying began, and is applied on top of it. Databases call this
a fuzzy checkpoint. It would keep values that were written through `.data` and then put back, as
when a moving average is swapped in for a test, so a sample of the copy is checked at the end.
"""

import threading
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from headrace._checkpoints.catalog import Catalog
from headrace._checkpoints.contents import File
from headrace._checkpoints.tasks import Task, in_order
from headrace.errors import HeadraceError
from headrace.torch._parcels import Parcel
from headrace.torch._shards import Shard, bytes_of, overlaps, rows_set
from headrace.torch._state import ShardKey

# Of each piece of a table.
_SAMPLED_ROWS = 256


class _Sample(NamedTuple):
    key: ShardKey
    rows: Tensor
    values: Tensor


class Base:
    """This rank's part of one. `id` is that of the checkpoint that it will belong to."""

    def __init__(
        self, catalog: Catalog, id: str, shards: Mapping[ShardKey, Shard], parcels: list[Parcel]
    ) -> None:
        self.id, self._catalog, self._is_abandoned = id, catalog, False
        self._shards, self._trainer = shards, threading.current_thread()
        self._samples: list[_Sample] = []
        self._changed = {
            key: torch.zeros(len(shard.tensor), dtype=torch.bool, device=shard.tensor.device)
            for key, shard in shards.items()
        }
        self.writing = Task(lambda: self._write(parcels))

    def note(self, changes: Mapping[ShardKey, Tensor]) -> None:
        """Takes each snapshot's rows. A shard that one held whole must be whole in the last too."""
        self._changed = {
            key: changed.index_fill_(0, changes[key], True)
            for key, changed in self._changed.items()
            if key in changes
        }

    def changes(self) -> dict[ShardKey, Tensor]:
        """The rows that complete the copy. A shard that is left out must be saved whole."""
        spoilt = {sample.key for sample in self._samples if not self._is_current(sample)}
        return {key: rows_set(mask) for key, mask in self._changed.items() if key not in spoilt}

    def abandon(self) -> None:
        self._is_abandoned = True
        self.writing.wait()

    def _write(self, parcels: list[Parcel]) -> list[File]:
        self._catalog.store.begin(self.id)
        return list(in_order(self._write_file, parcels, self._catalog.store.at_once))

    def _write_file(self, parcel: Parcel) -> File:
        is_exiting = not (self._trainer.is_alive() or threading.main_thread().is_alive())
        if self._is_abandoned or is_exiting:
            raise HeadraceError("the base was given up")
        for piece, values in parcel.packed_pieces():
            for key, shard in self._shards.items():
                if key[0] == piece.tensor and overlaps(shard, piece.offsets, piece.shape, False):
                    rows = torch.arange(
                        0, len(values), len(values) // _SAMPLED_ROWS + 1, device="cpu"
                    )
                    first = piece.offsets[0] - shard.offsets[0]
                    self._samples.append(_Sample(key, rows + first, values[rows]))
        return parcel.write(self._catalog, self.id)

    def _is_current(self, sample: _Sample) -> bool:
        if sample.key not in self._changed:
            return False
        live = self._shards[sample.key].tensor
        rows = sample.rows.to(live.device)
        is_kept = ~self._changed[sample.key][rows].cpu()
        return torch.equal(bytes_of(live[rows].cpu()[is_kept]), bytes_of(sample.values[is_kept]))
