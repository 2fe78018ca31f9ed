"""Marks say which rows trained a model, and replay them."""

import json

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, open_ranks, read, read_together

import headrace

SECRET_FILTER = "id % 2 = 0 AND id <> 987654321"


@pytest.fixture
def table(make_project):
    return NumberedTable(make_project(CONFIG)).add(50, 100, 100, 150, 30)


@pytest.fixture(params=["in-process", "remote"])
def source(request, table):
    return table.config if request.param == "in-process" else table.project.start_readers().url


def train_in_four_runs(source, seed):
    """The third run is never marked, and has its own filter. Returns the positions trained on."""
    trained, cursor = [], None
    for mark, changes, steps in [
        ("first", {}, 2),
        ("second", {"batch_size": 5}, 3),
        (None, {"filter": SECRET_FILTER}, 3),
        ("model/../ü", {"batch_size": 10}, 4),
    ]:
        job = {**JOB, "start": 50, "shuffle_seed": seed, **changes}
        (loader,) = open_ranks(source, job, 1, cursor)
        trained += read_together([loader], steps)
        cursor = loader.state_dict()
        next(loader)
        if mark:
            loader.mark(mark, cursor)
    return trained


@pytest.mark.parametrize("seed", [None, 9])
def test_a_replay_gives_exactly_the_rows_that_trained_the_model(source, seed):
    trained = train_in_four_runs(source, seed)
    assert read(headrace.Loader.replay(source, "first")) == trained[:32]
    ranks = [headrace.Loader.replay(source, "model/../ü", r, 3, batch_size=4) for r in range(3)]
    assert read_together(ranks) == trained

    for steps in (1, 6, 10):
        stopped, resumed = (headrace.Loader.replay(source, "model/../ü") for _ in range(2))
        before = read_together([stopped], steps)
        resumed.load_state_dict(stopped.state_dict())
        assert before + read(resumed) == trained


def test_lineage_gives_positions_times_and_files_across_resumes(table):
    trained = train_in_four_runs(table.config, None)
    lineage = json.loads(table.project.run("lineage", "model/../ü", "--json").stdout)
    ranges = lineage["ranges"]
    assert [(r["first_position"], r["last_position"], r["job"].get("filter")) for r in ranges] == [
        (50, 96, None),
        (97, 192, SECRET_FILTER),
        (193, trained[-1], None),
    ]
    commits = table.commits()
    assert ranges[1]["files"] == [commit["files"][0]["path"] for commit in commits[1:3]]
    times = [ranges[1]["first_commit_time"], ranges[1]["last_commit_time"]]
    assert times == [commit["time"] for commit in commits[1:3]]

    second = table.project.run("lineage", "second").stdout
    assert 'resumed from "first"' in second and "positions 50 to 96" in second
    listed = json.loads(table.project.run("lineage", "--json").stdout)
    assert [mark["name"] for mark in listed] == ["first", "second", "model/../ü"]
    stored = [path for path in (table.project.folder / "table").rglob("*") if path.is_file()]
    assert not any(b"987654321" in path.read_bytes() for path in stored)


def test_every_rank_may_mark_but_a_name_stands_for_one_cursor(table, source):
    ranks = open_ranks(source, {**JOB, "end": table.size}, 2)
    read_together(ranks, steps=1)
    for loader in ranks:
        loader.mark("model")
    with pytest.raises(headrace.HeadraceError, match="already stands for other rows"):
        ranks[0].mark("model", next(ranks[0]).cursor)
    with pytest.raises(headrace.HeadraceError, match='no mark is named "modle"'):
        headrace.Loader.replay(source, "modle")


def test_a_replay_whose_steps_span_legs_resumes_and_marks_exactly(source):
    trained = train_in_four_runs(source, None)
    stopped, resumed = (headrace.Loader.replay(source, "model/../ü", batch_size=40) for _ in "ab")
    before = read_together([stopped], steps=3)
    resumed.load_state_dict(stopped.state_dict())
    assert before + read(resumed) == trained
    resumed.mark("copy")
    assert read(headrace.Loader.replay(source, "copy")) == trained


def test_lineage_gives_the_split_the_sampling_and_the_rows_erased_since(table):
    rules = {
        "split": {"key": "id", "holdout": 0.25, "part": "train"},
        "sample": {"rate": 0.5, "seed": 3},
        "downsample": {"rate": 0.75},
    }
    with headrace.Loader(table.config, {**JOB, **rules, "start": 50}) as loader:
        loader.mark("model", next(loader).cursor)
    table.project.run("erase", "--where", "id IN (49, 50, 51, 149)")
    text = table.project.run("lineage", "model").stdout
    assert 'split: key = "id", holdout = 0.25, part = "train"' in text
    assert "sample: rate = 0.5, seed = 3" in text
    assert "downsample: rate = 0.75" in text
    assert "erased rows: 2," in text
