"""Row groups that span blocks, and the pages of format 3, as stored from that format on."""

import json
from datetime import datetime

import pyarrow as pa
import pytest
from test_formats import VERSIONS, copy_of
from test_upgrade import row_groups

import headrace
from testbed import recorded_encodings as recorded


@pytest.fixture(params=[version for version in VERSIONS if version not in ("1", "2")])
def project(request, make_project):
    return copy_of(request.param, make_project)


def test_the_recorded_job_reads_a_row_group_that_spans_blocks(project):
    assert max(row_groups(project)) > 1


def test_every_kind_of_page_gives_its_values_to_headrace_and_to_pyarrow(project):
    config, names = project.folder / recorded.CONFIG, list(recorded.COLUMNS)
    project.run("verify", "--config", recorded.CONFIG)
    job = {"name": "read-back", "batch_size": 500, "passthrough": names}
    with headrace.Loader(config, job) as loader:
        ours = pa.Table.from_batches(batch.passthrough for batch in loader)
    assert ours.to_pylist() == recorded.rows()
    assert headrace.dataset(config).to_table(names).to_pylist() == recorded.rows()


def test_a_time_inside_the_row_group_gives_the_rows_up_to_it(project):
    log = json.loads(project.run("log", "--config", recorded.CONFIG, "--json").stdout)
    first = next(commit for commit in log if commit["rows"])
    as_of = datetime.fromisoformat(first["time"])
    early = headrace.dataset(project.folder / recorded.CONFIG, as_of=as_of)
    expected = recorded.rows()[: recorded.ROWS_A_COMMIT]
    assert early.to_table(list(recorded.COLUMNS)).to_pylist() == expected
