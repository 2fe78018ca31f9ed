"""Continuous training with PyTorch and TorchRec.

Checkpoints need only PyTorch. TorchRec is imported when a batch or an embedding table is asked for.
"""

from typing import TYPE_CHECKING, Any

from headrace._checkpoints.catalog import create_key, list_checkpoints, roll_back
from headrace._checkpoints.manifest import Checkpoint
from headrace.torch._checkpointer import Checkpointer, load_model
from headrace.torch._dataset import Dataset
from headrace.torch._embeddings import embedding_configs
from headrace.torch._follower import Follower
from headrace.torch._report import RestoreReport
from headrace.torch._sequences import look_up_sequences
from headrace.torch._static import StaticBatch

if TYPE_CHECKING:
    from headrace._torchrec import TorchRecBatch

__all__ = [
    "Checkpoint",
    "Checkpointer",
    "Dataset",
    "Follower",
    "RestoreReport",
    "StaticBatch",
    "TorchRecBatch",
    "create_key",
    "embedding_configs",
    "list_checkpoints",
    "load_model",
    "look_up_sequences",
    "roll_back",
]


def __getattr__(name: str) -> Any:
    if name == "TorchRecBatch":
        from headrace._torchrec import TorchRecBatch

        return TorchRecBatch
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
