"""One streaming DuckDB query, with DuckDB's own hash."""

from collections.abc import Iterator

import duckdb

from testbed.bench.peers.batching import Batch, cut, from_arrow
from testbed.bench.workloads import BATCH_SIZE, BORDERS, BUCKETS, FILTER_COLUMN, LABEL, Workload


def _features(workload: Workload) -> list[str]:
    def bucket(*names: str) -> str:
        return f"(hash({', '.join(names)}) % {BUCKETS}::UBIGINT)::INTEGER"

    def unless_null(*names: str) -> str:
        # DuckDB gives null a hash of its own.
        present = " AND ".join(f"{name} IS NOT NULL" for name in names)
        return f"CASE WHEN {present} THEN {bucket(*names)} END"

    return [
        LABEL,
        *(f"ln(greatest({name}, 0)::DOUBLE + 1)::FLOAT" for name in workload.numbers),
        *(f"coalesce(len({name}), 0)::FLOAT" for name in workload.lengths),
        *(unless_null(name) for name in workload.ids),
        *(f"list_transform({name}, lambda x: {bucket('x')})" for name in workload.lists),
        *(unless_null(a, b) for a, b in workload.crosses),
        *(
            " + ".join(f"({name} > {border}::FLOAT)::INTEGER" for border in BORDERS)
            for name in workload.bucketized
        ),
    ]


def batches(workload: Workload) -> Iterator[Batch]:
    query = f"""
        SELECT {", ".join(_features(workload))}
        FROM events
        WHERE {FILTER_COLUMN} >= 0
    """
    dense_features = len(workload.numbers) + len(workload.lengths)
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.read_parquet(list(map(str, workload.plain_files()))).create_view("events")
        reader = database.sql(query).to_arrow_reader(BATCH_SIZE)
        yield from cut(from_arrow(rows, dense_features) for rows in reader)
