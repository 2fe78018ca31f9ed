"""Looks inside optimisers: PyTorch's, and TorchRec's keyed, combined, wrapped and fused ones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer


def name_optimizers(model: Module, optimizers: Sequence[Optimizer]) -> dict[str, Optimizer]:
    """Includes those that run in the backward pass, fused or not, which are easily missed."""
    named = {str(index): optimizer for index, optimizer in enumerate(optimizers)}
    given = {id(weight) for each in optimizers for weight in weights_of(each).values()}
    for name, fused in _fused_optimizers(model, "fused"):
        if any(id(weight) not in given for weight in fused.params.values()):
            named[name] = fused
    listed = {id(leaf) for each in optimizers for leaf in leaves(each)}
    for name, weight in model.named_parameters():
        for index, each in enumerate(getattr(weight, "_in_backward_optimizers", ())):
            if not is_keyed(each) and id(each) not in listed:
                named[f"backward.{name}.{index}"] = each
    return named


def is_keyed(optimizer: Optimizer) -> bool:
    """Whether it is one of TorchRec's, which name their weights."""
    return isinstance(getattr(optimizer, "params", None), Mapping)


def weights_of(optimizer: Any) -> dict[Any, Tensor]:
    """By the keys that its `state_dict` gives them."""
    if is_keyed(optimizer):
        return dict(optimizer.params)
    return dict(enumerate(weight for group in optimizer.param_groups for weight in group["params"]))


def leaves(optimizer: Any) -> Iterator[Optimizer]:
    """The optimisers that do a combined or wrapped one's work."""
    if hasattr(optimizer, "prepend_opt_key"):
        for _, part in optimizer.optimizers:
            yield from leaves(part)
    elif is_keyed(optimizer) and hasattr(optimizer, "_optimizer"):
        yield from leaves(optimizer._optimizer)
    else:
        yield optimizer


def owners(optimizer: Optimizer) -> dict[int, tuple[Optimizer, dict[str, Any]]]:
    """For each weight's `id`, the leaf and the group that update it."""
    return {
        id(weight): (leaf, group)
        for leaf in leaves(optimizer)
        for group in leaf.param_groups
        for weight in group["params"]
    }


def _fused_optimizers(module: Module, name: str) -> Iterator[tuple[str, Any]]:
    fused = getattr(module, "fused_optimizer", None)
    if fused is not None:
        yield name, fused() if callable(fused) else fused
        return
    for child_name, child in module.named_children():
        yield from _fused_optimizers(child, f"{name}.{child_name}")
