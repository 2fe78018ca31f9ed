"""One rank's share of a step, and the names of what is in it."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from headrace._shared import Lists, SharedLists, count_ids

if TYPE_CHECKING:
    from headrace._native import Step
    from headrace._packed import Packed
    from headrace._torchrec import TorchRecBatch


class _FromStep:
    """Makes the attributes that a loader leaves unset, when they are first read."""

    _step: Step
    _packed: Packed
    # How many ids each key has. For tensors on a device, counting them would make the host wait.
    _length_per_key: list[int]
    _shared_length_per_key: list[int]
    # Where each of the F * B lists begins, if the device has worked that out already.
    _offsets: Any

    def _make(self, name: str) -> Any:
        value: Any
        if name == "cursor":
            value = json.loads(self._step.cursor())
        elif name == "keys":
            value = self._step.keys()
        elif name == "passthrough":
            value = self._step.no_columns()
        else:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        setattr(self, name, value)
        return value

    # A type checker would otherwise accept any attribute, and refuse to set these on a subclass.
    if not TYPE_CHECKING:
        __slots__ = ("_length_per_key", "_offsets", "_packed", "_shared_length_per_key", "_step")
        __getattr__ = _make


@dataclass(eq=False, kw_only=True, slots=True)
class Batch(_FromStep):
    """B rows as writable arrays that PyTorch wraps without a copy.

    From a `Loader` with a `device`, all but `positions` are PyTorch's tensors on that device.
    """

    dense: npt.NDArray[np.float32]
    """[B, D]."""
    labels: npt.NDArray[np.float32]
    """[B, L]. A null label is NaN, and false in `label_mask`."""
    label_mask: npt.NDArray[np.bool_]
    keys: list[str]
    """The names of the F sparse features that are not shared."""
    values: npt.NDArray[np.int64] | npt.NDArray[np.int32]
    """Every id, key-major, as in a KeyedJaggedTensor."""
    lengths: npt.NDArray[np.int32]
    """[F * B]. Row b has `lengths[f * B + b]` ids of feature f."""
    weights: npt.NDArray[np.float32] | None
    """One for each id, if any feature has weights."""
    shared: SharedLists | None = None
    """The sparse features with `shared = true`, if the job has any."""
    sample_weights: npt.NDArray[np.float32] | None
    """[B], if the job samples. Weighting the loss by these corrects for it."""
    positions: npt.NDArray[np.int64]
    """[B]. Each row's permanent place in the table."""
    passthrough: pa.RecordBatch
    cursor: dict[str, Any]
    """The state after this step. Save this one if you prefetch. Empty from a `Transform`."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        self.shared = None  # older pickles lack it
        for name, value in state[1].items():
            setattr(self, name, value)
        # pyarrow's pickle of a batch with no columns forgets how many rows it has.
        if self.passthrough.num_columns == 0:
            self.passthrough = pa.record_batch([self.positions], ["positions"]).select([])

    def expanded(self) -> Batch:
        """The batch that the same job would give with nothing shared.

        On a GPU the host waits for the device, to learn how many ids that makes.
        """
        if (shared := self.shared) is None:
            return self
        lists = self._lists_by_key()
        lists |= {key: lists[key].take(shared.inverse) for key in shared.keys}
        joined = Lists.join([lists[key] for key in shared.all_keys])
        expanded = replace(self, keys=list(shared.all_keys), shared=None, **joined._asdict())
        expanded._length_per_key = [len(lists[key].values) for key in shared.all_keys]
        return expanded

    def to_torchrec(self) -> TorchRecBatch:
        """A TorchRec `Batch` on the same memory, which also carries the cursor and the rest.

        With shared features, the ids are copied into one KeyedJaggedTensor, in the job's order.
        """
        try:
            from headrace._torchrec import TorchRecBatch
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"to_torchrec() needs {error.name}; install Headrace with its `torchrec` extra"
            ) from error
        return TorchRecBatch.of(self)

    def _count_ids(self) -> tuple[list[int], list[int]]:
        """For each of `keys`, and for each shared key. Arrays are counted afresh, in case of edits."""
        shared = self.shared
        if not isinstance(self.lengths, np.ndarray) and hasattr(self, "_length_per_key"):
            return list(self._length_per_key), list(self._shared_length_per_key) if shared else []
        of_shared = count_ids(shared.lengths, len(shared.keys)) if shared else []
        return count_ids(self.lengths, len(self.keys)), of_shared

    def _lists_by_key(self) -> dict[str, Lists]:
        """A shared key has a list for each group, and any other one for each row."""
        counts, of_shared = self._count_ids()
        lists = Lists(self.values, self.lengths, self.weights).by_key(self.keys, counts)
        if shared := self.shared:
            by_group = Lists(shared.values, shared.lengths, shared.weights)
            lists |= by_group.by_key(shared.keys, of_shared)
        return lists


class Features:
    """What a job's batches hold. It is known before any row is read, to size a model from."""

    label_names: list[str]
    dense_names: list[str]
    keys: list[str]
    """The sparse features' names, shared or not, in the job's order."""
    shared_keys: list[str]
    """Those of them that come in `batch.shared`, and so are not in `batch.keys`."""
    buckets: list[int | None]
    """For each key, a bound on its ids; None for ids that pass as they are."""
    tables: list[str]
    """For each key, the embedding table that it looks up."""
    weighted: list[bool]
    """For each key, whether the job gives its ids weights."""
    job_name: str
    table_id: str | None
    """The Headrace table's. None for a `Transform` that was given a schema."""

    def __init__(self, names: dict[str, Any]) -> None:
        vars(self).update(names)
