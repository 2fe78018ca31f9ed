"""One lazy Polars query a file, with Polars's own hash."""

from collections.abc import Iterator

import polars as pl

from testbed.bench.peers.batching import Batch, Chunk, cut, from_arrow
from testbed.bench.workloads import BORDERS, BUCKETS, FILTER_COLUMN, LABEL, Workload


def _bucket(hashed: pl.Expr) -> pl.Expr:
    return (hashed % BUCKETS).cast(pl.Int32, wrap_numerical=True)


def _features(workload: Workload) -> list[pl.Expr]:
    column = pl.col
    features = [column(LABEL)]
    features += [
        column(name).fill_null(0).clip(0).cast(pl.Float32).log1p() for name in workload.numbers
    ]
    features += [column(name).list.len().fill_null(0).cast(pl.Float32) for name in workload.lengths]
    # Polars gives null a hash of its own.
    features += [
        pl.when(column(name).is_not_null()).then(_bucket(column(name).hash()))
        for name in workload.ids
    ]
    features += [column(name).list.eval(_bucket(pl.element().hash())) for name in workload.lists]
    features += [
        pl.when(column(a).is_not_null() & column(b).is_not_null()).then(
            _bucket(column(a).hash() ^ column(b).hash(1))
        )
        for a, b in workload.crosses
    ]
    features += [
        pl.sum_horizontal([column(name) > border for border in BORDERS], ignore_nulls=False)
        for name in workload.bucketized
    ]
    return [feature.alias(f"feature_{number}") for number, feature in enumerate(features)]


def batches(workload: Workload) -> Iterator[Batch]:
    def chunks() -> Iterator[Chunk]:
        features = _features(workload)
        for path in workload.plain_files():
            query = pl.scan_parquet(path).filter(pl.col(FILTER_COLUMN) >= 0).select(features)
            for rows in query.collect(engine="in-memory").to_arrow().to_batches():
                yield from_arrow(rows, len(workload.numbers) + len(workload.lengths))

    return cut(chunks())
