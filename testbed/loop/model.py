"""The model, its trainer and its server. The two share nothing but a checkpoint folder."""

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
    Follower,
    TorchRecBatch,
    embedding_configs,
    list_checkpoints,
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
            folder,
            self._loader,
            self._model,
            self._optimizer,
            incremental=True,
            min_interval=math.inf,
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
        self._following: tuple[Factorization, Follower] | None = None
        self.checkpoint = 0
        """The number of the one in use. Before the first, all candidates score the same."""

    def score(self, visits: Visits) -> NDArray[np.float32]:
        shape = visits.candidates.shape
        if self._following is None:
            if not list_checkpoints(self._folder):
                return np.zeros(shape, np.float32)
            model = Factorization(headrace.Transform.from_checkpoint(self._folder)).eval()
            self._following = model, Follower(self._folder, model)
        model, follower = self._following
        if newer := follower.refresh():
            self.checkpoint = newer.number
        columns = [visits.users.repeat(shape[1]), visits.candidates.ravel(), visits.prices.ravel()]
        batch = follower.transform(pa.record_batch(columns, schema=_CANDIDATE))
        with torch.no_grad():
            scores: NDArray[np.float32] = model(batch.to_torchrec()).numpy()
        return scores.reshape(shape)
