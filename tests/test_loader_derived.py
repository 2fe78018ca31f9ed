"""Jobs that name a derived column wait for it, and other jobs do not."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, open_ranks, read

import headrace


def config(last=2):
    history = {"name": "seen", "by": "label", "columns": ["id"], "last": last}
    return {**CONFIG, "derive": {"history": [history]}}


READS_HISTORY = {"name": "history", "batch_size": 4, "sparse": [{"columns": ["seen.id"]}]}


@pytest.fixture
def table(make_project):
    # Rows of one import share an accept time, so each block sees only the blocks before it.
    return NumberedTable(make_project(config())).add(4, 4)


@pytest.fixture(params=["in-process", "remote"])
def source(request, table):
    return table.config if request.param == "in-process" else table.project.start_readers(1).url


def histories(batch):
    values = iter(batch.values.tolist())
    return [[next(values) for _ in range(length)] for length in batch.lengths]


def test_with_no_deriver_a_job_says_so_and_others_go_on(table, source):
    assert read(headrace.Loader(source, JOB)) == list(range(8))
    loader = headrace.Loader(source, READS_HISTORY, timeout=0.5)
    with pytest.raises(TimeoutError, match=r"`seen`.*no deriver is running.*headrace derive"):
        next(loader)
    table.project.run("derive", "--once")
    assert [histories(batch) for batch in loader] == [[[]] * 4, [[0, 2], [1, 3]] * 2]


def test_a_job_gets_the_filled_rows_and_waits_for_the_rest(table, source):
    table.project.run("derive", "--once")
    table.add(4)
    with headrace.Loader(source, READS_HISTORY) as loader, ThreadPoolExecutor() as background:
        assert [next(loader).positions[0] for _ in range(2)] == [0, 4]
        last = background.submit(next, loader)
        table.project.start("derive")
        assert histories(last.result(60)) == [[4, 6], [5, 7]] * 2


def test_queries_and_exports_do_not_take_missing_values_for_nulls(table):
    project = table.project
    with pytest.warns(UserWarning, match="`seen` are not derived from position 0 on"):
        headrace.dataset(table.config)
    refused = project.run("export", "plain", check=False)
    assert refused.returncode and "no deriver is running" in refused.stderr
    project.run("derive", "--once")
    stored = headrace.dataset(table.config).to_table()["seen.id"]
    assert stored.to_pylist() == [[]] * 4 + [[0, 2], [1, 3]] * 2
    fills = [commit["rewrite"] for commit in json.loads(project.run("log", "--json").stdout)]
    assert [fill["derived"] for fill in fills if fill] == [["seen"]] * 2


def test_a_rebuild_changes_only_the_digests_of_its_readers(table, source):
    project = table.project
    project.run("derive", "--once")
    plain, derived = (next(headrace.Loader(source, job)).cursor for job in (JOB, READS_HISTORY))
    ranks = open_ranks(source, {**JOB, "start": 0, "end": 8}, 2)
    project.write("headrace.toml", config(last=1))
    project.run("derive", "--rebuild", "seen", "--once")

    assert sorted(read(next(rank) for rank in ranks)) == list(range(8))
    headrace.Loader(source, JOB).load_state_dict(plain)
    with pytest.raises(headrace.InvalidError, match=r"seen\.id"):
        headrace.Loader(source, READS_HISTORY).load_state_dict(derived)
    resumed = headrace.Loader(source, READS_HISTORY)
    resumed.load_state_dict(derived, allow_feature_changes=True)
    assert histories(next(resumed)) == [[2], [3]] * 2


def test_a_job_whose_section_is_removed_fails_and_does_not_wait_for_ever(table):
    loader = headrace.Loader(table.config, READS_HISTORY)
    table.project.write("headrace.toml", CONFIG)
    table.project.run("schema", "--apply")
    with pytest.raises(headrace.HeadraceError, match=r"`seen\.id` has been removed"):
        next(loader)
