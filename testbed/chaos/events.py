"""The run's events and job. An event's values follow from its id, so the audit can check them."""

from typing import Any

COLUMNS = {"id": "int64", "price": "float32", "user": "string", "history": "list<int64>"}

JOIN_WINDOW_SECONDS = 3
# With `sum`, an outcome that was counted twice shows as 2.
JOIN = {
    "key": "id",
    "window": f"{JOIN_WINDOW_SECONDS}s",
    "outcomes": {"click": {"type": "int32", "default": 0, "combine": "sum"}},
}

JOB = {
    "name": "chaos",
    "filter": "price > 0",
    "shuffle_seed": 7,
    "dense": [{"columns": ["price"], "ops": [{"op": "log1p"}]}],
    "sparse": [{"columns": ["user", "history"], "ops": [{"op": "hash", "buckets": 1_000_003}]}],
}


def event(number: int) -> dict[str, Any]:
    return {
        "id": number,
        "price": float(number % 10),
        "user": None if number % 17 == 0 else f"user-{number % 1009}",
        "history": [number + n for n in range(number % 4)],
    }


def is_clicked(number: int) -> bool:
    return number % 3 == 0
