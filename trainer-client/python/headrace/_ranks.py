"""Finds a loader's place among the ranks, and lets them agree where their run starts.

PyTorch is looked for among the modules already imported, so that nothing here needs it.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from headrace import _native
from headrace.errors import HeadraceError, InvalidError

_MAX_WORLD_SIZE = 2**20


@dataclass(frozen=True)
class Place:
    rank: int
    world_size: int
    from_torch: bool = False


def find_place(rank: int | None, world_size: int | None) -> Place:
    if rank is not None and world_size is not None:
        place = Place(rank, world_size)
    elif rank is None and world_size is None:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            place = Place(distributed.get_rank(), distributed.get_world_size(), from_torch=True)
        else:
            place = Place(0, 1)
    elif world_size == 1:
        place = Place(0, 1)
    else:
        raise InvalidError("give both rank and world_size, or neither")
    if not 0 <= place.rank < place.world_size <= _MAX_WORLD_SIZE:
        raise InvalidError(
            f"rank is {place.rank} and world_size is {place.world_size}; rank must be from 0 to "
            f"world_size - 1, and world_size at most {_MAX_WORLD_SIZE}"
        )
    _check_data_loader_worker(place, is_given=world_size is not None)
    return place


def _check_data_loader_worker(place: Place, is_given: bool) -> None:
    """Each of a DataLoader's workers runs the whole dataset, so each would give every row."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    if worker is None:
        return
    count = worker.num_workers
    has_own_rank = place.world_size % count == 0 and place.rank % count == worker.id
    # A worker cannot use its parent's process group to agree with the other ranks.
    is_distributed = place.world_size > 1 or os.environ.get("WORLD_SIZE", "1") != "1"
    if not has_own_rank or (is_distributed and not is_given):
        raise InvalidError(
            "a Loader in each DataLoader worker would repeat rows or fall out of step. It already "
            "works in the background, so use num_workers=0; or make each worker a rank, with "
            "rank=rank * num_workers + worker.id and world_size=world_size * num_workers"
        )


def open_together(place: Place, open_rank: Callable[..., _native.Loader]) -> _native.Loader:
    """Rank 0 looks at the table and tells the others. If it fails, they all do."""
    if not place.from_torch or place.world_size == 1:
        return open_rank(leads=False, run_start=None)
    broadcast = sys.modules["torch.distributed"].broadcast_object_list
    if place.rank > 0:
        news: list[Any] = [None, None]
        broadcast(news, src=0)
        run_start, failure = news
        if failure is not None:
            raise HeadraceError(f"rank 0 could not open its Loader: {failure}")
        return open_rank(leads=False, run_start=run_start)
    try:
        loader = open_rank(leads=True, run_start=None)
    except Exception as error:
        broadcast([None, str(error)], src=0)
        raise
    broadcast([loader.run_start(), None], src=0)
    return loader
