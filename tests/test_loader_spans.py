"""A job gives the same steps before and after a merge joins its blocks into one row group."""

import json
import warnings

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, ids_of, open_ranks, read, read_together

import headrace

UPKEEP = {"enabled": False, "interval": "1ms", "delete_after": "0s"}
UNHURRIED = {"memory": 1}
# The blocks begin at 0, 30, 31, 50, 90, 97 and 130.
BLOCKS = [30, 1, 19, 40, 7, 33, 30]
# It leaves nothing of the fifth block.
FILTERED = {**JOB, "filter": "id % 5 != 2 AND NOT (id >= 90 AND id < 97)", "batch_size": 6}
COUNTS = ["steps", "rows", "filtered", "sampled_out", "erased", "left_over", "replaced"]


@pytest.fixture
def table(make_project):
    return NumberedTable(make_project({**CONFIG, "upkeep": UPKEEP})).add(*BLOCKS)


def merge(table):
    table.project.run("upkeep")
    table.project.run("upkeep")


def restart(table):
    for role in table.project.roles:
        role.kill()
        role.start()


def splits_done(service):
    return sum(worker["splits_done"] for worker in service.status()["workers"])


def record(loaders):
    """Every rank's batches with their cursors, and then its counts."""
    steps = [[(ids_of(b), b.cursor) for b in step] for step in zip(*loaders, strict=True)]
    counts = [{name: loader.stats()[name] for name in COUNTS} for loader in loaders]
    for loader in loaders:
        loader.close()
    assert steps
    return steps, counts


def test_steps_cursors_and_counts_stay_the_same(table):
    fifth_commit = sorted(commit["time"] for commit in table.commits())[4]
    jobs = [
        {**FILTERED, "end": 160},
        {**FILTERED, "end": 160, "shuffle_seed": 3, "sample": {"rate": 0.8, "seed": 1}},
        {**FILTERED, "start": 35, "end": 101},
        {**FILTERED, "start": 31, "end": 130, "shuffle_seed": 4},
        {**FILTERED, "end": fifth_commit},
    ]

    def runs(source, run_id):
        for job in jobs:
            steps, _ = whole = record(open_ranks(source, job, 1))
            yield whole
            yield record(open_ranks(source, job, 3, run_id=run_id))
            inside = steps[len(steps) // 2][0][1]
            yield record(open_ranks(source, job, 1, inside))
            yield record(open_ranks(source, job, 2, inside, run_id=run_id))

    with warnings.catch_warnings(action="ignore", category=headrace.DataWarning):
        before = list(runs(table.config, "before"))
        merge(table)
        assert list(runs(table.config, "in process")) == before
        assert list(runs(table.project.serve().url, "remote")) == before


def test_a_row_group_is_one_split_and_is_decoded_once(table):
    merge(table)
    service = table.project.serve()
    loaders = open_ranks(service.url, {**JOB, "shuffle_seed": 3, "batch_size": 8}, 4)
    assert read_together(loaders) == table.stream(3)
    assert service.metric("headrace_worker_rows_decoded_total") == table.size
    assert splits_done(service) == 1


def test_ranks_that_see_different_spans_stay_in_step(table):
    job = {**FILTERED, "shuffle_seed": 3}
    service = table.project.serve()
    with warnings.catch_warnings(action="ignore", category=headrace.DataWarning):
        expected, _ = record(open_ranks(service.url, job, 2, run_id="whole"))
        early, late = open_ranks(service.url, job, 2, **UNHURRIED)
        first = next(early)
        merge(table)
        restart(table)
        steps = zip([first, *early], late, strict=True)
        assert [[(ids_of(b), b.cursor) for b in step] for step in steps] == expected


def test_a_mark_inside_a_span_replays_its_rows(table):
    loader = headrace.Loader(table.config, {**JOB, "shuffle_seed": 3, "start": 30})
    positions = [position for _ in range(3) for position in ids_of(next(loader))]
    loader.mark("inside")
    merge(table)
    assert read(headrace.Loader.replay(table.config, "inside")) == positions


def test_a_job_fails_at_the_block_with_the_bad_value_and_can_start_after_it(table):
    merge(table)
    # The sum overflows only where id is 95.
    overflows = "9223372036854775807 - (id - 95) * (id - 95) + 1 > 0"
    job = {**JOB, "filter": overflows, "batch_size": 10}
    positions = []
    with pytest.raises(headrace.HeadraceError, match="block 4 failed on every worker"):
        for batch in headrace.Loader(table.config, job):
            positions += ids_of(batch)
    assert positions == list(range(90))
    assert read(headrace.Loader(table.config, {**job, "end": 90})) == list(range(90))
    assert read(headrace.Loader(table.config, {**job, "start": 97})) == list(range(97, 160))


def test_ranks_go_on_through_an_erasure_behind_them_in_their_span(table):
    merge(table)
    loaders = open_ranks(table.project.serve().url, {**JOB, "batch_size": 4}, 2, **UNHURRIED)
    positions = read_together(loaders, steps=5)
    table.project.run("erase", "--wait", "60s", "--where", "id = 3")
    restart(table)
    assert positions + read_together(loaders) == list(range(160))


def test_ranks_go_on_through_an_erasure_from_a_block_that_gives_them_no_row(table):
    merge(table)
    job = {**JOB, "batch_size": 4, "filter": "id < 90 OR id >= 98"}
    loaders = open_ranks(table.project.serve().url, job, 2, **UNHURRIED)
    positions = read_together(loaders, steps=1)
    table.project.run("erase", "--wait", "60s", "--where", "id = 93")
    restart(table)
    assert positions + read_together(loaders) == [*range(90), *range(98, 160)]


def test_ranks_stop_at_an_erasure_ahead_of_them_in_their_span(table):
    merge(table)
    url, job = table.project.serve().url, {**JOB, "batch_size": 5}
    loaders = open_ranks(url, job, 2, **UNHURRIED)
    read_together(loaders, steps=1)
    table.project.run("erase", "--wait", "60s", "--where", "id = 100")
    restart(table)
    for loader in loaders:
        with pytest.raises(headrace.HeadraceError, match=r"erasure.*resume them all"):
            read(loader)
        assert loader.state_dict()["position"] == 89
    cursor = json.loads(json.dumps(loaders[0].state_dict()))
    resumed = open_ranks(url, job, 2, cursor, run_id="again")
    assert read_together(resumed) == [row for row in range(90, 160) if row != 100]
