"""Reads format 1, which is `torch.distributed.checkpoint`'s files, under today's names."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorStorageMetadata

from headrace._checkpoints.contents import MODEL, Spec
from headrace.errors import HeadraceError
from headrace.torch import _values
from headrace.torch._saved import Targets
from headrace.torch._shards import Block, overlaps
from headrace.torch._state import State, encode_groups


class Pickled:
    """The format made every key a string and knew weights by number, so `live` must interpret it."""

    def __init__(self, path: Path, live: State) -> None:
        self._path, self.where = path, str(path)
        self.tensors: dict[str, Spec] = {}
        self.values: dict[str, Any] = {}
        with self._explained():
            self._metadata = FileSystemReader(path).read_metadata()
            tree = self._tree()
            self.cursor: dict[str, Any] = json.loads(tree["cursor"])
        for key, value in tree.get("model", {}).items():
            if not isinstance(value, _values.Reference):
                self._add(MODEL + key, _with_types_of(live.model_state.get(key), value))
        for name, value in tree.get("extra", {}).items():
            model = live.extra[name].state_dict() if name in live.extra else None
            self._add(f"extra.{name}", _with_types_of(model, value))
        for name, value in tree.get("optimizers", {}).items():
            self._add_optimizer(name, value, live)
        # What had no state left no trace, and of unlisted optimisers only the root's was saved.
        unsaved = [f"extra.{name}" for name, thing in live.extra.items() if not thing.state_dict()]
        unsaved += [name for name in live.values if name.startswith("schedule.")]
        for name in live.optimizers.keys() - tree.get("optimizers", {}).keys():
            if name.startswith(("fused.", "backward.")):
                unsaved += [f"optimizer.{each.name}{each.suffix}" for each in live.weights[name]]
                unsaved.append(f"groups.{name}")
        self.unsaved = set(unsaved)

    def blocks(self, targets: Targets) -> Iterator[Block]:
        for name, shards in targets.items():
            item = self._metadata.state_dict_metadata[name]
            assert isinstance(item, TensorStorageMetadata)
            for chunk in item.chunks:
                if any(overlaps(shard, chunk.offsets, chunk.sizes, False) for shard in shards):
                    with self._explained():
                        values = self._load(MetadataIndex(name, chunk.offsets))
                    yield Block(name, tuple(chunk.offsets), values)

    def _tree(self) -> dict[str, Any]:
        """Lists come out as dicts with integer keys."""
        tree: dict[str, Any] = {}
        for name, path in self._metadata.planner_data.items():
            node, item = tree, self._metadata.state_dict_metadata[name]
            for step in path[:-1]:
                node = node.setdefault(step, {})
            if isinstance(item, TensorStorageMetadata):
                dtype = str(item.properties.dtype).removeprefix("torch.")
                self.tensors[name] = Spec(dtype, tuple(item.size))
                node[path[-1]] = _values.Reference(name)
            else:
                node[path[-1]] = self._load(MetadataIndex(name))
        return tree

    def _add(self, name: str, value: Any) -> None:
        self.values[name] = _values.encode(value, name, {})

    def _add_optimizer(self, name: str, saved: dict[str, Any], live: State) -> None:
        slots, rest = saved.pop("state", {}), _with_types_of(None, saved)
        names = {weight.key: weight.name for weight in live.weights.get(name, [])}
        counted = sum(len(group["params"]) for group in rest.get("param_groups", []))
        if "param_groups" in rest and counted != len(names):
            names = {}  # the numbers no longer say which weight is which
        known = live.weights[name] if names else []
        by_text = {str(weight.key): weight.name + weight.suffix for weight in known}
        for key, held in slots.items():
            entry = f"optimizer.{by_text.get(key, key)}"
            encoded = _values.encode(_with_types_of(None, held), entry, {})
            self.values[entry] = {"kind": None, "slots": encoded}
        if rest:
            self.values[f"groups.{name}"] = encode_groups(rest, names, None, name, {})

    def _load(self, index: MetadataIndex) -> Any:
        place = self._metadata.storage_data[index]
        with open(self._path / place.relative_path, "rb") as file:
            file.seek(place.offset)
            data = io.BytesIO(file.read(place.length))
        return torch.load(data, map_location="cpu", weights_only=False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # unpickling can raise anything
            message = f"cannot load {self._path}: {error!r}; roll back to another"
            raise HeadraceError(message) from error


def _with_types_of(live: Any, saved: Any) -> Any:
    """`saved`, with its lists, kinds of mapping and kinds of key as they are in `live`."""
    if type(saved) is not dict or not saved:
        return saved
    if all(isinstance(key, int) for key in saved):
        items = list(live) if isinstance(live, list) else []
        items += [{}] * (max(saved) + 1 - len(items))
        return [_with_types_of(item, saved.get(at, item)) for at, item in enumerate(items)]
    if not isinstance(live, Mapping):
        return {key: _with_types_of(None, value) for key, value in saved.items()}
    keys = {str(key): key for key in live}
    are_numbers = bool(live) and all(isinstance(key, int) for key in live)
    typed = {key: value for key, value in live.items() if isinstance(value, Mapping) and not value}
    for text, value in saved.items():
        key = keys.get(text, int(text) if are_numbers and text.isdigit() else text)
        typed[key] = _with_types_of(live.get(key), value)
    return _values.mapping_like(live, typed)
