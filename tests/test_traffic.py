"""The simulator has the statistics that it claims, since every benchmark rests on them."""

import numpy as np
import pyarrow.compute as pc
import pytest

from testbed.criteo import CLICK_RATE, COUNTS, IDS
from testbed.traffic import Traffic

ROWS = 50_000


@pytest.fixture(scope="module")
def rows():
    return Traffic(seed=1).rows(ROWS)


def test_the_seed_decides_the_rows():
    assert Traffic(3).rows(100) == Traffic(3).rows(100) != Traffic(4).rows(100)


def test_clicks_and_counts_have_criteos_shape(rows):
    assert pc.mean(rows["click"]).as_py() == pytest.approx(CLICK_RATE, abs=0.01)
    for name, shape in COUNTS.items():
        counts = rows[name].drop_null().to_numpy()
        assert rows[name].null_count / ROWS == pytest.approx(shape.null_share, abs=0.01), name
        assert np.mean(counts < 0) == pytest.approx(shape.negative_share, abs=0.01), name
        assert np.log1p(counts[counts >= 0]).mean() == pytest.approx(shape.log1p_mean, abs=0.2)


def test_ids_have_criteos_shape(rows):
    rows.validate(full=True)
    assert rows["C3"].is_null() == rows["C24"].is_null()
    for name, shape in IDS.items():
        ids = rows[name].drop_null()
        shares = np.sort(pc.value_counts(ids).field("counts"))[::-1] / len(ids)
        assert pc.all(pc.match_substring_regex(ids, "^[0-9a-f]{8}$")).as_py()
        assert len(shares) <= shape.cardinality, name
        assert shares[0] == pytest.approx(shape.top1_share, abs=0.02), name
        assert shares[:10].sum() == pytest.approx(shape.top10_share, abs=0.02), name


def test_multi_hot_lists_have_mlperfs_lengths():
    rows = Traffic().rows(1000, multi_hot=True)
    for name, shape in IDS.items():
        assert pc.list_value_length(rows[name]).drop_null().unique().to_pylist() == [
            shape.list_length
        ]
