"""Loaders whose table is merged, erased from or expired while they read it."""

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, ids_of, open_ranks, read, read_together

import headrace

# Upkeep runs only when a test asks for it, and then leaves no old file behind.
UPKEEP = {"enabled": False, "interval": "1ms", "delete_after": "0s"}
# Fetches one step at a time, so that a change always lands in mid-stream.
UNHURRIED = {"memory": 1}
ERASED = {20, 21, 39, 70, *range(80, 120), 159}


@pytest.fixture
def table(make_project):
    return NumberedTable(make_project({**CONFIG, "upkeep": UPKEEP})).add(*[40] * 4)


@pytest.fixture(params=["in-process", "remote"])
def source(request, table):
    return table.config if request.param == "in-process" else table.project.serve().url


def data_files(table):
    return set((table.project.folder / "table" / "data").rglob("*.parquet"))


def erase(table, rows, restart=False):
    table.project.run("erase", "--wait", "60s", "--where", f"id IN ({', '.join(map(str, rows))})")
    # A worker may hold the old rows for two seconds more, and a new process holds none.
    for role in table.project.roles if restart else ():
        role.kill()
        role.start()


def expire(table):
    table.project.run("upkeep", env={"HEADRACE__UPKEEP__RETAIN_AGE": "1ms"})


def test_a_merge_changes_no_row_and_no_cursor(table, source):
    job = {**JOB, "shuffle_seed": 3}
    expected = [(ids_of(batch), batch.cursor) for batch in headrace.Loader(table.config, job)]
    loader, before = headrace.Loader(source, job, **UNHURRIED), data_files(table)
    batches = [next(loader)]
    table.project.run("upkeep")
    table.project.run("upkeep")
    assert not before & data_files(table)
    assert [(ids_of(batch), batch.cursor) for batch in [*batches, *loader]] == expected


@pytest.mark.parametrize("seed", [None, 3])
def test_a_lone_rank_goes_on_through_an_erasure(table, source, seed):
    job = {**JOB, "batch_size": 4} | ({"shuffle_seed": seed} if seed else {})
    loader = headrace.Loader(source, job, **UNHURRIED)
    positions = ids_of(next(loader))
    cursor = loader.state_dict()
    erase(table, ERASED, restart=True)
    rest = read(loader)

    remaining = [row for row in table.stream(seed)[4:] if row not in ERASED]
    assert [row for row in rest if row not in ERASED] == remaining
    assert not ERASED & set(rest[8:]), "only what was fetched already may come"
    assert positions == table.stream(seed)[:4]
    resumed = headrace.Loader(source, job)
    resumed.load_state_dict(cursor)
    assert read(resumed) == remaining
    assert resumed.stats()["erased"] == len(ERASED)


def test_a_cursor_on_an_erased_row_goes_on_at_the_next(table):
    job = {**JOB, "shuffle_seed": 3}
    cursor = next(headrace.Loader(table.config, job)).cursor
    erase(table, [cursor["position"]])
    assert read(open_ranks(table.config, job, 1, cursor)[0]) == table.stream(3)[16:]


def test_ranks_go_on_together_through_an_erasure_that_none_had_read(table):
    loaders = open_ranks(table.project.serve().url, JOB, 3)
    erase(table, range(70, 130))
    assert read_together(loaders) == [*range(70), *range(130, 160)]


@pytest.mark.parametrize("restart", [False, True])
def test_a_rank_stops_rather_than_cut_other_steps_than_one_that_went_ahead(table, restart):
    service = table.project.serve()
    ahead, behind = open_ranks(service.url, JOB, 2)
    steps = [batch.cursor for batch in ahead]
    erase(table, [100], restart)
    taken = []
    for _ in range(2):
        with pytest.raises(headrace.HeadraceError, match=r"erasure.*resume them all"):
            taken.extend(batch.cursor for batch in behind)
    assert taken == steps[:2]

    resumed = open_ranks(service.url, JOB, 2, taken[-1], run_id="again")
    assert read_together(resumed) == [row for row in range(64, 160) if row != 100]


def test_a_rank_stops_if_rows_go_between_its_plan_and_its_fetch(table):
    loaders = open_ranks(table.project.serve().url, {**JOB, "batch_size": 2}, 2, **UNHURRIED)
    read_together(loaders, steps=1)
    erase(table, [30], restart=True)
    for loader in loaders:
        with pytest.raises(headrace.HeadraceError, match=r"erasure.*resume them all"):
            for step, batch in enumerate(loader, start=2):
                assert batch.cursor["position"] == 4 * step - 1 < 30


def test_in_process_ranks_stop_at_rows_erased_since_they_began(table):
    job = {**JOB, "end": 160}
    loaders = open_ranks(table.config, job, 2)
    erase(table, [100])
    for loader in loaders:
        with pytest.raises(headrace.HeadraceError, match=r"erasure.*resume them all"):
            read(loader)
    resumed = open_ranks(table.config, job, 2, loaders[0].state_dict())
    assert read_together(resumed) == [row for row in range(64, 160) if row != 100]


def test_expired_rows_are_an_error_only_for_those_who_ask_for_them(table, source):
    loader = headrace.Loader(table.config, {**JOB, "batch_size": 80})
    midway, at_end = (batch.cursor for batch in loader)
    loader.close()
    expire(table)
    table.add(40)

    assert read(headrace.Loader(source, JOB)) == list(range(160, 200))
    with pytest.raises(headrace.ExpiredError, match="expired"):
        next(headrace.Loader(source, {**JOB, "start": 5}))
    (stale,) = open_ranks(source, JOB, 1, midway)
    with pytest.raises(headrace.ExpiredError, match=r"cursor at position 79.*expired"):
        next(stale)
    # Its own row has gone, and so has the job's start, but it needs neither.
    (fresh,) = open_ranks(source, {**JOB, "start": 5}, 1, at_end)
    assert read(fresh) == list(range(160, 200))


def test_retention_keeps_the_rows_that_wait_for_a_step(table, source):
    job = {**JOB, "follow": True, "batch_size": 100, "end": 200}
    with headrace.Loader(source, job, **UNHURRIED) as loader:
        assert ids_of(next(loader)) == list(range(100))
        expire(table)
        table.add(40)
        assert read(loader) == list(range(100, 200))
