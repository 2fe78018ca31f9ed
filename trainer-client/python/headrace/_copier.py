"""Copies finished batches to a device: each in one transfer, begun before the trainer asks for it.

The loader's threads assemble batches in pinned buffers that are lent from here. The trainer's
thread only starts the copies, so it never wakes PyTorch's thread pool. Looking ahead takes nothing
from the loader, whose cursor and reports follow the batches that the trainer was given.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from headrace._transfer import Transfer, tensor_of

if TYPE_CHECKING:
    from headrace._packed import Packed
    from headrace.batch import Batch
    from headrace.loader import Loader

# The batch that is about to be taken, and two more.
BATCHES_SENT_AHEAD = 3


class _Sent(NamedTuple):
    host: npt.NDArray[np.uint8]
    device: Tensor
    ready: Any


class Copier:
    def __init__(self, loader: Loader, device: torch.device) -> None:
        self._native, self._transfer = loader._native, Transfer(device)
        # By the id of the host's buffer, which no other can take while it is kept here.
        self._sent: dict[int, _Sent] = {}
        self._native.start_packing()

    def send_ahead(self) -> None:
        """Call before each step. Starts the next copies, and forgets any that a resume has dropped."""
        self._transfer.keep_pace()
        self._sent = {
            id(buffer): self._sent.get(id(buffer)) or self._send(buffer, size)
            for buffer, size in self._native.upcoming(BATCHES_SENT_AHEAD)
        }

    def replace_buffer_of(self, batch: Batch) -> None:
        """Call once for each batch that is taken from the loader."""
        if packed := _packed(batch):
            self._native.lend(self._transfer.buffer_to_lend(packed.size))

    def on_device(self, batch: Batch) -> Batch:
        """The same batch as tensors, which are safe to use on the current stream."""
        if not (packed := _packed(batch)):
            return self._send_each_array(batch)
        sent = self._sent.pop(id(packed.buffer), None) or self._send(packed.buffer, packed.size)
        self._transfer.deliver(sent.ready, sent.device)
        # Copies within the device cost little, and then a tensor that is kept keeps no other.
        return _laid_out(batch, packed, lambda *place: _view(sent.device, *place).clone())

    def on_host(self, batch: Batch) -> Batch:
        """The same batch, such that PyTorch knows of any copy from its pinned memory."""
        if not (packed := _packed(batch)):
            return batch
        viewed = _laid_out(batch, packed, partial(_view, tensor_of(packed.buffer)))
        # Trainers keep these for their metrics, and a view would keep the whole pinned buffer.
        for name in ("labels", "label_mask", "sample_weights"):
            if (array := getattr(batch, name)) is not None:
                setattr(viewed, name, torch.from_numpy(array.copy()))
        return viewed

    def _send(self, buffer: npt.NDArray[np.uint8], size: int) -> _Sent:
        return _Sent(buffer, self._transfer.send_lent(buffer, size), self._transfer.mark())

    def _send_each_array(self, batch: Batch) -> Batch:
        """For a batch that was assembled before this Copier was made, or that a replay expanded."""

        def send(holder: Any, *names: str) -> dict[str, Any]:
            arrays = {name: a for name in names if (a := getattr(holder, name)) is not None}
            tensors = {name: self._transfer.send(torch.from_numpy(a)) for name, a in arrays.items()}
            self._transfer.deliver(self._transfer.mark(), *tensors.values())
            return tensors

        lists = ("values", "lengths", "weights")
        shared = batch.shared and replace(batch.shared, **send(batch.shared, "inverse", *lists))
        others = send(batch, "dense", "labels", "label_mask", "sample_weights", *lists)
        moved = replace(batch, shared=shared, **others)
        moved._length_per_key, moved._shared_length_per_key = batch._count_ids()
        return moved


def _packed(batch: Batch) -> Packed | None:
    return getattr(batch, "_packed", None)


def _view(buffer: Tensor, name: str, shape: list[int], offset: int) -> Tensor:
    dtype: torch.dtype = getattr(torch, name)
    return buffer[offset : offset + prod(shape) * dtype.itemsize].view(dtype).view(shape)


def _laid_out(batch: Batch, packed: Packed, make: Callable[[str, list[int], int], Tensor]) -> Batch:
    tensors = replace(batch)
    packed.lay_out(tensors, make)
    return tensors
