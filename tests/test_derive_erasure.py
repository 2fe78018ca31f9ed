"""An erasure reaches derived columns, derivers' states, and the copies in other tables."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from interruptions import run_through_kills
from table_contents import lines, read_rows

from testbed.checkout import BINARY
from testbed.derive_audit import explain, read_contents, read_sources
from testbed.derive_oracle import expected_columns
from testbed.process import Process, wait_for

START = datetime(2026, 3, 1, tzinfo=UTC)
COLUMNS = {
    "id": "int64",
    "user": "string",
    "item": "int32",
    "ts": "timestamp",
    "click": "int32",
    "spend": "float32",
}
RECENT = {"name": "recent", "by": "user", "columns": ["item"], "last": 2}
TOTALS = ["w.n", "w.sum", "w.avg", "by_kind.n"]


def at(minutes):
    return (START + timedelta(minutes=minutes)).isoformat()


def events_config(derive, **more):
    table = {"name": "events", "event_time": "ts", "commit_interval": "50ms"}
    return {"table": table, "columns": COLUMNS, "derive": derive, **more}


def add(project, *files):
    folder = project.folder / f"in-{len(list(project.folder.glob('in-*')))}"
    for number, rows in enumerate(files):
        project.write(f"{folder}/{number}.jsonl", lines(rows))
    project.run("import", folder)
    return project


def erase(project, where, *flags):
    return json.loads(project.run("erase", "--where", where, "--json", *flags).stdout)


def column(project, name):
    return [row[name] for row in read_rows(project, name)]


def random_events(draw, ids):
    """With ties, nulls, late rows and a hot key."""
    return [
        {
            "id": id,
            "user": draw.choice(["hot"] * 4 + ["a", "b", "c", None]),
            "item": draw.choice([*range(6), None]),
            "ts": draw.choice([at(id // 2)] * 8 + [at(draw.randrange(id + 1) // 2), None]),
            "click": draw.choice([0, 1, 1, None]),
            "spend": draw.choice([None, *range(20)]),
        }
        for id in ids
    ]


def make_shop(make_project, seed, files=4):
    """Events that look up versioned items, which name the kinds that a third table describes."""
    draw = random.Random(seed)
    items = make_project(
        {
            "table": {"name": "items", "event_time": "since"},
            "columns": {"id": "int64", "since": "timestamp", "kind": "string", "price": "int32"},
        }
    )
    versions = [
        {"id": id, "since": at(since), "kind": draw.choice("xyz"), "price": draw.randrange(4)}
        for since in (-1, 20, 50)
        for id in range(5)
    ]
    add(items, versions)
    kinds = make_project({"table": {"name": "kinds"}, "columns": {"k": "string", "tax": "int32"}})
    add(kinds, [{"k": kind, "tax": tax} for tax, kind in enumerate("xyz")])
    item = {"name": "it", "table": str(items.config), "on": {"item": "id"}}
    kind = {"name": "kind", "table": str(kinds.config), "on": {"it.kind": "k"}}
    values = {"n": "count(*)", "sum": "sum(spend)", "avg": "avg(spend)"}
    values |= {"low": "min(spend)", "high": "max(spend)", "who": "max(user)"}
    derive = {
        "lookup": [item | {"columns": ["kind", "price"]}, kind | {"columns": ["tax"]}],
        "history": [
            RECENT,
            {
                "name": "clicked",
                "by": "user",
                "columns": ["it.kind", "kind.tax", "ts", "w.high"],
                "where": "click = 1 AND it.price > 0",
                "last": 4,
                "within": "30m",
                "delay": "2m",
            },
        ],
        "window": [
            {"name": "w", "by": "item", "over": "20m", "hop": "5m", "values": values},
            {
                "name": "by_kind",
                "by": "it.kind",
                "over": "10m",
                "values": {"n": "count(*)", "top": "max(it.price)", "low": "min(w.low)"},
            },
        ],
    }
    events = make_project(events_config(derive))
    add(events, *(random_events(draw, range(n * 40, n * 40 + 40)) for n in range(files)))
    events.run("derive", "--once")
    return events, items


def totals(project):
    return {row.pop("id"): row for row in read_rows(project, "id", *TOTALS)}


def assert_as_if_never_there(project, totals_before):
    """But for counts, sums and averages, which stay."""
    table = read_contents(project.config)
    expected = expected_columns(table, read_sources(project.config))
    assert explain(table.rows, {k: v for k, v in expected.items() if k not in TOTALS}) == []
    assert totals(project).items() <= totals_before.items()


def assert_nothing_lingers(project):
    store = project.folder / "table"
    in_use = json.loads(project.run("log", "--files", "--json").stdout)
    assert set(store.glob("data/*/*.parquet")) == {store / file["path"] for file in in_use}
    # A kill in mid-write leaves `name#1`, which the store never lists.
    assert not [path for path in store.glob("side/derive/ghosts/*/*") if "#" not in path.name]


@pytest.mark.parametrize("seed", [1, 2])
def test_derived_columns_become_what_they_would_be_without_the_rows(make_project, seed):
    events, items = make_shop(make_project, seed)
    before = totals(events)
    for project, where in [
        (events, f"id % 9 = {seed} OR user = 'b'"),
        (items, "id = 1 OR since = '2026-03-01 00:20' AND id < 4"),
        (events, "it.kind = 'x' AND spend > 12"),
    ]:
        assert erase(project, where)["recomputed"]
        assert_as_if_never_there(events, before)
        assert_nothing_lingers(events)
        events.run("upkeep")
    assert_nothing_lingers(items)
    assert "Not checked" not in events.run("verify").stdout


@pytest.mark.parametrize("from_source", [False, True])
def test_a_killed_erasure_is_finished_by_the_next(make_project, from_source):
    events, items = make_shop(make_project, 3, files=3)
    before = totals(events)
    project, where = (items, "id < 2") if from_source else (events, "id % 5 = 0")
    assert run_through_kills(project, "erase", "--where", where, watching=[events]) > 1
    assert erase(project, where)["rows"] == 0
    assert_as_if_never_there(events, before)
    assert_nothing_lingers(events)


def test_erasures_may_race_with_each_other_and_with_merges(make_project):
    events, items = make_shop(make_project, 4)
    before = totals(events)
    commands = [
        (events, "erase", "--where", "id % 6 = 0"),
        (events, "erase", "--where", "id % 6 = 1"),
        (items, "erase", "--where", "id = 2"),
        (events, "upkeep"),
    ]
    with ThreadPoolExecutor(len(commands)) as pool:
        list(pool.map(lambda command: command[0].run(*command[1:]), commands))
    assert_as_if_never_there(events, before)


def visits(*items, first=0):
    return [
        {"id": id, "user": "a", "item": item, "ts": at(id), "click": 1, "spend": item}
        for id, item in enumerate(items, first)
    ]


def test_values_that_did_not_hold_the_row_stay_although_their_inputs_were_amended(make_project):
    window = {"name": "w", "by": "user", "over": "1h", "values": {"high": "max(spend)"}}
    project = make_project(events_config({"history": [RECENT], "window": [window]}))
    add(project, visits(5, 1, 2, 9, 5, 3, 4)).run("derive", "--once")
    project.run("amend", "--set", "item = 0", "--set", "spend = 0", "--where", "id = 3")
    erase(project, "id = 0")
    assert column(project, "recent.item") == [[], [1], [1, 2], [2, 9], [9, 5], [5, 3]]
    assert column(project, "w.high") == [None, 1, 2, 9, 9, 9]


@pytest.mark.parametrize(
    "assignment", ["item = 0", "click = 0", "user = 'b'", "ts = '2030-01-01'", "ts = NULL"]
)
def test_a_row_is_erased_as_it_was_before_it_was_amended(make_project, assignment):
    project = make_project(events_config({"history": [RECENT | {"where": "click = 1"}]}))
    add(project, visits(1, 2, 3), visits(4, 5, first=3)).run("derive", "--once")
    project.run("amend", "--set", assignment, "--where", "id = 1")
    erase(project, "id = 1")
    assert column(project, "recent.item") == [[], [1], [1, 3], [3, 4]]


def test_a_row_that_was_moved_to_another_key_loses_its_old_keys_rows(make_project):
    project = make_project(events_config({"history": [RECENT]}))
    add(project, visits(1, 2, 3)).run("derive", "--once")
    project.run("amend", "--set", "user = 'b'", "--where", "id = 2")
    erase(project, "user = 'a'")
    assert column(project, "recent.item") == [[]]


def test_values_that_did_not_hold_the_row_keep_rows_that_have_expired(make_project):
    project = make_project(events_config({"history": [RECENT | {"last": 3}]}))
    add(project, visits(1, 2), visits(3, 4, 5, first=2)).run("derive", "--once")
    project.run("upkeep", env={"HEADRACE__UPKEEP__RETAIN_SIZE": "1B"})
    assert column(project, "id") == [2, 3, 4]
    erase(project, "id = 3")
    assert column(project, "recent.item") == [[1, 2], [3]]


def make_catalogue(make_project):
    items = make_project({"table": {"name": "items"}, "columns": {"id": "int32", "tag": "string"}})
    add(items, [{"id": 1, "tag": "first"}, {"id": 1, "tag": "secret"}, {"id": 2, "tag": "other"}])
    lookup = {"name": "it", "table": str(items.config), "on": {"item": "id"}, "columns": ["tag"]}
    events = make_project(events_config({"lookup": [lookup]}))
    add(events, visits(1, 2)).run("derive", "--once")
    return events, items


def test_a_copy_never_becomes_a_later_version(make_project):
    events, items = make_catalogue(make_project)
    add(items, [{"id": 1, "tag": "later"}, {"id": 2, "tag": "later"}])
    add(events, visits(1, first=2)).run("derive", "--once")
    erase(items, "tag = 'secret'")
    assert column(events, "it.tag") == ["first", "other", "later"]
    erase(items, "id = 1")
    assert column(events, "it.tag") == [None, "other", None]


def test_a_copy_of_an_earlier_version_with_the_same_values_does_not_leak_the_future(make_project):
    events, items = make_catalogue(make_project)
    add(items, [{"id": 2, "tag": "paid"}, {"id": 2, "tag": "other"}, {"id": 1, "tag": "paid"}])
    add(items, [{"id": 1, "tag": "secret"}])
    erase(items, "_position = 4 OR tag = 'secret'")
    assert column(events, "it.tag") == ["first", "other"]


def test_a_lookup_that_was_added_during_an_erasure_is_cleared_too(make_project):
    events, items = make_catalogue(make_project)
    (registration,) = items.folder.glob("table/side/derive/readers/*")
    hidden = registration.rename(items.folder / "hidden")
    # What looks like a writer's file makes the erasure wait, once the rows have gone.
    (old,) = items.folder.glob("table/data/*/*.parquet")
    old.with_name(f"{old.name}#1").touch()
    command = [BINARY, "erase", "--where", "tag = 'secret'"]
    running = Process("erase", command, items.folder / "erase.log", cwd=items.folder)
    running.spawn()
    wait_for(lambda: not old.exists(), "the rows to go")
    running.kill()
    hidden.rename(registration)
    erase(items, "tag = 'secret'")
    assert column(events, "it.tag") == ["first", "other"]


def test_an_erasure_says_who_keeps_copies_of_rows_that_have_expired(make_project):
    _, items = make_catalogue(make_project)
    assert erase(items, "id = 2")["may_hold_lost_rows"] == []
    add(items, [{"id": 3}]).run("upkeep", env={"HEADRACE__UPKEEP__RETAIN_SIZE": "1B"})
    assert '["events"]' in items.run("erase", "--where", "id IN (1, 3)").stderr


def test_a_copy_is_cleared_from_values_that_have_outlived_its_row(make_project):
    items = make_project({"table": {"name": "items"}, "columns": {"id": "int32", "tag": "string"}})
    add(items, [{"id": 1, "tag": "secret"}, {"id": 2, "tag": "other"}, {"id": 3, "tag": "secret"}])
    lookup = {"name": "it", "table": str(items.config), "on": {"item": "id"}, "columns": ["tag"]}
    history = {"by": "user", "last": 9}
    derive = {
        "lookup": [lookup],
        "window": [{"name": "w", "by": "user", "over": "1h", "values": {"top": "max(it.tag)"}}],
        "history": [
            history | {"name": "tags", "columns": ["item", "it.tag"]},
            history | {"name": "tops", "columns": ["w.top"]},
        ],
    }
    events = make_project(events_config(derive))
    others = [row | {"user": "b"} for row in visits(3, 2)]
    add(events, visits(1, 2) + others[:1], visits(2, 2, first=2) + others[1:])
    events.run("derive", "--once")
    events.run("upkeep", env={"HEADRACE__UPKEEP__RETAIN_SIZE": "1B"})
    assert column(events, "tops.w.top")[0] == [None, "secret"]
    erase(items, "id = 1")
    assert column(events, "tags.it.tag") == [[], ["other"], ["secret"]]
    assert column(events, "w.top")[:2] == [None, "other"]
    assert column(events, "tops.w.top")[:2] == [[], [None]]
    assert_nothing_lingers(events)


def test_a_reader_that_is_out_of_reach_is_named_and_cleared_later(make_project):
    events, items = make_catalogue(make_project)
    away = events.folder.rename(events.folder.with_name("away"))
    for _ in range(2):
        failed = items.run("erase", "--where", "id = 1", check=False)
        assert failed.returncode == 1 and f'"events" ({events.config})' in failed.stderr
    assert column(items, "id") == [2]
    away.rename(events.folder)
    erase(items, "id = 1")
    assert column(events, "it.tag") == [None, "other"]

    shutil.rmtree(events.folder)
    flags = items.run("erase", "--where", "id = 2", check=False).stderr.split()[-2:]
    assert flags[0] == "--forget-reader"
    erase(items, "id = 2", *flags)
    assert_nothing_lingers(items)


def state_keys(project):
    return set(project.folder.glob("table/side/derive/states/*"))


@pytest.mark.parametrize("condition", ["live", "stopped", "frozen"])
def test_no_deriver_answers_from_an_erased_row(make_project, condition):
    items = make_project({"table": {"name": "items"}, "columns": {"id": "int32", "tag": "string"}})
    add(items, [{"id": 1, "tag": "secret"}])
    lookup = {"name": "it", "table": str(items.config), "on": {"item": "id"}, "columns": ["tag"]}
    project = make_project(events_config({"history": [RECENT], "lookup": [lookup]}))
    deriver = add(project, visits(1, 2, 3)).start("derive")

    def served():
        """None while the deriver says that it cannot answer yet."""
        try:
            reply = deriver.post("/v1/features", lines([{"user": "a", "item": 1, "ts": at(9)}]))
        except OSError:
            return None
        return reply["rows"][0]

    wait_for(lambda: served() == {"recent.item": [2, 3], "it.tag": "secret"}, "the first values")
    for table, where, tag in [(project, "id = 2", "secret"), (items, "id = 1", None)]:
        (key,) = state_keys(project)
        {"live": lambda: None, "stopped": deriver.stop, "frozen": deriver.pause}[condition]()
        revoked = erase(table, where)["states_revoked"]
        assert (revoked, key.exists()) == ((0, True) if condition == "live" else (1, False))
        {"live": lambda: None, "stopped": deriver.start, "frozen": deriver.resume}[condition]()
        assert wait_for(served, "an answer") == {"recent.item": [1, 2], "it.tag": tag}
        wait_for(lambda: state_keys(project), "a state")

    add(project, visits(1, first=3))
    assert read_rows(project, "recent.item", "it.tag")[-1] == {
        "recent.item": [1, 2],
        "it.tag": None,
    }
