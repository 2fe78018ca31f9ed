"""Turns a loader's hand-overs into batches on a device, ahead of the trainer and within a budget.

The trainer's thread only queues work: a copy for each hand-over and a launch for each run of steps,
on a stream of their own. Looking ahead takes nothing from the loader, whose cursor and reports
follow the batches that the trainer was given.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from headrace._device.handover import Run, Tables
from headrace._device.launch import Kernel
from headrace._device.outputs import Outputs, set_arrays, set_shared_lists
from headrace._device.records import Step
from headrace._transfer import Transfer
from headrace.batch import Batch
from headrace.errors import HeadraceError

if TYPE_CHECKING:
    from headrace import _native

# The run that the trainer is in, and the next.
RUNS_HELD = 2


class _Handover:
    """A hand-over's bytes on the host and, once they are sent, on the device."""

    def __init__(self, native: _native.Handover) -> None:
        self.serial, self.nbytes = native.serial, native.nbytes
        self.host: npt.NDArray[np.uint8] = native.array
        self.tables = Tables(self.host)
        self.sent: Tensor | None = None


class _Decoded(NamedTuple):
    """A run whose launch is queued."""

    handover: _Handover
    sent: Tensor
    run: Run
    outputs: Outputs
    views: list[tuple[Any, ...]]
    ready: Any
    # The trainer's streams that wait for `ready`.
    streams: list[Any]

    @property
    def end(self) -> int:
        return self.run.first_step + self.run.steps

    def has(self, serial: int, index: int) -> bool:
        return serial == self.handover.serial and self.run.first_step <= index < self.end


class _Dropped(NamedTuple):
    """A run that the host is done with. Its memory is in use until the device gets as far."""

    serial: int
    page_bytes: int
    tensor_bytes: int
    passed: list[Any]


class Decoder:
    def __init__(self, native: _native.Loader, device: torch.device, budget: int) -> None:
        self._native, self._device, self._budget = native, device, budget
        self._transfer = Transfer(device)
        self._current_stream = torch.get_device_module(device).current_stream
        self._decoded: deque[_Decoded] = deque()
        self._dropped: deque[_Dropped] = deque()
        # The newest hand-over for whose buffer the loader was lent another.
        self._last_replaced = -1
        program = native.program()
        try:
            with self._transfer.on_stream():
                self._kernel = Kernel(device, program)
                self._kernel.compile()
        except torch.OutOfMemoryError as error:
            raise self._out_of_memory("the job's operators and vocabularies") from error
        except Exception as error:
            raise HeadraceError(
                f'Triton cannot run Headrace\'s kernel on "{device}": {error}'
            ) from error

    def fill(self, batch: Batch) -> None:
        """Gives a batch its tensors, safe to use on the current stream. It may be tried again."""
        if hasattr(batch, "_length_per_key"):
            return
        native, index = batch._step.handover, batch._step.index
        decoded = self._run_with(native, index)
        if (stream := self._current_stream(self._device)) not in decoded.streams:
            self._transfer.deliver(decoded.ready, decoded.sent, *decoded.outputs)
            decoded.streams.append(stream)

        tables = decoded.handover.tables
        set_arrays(batch, decoded.views[index - decoded.run.first_step])
        batch.shared = None
        if (step := tables.steps[index])[Step.shared_inverse_at] >= 0:
            host, id_bytes = decoded.handover.host, tables.layout.id_bytes
            set_shared_lists(batch, step, id_bytes, host, decoded.sent)

        if len(self._decoded) < RUNS_HELD:
            self._decode_ahead(decoded)
        self._transfer.keep_pace()
        batch._length_per_key = tables.key_ids[index]
        # A batch that is kept must not keep a pinned buffer with it.
        batch._step.drop_handover()

    def close(self) -> None:
        # Not cleared in place, since another thread may be in the midst of `fill`.
        self._decoded, self._dropped = deque(), deque()

    def held_bytes(self, *more: tuple[_Handover, Run]) -> int:
        """What is on the device, or would be with `more` runs. Another thread may call it."""
        runs = [*((each.handover, each.run) for each in tuple(self._decoded)), *more]
        dropped = tuple(self._dropped)
        pages = {each.serial: each.page_bytes for each in dropped}
        pages |= {handover.serial: handover.nbytes for handover, _ in runs}
        tensors = sum(run.nbytes for _, run in runs) + sum(each.tensor_bytes for each in dropped)
        return self._kernel.nbytes + sum(pages.values()) + tensors

    def _run_with(self, native: _native.Handover, index: int) -> _Decoded:
        """Drops the runs before this step's, and decodes that one if it was not decoded ahead."""
        held, serial, handover = self._decoded, native.serial, None
        while held:
            if held[0].has(serial, index):
                return held[0]
            if held[0].handover.serial == serial:
                handover = held[0].handover
            self._drop(held.popleft())
        handover = handover or _Handover(native)
        run = self._plan(handover, index)
        if (needed := self._kernel.nbytes + handover.nbytes + run.nbytes) > self._budget:
            raise HeadraceError(
                f"this step needs {needed:,} bytes on the device, and device_memory is "
                f"{self._budget:,}: {run.nbytes:,} for its tensors, {handover.nbytes:,} for its "
                f"pages and {self._kernel.nbytes:,} for the job's operators and vocabularies. "
                "Raise device_memory, or lower batch_size"
            )
        self._make_room(handover, run, wait=True)
        try:
            return self._decode(handover, run)
        except torch.OutOfMemoryError as error:
            raise self._out_of_memory(f"{needed:,} bytes of batches and pages") from error

    def _drop(self, decoded: _Decoded) -> None:
        handover = decoded.handover
        passed = [self._transfer.mark_to_sleep_on(stream) for stream in decoded.streams]
        self._dropped.append(_Dropped(handover.serial, handover.nbytes, decoded.run.nbytes, passed))

    def _make_room(self, handover: _Handover, run: Run, *, wait: bool) -> bool:
        """Whether `run` fits, after the dropped runs that the device has passed or is waited for."""
        dropped = self._dropped
        while dropped and all(event.query() for event in dropped[0].passed):
            dropped.popleft()
        while self.held_bytes((handover, run)) > self._budget:
            if not (wait and dropped):
                return False
            for event in dropped[0].passed:
                event.synchronize()
            dropped.popleft()
        return True

    def _decode_ahead(self, newest: _Decoded) -> None:
        """Starts the run after the newest, if the loader has made it and there is room."""
        handover, first = newest.handover, newest.end
        if first == len(handover.tables.steps):
            later = (it for it in self._native.upcoming_handovers() if it.serial > handover.serial)
            if (native := next(later, None)) is None:
                return
            handover, first = _Handover(native), 0
        run = self._plan(handover, first)
        if self._make_room(handover, run, wait=False):
            # If there is still no room when the trainer gets there, it is told then.
            with suppress(torch.OutOfMemoryError):
                self._decode(handover, run)

    def _plan(self, handover: _Handover, first: int) -> Run:
        """A run takes only its share of the budget, which leaves room to decode the next."""
        share = (self._budget - self._kernel.nbytes) // RUNS_HELD
        return handover.tables.run_from(first, share - handover.nbytes)

    # Steps that are made during an evaluation may be trained on, which inference tensors cannot.
    @torch.inference_mode(False)
    def _decode(self, handover: _Handover, run: Run) -> _Decoded:
        if handover.sent is None:
            handover.sent = self._transfer.send_lent(handover.host, handover.nbytes)
        if handover.serial > self._last_replaced:
            self._last_replaced = handover.serial
            self._native.lend(self._transfer.buffer_to_lend(handover.nbytes))
        with self._transfer.on_stream():
            outputs = self._kernel.decode(handover.sent, run)
        views, ready = outputs.by_step(run), self._transfer.mark()
        decoded = _Decoded(handover, handover.sent, run, outputs, views, ready, [])
        self._decoded.append(decoded)
        return decoded

    def _out_of_memory(self, wanted: str) -> HeadraceError:
        return HeadraceError(
            f'"{self._device}" has no room for {wanted}. Free some of its memory, or lower '
            f"device_memory from {self._budget:,} so that fewer steps are decoded at a time"
        )
