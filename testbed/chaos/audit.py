"""Compares the producers' ledger with the table, and what ranks consumed with a replay.

Each check returns counts of what went wrong, by name. A sound run has only zeros.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from testbed.chaos.events import COLUMNS, JOIN_WINDOW_SECONDS, event
from testbed.chaos.producers import Ledger

Row = Mapping[str, Any]
Findings = dict[str, int]


def audit_table(ledger: Ledger, rows: Sequence[Row]) -> Findings:
    copies = Counter(row["id"] for row in rows)
    return {
        "acknowledged but not in the table": len(ledger.acknowledged - copies.keys()),
        "in the table twice": len(rows) - len(copies),
        "in the table but never sent": len(copies.keys() - ledger.acknowledged - ledger.in_doubt),
        "altered": sum({name: row[name] for name in COLUMNS} != event(row["id"]) for row in rows),
        "out of position": sum(row["_position"] != n for n, row in enumerate(rows)),
    }


def audit_join(ledger: Ledger, rows: Sequence[Row]) -> Findings:
    def surely_in_time(row: Row) -> bool:
        accepted = row["_accept_time"].timestamp()
        return all(abs(time - accepted) < JOIN_WINDOW_SECONDS for time in ledger.clicks[row["id"]])

    clicked = [row for row in rows if row["id"] in ledger.clicks]
    others = [row for row in rows if row["id"] not in ledger.clicks]
    return {
        "clicks turned into negatives": sum(not r["click"] and surely_in_time(r) for r in clicked),
        "clicks counted twice": sum(row["click"] > 1 for row in clicked),
        "clicks never sent": sum(row["click"] != 0 for row in others),
    }


def audit_training(
    consumed: Sequence[tuple[int, int]], replay: Sequence[tuple[int, int]], ranks: int
) -> Findings:
    """Rows are (position, fingerprint). Fewer rows than ranks may be left at the end."""
    copies = Counter(position for position, _ in consumed)
    due = replay[: len(consumed)] if len(replay) - len(consumed) < ranks else replay
    return {
        "never consumed": sum(position not in copies for position, _ in due),
        "consumed twice": len(consumed) - len(copies),
        "not as in the replay": len(consumed) - sum(map(tuple.__eq__, consumed, replay)),
    }
