"""Matches saved state with live state, and then copies it in.

Matching changes nothing, so what does not fit is refused before any weight is touched.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from headrace._checkpoints.contents import MODEL, Spec
from headrace.errors import HeadraceError
from headrace.torch import _optimizers, _values
from headrace.torch._meaning import Origin
from headrace.torch._report import RestoreReport
from headrace.torch._saved import Saved, Targets
from headrace.torch._shards import Block, copy_into, dtype_named, shards_of, spec_of
from headrace.torch._state import State, Weight, options_of

_REMEDY = (
    "build the model, optimiser and extras as they were when it was saved, or go on with what fits "
    "by restore(strict=False)"
)


class Loading:
    """With `origins`, which says where each embedding table comes from, a misfit is reported.
    Without, it is refused. `unsaved` names live state that may be missing in any case.
    """

    def __init__(
        self,
        saved: Saved,
        live: State,
        origins: Mapping[str, Origin] | None = None,
        *,
        unsaved: Container[str] = (),
        remedy: str = _REMEDY,
    ) -> None:
        self._saved, self._live, self._origins = saved, live, origins
        self._unsaved, self._remedy = unsaved, remedy
        self.report = RestoreReport()
        self.used: set[str] = set()
        """The saved entries that this rank has a use for, or has reported on."""
        self.is_converted = False
        """Whether any tensor gets another type than it was saved with."""
        self._tensors: dict[str, Tensor] = {}
        self._sources: dict[str, str | None] = {}
        self._steps: list[Callable[[], None]] = []
        self._model_values: dict[str, Any] = {}
        self._match_model()
        for name in live.optimizers:
            self._match_optimizer(name)
        for name in live.extra:
            self._match_extra(name)
        self.targets: Targets = {name: shards_of(each) for name, each in self._tensors.items()}

    def account_for_rest(self, used: Container[str], prefix: str = "") -> None:
        """Refuses or reports the saved entries that no rank has `used`."""
        nested = {name for each in self._saved.values.values() for name in _values.references(each)}
        entries = {*self._saved.values, *self._saved.tensors.keys() - nested}
        unused = sorted(name for name in entries if name.startswith(prefix) and name not in used)
        if unused and self._origins is None:
            raise self._refusal(f"nothing here takes its {', '.join(unused[:5])}")
        for name in unused:
            weight = name.partition(".")[2].partition("#")[0]
            goes_with_weight = weight in self._sources or MODEL + weight in entries
            if name.startswith((MODEL, "extra.", "groups.")) or not goes_with_weight:
                self.report.dropped.append(name.removeprefix(MODEL))

    def copy(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            for shard in self.targets[block.name]:
                copy_into(shard, block)

    def finish(self) -> None:
        """Hands over what is not a tensor, and lets each part act on its new state."""
        values = {key: self._decode(encoded) for key, encoded in self._model_values.items()}
        self._live.model_state.update(values)
        # The tensors are the model's own, which PyTorch does not copy onto themselves.
        self._live.model.load_state_dict(self._live.model_state)
        for step in self._steps:
            step()

    def _match_model(self) -> None:
        for key in self._live.model_state:
            origin = (self._origins or {}).get(key, Origin(key))
            name, tensor = f"{MODEL}{origin.key}", self._live.tensors.get(MODEL + key)
            held = self._saved.values if tensor is None else self._saved.tensors
            self._sources[key] = None
            if origin.key is None or name not in held:
                self._add(MODEL + key)
                continue
            self.used.add(name)
            if tensor is None:
                self._model_values[key] = self._take(name)
            elif self._match_weight(key, origin, self._saved.tensors[name], spec_of(tensor)):
                self._target(name, tensor)
                self._sources[key] = origin.key

    def _match_weight(self, key: str, origin: Origin, old: Spec, new: Spec) -> bool:
        is_table = key in (self._origins or {})
        has_grown = is_table and old.shape[1:] == new.shape[1:] and old.shape < new.shape
        if origin.why_not or not (old.shape == new.shape or has_grown):
            self._reset(key, origin.why_not or _size_mismatch(old.shape, new.shape))
            return False
        if has_grown:
            self.report.grown[key] = (old.shape[0], new.shape[0])
        else:
            self.report.kept.append(key)
        if origin.key is not None and origin.key != key:
            self.report.moved[key] = origin.key
        return True

    def _match_optimizer(self, name: str) -> None:
        weights = self._live.weights[name]
        groups, others = self._match_groups(name)
        slots = {weight.key: self._match_slots(weight) for weight in weights}
        for weight in weights:
            entry = f"schedule.{self._sources.get(weight.name) or weight.name}{weight.suffix}"
            if entry in self._saved.values and "initial_lr" in weight.group:
                self._steps.append(partial(self._set_options, weight, self._take(entry)))

        def load() -> None:
            optimizer = self._live.optimizers[name]
            decoded = {
                key: {k: self._decode(v) for k, v in of.items()} for key, of in slots.items()
            }
            if _optimizers.is_keyed(optimizer):
                # Most make their slots at their first step, and TorchRec's fill only those that exist.
                for weight in (weight for weight in weights if decoded[weight.key]):
                    held = weight.owner.state.setdefault(weight.tensor, {})
                    held.update({k: v for k, v in decoded[weight.key].items() if k not in held})
            state = {**optimizer.state_dict(), **self._decode(others)}
            kept = {key: {**state["state"].get(key, {}), **of} for key, of in decoded.items() if of}
            state["state"] = {**state["state"], **kept}
            for index, options in groups.items():
                state["param_groups"][index].update(self._decode(options))
            optimizer.load_state_dict(state)

        self._steps.append(load)

    def _match_groups(self, name: str) -> tuple[dict[int, Any], Any]:
        """The saved options for each group by its index, and the optimiser's other saved keys."""
        entry, nothing = f"groups.{name}", _values.encode({}, "", {})
        live, saved = self._live.values.get(entry), self._saved.values.get(entry)
        if live is None or entry in self._unsaved:
            return {}, nothing
        if saved is not None and _is_same_optimizer(saved, live):
            self._take(entry)
            return dict(enumerate(saved["options"])), saved["others"]
        if self._origins is None:
            raise self._refusal(f"optimiser {name} is of another kind, or has other weights")
        groups = {}
        for other_entry, other in self._saved.values.items():
            if other_entry.startswith("groups.") and other["kind"] == live["kind"]:
                for old, options in zip(other["weights"], other["options"], strict=True):
                    for index, new in enumerate(live["weights"]):
                        if index not in groups and not set(old).isdisjoint(new):
                            groups[index] = options
                            self._take(other_entry)
        if not groups:
            self.report.added.append(entry)
        return groups, nothing

    def _match_slots(self, weight: Weight) -> dict[Any, Any]:
        source = self._sources.get(weight.name, weight.name)
        entry, own_entry = (f"optimizer.{name}{weight.suffix}" for name in (source, weight.name))
        saved, live = self._saved.values.get(entry), self._live.values.get(own_entry)
        if source is None:
            return {}
        if saved is None:
            if live is not None:
                self._add(own_entry)
            return {}
        self.used.add(entry)
        slots = _values.items_of(saved["slots"])
        own = {} if live is None else _values.items_of(live["slots"])
        is_other_kind = saved["kind"] not in (None, type(weight.owner).__name__)
        if own.keys() - slots.keys() or (is_other_kind and self._origins is not None):
            self._reset(own_entry, "the optimiser is of another kind")
            return {}
        tensors = {}
        for slot, encoded in slots.items():
            if isinstance(encoded, dict) and "tensor" in encoded:
                spec = self._saved.tensors[encoded["tensor"]]
                shape = self._grown(spec.shape, weight.name)
                held = own.get(slot)
                is_tensor = isinstance(held, dict) and "tensor" in held
                tensor = self._live.tensors[held["tensor"]] if held and is_tensor else None
                if tensor is None:
                    tensor = _new_slot(weight, slot, Spec(spec.dtype, shape))
                elif spec_of(tensor).shape != shape:
                    self._reset(own_entry, _size_mismatch(spec.shape, spec_of(tensor).shape))
                    return {}
                tensors[encoded["tensor"]] = tensor
        for name, tensor in tensors.items():
            self._target(name, tensor)
        self._take(entry)
        return slots

    def _grown(self, shape: tuple[int, ...], weight: str) -> tuple[int, ...]:
        """The shape that a slot must have now, if it has a row for each of a grown table's."""
        old, new = self.report.grown.get(weight, (None, 0))
        return (new, *shape[1:]) if shape[:1] == (old,) else shape

    def _set_options(self, weight: Weight, encoded: Any) -> None:
        weight.group.update(options_of(self._decode(encoded)))
        if hasattr(weight.owner, "_emb_module"):
            weight.owner.zero_grad()  # which hands a fused optimiser's rate to its kernel

    def _match_extra(self, name: str) -> None:
        entry, thing = f"extra.{name}", self._live.extra[name]
        if entry not in self._saved.values:
            self._add(entry)
            return
        encoded = self._take(entry)

        def load() -> None:
            state = self._decode(encoded)
            if self._origins is None:
                thing.load_state_dict(state)
            elif len(state.get("_last_lr", ())) != len(thing.state_dict().get("_last_lr", ())):
                self._reset(entry, "its optimiser has another number of groups")
            else:
                try:
                    thing.load_state_dict(state)
                except (RuntimeError, ValueError, KeyError) as error:
                    self._reset(entry, f"it took only part of its state, or none: {error}")

        self._steps.append(load)

    def _take(self, entry: str) -> Any:
        """An entry's encoded value. Its tensors go into live ones where those fit, else new ones."""
        self.used.add(entry)
        for name in _values.references(self._saved.values[entry]):
            spec, live = self._saved.tensors[name], self._live.tensors.get(name)
            if name in self._tensors:
                continue
            if live is None or spec_of(live) != spec:
                live = torch.zeros(spec.shape, dtype=dtype_named(spec.dtype), device="cpu")
            self._target(name, live)
        return self._saved.values[entry]

    def _target(self, name: str, tensor: Tensor) -> None:
        self._tensors[name] = tensor
        self.is_converted |= spec_of(tensor).dtype != self._saved.tensors[name].dtype

    def _decode(self, encoded: Any) -> Any:
        return _values.decode(encoded, self._tensors.__getitem__)

    def _add(self, entry: str) -> None:
        if entry in self._unsaved:
            return
        if self._origins is None:
            raise self._refusal(f"it has no {entry}")
        self.report.added.append(entry.removeprefix(MODEL))

    def _reset(self, name: str, reason: str) -> None:
        if self._origins is None:
            raise self._refusal(f"for {name}, {reason}")
        self.report.reset[name] = reason

    def _refusal(self, problem: str) -> HeadraceError:
        return HeadraceError(f"cannot load {self._saved.where}: {problem}; {self._remedy}")


def _size_mismatch(old: tuple[int, ...], new: tuple[int, ...]) -> str:
    return f"its shape is another (Size mismatch: saved {list(old)}, now {list(new)})"


def _is_same_optimizer(saved: Mapping[str, Any], live: Mapping[str, Any]) -> bool:
    """A subclass or a rename is the same if it has the same options."""
    if [set(group) for group in saved["weights"]] != [set(group) for group in live["weights"]]:
        return False
    pairs = zip(saved["options"], live["options"], strict=True)
    return saved["kind"] == live["kind"] or all(
        _values.items_of(old).keys() >= _values.items_of(new).keys() for old, new in pairs
    )


def _new_slot(weight: Weight, slot: Any, spec: Spec) -> Tensor:
    dtype = dtype_named(spec.dtype)
    if spec.shape == spec_of(weight.tensor).shape:
        return torch.zeros_like(weight.tensor, dtype=dtype)
    is_on_host = slot == "step" and not (
        weight.group.get("fused") or weight.group.get("capturable")
    )
    return torch.zeros(
        spec.shape, dtype=dtype, device="cpu" if is_on_host else weight.tensor.device
    )
