"""A ranking log: each request shows one user 16 candidates, and each row has that user's history."""

import numpy as np
import pyarrow as pa

from testbed.traffic import Traffic, scramble

CANDIDATES = 16
HISTORY_LENGTH = 256
USERS = 10_000_000
ITEMS = 1_000_000
CATEGORIES = 1000
NUMBERS = ("I1", "I2", "I3", "I4")

COLUMNS = {
    "click": "int32",
    **dict.fromkeys(NUMBERS, "int32"),
    **dict.fromkeys(("item", "category", "user"), "int64"),
    "history": "list<int64>",
}


def draw(seed: int, rows: int) -> pa.RecordBatch:
    """The click and the numbers are Criteo-shaped, and items are popular by Zipf's law."""
    random, requests = np.random.default_rng(seed), rows // CANDIDATES

    def items(count: int) -> np.ndarray:
        ranks = (ITEMS ** random.random(count)).astype(np.int64)
        return scramble(ranks, salt=0).astype(np.int64)

    candidates = items(rows)
    histories = items(requests * HISTORY_LENGTH).reshape(requests, -1).repeat(CANDIDATES, axis=0)
    offsets = np.arange(rows + 1, dtype=np.int32) * HISTORY_LENGTH
    shown = Traffic(seed).rows(rows)
    return pa.RecordBatch.from_pydict(
        {name: shown[name] for name in ("click", *NUMBERS)}
        | {
            "item": candidates,
            "category": candidates % CATEGORIES,
            "user": random.integers(USERS, size=requests).repeat(CANDIDATES),
            "history": pa.ListArray.from_arrays(offsets, histories.ravel()),
        }
    )
