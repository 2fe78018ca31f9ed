"""The parts of a tensor that this rank holds, and how saved pieces are copied into them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from headrace._checkpoints.contents import Spec


class Shard(NamedTuple):
    """Memory of the live tensor, and where it lies in the whole."""

    tensor: Tensor
    offsets: tuple[int, ...]


class Block(NamedTuple):
    """A piece that has been read. With `rows`, it is those rows, which count from `offsets[0]`."""

    name: str
    offsets: tuple[int, ...]
    values: Tensor
    rows: Tensor | None = None


def spec_of(tensor: Any) -> Spec:
    if hasattr(tensor, "sharding_spec"):  # a `ShardedTensor`, which warns if it is asked directly
        dtype, shape = tensor.metadata().tensor_properties.dtype, tensor.metadata().size
    else:
        dtype, shape = tensor.dtype, tensor.shape
    return Spec(str(dtype).removeprefix("torch."), tuple(shape))


def dtype_named(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"this PyTorch has no type {name!r}")
    return dtype


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "local_shards") or hasattr(tensor, "to_local")


def shards_of(tensor: Any) -> list[Shard]:
    """Of a plain tensor, a `ShardedTensor` or a `DTensor`. Empty shards are left out."""
    if hasattr(tensor, "to_local"):
        local = tensor.to_local()
        parts = local.local_shards() if hasattr(local, "local_shards") else [local]
        places = [chunk.offsets for chunk in tensor.__create_chunk_list__()]
    elif hasattr(tensor, "local_shards"):
        parts = [shard.tensor for shard in tensor.local_shards()]
        places = [shard.metadata.shard_offsets for shard in tensor.local_shards()]
    else:
        parts, places = [tensor], [(0,) * tensor.dim()]
    pairs = zip(parts, places, strict=False)
    return [Shard(part.detach(), tuple(place)) for part, place in pairs if part.numel()]


def overlaps(shard: Shard, offsets: Sequence[int], shape: Sequence[int], has_rows: bool) -> bool:
    """Whether a piece may fall in the shard. Scattered rows may lie anywhere after their offset."""
    for axis, (begin, size) in enumerate(zip(shard.offsets, shard.tensor.shape, strict=True)):
        ends_before = offsets[axis] + shape[axis] <= begin and not (has_rows and axis == 0)
        if ends_before or offsets[axis] >= begin + size:
            return False
    return True


def copy_into(shard: Shard, block: Block) -> None:
    """Copies whatever part of the block falls in the shard."""
    target, values, rows = shard.tensor, block.values, block.rows
    if not overlaps(shard, block.offsets, values.shape, rows is not None):
        return
    for axis in range(0 if rows is None else 1, values.dim()):
        ours, theirs = shard.offsets[axis], block.offsets[axis]
        begin = max(ours, theirs)
        size = min(ours + target.shape[axis], theirs + values.shape[axis]) - begin
        target = target.narrow(axis, begin - ours, size)
        values = values.narrow(axis, begin - theirs, size)
    if rows is None:
        target.copy_(values)
        return
    # The rows are in order, so those of this shard lie together.
    rows = rows.long() + (block.offsets[0] - shard.offsets[0])
    first, end = rows.numpy().searchsorted([0, len(target)])
    values = values[first:end].to(target.device, target.dtype)
    _scatter(target, rows[first:end], values)


def _scatter(target: Tensor, rows: Tensor, values: Tensor) -> None:
    is_plain = target.device.type == "cpu" and target.is_contiguous() and values.is_contiguous()
    if not is_plain:
        target.index_copy_(0, rows.to(target.device), values)
    elif len(rows):
        # NumPy moves each row as one item, several times faster than PyTorch moves its elements.
        item = f"V{values[0].numel() * values.element_size()}"
        into, source = (bytes_of(each).numpy().view(item) for each in (target, values))
        into[rows.numpy()] = source


def rows_set(mask: Tensor) -> Tensor:
    """The numbers of the rows that are true, in order."""
    if mask.device.type == "cpu":
        return torch.from_numpy(np.flatnonzero(mask.numpy()))  # quicker than PyTorch's, if few are
    return mask.nonzero().flatten()


def bytes_of(tensor: Tensor) -> Tensor:
    """The same memory, if the tensor is contiguous. As bytes, NaN equals itself and -0 is not 0."""
    flat = tensor.contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)
