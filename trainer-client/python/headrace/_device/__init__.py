"""Transforms on a device: the loader hands over pages, and a Triton kernel makes the batches.

| Module | Job |
|---|---|
| `decoder` | Decides what to copy and decode when, within the budget |
| `handover` | Reads a hand-over's tables on the host, for the sizes of its steps |
| `outputs` | The tensors of a few steps, and each batch's views of them |
| `launch`, `interpreter` | Start the kernel, on a GPU or on the CPU |
| `kernels` | The Triton source |

This file imports neither PyTorch nor Triton, so that it can say which is missing.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from headrace import _native
from headrace.errors import InvalidError

if TYPE_CHECKING:
    import torch

DEFAULT_BUDGET = 1 << 30


def check_device(device: torch.device | str | int) -> torch.device:
    """`device` with its index, if the kernel can run there."""
    _require("torch", "PyTorch", device)
    from headrace._transfer import find_device

    found = find_device(device)
    if found.type not in ("cuda", "cpu"):
        raise InvalidError(f'transforms run on "cuda", or slowly on "cpu", but not on "{device}"')
    _require("triton", "Triton", device)
    return found


def check_budget(device_memory: int | str | None, device: torch.device | None) -> int:
    """`device_memory` in bytes."""
    if device_memory is None:
        return DEFAULT_BUDGET
    if device is None:
        raise InvalidError('device_memory is the budget of a device; give device="cuda" too')
    if (budget := _native.parse_size(str(device_memory))) == 0:
        raise InvalidError("device_memory must be above 0, or None")
    return budget


def _require(module: str, name: str, device: object) -> None:
    try:
        import_module(module)
    except ImportError as error:
        raise InvalidError(
            f'device="{device}" needs {name}, which cannot be imported ({error}); '
            f"`pip install {module}`, or leave out `device` to transform on the CPU"
        ) from error
