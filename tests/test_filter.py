"""Filters and `expr` features give what DuckDB gives."""

import random

import duckdb
import pytest
from duckdb_twin import COLUMNS, Both

import headrace

CONDITIONS = """
i > 0 AND s IN ('a', 'ab')
NOT i > 0 OR b AND f < 1
b OR NULL
NOT (b AND NULL)
i
i = NULL
i IN (1, 2, NULL)
i NOT IN (1, 2, NULL)
i NOT IN (1, l, 2.5)
i BETWEEN -2 AND l AND b
i NOT BETWEEN NULL AND 3
i = 1 IS NULL
NOT i IS NOT NULL
b IS NOT TRUE AND i IS DISTINCT FROM l
b = i IN (1, 2)
b = 1 OR b = 'false'
i = '7' OR i<-3 OR i==2
i > 1.5
edge64 = 9007199254740993
edge64 = 9007199254740993.0
edge64 = 9007199254740993e0
edge64 = d
edge64 < huge
edge64 > -9223372036854775808
edge32 = -2147483648
edge32 < 3000000000
edge32 = f
huge > -1
huge = 18446744073709551615
huge IN (7, 9223372036854775808)
f = 0.1
f = 1e-1
f > 0.3
f = '0.1'
f IN (0.1, 0.3)
f IN (0.1, 1e0)
f = 16777217
f = d
d = 0.1
d = 0
d > 1e308
d = 'nan'
d IN (0, 'nan')
d >= d
0.1 + 0.2 = 0.3
i * 0.1 = 0.3
i * 1e-1 = 0.3
i / 2 = 1.5
i // 2 = -3
i % 3 = -1
i / 0 > 0
f / 0 = f / 0
u - 20 = 0
u + -25 < 0
-i * 2 + 1 - 3 > 2 * -l
coalesce(i, l, 0) = 0
coalesce(s, "Mixed Case", 'a') = 'a'
nullif(s, 'a') IS NULL
ifnull(f, 0.1) = 0.1
abs(i) = 3
s < 'ab'
s > "mixed case"
s = 'it''s'
s = 'a\\b'
s LIKE 'a%'
s LIKE '_'
s LIKE '%_c'
s LIKE 'a_b'
s LIKE '%'
s LIKE ''
s NOT LIKE '%b%'
s LIKE 'a\\b'
s LIKE 'a!%c' ESCAPE '!'
s ILIKE 'é%'
s LIKE NULL
length(s) = 3
"user-id" = 1 AND I > 0 AND "L" > 0
ts >= '2024-01-31'
ts > '2024-01-31 12:00:00'
ts = '2024-01-31T12:00:00.000001Z'
ts < '2024-01-31T13:00:00+01:00'
ts BETWEEN '2024-01-31 07:00:00-05' AND '2024-01-31 12:30'
ts IN ('2024-01-31', '2024-01-31 13:00:00 UTC')
ts = DATE '2024-01-31'
ts > TIMESTAMP '2024-01-31 12:00:00'
timestamp > ts
ts + INTERVAL 1 HOUR = timestamp
ts - timestamp >= INTERVAL '11 hours 60 minutes'
history IS NULL
len(history) > 0
CASE WHEN i > 0 THEN b WHEN i < 0 THEN s = 'a' END
CASE s WHEN 'a' THEN 1 WHEN 'ab' THEN 2 ELSE 0.5 END > 0.7
_position % 3 = 0 -- a comment
""".strip().splitlines()

VALUES = """
i + l
i * l - 7
edge32 + 3000000000
edge32::bigint * edge32
i / l
i / 0
f / 3
f * 0.1
f * 1e-1
f % 2
d % 0
d // 2
i // 1.5
i % 1.5
i * 0.1 + 0.25
l * 1.5 * 1.5
edge64 * 0.5
huge / 2
huge % 10
huge // 3
u + i
-f
abs(d)
(i / 2)::int
(i * 0.5)::int
CAST(edge64 AS float)
b::int + 1
coalesce(i, 0.5)
coalesce(b, 2)
epoch(ts - timestamp)
NULL
NULL + 1
i * NULL
(edge32 * 2.5)::float
1_000 + i
""".strip().splitlines()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return Both(tmp_path_factory.mktemp("sql"), COLUMNS)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_filter_keeps_the_rows_that_duckdb_keeps(both, condition):
    query = f"SELECT _position FROM t WHERE {condition}\nORDER BY 1"
    expected = [position for (position,) in both.duck.execute(query).fetchall()]
    batch = both.batch(filter=condition)
    assert ([] if batch is None else batch.positions.tolist()) == expected
    both.compare(condition)


@pytest.mark.parametrize("expr", VALUES)
def test_an_expr_has_duckdbs_values(both, expr):
    both.compare(expr)


@pytest.mark.parametrize("expr", ["l // i", "l % i", "f // i", "1.5 % i", "u // 0"])
def test_a_zero_divisor_gives_null(both, expr):
    both.compare(expr, f"TRY({expr})")


@pytest.mark.parametrize(
    "expr",
    ["edge32 + 1", "edge64 * 2", "u - 25", "-huge", "abs(edge32)", "edge32 // -1", "d::bigint"],
)
def test_overflow_is_an_error_in_both(both, expr):
    with pytest.raises(duckdb.Error):
        both.duck_values(expr)
    with pytest.raises(Exception, match="out of range"):
        both.batch(filter=f"{expr} > 0")


class Writer:
    """Writes random expressions, with parentheses left out at random so that precedence is tested."""

    NUMBERS = ("i", "l", "u", "f", "d", "i", "f", "edge32", "edge64", "huge")
    LITERALS = ("0", "1", "2", "-3", "7", "0.1", "2.5", "-0.25", "1e0", "3e-1", "3000000000")
    COMPARISONS = ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM")

    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def fill(self, forms, depth):
        parts = {"N": self.number, "C": self.condition, "S": self.text}
        words = [parts[w](depth - 1) if w in parts else w for w in self.pick(forms).split()]
        return self.pick(["( {} )", "( {} )", "{}"]).format(" ".join(words))

    def number(self, depth):
        if depth <= 0:
            return self.pick(self.NUMBERS + self.LITERALS)
        forms = [f"N {op} N" for op in ("+", "-", "*", "/", "//", "%")]
        forms += ["N", "N", "- N", "abs( N )", "coalesce( N , N )", "nullif( N , N )"]
        return self.fill([*forms, "CASE WHEN C THEN N ELSE N END", "CASE WHEN C THEN N END"], depth)

    def text(self, _depth):
        return self.pick(["s", '"Mixed Case"', "'ab'", "coalesce(s, 'é')"])

    def condition(self, depth):
        if depth <= 0:
            pattern = "".join(self.pick("%%__abcé") for _ in range(self.pick([1, 2, 3, 4])))
            return self.pick(["b", "NULL", "i > 0", f"s LIKE '{pattern}'"])
        comparison = self.pick(self.COMPARISONS)
        forms = [f"N {comparison} N"] * 4 + [f"S {comparison} S", "C AND C", "C OR C", "NOT C"]
        forms += ["N BETWEEN N AND N", "N IN ( N , N , N )", "N NOT IN ( NULL , N )", "N IS NULL"]
        return self.fill([*forms, "C IS NOT FALSE"], depth)


@pytest.mark.parametrize("seed", range(3))
def test_random_expressions_have_duckdbs_values(both, seed):
    writer, compared = Writer(seed), 0
    for attempt in range(200):
        expr = writer.pick([writer.number, writer.condition])(1 + attempt % 3)
        try:
            both.duck_values(expr)
        except duckdb.Error:
            continue
        both.compare(expr)
        compared += 1
    assert compared >= 100


def test_blocks_outside_the_filters_event_times_are_not_read(make_project):
    table = {"name": "days", "event_time": "ts"}
    project = make_project({"table": table, "columns": {"ts": "timestamp"}})
    for day in (1, 2, 3):
        hours = "".join(f"2024-01-0{day}T{hour:02}:00:00Z\n" for hour in range(24))
        project.run("import", project.write(f"{day}.csv", f"ts\n{hours}"))
    server = project.serve()

    job = {"filter": "ts >= '2024-01-02 12:00' AND ts < '2024-01-03'"}
    with headrace.Loader(server.url, job) as loader:
        assert [batch.positions.tolist() for batch in loader] == [list(range(36, 48))]
    assert server.metric("headrace_worker_rows_decoded_total") == 24
