"""Predicts a customer's next items from their history, testing on each batch before learning it.

    python examples/train_sequence.py headrace.toml job.toml
    python examples/train_sequence.py headrace.toml job.toml --recommend 17850 --features URL

`examples/retail/` has the config and the job. The history and the counts are derived columns.
"""

import argparse
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
from torch import nn
from torch.nn.functional import cross_entropy, silu
from torchrec import KeyedJaggedTensor

import headrace

DIM = 32
NEGATIVES = 256
# About the 14 days that the window counts, so that the counts say how often an item is drawn.
RECENT_ROWS = 16_384
AGE_BUCKETS = 32
HISTORY_KEYS = ["user", "bought.StockCode", "bought.Quantity", "bought.InvoiceDate"]
CANDIDATE_KEYS = ["StockCode", "Quantity", "InvoiceDate"]

warnings.filterwarnings("ignore", "Sparse invariant checks")  # about Adagrad's own tensors


@dataclass
class Rows:
    """A batch as HSTU's trainer takes it: a user with lists of equal length, and the candidates."""

    history: KeyedJaggedTensor
    candidates: KeyedJaggedTensor
    sales: torch.Tensor

    @classmethod
    def of(cls, batch: headrace.Batch) -> "Rows":
        batch = batch.expanded()
        features = batch.to_torchrec().sparse_features
        history, candidates = (
            features.permute([batch.keys.index(key) for key in keys])
            for keys in (HISTORY_KEYS, CANDIDATE_KEYS)
        )
        return cls(history, candidates, torch.from_numpy(batch.dense[:, 0]))

    @property
    def items(self) -> torch.Tensor:
        items: torch.Tensor = self.candidates["StockCode"].values()
        return items


class NextItem(nn.Module):
    """One layer of HSTU's pointwise attention, from the customer to each entry of the history."""

    def __init__(self, features: headrace.Loader, use_history: bool = True) -> None:
        super().__init__()
        buckets = dict(zip(features.keys, features.buckets, strict=True))
        self.use_history = use_history
        self.users, self.items, self.actions = (
            nn.Embedding(buckets[key] or 0, DIM, sparse=True)
            for key in ("user", "StockCode", "Quantity")
        )
        self.popularity = nn.Embedding(self.items.num_embeddings, 1, sparse=True)
        self.age_bias = nn.Embedding(AGE_BUCKETS, 1, sparse=True)
        for table in (self.users, self.items, self.actions, self.popularity, self.age_bias):
            nn.init.normal_(table.weight, std=0.05)
        self.query, self.key, self.gate = (nn.Linear(DIM, DIM) for _ in range(3))

    def forward(self, rows: Rows) -> tuple[torch.Tensor, torch.Tensor]:
        """A vector for each invoice in the batch, and the invoice of each row."""
        users, now = rows.history["user"].values(), rows.candidates["InvoiceDate"].values()
        starts_invoice = torch.ones_like(users, dtype=torch.bool)
        starts_invoice[1:] = (users[1:] != users[:-1]) | (now[1:] != now[:-1])
        firsts, invoices = starts_invoice.nonzero().flatten(), starts_invoice.cumsum(0) - 1
        user = self.users(users[firsts])
        lengths = rows.history["bought.StockCode"].lengths()[firsts]
        if not self.use_history or not lengths.any():
            return user, invoices

        places = torch.arange(int(lengths.max()))
        is_entry = places < lengths[:, None]
        entries = (rows.history["bought.StockCode"].offsets()[firsts, None] + places) * is_entry
        items, actions, times = (rows.history[key].values()[entries] for key in HISTORY_KEYS[1:])
        tokens = self.items(items) + self.actions(actions)
        ages = (now[firsts, None] - times).clamp(min=1).log2().long().clamp(max=AGE_BUCKETS - 1)
        affinity = torch.einsum("gd,gnd->gn", self.query(user), self.key(tokens))
        attention = silu(1 + affinity + self.age_bias(ages).squeeze(2)) * is_entry
        attended = (
            torch.einsum("gn,gnd->gd", attention, tokens) / lengths.clamp(min=1)[:, None] ** 0.5
        )
        return user + attended * silu(1 + self.gate(user)), invoices

    def score(self, vectors: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
        """The score of each of `items` for each vector."""
        scores: torch.Tensor = vectors @ self.items(items).T + self.popularity(items).T
        return scores


class Learner:
    """Trains by a sampled softmax, and ranks each row's item among all those seen so far."""

    def __init__(
        self, loader: headrace.Loader, negatives: str, seed: int = 0, use_derived: bool = True
    ) -> None:
        torch.manual_seed(seed)
        self.model = NextItem(loader, use_history=use_derived)
        self._optimizer = torch.optim.Adagrad(self.model.parameters(), lr=0.1)
        self._negatives, self._use_derived = negatives, use_derived
        self._is_seen = torch.zeros(self.model.items.num_embeddings, dtype=torch.bool)
        self._recent_items, self._recent_sales = torch.zeros(0, dtype=torch.long), torch.zeros(0)

    @torch.no_grad()
    def ranks(self, rows: Rows) -> torch.Tensor:
        """For each row, how many items score at least as high as its own. A new item is a miss."""
        catalogue = self._is_seen.nonzero().flatten()
        vectors, invoices = self.model(rows)
        ranks = torch.full_like(rows.items, len(self._is_seen))
        known = self._is_seen[rows.items]
        scores = self.model.score(vectors, catalogue)[invoices[known]]
        own = scores.gather(1, torch.searchsorted(catalogue, rows.items[known])[:, None])
        ranks[known] = (scores >= own).sum(dim=1)
        return ranks

    def learn(self, rows: Rows) -> None:
        self._is_seen[rows.items] = True
        negatives, log_q, own_log_q = self._sample(rows)
        vectors, invoices = self.model(rows)
        own = (vectors[invoices] * self.model.items(rows.items)).sum(dim=1)
        own = own + self.model.popularity(rows.items).flatten() - own_log_q
        others = (self.model.score(vectors, negatives) - log_q)[invoices]
        others = others.masked_fill(negatives == rows.items[:, None], -torch.inf)
        loss = cross_entropy(torch.cat([own[:, None], others], dim=1), torch.zeros_like(rows.items))
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        self._optimizer.step()

    def _sample(
        self, rows: Rows
    ) -> tuple[torch.Tensor, torch.Tensor | float, torch.Tensor | float]:
        """Negatives, and the log of how often they and the rows' items are drawn, up to a constant."""
        if self._negatives == "uniform":
            catalogue = self._is_seen.nonzero().flatten()
            return catalogue[torch.randint(len(catalogue), [NEGATIVES])], 0.0, 0.0
        self._recent_items = torch.cat([self._recent_items, rows.items])[-RECENT_ROWS:]
        self._recent_sales = torch.cat([self._recent_sales, rows.sales])[-RECENT_ROWS:]
        drawn = torch.randint(len(self._recent_items), [NEGATIVES])
        if not self._use_derived:
            return self._recent_items[drawn], 0.0, 0.0
        # Best-sellers are drawn most, and without this correction the model would learn to shun them.
        return self._recent_items[drawn], self._recent_sales[drawn].log1p(), rows.sales.log1p()


def test_then_train(learner: Learner, batches: Iterable[headrace.Batch]) -> Iterator[torch.Tensor]:
    """Yields each batch's ranks, from before the model had seen it."""
    for rows in map(Rows.of, batches):
        yield learner.ranks(rows)
        learner.learn(rows)


def quality(ranks: torch.Tensor) -> tuple[float, float]:
    """The hit rate and the NDCG of the top ten."""
    is_hit = ranks <= 10
    return float(is_hit.float().mean()), float((is_hit / (ranks + 1).log2()).mean())


def recommend(
    model: NextItem, transform: headrace.Transform, customer: int, on_offer: dict[str, str]
) -> list[str]:
    """The best five of the items on offer. The request has no history: the service adds it."""
    request: list[dict[str, Any]] = [
        {
            "CustomerID": customer,
            "StockCode": code,
            "Quantity": 1,
            "InvoiceDate": "2011-12-10T09:00:00Z",
        }
        for code in on_offer
    ]
    rows = Rows.of(transform(request))
    with torch.no_grad():
        scores = model.score(model(rows)[0], rows.items)[0]
    offers = list(on_offer.items())
    return [" ".join(offers[best]) for best in scores.argsort(descending=True)[:5]]


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a sequence model on the retail log.")
    add = parser.add_argument
    add("config", help="the table's headrace.toml")
    add("job", help="examples/retail/job.toml")
    add("--negatives", choices=["recent", "uniform"], default="recent", help="where they come from")
    add("--recommend", type=int, metavar="CUSTOMER", help="then choose items for this customer")
    add("--features", default="http://127.0.0.1:7400", metavar="URL", help="for --recommend")
    arguments = parser.parse_args()

    last_batches: deque[pa.RecordBatch] = deque(maxlen=4)

    def noting_items(loader: headrace.Loader) -> Iterator[headrace.Batch]:
        for batch in loader:
            last_batches.append(batch.passthrough)
            yield batch

    with headrace.Loader(arguments.config, arguments.job) as loader:
        learner = Learner(loader, arguments.negatives)
        by_batch = list(test_then_train(learner, noting_items(loader)))
    if not by_batch:
        raise SystemExit("The job gave no rows: import some, or check its filter.")
    ranks = torch.cat(by_batch)
    hit_rate, ndcg = quality(ranks[len(ranks) // 2 :])
    print(f"second half of {len(ranks):,} rows: HR@10 {hit_rate:.4f}  NDCG@10 {ndcg:.4f}")

    if arguments.recommend is not None:
        schema = headrace.dataset(arguments.config).schema
        transform = headrace.Transform(arguments.job, schema, features=arguments.features)
        sold = pa.Table.from_batches(last_batches).to_pydict()
        on_offer = dict(zip(sold["StockCode"], sold["Description"], strict=True))
        print(f"for customer {arguments.recommend}, of the {len(on_offer)} items sold last:")
        for line in recommend(learner.model, transform, arguments.recommend, on_offer):
            print(f"  {line}")


if __name__ == "__main__":
    main()
