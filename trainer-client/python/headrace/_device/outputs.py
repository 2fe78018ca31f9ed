"""The tensors of a run of steps. Nothing here launches a kernel: it only allocates and takes views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from headrace._device.handover import Run
from headrace._device.records import Step
from headrace._shared import SharedLists, count_ids
from headrace.batch import Batch


class Outputs(NamedTuple):
    """In the order of the kernel's arguments. What a job lacks is empty."""

    labels: Tensor
    label_mask: Tensor
    dense: Tensor
    sample_weights: Tensor
    lengths: Tensor
    offsets: Tensor
    values: Tensor
    """As int32 whatever the ids' type, so that one compiled kernel writes either."""
    weights: Tensor

    @classmethod
    def empty(cls, run: Run, device: torch.device) -> Outputs:
        def empty(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.empty(shape, dtype=dtype, device=device)

        layout, rows = run.layout, run.rows
        return cls(
            labels=empty(torch.float32, rows, layout.labels),
            label_mask=empty(torch.bool, rows, layout.labels),
            dense=empty(torch.float32, rows, layout.dense_columns),
            sample_weights=empty(torch.float32, rows * layout.is_sampled),
            lengths=empty(torch.int32, rows * layout.keys),
            offsets=empty(torch.int32, rows * layout.keys + run.steps),
            values=empty(torch.int32, run.ids * layout.id_bytes // 4),
            weights=empty(torch.float32, run.ids * layout.is_weighted),
        )

    def by_step(self, run: Run) -> list[tuple[Any, ...]]:
        """Each step's views, for `set_arrays`."""

        def split(tensor: Tensor, sizes: list[int], is_there: int = 1) -> Sequence[Tensor | None]:
            # The safe form would have autograd take an edit of one batch for an edit of them all.
            return tensor.unsafe_split_with_sizes(sizes) if is_there else [None] * run.steps

        layout, rows, ids = run.layout, run.step_rows, run.step_ids
        lists = [count * layout.keys for count in rows]
        views = [
            split(self.labels, rows),
            split(self.label_mask, rows),
            split(self.dense, rows),
            split(self.sample_weights, rows, layout.is_sampled),
            split(self.lengths, lists),
            # With no keys, no program writes a step's one offset.
            split(self.offsets, [count + 1 for count in lists], layout.keys),
            split(self.values.view(id_type(layout.id_bytes)), ids),
            split(self.weights, ids, layout.is_weighted),
        ]
        return list(zip(*views, strict=True))


def set_arrays(batch: Batch, views: tuple[Any, ...]) -> None:
    (
        batch.labels,
        batch.label_mask,
        batch.dense,
        batch.sample_weights,
        batch.lengths,
        batch._offsets,
        batch.values,
        batch.weights,
    ) = views


def id_type(id_bytes: int) -> torch.dtype:
    return torch.int64 if id_bytes == 8 else torch.int32


def set_shared_lists(
    batch: Batch,
    step: list[int],
    id_bytes: int,
    host: npt.NDArray[np.uint8],
    device: Tensor,
) -> None:
    """They come finished, so they are views of the hand-over, which is `host` and `device`."""

    def view(field: int, count: int, dtype: torch.dtype) -> Any:
        at = step[field]
        return None if at < 0 else device[at : at + count * dtype.itemsize].view(dtype)

    keys, all_keys = batch._step.shared_keys(), batch._step.all_keys()
    ids, lists = step[Step.shared_ids], step[Step.shared_groups] * len(keys)
    batch.shared = SharedLists(
        keys=keys,
        values=view(Step.shared_values_at, ids, id_type(id_bytes)),
        lengths=view(Step.shared_lengths_at, lists, torch.int32),
        weights=view(Step.shared_weights_at, ids, torch.float32),
        inverse=view(Step.shared_inverse_at, step[Step.rows], torch.int64),
        all_keys=all_keys,
    )
    lengths = np.frombuffer(host.data, np.int32, lists, step[Step.shared_lengths_at])
    batch._shared_length_per_key = count_ids(lengths, len(keys))
