"""Moves bytes to a device beside the trainer's own work, on a stream of their own.

PyTorch's caching host allocator is the ring of pinned buffers: it hands a block out again only
once the copies from it are done. On the CPU the same code runs, with streams that do nothing.
"""

from __future__ import annotations

from collections import deque
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from headrace.errors import InvalidError

# How many steps the host may queue before it waits for the device. Each holds a batch there.
MOST_STEPS_QUEUED = 8
# A buffer that is lent would hold the largest of this many latest batches.
_SIZES_KEPT = 16


def find_device(device: torch.device | str | int) -> torch.device:
    """`device`, with the index of the GPU that it means. One that is not there is refused."""
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InvalidError(f'{device!r} is not a device, such as "cuda" or "cuda:1"') from error
    if found.type != "cuda":
        return torch.device("cpu") if found.type == "cpu" else found
    if not torch.cuda.is_available():
        raise InvalidError(f'the device is "{device}", but PyTorch finds no GPU')
    if found.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    if found.index >= (count := torch.cuda.device_count()):
        raise InvalidError(f'the device is "{device}", but the last GPU is "cuda:{count - 1}"')
    return found


def mark(device: torch.device) -> Any:
    """An event that fires once all that is now queued on the current stream is done."""
    module = torch.get_device_module(device)
    event = module.Event()
    event.record(module.current_stream(device))
    return event


def deliver(device: torch.device, ready: Any, *tensors: Tensor) -> None:
    """Makes tensors from another stream safe to use, and to drop, on the current one."""
    stream = torch.get_device_module(device).current_stream(device)
    ready.wait(stream)
    for tensor in tensors:
        if tensor.is_cuda:
            tensor.record_stream(stream)


def tensor_of(buffer: npt.NDArray[np.uint8]) -> Tensor:
    """The tensor behind a lent buffer. PyTorch keeps track only of copies from that one."""
    base: Any = buffer.base
    return base if isinstance(base, Tensor) else torch.from_numpy(buffer)


class Transfer:
    """A stream to `device`, which is a GPU or the CPU."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._is_gpu = device.type == "cuda"
        self._module = torch.get_device_module(device)
        self._stream = self._module.Stream(device) if self._is_gpu else self._module.Stream()
        self._steps: deque[Any] = deque()
        self._sizes: deque[int] = deque(maxlen=_SIZES_KEPT)

    def host_buffer(self, size: int) -> Tensor:
        """`size` bytes, not cleared, that the device can read while the host goes on."""
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self._is_gpu)

    def buffer_to_lend(self, used: int) -> npt.NDArray[np.uint8]:
        """A buffer for the loader's threads, in place of one of which they filled `used` bytes."""
        self._sizes.append(used)
        # The allocator rounds up to a power of two in any case.
        return self.host_buffer(1 << (max(self._sizes) * 9 // 8).bit_length()).numpy()

    def on_stream(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self._module.stream(self._stream)
        return context

    def send(self, host: Tensor) -> Tensor:
        """Starts one copy. The host may drop its tensor at once, but must not change it."""
        with self.on_stream():
            return host.to(self.device, non_blocking=True, copy=True)

    def send_lent(self, buffer: npt.NDArray[np.uint8], size: int) -> Tensor:
        """The same for the first `size` bytes of a buffer from the loader, whether lent or its own."""
        return self.send(tensor_of(buffer)[:size])

    def mark(self) -> Any:
        """An event that fires once all that is now queued on this stream is done."""
        event = self._module.Event()
        event.record(self._stream)
        return event

    def mark_to_sleep_on(self, stream: Any) -> Any:
        """The same for another stream. A host that waits for this event sleeps, and does not spin."""
        event = self._module.Event(blocking=True) if self._is_gpu else self._module.Event()
        event.record(stream)
        return event

    def deliver(self, ready: Any, *tensors: Tensor) -> None:
        deliver(self.device, ready, *tensors)

    def keep_pace(self) -> None:
        """Call once a step, on the trainer's stream. Sleeps while the host is too far ahead.

        CUDA would let the host queue hundreds of steps, and then spin on a core that the loader needs.
        """
        self._steps.append(self.mark_to_sleep_on(self._module.current_stream(self.device)))
        if len(self._steps) > MOST_STEPS_QUEUED:
            self._steps.popleft().synchronize()
