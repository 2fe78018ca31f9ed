"""A loader's batches as PyTorch and TorchRec's train pipelines take them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from headrace._copier import Copier
from headrace._transfer import Transfer, find_device
from headrace.batch import Batch
from headrace.errors import InvalidError
from headrace.loader import Loader

if TYPE_CHECKING:
    from headrace._torchrec import TorchRecBatch


class Dataset(IterableDataset["TorchRecBatch"]):
    """An `IterableDataset` of TorchRec batches. Iterating again goes on where it left off.

    Args:
        loader: Where the batches come from.
        device: Where they go; by default, where the loader makes them. A loader that works on the
            CPU assembles them in pinned memory for a GPU, and each is copied ahead of time.
        echo: How many times a batch may be given again while the next is not ready.
    """

    # Tests add "cpu", to run the same code with no GPU.
    _COPIES_AHEAD_TO: tuple[str, ...] = ("cuda",)

    def __init__(
        self, loader: Loader, *, device: torch.device | str | None = None, echo: int = 0
    ) -> None:
        if not isinstance(loader, Loader):
            raise InvalidError("a Dataset takes a Loader: Dataset(headrace.Loader(source, job))")
        if not isinstance(echo, int) or echo < 0:
            raise InvalidError(f"echo must be a whole number, 0 or more, not {echo!r}")
        if echo and loader.world_size > 1:
            raise InvalidError(
                f"echo is for one rank, and there are {loader.world_size}: each would echo at its "
                "own times, and they would fall out of step"
            )
        self.loader = loader
        self._device = _choose_device(loader, device)
        self._copier: Copier | None = None
        if loader.device is None and self._device.type in self._COPIES_AHEAD_TO:
            self._copier = Copier(loader, self._device)
        self._echo = echo
        self._echoes_left = 0
        self._newest: Batch | None = None
        self._pipeline: Any = None
        self._in_pipeline: deque[TorchRecBatch] = deque()

    def __iter__(self) -> Iterator[TorchRecBatch]:
        if get_worker_info() is not None:
            raise InvalidError(
                "every DataLoader worker would give the same rows. A Dataset already works in the "
                "background: iterate over it directly, or use num_workers=0 and batch_size=None"
            )
        self._refuse_to_pass_over_prefetched()
        return self._batches(self._for_trainer)

    def through(self, pipeline: Any) -> Iterator[tuple[TorchRecBatch, Any]]:
        """Runs a TorchRec train pipeline, and yields each batch with the model's output for it.

        The pipeline reads ahead, but the batch yielded is the one that was just trained on, so its
        cursor is the one to save. It is on the host, unless the loader has a `device`.
        """
        if pipeline is not self._pipeline:
            self._refuse_to_pass_over_prefetched()
            self._pipeline = pipeline
        batches = self._batches(self._for_pipeline)
        transfer = Transfer(self._device) if self._copier or self.loader.device else None
        while True:
            try:
                output = pipeline.progress(batches)
            except StopIteration:
                break
            trained = self._in_pipeline.popleft()
            if transfer:
                # A pipeline may have taken the batch on a stream other than the trainer's.
                trained._join_current_stream()
                transfer.keep_pace()
            yield trained, output
        if not self._in_pipeline:
            pipeline.reset()  # or TrainPipelineBase would not go on after a quiet spell

    def _batches(self, take: Callable[[], TorchRecBatch]) -> Iterator[TorchRecBatch]:
        """Not a generator, which a timeout or Ctrl-C would finish as if the rows had ended."""
        iter(self.loader)  # refuses one that is closed
        return iter(take, None)

    def _next(self) -> tuple[Batch, bool]:
        """A batch as the loader gives it, and whether it is an echo."""
        if self._copier:
            self._copier.send_ahead()
        # After a resume, the newest batch's cursor would be a wrong one to hand out.
        if self._newest and self._echoes_left and self._newest.cursor == self.loader.state_dict():
            batch = self.loader.poll()
            if batch is None:
                self._echoes_left -= 1
                return self._newest, True
        else:
            batch = next(self.loader)
        if self._copier:
            self._copier.replace_buffer_of(batch)
        if self._echo:
            self._newest, self._echoes_left = batch, self._echo
        return batch, False

    def _for_trainer(self) -> TorchRecBatch:
        batch, echoed = self._next()
        if self._copier:
            return _to_torchrec(self._copier.on_device(batch), echoed)
        made = _to_torchrec(batch, echoed)
        is_there = self._device.type == "cpu" or self.loader.device is not None
        return made if is_there else made.to(self._device)

    def _for_pipeline(self) -> TorchRecBatch:
        """A pipeline moves a batch itself, unless it is on the device already."""
        batch, echoed = self._next()
        if self._copier:
            given = _to_torchrec(self._copier.on_device(batch), echoed)
            kept = _to_torchrec(self._copier.on_host(batch), echoed)
        else:
            given = kept = _to_torchrec(batch, echoed)
        self._in_pipeline.append(kept)
        return given

    def _refuse_to_pass_over_prefetched(self) -> None:
        if self._in_pipeline:
            raise InvalidError(
                f"a pipeline still holds {len(self._in_pipeline)} of this Dataset's batches, which "
                "would be skipped; go on with through() and that pipeline"
            )


def _choose_device(loader: Loader, asked: torch.device | str | None) -> torch.device:
    if asked is None:
        return loader.device or torch.device("cpu")
    device = find_device(asked)
    if loader.device not in (None, device):
        raise InvalidError(
            f'the Loader makes its batches on "{loader.device}", not on "{asked}"; leave out the '
            "Dataset's device, or give the Loader the same one"
        )
    return device


def _to_torchrec(batch: Batch, echoed: bool) -> TorchRecBatch:
    made = batch.to_torchrec()
    made.echoed = echoed
    return made
