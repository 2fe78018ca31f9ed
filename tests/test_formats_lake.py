"""What lakes left in the tables of `formats/*-lake` keeps its meaning. Never edit one."""

import pytest
from table_contents import read_tuples
from test_files import summary
from test_formats import copy_of

from testbed import recorded_lake as recorded
from testbed.record_formats import FORMATS

ROWS = [("r1", 1, 1, "São"), ("r4", 4, 2, None), ("d10", 10, None, None), ("d11", 11, None, None)]


@pytest.fixture(params=sorted(folder.name for folder in FORMATS.glob("*-lake")))
def project(request, make_project):
    return copy_of(request.param, make_project)


def test_it_verifies_and_knows_its_files_by_content_and_partition(project):
    assert list(project.folder.glob("table/side/lakes/*/*"))
    project.run("verify")
    result = summary(project, "import", "lake", check=False)
    assert (result["added"], result["already_there"], result["rejected"]) == (0, 3, 1)
    assert read_tuples(project) == ROWS


def test_a_compacted_file_adds_neither_a_row_nor_an_erased_one(project):
    compacted = project.write("all.csv", "request,item\nr1,1\nr2,2\nr4,4\nr2,5\n")
    result = summary(project, "import", compacted, *recorded.DEDUPE)
    assert (result["added"], result["duplicates"]) == (1, 3)
    assert read_tuples(project) == [*ROWS, ("r2", 5, None, None)]


@pytest.mark.parametrize(("fix", "added"), [("r3,3", [("r3", 3, 1, "São")]), ("r2,2", [])])
def test_the_reject_is_replayed_with_its_partition_and_its_key(project, fix, added):
    project.write("fixes.json", project.run("rejects", "--json").stdout.replace("r3,bad", fix))
    project.run("rejects", "--replay", "--fixes", "fixes.json")
    assert read_tuples(project) == ROWS + added


def test_the_delta_table_goes_on_from_its_version(project):
    recorded.append_to_delta(project, 12)
    result = summary(project, "import", "delta")
    assert (result["added"], len(result["files"])) == (1, 1)
    assert read_tuples(project) == [*ROWS, ("d12", 12, None, None)]
