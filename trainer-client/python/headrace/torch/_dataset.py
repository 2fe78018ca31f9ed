"""A loader's batches as PyTorch and TorchRec's train pipelines take them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from headrace.batch import Batch
from headrace.errors import InvalidError
from headrace.loader import Loader

if TYPE_CHECKING:
    from headrace._torchrec import TorchRecBatch


class Dataset(IterableDataset["TorchRecBatch"]):
    """An `IterableDataset` of TorchRec batches. Iterating again goes on where it left off.

    Args:
        loader: Where the batches come from.
        device: Where they go. For a GPU they are pinned, and copied on a stream of their own.
        echo: How many times a batch may be given again while the next is not ready.
    """

    def __init__(
        self, loader: Loader, *, device: torch.device | str = "cpu", echo: int = 0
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
        self._device = torch.device(device)
        self._copy_stream: torch.cuda.Stream | None = None
        if self._device.type == "cuda":
            if not torch.cuda.is_available():
                raise InvalidError(f'the device is "{device}", but PyTorch finds no GPU; use "cpu"')
            self._copy_stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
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
        return self._batches(self._to_device)

    def through(self, pipeline: Any) -> Iterator[tuple[TorchRecBatch, Any]]:
        """Runs a TorchRec train pipeline, and yields each batch with the model's output for it.

        The pipeline reads ahead, but the batch yielded is the one that was just trained on, so its
        cursor is the one to save.
        """
        if pipeline is not self._pipeline:
            self._refuse_to_pass_over_prefetched()
            self._pipeline = pipeline
        batches = self._batches(self._to_pipeline)
        while True:
            try:
                output = pipeline.progress(batches)
            except StopIteration:
                break
            yield self._in_pipeline.popleft(), output
        if not self._in_pipeline:
            pipeline.reset()  # or TrainPipelineBase would not go on after a quiet spell

    def _batches(
        self, deliver: Callable[[TorchRecBatch], TorchRecBatch]
    ) -> Iterator[TorchRecBatch]:
        """Not a generator, which a timeout or Ctrl-C would finish as if the rows had ended."""
        iter(self.loader)  # refuses one that is closed
        return iter(lambda: deliver(self._next()), None)

    def _next(self) -> TorchRecBatch:
        # After a resume, the newest batch's cursor would be a wrong one to hand out.
        if self._newest and self._echoes_left and self._newest.cursor == self.loader.state_dict():
            batch = self.loader.poll()
            if batch is None:
                self._echoes_left -= 1
                echo = self._newest.to_torchrec()
                echo.echoed = True
                return echo
        else:
            batch = next(self.loader)
        if self._echo:
            self._newest, self._echoes_left = batch, self._echo
        return batch.to_torchrec()

    def _to_pipeline(self, batch: TorchRecBatch) -> TorchRecBatch:
        """A pipeline makes the copy itself, and can overlap it only from pinned memory."""
        self._in_pipeline.append(batch if self._copy_stream is None else batch.pin_memory())
        return self._in_pipeline[-1]

    def _to_device(self, batch: TorchRecBatch) -> TorchRecBatch:
        """The copy runs beside whatever kernels the previous step still has queued."""
        if self._copy_stream is None:
            return batch if self._device.type == "cpu" else batch.to(self._device)
        with torch.cuda.stream(self._copy_stream):
            batch = batch.pin_memory().to(self._device, non_blocking=True)
        training_stream = torch.cuda.current_stream(self._device)
        training_stream.wait_stream(self._copy_stream)
        batch.record_stream(training_stream)
        return batch

    def _refuse_to_pass_over_prefetched(self) -> None:
        if self._in_pipeline:
            raise InvalidError(
                f"a pipeline still holds {len(self._in_pipeline)} of this Dataset's batches, which "
                "would be skipped; go on with through() and that pipeline"
            )
