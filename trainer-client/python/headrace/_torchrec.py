"""A batch as TorchRec's models and train pipelines take it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from torchrec import KeyedJaggedTensor
from torchrec.datasets.utils import Batch as BaseBatch

from headrace._shared import join_ids

if TYPE_CHECKING:
    from headrace.batch import Batch

_ON_DEVICE = ("dense_features", "sparse_features", "labels", "label_mask", "sample_weights")


@dataclass
class TorchRecBatch(BaseBatch):  # type: ignore[misc, unused-ignore]
    """`labels` and `label_mask` are [B] for a job with one label, as TorchRec's losses expect."""

    label_mask: torch.Tensor
    sample_weights: torch.Tensor | None
    positions: torch.Tensor
    passthrough: pa.RecordBatch
    cursor: dict[str, Any]
    echoed: bool = False
    """Whether these rows were given before. Leave such a batch out of any metric."""

    def __len__(self) -> int:
        return len(self.positions)

    @classmethod
    def of(cls, batch: Batch) -> TorchRecBatch:
        return cls(
            dense_features=torch.from_numpy(batch.dense),
            sparse_features=_sparse_features(batch),
            labels=torch.from_numpy(batch.labels).squeeze(1),
            label_mask=torch.from_numpy(batch.label_mask).squeeze(1),
            sample_weights=_optional(batch.sample_weights),
            positions=torch.from_numpy(batch.positions),
            passthrough=batch.passthrough,
            cursor=batch.cursor,
        )

    def to(self, device: torch.device, non_blocking: bool = False) -> TorchRecBatch:
        return self._with(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))

    def pin_memory(self) -> TorchRecBatch:
        return self._with(lambda tensor: tensor.pin_memory())

    def record_stream(self, stream: torch.Stream) -> None:
        self._with(lambda tensor: tensor.record_stream(stream))
        # TorchRec leaves these out.
        if inverse := self.sparse_features.inverse_indices_or_none():
            inverse[1].record_stream(stream)

    def _with(self, change: Callable[[Any], Any]) -> TorchRecBatch:
        tensors = {name: getattr(self, name) for name in _ON_DEVICE}
        changed = {name: change(value) for name, value in tensors.items() if value is not None}
        return replace(self, **changed)


def _optional(array: Any) -> torch.Tensor | None:
    return None if array is None else torch.from_numpy(array)


def _sparse_features(batch: Batch) -> KeyedJaggedTensor:
    rows, shared = len(batch), batch.shared
    # Worked out later, on a GPU, these would make the host wait for the device.
    length_per_key = batch.lengths.reshape(len(batch.keys), rows).sum(axis=1).tolist()
    if shared is None:
        return KeyedJaggedTensor(
            keys=batch.keys,
            values=torch.from_numpy(batch.values),
            lengths=torch.from_numpy(batch.lengths),
            weights=_optional(batch.weights),
            stride=rows,
            length_per_key=length_per_key,
        )

    # This form is kept even if no two rows are alike, because all ranks must send the same form.
    keys, groups = batch.keys + shared.keys, shared.groups
    length_per_key += shared.lengths.reshape(len(shared.keys), groups).sum(axis=1).tolist()
    values, lengths, weights = join_ids(batch, shared)
    inverse = np.empty((len(keys), rows), np.int64)
    inverse[: len(batch.keys)] = np.arange(rows)
    inverse[len(batch.keys) :] = shared.inverse
    return KeyedJaggedTensor(
        keys=keys,
        values=torch.from_numpy(values),
        lengths=torch.from_numpy(lengths),
        weights=_optional(weights),
        stride_per_key_per_rank=[[rows]] * len(batch.keys) + [[groups]] * len(shared.keys),
        length_per_key=length_per_key,
        inverse_indices=(keys, torch.from_numpy(inverse)),
    )
