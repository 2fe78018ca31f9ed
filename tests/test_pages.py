"""Other readers make of Headrace's pages what Headrace does, whichever way they are stored."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from table_contents import read_table

import headrace

# Enough for pages of several zstd blocks.
ROWS = 40_000


def test_pyarrow_and_duckdb_read_ids_that_follow_a_pattern(make_project):
    dice = np.random.default_rng(0)
    ids, null = dice.integers(0, 2**32, ROWS), dice.random(ROWS) < 0.1
    offsets = np.concatenate([[0], np.cumsum(dice.poisson(3, ROWS) * ~null)]).astype(np.int32)
    items = dice.integers(0, 2**24, offsets[-1])
    columns = {
        "hex": ("string", pa.array([f"{id:08x}" for id in ids], mask=null)),
        "digest": ("string", pa.array([dice.bytes(16).hex().upper() for _ in ids])),
        "narrow": ("int64", pa.array(ids, mask=null)),
        "repeated": ("int64", pa.array(ids[dice.integers(0, 5_000, ROWS)])),
        "skewed": ("int64", pa.array(ids[np.minimum(dice.zipf(2, ROWS), 99)], mask=null)),
        "items": ("list<int64>", pa.ListArray.from_arrays(offsets, items, mask=pa.array(null))),
    }
    types = {name: kind for name, (kind, _) in columns.items()}
    written = pa.table({name: values for name, (_, values) in columns.items()})
    project = make_project({"table": {"name": "t"}, "columns": types})
    pq.write_table(written, project.folder / "rows.parquet")
    project.run("import", "rows.parquet")

    stored, expected = headrace.dataset(project.config), written.to_pydict()
    assert read_table(project, types).to_pydict() == expected
    assert stored.to_table(list(types)).to_pydict() == expected
    found = duckdb.sql(f"SELECT {', '.join(types)} FROM stored").fetchall()
    assert found == list(zip(*expected.values(), strict=True))

    # Half a byte for each digit, and four or three for each number, besides indices and levels.
    values = ROWS * (4 + 16 + 4) + 5_000 * 4 + len(items) * 3
    size = sum(file.stat().st_size for file in project.folder.glob("table/data/*/*"))
    assert size < values + ROWS * 8
