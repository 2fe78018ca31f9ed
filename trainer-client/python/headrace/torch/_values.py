"""Nested state as JSON that keeps its types: `MultiStepLR` has a `Counter` with integer keys.

Lists and JSON's scalars stand for themselves. Anything else is an object with one key, its kind.
Tensors are stored apart, and referred to by name. Only a kind that is unknown here is pickled.
"""

import base64
import io
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headrace.errors import InvalidError
from headrace.torch._shards import is_sharded

_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset)}


@dataclass
class Reference:
    """Stands for a tensor that is stored under this name already."""

    name: str


def is_stored_as_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and (
        is_sharded(value) or (value.layout == torch.strided and not value.is_quantized)
    )


def encode(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """Adds the tensors that `value` holds to `tensors`, under names that begin with `name`."""

    def each(items: Any) -> list[Any]:
        return [encode(item, f"{name}.{index}", tensors) for index, item in enumerate(items)]

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return each(value)
    if kind in _COLLECTIONS.values():
        return {kind.__name__: each(value)}
    if kind in _MAPPINGS.values():
        items = [encode(item, f"{name}.{key}", tensors) for key, item in value.items()]
        return {kind.__name__: [each(value), items]}
    if kind is Reference:
        return {"tensor": value.name}
    if is_stored_as_tensor(value):
        while name in tensors:
            name += "'"
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, Tensor) and value.is_sparse:
        parts = [value._indices(), value._values(), list(value.shape), value.is_coalesced()]
        return {"sparse": each(parts)}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        return {"array" if kind is np.ndarray else "scalar": each([file.getvalue()])}
    try:
        return {"pickle": each([pickle.dumps(value)])}
    except Exception as error:  # pickling can raise anything
        raise InvalidError(f"cannot save {name}, a {kind.__name__}: {error}") from error


def decode(encoded: Any, tensor: Callable[[str], Any]) -> Any:
    if isinstance(encoded, list):
        return [decode(item, tensor) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    ((kind, body),) = encoded.items()
    if kind == "tensor":
        return tensor(body)
    if kind == "bytes":
        return base64.b64decode(body)
    parts = decode(body, tensor)
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](parts)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(zip(*parts, strict=True)))
    if kind == "sparse":
        return torch.sparse_coo_tensor(*parts[:3], is_coalesced=parts[3], check_invariants=True)
    if kind in ("array", "scalar"):
        array = np.load(io.BytesIO(parts[0]), allow_pickle=False)
        return array if kind == "array" else array[()]
    if kind == "pickle":
        return pickle.loads(parts[0])
    raise InvalidError(f"a checkpoint holds a value of the unknown kind {kind!r}; upgrade Headrace")


def references(encoded: Any) -> Iterator[str]:
    """The names of the tensors that an encoded value holds."""
    return _of_kind("tensor", encoded)


def has_pickle(encoded: Any) -> bool:
    return any(True for _ in _of_kind("pickle", encoded))


def items_of(encoded: Any) -> dict[Any, Any]:
    """An encoded mapping's keys, each with its value still encoded."""
    ((keys, items),) = encoded.values()
    return dict(zip(decode(keys, str), items, strict=True))


def mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    return _MAPPINGS.get(type(model).__name__, dict)(items)


def _of_kind(kind: str, encoded: Any) -> Iterator[Any]:
    if isinstance(encoded, dict) and kind in encoded:
        yield encoded[kind]
    elif isinstance(encoded, dict | list):
        for item in encoded.values() if isinstance(encoded, dict) else encoded:
            yield from _of_kind(kind, item)
