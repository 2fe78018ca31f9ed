"""Models' and optimisers' state, under names that do not depend on wrappers or the world size."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer


def unwrap(model: Module) -> Module:
    """The model without DDP and `torch.compile`, which put prefixes on its weights' names."""
    while True:
        if isinstance(model, DistributedDataParallel):
            model = model.module
        elif isinstance(compiled := getattr(model, "_orig_mod", None), Module):
            model = compiled
        else:
            return model


def name_optimizers(model: Module, optimizers: Sequence[Optimizer]) -> dict[str, Optimizer]:
    """Includes a sharded TorchRec model's own, which runs in the backward pass and is easily missed."""
    named = {str(index): optimizer for index, optimizer in enumerate(optimizers)}
    fused = getattr(model, "fused_optimizer", None)
    if fused is not None:
        given = {id(weight) for each in optimizers for weight in _weights(each).values()}
        if any(id(weight) not in given for weight in fused.params.values()):
            named["fused"] = fused
    return named


def optimizer_state(optimizer: Optimizer) -> dict[str, Any]:
    state = optimizer.state_dict()
    return {**state, "state": {str(key): slots for key, slots in state["state"].items()}}


def load_optimizer_state(optimizer: Optimizer, state: dict[str, Any]) -> None:
    if not _is_keyed(optimizer):
        state = {**state, "state": {int(key): slots for key, slots in state["state"].items()}}
    optimizer.load_state_dict(state)


def make_room(optimizer: Optimizer, metadata: Metadata, prefix: tuple[str, ...]) -> None:
    """Gives an optimiser the slots that were saved under `prefix`.

    Most make theirs at their first step, and a checkpoint fills only those that exist: Adam would
    silently start afresh.
    """
    owners = dict(_owners(optimizer))
    for key, path in metadata.planner_data.items():
        if path[:-2] != (*prefix, "state") or path[-2] not in owners:
            continue
        owner, weight = owners[path[-2]]
        slots = owner.state.setdefault(weight, {})
        if path[-1] in slots:
            continue
        saved = metadata.state_dict_metadata[key]
        if not isinstance(saved, TensorStorageMetadata):
            slots[path[-1]] = None
        elif saved.size == weight.size():
            slots[path[-1]] = torch.zeros_like(weight, dtype=saved.properties.dtype)
        else:
            device = "cpu" if path[-1] == "step" and _counts_on_host(owner) else weight.device
            slots[path[-1]] = torch.zeros(saved.size, dtype=saved.properties.dtype, device=device)


def _is_keyed(optimizer: Optimizer) -> bool:
    """Whether it is one of TorchRec's, which name their weights."""
    return isinstance(getattr(optimizer, "params", None), Mapping)


def _counts_on_host(optimizer: Optimizer) -> bool:
    return not any(
        group.get("fused") or group.get("capturable") for group in optimizer.param_groups
    )


def _weights(optimizer: Any) -> Mapping[str, torch.Tensor]:
    if _is_keyed(optimizer):
        return dict(optimizer.params)
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    return {str(index): weight for index, weight in enumerate(weights)}


def _owners(optimizer: Any) -> Iterator[tuple[str, tuple[Optimizer, torch.Tensor]]]:
    """Each weight by name, with the part of a combined optimiser that holds its slots."""
    if not hasattr(optimizer, "prepend_opt_key"):
        yield from ((name, (optimizer, weight)) for name, weight in _weights(optimizer).items())
        return
    for prefix, part in optimizer.optimizers:
        for name, owner in _owners(part):
            yield optimizer.prepend_opt_key(name, prefix), owner
