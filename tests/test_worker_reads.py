"""How a worker reads: what it counts, shares, coalesces, caches, traces and forgets."""

import json
import shutil
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numbered_table import CONFIG, JOB, NumberedTable, read

import headrace
from testbed.bench import caching
from testbed.process import wait_for
from testbed.project import Project

BLOCKS = 48


def test_null_share_list_length_and_label_rate_are_metrics(make_project):
    project = make_project(CONFIG)
    rows = [{"id": 1, "label": 1, "items": [1, 2, 3]}, {"id": 2, "x": 0.5, "label": 0}] * 10
    project.run("import", project.write("rows.jsonl", "\n".join(map(json.dumps, rows))))
    master = project.start_readers(workers=1)
    with headrace.Loader(master.url, JOB) as loader:
        assert sum(map(len, loader)) == 20
    lines = project.roles[-1].get("/metrics").splitlines()
    samples = dict(line.split() for line in lines if line.startswith("headrace_"))
    expected = {
        'headrace_feature_rows_total{feature="x"}': 20,
        'headrace_feature_nulls_total{feature="x"}': 10,
        'headrace_feature_nulls_total{feature="id"}': 0,
        'headrace_feature_nulls_total{feature="items"}': 10,
        'headrace_feature_list_items_total{feature="items"}': 30,
        'headrace_label_rows_total{label="label"}': 20,
        'headrace_label_sum_total{label="label"}': 10,
    }
    assert {name: float(samples[name]) for name in expected} == expected
    assert 'headrace_feature_list_items_total{feature="x"}' not in samples


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ids"), caching.config())
    project.run("init")
    caching.fill(project, BLOCKS)
    return project.folder


@pytest.fixture
def ids(make_project, filled):
    """A table of `BLOCKS` blocks of random ids."""
    project = make_project(init=False)
    shutil.copytree(filled, project.folder, dirs_exist_ok=True)
    return project


def values_in(project):
    """Every block's ids in a batch's order, from the files that were imported."""
    files = sorted(project.folder.glob("*.parquet"))
    return np.concatenate([column for file in files for column in pq.read_table(file).columns])


def test_four_trials_side_by_side_decode_the_table_about_once(ids):
    ids.write("headrace.toml", caching.config(memory="4MiB"))
    master = ids.start_readers(workers=2)
    sizes = (512, 1024, 2048, 4096)
    jobs = [caching.job(0) | {"name": f"trial-{size}", "batch_size": size} for size in sizes]
    with ExitStack() as stack:
        loaders = [headrace.Loader(master.url, job, memory=caching.LOADER_MEMORY) for job in jobs]
        trials = [iter(stack.enter_context(loader)) for loader in loaders]

        def take_4096_rows(trial, size):
            return sum(len(next(trial)) for _ in range(4096 // size))

        rows = BLOCKS * caching.BLOCK_ROWS
        with ThreadPoolExecutor() as pool:
            for _ in range(rows // 4096):
                assert list(pool.map(take_4096_rows, trials, sizes)) == [4096] * 4
    decoded = sum(worker.metric("headrace_worker_rows_decoded_total") for worker in ids.roles[1:])
    assert rows <= decoded <= 1.3 * rows


def start_with_cache(project, workers=1, **cache):
    cache = {"folder": "cache", "size": "8MiB", **cache}
    project.write("headrace.toml", caching.config(memory=f"{4 // workers}MiB", cache=cache))
    return project.start_readers(workers)


def cache_files(project):
    return list((project.folder / "cache").rglob("foyer-*"))


def test_the_cache_keeps_ciphertext_for_the_job_behind_on_whichever_worker(ids):
    master = start_with_cache(ids, workers=2)
    values, expected = defaultdict(list), values_in(ids)
    for number, batch in caching.staggered(master, [0, BLOCKS // 4]):
        values[number].append(batch.values.copy())
    assert all(np.array_equal(np.concatenate(values[number]), expected) for number in (0, 1))

    def total(name):
        return sum(worker.metric(f"headrace_cache_{name}") for worker in ids.roles[1:])

    assert total("written_bytes_total") > expected.nbytes / 4
    assert total("hit_bytes_total") > 0.7 * total("written_bytes_total")
    on_disk = b"".join(file.read_bytes() for file in cache_files(ids))
    files = sorted((ids.folder / "table").rglob("*.parquet"))
    assert any(file.read_bytes()[1000:1064] in on_disk for file in files[-8:])
    assert not any(block[-1:].tobytes() in on_disk for block in np.split(expected, BLOCKS)[-8:])


def test_a_lone_job_writes_nothing_to_the_cache(ids):
    master = start_with_cache(ids)
    assert len(list(caching.staggered(master, [0]))) == BLOCKS
    assert ids.roles[-1].metric("headrace_cache_written_bytes_total") == 0


def test_a_damaged_or_lost_cache_changes_no_result(ids):
    master, worker = start_with_cache(ids, admit="all"), ids.roles[-1]
    expected, numbers = values_in(ids), count()

    def share_from_the_cache():
        before = worker.metric("headrace_cache_hit_bytes_total")
        with headrace.Loader(master.url, caching.job(next(numbers))) as loader:
            assert np.array_equal(np.concatenate([batch.values for batch in loader]), expected)
        return (worker.metric("headrace_cache_hit_bytes_total") - before) / expected.nbytes

    def flip_bits(file):
        np.memmap(file, np.uint8)[1000::4096] ^= 1

    def fill_with_noise(file):
        file.write_bytes(np.random.default_rng(0).bytes(file.stat().st_size))

    share_from_the_cache()
    assert share_from_the_cache() > 0.9
    for harm in (flip_bits, fill_with_noise, lambda file: file.write_bytes(b"")):
        for file in cache_files(ids):
            harm(file)
        assert share_from_the_cache() < 0.5
    shutil.rmtree(ids.folder / "cache")
    share_from_the_cache()


def test_a_worker_whose_cache_folder_is_unusable_runs_without(make_project):
    table = NumberedTable(make_project(CONFIG)).add(20)
    table.project.write("a-file", "")
    cache = {"folder": "a-file", "size": "8MiB"}
    table.project.write("headrace.toml", CONFIG | {"worker": {"cache": cache}})
    with headrace.Loader(table.project.start_readers(workers=1).url, JOB) as loader:
        assert read(loader) == table.stream()
    assert "cannot keep a cache in" in table.project.roles[-1].output()


def test_an_erased_block_leaves_the_cache_and_is_never_served_again(make_project):
    cache = {"folder": "cache", "size": "8MiB", "admit": "all"}
    table = NumberedTable(make_project(CONFIG | {"worker": {"cache": cache}})).add(20, 20)
    master = table.project.start_readers(workers=1)
    worker = table.project.roles[-1]
    with headrace.Loader(master.url, JOB) as loader:
        assert read(loader) == table.stream()
    held = worker.metric("headrace_cache_held_bytes")

    table.project.run("erase", "--where", "id = 7")
    wait_for(lambda: worker.metric("headrace_cache_held_bytes") == held / 2, "the block to go")
    with headrace.Loader(master.url, JOB) as loader:
        assert read(loader) == [n for n in table.stream() if n != 7]
    assert worker.metric("headrace_worker_rows_decoded_total") == 40 + 19


def test_the_trace_shows_scattered_columns_coalesced_into_large_requests(make_project):
    names = [f"c{number}" for number in range(100)]
    config = {"table": {"name": "wide"}, "columns": dict.fromkeys(names, "int64")}
    project = make_project(config)
    random = np.random.default_rng(0)
    rows = pa.table({name: random.integers(1 << 62, size=4096) for name in names})
    pq.write_table(rows, project.folder / "rows.parquet")
    project.run("import", "rows.parquet")
    job = {"name": "scattered", "batch_size": 4096, "sparse": [{"columns": names[::5]}]}

    def traced(**worker):
        project.write("headrace.toml", config | {"worker": worker})
        service = project.start("serve", "--io-trace", "trace.jsonl")
        with headrace.Loader(service.url, job) as loader:
            [batch] = loader
        assert np.array_equal(batch.values, np.concatenate(rows.select(names[::5]).columns))
        report = json.loads(project.run("io-report", "trace.jsonl", "--json").stdout)
        assert report["reads"] == service.metric("headrace_store_read_requests_total")
        assert report["read_bytes"] == service.metric("headrace_store_read_bytes_total")
        service.stop()
        return report

    apart, joined = traced(), traced(read_gap="512KiB")
    assert (apart["reads"], apart["over_read_bytes"]) == (1 + 20, 0)
    assert joined["read_bytes"] - joined["over_read_bytes"] == apart["read_bytes"]
    assert joined["reads"] == 1 + 3
    assert joined["read_sizes"][-1]["up_to_bytes"] == 1 << 20
    assert "4 reads of data files" in project.run("io-report", "trace.jsonl").stdout
    refused = project.run("io-report", "headrace.toml", check=False)
    assert refused.returncode != 0
    assert "not an I/O trace" in refused.stderr


def test_a_trace_replaces_an_earlier_one_and_no_other_file(make_project):
    project = make_project(CONFIG)
    for _ in range(2):
        project.run("log", "--io-trace", "trace.jsonl")
    keys = (project.folder / "keys.toml").read_bytes()
    assert "not an I/O trace" in project.run("log", "--io-trace", "keys.toml", check=False).stderr
    assert (project.folder / "keys.toml").read_bytes() == keys
