"""The ranks that save a checkpoint together. Each call must be made by all of them."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from headrace.errors import HeadraceError

T = TypeVar("T")


class Team:
    """All of `torch.distributed`'s ranks, on a CPU group of their own; or else this process."""

    def __init__(self) -> None:
        is_many = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        self.group: Any = dist.new_group(backend="gloo") if is_many else None
        self.rank = dist.get_rank() if is_many else 0
        self.is_first = self.rank == 0
        self._verdict = torch.zeros(1, dtype=torch.uint8, device="cpu")
        self._in_flight: Any = None

    def gather(self, value: T) -> list[T]:
        if self.group is None:
            return [value]
        values = [value] * dist.get_world_size()
        dist.all_gather_object(values, value, group=self.group)
        return values

    def on_first(self, action: Callable[[], T]) -> T:
        """Rank 0 acts, and all ranks get its result. If it fails, they all do."""
        if not self.is_first:
            result: T
            no_news: Any = None
            result, failure = self.gather(no_news)[0]
            if failure is not None:
                raise HeadraceError(f"rank 0 failed: {failure}")
            return result
        try:
            result = action()
        except Exception as error:
            self.gather((None, str(error)))
            raise
        self.gather((result, None))
        return result

    def on_each(self, action: Callable[[], T]) -> list[T]:
        """Every rank acts, and gets all the results. If one fails, they all do."""
        outcome: tuple[Any, str | None]
        try:
            outcome = (action(), None)
        except Exception as error:
            self.gather((None, str(error)))
            raise
        outcomes = self.gather(outcome)
        for rank, (_, failure) in enumerate(outcomes):
            if failure is not None:
                raise HeadraceError(f"rank {rank} failed: {failure}")
        return [result for result, _ in outcomes]

    def first_says(self, verdict: bool) -> bool:
        """Rank 0's verdict at the previous call. It travels while they train, so no rank waits."""
        if self.group is None:
            return verdict
        if self.settle():
            return True
        self._verdict.fill_(verdict)
        self._in_flight = dist.broadcast(self._verdict, 0, group=self.group, async_op=True)
        return False

    def settle(self) -> bool:
        """Takes the verdict that is on its way, if one is."""
        in_flight, self._in_flight = self._in_flight, None
        if in_flight is None:
            return False
        in_flight.wait()
        return bool(self._verdict)
