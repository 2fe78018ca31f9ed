"""One batch of fixed shapes and addresses, which a CUDA graph can read step after step.

Each key has room for a fixed number of ids. Those that a batch leaves unused are zeros, and belong
to spare bags after the rows' own. There are many of these, since one long bag is summed serially.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil, isfinite
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from headrace.errors import InvalidError

if TYPE_CHECKING:
    from torchrec import KeyedJaggedTensor

    from headrace._torchrec import TorchRecBatch

_ROWS_A_SPARE_BAG = 8
_BY_ROW = ("dense_features", "labels", "label_mask", "sample_weights")


class StaticBatch:
    """`load` copies a batch into the same tensors each time, without waiting for the device.

    A short batch is padded with empty rows, whose `label_mask` is false. Each key has more bags than
    there are rows, so pass its pooled embeddings through `per_row`.

    Args:
        example: A batch of the job, on the device. It is loaded.
        rows: The job's `batch_size`.
        ids_per_row: The most ids that a batch has for each of its rows on average: for every key,
            or for some by name, in which case the others have 1.
    """

    dense_features: Tensor
    labels: Tensor
    label_mask: Tensor
    sample_weights: Tensor | None

    def __init__(
        self, example: TorchRecBatch, rows: int, ids_per_row: float | Mapping[str, float] = 1
    ) -> None:
        if not isinstance(rows, int) or rows < 1:
            raise InvalidError(f"rows must be a whole number above 0, not {rows!r}")
        features = example.sparse_features
        self.rows = rows
        self._keys: list[str] = features.keys()
        self._room = _room_for_ids(self._keys, rows, ids_per_row)
        for name in _BY_ROW:
            like = getattr(example, name)
            setattr(self, name, None if like is None else like.new_zeros(rows, *like.shape[1:]))

        spare_bags, keys = ceil(rows / _ROWS_A_SPARE_BAG), len(self._keys)
        self._bags = rows + spare_bags
        values, lengths = features.values(), features.lengths()
        self._values = _Padded(values, self._room)
        weights = features.weights_or_none()
        self._weights = None if weights is None else _Padded(weights, self._room)
        self._lengths = _Padded(lengths, [self._bags] * keys)
        self._offsets = lengths.new_zeros(keys * self._bags + 1)
        # With `room - used` ids to spare, bag n gets `(room - used + n) // spare_bags` of them.
        shares = torch.tensor(self._room, dtype=torch.int64)[:, None] + torch.arange(spare_bags)
        self._shares = shares.to(lengths.device)
        inverse = features.inverse_indices_or_none()
        self._inverse = None if inverse is None else inverse[1].new_zeros(keys, rows)
        self.load(example)

    @property
    def sparse_features(self) -> KeyedJaggedTensor:
        """A new one each time, on the same memory: an old one would remember another batch's offsets."""
        from torchrec import KeyedJaggedTensor

        return KeyedJaggedTensor(
            keys=self._keys,
            values=self._values.tensor,
            weights=self._weights.tensor if self._weights else None,
            lengths=self._lengths.tensor,
            offsets=self._offsets,
            stride=self._bags,
            length_per_key=list(self._room),
        )

    def per_row(self, key: str, pooled: Tensor) -> Tensor:
        """Each row's embedding, from those of all of the key's bags. A shared key's are repeated."""
        if self._inverse is None:
            return pooled[: self.rows]
        return pooled.index_select(0, self._inverse[self._keys.index(key)])

    def load(self, batch: TorchRecBatch) -> None:
        """Queues the copies on the current stream. A batch that does not fit changes nothing."""
        features, rows = batch.sparse_features, len(batch)
        counts = features.length_per_key()
        self._check_fit(rows, features.keys(), counts)
        for name in _BY_ROW:
            if (tensor := getattr(self, name)) is not None:
                tensor[:rows].copy_(getattr(batch, name))
                if rows < self.rows:
                    tensor[rows:].zero_()
        if not self._keys:
            return
        self._values.load(features.values(), counts)
        if self._weights:
            self._weights.load(features.weights(), counts)
        self._lengths.load(features.lengths(), features.stride_per_key())
        lengths = self._lengths.tensor.view(len(self._keys), self._bags)
        unused = self._shares - lengths.sum(dim=1, keepdim=True)
        lengths[:, self.rows :] = unused // (self._bags - self.rows)
        torch.cumsum(self._lengths.tensor, dim=0, dtype=lengths.dtype, out=self._offsets[1:])
        if self._inverse is not None:
            self._inverse[:, :rows] = features.inverse_indices()[1]
            if rows < self.rows:
                self._inverse[:, rows:] = self.rows - 1  # an empty bag, as no group reaches it

    def _check_fit(self, rows: int, keys: list[str], counts: list[int]) -> None:
        if keys != self._keys:
            raise InvalidError(f"this batch has the keys {keys}, but the example had {self._keys}")
        if rows > self.rows:
            raise InvalidError(f"this batch has {rows} rows, but there is room for {self.rows}")
        for key, count, room in zip(keys, counts, self._room, strict=True):
            if count > room:
                raise InvalidError(
                    f"this batch has {count} ids of `{key}`, but there is room for {room}; raise its "
                    f"ids_per_row to {ceil(count / self.rows)} or more, or cut its lists with `last`"
                )


class _Padded:
    """Pieces end to end, each followed by zeros up to a fixed size."""

    def __init__(self, like: Tensor, sizes: Sequence[int]) -> None:
        self.tensor, self._zeros = like.new_zeros(sum(sizes)), like.new_zeros(sum(sizes))
        self._sizes = sizes

    def load(self, pieces: Tensor, sizes: list[int]) -> None:
        gaps = [room - size for room, size in zip(self._sizes, sizes, strict=True)]
        zeros = self._zeros[: sum(gaps)].split_with_sizes(gaps)
        pairs = zip(pieces.split_with_sizes(sizes), zeros, strict=True)
        torch.cat([piece for pair in pairs for piece in pair], out=self.tensor)


def _room_for_ids(keys: list[str], rows: int, given: float | Mapping[str, float]) -> list[int]:
    by_key = given if isinstance(given, Mapping) else dict.fromkeys(keys, given)
    if unknown := sorted(set(by_key) - set(keys)):
        raise InvalidError(f"ids_per_row names {unknown}, but the job's keys are {keys}")
    for ids in by_key.values():
        if not (isinstance(ids, int | float) and isfinite(ids) and ids > 0):
            raise InvalidError(f"ids_per_row must be a number above 0, not {ids!r}")
    room = [ceil(rows * by_key.get(key, 1)) for key in keys]
    if sum(room) >= 2**31:
        raise InvalidError(f"room for {sum(room)} ids is more than 32-bit offsets can reach")
    return room
