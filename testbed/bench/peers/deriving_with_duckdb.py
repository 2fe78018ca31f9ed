"""DuckDB computes the history, window and lookup of `impressions.py`, and writes them as Parquet.

It relies on the rows being in order of time, which Headrace may not. Slicing one list for each user
was quicker than a `list` window function or an ASOF join, and sorting before the lists are made
was quicker than sorting after.
"""

import json
import sys
import time
from pathlib import Path

import duckdb

from testbed.bench.impressions import HOUR, ITEMS_FILE

OUTPUT = "duckdb.parquet"


def query(folder: Path, in_order: bool) -> str:
    return f"""
        WITH users AS (
            SELECT user_id,
                list(item_id ORDER BY ts, id) AS items, list(ts ORDER BY ts, id) AS times
            FROM '{folder}/rows.parquet' GROUP BY user_id
        ), narrow AS MATERIALIZED (
            SELECT r.*, category AS "item.category", price AS "item.price",
                count(*) OVER last_hour AS "item_1h.shown",
                coalesce(sum(click) OVER last_hour, 0)::BIGINT AS "item_1h.clicks",
                rank() OVER (PARTITION BY user_id ORDER BY ts) - 1 AS earlier
            FROM '{folder}/rows.parquet' r LEFT JOIN '{folder}/{ITEMS_FILE}' i ON r.item_id = i.id
            WINDOW last_hour AS (
                PARTITION BY item_id ORDER BY epoch_us(ts)
                RANGE BETWEEN {HOUR} + epoch_us(ts) % {HOUR // 12} PRECEDING AND 1 PRECEDING
            )
            ORDER BY {"r.id" if in_order else "user_id, ts"}
        )
        SELECT narrow.* EXCLUDE (earlier),
            items[greatest(earlier - 49, 1):earlier] AS "seen.item_id",
            times[greatest(earlier - 49, 1):earlier] AS "seen.ts"
        FROM narrow LEFT JOIN users USING (user_id)
    """


def write(folder: Path, in_order: bool) -> float:
    """Returns the CPU seconds that it took, without the interpreter's start-up."""
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        start = time.process_time()
        options = "COMPRESSION zstd, COMPRESSION_LEVEL 1"
        database.sql(f"COPY ({query(folder, in_order)}) TO '{folder / OUTPUT}' ({options})")
        return time.process_time() - start


if __name__ == "__main__":
    print(json.dumps(write(Path(sys.argv[1]), sys.argv[2] == "True")))
