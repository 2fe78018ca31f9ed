"""`Transform` and the recipe: a server gets the trainer's features, or a clear refusal."""

import datetime
import json
import shutil
import tomllib
import urllib.parse
import urllib.request
import warnings
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import headrace
from headrace._recipe import compare
from testbed.checkout import ROOT

COLUMNS = {
    "click": "int32",
    "user.id": "uint64",
    "user.country": "string",
    "item": "int64",
    "price": "float32",
    "ts": "timestamp",
    "cart.sku": "list<int32>",
}
JOB = {
    "name": "shop",
    "labels": [{"columns": ["click"]}],
    "dense": [
        {"columns": ["price"], "ops": [{"op": "normalize"}]},
        {"columns": ["ts"], "ops": [{"op": "hour"}]},
    ],
    "sparse": [
        {"columns": ["item", "user.country"], "ops": [{"op": "vocabulary"}]},
        {"columns": ["user.id", "cart.sku"], "ops": [{"op": "hash", "buckets": 1009}]},
    ],
}
ROWS = [
    {
        "click": 1,
        "user": {"id": 2**63 + 5, "country": "de"},
        "item": 5,
        "price": 0.7,
        "ts": "2026-03-01T23:30:00+02:00",
        "cart": [{"sku": 1}, {"sku": 2}],
    },
    {"click": 0, "user": {"id": "7", "country": 49}, "Item": "5", "price": "12.50", "cart": []},
    {"click": 0, "user": None, "item": 6.0, "price": None, "ts": 1772400000},
    {"click": 1},
]


def features_of(batch):
    return batch.dense.tobytes(), batch.values.tolist(), batch.lengths.tolist()


def recipe_of(source, job, **options):
    with headrace.Loader(source, job, **options) as loader:
        return loader.recipe()


@pytest.fixture
def shop(make_project):
    project = make_project({"table": {"name": "shop"}, "columns": COLUMNS})
    project.write("rows.jsonl", "\n".join(map(json.dumps, ROWS)))
    project.run("import", "rows.jsonl")
    project.job = project.write("job.toml", JOB)
    project.run("fit", "job.toml", "--export", "job.fit")
    return project


@pytest.fixture
def trained(shop):
    """The features of the imported rows, and a transform that has nothing but the recipe."""
    with headrace.Loader(shop.config, shop.job) as loader:
        (batch,), recipe = list(loader), loader.recipe()
    shutil.rmtree(shop.folder)
    return features_of(batch), headrace.Transform.from_recipe(recipe)


def test_every_form_of_rows_gives_the_features_that_import_gave(trained):
    expected, transform = trained
    lines = "\n".join(map(json.dumps, ROWS))
    berlin = datetime.timezone(datetime.timedelta(hours=2))
    native = [
        ROWS[0] | {"ts": datetime.datetime(2026, 3, 1, 23, 30, tzinfo=berlin)},
        ROWS[1] | {"price": Decimal("12.50"), "Item": np.int16(5)},
        *ROWS[2:],
    ]
    user = pa.struct({"id": pa.uint64(), "country": pa.large_string()})
    users = [ROWS[0]["user"], {"id": 7, "country": "49"}, None, None]
    columns = {
        "user": pa.array(users, user),
        "ITEM": pa.array([5, 5, 6, None], pa.uint8()),
        "price": [Decimal("0.70"), Decimal("12.50"), None, None],
        "ts": [ROWS[0]["ts"], None, "2026-03-01 21:20:00", None],
        "cart": [ROWS[0]["cart"], [], None, None],
        "unread": [b"\xff"] * 4,
    }
    mixed = {
        "user.id": [2**63 + 5, 7, None, None],
        "user.country": ["de", 49, None, None],
        "item": [5, "5", 6, None],
        **{name: columns[name] for name in ("price", "ts", "cart")},
    }
    forms = [ROWS, native, iter(ROWS), lines, lines.encode(), json.dumps(ROWS, indent=2)]
    for rows in [*forms, columns, pa.table(columns), pa.record_batch(columns), mixed]:
        assert features_of(transform(rows)) == expected, rows
    assert [len(transform(nothing)) for nothing in ([], "", b"[]")] == [0, 0, 0]
    assert (transform.label_names, transform.job_name) == (["click"], "shop")


def test_a_row_that_does_not_fit_is_named_with_its_column(trained):
    _, transform = trained
    good = {"user.id": [1, 1], "user.country": ["a", "b"], "item": [1, 2], "price": [1, 2]}
    good |= {"ts": [None, None], "cart.sku": [[1], [2]]}
    assert len(transform(good)) == 2
    for rows, message in [
        ([{"item": 1}, {"item": 1.5}], r"row 1: column `item`: 1.5 is not a whole number"),
        ('{"item": 1}\n{"ts": "soon"}', r"row 1: column `ts`: .* is not a time"),
        ([{"item": 1}, {"item": object()}], r"row 1: column `item`: .* type object"),
        ([{"item": 1}, 7], r"row 1: .* is not a JSON object"),
        ('{"item": 1', r"row 0: invalid JSON"),
        (good | {"cart.sku": [[1], [2, 2**40]]}, r"row 1: column `cart.sku` .* out of range"),
        (good | {"user.id": [1, -1]}, r"row 1: column `user.id` .* out of range"),
        (good | {"user.country": [0.5, 1.5]}, r"user.country.* cannot be stored as string"),
        ({name: good[name] for name in good if name != "item"}, r"no column `item`"),
        ({"user.country": "de"}, r"for one row, pass \[row\]"),
        ({"item": [1], "price": [1, 2]}, r"columns of one length"),
        (7, r"not int"),
    ]:
        with pytest.raises(headrace.InvalidError, match=message):
            transform(rows)
    with pytest.warns(headrace.DataWarning, match="did you mean `price`"):
        transform([{"item": 5, "prise": 1}])


def test_a_system_column_is_never_taken_as_null():
    schema = pa.schema({"item": pa.int64(), "_accept_time": pa.timestamp("us", "UTC")})
    job = {"dense": [{"columns": ["_accept_time"], "ops": [{"op": "hour"}]}]}
    transform = headrace.Transform(job, schema)
    given = {"_accept_time": "2026-03-01T09:00:00Z"}
    assert transform([given]).dense.tolist() == [[9]]
    with pytest.raises(headrace.InvalidError, match="row 1 has no column `_accept_time`"):
        transform([given, {"item": 1}])


def test_remote_workers_give_the_same_recipe_to_the_train_role_alone(shop):
    local = recipe_of(shop.config, shop.job)
    locks = shop.lock()
    master = shop.start_readers(workers=1)
    access = {"token": locks.tokens["train"], "ca_file": locks.authority.ca_file}
    assert recipe_of(master.url, shop.job, **access) == local
    assert (shop.folder / "job.fit").read_bytes() in local
    with pytest.raises(headrace.InvalidError, match="train"):
        recipe_of(master.url, shop.job, **access | {"token": locks.tokens["observe"]})


def test_a_worker_refuses_an_artifact_hash_that_is_malformed(shop):
    server = shop.serve()

    def refusal(text):
        message = bytes([3 << 3 | 2, len(text)]) + text.encode()  # field 3 is `artifact_hash`
        request = urllib.request.Request(
            f"{server.url}/headrace.v1.Worker/RecallJob",
            len(message).to_bytes(5) + message,
            {"Content-Type": "application/grpc"},
        )
        with server.opener.open(request, timeout=60) as reply:
            return urllib.parse.unquote(reply.headers["grpc-message"])

    assert "this table has no artifact" in refusal("a" * 64)
    for text in ["a" * 63, "a" * 65, "g" * 64, "../jobs/".ljust(64, "a")]:
        assert "64 hex digits" in refusal(text), text


def test_a_damaged_or_newer_recipe_is_refused(shop):
    recipe = recipe_of(shop.config, shop.job)
    flipped = recipe[:40] + bytes([recipe[40] ^ 1]) + recipe[41:]
    for bad, message in [
        (b"", "not a recipe"),
        (recipe[:10], "damaged"),
        (recipe[:-1], "damaged"),
        (flipped, "damaged"),
        (recipe[:8] + b"\x03" + recipe[9:], "format 3"),
    ]:
        with pytest.raises(headrace.InvalidError, match=message):
            headrace.Transform.from_recipe(bad)


def test_a_replay_gives_the_recipe_of_the_job_at_its_cursor(shop):
    def job(salt):
        ops = [{"op": "hash", "buckets": 1009, "salt": salt}]
        return {"batch_size": 2, "sparse": [{"columns": ["item"], "ops": ops}]}

    with headrace.Loader(shop.config, job(1)) as loader:
        cursor = next(loader).cursor
    with headrace.Loader(shop.config, job(2)) as loader:
        loader.load_state_dict(cursor, allow_feature_changes=True)
        loader.mark("model", next(loader).cursor)
    with headrace.Loader.replay(shop.config, "model") as replay:
        for batch, rows in zip(replay, [ROWS[:2], ROWS[2:]], strict=True):
            transform = headrace.Transform.from_recipe(replay.recipe())
            assert features_of(transform(rows)) == features_of(batch)


@pytest.mark.parametrize(
    ("column", "given", "outcome"),
    [
        ("item", pa.string(), "`item` as int64, and the schema has it as string"),
        ("user.country", pa.int64(), "`user.country` as string, and the schema has it as int64"),
        ("user.id", pa.string(), "`user.id` as uint64"),
        ("cart.sku", pa.list_(pa.string()), "`cart.sku` as list<int32>"),
        ("item", pa.timestamp("s"), "`item` as int64"),
    ],
)
def test_a_schema_that_would_give_other_ids_is_refused(shop, column, given, outcome):
    schema = headrace.dataset(shop.config).schema
    other = schema.set(schema.get_field_index(column), pa.field(column, given))
    with pytest.raises(headrace.InvalidError, match=outcome):
        headrace.Transform(shop.job, other, shop.folder / "job.fit")


def test_other_widths_give_the_same_ids_and_wider_floats_a_warning(shop):
    schema, artifact = headrace.dataset(shop.config).schema, shop.folder / "job.fit"
    expected = features_of(headrace.Transform(shop.job, schema, artifact)(ROWS))
    narrow = schema.set(schema.get_field_index("item"), pa.field("item", pa.int16()))
    with warnings.catch_warnings(action="error"):
        assert features_of(headrace.Transform(shop.job, narrow, artifact)(ROWS)) == expected
    wide = schema.set(schema.get_field_index("price"), pa.field("price", pa.float64()))
    with pytest.warns(headrace.DataWarning, match="not rounded as in training"):
        headrace.Transform(shop.job, wide, artifact)


def test_a_released_artifact_still_serves(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "formats" / "1", tmp_path / "old")
    job = tomllib.loads((folder / "job.toml").read_text()) | {"passthrough": ["*"]}
    with headrace.Loader(folder / "headrace.toml", job) as loader:
        batch, transform = next(loader), headrace.Transform.from_recipe(loader.recipe())
    assert features_of(transform(batch.passthrough.to_pylist())) == features_of(batch)


def test_a_table_keeps_its_rows_only_while_its_ids_keep_their_meaning(shop):
    def hashed(column, *before, table="t", **options):
        ops = [*before, {"op": "hash", "buckets": 100} | options]
        return {"columns": [column], "table": table, "ops": ops}

    def recipe(*sparse, dense=("item", "price")):
        return recipe_of(shop.config, {"dense": [{"columns": dense}], "sparse": sparse})

    last = {"op": "last", "n": 5}
    old = recipe(hashed("cart.sku", last))
    for sparse, reason in [
        ([hashed("cart.sku", last | {"n": 9}), hashed("item")], None),
        ([hashed("cart.sku", last) | {"name": "renamed"}], None),
        ([hashed("cart.sku", last, salt=1)], "another salt"),
        ([hashed("cart.sku", last, buckets=200)], "from 100 to 200"),
        ([hashed("cart.sku", last, {"op": "enumerate"})], "other inputs, operators"),
        ([hashed("item")], "other features"),
    ]:
        (found,) = compare(old, recipe(*sparse)).tables.values()
        assert found is None if reason is None else reason in found, sparse

    changes = compare(old, recipe(hashed("item", table="new"), dense=["click", "price", "item"]))
    assert (changes.tables, changes.dense) == ({}, [None, 1, 0])
