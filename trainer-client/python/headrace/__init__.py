"""A streaming, single-pass data pipeline for recommendation models."""

from headrace._dataset import dataset
from headrace._native import __version__
from headrace._operators import operator
from headrace._shared import SharedLists
from headrace.batch import Batch
from headrace.errors import (
    DataWarning,
    ExpiredError,
    HeadraceError,
    InvalidError,
    OldWorkerError,
    WaitTimeout,
)
from headrace.loader import Loader
from headrace.producer import Producer, Receipt, RejectedRow
from headrace.transform import Transform

__all__ = [
    "Batch",
    "DataWarning",
    "ExpiredError",
    "HeadraceError",
    "InvalidError",
    "Loader",
    "OldWorkerError",
    "Producer",
    "Receipt",
    "RejectedRow",
    "SharedLists",
    "Transform",
    "WaitTimeout",
    "__version__",
    "dataset",
    "operator",
]
