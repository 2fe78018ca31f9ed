"""A trainer's state, under names that depend on no wrapper, world size or order of weights.

model.KEY         an entry of the model's `state_dict`
optimizer.WEIGHT  that weight's slots, such as Adam's moments, and its optimiser's kind
groups.NAME       the rest of an optimiser's `state_dict`: its groups and their options
schedule.WEIGHT   its group's options, where a scheduler sets them and TorchRec leaves them out
extra.NAME        the `state_dict` of one of the extras
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from headrace._checkpoints.contents import MODEL, Spec
from headrace.torch import _optimizers, _values
from headrace.torch._shards import Shard, shards_of, spec_of

ShardKey = tuple[str, tuple[int, ...]]
"""A tensor's name, and a shard's offsets."""


class Weight(NamedTuple):
    """A weight as one optimiser sees it."""

    name: str
    suffix: str
    """Tells its entries from those of an earlier optimiser that has the same weight."""
    key: Any
    """In the optimiser's `state_dict`."""
    tensor: Tensor
    owner: Optimizer
    group: dict[str, Any]


class State:
    """Refers to the live tensors, and copies none."""

    def __init__(
        self, model: Module, optimizers: Mapping[str, Optimizer], extra: Mapping[str, Any]
    ) -> None:
        self.model, self.optimizers, self.extra = model, optimizers, extra
        self.tensors: dict[str, Tensor] = {}
        self.values: dict[str, Any] = {}
        self.model_state = model.state_dict()
        for key, value in self.model_state.items():
            if _values.is_stored_as_tensor(value):
                self.tensors[MODEL + key] = value
            else:
                self.values[MODEL + key] = self._encode(value, MODEL + key)
        self.weights = self._name_weights() if optimizers else {}
        self.optimizer_states = {name: each.state_dict() for name, each in optimizers.items()}
        for name, optimizer in optimizers.items():
            self._add_optimizer(name, optimizer)
        self.extra_states = {name: thing.state_dict() for name, thing in extra.items()}
        for name, state in self.extra_states.items():
            self.values[f"extra.{name}"] = self._encode(state, f"extra.{name}")

    def specs(self) -> dict[str, Spec]:
        return {name: spec_of(tensor) for name, tensor in self.tensors.items()}

    def shards(self) -> dict[ShardKey, Shard]:
        return {
            (name, shard.offsets): shard
            for name, tensor in self.tensors.items()
            for shard in shards_of(tensor)
        }

    def _encode(self, value: Any, name: str) -> Any:
        return _values.encode(value, name, self.tensors)

    def _name_weights(self) -> dict[str, list[Weight]]:
        """By optimiser. A weight has the model's name for it, if there is one."""
        by_id = {id(weight): name for name, weight in self.model.named_parameters()}
        by_address = {
            shard.tensor.data_ptr(): name.removeprefix(MODEL)
            for (name, _), shard in self.shards().items()
        }
        weights: dict[str, list[Weight]] = {}
        taken: set[str] = set()
        for optimizer_name, optimizer in self.optimizers.items():
            owners, weights[optimizer_name] = _optimizers.owners(optimizer), []
            for key, tensor in _optimizers.weights_of(optimizer).items():
                name = by_id.get(id(tensor))
                if name is None and (shards := shards_of(tensor)):
                    name = by_address.get(shards[0].tensor.data_ptr())
                if name is None:
                    name = key if isinstance(key, str) else f"#{optimizer_name}.{key}"
                suffix = f"#{optimizer_name}" if name in taken else ""
                taken.add(name)
                owner, group = owners.get(id(tensor), (optimizer, {}))
                weights[optimizer_name].append(Weight(name, suffix, key, tensor, owner, group))
        return weights

    def _add_optimizer(self, name: str, optimizer: Optimizer) -> None:
        rest = dict(self.optimizer_states[name])
        slots, weights = rest.pop("state"), self.weights[name]
        for weight in weights:
            if slots.get(weight.key):
                entry = f"optimizer.{weight.name}{weight.suffix}"
                encoded = self._encode(dict(slots[weight.key]), entry)
                self.values[entry] = {"kind": type(weight.owner).__name__, "slots": encoded}
            if "param_groups" not in rest and "initial_lr" in weight.group:
                entry = f"schedule.{weight.name}{weight.suffix}"
                self.values[entry] = self._encode(options_of(weight.group), entry)
        if rest:
            names = {weight.key: weight.name for weight in weights}
            self.values[f"groups.{name}"] = encode_groups(
                rest, names, type(optimizer).__name__, f"groups.{name}", self.tensors
            )


def encode_groups(
    rest: Mapping[str, Any],
    names: Mapping[Any, str],
    kind: str | None,
    entry: str,
    tensors: dict[str, Tensor],
) -> dict[str, Any]:
    """`rest` is an optimiser's `state_dict` without its slots, and `names` are its weights'."""
    groups = rest.get("param_groups", [])
    others = {key: value for key, value in rest.items() if key != "param_groups"}
    return {
        "kind": kind,
        "weights": [[names.get(key, f"#{key}") for key in group["params"]] for group in groups],
        "options": _values.encode([options_of(group) for group in groups], entry, tensors),
        "others": _values.encode(others, entry, tensors),
    }


def options_of(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}


def unwrap(model: Module) -> Module:
    """The model without DDP and `torch.compile`, which put prefixes on its weights' names."""
    while True:
        if isinstance(model, DistributedDataParallel):
            model = model.module
        elif isinstance(compiled := getattr(model, "_orig_mod", None), Module):
            model = compiled
        else:
            return model
