"""A short run of `make chaos`, and that its audit sees each kind of damage."""

from datetime import UTC, datetime

import pytest

from testbed.chaos.audit import audit_join, audit_table, audit_training
from testbed.chaos.events import event
from testbed.chaos.producers import Ledger
from testbed.chaos.run import run


@pytest.mark.parametrize("join", [False, True], ids=["labelled", "joined"])
def test_every_row_arrives_once_and_in_order_through_faults(tmp_path, join):
    report = run(tmp_path, seed=1, count=26, join=join)

    assert wrong(report.findings) == {}
    assert len(report.faults) >= 18
    assert report.activity["rows committed while faults went on"] > 0
    assert report.activity["changes of a compactor's partitions"] > 3
    assert report.activity["trainer resumes"] > 0
    assert report.activity["rows consumed"] > 1000
    assert not join or report.activity["clicks joined"] > 100


def wrong(findings):
    return {name: count for name, count in findings.items() if count}


def table_of(*ids):
    return [{**event(number), "_position": position} for position, number in enumerate(ids)]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (table_of(2, 1), {}),
        (table_of(1, 3, 2), {}),
        (table_of(1), {"acknowledged but not in the table": 1}),
        (table_of(1, 2, 3, 3), {"in the table twice": 1}),
        (table_of(1, 2, 4), {"in the table but never sent": 1}),
        ([*table_of(1), {**event(2), "_position": 1, "history": []}], {"altered": 1}),
        ([*table_of(1), {**event(2), "_position": 2}], {"out of position": 1}),
    ],
)
def test_the_audit_of_the_table(rows, expected):
    assert wrong(audit_table(Ledger(acknowledged={1, 2}, in_doubt={3}), rows)) == expected


A, B, C, D = (2, 20), (0, 0), (1, 10), (3, 30)


@pytest.mark.parametrize(
    ("consumed", "expected"),
    [
        ([A, B, C, D], {}),
        ([A, B, C], {}),
        ([A, B], {"never consumed": 2}),
        ([A, C, D], {"never consumed": 1, "not as in the replay": 2}),
        ([A, B, C, D, D], {"consumed twice": 1, "not as in the replay": 1}),
        ([B, A, C, D], {"not as in the replay": 2}),
        ([A, B, C, (3, 31)], {"not as in the replay": 1}),
    ],
)
def test_the_audit_of_training(consumed, expected):
    assert wrong(audit_training(consumed, [A, B, C, D], ranks=2)) == expected


@pytest.mark.parametrize(
    ("sent_between", "click", "expected"),
    [
        ((101, 102), 1, {}),
        ((101, 104), 0, {}),
        ((98, 99), 0, {"clicks turned into negatives": 1}),
        ((101, 102), 2, {"clicks counted twice": 1}),
        (None, 1, {"clicks never sent": 1}),
    ],
)
def test_the_audit_of_the_join(sent_between, click, expected):
    ledger = Ledger(clicks={3: sent_between} if sent_between else {})
    row = {"id": 3, "click": click, "_accept_time": datetime.fromtimestamp(100, UTC)}
    assert wrong(audit_join(ledger, [row])) == expected
