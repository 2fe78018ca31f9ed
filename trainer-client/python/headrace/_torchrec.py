"""A batch as TorchRec's models and train pipelines take it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa
import torch
from torch import Tensor
from torchrec import KeyedJaggedTensor
from torchrec.datasets.utils import Batch as BaseBatch

from headrace._shared import Lists, count_up, library_of
from headrace._transfer import mark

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

    # Of a batch that was made on its device: the event after which its tensors may be read.
    _ready = cast(Any, None)

    def __len__(self) -> int:
        return len(self.positions)

    def __getstate__(self) -> dict[str, Any]:
        # An event cannot be pickled, and a view would bring all of its storage.
        if self._ready is not None:
            return dict(vars(self._with(lambda value: _each_tensor(value, torch.clone))))
        return dict(vars(self))

    @classmethod
    def of(cls, batch: Batch) -> TorchRecBatch:
        made = cls(
            dense_features=_tensor(batch.dense),
            sparse_features=_sparse_features(batch),
            labels=_tensor(batch.labels).squeeze(1),
            label_mask=_tensor(batch.label_mask).squeeze(1),
            sample_weights=_optional(batch.sample_weights),
            positions=_tensor(batch.positions),
            passthrough=batch.passthrough,
            cursor=batch.cursor,
        )
        if isinstance(batch.labels, Tensor) and made.labels.device.type in ("cuda", "cpu"):
            made._ready = mark(made.labels.device)
        return made

    def to(
        self,
        device: torch.device,
        non_blocking: bool = False,
        data_copy_stream: torch.Stream | None = None,
    ) -> TorchRecBatch:
        """With `data_copy_stream`, memory is taken on the current stream and filled on that one."""
        if data_copy_stream is not None and self._ready is None and self.labels.is_cpu:
            return self._copied_on(data_copy_stream, device, non_blocking)
        self._join_current_stream()
        moved = self._with(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))
        if self._ready is not None and moved.labels.device == self.labels.device:
            # A pipeline may free the storage of the ids early, which other steps or an echo still need.
            moved.sparse_features = _each_tensor(moved.sparse_features, torch.clone)
        if data_copy_stream is not None:
            data_copy_stream.wait_stream(torch.get_device_module(device).current_stream(device))
        return moved

    def pin_memory(self) -> TorchRecBatch:
        """A batch that is on a GPU has nothing to pin."""
        return self if self.labels.is_cuda else self._with(lambda tensor: tensor.pin_memory())

    def record_stream(self, stream: torch.Stream) -> None:
        if self.labels.is_cpu:
            return
        for name in _ON_DEVICE:
            if (value := getattr(self, name)) is not None:
                value.record_stream(stream)
        # TorchRec leaves these out.
        if inverse := self.sparse_features.inverse_indices_or_none():
            inverse[1].record_stream(stream)

    def _join_current_stream(self) -> None:
        """Makes the tensors safe to use, and to drop, on a stream other than the one that made them."""
        if self._ready is not None:
            device = self.labels.device
            stream = torch.get_device_module(device).current_stream(device)
            self._ready.wait(stream)
            self.record_stream(stream)

    def _copied_on(
        self, stream: torch.Stream, device: torch.device, non_blocking: bool
    ) -> TorchRecBatch:
        copies = []

        def make_room(tensor: Tensor) -> Tensor:
            copies.append((torch.empty_like(tensor, device=device), tensor))
            return copies[-1][0]

        moved = self._with(lambda value: _each_tensor(value, make_room))
        module = torch.get_device_module(device)
        # Work that is still queued on the current stream may be using that memory.
        stream.wait_stream(module.current_stream(device))
        with module.stream(stream):
            for room, tensor in copies:
                room.copy_(tensor, non_blocking=non_blocking)
        return moved

    def _with(self, change: Callable[[Any], Any]) -> TorchRecBatch:
        tensors = {name: getattr(self, name) for name in _ON_DEVICE}
        changed = {name: change(value) for name, value in tensors.items() if value is not None}
        return replace(self, **changed)


def _tensor(array: Any) -> Tensor:
    return array if isinstance(array, Tensor) else torch.from_numpy(array)


def _optional(array: Any) -> Tensor | None:
    return None if array is None else _tensor(array)


def _each_tensor(value: Tensor | KeyedJaggedTensor, change: Callable[[Tensor], Tensor]) -> Any:
    """The same value with its tensors changed, and with all that the host knows of it."""
    if isinstance(value, Tensor):
        return change(value)

    def changed(tensor: Tensor | None) -> Tensor | None:
        return None if tensor is None else change(tensor)

    inverse, is_shared = value.inverse_indices_or_none(), value.variable_stride_per_key()
    return KeyedJaggedTensor(
        keys=value.keys(),
        values=change(value.values()),
        lengths=changed(value.lengths_or_none()),
        offsets=changed(value.offsets_or_none()),
        weights=changed(value.weights_or_none()),
        stride=None if is_shared else value.stride(),
        stride_per_key_per_rank=value.stride_per_key_per_rank() if is_shared else None,
        length_per_key=value.length_per_key_or_none(),
        inverse_indices=inverse and (inverse[0], change(inverse[1])),
    )


def _sparse_features(batch: Batch) -> KeyedJaggedTensor:
    # Worked out later, on a GPU, `length_per_key` would make the host wait for the device.
    rows, shared = len(batch), batch.shared
    if shared is None:
        return KeyedJaggedTensor(
            keys=batch.keys,
            values=_tensor(batch.values),
            lengths=_tensor(batch.lengths),
            offsets=getattr(batch, "_offsets", None),
            weights=_optional(batch.weights),
            stride=rows,
            length_per_key=batch._count_ids()[0],
        )

    # This form is kept even if no two rows are alike, because all ranks must send the same form.
    lists, keys, own = batch._lists_by_key(), shared.all_keys, count_up(rows, shared.inverse)
    joined = Lists.join([lists[key] for key in keys])
    inverse = library_of(own).stack([shared.inverse if key in shared.keys else own for key in keys])
    return KeyedJaggedTensor(
        keys=keys,
        values=_tensor(joined.values),
        lengths=_tensor(joined.lengths),
        weights=_optional(joined.weights),
        stride_per_key_per_rank=[[len(lists[key].lengths)] for key in keys],
        length_per_key=[len(lists[key].values) for key in keys],
        inverse_indices=(keys, _tensor(inverse)),
    )
