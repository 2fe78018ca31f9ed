"""The host's side of `Loader(device=...)`: what it hands over, and what it settles by itself."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pytest
from device_tables import compare, make_table, read_all, shop_rows

import headrace
from testbed.bench.handover_case import handovers, open_loader, total_sizes
from testbed.bench.workloads import CRITEO, MULTI_HOT

HASH = {"op": "hash", "buckets": 100_003}
ROWS = 16_384


def handed_over(source, job, *place):
    return total_sizes(handovers(open_loader(str(source), job, *place), []))


@pytest.fixture(scope="module", params=[CRITEO, MULTI_HOT], ids=lambda workload: workload.name)
def traffic(request, tmp_path_factory):
    """A table of one block, its job, and the address of a service."""
    workload = request.param
    with make_table(
        tmp_path_factory.mktemp("traffic"), pa.table(workload.draw(0, ROWS))
    ) as project:
        job = workload.job() | {"batch_size": 512, "end": ROWS}
        yield project, job, project.start_readers(workers=1).url


@pytest.mark.parametrize("order", [{}, {"shuffle_seed": 1}], ids=["in order", "shuffled"])
def test_a_rank_gets_little_more_than_its_own_rows(traffic, order):
    project, job, url = traffic
    whole = handed_over(project.config, job | order)
    assert whole["bytes"] < 0.45 * whole["finished_bytes"]

    own = handed_over(project.config, job | order, 4, 1)
    assert own["bytes"] < 0.45 * whole["bytes"]
    expected = read_all(project.config, job | order, 1, 4)[0]
    ids = sum(batch.lengths.reshape(-1, len(batch)).sum(axis=1) for batch in expected)
    assert own["ids"] == ids.tolist()

    loader = open_loader(url, job | order, 4, 1)
    assert total_sizes(handovers(loader, []))["ids"] == own["ids"]
    assert json.loads(loader.stats())[0]["bytes_fetched"] < 0.5 * whole["bytes"]


def test_a_worker_keeps_each_form_of_a_result_apart_and_counts_columns_alike(tmp_path, device):
    job = {
        "filter": "price > 0.2",
        "dense": [{"columns": ["price"], "ops": [{"op": "log1p"}]}],
        "sparse": [{"columns": ["item", "history"], "ops": [HASH]}],
    }
    with make_table(tmp_path, shop_rows(0, 400)) as project:
        url = project.start_readers(workers=1).url

        def counts():
            names = ("feature_rows", "feature_nulls", "feature_list_items", "worker_rows_decoded")
            return np.array([project.roles[1].metric(f"headrace_{name}_total") for name in names])

        expected = read_all(url, job)[0]
        for_the_cpu = counts()
        assert for_the_cpu.all()
        compare(url, job, device)
        assert counts().tolist() == (2 * for_the_cpu).tolist()
        assert read_all(url, job)[0][0].values.tolist() == expected[0].values.tolist()
        assert counts().tolist() == (2 * for_the_cpu).tolist()


def test_a_run_may_start_inside_a_merged_row_group_and_before_a_column_was_added(tmp_path, device):
    with make_table(tmp_path, *itertools.starmap(shop_rows, enumerate([200, 150, 250]))) as project:
        project.run("upkeep", env={"HEADRACE__UPKEEP__INTERVAL": "1ms"})
        config = project.config.read_text().replace("[columns]", '[columns]\nlater = "int64"')
        project.config.write_text(config)
        project.run("schema", "--apply")
        job = {
            "start": 230,
            "dense": [{"columns": ["later", "price"], "ops": [{"op": "fill_null", "value": 2}]}],
            "sparse": [{"columns": ["later", "item", "history", "_position"], "ops": [HASH]}],
        }
        _, stats = compare(project.config, job, device)
    assert stats["on_device"] == ["later", "price", "item", "history"]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Only the row whose `n` is 3 has values that a job cannot take as they are."""
    rows = {
        "n": pa.array([0, 1, 2, 3], pa.int32()),
        "id": [5, None, -7, 2**31],
        "price": [0.5, 2.0, None, float("nan")],
        "list": [[1], [], [2, 3], list(range(300))],
    }
    with make_table(tmp_path_factory.mktemp("awkward"), pa.table(rows)) as project:
        yield project


@pytest.mark.parametrize(
    ("sparse", "message"),
    [
        ({"columns": ["id"]}, 'does not fit id_type = "int32"'),
        ({"columns": ["list"], "ops": [{"op": "cross", "with": ["list"]}, HASH]}, "90000 ids"),
    ],
    ids=["a wide id", "a long cross"],
)
def test_the_host_refuses_what_the_cpu_path_does_and_only_in_chosen_rows(
    awkward, device, sparse, message
):
    job = {"id_type": "int32", "sparse": [sparse]}
    with pytest.raises(headrace.HeadraceError, match=message):
        read_all(awkward.config, job, device=device)
    _, stats = compare(awkward.config, job | {"filter": "n < 3"}, device)
    assert stats["on_device"] == sparse["columns"]


def test_the_host_counts_replaced_values_and_knows_that_nan_has_no_bucket(awkward, device):
    job = {
        "dense": [{"columns": ["id", "price", "n"], "ops": [{"op": "log1p"}]}],
        "sparse": [{"columns": ["price"], "ops": [{"op": "bucketize", "borders": [1]}]}],
    }
    (batch,), stats = compare(awkward.config, job, device)
    assert stats["replaced"] == {"id": 1, "price": 1}
    assert batch.lengths.tolist() == [1, 1, 0, 0]
