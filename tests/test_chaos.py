"""Short runs of `make chaos`, and that its audit sees each kind of damage."""

import json
import math
import sys
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from testbed.chaos.audit import audit_derived, audit_join, audit_table, audit_training
from testbed.chaos.events import FIRST_HOT_ID, event
from testbed.chaos.ledger import Ledger, Loss, Request
from testbed.chaos.remedies import losses
from testbed.checkout import ROOT
from testbed.process import Process


def run_chaos(folder, *arguments):
    """In a process of its own, since a run mounts its disks in a namespace."""
    report = folder / "report.json"
    command = [sys.executable, "-m", "testbed.chaos", "--seed=1", "--report", report, *arguments]
    run = Process("chaos", command, folder / "chaos.log", cwd=ROOT, env={"TMPDIR": str(folder)})
    run.spawn()
    try:
        run.wait(900)
    finally:
        run.stop()
        print(run.output())
    counts = json.loads(report.read_text())
    assert wrong(counts["findings"]) == {}
    assert run.exit_code == 0
    assert counts["activity"]["rows consumed"] > 1000
    assert counts["activity"]["items in their histories"] > 1000
    assert counts["activity"]["changes of a compactor's partitions"] >= 3
    return counts["faults"], counts["activity"]


def test_every_row_arrives_once_and_in_order_through_faults(tmp_path):
    faults, activity = run_chaos(tmp_path, "--faults=50")

    assert len(faults) >= 36
    for kind in ("kill -9", "SIGSTOP", "bit flip", "full disk", "power cut", "clock", "leader"):
        assert any(kind in dealt for dealt in faults), kind
    assert sum("deriver" in dealt for dealt in faults) >= 5
    assert activity["rows committed while faults went on"] > 0
    assert activity["bits flipped"] > 0
    assert activity["trainer resumes"] > 0


def test_every_event_gets_its_clicks_through_faults(tmp_path):
    kinds = "--kinds=join|ingest|compactor|spool's log|cut roles"
    faults, activity = run_chaos(tmp_path, "--faults=22", "--join", kinds)

    assert len(faults) >= 15 and "hot join key" in faults
    assert activity["events joined with a click"] > 100


def wrong(findings):
    return {name: count for name, count in findings.items() if count}


def table_of(*ids):
    return [{**event(number), "_position": position} for position, number in enumerate(ids)]


MISSING = "acknowledged, and neither in the table nor reported lost"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (table_of(2, 1), {}),
        (table_of(1, 3, 2), {}),
        (table_of(1), {MISSING: 1}),
        (table_of(1, 2, 3, 3), {"in the table twice": 1}),
        (table_of(1, 2, 4), {"in the table but never sent": 1}),
        ([*table_of(1), {**event(2), "_position": 1, "history": []}], {"altered": 1}),
        ([*table_of(1), {**event(2), "_position": 2}], {"out of position": 1}),
    ],
)
def test_the_audit_of_the_table(rows, expected):
    ledger = Ledger([Request(range(1, 3), acknowledged=True), Request(range(3, 4))])
    assert wrong(audit_table(ledger, rows)) == expected


@pytest.mark.parametrize(
    ("loss", "number", "resent", "expected"),
    [
        (Loss(0, 10.5, 20), None, 0, {}),
        (Loss(0, 11.5, 20), None, 0, {MISSING: 1}),
        (Loss(0, 5, 9.5), None, 0, {MISSING: 1}),
        (Loss(1, 10.5, 20), None, 0, {MISSING: 1}),
        (Loss(0, 10.5, 20), ("numbered", 0), 1, {MISSING: 1}),
    ],
)
def test_a_report_excuses_only_what_it_covers_and_cannot_be_resent(loss, number, resent, expected):
    lost = Request(range(1), number=number, nodes={0}, earliest=10, latest=11, acknowledged=True)
    ledger = Ledger([lost])
    assert len(ledger.report(loss)) == resent
    assert wrong(audit_table(ledger, [])) == expected


def test_a_salvage_report_is_read_for_its_spans():
    report = (
        "kept 3 entries, the last from 1970-01-01T00:00:01Z\n"
        "lost 1 entry accepted between 1970-01-01T00:00:10Z and 1970-01-01T00:00:12.5Z\n"
        "lost 2 entries accepted after 1970-01-01T00:00:20Z\n"
        "lost some entries\n"
    )
    spans = [(round(loss.start, 1), round(loss.end, 1)) for loss in losses(0, report)]
    assert spans == [(10, 12.5), (20, math.inf)]


def test_the_audit_of_derived_values():
    rows = pa.table({"recent.id": [[], [1], [1, 2]], "lately.events": [0, 1, 2]})
    expected = {name: rows[name].combine_chunks() for name in rows.column_names}
    assert wrong(audit_derived(rows, expected)) == {}
    expected["recent.id"] = pa.array([[], [2], [2, 1]])
    assert list(audit_derived(rows, expected).values()) == [2]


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


HOT = range(FIRST_HOT_ID, FIRST_HOT_ID + 5)


@pytest.mark.parametrize(
    ("clicked", "sent_between", "click", "expected"),
    [
        (range(3, 4), (101, 102), 1, {}),
        (range(3, 4), (101, 104), 0, {}),
        (range(3, 4), (98, 99), 0, {"events that miss a click": 1}),
        (range(3, 4), (101, 102), 2, {"events with a click counted twice": 1}),
        (range(4, 7), (101, 102), 1, {"events with a click never sent": 1}),
        (HOT, (101, 102), 5, {}),
        (HOT, (101, 102), 4, {"events that miss a click": 1}),
        (HOT, (101, 102), 6, {"events with a click counted twice": 1}),
    ],
)
def test_the_audit_of_the_join(clicked, sent_between, click, expected):
    earliest, latest = sent_between
    clicks = Request(clicked, True, earliest=earliest, latest=latest, acknowledged=True)
    row = {"key": clicked[0], "click": click, "_accept_time": datetime.fromtimestamp(100, UTC)}
    assert wrong(audit_join(Ledger([clicks]), [row])) == expected
