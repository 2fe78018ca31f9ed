"""Compares the producers' ledger with the table, derived values with the oracle's, and what ranks
consumed with a replay.

Each check returns counts of what went wrong, by name. A sound run has only zeros. The table's rows
are never all kept as Python objects, since a long run has millions.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from testbed.chaos.events import COLUMNS, JOIN_WINDOW_SECONDS, clicked_keys, event
from testbed.chaos.ledger import Ledger, Request, ids_of
from testbed.derive_audit import disagreements

Row = Mapping[str, Any]
Findings = dict[str, int]


def audit_table(ledger: Ledger, rows: Iterable[Row]) -> Findings:
    ids: set[int] = set()
    twice = altered = misplaced = 0
    for position, row in enumerate(rows):
        twice += row["id"] in ids
        ids.add(row["id"])
        altered += {name: row[name] for name in COLUMNS} != event(row["id"])
        misplaced += row["_position"] != position
    return {
        "acknowledged, and neither in the table nor reported lost": sum(
            number not in ids for number in ledger.owed()
        ),
        "in the table twice": twice,
        "in the table but never sent": len(ids) - sum(n in ids for n in ids_of(ledger.events())),
        "altered": altered,
        "out of position": misplaced,
    }


def audit_join(
    ledger: Ledger, rows: Iterable[Row], note: Callable[[str], None] = print
) -> Findings:
    """`note` is told of each key and accept time at which clicks are missing."""
    clicks: defaultdict[int, list[tuple[Request, int]]] = defaultdict(list)
    for request in ledger.requests:
        if request.is_clicks:
            for key, count in Counter(clicked_keys(request.ids)).items():
                clicks[key].append((request, count))

    missed = twice = invented = 0
    noted = set()
    for row in rows:
        accepted, sent = row["_accept_time"].timestamp(), clicks.get(row["key"], [])
        opens, closes = accepted - JOIN_WINDOW_SECONDS, accepted + JOIN_WINDOW_SECONDS
        surely_in_time = sum(
            count
            for request, count in sent
            if request.acknowledged and opens < request.earliest and request.latest < closes
        )
        missed += row["click"] < surely_in_time
        if row["click"] < surely_in_time and (row["key"], accepted) not in noted:
            noted.add((row["key"], accepted))
            note(f"{row} should have {surely_in_time} clicks, of {sent}")
        twice += bool(sent) and row["click"] > sum(count for _, count in sent)
        invented += not sent and row["click"] != 0
    return {
        "events that miss a click": missed,
        "events with a click counted twice": twice,
        "events with a click never sent": invented,
    }


def audit_derived(rows: pa.Table, expected: Mapping[str, pa.Array]) -> Findings:
    wrong = disagreements(rows, expected)
    return {"derived values that differ from the oracle's": sum(map(len, wrong.values()))}


def audit_training(consumed: ArrayLike, replay: ArrayLike, ranks: int) -> Findings:
    """Rows are (position, fingerprint). Fewer rows than ranks may be left at the end."""
    got, wanted = (np.asarray(rows, np.int64).reshape(-1, 2) for rows in (consumed, replay))
    due = wanted[: len(got)] if len(wanted) - len(got) < ranks else wanted
    both = min(len(got), len(wanted))
    return {
        "never consumed": int(np.isin(due[:, 0], got[:, 0], invert=True).sum()),
        "consumed twice": len(got) - len(np.unique(got[:, 0])),
        "not as in the replay": len(got) - int((got[:both] == wanted[:both]).all(axis=1).sum()),
    }
