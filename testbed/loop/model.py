"""The model, its trainer and its server. The two share nothing but a job and a checkpoint folder."""

import math
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch.nn.functional import binary_cross_entropy_with_logits
from torchrec import EmbeddingBagCollection

import headrace
from headrace.torch import (
    Checkpointer,
    Dataset,
    TorchRecBatch,
    embedding_configs,
    list_checkpoints,
    load_model,
)
from testbed.loop.world import ITEMS, USERS, Visits

BATCH_SIZE = 256
FEATURES = {
    "dense": [
        {"columns": ["price"], "ops": [{"op": "log"}, {"op": "normalize", "mean": 3, "std": 0.5}]}
    ],
    "sparse": [
        {"columns": ["user", "item"], "ops": [{"op": "modulo", "buckets": [USERS, ITEMS]}]},
    ],
}
_CANDIDATE = pa.schema({"user": pa.int64(), "item": pa.int64(), "price": pa.float32()})


class Factorization(torch.nn.Module):
    """The log-odds of a click: the user's embedding times the item's, and a term for the price."""

    def __init__(self, features: headrace.Loader | headrace.Transform) -> None:
        super().__init__()
        self.embeddings = EmbeddingBagCollection(embedding_configs(features, dim=8))
        self.dense = torch.nn.Linear(len(features.dense_names), 1)

    def forward(self, batch: TorchRecBatch) -> torch.Tensor:
        embedded = self.embeddings(batch.sparse_features)
        fit: torch.Tensor = (embedded["user"] * embedded["item"]).sum(dim=1)
        return fit + torch.flatten(self.dense(batch.dense_features))


class Trainer:
    """Follows the rows that pass a filter, and saves a checkpoint whenever it has caught up."""

    def __init__(self, url: str, rows: str, folder: Path, seed: int) -> None:
        job: dict[str, Any] = {
            "name": folder.name,
            "batch_size": BATCH_SIZE,
            "follow": True,
            "filter": rows,
            "labels": [{"columns": ["click"]}],
            **FEATURES,
        }
        self._loader = headrace.Loader(url, job, memory="32MiB")
        torch.manual_seed(seed)
        self._model = Factorization(self._loader)
        # Not Adagrad, whose steps shrink for ever and would fall behind the drift.
        self._optimizer = torch.optim.AdamW(self._model.parameters(), lr=0.03, weight_decay=0.02)
        self._checkpointer = Checkpointer(
            folder, self._loader, self._model, self._optimizer, min_interval=math.inf
        )

    def catch_up(self, rows: int) -> None:
        """Trains until the model has learnt that many rows, waiting for the join if need be."""
        steps = rows // BATCH_SIZE - self._checkpointer.steps
        for batch in islice(Dataset(self._loader), steps):
            self._optimizer.zero_grad()
            binary_cross_entropy_with_logits(self._model(batch), batch.labels).backward()  # type: ignore[no-untyped-call]
            self._optimizer.step()
            self._checkpointer.step(batch.cursor)
        self._checkpointer.save()

    def close(self) -> None:
        self._loader.close()


class Server:
    """Scores candidates with a folder's latest checkpoint."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._transform = headrace.Transform(FEATURES, _CANDIDATE)
        self._model = Factorization(self._transform).eval()
        self.checkpoint = 0
        """The number of the one in use. Before the first, all candidates score the same."""

    def score(self, visits: Visits) -> NDArray[np.float32]:
        shape = visits.candidates.shape
        if any(saved.number > self.checkpoint for saved in list_checkpoints(self._folder)):
            self.checkpoint = load_model(self._folder, self._model).number
        if not self.checkpoint:
            return np.zeros(shape, np.float32)
        columns = [visits.users.repeat(shape[1]), visits.candidates.ravel(), visits.prices.ravel()]
        batch = self._transform(pa.record_batch(columns, schema=_CANDIDATE))
        with torch.no_grad():
            scores: NDArray[np.float32] = self._model(batch.to_torchrec()).numpy()
        return scores.reshape(shape)
