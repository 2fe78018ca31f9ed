"""Derived columns, amendments and incremental checkpoints, as stored from format 2 on."""

import json
import shutil

import pytest
import torch
from table_contents import lines
from test_formats import VERSIONS, copy_of, json_lines

import headrace
from headrace.torch import Checkpointer, Follower
from testbed import record_formats as recorded
from testbed import recorded_chain
from testbed.derive_audit import audit, read_contents
from testbed.recorded_sections import HALF_ERASED, SIDE_CONFIG

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


@pytest.fixture(params=[version for version in VERSIONS if version != "1"])
def project(request, make_project):
    return copy_of(request.param, make_project)


@pytest.mark.parametrize("keeps_state", [True, False])
def test_an_erasure_is_finished_and_stored_sections_go_on_to_new_rows(project, keeps_state):
    assert HALF_ERASED in read_contents(project.config).rows["land.currency"].to_pylist()
    # This tells the side table where its reader now lies.
    project.run("schema", "--apply")
    project.run("erase", "--config", SIDE_CONFIG, "--where", "code = 'none'")
    assert audit(project.config) == []

    if not keeps_state:
        shutil.rmtree(project.folder / "derive-state")
    rows = lines({**recorded.event(id), "click": 1} for id in range(70, 100))
    project.run("import", "-", stdin=rows)
    project.run("derive", "--once")
    assert audit(project.config) == []
    rows = read_contents(project.config).rows
    assert rows["slot"].to_pylist()[:7] == [0, 1, 2, 3, 4, 0, 1]
    assert rows["clicked.land.currency"][-1].as_py() == ["EUR"] * 3


def test_the_config_still_describes_the_stored_sections(project):
    before = sorted(project.folder.glob("table/log/*"))
    project.run("schema", "--apply")
    assert sorted(project.folder.glob("table/log/*")) == before


def test_a_chain_restores_model_optimiser_and_cursor_and_can_be_served(project):
    trained, its_optimizer = recorded_chain.make_model()
    for rows in recorded_chain.TOUCHED:
        recorded_chain.step(trained, its_optimizer, rows)

    folder = project.folder / recorded_chain.FOLDER
    model, optimizer = recorded_chain.make_model()
    with headrace.Loader(project.config, project.folder / "job.toml") as loader:
        Checkpointer(folder, loader, model, optimizer, incremental=True).restore()
        assert recorded.contents(next(loader)) == json_lines(project.folder / "batches.jsonl")[2]
    assert torch.equal(model.weight, trained.weight)
    sums = optimizer.state[model.weight]["sum"], its_optimizer.state[trained.weight]["sum"]
    assert torch.equal(*sums)

    served, _ = recorded_chain.make_model()
    with Follower(folder, served) as follower:
        assert follower.refresh().number == 2
    assert torch.equal(served.weight, trained.weight)


def test_only_records_of_derived_or_amended_columns_need_format_2(make_project):
    project = copy_of("2", make_project)

    def formats(table):
        return {json.loads(file.read_text())["format"] for file in table.glob("log/*.json")}

    assert 2 in formats(project.folder / "table")
    assert formats(project.folder / "countries/table") == {1}
