"""Declaring derived columns, backfilling and rebuilding them, and sharing the work."""

import json
import shutil

import pytest
from derived_projects import (
    CATEGORY,
    CLICKED,
    COLUMNS,
    EVENTS,
    ITEM,
    SECTIONS,
    SEEN,
    VALUES,
    ask,
    config,
    event,
    features,
    load,
    make_shop,
    unfilled,
)
from manual import run_shell_block
from table_contents import lines, read_tuples

from testbed.process import wait_for

JOIN = {"key": "user_id", "window": "10s", "outcomes": {"bought": {"type": "int32"}}}


def commits(project):
    return json.loads(project.run("log", "--json", "-n", "1000").stdout)


def fills(project):
    """The sections of each fill, in order."""
    rewrites = (commit["rewrite"] for commit in commits(project))
    return [rewrite["derived"] for rewrite in rewrites if rewrite and rewrite["derived"]]


def definitions(project):
    sections = json.loads(project.run("schema", "--json").stdout)["derived"]
    return {section["name"]: section["definition"] for section in sections}


def refusal(project, *arguments):
    result = project.run(*arguments, check=False)
    assert result.returncode == 1, result.stdout
    return result.stderr


def test_one_rewrite_fills_sections_that_read_each_other(make_project):
    project = make_shop(make_project)
    load(project, EVENTS)
    assert unfilled(project) == ["item", "clicked", "category_1h"]
    said = project.run("derive", "--once").stdout
    assert "Derived `clicked` for 5 rows." in said and "`headrace upkeep`" in said
    assert read_tuples(project, COLUMNS) == VALUES
    assert fills(project) == [["item", "clicked", "category_1h"]]
    assert "`clicked` is up to date." in project.run("derive", "--once").stdout


def test_the_manuals_example_gives_what_it_says(make_project):
    project = make_project(init=False)
    run_shell_block("derive.md", "cat > headrace.toml", project.folder)
    assert read_tuples(project, ["clicked.item_id"]) == [([],), ([11],), ([11],), ([11, 13],)]
    answer = features(project.serve(), [{"user_id": 7, "item_id": 15}])
    assert answer == {"rows": [{"clicked.item_id": [11, 13]}]}


def history(**changes):
    return {"history": [SEEN | changes]}


def window(**changes):
    return {"window": [CATEGORY | {"by": "item_id"} | changes]}


def lookup(**changes):
    return {"lookup": [ITEM | changes]}


BAD_DEFINITIONS = [
    (history(by="userid"), "`by` names `userid`, and the table has no such column; did you mean"),
    (history(columns=["item.category"]), "`columns` names `item.category`"),
    (history(where="clik = 1"), "did you mean `click`?"),
    (history(columns=["seen.item_id", "item_id"]), "cycle: `seen` reads `seen`"),
    (
        {
            "history": [SEEN | {"where": "category_1h.shown > 1"}],
            "window": [CATEGORY | {"by": "item_id", "values": {"shown": "count(seen.item_id)"}}],
        },
        "cycle: `seen` reads `category_1h` reads `seen`",
    ),
    # The section that it reads is at fault, although that comes later.
    (history(columns=["category_1h.shown"]) | window(by="nope"), "`category_1h`: `by` names"),
    (lookup(on={"item_id": "category"}), "the key has two types: `item_id` is int32"),
    (lookup(columns=["prise"]), "the table `items` has no such column; did you mean `price`?"),
    (lookup(table="elsewhere.toml"), "`item` cannot read its side table"),
    (lookup(table="headrace.toml", on={"item_id": "item_id"}, columns="click"), "table itself"),
    (history() | window(name="seen"), "in use by another section"),
    (history(name="click"), "in use by a column"),
    (history(name="a.b"), "cannot name a derived section"),
    ({"history": [SEEN, SEEN | {"name": "b", "columns": "seen.item_id"}]}, "a list of lists"),
    (lookup() | history(by="item.price"), "the key `item.price` is float32"),
    (history(by="_position"), "`_position` cannot be a key"),
    (history(columns=["ts", "ts"]), "names `ts` twice"),
    (history(by=[]), "`by` has 0 entries"),
    (history(last=0), "must be 1 to 1024"),
    (history(lasts=3), "did you mean `last`?"),
    (window(values={"n": "median(click)"}), "write count(*), or count, sum"),
    (window(values={"n": "sum(click + 1)"}), "of one column"),
    (window(values={"n": "sum(ts)"}), "`n` under `values`: sum and avg need numbers"),
    (window(over="0s"), "at least a microsecond"),
    ({"history": [SEEN | {"name": f"h{n}"} for n in range(65)]}, "the limit is 64"),
]


def test_bad_definitions_are_refused_before_anything_is_written(make_project):
    project = make_shop(make_project, config({}))
    stored = set(project.folder.glob("**/table/**/*"))
    for derive, cause in BAD_DEFINITIONS:
        project.write("headrace.toml", config(derive))
        assert cause in refusal(project, "schema"), derive
        assert cause in refusal(project, "schema", "--apply"), derive
    taken = config(history())
    taken["columns"]["seen.item_id"] = "int64"
    project.write("headrace.toml", taken)
    assert 'gives "seen.item_id", which is in use' in refusal(project, "schema", "--apply")
    assert set(project.folder.glob("**/table/**/*")) == stored


def test_init_writes_nothing_for_a_bad_definition(make_project):
    project = make_project(config(history(by="userid")), init=False)
    assert "did you mean `user_id`?" in refusal(project, "init")
    assert [path.name for path in project.folder.iterdir()] == ["headrace.toml"]


def test_a_section_is_backfilled_and_removed(make_project):
    project = make_shop(make_project, config({}))
    load(project, EVENTS)
    project.write("headrace.toml", config(SECTIONS))
    assert "run `headrace schema --apply` first" in refusal(project, "derive", "--once")
    applied = project.run("schema", "--apply")
    assert "will grow the table by up to about" in applied.stdout
    assert "no event_time" in applied.stderr and "leak the future" in applied.stderr
    project.run("derive", "--once")
    assert read_tuples(project, COLUMNS) == VALUES

    project.write("headrace.toml", config({"history": [CLICKED]}))
    assert "`columns` names `item.category`" in refusal(project, "schema", "--apply")
    project.write("headrace.toml", config(lookup()))
    assert 'remove the derived "clicked"' in project.run("schema", "--apply").stdout
    assert list(definitions(project)) == ["item"]


def test_growth_past_retain_size_is_refused_and_the_estimate_is_fair(make_project):
    project = make_project(config({}))
    load(project, [event(n, n % 50, n * 7919 % 100_003) for n in range(20_000)])

    def size():
        return json.loads(project.run("upkeep", "--json").stdout)["table"]["bytes"]

    before = size()
    project.write(
        "headrace.toml", config(history(last=20), upkeep={"retain_size": f"{2 * before}B"})
    )
    assert "raise retain_size" in refusal(project, "schema", "--apply")
    project.write("headrace.toml", config(history(last=20)))
    estimate = json.loads(project.run("schema", "--apply", "--json").stdout)
    project.run("derive", "--once")
    assert 0.8 < estimate["estimated_growth_bytes"] / (size() - before) < 10


def test_a_changed_definition_takes_a_rebuild_of_all_that_read_it(make_project):
    project = make_shop(make_project)
    load(project, EVENTS)
    project.run("derive", "--once")
    changed = SECTIONS | {"history": [CLICKED | {"where": "click = 0"}]}
    project.write("headrace.toml", config(changed))
    assert "`headrace derive --rebuild clicked`" in refusal(project, "schema", "--apply")
    assert "--rebuild clicked" in refusal(project, "derive", "--rebuild", "category_1h")
    assert "did you mean `clicked`?" in refusal(project, "derive", "--rebuild", "clickd")
    assert "differ from the table's" in project.run("derive", "--once").stderr
    assert read_tuples(project, COLUMNS) == VALUES

    project.write("headrace.toml", config(changed | {"window": []}))
    assert "which a rebuild does not do" in refusal(project, "derive", "--rebuild", "clicked")
    project.write("headrace.toml", config(SECTIONS))
    load(project, [{"id": 9, "category": "jam", "price": 8}], "--config", "items/headrace.toml")
    said = project.run("derive", "--rebuild", "item").stdout
    assert '"category_1h", since it reads one that is rebuilt' in said
    assert read_tuples(project, COLUMNS) == [*VALUES[:4], ("jam", 8, [2, 3], ["jam", "tea"], 1, 1)]


def test_a_lookup_keeps_its_values_if_a_rebuild_cannot_read_the_side_table(make_project):
    project = make_shop(make_project)
    load(project, EVENTS)
    project.run("derive", "--once")
    shutil.rmtree(project.folder / "items/table")
    assert "`item`: it cannot be rebuilt" in refusal(project, "derive", "--rebuild", "item")
    assert not unfilled(project)
    project.run("derive", "--rebuild", "clicked")
    assert read_tuples(project, COLUMNS) == VALUES


def test_histories_that_can_outgrow_the_memory_get_a_warning(make_project):
    project = make_project(config(history(last=50)))
    assert project.run("schema").stderr == ""
    long = {"history": [SEEN | {"name": "long", "last": 1024}]}
    project.write("headrace.toml", config(long))
    assert "a full block take 256" in project.run("schema").stderr
    project.write("headrace.toml", config(long | {"memory": "2GiB"}))
    assert project.run("schema").stderr == ""


def test_a_widened_input_is_rebuilt_only_where_a_type_changes(make_project):
    settings = config(history() | window())
    project = make_project(settings)
    load(project, EVENTS[:3])
    project.run("derive", "--once")
    settings["columns"]["click"] = "int64"
    project.write("headrace.toml", settings)
    project.run("schema", "--apply")
    settings["columns"]["item_id"] = "int64"
    project.write("headrace.toml", settings)
    assert "--rebuild seen" in refusal(project, "schema", "--apply")
    project.run("derive", "--rebuild", "seen")
    load(project, [event(6, 7, 2**40, 2**40), event(7, 7, 2**40), event(8, 9, 1)])
    project.run("derive", "--once")
    stored = read_tuples(project, ["seen.item_id", "category_1h.clicks"])
    assert stored[3:] == [([1, 2], 0), ([1, 2, 2**40], 2**40), ([], 1)]


def test_the_default_delay_follows_the_join_only_when_a_section_is_added(make_project):
    project = make_project(config(history(), join=JOIN))
    longer = JOIN | {"window": "1m"}
    project.write("headrace.toml", config(history() | window(), join=longer))
    project.run("schema", "--apply")
    delays = {name: stored["delay_micros"] for name, stored in definitions(project).items()}
    assert delays == {"seen": 15_000_000, "category_1h": 65_000_000}

    project.write("headrace.toml", config(history(delay="15s") | window(), join=longer))
    assert "matches the table's schema" in project.run("schema").stdout
    project.write("headrace.toml", config(history(delay="1s") | window(), join=longer))
    assert "--rebuild seen" in refusal(project, "schema")


def test_rows_out_of_time_order_get_a_warning(make_project):
    project = make_project(config(history()))
    by_user = [event(second, user, 1) for user in range(20) for second in range(100)]
    load(project, by_user)
    assert project.run("derive", "--once").stderr == ""
    load(project, [event(2000 - second, 1, 1) for second in range(1000)])
    assert "% of the rows of `seen` came after" in project.run("derive", "--once").stderr


def test_serve_takes_up_new_sections_and_producers_cannot_set_them(make_project):
    project = make_shop(make_project, config({}))
    serve = project.serve()
    serve.post("/v1/events", lines(EVENTS[:3]))
    serve.wait_for_rows(3)
    assert not (project.folder / "derive-state").exists()
    project.write("headrace.toml", config(SECTIONS))
    project.run("schema", "--apply")
    forged = [row | {"item.category": "forged", "clicked": {"item_id": [6]}} for row in EVENTS[3:]]
    assert "item.category" in serve.post("/v1/events", lines(forged))["unknown_fields"]
    serve.wait_for_rows(5)
    assert read_tuples(project, COLUMNS) == VALUES
    wait_for(lambda: serve.metric("headrace_derive_rows_total") == 15, "the counts")

    project.write("headrace.toml", config({}))
    project.run("schema", "--apply")
    state, side = project.folder / "derive-state", project.folder / "table/side"
    wait_for(lambda: not list(state.glob("*/*/")), "the state to be deleted")
    assert not list(side.glob("derive/states/*")) + list(side.glob("stages/deriver/*"))


def test_serve_derives_the_rows_that_it_drains(make_project):
    settings = config(history())
    settings["table"]["commit_interval"] = "1m"
    project = make_project(settings)
    serve = project.serve()
    for row in EVENTS:
        serve.post("/v1/events", lines([row]))
    assert serve.stop() == 0
    assert not unfilled(project)
    assert read_tuples(project, ["seen.item_id"])[4] == ([1, 2, 3],)


def test_a_backfill_does_not_hold_up_live_rows_and_joins_them_at_the_head(make_project):
    project = make_project(config(history(), upkeep={"enabled": False}))
    for second in range(40):
        load(project, [event(second, 8, second)])
    serve = project.serve()
    wait_for(lambda: not unfilled(project), "the first fills")
    # The new section's first 40 fills and the live row's fill can begin at the same moment.
    serve.pause()
    project.write("headrace.toml", config(history() | window(), upkeep={"enabled": False}))
    project.run("schema", "--apply")
    load(project, [event(40, 8, 40)])
    serve.resume()
    wait_for(lambda: not unfilled(project), "the backfill")
    assert fills(project)[40:].index(["seen"]) < 20

    serve.post("/v1/events", lines([event(41, 8, 40)]))
    serve.wait_for_rows(42)
    assert read_tuples(project, ["seen.item_id", "category_1h.shown"])[-1] == ([38, 39, 40], 1)
    assert fills(project)[-1] == ["seen", "category_1h"]


def test_a_side_table_that_goes_away_holds_up_only_its_readers(make_project):
    project = make_shop(make_project, config(SECTIONS | {"history": [CLICKED, SEEN]}))
    serve = project.serve()
    serve.post("/v1/events", lines(EVENTS[:2]))
    serve.wait_for_rows(2)
    assert read_tuples(project, COLUMNS) == VALUES[:2]

    items, away = project.folder / "items/table", project.folder / "away"
    items.rename(away)
    serve.post("/v1/events", lines(EVENTS[2:]))
    serve.wait_for_rows(5)
    assert read_tuples(project, ["seen.item_id"])[4] == ([1, 2, 3],)
    wait_for(lambda: serve.metric("headrace_derive_blocked") == 3, "three sections to be blocked")
    assert unfilled(project) == ["item", "clicked", "category_1h"]
    assert "`item` cannot read its side table" in serve.output()
    assert "`item` cannot read its side table" in refusal(project, "derive", "--once")

    project.run("init", "--config", "items/headrace.toml")
    assert "is not the one that the lookup was made from" in refusal(project, "derive", "--once")
    shutil.rmtree(items)
    away.rename(items)
    wait_for(lambda: not unfilled(project), "the rows to be filled")
    assert read_tuples(project, COLUMNS) == VALUES


def test_the_environment_does_not_reach_the_side_tables_config(make_project):
    project = make_shop(make_project)
    load(project, EVENTS)
    own = {
        f"HEADRACE__TABLE__{key}": str(project.folder / path)
        for key, path in [("STORE", "table"), ("KEYS", "keys.toml")]
    }
    project.run("derive", "--once", env=own)
    assert read_tuples(project, COLUMNS) == VALUES


def test_derivers_share_the_sections_and_one_state_folder(make_project):
    project = make_shop(make_project)
    assert "did you mean `item`?" in refusal(project, "derive", "--only", "iten")
    load(project, EVENTS[:3])
    readers = project.start("derive", "--only", "clicked,category_1h")
    status, _, body = ask(readers, EVENTS[:1])
    assert status == 503 and b"`clicked` is still loading" in body
    lookups = [project.start("derive", "--only", "item") for _ in range(2)]
    load(project, EVENTS[3:])
    wait_for(lambda: not unfilled(project), "the fills")
    assert read_tuples(project, COLUMNS) == VALUES
    assert sorted(fills(project)) == [["clicked", "category_1h"]] * 2 + [["item"]] * 2

    row = [event(9, 7, 2)]
    for deriver in lookups:
        assert features(deriver, row)["rows"] == [{"item.category": "jam", "item.price": 4.0}]
    # The window's key comes from the lookup, but the history's does not.
    wait_for(lambda: features(readers, row)["rows"][0]["clicked.item_id"] == [2, 3], "the history")
    assert features(readers, row)["left_out"] == ["item", "category_1h"]


@pytest.mark.parametrize("loss", ["deleted", "damaged", "deleted in use"])
def test_a_lost_state_is_built_again(make_project, loss):
    project = make_shop(make_project)
    load(project, EVENTS[:3])
    project.run("derive", "--once")
    state = project.folder / "derive-state"
    if loss == "deleted in use":
        features(project.start("derive"), EVENTS[:1])
    if loss == "damaged":
        for path in state.glob("*/*/**/*"):
            if path.is_file():
                path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))
    else:
        shutil.rmtree(state)
    load(project, EVENTS[3:])
    if loss == "deleted in use":
        wait_for(lambda: list(state.glob("*/*/")) and not unfilled(project), "a new state")
    else:
        project.run("derive", "--once")
    assert read_tuples(project, COLUMNS) == VALUES


def test_a_table_restored_from_just_before_a_fill_is_filled_again(make_project):
    project = make_project(config(history()))
    table, backup = project.folder / "table", project.folder / "backup"
    load(project, EVENTS[:3])
    project.run("derive", "--once")
    load(project, EVENTS[3:])
    shutil.copytree(table, backup)
    project.run("derive", "--once")
    shutil.rmtree(table)
    backup.rename(table)
    project.start("derive")
    wait_for(lambda: not unfilled(project), "the fill")
    assert read_tuples(project, ["seen.item_id"])[3:] == [([1, 2],), ([1, 2, 3],)]


def test_a_state_folder_that_cannot_be_made_is_named_and_does_not_stop_serve(make_project):
    project = make_project(config(history()))
    obstacle = project.write("derive-state", "a file")
    serve = project.serve()
    serve.post("/v1/events", lines(EVENTS))
    serve.wait_for_rows(5)
    assert "cannot keep the derive state" in refusal(project, "derive", "--once")
    wait_for(lambda: "cannot keep the derive state" in json.dumps(serve.status()), "the status")
    obstacle.unlink()
    wait_for(lambda: not unfilled(project), "the fill")
    assert len(list((project.folder / "table/side/stages/deriver").iterdir())) == 1


def test_a_where_that_overflows_stops_its_section_alone_and_shows_no_value(make_project):
    project = make_project(config(history(where="user_id * 1000000 > 0") | window()))
    load(project, [*EVENTS, event(6, 4_611_686_018_427_387, 1)])
    said = refusal(project, "derive", "--once")
    assert "`seen` cannot be derived: its `where` overflows" in said and "4611686" not in said
    assert unfilled(project) == ["seen"]


def test_a_where_survives_the_retirement_of_the_key_that_sealed_it(make_project):
    project = make_project(config(history(where="click = 1")))
    load(project, EVENTS[:2])
    project.run("derive", "--once")
    (old,) = json.loads(project.run("keys", "list", "--json").stdout)["keys"]
    for action in (["rotate"], ["reseal"], ["retire", old["id"]]):
        project.run("keys", *action)
    load(project, EVENTS[2:])
    assert "lost its key" not in project.run("derive", "--once").stderr
    assert read_tuples(project, ["seen.item_id"])[4] == ([1, 2, 3],)
    project.run("verify")
