"""An id neither changes nor splits without a word, and `bucketize` can give PyTorch's."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import headrace

HASH = {"op": "hash", "buckets": 1000}
BORDERS = [0.1, 0.2, 0.3, 0.7, 1.1]


@pytest.fixture
def project(make_project):
    columns = {"item": "int64", "ad": "int32", "sku": "string", "hist": "list<string>"}
    project = make_project(
        {"table": {"name": "t"}, "columns": columns | {"x": "float32", "y": "float64"}}
    )
    rows = "".join(f"123,123,123,123|5,{border},{border}\n" for border in BORDERS)
    project.run("import", project.write("log.csv", "item,ad,sku,hist,x,y\n" + rows))
    return project


def warnings_of(project, *groups):
    return project.run("check", project.write("job.toml", {"sparse": list(groups)})).stderr


def run(project, *groups):
    """Each feature's ids, and the cursor after them."""
    with headrace.Loader(project.config, {"sparse": list(groups)}) as loader:
        (batch,) = loader
    return batch.values.tolist(), batch.cursor


def in_items(column, *ops):
    return {"columns": [column], "table": "items", "ops": list(ops)}


def test_integers_and_strings_in_one_table_are_warned_of_and_keep_their_ids(project):
    groups = [in_items("item", HASH), in_items("hist", {"op": "first", "n": 1}, HASH)]
    said = warnings_of(project, *groups)
    assert said.count("warning") == 1 and "`item` is int64 and `hist` is list<string>" in said
    with pytest.warns(headrace.DataWarning, match="different rows of the table `items`"):
        assert run(project, *groups)[0] == [477] * 5 + [710] * 5

    groups[0] = {"name": "text", "expr": "CAST(item AS VARCHAR)", "table": "items", "ops": [HASH]}
    assert warnings_of(project, *groups) == ""
    assert run(project, *groups)[0] == [710] * 10


def test_a_shared_table_is_warned_of_only_if_an_id_gets_two_rows(project):
    written = {"op": "map_id", "map": {"123": 1}}
    assert warnings_of(project, in_items("item", HASH), in_items("ad", HASH)) == ""
    assert warnings_of(project, in_items("item", written), in_items("sku", written)) == ""
    for other in [HASH | {"salt": 1}, HASH | {"op": "modulo"}]:
        assert "other operators or salts" in warnings_of(
            project, in_items("item", HASH), in_items("ad", other)
        )

    project.write(
        "job.toml", {"sparse": [in_items(name, {"op": "vocabulary"}) for name in ["item", "sku"]]}
    )
    project.run("fit", "job.toml")
    assert "`item` is int64 and `sku` is string" in project.run("check", "job.toml").stderr


def test_check_finds_ids_that_a_later_producer_wrote_as_floats(project):
    group = {"columns": ["sku"], "ops": [HASH]}
    project.run("import", project.write("many.csv", "sku\n" + "123\n" * 20_000))
    assert warnings_of(project, group) == ""
    project.run("import", project.write("later.csv", "sku\n123.0\n"))
    assert 'column "sku" has whole numbers written as floats' in warnings_of(project, group)


def test_a_server_hears_once_of_ids_written_as_floats():
    job = {"sparse": [{"columns": ["sku"], "ops": [HASH]}]}
    transform = headrace.Transform(job, pa.schema({"sku": pa.string()}))
    with warnings.catch_warnings(action="error"):
        assert transform([{"sku": 123}]).values.tolist() == [710]
    with pytest.warns(headrace.DataWarning, match="written as floats"):
        transform([{"sku": "123.0"}])
    with warnings.catch_warnings(action="error"):
        transform([{"sku": "123.0"}])


def bucketized(column, *before, **options):
    return {
        "columns": [column],
        "ops": [*before, {"op": "bucketize", "borders": BORDERS} | options],
    }


def test_check_points_to_precision_and_a_job_without_it_keeps_its_ids_and_cursor(project):
    assert 'precision = "column"' in warnings_of(project, bucketized("x"))
    quiet = [bucketized("y"), bucketized("x", borders=[0.5, 0.7]) | {"name": "exact"}]
    assert warnings_of(project, *quiet, bucketized("x", precision="float64")) == ""

    ids, cursor = run(project, bucketized("x"), bucketized("y"))
    assert ids == [1, 2, 3, 3, 5, 0, 1, 2, 3, 4]
    unchanged = [bucketized("x", precision="float64"), bucketized("y", precision="column")]
    assert run(project, *unchanged) == (ids, cursor)
    ids, other = run(project, bucketized("x", precision="column"), bucketized("y"))
    assert ids == [0, 1, 2, 3, 4] * 2 and other != cursor
    filled = bucketized("x", {"op": "fill_null", "value": 0}, precision="column")
    assert run(project, filled)[0] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("count", [5, 200])
@pytest.mark.parametrize(
    ("stored", "precision", "compared"),
    [
        ("float32", "column", "float32"),
        ("float64", "column", "float64"),
        ("float64", "float32", "float32"),
    ],
)
def test_bucketize_gives_pytorchs_ids_on_and_around_every_border(
    count, stored, precision, compared
):
    # The last two are one float32.
    borders = np.sort([*np.random.default_rng(count).normal(size=count), 0, 1e39, 0.1, 0.1 + 1e-12])
    with np.errstate(over="ignore"):
        narrow = borders.astype("float32")
        halfway = (narrow.astype("float64") + np.nextafter(narrow, np.float32(np.inf))) / 2
        values = np.concatenate([borders, narrow, halfway, [-np.inf, np.inf]]).astype(stored)
        values = np.concatenate([values, *(np.nextafter(values, end) for end in [-np.inf, np.inf])])
        expected = torch.bucketize(
            *(torch.from_numpy(x.astype(compared)) for x in [values, borders])
        )
    rows = pa.table({"x": pa.array(values, stored)})
    job = {"sparse": [bucketized("x", borders=borders.tolist(), precision=precision)]}
    assert headrace.Transform(job, rows.schema)(rows).values.tolist() == expected.tolist()


def test_fitted_borders_are_compared_in_the_precision_too(make_project):
    """A filler of 0.1 and a stored 0.1 are one value in float32, and two in float64."""
    project = make_project({"table": {"name": "t"}, "columns": {"x": "float32", "n": "int32"}})
    values = pa.array([None, None, None, 0.1, 0.5, 0.9], "float32")
    pq.write_table(pa.table({"x": values, "n": range(6)}), project.folder / "log.parquet")
    project.run("import", "log.parquet")
    for options, expected in [
        ({}, [0, 0, 0, 1, 1, 1]),
        ({"precision": "column"}, [0, 0, 0, 0, 1, 1]),
    ]:
        ops = [{"op": "fill_null", "value": 0.1}, {"op": "bucketize", "quantiles": 2} | options]
        job = project.write("job.toml", {"sparse": [{"columns": ["x"], "ops": ops}]})
        project.run("fit", job)
        with headrace.Loader(project.config, job) as loader:
            assert next(iter(loader)).values.tolist() == expected
