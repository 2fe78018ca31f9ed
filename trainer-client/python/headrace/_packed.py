"""A batch whose arrays lie in one buffer, so that one transfer takes them to a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from headrace._shared import SharedLists

if TYPE_CHECKING:
    from headrace.batch import Batch


@dataclass(eq=False, slots=True)
class Packed:
    """The loader's threads filled the first `size` bytes of `buffer`."""

    buffer: npt.NDArray[np.uint8]
    size: int
    arrays: list[tuple[str, str, list[int], int]]
    """Each one's name, dtype, shape and offset."""
    length_per_key: list[int]
    shared_length_per_key: list[int]
    shared_names: tuple[list[str], list[str]] | None
    """The `keys` and `all_keys` of the shared lists."""

    def fill(self, batch: Batch) -> None:
        """Gives a new batch its NumPy arrays."""
        self.lay_out(batch, lambda dtype, shape, at: np.ndarray(shape, dtype, self.buffer, at))
        batch._packed = self

    def lay_out(self, batch: Batch, view: Callable[[str, list[int], int], Any]) -> None:
        """Sets the batch's arrays to what `view` makes of each one's dtype, shape and offset."""
        views = {name: view(dtype, shape, offset) for name, dtype, shape, offset in self.arrays}
        batch.dense, batch.labels = views["dense"], views["labels"]
        batch.values, batch.lengths = views["values"], views["lengths"]
        batch.label_mask, batch.weights = views["label_mask"], views.get("weights")
        batch.sample_weights, batch.shared = views.get("sample_weights"), None
        batch._length_per_key = self.length_per_key
        if self.shared_names:
            batch._shared_length_per_key = self.shared_length_per_key
            batch.shared = SharedLists(
                keys=self.shared_names[0],
                all_keys=self.shared_names[1],
                values=views["shared.values"],
                lengths=views["shared.lengths"],
                weights=views.get("shared.weights"),
                inverse=views["shared.inverse"],
            )
