"""`headrace fit --extend`: a vocabulary grows, and a trained model's ids keep their meaning."""

import json
import shutil
import tomllib

import pytest

import headrace
from headrace._recipe import compare
from testbed.checkout import ROOT
from testbed.project import Project

JOB = """\
batch_size = 3
dense = [{ columns = ["price"], ops = [{ op = "normalize" }] }]
sparse = [
    { columns = ["item"], ops = [{ op = "vocabulary", max_size = 4, oov_buckets = 1 }] },
    { columns = ["price"], ops = [{ op = "bucketize", quantiles = 2 }] },
]
"""
COLUMNS = {"item": "int64", "price": "float32"}
ITEMS = [10, 20, 30, 40, 50, 60]


def add(project, name, items, price):
    rows = ({"item": item, "price": price + at} for at, item in enumerate(items))
    project.run("import", project.write(name, "\n".join(map(json.dumps, rows))))


def fit(project, *arguments):
    return json.loads(project.run("fit", "job.toml", "--json", *arguments).stdout)


def edit(project, old, new):
    path = project.folder / "job.toml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def recipe(project):
    with headrace.Loader(project.config, project.folder / "job.toml") as loader:
        return loader.recipe()


def serve(recipe):
    """Each of `ITEMS`' ids, and what a price becomes."""
    batch = headrace.Transform.from_recipe(recipe)([{"item": i, "price": 50} for i in ITEMS])
    return batch.values[: len(ITEMS)].tolist(), (batch.dense[0, 0], batch.values[len(ITEMS)])


@pytest.fixture
def shop(make_project):
    """Fitted on 20 and 10, after which other items became more frequent, and prices rose."""
    project = make_project({"table": {"name": "shop"}, "columns": COLUMNS})
    project.write("job.toml", JOB)
    add(project, "old.jsonl", [20, 20, 10], price=1)
    fit(project)
    add(project, "new.jsonl", [40] * 5 + [30] * 4 + [50] * 3 + [60], price=100)
    return project


def test_old_ids_keep_their_numbers_and_new_ones_follow_up_to_the_cap(shop):
    before = recipe(shop)
    ids, price = serve(before)
    assert ids == [2, 1, 0, 0, 0, 0]

    report = fit(shop, "--extend", "--export", "job.fit")
    assert report["growth"] == {"item": {"kept": 2, "added": 2, "left_out": 2}}
    assert serve(recipe(shop)) == ([2, 1, 4, 3, 0, 0], price)
    assert (shop.folder / "job.fit").read_bytes() in recipe(shop)
    assert fit(shop, "--extend")["hash"] == report["hash"]
    assert "2 more did not fit" in shop.run("fit", "job.toml", "--extend").stdout

    edit(shop, "max_size = 4", "max_size = 9, min_count = 2")
    assert fit(shop, "--extend")["sizes"] == {"item": 6}
    assert serve(recipe(shop)) == ([2, 1, 4, 3, 5, 0], price)
    changes = compare(before, recipe(shop))
    assert (changes.tables, changes.dense) == ({"item": None, "price": None}, [0])
    assert compare(recipe(shop), before).tables["item"] is not None

    assert "use --extend" in shop.run("fit", "job.toml").stdout
    changes = compare(before, recipe(shop))
    assert "without --extend" in changes.tables["item"]
    assert changes.tables["price"] is not None
    assert changes.dense == [None]


def test_a_cursor_goes_on_with_the_extended_job_once_changes_are_allowed(shop):
    job = shop.folder / "job.toml"
    with headrace.Loader(shop.config, job) as loader:
        cursor = next(loader).cursor
    fit(shop, "--extend")
    with headrace.Loader(shop.config, job) as loader:
        assert loader.buckets == [5, 2]
        with pytest.raises(headrace.InvalidError, match="allow_feature_changes"):
            loader.load_state_dict(cursor)
        loader.load_state_dict(cursor, allow_feature_changes=True)
        batch = next(loader)
    assert (batch.positions.tolist(), batch.values[:3].tolist()) == ([3, 4, 5], [3, 3, 3])


def test_a_new_feature_is_fitted_and_the_others_are_kept(shop):
    before = recipe(shop)
    added = '{ name = "all", columns = ["item"], ops = [{ op = "vocabulary" }] }'
    edit(shop, "},\n]", f"}},\n{added}]")
    assert fit(shop, "--extend")["growth"]["all"] == {"kept": 0, "added": 6, "left_out": 0}
    assert compare(before, recipe(shop)).tables == {"item": None, "price": None}


def test_an_extension_that_would_renumber_or_has_no_start_is_refused(shop):
    edit(shop, "oov_buckets = 1", "oov_buckets = 2")
    assert "restore oov_buckets = 1" in shop.run("fit", "job.toml", "--extend", check=False).stderr
    shop.write("job.toml", JOB)
    assert "no artifact to extend" in shop.run("fit", "job.toml", "--extend", check=False).stderr
    assert (shop.folder / "job.toml").read_text() == JOB


def test_a_released_artifact_can_be_extended(tmp_path):
    project = Project(shutil.copytree(ROOT / "tests" / "formats" / "1", tmp_path / "old"))
    before = recipe(project)
    edit(project, '"vocabulary"', '"vocabulary", max_size = 9')
    assert "undo the change" in project.run("fit", "job.toml", "--extend", check=False).stderr
    edit(project, ", max_size = 9", "")
    assert fit(project, "--extend")["growth"]["country"]["kept"] == 3
    assert compare(before, recipe(project)).tables == {"country": None, "history": None}


@pytest.mark.parametrize("arguments", [[], ["--extend"]])
def test_a_fit_with_the_same_results_keeps_the_artifact(shop, arguments):
    add_column = {"table": {"name": "shop"}, "columns": COLUMNS | {"size": "int64"}}
    shop.write("headrace.toml", add_column)
    shop.run("schema", "--apply")
    first = fit(shop)
    edit(shop, "dense = [", 'dense = [{ columns = ["size"] }, ')
    again = fit(shop, *arguments)
    assert again["hash"] == first["hash"]
    assert (first["unchanged"], again["unchanged"]) == (False, True)
    assert "keeps its artifact" in shop.run("fit", "job.toml", *arguments).stdout


def test_a_released_artifact_outlasts_a_fit_with_the_same_results(tmp_path):
    project = Project(shutil.copytree(ROOT / "tests" / "formats" / "1", tmp_path / "old"))
    pinned = tomllib.loads((project.folder / "job.toml").read_text())["artifact"]["hash"]
    assert fit(project)["hash"] == pinned
