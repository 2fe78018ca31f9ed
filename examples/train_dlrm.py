"""Trains TorchRec's DLRM in one pass over a Headrace job, testing on each batch before learning it.

python examples/train_dlrm.py headrace.toml job.toml          # in this process
python examples/train_dlrm.py http://127.0.0.1:7400 job.toml  # from a running service

With `--checkpoints FOLDER` it saves as it goes, for `serve_dlrm.py`, and resumes from there.
"""

import argparse
import warnings
from collections.abc import Iterator

import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torchmetrics.functional.classification import binary_auroc
from torchrec import EmbeddingBagCollection
from torchrec.models.dlrm import DLRM

import headrace
from headrace.torch import Checkpointer, embedding_configs

EMBEDDING_DIM = 16

warnings.filterwarnings("ignore", "Sparse invariant checks")  # about Adagrad's own tensors


def build_model(loader: headrace.Loader) -> DLRM:
    """A DLRM with the embedding tables that the job calls for."""
    tables = embedding_configs(loader, EMBEDDING_DIM)
    embeddings = EmbeddingBagCollection(tables, is_weighted=any(loader.weighted))
    for table in embeddings.embedding_bags.values():
        table.sparse = True  # a step then touches only the rows that its batch used
    return DLRM(
        embeddings,
        dense_in_features=len(loader.dense_names),
        dense_arch_layer_sizes=[32, EMBEDDING_DIM],
        over_arch_layer_sizes=[64, len(loader.label_names)],
    )


def test_then_train(
    loader: headrace.Loader, checkpoints: str | None = None
) -> Iterator[tuple[headrace.Batch, torch.Tensor]]:
    """Yields each batch with the logits that the model gave it before it had seen the labels.

    They have the shape of `to_torchrec().labels`: [B] for one label, and [B, L] for several.
    """
    torch.manual_seed(0)
    model = build_model(loader)
    optimizer = torch.optim.Adagrad(
        [
            {"params": model.sparse_arch.parameters(), "lr": 0.1},
            {"params": [*model.dense_arch.parameters(), *model.over_arch.parameters()], "lr": 0.02},
        ]
    )
    checkpointer = None
    if checkpoints is not None:
        named = torch.nn.ModuleDict({"dlrm": model})  # as the server names it
        checkpointer = Checkpointer(
            checkpoints, loader, named, optimizer, incremental=True, min_interval=1
        )
        checkpointer.restore()
    for batch in loader:
        inputs = batch.to_torchrec()
        logits = model(inputs.dense_features, inputs.sparse_features).view_as(inputs.labels)
        known = inputs.label_mask  # a row may lack some of its labels
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(logits[known], inputs.labels[known]).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        if checkpointer:
            checkpointer.step(batch.cursor)
        yield batch, logits.detach()
    if checkpointer:
        checkpointer.save()


def score(logits: torch.Tensor, labels: torch.Tensor) -> tuple[float, float]:
    """The log loss and the AUC of one label, over the rows that have it."""
    logits, labels = logits[~labels.isnan()], labels[~labels.isnan()]
    if not len(labels):
        return torch.nan, torch.nan
    loss = binary_cross_entropy_with_logits(logits, labels)
    return float(loss), float(binary_auroc(logits.sigmoid(), labels.long()))


def describe(names: list[str], logits: torch.Tensor, labels: torch.Tensor) -> str:
    by_label = zip(names, map(score, logits.T, labels.T), strict=True)
    return ";  ".join(f"{name} loss {loss:.4f}  AUC {auc:.4f}" for name, (loss, auc) in by_label)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a DLRM in one pass over a Headrace job.")
    parser.add_argument("source", help="a config's path, or a running service's address")
    parser.add_argument("job", help="labels of 0 or 1, and dense and hashed sparse features")
    parser.add_argument("--checkpoints", metavar="FOLDER", help="where to save, and resume from")
    arguments = parser.parse_args()

    logits, labels = [], []
    with headrace.Loader(arguments.source, arguments.job) as loader:
        names, steps = loader.label_names, test_then_train(loader, arguments.checkpoints)
        for step, (batch, batch_logits) in enumerate(steps, start=1):
            logits.append(batch_logits.view(len(batch), -1))
            labels.append(torch.from_numpy(batch.labels))
            if step % 50 == 0:
                result = describe(names, torch.cat(logits[-50:]), torch.cat(labels[-50:]))
                print(f"step {step:>6}  {result}", flush=True)

    if not logits:
        raise SystemExit("The job gave no new rows: import some, or check its filter.")
    rows = sum(map(len, labels))
    result = describe(names, torch.cat(logits)[rows // 2 :], torch.cat(labels)[rows // 2 :])
    print(f"second half of {rows:,} rows: {result}")


if __name__ == "__main__":
    main()
