"""The incremental checkpoints of a format fixture: a base, and a link with the rows that changed."""

from collections.abc import Sequence

import torch

import headrace
from headrace.torch import Checkpointer
from testbed.project import Project

FOLDER = "chain"
ROWS = 64
# The rows that each of the two steps trains.
TOUCHED = ([1, 2], [2, 40])


def make_model() -> tuple[torch.nn.Embedding, torch.optim.Adagrad]:
    model = torch.nn.Embedding(ROWS, 2, sparse=True)
    torch.nn.init.zeros_(model.weight)
    return model, torch.optim.Adagrad(model.parameters(), lr=0.5)


def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, rows: Sequence[int]) -> None:
    optimizer.zero_grad()
    model(torch.tensor(rows)).sum().backward()
    optimizer.step()


def train(project: Project) -> None:
    model, optimizer = make_model()
    with headrace.Loader(project.config, project.folder / "job.toml") as loader:
        folder = project.folder / FOLDER
        checkpointer = Checkpointer(folder, loader, model, optimizer, incremental=True)
        for rows, batch in zip(TOUCHED, loader, strict=False):
            step(model, optimizer, rows)
            checkpointer.step(batch.cursor)
            checkpointer.save()
