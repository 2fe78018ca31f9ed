"""After erasures, amendments and changes to a side table, derived values still agree with DuckDB."""

import shutil

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from random_events import (
    HISTORY,
    LOOKUP,
    ONE_OF_EACH,
    Events,
    add,
    config,
    make_table,
    random_sections,
)

from testbed.derive_audit import audit, explain, read_contents, read_sources
from testbed.derive_oracle import expected_columns, sections

TOTALS = ("rows", "count", "sum", "avg")


def wrong_from(project, first_row, names=None):
    """What is wrong with the rows from that index on, given the table as it now stands."""
    table = read_contents(project.config)
    expected = expected_columns(table, read_sources(project.config))
    expected = {name: expected[name][first_row:] for name in names or expected}
    return explain(table.rows[first_row:], expected)


@pytest.mark.parametrize("seed", range(3))
def test_an_erasure_recomputes_histories_and_extremes_and_keeps_totals(make_project, seed):
    events, derive = Events(seed), random_sections(100 + seed)
    project = make_table(make_project, events, config(derive))
    add(project, *(events.take(200) for _ in range(4)))
    project.run("derive", "--once")
    before = read_contents(project.config).rows
    deriver = project.start("derive") if seed else None

    project.run("erase", "--where", "id % 11 = 3 OR user = 'u'")
    after = read_contents(project.config).rows
    before = before.filter(pc.is_in(before["id"], after["id"]))
    derived = [name for name in after.column_names if "." in name]
    totals = [name for name in derived if name.partition(".")[2] in TOTALS]
    assert len(after) < 750 and not after.equals(before)
    assert after.select(totals).equals(before.select(totals))
    assert wrong_from(project, 0, [name for name in derived if name not in totals]) == []

    add(project, events.take(200))
    if not deriver:
        project.run("derive", "--once")
    assert wrong_from(project, len(after)) == []


def test_an_erasure_in_the_side_table_clears_the_copies(make_project):
    events = Events(3)
    project = make_table(make_project, events, config(ONE_OF_EACH))
    add(project, events.take(400), events.take(400))
    project.run("derive", "--once")

    def copies():
        rows = read_contents(project.config).rows
        lists = rows["clicked.about.category"].combine_chunks().flatten()
        return [column.to_pylist().count("kind-2") for column in (rows["about.category"], lists)]

    assert min(copies()) > 0
    project.run("erase", "--config", LOOKUP["table"], "--where", "category = 'kind-2'")
    assert copies() == [0, 0]
    assert wrong_from(project, 0, ["clicked.about.category"]) == []
    add(project, events.take(200))
    project.run("derive", "--once")
    assert wrong_from(project, 800) == []


@pytest.mark.parametrize("loses_state", [False, True])
@pytest.mark.parametrize(
    "change", ["click = 1 - click", "user = 'u'", "ts = ts - INTERVAL 1 MINUTE"]
)
def test_later_rows_see_an_amendment_and_earlier_ones_after_a_rebuild(
    make_project, change, loses_state
):
    events = Events(4)
    project = make_table(make_project, events, config(ONE_OF_EACH))
    add(project, events.take(300), events.take(300))
    project.run("derive", "--once")
    before = read_contents(project.config).rows

    amended = project.run("amend", "--set", change, "--where", "id % 2 = 0 AND id > 200")
    assert HISTORY["name"] in amended.stdout + amended.stderr
    if loses_state:
        shutil.rmtree(project.folder / "derive-state")
    add(project, events.take(100))
    project.run("derive", "--once")
    assert wrong_from(project, 600) == []
    derived = [name for name in before.column_names if "." in name]
    assert read_contents(project.config).rows[:600].select(derived).equals(before.select(derived))
    assert audit(project.config) != []

    for _, section in sections({"derive": ONE_OF_EACH}):
        project.run("derive", "--once", "--rebuild", section["name"])
    assert audit(project.config) == []


@pytest.mark.parametrize("items_have_times", [True, False])
def test_a_lookup_sees_the_side_table_as_it_stood_at_the_fill(make_project, items_have_times):
    events = Events(5)
    project = make_table(make_project, events, config(ONE_OF_EACH), items_have_times)
    deriver = project.start("derive")
    parts = []
    for _ in range(3):
        first = events.count
        add(project, events.take(200))
        assert wrong_from(project, first) == []
        parts.append(read_contents(project.config).rows[first:])
        add(project, events.items(), config=LOOKUP["table"])
    assert read_contents(project.config).rows.equals(pa.concat_tables(parts))
    assert audit(project.config) != []
    assert deriver.stop() == 0
