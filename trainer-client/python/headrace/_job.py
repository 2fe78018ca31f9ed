"""Passes a job, given as a path or a dict, to the native half."""

import datetime
import json
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from headrace.errors import InvalidError

Job: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]


def native_job(job: Job) -> str | tuple[str]:
    if isinstance(job, Mapping):
        return (to_json(job, "the job"),)
    if isinstance(job, str | os.PathLike):
        return os.fspath(job)
    raise InvalidError(f"a job is a path or a dict, not {type(job).__name__}")


def to_json(value: object, what: str) -> str:
    try:
        return json.dumps(value, default=_plain, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InvalidError(f"{what} must hold only what JSON can: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, datetime.datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it has a value of type {type(value).__name__}")
