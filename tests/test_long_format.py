"""A table with a long history, as an earlier version stored it, opens whole.

`testbed/record_formats.py --long` wrote each `formats/*-long`. Never edit or replace one.
"""

import json
import re
import shutil

import pytest
from table_contents import read_rows, wait_for_ids

import headrace
from testbed import record_formats as recorded


@pytest.fixture(params=sorted(folder.name for folder in recorded.FORMATS.glob("*-long")))
def project(request, make_project):
    project = make_project(init=False)
    shutil.copytree(recorded.FORMATS / request.param, project.folder, dirs_exist_ok=True)
    (project.folder / "public-test-keys.toml").chmod(0o600)
    return project


def numbers(project, folder):
    return sorted(int(path.stem) for path in project.folder.glob(f"table/{folder}/*"))


def read(project, cursor=None):
    with headrace.Loader(project.config, project.folder / "job.toml") as loader:
        if cursor:
            loader.load_state_dict(cursor)
        return [recorded.long_contents(batch) for batch in loader]


def test_it_has_index_pages_checkpoints_and_a_floor_and_all_is_verified(project):
    commits, floor = numbers(project, "log"), numbers(project, "floor")[-1]
    assert 0 < floor == commits[0] < numbers(project, "checkpoints")[-1] < commits[-1]
    report = json.loads(project.run("verify", "--json").stdout)
    side = [path for path in project.folder.glob("table/side/**/*") if path.is_file()]
    assert (report["commits"], report["side_objects"]) == (len(commits), len(side))
    assert (report["unchecked"], report["spool_entries"]) == ([], len(recorded.LONG_IN_SPOOL))

    [page] = project.folder.glob("table/index/*")
    page.unlink()
    with pytest.raises(headrace.HeadraceError, match=page.name):
        read(project)


@pytest.mark.parametrize("start", ["checkpoint", "floor"])
def test_the_job_gives_the_recorded_rows(project, start):
    if start == "floor":
        shutil.rmtree(project.folder / "table" / "checkpoints")
    batches = list(map(json.loads, (project.folder / "batches.jsonl").read_text().splitlines()))
    assert sorted(id for batch in batches for id in batch["ids"]) == recorded.LONG_KEPT
    assert read(project) == batches
    cursor = json.loads((project.folder / "cursor.json").read_text())
    assert read(project, cursor) == batches[2:] != []


def test_the_service_goes_on_from_its_spool_and_its_list_of_jobs(project):
    service = project.serve()
    ids = [*recorded.LONG_KEPT, *recorded.LONG_IN_SPOOL]
    assert wait_for_ids(project, len(ids)) == ids
    assert [job["name"] for job in service.status()["jobs"]] == ["replay"]
    assert service.stop() == 0
    project.run("erase", "--where", "id = 1")
    project.run("verify")
    assert [row["id"] for row in read_rows(project, "id")] == [id for id in ids if id != 1]


def test_damage_to_its_spool_is_noticed_though_that_has_no_high_water_mark(project):
    [log] = project.folder.glob("spool/*.log")
    content = bytearray(log.read_bytes())
    entries = [found.start() for found in re.finditer(b"HRCE", content)]
    content[entries[-3] + 150] ^= 1
    log.write_bytes(content)
    node = project.start("ingest", wait=False)
    assert node.wait() != 0 and "is damaged" in node.output()

    assert "lost 1 request of events" in project.run("ingest", "--salvage").stdout
    node.start()
    ids = [*recorded.LONG_KEPT, *recorded.LONG_IN_SPOOL]
    del ids[-3]
    assert wait_for_ids(project, len(ids)) == ids
