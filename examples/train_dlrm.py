"""Trains TorchRec's DLRM in one pass over a Headrace job, testing on each batch before learning it.

python examples/train_dlrm.py headrace.toml job.toml          # in this process
python examples/train_dlrm.py http://127.0.0.1:7400 job.toml  # from a running service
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
from headrace.torch import embedding_configs

EMBEDDING_DIM = 16

warnings.filterwarnings("ignore", "Sparse invariant checks")  # about Adagrad's own tensors


def build_model(loader: headrace.Loader) -> DLRM:
    """A DLRM with the embedding tables that the job calls for."""
    embeddings = EmbeddingBagCollection(embedding_configs(loader, EMBEDDING_DIM))
    for table in embeddings.embedding_bags.values():
        table.sparse = True  # a step then touches only the rows that its batch used
    return DLRM(
        embeddings,
        dense_in_features=len(loader.dense_names),
        dense_arch_layer_sizes=[32, EMBEDDING_DIM],
        over_arch_layer_sizes=[64, 1],
    )


def test_then_train(loader: headrace.Loader) -> Iterator[tuple[headrace.Batch, torch.Tensor]]:
    """Yields each batch with the logits that the model gave it before it had seen the labels."""
    torch.manual_seed(0)
    model = build_model(loader)
    optimizer = torch.optim.Adagrad(
        [
            {"params": model.sparse_arch.parameters(), "lr": 0.1},
            {"params": [*model.dense_arch.parameters(), *model.over_arch.parameters()], "lr": 0.02},
        ]
    )
    for batch in loader:
        inputs = batch.to_torchrec()
        logits = model(inputs.dense_features, inputs.sparse_features).flatten()
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(logits, inputs.labels.flatten()).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        yield batch, logits.detach()


def score(logits: torch.Tensor, labels: torch.Tensor) -> tuple[float, float]:
    """The log loss and the AUC."""
    loss = binary_cross_entropy_with_logits(logits, labels)
    return float(loss), float(binary_auroc(logits.sigmoid(), labels.long()))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a DLRM in one pass over a Headrace job.")
    parser.add_argument("source", help="a config's path, or a running service's address")
    parser.add_argument("job", help="a job with one label, and dense and hashed sparse features")
    arguments = parser.parse_args()

    logits, labels = [], []
    with headrace.Loader(arguments.source, arguments.job) as loader:
        for step, (batch, batch_logits) in enumerate(test_then_train(loader), start=1):
            logits.append(batch_logits)
            labels.append(torch.from_numpy(batch.labels).flatten())
            if step % 50 == 0:
                loss, auc = score(torch.cat(logits[-50:]), torch.cat(labels[-50:]))
                print(f"step {step:>6}  loss {loss:.4f}  AUC {auc:.4f}", flush=True)

    if not logits:
        raise SystemExit("The job gave no rows: import some, or check its filter.")
    rows = sum(map(len, labels))
    loss, auc = score(torch.cat(logits)[rows // 2 :], torch.cat(labels)[rows // 2 :])
    print(f"second half of {rows:,} rows: loss {loss:.4f}  AUC {auc:.4f}")


if __name__ == "__main__":
    main()
