"""The run's events and job. An event's values follow from its id, so the audit can check them."""

from typing import Any

COLUMNS = {
    "id": "int64",
    "key": "int64",
    "price": "float32",
    "user": "string",
    "history": "list<int64>",
}

JOIN_WINDOW_SECONDS = 3
# With `sum`, an outcome that was counted twice shows.
JOIN = {
    "key": "key",
    "window": f"{JOIN_WINDOW_SECONDS}s",
    "outcomes": {"click": {"type": "int32", "default": 0, "combine": "sum"}},
}

# From this id on, runs of events share a join key, and each brings a click on it.
FIRST_HOT_ID = 9 * 10**9
EVENTS_A_HOT_KEY = 2500

USERS = 1009
# The table that the lookup reads. It lacks some users.
PROFILES_CONFIG = "profiles/headrace.toml"
PROFILE_COLUMNS = {"name": "string", "segment": "int32"}
PROFILES = [{"name": f"user-{n}", "segment": n * n % 97} for n in range(USERS) if n % 13]

JOB = {
    "name": "chaos",
    "filter": "price > 0",
    "shuffle_seed": 7,
    "dense": [{"columns": ["price", "lately.events"], "ops": [{"op": "log1p"}]}],
    "sparse": [
        {
            "columns": ["user", "history", "recent.id"],
            "ops": [{"op": "hash", "buckets": 1_000_003}],
        }
    ],
}


def derived(join: bool) -> dict[str, Any]:
    """A row's time is its accept time, so faults make rows late, and a request's rows tie."""
    profile = {"name": "profile", "table": PROFILES_CONFIG, "on": {"user": "name"}}
    recent = {"name": "recent", "by": "user", "where": "price > 2", "last": 5, "within": "20s"}
    values = {"events": "count(*)", "spent": "sum(price)", "newest": "max(id)"}
    values |= {"clicks": "sum(click)"} if join else {}
    return {
        "lookup": [{**profile, "columns": ["segment"]}],
        "history": [{**recent, "columns": ["id", "profile.segment"]}],
        "window": [{"name": "lately", "by": "user", "over": "12s", "values": values}],
    }


def event(number: int) -> dict[str, Any]:
    return {
        "id": number,
        "key": join_key(number),
        "price": float(number % 10),
        "user": None if number % 17 == 0 else f"user-{number % USERS}",
        "history": [number + n for n in range(number % 4)],
    }


def join_key(number: int) -> int:
    return number - max(0, number - FIRST_HOT_ID) % EVENTS_A_HOT_KEY


def clicked_keys(ids: range) -> list[int]:
    """The key of each click that goes with these events."""
    return [join_key(number) for number in ids if number % 3 == 0 or number >= FIRST_HOT_ID]
