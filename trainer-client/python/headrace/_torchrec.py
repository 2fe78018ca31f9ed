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

from headrace._shared import Lists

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
    # Worked out later, on a GPU, `length_per_key` would make the host wait for the device.
    rows, shared = len(batch), batch.shared
    if shared is None:
        return KeyedJaggedTensor(
            keys=batch.keys,
            values=torch.from_numpy(batch.values),
            lengths=torch.from_numpy(batch.lengths),
            weights=_optional(batch.weights),
            stride=rows,
            length_per_key=batch.lengths.reshape(len(batch.keys), rows).sum(axis=1).tolist(),
        )

    # This form is kept even if no two rows are alike, because all ranks must send the same form.
    by_group = Lists(shared.values, shared.lengths, shared.weights).by_key(shared.keys)
    lists = Lists(batch.values, batch.lengths, batch.weights).by_key(batch.keys) | by_group
    keys, own = shared.all_keys, np.arange(rows)
    joined = Lists.join([lists[key] for key in keys])
    inverse = np.stack([shared.inverse if key in by_group else own for key in keys])
    return KeyedJaggedTensor(
        keys=keys,
        values=torch.from_numpy(joined.values),
        lengths=torch.from_numpy(joined.lengths),
        weights=_optional(joined.weights),
        stride_per_key_per_rank=[[len(lists[key].lengths)] for key in keys],
        length_per_key=[len(lists[key].values) for key in keys],
        inverse_indices=(keys, torch.from_numpy(inverse)),
    )
