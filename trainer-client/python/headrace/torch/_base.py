"""A new base, copied from the live tables while training goes on: no pause, and no second model.

Such a copy is torn wherever a row is updated meanwhile. So the link that it is published with holds
every row that has changed since the copying began, and is applied on top of it. Databases call this
a fuzzy checkpoint.
"""

import threading
from collections.abc import Mapping

import torch
from torch import Tensor

from headrace._checkpoints.catalog import Catalog
from headrace._checkpoints.contents import File
from headrace._checkpoints.tasks import Task, in_order
from headrace.errors import HeadraceError
from headrace.torch._parcels import Parcel
from headrace.torch._shards import Shard, rows_set
from headrace.torch._state import ShardKey


class Base:
    """This rank's part of one. `id` is that of the checkpoint that it will belong to."""

    def __init__(
        self, catalog: Catalog, id: str, shards: Mapping[ShardKey, Shard], parcels: list[Parcel]
    ) -> None:
        self.id, self._catalog, self._is_abandoned = id, catalog, False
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
        return {key: rows_set(changed) for key, changed in self._changed.items()}

    def abandon(self) -> None:
        self._is_abandoned = True
        self.writing.wait()

    def _write(self, parcels: list[Parcel]) -> list[File]:
        self._catalog.store.begin(self.id)
        return list(in_order(self._write_file, parcels, self._catalog.store.at_once))

    def _write_file(self, parcel: Parcel) -> File:
        if self._is_abandoned or not threading.main_thread().is_alive():
            raise HeadraceError("the base was given up")
        return parcel.write(self._catalog, self.id)
