"""Crashes, rivals, merges, retention and a live backfill change no derived value and leak none."""

import json
import os
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from random_events import (
    HISTORY,
    LOOKUP,
    ONE_OF_EACH,
    WINDOW,
    Events,
    add,
    config,
    define,
    make_table,
)
from table_contents import read_table

import headrace
from testbed.checkout import BINARY
from testbed.derive_audit import audit, explain, read_contents, read_sources
from testbed.derive_oracle import expected_columns
from testbed.process import Process, wait_for

STATE = "derive-state"
OTHER_STATE = {"HEADRACE__DERIVE__STATE": "other-state"}
EXPIRING = {"HEADRACE__UPKEEP__RETAIN_SIZE": "1B", "HEADRACE__UPKEEP__DELETE_AFTER": "0s"}


def stored(project):
    """For comparisons bit for bit, which the oracle's sums of floats do not allow."""
    return read_contents(project.config).rows.drop_columns("_accept_time")


def undisturbed(make_project, seed, sizes):
    events = Events(seed)
    project = make_table(make_project, events, config(ONE_OF_EACH))
    add(project, pa.concat_tables(events.take(size) for size in sizes))
    project.run("derive", "--once")
    assert audit(project.config) == []
    return stored(project)


def commits(project):
    return sum(name.endswith(".json") for name in os.listdir(project.folder / "table/log"))


def is_filled(project, position):
    job = {"start": position, "end": position + 1, "passthrough": ["clicked.id"]}
    try:
        with headrace.Loader(project.config, job, timeout=0.3) as loader:
            return len(list(loader)) == 1
    except headrace.WaitTimeout:
        return False


@pytest.mark.parametrize("loses_state", [False, True])
def test_a_backfill_that_is_killed_again_and_again(make_project, loses_state):
    events, sizes = Events(1), [60] * 50
    project = make_table(make_project, events, config())
    add(project, *(events.take(size) for size in sizes))
    define(project, ONE_OF_EACH)

    command = [BINARY, "derive", "--once"]
    backfill = Process("backfill", command, project.folder / "backfill.log", cwd=project.folder)
    for fills in (1, 2, 3, 1):
        goal = commits(project) + fills
        backfill.spawn()
        # With no pause, since a fill takes milliseconds.
        while backfill.running() and commits(project) < goal:
            os.sched_yield()
        backfill.kill()
        if loses_state:
            shutil.rmtree(project.folder / STATE)
        if fills == 2:
            assert is_filled(project, 0) and not is_filled(project, events.count - 1)

    project.run("derive", "--once")
    assert stored(project).equals(undisturbed(make_project, 1, sizes))
    project.run("verify")


def test_two_derivers_race_each_other_and_merges(make_project):
    events, sizes = Events(2), [100] * 48
    upkeep = {"interval": "50ms", "delete_after": "0s"}
    project = make_table(make_project, events, config(ONE_OF_EACH, upkeep=upkeep))
    node = project.start("ingest")
    derivers = [project.start("derive"), project.start("derive", env=OTHER_STATE)]
    with headrace.Producer(node.url) as producer:
        for turn, size in enumerate(sizes):
            producer.send(events.take(size))
            producer.flush()
            committed = "headrace_compactor_rows_committed_total"
            wait_for(lambda: node.metric(committed) == events.count, "a commit")  # noqa: B023
            # One falls behind and wakes in the middle of work that the other has done. Then the
            # other falls behind, so that what is stored comes from the state of each.
            if turn % 12 == 3:
                derivers[turn // 12 % 2].pause()
            elif turn % 12 == 8:
                wait_for(lambda: is_filled(project, events.count - 1), "one deriver alone")
                derivers[turn // 12 % 2].resume()

    assert stored(project).equals(undisturbed(make_project, 2, sizes))
    assert node.metric("headrace_upkeep_files_merged_total") > 0
    assert [deriver.stop() for deriver in derivers] == [0, 0]
    project.run("verify")


def test_state_that_is_deleted_or_comes_back_from_a_backup(make_project):
    events, sizes = Events(3), [300] * 4
    project = make_table(make_project, events, config(ONE_OF_EACH))
    state, backup = project.folder / STATE, project.folder / "backup"
    for turn, size in enumerate(sizes):
        add(project, events.take(size))
        project.run("derive", "--once")
        if turn == 0:
            shutil.copytree(state, backup)
        elif turn == 1:
            shutil.rmtree(state)
            shutil.copytree(backup, state)
        else:
            shutil.rmtree(state)
    assert stored(project).equals(undisturbed(make_project, 3, sizes))


@pytest.mark.parametrize("loses_state", [False, True])
def test_retention_waits_for_the_deriver_and_changes_no_stored_value(make_project, loses_state):
    events = Events(4)
    project = make_table(make_project, events, config(ONE_OF_EACH))
    sources = read_sources(project.config)
    add(project, events.take(300))
    project.run("derive", "--once")
    add(project, events.take(100), events.take(100))
    project.run("upkeep", env=EXPIRING)
    assert len(read_table(project, ["id"])) == 500
    if loses_state:
        shutil.rmtree(project.folder / STATE)
    project.run("derive", "--once")
    assert audit(project.config) == []

    before = stored(project)
    project.run("upkeep", env=EXPIRING)
    assert stored(project).equals(before[400:])

    # New rows see what is left, whether or not the state once held more.
    if loses_state:
        shutil.rmtree(project.folder / STATE)
    add(project, events.take(100))
    project.run("derive", "--once")
    table = read_contents(project.config)
    expected = expected_columns(table, sources)
    assert explain(table.rows[100:], {name: all[100:] for name, all in expected.items()}) == []
    assert stored(project)[:100].equals(before[400:])
    assert explain(table.rows, expected) != []

    for name in (HISTORY["name"], WINDOW["name"]):
        project.run("derive", "--once", "--rebuild", name)
    assert audit(project.config) == []


def test_no_key_value_or_condition_is_readable_at_rest(make_project):
    user, category, condition = (secrets.token_hex(12) for _ in range(3))
    shop, token = (2**62 + secrets.randbits(62) for _ in range(2))
    derive = {
        "lookup": [LOOKUP],
        "history": [
            {**HISTORY, "columns": ["token", "about.category"], "where": f"user <> '{condition}'"}
        ],
        "window": [{**WINDOW, "by": "shop", "values": {"top": "max(token)"}}],
    }
    project = make_table(make_project, Events(5), config(derive))
    item = {"id": 1000, "since": 1_600_000_000, "category": category}
    project.run("import", "-", "--config", LOOKUP["table"], stdin=json.dumps(item))
    project.env["HEADRACE_LOG"] = "info,headrace=debug"
    service = project.serve()
    row = {"user": user, "item": 1000, "shop": shop, "token": token}
    service.post("/v1/events", json.dumps([{**row, "ts": 1_700_000_000 + n} for n in range(500)]))
    service.wait_for_rows(500)
    last = read_contents(project.config).rows[499:].to_pylist()[0]
    assert last["clicked.about.category"][0] == category and last["lately.top"] == token

    plain = [text.encode() for text in (user, category, condition, str(shop), str(token))]
    plain += [number.to_bytes(8, order) for number in (shop, token) for order in ("big", "little")]
    said = service.get("/v1/status") + service.get("/metrics") + project.run("log").stdout
    assert [secret for secret in plain if secret in said.encode()] == []

    def readable():
        files = [f for f in project.folder.rglob("*") if f.is_file() and f != project.config]
        return [(f, secret) for f in files for secret in plain if secret in f.read_bytes()]

    service.kill()
    assert readable() == []
    # A deriver saves its state as it exits, and RocksDB moves its log into tables as it starts.
    for turn in range(2):
        project.run("import", "-", stdin=json.dumps({**row, "ts": 1_800_000_000 + turn}))
        project.run("derive", "--once")
        assert readable() == []
    data = [f for f in (project.folder / STATE).rglob("*") if f.suffix in (".sst", ".log", ".blob")]
    assert sum(file.stat().st_size for file in data) > 5000


def test_a_backfill_of_a_live_table_keeps_positions_cursors_and_marks(make_project):
    events = Events(6)
    project = make_table(make_project, events, config(upkeep={"delete_after": "0s"}))
    add(project, *(events.take(250) for _ in range(8)))
    service = project.serve()
    job = {"name": "old", "batch_size": 100, "shuffle_seed": 3, "dense": [{"columns": ["price"]}]}

    def contents(batches):
        return [(batch.positions.tolist(), batch.dense.tolist()) for batch in batches]

    with headrace.Loader(service.url, job) as loader:
        before = list(loader)
        loader.mark("model", before[6].cursor)

    # Ranks stop if a block is revised in mid-run, so two of them show that none is.
    following = {**job, "follow": True, "end": 4000, "batch_size": 50}
    ranks = [
        headrace.Loader(service.url, following, rank=rank, world_size=2, run_id="live")
        for rank in (0, 1)
    ]
    with ranks[0], ranks[1], ThreadPoolExecutor(2) as threads:
        batches = list(threads.map(next, ranks))
        with headrace.Producer(service.url) as producer:
            for turn in range(10):
                producer.send(events.take(200))
                if turn == 2:
                    define(project, ONE_OF_EACH)
                elif turn == 6:
                    wait_for(lambda: is_filled(project, 1999), "the backfill")
                batches += threads.map(next, ranks)
        batches += (batch for rest in threads.map(list, ranks) for batch in rest)
    assert sorted(np.concatenate([batch.positions for batch in batches])) == list(range(4000))

    assert audit(project.config) == []
    rows = stored(project)
    assert rows["id"].to_pylist() == rows["_position"].to_pylist() == list(range(4000))
    with headrace.Loader(service.url, {**job, "end": 2000}) as loader:
        loader.load_state_dict(before[6].cursor)
        assert contents(loader) == contents(before[7:])
    with headrace.Loader.replay(project.config, "model") as replay:
        assert contents(replay) == contents(before[:7])


def test_a_missing_side_table_delays_rows_and_fills_in_no_nulls(make_project):
    events = Events(7)
    project = make_table(make_project, events, config(ONE_OF_EACH))
    add(project, events.take(200))
    store, away = project.folder / "items/table", project.folder / "away"
    store.rename(away)
    service = project.serve()
    wait_for(lambda: "items" in json.dumps(service.status()["problems"]), "the status to say so")
    assert not is_filled(project, 0)
    away.rename(store)
    assert audit(project.config) == []
