"""A DLRM's training step in a CUDA graph. Its embeddings are only read, which makes it hungrier."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, embedding_bag

from headrace.torch import StaticBatch
from testbed.bench.workloads import BUCKETS

WARM_UP_STEPS = 3


def _layers(*widths: int) -> nn.Sequential:
    pairs = ((nn.Linear(*pair), nn.ReLU()) for pair in pairwise(widths))
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


class Dlrm(nn.Module):
    """MLPerf's layers, with one table for all keys."""

    def __init__(self, dense: int, keys: int, dim: int) -> None:
        super().__init__()
        self.keys = keys
        self.table = nn.Parameter(torch.randn(BUCKETS, dim) / dim, requires_grad=False)
        self.bottom = _layers(dense, 512, 256, dim)
        self.top = _layers(dim + (keys + 1) ** 2, 1024, 1024, 512, 256).append(nn.Linear(256, 1))

    def forward(self, batch: StaticBatch) -> torch.Tensor:
        ids = batch.sparse_features
        bags = embedding_bag(
            ids.values(), self.table, ids.offsets(), mode="sum", include_last_offset=True
        )
        pooled = bags.view(self.keys, ids.stride(), -1)[:, : batch.rows].transpose(0, 1)
        dense = self.bottom(batch.dense_features)
        features = torch.cat([dense[:, None], pooled.to(dense.dtype)], dim=1)
        products = (features @ features.transpose(1, 2)).flatten(1)
        logits = self.top(torch.cat([dense, products], dim=1)).squeeze(1)
        return binary_cross_entropy_with_logits(logits, batch.labels, batch.label_mask.float())


def training_step(batch: StaticBatch, dim: int) -> Callable[[], None]:
    """What trains on whatever `batch` holds. On the CPU there is no graph."""
    device, keys = batch.labels.device, len(batch.sparse_features.keys())
    with device:
        model = Dlrm(batch.dense_features.shape[1], keys, dim)
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.001)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, device.type == "cuda", False):
            loss = model(batch)
        loss.backward()
        optimizer.step()

    return _Graph(step) if device.type == "cuda" else step


class _Graph:
    def __init__(self, step: Callable[[], None]) -> None:
        self._step = step  # which owns the weights that the graph points to
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_STEPS):
                step()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            step()

    def __call__(self) -> None:
        self._graph.replay()
