"""What histories, windows and lookups must hold, worked out by DuckDB from their definitions.

It shares no code with the deriver. A row is *overtaken* if a later row of its key has a time before
its horizon. Any other row sees all that its key did before its horizon, which window functions and
ASOF joins compute quickly. An overtaken row is joined with every row that is visible to it, which
follows the definition word for word, and takes quadratic time.

A section that reads another's columns is given their stored values, so each is judged by itself.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

Section = Mapping[str, Any]
Columns = dict[str, pa.Array]

MICROSECONDS = {"ms": 10**3, "s": 10**6, "m": 60 * 10**6, "h": 3600 * 10**6, "d": 86_400 * 10**6}
JOIN_MARGIN = "5s"
HOPS_A_WINDOW = 12
LONG_AGO = -(2**62)

VISIBLE_PAIRS = """
    (SELECT _row AS _reader, _key AS _readers_key, _start AS _from, _horizon AS _until
     FROM keyed WHERE _overtaken)
    JOIN passing ON _key = _readers_key AND _row < _reader AND _time >= _from AND _time < _until
"""


@dataclass(frozen=True)
class Contents:
    """A table's config, and its rows in order of position."""

    config: Mapping[str, Any]
    rows: pa.Table

    @property
    def event_time(self) -> str | None:
        name: str | None = self.config["table"].get("event_time")
        return name


def sections(config: Mapping[str, Any]) -> Iterator[tuple[str, Section]]:
    for kind in ("lookup", "history", "window"):
        for section in config.get("derive", {}).get(kind, []):
            yield kind, section


def column_names(section: Section) -> list[str]:
    return [f"{section['name']}.{name}" for name in section.get("values") or section["columns"]]


def expected_columns(
    table: Contents, sources: Mapping[str, Contents], *, all_pairs: bool = False
) -> Columns:
    """`sources` has the tables that lookups name. `all_pairs` treats every row as overtaken."""
    expected: Columns = {}
    for kind, section in sections(table.config):
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.register("rows", _numbered(table.rows, table.event_time or "_accept_time"))
            if kind == "lookup":
                columns = _lookup(database, section, sources[section["table"]])
            else:
                _prepare(database, table, section, all_pairs)
                history = kind == "history"
                columns = (_history if history else _window)(database, table, section)
        expected |= zip(column_names(section), columns, strict=True)
    return expected


def _span(text: str) -> int:
    number, unit = re.findall(r"\d+|[a-z]+", text)
    return int(number) * MICROSECONDS[unit]


def _delay(table: Contents, section: Section) -> int:
    if "delay" in section:
        return _span(section["delay"])
    join = table.config.get("join")
    return _span(join["window"]) + _span(JOIN_MARGIN) if join else 0


def _numbered(rows: pa.Table, time: str | None) -> pa.Table:
    times = rows[time].cast(pa.int64()) if time else pa.array(np.full(len(rows), LONG_AGO))
    return rows.append_column("_row", pa.array(np.arange(len(rows)))).append_column("_time", times)


def _quoted(names: Sequence[str]) -> list[str]:
    return [f'"{name}"' for name in names]


def _in_duckdb(sql: str) -> str:
    """DuckDB would take a bare `item.price` for a table's column."""
    return re.sub(
        r"""'[^']*'|"[^"]*"|([a-zA-Z_]\w*(?:\.\w+)+)""",
        lambda found: f'"{found[1]}"' if found[1] else found[0],
        sql,
    )


def _start(section: Section) -> str:
    """The earliest time that a row's history or window reaches back to."""
    if "over" not in section:
        return f"_horizon - {_span(section['within'])}" if "within" in section else str(LONG_AGO)
    over = _span(section["over"])
    hop = _span(section["hop"]) if "hop" in section else over // HOPS_A_WINDOW
    # `%` takes the sign of a time before 1970, which must still be rounded down.
    return f"_horizon - {over} - ((_horizon - {over}) % {hop} + {hop}) % {hop}"


def _prepare(
    database: duckdb.DuckDBPyConnection, table: Contents, section: Section, all_pairs: bool
) -> None:
    """`keyed` has the rows with a key and a time, and `passing` those that pass `where`, ranked."""
    keys = _quoted([section["by"]] if isinstance(section["by"], str) else section["by"])
    text = " ".join(section.get("values", {}).values())
    inputs = _quoted([name for name in table.rows.column_names if name in text])
    database.sql(f"""
        CREATE TABLE keyed AS
        SELECT *, {_start(section)} AS _start,
            {all_pairs} OR coalesce(_horizon > min(_time) OVER later, false) AS _overtaken
        FROM (
            SELECT {", ".join(["_row", "_time", *inputs])},
                _time - {_delay(table, section)} AS _horizon,
                dense_rank() OVER (ORDER BY {", ".join(keys)}) AS _key,
                ({_in_duckdb(section.get("where", "true"))}) IS TRUE AS _passes
            FROM rows WHERE {" AND ".join(f"{name} IS NOT NULL" for name in [*keys, "_time"])}
        )
        WINDOW later AS (PARTITION BY _key ORDER BY _row DESC ROWS UNBOUNDED PRECEDING);

        CREATE TABLE passing AS
        SELECT *, row_number() OVER (ORDER BY _key, _time, _row) - 1 AS _rank
        FROM keyed WHERE _passes
    """)


def _column(database: duckdb.DuckDBPyConnection, query: str) -> pa.Array:
    return database.sql(query).to_arrow_table().column(0).combine_chunks()


def _history(
    database: duckdb.DuckDBPyConnection, table: Contents, section: Section
) -> list[pa.Array]:
    last = section["last"]
    ranks = _column(
        database,
        f"""
        WITH moments AS (
            SELECT _key, _time, min(_rank) AS first, max(_rank) AS last FROM passing GROUP BY ALL
        ), found AS (
            SELECT r._row, range(greatest(oldest.first, newest.last + 1 - {last}), newest.last + 1)
            FROM keyed r
            ASOF JOIN moments newest ON r._key = newest._key AND r._horizon > newest._time
            ASOF JOIN moments oldest ON r._key = oldest._key AND r._start <= oldest._time
            WHERE NOT _overtaken
            UNION ALL
            SELECT _reader, list_sort(max(_rank, {last})) FROM {VISIBLE_PAIRS} GROUP BY _reader
        )
        SELECT coalesce(ranks, []) FROM rows LEFT JOIN found f(_row, ranks) USING (_row)
        ORDER BY _row
        """,
    )
    seen = _column(database, "SELECT _row FROM passing ORDER BY _rank").take(ranks.values)
    return [
        pa.ListArray.from_arrays(ranks.offsets, table.rows[name].combine_chunks().take(seen))
        for name in section["columns"]
    ]


def _window(
    database: duckdb.DuckDBPyConnection, table: Contents, section: Section
) -> list[pa.Array]:
    values = {f"v{n}": _in_duckdb(text) for n, text in enumerate(section["values"].values())}
    framed = [f"{text} FILTER (_passes) OVER earlier AS {name}" for name, text in values.items()]
    filled = [
        f"coalesce({name}, 0)" if text.lower().startswith(("count", "sum")) else name
        for name, text in values.items()
    ]
    query = f"""
        WITH found AS (
            SELECT _row, {", ".join(framed)} FROM keyed
            WINDOW earlier AS (
                PARTITION BY _key ORDER BY _time
                RANGE BETWEEN _time - _start PRECEDING AND {_delay(table, section) + 1} PRECEDING
            )
            QUALIFY NOT _overtaken
            UNION ALL
            SELECT _reader, {", ".join(values.values())} FROM {VISIBLE_PAIRS} GROUP BY _reader
        )
        SELECT {", ".join(filled)} FROM rows LEFT JOIN found USING (_row) ORDER BY _row
    """
    return [column.combine_chunks() for column in database.sql(query).to_arrow_table().columns]


def _lookup(
    database: duckdb.DuckDBPyConnection, section: Section, source: Contents
) -> list[pa.Array]:
    database.register("source", _numbered(source.rows, source.event_time))
    ours, theirs = _quoted(list(section["on"])), _quoted(list(section["on"].values()))
    same_key = " AND ".join(f"r.{a} = s.{b}" for a, b in zip(ours, theirs, strict=True))
    found = _column(
        database,
        f"""
        SELECT s._row FROM rows r
        ASOF LEFT JOIN (
            SELECT {", ".join(theirs)}, _time, max(_row) AS _row FROM source GROUP BY ALL
        ) s ON {same_key} AND r._time >= s._time
        ORDER BY r._row
        """,
    )
    return [source.rows[name].combine_chunks().take(found) for name in section["columns"]]
