"""A job's stream: its order, its steps, its bounds, and resuming it."""

import numpy as np
import pytest
from numbered_table import CONFIG, JOB, NumberedTable, open_ranks, read, read_together

import headrace
from testbed.project import Project

BLOCKS = (100, 1, 57, 3, 200, 39)
SIZE = sum(BLOCKS)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("stream"), CONFIG) as project:
        project.run("init")
        yield NumberedTable(project).add(*BLOCKS)


@pytest.fixture(scope="module", params=["in-process", "remote"])
def source(request, table):
    return table.config if request.param == "in-process" else table.project.start_readers().url


def job(**changes):
    return {**JOB, "end": SIZE, **changes}


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 16), (1, 1000), (3, 7), (8, 2)])
def test_ranks_share_out_the_stream_in_order(table, source, seed, world_size, batch_size):
    loaders = open_ranks(source, job(batch_size=batch_size, shuffle_seed=seed), world_size)
    if left_over := SIZE % (world_size * batch_size) < world_size and SIZE % world_size:
        with pytest.warns(headrace.DataWarning, match="too few for every rank"):
            positions = read_together(loaders)
    else:
        positions = read_together(loaders)
    assert positions == table.stream(seed)[: SIZE - left_over]


def test_arrays_are_writable_and_typed_as_torchrec_wants(source):
    batch = next(headrace.Loader(source, job(id_type="int32", passthrough=["_position"])))
    arrays = [batch.dense, batch.labels, batch.label_mask, batch.values, batch.lengths]
    assert [a.dtype for a in arrays] == [np.float32, np.float32, bool, np.int32, np.int32]
    assert all(a.flags.writeable and a.flags.c_contiguous for a in arrays)
    assert batch.keys == ["id", "items"]
    assert batch.passthrough["_position"].to_pylist() == list(range(16))


@pytest.mark.parametrize("seed", [None, 7])
def test_a_resume_goes_on_at_any_world_size_and_batch_size(table, source, seed):
    positions, cursor = [], None
    for world_size, batch_size, steps in [(2, 9, 3), (5, 4, 4), (3, 11, 1), (1, 64, None)]:
        changed = job(batch_size=batch_size, shuffle_seed=seed)
        loaders = open_ranks(source, changed, world_size, cursor)
        positions += read_together(loaders, steps)
        cursor = loaders[-1].state_dict()
    assert positions == table.stream(seed)
    assert read(*open_ranks(source, changed, 1, cursor)) == []


def test_a_second_resume_straight_after_a_first(table, source):
    (first,) = open_ranks(source, job(start=100, shuffle_seed=3), 1)
    positions = read_together([first], steps=2)
    (second,) = open_ranks(source, job(shuffle_seed=3), 1, first.state_dict())
    assert second.state_dict() == first.state_dict()
    (third,) = open_ranks(source, job(shuffle_seed=3), 1, second.state_dict())
    assert positions + read(third) == table.stream(3)[100:]


def test_a_cursor_saved_before_the_first_step_keeps_the_start(source):
    cursor = headrace.Loader(source, job(start=390)).state_dict()
    assert read(*open_ranks(source, job(), 1, cursor)) == list(range(390, SIZE))


def test_loading_a_cursor_in_mid_run_drops_what_was_fetched_ahead(source):
    loader = headrace.Loader(source, job())
    saved = next(loader).cursor
    next(loader)
    loader.load_state_dict(saved)
    assert read(loader) == list(range(16, SIZE))


@pytest.mark.parametrize("seed", [None, 7])
def test_a_resume_may_change_the_filter_even_to_drop_the_cursors_row(table, source, seed):
    (before,) = open_ranks(source, job(shuffle_seed=seed), 1)
    last = read_together([before], steps=3)[-1]
    changed = job(shuffle_seed=seed, filter=f"id % 2 <> {last % 2}")
    rest = read(*open_ranks(source, changed, 1, before.state_dict()))
    assert rest == [p for p in table.stream(seed)[48:] if p % 2 != last % 2]


def test_a_cursor_is_refused_for_another_seed_or_other_features(source):
    cursor = next(headrace.Loader(source, job())).cursor
    with pytest.raises(headrace.InvalidError, match="saved with no shuffle_seed"):
        open_ranks(source, job(shuffle_seed=1), 1, cursor)
    changed = job(dense=[{"columns": ["x"], "ops": [{"op": "log1p"}]}])
    with pytest.raises(headrace.InvalidError, match=r"dense\.x.*allow_feature_changes"):
        open_ranks(source, changed, 1, cursor)
    (allowed,) = open_ranks(source, changed, 1, cursor, allow_feature_changes=True)
    step = next(allowed)
    assert step.positions[0] == 16
    open_ranks(source, changed, 1, step.cursor)


def test_a_cursor_is_refused_if_it_is_foreign_edited_or_too_new(source, make_project):
    other = NumberedTable(make_project(CONFIG)).add(20)
    loader = headrace.Loader(source, job())
    own = next(loader).cursor
    for cursor, cause in [
        (next(headrace.Loader(other.config, JOB)).cursor, "from another table"),
        ({**own, "position": 3}, "not a cursor"),
        ({"model": 1}, "not a cursor"),
        ({**own, "format": 2}, "format 2.*upgrade"),
    ]:
        with pytest.raises(headrace.InvalidError, match=cause):
            loader.load_state_dict(cursor)
    assert read(loader) == list(range(16, SIZE))


@pytest.mark.parametrize(("start", "end"), [(5, 7), (99, 102), (101, 158), (150, 150)])
def test_start_and_end_as_positions(source, start, end):
    assert read(headrace.Loader(source, job(start=start, end=end))) == list(range(start, end))


def test_start_and_end_as_commit_times(table, source):
    times = [commit["time"] for commit in table.commits()]
    bounded = job(start=times[2], end=times[4], shuffle_seed=5)
    for follow in (False, True):
        loader = headrace.Loader(source, {**bounded, "follow": follow})
        assert read(loader) == table.stream(5)[101:161]


@pytest.mark.parametrize("key", ["start", "end"])
def test_a_shuffle_needs_bounds_between_blocks(source, key):
    with pytest.raises(headrace.InvalidError, match=f"{key}: .*150 is inside .* begins at 101"):
        headrace.Loader(source, job(shuffle_seed=1, **{key: 150}))


def test_a_filter_that_empties_whole_blocks(source):
    loaders = open_ranks(source, job(filter="id < 3 OR id >= 395"), 2)
    assert read_together(loaders) == [0, 1, 2, 395, 396, 397, 398, 399]
    assert loaders[0].stats()["filtered"] == SIZE - 8


def test_a_filter_that_empties_the_table(source):
    loaders = open_ranks(source, job(filter="id < 0"), 2)
    assert read_together(loaders) == []
    assert loaders[0].state_dict()["position"] is None


def test_fewer_rows_than_ranks_stay_ahead_of_the_cursor(source):
    few = job(filter="id IN (4, 250)")
    loaders = open_ranks(source, few, 3)
    with pytest.warns(headrace.DataWarning, match=r"last rows \(2\) were too few"):
        assert read_together(loaders) == []
    assert read_together(open_ranks(source, few, 2, loaders[0].state_dict())) == [4, 250]


def test_lists_that_are_all_empty(source):
    only_empty = job(filter="id % 3 = 0", sparse=[{"columns": ["items"]}], batch_size=SIZE)
    (batch,) = headrace.Loader(source, only_empty)
    assert batch.lengths.tolist() == [0] * 134
    assert batch.values.shape == (0,)


def test_values_that_are_not_finite_are_counted_and_warned_of_once(source):
    loader = headrace.Loader(source, job(dense=[{"name": "ratio", "expr": "x / (id % 100)"}]))
    with pytest.warns(headrace.DataWarning, match="`ratio`") as warned:
        assert all(np.isfinite(batch.dense).all() for batch in loader)
    assert len(warned) == 1
    assert loader.stats()["replaced"] == {"ratio": 4}


def test_a_tiny_memory_budget_changes_nothing(table, source):
    assert read(headrace.Loader(source, job(shuffle_seed=2), memory=1)) == table.stream(2)


def test_in_process_ranks_with_no_way_to_agree_must_be_given_positions(table):
    with pytest.raises(headrace.InvalidError, match=f"`end = {SIZE}` is the table's end"):
        headrace.Loader(table.config, JOB, rank=0, world_size=2)


def test_a_bad_job_is_refused_before_any_row_is_read(source):
    with pytest.raises(headrace.InvalidError, match="did you mean `items`"):
        headrace.Loader(source, job(sparse=[{"columns": ["itmes"]}]))
    with pytest.raises(headrace.InvalidError, match="did you mean `batch_size`"):
        headrace.Loader(source, job(batchsize=3))


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_job_runs_up_to_its_size_limit_and_is_invalid_past_it(make_project, is_remote):
    table = NumberedTable(make_project(CONFIG)).add(16)
    source = table.project.start_readers(workers=1).url if is_remote else table.config

    def job_of(size):
        return {**JOB, "filter": f"_producer <> '{'x' * size}'"}

    with headrace.Loader(source, job_of((4 << 20) - 400)) as loader:
        assert read(loader) == list(range(16))
    with pytest.raises(headrace.InvalidError, match="the limit is 4 MiB"):
        headrace.Loader(source, job_of(4 << 20))


def test_the_warning_for_a_list_of_the_wrong_length_names_its_operator(make_project):
    table = NumberedTable(make_project(CONFIG)).add(16)
    job = {"dense": [{"columns": ["items"], "ops": [{"op": "fixed_length", "n": 2}]}]}
    with (
        pytest.warns(match="`items` has lists of the wrong length for its `fixed_length`"),
        headrace.Loader(table.config, job) as loader,
    ):
        list(loader)
