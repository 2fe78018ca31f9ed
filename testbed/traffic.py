"""Simulated Criteo-shaped traffic whose clicks follow a hidden model that a trainer can learn.

The seed decides the rows. The hidden model is the same for every seed, so a model trained on one
stream can be tested on another.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from testbed.criteo import CLICK_RATE, COUNTS, IDS, CountShape, IdShape

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

COLUMNS = {"click": "int32", **dict.fromkeys(COUNTS, "int32"), **dict.fromkeys(IDS, "string")}
MULTI_HOT_COLUMNS = {**COLUMNS, **dict.fromkeys(IDS, "list<int64>")}

_HEX_PAIRS = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)


def scramble(values: Integers, salt: int) -> NDArray[np.uint32]:
    """A different random-looking permutation of the 32-bit integers for each salt."""
    x = values.astype(np.uint32) + np.uint32(salt * 0x9E3779B9 % 2**32)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        x ^= x >> 16
        x *= np.uint32(multiplier)
    x ^= x >> 16
    return x


def _solve(falling: Callable[[float], float], target: float, low: float, high: float) -> float:
    """Where a falling function meets `target`, or the nearer bound if it does not."""
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if falling(middle) > target else (low, middle)
    return low


class Popularity:
    """Draws ids by rank: a power law over the top ten, and another that carries on from it."""

    def __init__(self, shape: IdShape) -> None:
        top = np.arange(1, min(10, shape.cardinality) + 1, dtype=np.float64)
        decay = _solve(lambda a: shape.top1_share * np.sum(top**-a), shape.top10_share, 0, 20)
        shares = shape.top1_share * top**-decay
        self._top = np.cumsum(shares) * shape.top10_share / shares.sum()
        self._cardinality = shape.cardinality
        self._span = shape.cardinality / len(top)

        def tail_share(steepness: float) -> float:
            rise = 1 - steepness
            return float(shares[-1] * len(top) * (self._span**rise - 1) / rise)

        self._rise = 1 - _solve(tail_share, 1 - shape.top10_share, 0, 21)

    def draw(self, random: np.random.Generator, count: int) -> Integers:
        ranks = np.searchsorted(self._top, random.random(count))
        in_tail = np.flatnonzero(ranks == len(self._top))
        quantiles = random.random(len(in_tail))
        stretch = (1 + quantiles * (self._span**self._rise - 1)) ** (1 / self._rise)
        ranks[in_tail] = np.minimum(len(self._top) * stretch, self._cardinality - 1)
        return ranks


@dataclass
class _Features:
    counts: dict[str, Integers]
    ranks: dict[str, Integers]
    nulls: dict[str, Mask]


def _draw_counts(random: np.random.Generator, shape: CountShape, rows: int) -> Integers:
    logs = np.clip(random.normal(shape.log1p_mean, shape.log1p_sd, rows), 0, 17)
    counts = np.rint(np.expm1(logs)).astype(np.int64)
    counts[random.random(rows) < shape.negative_share] = -1
    return counts


def _appeal(ranks: Integers, salt: int) -> Floats:
    """Each id's fixed effect on clicks: uniform, with mean 0 and variance 1."""
    return (scramble(ranks, salt).astype(np.float64) / 2**32 - 0.5) * 12.0**0.5  # type: ignore[no-any-return]


def _hidden_score(features: _Features) -> Floats:
    """The log-odds of a click, up to a constant: counts, ids, and products of pairs of ids."""
    terms = []
    for index, (name, shape) in enumerate(COUNTS.items()):
        spread = (np.log1p(features.counts[name].clip(0)) - shape.log1p_mean) / shape.log1p_sd
        terms.append(np.where(features.nulls[name], 0, (-1) ** index * 0.2 * spread))
    appeals = [
        np.where(features.nulls[name], 0, _appeal(ranks, 1000 + index))
        for index, (name, ranks) in enumerate(features.ranks.items())
    ]
    terms += [0.25 * appeal for appeal in appeals]
    terms += [0.15 * a * b for a, b in zip(appeals[::2], appeals[1::2], strict=True)]
    score: Floats = np.sum(terms, axis=0)
    return score


def _offsets(lengths: Integers) -> NDArray[np.int32]:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def _hex_ids(ranks: Integers, null: Mask, salt: int) -> pa.Array:
    digits = _HEX_PAIRS[scramble(ranks[~null], salt).view(np.uint8)]
    buffers = (_offsets(8 * ~null), digits, np.packbits(~null, bitorder="little"))
    return pa.StringArray.from_buffers(len(ranks), *map(pa.py_buffer, buffers))


def _id_lists(ranks: Integers, null: Mask, salt: int, shape: IdShape) -> pa.Array:
    """As MLPerf makes multi-hot data: each id stands for a fixed list of ids from its table."""
    slots = ranks[~null, None] * shape.list_length + np.arange(shape.list_length)
    items = (scramble(slots.ravel(), salt) % shape.cardinality).astype(np.int64)
    offsets = _offsets(shape.list_length * ~null)
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array(null))


class Traffic:
    """An endless seeded stream of impressions."""

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._popularity = {name: Popularity(shape) for name, shape in IDS.items()}
        scores = _hidden_score(self._draw(np.random.default_rng(0), 20_000))
        self._threshold = _solve(lambda t: np.mean(1 / (1 + np.exp(t - scores))), CLICK_RATE, -9, 9)

    def rows(self, count: int, *, multi_hot: bool = False) -> pa.RecordBatch:
        """The next rows, in the layout of COLUMNS or MULTI_HOT_COLUMNS."""
        features = self._draw(self._random, count)
        clicks = _hidden_score(features) + self._random.logistic(size=count) > self._threshold
        columns = {"click": pa.array(clicks.astype(np.int32))}
        for name, counts in features.counts.items():
            columns[name] = pa.array(counts.astype(np.int32), mask=features.nulls[name])
        for salt, (name, ranks) in enumerate(features.ranks.items()):
            null = features.nulls[name]
            if multi_hot:
                columns[name] = _id_lists(ranks, null, salt, IDS[name])
            else:
                columns[name] = _hex_ids(ranks, null, salt)
        return pa.RecordBatch.from_pydict(columns)

    def _draw(self, random: np.random.Generator, rows: int) -> _Features:
        null_shares = {name: shape.null_share for name, shape in (COUNTS | IDS).items()}
        # In the real log, columns with the same share of nulls are null together.
        masks = {share: random.random(rows) < share for share in sorted(set(null_shares.values()))}
        return _Features(
            counts={name: _draw_counts(random, shape, rows) for name, shape in COUNTS.items()},
            ranks={name: ids.draw(random, rows) for name, ids in self._popularity.items()},
            nulls={name: masks[share] for name, share in null_shares.items()},
        )
