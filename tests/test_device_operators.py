"""Operators on the device give the CPU's bits, for seeded random chains and for hard values."""

import math

import numpy as np
import pyarrow as pa
import pytest
from device_tables import compare, lists_of, make_table, read_all, with_nulls

import headrace
from headrace._device import launch
from headrace._device.records import Feature, Header, Input

ROWS = 1000
# Each side of every length at which XXH3 changes its way, and of its blocks of 1,024 bytes.
TEXT_LENGTHS = [*range(260), 319, 320, 321, 1023, 1024, 1025, 1087, 1088, 1089, 2048, 2049]
HARD_FLOATS = [
    *(0.0, -0.0, 1.0, -1.0, 0.5, 2.0, math.inf, -math.inf, math.nan, -math.nan),
    *(5e-324, 2.2e-308, 2.3e-308, 1.7e308, 1e-45, -1e-45, 1e-39, 3.4028235e38, 3.4028236e38),
    *(math.nextafter(-1, 0), math.nextafter(1, 0), math.sqrt(0.5), math.sqrt(2), 2.0**-53),
]
# The last three round differently if they go to float32 by way of float64.
HARD_INTEGERS = [0, 1, -1, 2**31 - 1, -(2**31), 2**32, 2**53 + 1, 2**63 - 1, -(2**63)]
HARD_INTEGERS += [2**60 + 2**36 + 1, -(2**60) - 2**36 - 1, 2**62 + 2**38 + 1]
FLOATS = ["f32", "f64", "unit"]
INTEGERS = ["i32", "i64", "u64", "few", "constant", "flag", "empty"]
TEXTS = ["word", "hex8", "hex32"]
LISTS = ["ids", "tags", "triples", "ragged"]
WHOLE_HASH = {"op": "hash", "buckets": 2**63 - 1}


def make_rows():
    random = np.random.default_rng(16)

    def mixed(hard, kind, *others):
        pool = np.concatenate(others)
        with np.errstate(over="ignore"):
            return np.concatenate([np.array(hard, kind), random.choice(pool, ROWS - len(hard))])

    def nullable(values):
        """Leaves the hard values, which come first."""
        return pa.array(values, mask=(random.random(ROWS) < 0.2) & (np.arange(ROWS) > 30))

    def any_bits(kind):
        return np.frombuffer(random.bytes(ROWS * np.dtype(kind).itemsize), kind)

    def text(length):
        return random.integers(1, 128, length, np.uint8).tobytes().decode()

    usual = random.lognormal(0, 4, 2 * ROWS) - 0.5
    words = ["", "a", "de", "été", "日本語のテキスト", *map(text, range(4, 40, 3))]
    wide = mixed(HARD_INTEGERS, np.int64, any_bits(np.int64), any_bits(np.int64) >> 50)
    return pa.table(
        {
            "f64": nullable(mixed(HARD_FLOATS, np.float64, any_bits(np.float64), usual)),
            "f32": nullable(mixed(HARD_FLOATS, np.float32, any_bits("f4"), usual.astype("f4"))),
            "unit": random.random(ROWS),
            "narrow": 0.37 + random.random(ROWS) * 1e-11,
            "i32": nullable(any_bits(np.int32) >> random.integers(0, 32, ROWS, np.int32)),
            "i64": nullable(wide),
            "u64": nullable(wide.view(np.uint64)),
            "few": with_nulls(random, random.integers(-3, 12, ROWS)),
            "constant": np.full(ROWS, 7),
            "flag": with_nulls(random, random.random(ROWS) < 0.5),
            "empty": pa.nulls(ROWS, pa.int64()),
            "word": with_nulls(random, [words[n] for n in random.integers(0, len(words), ROWS)]),
            "text": [text(TEXT_LENGTHS[n] if n < len(TEXT_LENGTHS) else 9) for n in range(ROWS)],
            **{
                f"hex{n}": with_nulls(random, [random.bytes(n // 2).hex() for _ in range(ROWS)])
                for n in (8, 16, 32, 40, 64, 72)
            },
            "ids": lists_of(random, ROWS, 3, lambda n: random.integers(-(2**40), 2**40, n)),
            "tags": lists_of(random, ROWS, 2, lambda n: random.choice(words, n).tolist()),
            "triples": pa.array(random.integers(0, 50, (ROWS, 3)).tolist()),
            "ragged": lists_of(
                random, ROWS, 3, lambda n: with_nulls(random, random.integers(0, 9, n))
            ),
            "scores": lists_of(random, ROWS, 3, lambda n: random.normal(0, 3, n)),
        }
    )


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with make_table(tmp_path_factory.mktemp("operators"), make_rows()) as project:
        yield project


@pytest.fixture
def check(project, device, monkeypatch):
    """`check(dense=[(column, *ops)])` compares the paths, and names the features that the CPU made.

    The host may take over any feature for a span, so that is read from what the kernel is given.
    """
    launched, real = [], launch.launch
    monkeypatch.setattr(launch, "launch", lambda *given: (launched.append(given[1]), real(*given)))

    def check(*, fit=False, **features):
        job = source = job_of(**features)
        if fit:
            project.run("fit", source := project.write("fitted.toml", job))
        _, stats = compare(project.config, source, device)
        words = launched[-1].cpu().numpy()

        def field(table_at, record, row, place):
            return words[words[table_at] // 8 + row * len(record) + place]

        def is_finished(feature):
            first = field(Header.features_at, Feature, feature, Feature.first_input)
            return field(Header.inputs_at, Input, first, Input.arranged) == 1

        names = [group["name"] for kind in ("dense", "sparse") for group in job.get(kind, [])]
        numbered = enumerate(names, start=len(job.get("labels", [])))
        on_cpu = [name for feature, name in numbered if is_finished(feature)]
        assert set(names) - set(on_cpu) <= set(stats["on_device"])
        return on_cpu

    return check


def job_of(**features):
    def groups(kind, chains):
        return [
            {"name": f"{kind}_{index}", "columns": [column], "ops": ops}
            for index, (column, *ops) in enumerate(chains)
        ]

    kinds = ("labels", "dense", "sparse")
    return {k: groups(k, v) if k in kinds else v for k, v in features.items()}


def op(name, **options):
    return {"op": name, **{key.rstrip("_"): value for key, value in options.items()}}


FORMULAS = [
    op("log1p"),
    op("log"),
    op("log", offset=0.1),
    op("logit"),
    op("logit", eps=0),
    op("box_cox", lambda_=0.3, offset=1),
    op("box_cox", lambda_=-2),
    op("box_cox", lambda_=0),
    op("normalize", mean=0.1, std=3.3),
    op("clamp", min=-0.0, max=0.7),
]


def test_formulas_agree_on_hard_floats(check):
    chains = [(column, formula) for column in ("f64", "f32") for formula in FORMULAS]
    assert check(dense=chains) == []


def test_formulas_agree_to_the_last_bit_of_float64(project, check):
    """Rounding to float32 would hide those bits. Taking away nearly all of each result shows them."""

    def on_the_cpu(chains):
        (batch,), _, _ = read_all(project.config, job_of(dense=chains))
        return batch.dense

    chains = [("narrow", formula) for formula in FORMULAS[:-1]]
    means = on_the_cpu(chains)[0].tolist()
    chains = [
        (*chain, op("normalize", mean=mean, std=1))
        for chain, mean in zip(chains, means, strict=True)
    ]
    rests = on_the_cpu(chains)[0].tolist()
    chains = [
        (*chain, op("normalize", mean=rest, std=1))
        for chain, rest in zip(chains, rests, strict=True)
    ]
    assert 0 < abs(on_the_cpu(chains)).max() < 2**-30
    assert check(dense=chains) == []


def test_numbers_are_rounded_to_float32_once(check):
    columns = ["i64", "u64", "i32", "f64", "f32", "flag"]
    chains = [(column, op("fill_null", value=3)) for column in columns]
    chains += [("u64", op("clamp", min=5)), ("u64", op("clamp", max=2**62 + 2**38 + 1))]
    chains += [("i64", op("clamp", min=-(2**61))), ("u64", op("log1p")), ("i64", op("log1p"))]
    assert check(dense=chains, labels=[(column,) for column in columns]) == []


def test_strings_of_every_length_hash_as_on_the_cpu(check):
    columns = ["text", "word", "tags", *(f"hex{n}" for n in (8, 16, 32, 40, 64, 72))]
    chains = [(column, WHOLE_HASH) for column in columns]
    chains.append(("word", op("fill_null", value="unknown"), WHOLE_HASH))
    assert check(sparse=chains) == []


def test_remainders_are_exact_for_any_divisor(check):
    chains = [
        (column, op(name, buckets=buckets))
        for name, column in [("hash", "i64"), ("modulo", "i64"), ("modulo", "u64")]
        for buckets in (1, 1_000_003, 2**32, 2**63 - 1)
    ]
    assert check(sparse=[*chains, ("i32", op("hash", buckets=99, salt=2**63 - 1))]) == []


def test_borders_may_repeat_or_be_many(check):
    few, many = [-1, 0, 0, 0, 2.5, 7], np.linspace(0, 1, 301).tolist()
    chains = [("few", op("bucketize", borders=borders)) for borders in (few, [4], [1, 1])]
    chains += [("unit", op("bucketize", borders=many)), ("scores", op("bucketize", borders=few))]
    assert check(sparse=chains) == []
    # NaN gives no id, which changes the lengths.
    check(sparse=[("f64", op("bucketize", borders=few)), ("f32", op("bucketize", borders=many))])


def test_lists_are_cut_and_crossed(check):
    small = op("hash", buckets=1009)
    chains = [
        ("ids", op("first", n=2)),
        ("ids", op("last", n=2), small),
        ("triples", op("last", n=1)),
        ("triples", op("last", n=2), small),
        ("i64", op("cross", with_=["word"])),
        ("few", op("cross", with_=["flag"]), op("fill_null", value=-1), small),
        ("ids", op("cross", with_=["word", "tags"]), small),
        ("few", op("cross", with_=["triples"]), op("last", n=2)),
        ("tags", op("first", n=1), op("cross", with_=["ids"]), op("first", n=2)),
    ]
    assert check(sparse=chains) == []
    check(sparse=[("ragged", op("last", n=2)), ("ragged", op("fill_null", value=4))])


def test_fitted_operators_run_on_the_device(check):
    on_cpu = check(
        fit=True,
        dense=[("unit", op("log1p"), op("normalize"))],
        sparse=[
            ("word", op("vocabulary", max_size=9)),
            ("i64", op("vocabulary", max_size=300, oov_buckets=7)),
            ("tags", op("vocabulary", min_count=ROWS * 9, oov_buckets=3)),
            ("unit", op("bucketize", quantiles=40)),
            ("few", op("map_id", map={"-1": 5, "3": 0}, default=2)),
            ("few", op("vocabulary", max_size=4, oov_buckets=0)),
        ],
    )
    # With no bucket for them, unknown values give no id, and the host must know the lengths.
    assert on_cpu == ["sparse_5"]


def test_ids_fit_int32_or_fail_as_on_the_cpu(project, check, device):
    assert check(sparse=[("i32",), ("ids", op("hash", buckets=2**31))], id_type="int32") == []
    job = job_of(sparse=[("i64",)], id_type="int32")
    with pytest.raises(headrace.HeadraceError, match="does not fit id_type"):
        next(headrace.Loader(project.config, job, device=device))


def random_number_ops(random):
    def number():
        return [int(random.integers(-5, 50)), float(random.normal(0, 10))][random.integers(2)]

    low, high = sorted([number(), number()])
    choices = [
        *FORMULAS,
        op("fill_null", value=abs(number())),
        op("fill_null", value=abs(number())),
        op("clamp", min=low),
        op("clamp", min=low, max=high),
        op("normalize", mean=number(), std=abs(number()) + 1e-3),
        op("box_cox", lambda_=number(), offset=number()),
    ]
    return [choices[n] for n in random.integers(0, len(choices), random.integers(0, 4))]


def random_id_chain(random):
    def pick(choices):
        return choices[random.integers(len(choices))]

    column, ops = pick([*FLOATS, *INTEGERS, *TEXTS, *LISTS, "scores"]), []
    if column in (*FLOATS, "scores") or (column in INTEGERS and random.random() < 0.3):
        borders = np.sort(random.normal(0, 3, random.integers(1, 40)).round(1)).tolist()
        ops += [*random_number_ops(random), op("bucketize", borders=borders)]
    buckets = int(2 ** random.uniform(0, 62))
    hashed = op("hash", buckets=buckets, salt=int(random.integers(2**63)))
    cut = op(pick(["first", "last"]), n=int(random.integers(1, 4)))
    crossed = op("cross", with_=[pick([*INTEGERS, *TEXTS, *LISTS])])
    ops += pick([[hashed], [cut, hashed], [crossed], [cut, crossed, hashed], [crossed, cut]])
    return column, *ops, *pick([[], [op("fill_null", value=0)], [op("modulo", buckets=11)]])


@pytest.mark.parametrize("seed", range(8))
def test_random_chains_give_the_same_bits(check, seed):
    random = np.random.default_rng(seed)
    columns = random.choice([*FLOATS, *INTEGERS], 10).tolist()
    dense = [(column, *random_number_ops(random)) for column in columns]
    sparse = [random_id_chain(random) for _ in range(10)]
    choice = [{}, {"shuffle_seed": seed}, {"filter": "unit < 0.8"}, {"filter": "unit < 0.1"}][
        seed % 4
    ]
    # The CPU keeps lists with null items, and ids from numbers that may be NaN.
    assert len(check(dense=dense, sparse=sparse, **choice)) <= 5
