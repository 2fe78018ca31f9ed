"""A job's features at serving time."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from headrace import _native
from headrace._checkpoints import read_recipe
from headrace._job import Job, native_job
from headrace._rows import to_arrow_or_json
from headrace.batch import Batch, Features
from headrace.errors import DataWarning, InvalidError

_File = str | os.PathLike[str]


class Transform(Features):
    """Computes a job's dense and sparse features, bit for bit as workers do.

    Every row is kept, in order: filters, sampling, labels and passthrough are for training.
    Prefer `from_checkpoint`, which cannot disagree with the weights. Threads may share one.

    Args:
        job: A job file's path, or the same keys in a dict.
        schema: The table's columns in the table's order.
        artifact: The file that `headrace fit --export` wrote, or its bytes, if the job is fitted.
        features: The address of `headrace serve` or `headrace derive`, which is asked for the
            derived columns that the job reads and the rows lack.
        timeout: Seconds that a call may wait for those; None to wait for ever.
        token: A token with the role `train`. By default `HEADRACE_TOKEN`.
        ca_file: The authorities to trust at an https address. By default `HEADRACE_CA_FILE`, or
            else the system's.
    """

    def __init__(
        self,
        job: Job,
        schema: pa.Schema,
        artifact: _File | bytes | None = None,
        *,
        features: str | None = None,
        timeout: float | None = 5.0,
        token: str | None = None,
        ca_file: _File | None = None,
    ) -> None:
        if isinstance(artifact, str | os.PathLike):
            artifact = Path(artifact).read_bytes()
        deriver = _deriver(features, timeout, token, ca_file)
        self._native = _native.Transform(native_job(job), pa.schema(schema), artifact, deriver)
        super().__init__(self._native.names())
        for message in self._native.warnings():
            warnings.warn(message, DataWarning, stacklevel=2)

    @classmethod
    def from_checkpoint(
        cls,
        folder: _File,
        *,
        key: _File | None = None,
        features: str | None = None,
        timeout: float | None = 5.0,
        token: str | None = None,
        ca_file: _File | None = None,
    ) -> Transform:
        """The transform that the latest checkpoint in `folder` was trained with. It needs no PyTorch.

        `folder` may be an `s3://` address. `key` is the one that the trainer was given, if any.
        """
        recipe = read_recipe(folder, key=key)
        return cls.from_recipe(
            recipe, features=features, timeout=timeout, token=token, ca_file=ca_file
        )

    @classmethod
    def from_recipe(
        cls,
        recipe: bytes,
        *,
        features: str | None = None,
        timeout: float | None = 5.0,
        token: str | None = None,
        ca_file: _File | None = None,
    ) -> Transform:
        """The transform of the job, schema and fitted artifact that `Loader.recipe` gave."""
        transform = cls.__new__(cls)
        deriver = _deriver(features, timeout, token, ca_file)
        transform._native = _native.Transform.from_recipe(recipe, deriver)
        Features.__init__(transform, transform._native.names())
        return transform

    def __call__(
        self,
        rows: Iterable[Mapping[str, Any]] | str | bytes | Mapping[str, Any] | pa.Table,
    ) -> Batch:
        """Takes a list of dicts, JSON, any Arrow table or batch, or a dict of columns.

        Values are converted as `headrace import` converts them. A row that does not fit raises
        `InvalidError`, with its number from 0 and its column.
        """
        payload = to_arrow_or_json(rows)
        if isinstance(payload, bytes):
            arrays, messages = self._native.apply_json(payload)
        else:
            arrays, messages = self._native.apply(payload)
        for message in messages:
            warnings.warn(message, DataWarning, stacklevel=2)
        keys = [key for key in self.keys if key not in self.shared_keys]
        return Batch(**arrays, keys=keys, cursor={})


def _deriver(
    address: str | None, timeout: float | None, token: str | None, ca_file: _File | None
) -> tuple[str, float | None, str | None, _File | None] | None:
    if timeout is not None and not timeout > 0:
        raise InvalidError("timeout must be above 0, or None")
    return None if address is None else (address, timeout, token, ca_file)
