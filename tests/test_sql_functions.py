"""SQL's string, pattern, maths, time and list functions give what DuckDB gives."""

import random
from datetime import UTC, datetime

import duckdb
import pyarrow as pa
import pytest
from duckdb_twin import COLUMNS, FLOATS, TEXTS, TIMES, Both

import headrace

PHRASES = [
    *TEXTS,
    *("  a b\t ", "\xa0Straße İΣ ǆ", "Action|Comedy||Drama", "a1b22c", "12", "e\u0301a👩‍👩‍👧"),
    *("https://shop.example/item/42?ref=Mail", "[a&b]~<c>$1", "٣ x\v"),
]
NUMERALS = [
    "7",
    " -12 ",
    "+3",
    "1.5",
    "-0.5",
    "1e2",
    "1_0",
    "_1",
    "x",
    "",
    "1,000",
    "3000000000",
    "yes",
]
DATES = ["2024-02-29", "2023-02-29", "2024-01-31 08:05:09.25", "2024-01-31T23:30:00-02:00", "x"]
MOMENTS = [
    *TIMES,
    datetime(1969, 12, 31, 23, 59, 59, 999400, UTC),
    datetime(2021, 1, 3, 0, 0, 7, 120000, UTC),
    datetime(2024, 3, 31, 1, 30, tzinfo=UTC),
    datetime(2024, 12, 30, 23, 59, 59, tzinfo=UTC),
]
IDS = [[], [None], [1], [1, None, 3], [3, -1, 3, 2, 9], [2, 1]]
MORE_COLUMNS = {
    "p": ("string", pa.string(), PHRASES),
    # Too many to be kept as a dictionary.
    "unique_text": ("string", pa.string(), [f"Id-{n}é" for n in range(100_000)]),
    "n": ("string", pa.string(), NUMERALS),
    "day_text": ("string", pa.string(), DATES),
    "t1": ("timestamp", pa.timestamp("us", "UTC"), MOMENTS),
    "t2": ("timestamp", pa.timestamp("us", "UTC"), MOMENTS),
    "ids": ("list<int32>", pa.list_(pa.int32()), IDS),
    "tags": ("list<string>", pa.list_(pa.string()), [[], ["a"], ["é", None, "ab", "a", "é"]]),
    "scores": ("list<float32>", pa.list_(pa.float32()), [[], [0.1, None, -2.5], FLOATS[2:]]),
}

STRINGS = r"""
lower(p) ; upper(p) ; lower(unique_text) ; reverse(p) ; strip_accents(p) ; nfc_normalize(p)
trim(p) ; ltrim(p) ; rtrim(p) ; trim(p, 'a ') ; ltrim(p, s) ; lpad(p, i, 'xé') ; rpad(p, i, '.')
substring(p, i) ; substr(p, i, l) ; left(p, i) ; right(p, i) ; left(unique_text, 4)
p[i] ; p[i:l] ; p[2:] ; p[:-2] ; p[:] ; 'hello'[-1]
starts_with(p, s) ; ends_with(p, s) ; contains(p, s) ; s IN p ; strpos(p, s) ; strlen(p) ; ascii(p)
chr(i + 240) ; replace(p, s, '<>') ; translate(p, 'abé', 'éx') ; repeat(s, i)
s || p ; s || '-' || i || b ; 1 + i || s ; s || 'b' LIKE 'a%' ; s || NULL IS NULL
concat(s, i, NULL, p) ; concat(s, '!') ; concat_ws('/', s, p, i) ; concat_ws(s, 'a', p)
string_split(p, '|') ; string_split(p, s) ; string_split(p, '|')[2] ; split_part(p, s, i)
least(s, p) ; greatest(s, p, 'b') ; if(b, s, p) ; lower(NULL) ; lower(upper(p)) = lower(p)
"""
PATTERNS = r"""
regexp_matches(p, '\d') ; regexp_matches(p, '^\w+$') ; regexp_matches(p, 'éT', 'i')
regexp_matches(p, 'a.b') ; regexp_matches(p, 'a.b', 's') ; regexp_matches(p, 'a.c', 'l')
regexp_matches(p, '\s$') ; regexp_matches(p, 't\b') ; regexp_matches(p, '\Bb')
regexp_full_match(p, 'a|ab') ; regexp_full_match(p, '[[:alpha:]]+') ; regexp_matches(p, '\p{Greek}')
regexp_extract(p, '\d+') ; regexp_extract(p, '//([^/]+)/(\w+)', 2) ; regexp_extract(p, '(x)?b', 1)
regexp_extract(p, 'MAIL', 0, 'i') ; regexp_extract(unique_text, '-(\d)', 1)
regexp_extract_all(p, '\d+') ; regexp_extract_all(p, '(a)?b', 1) ; regexp_extract_all(s, 'b*')
regexp_extract_all(p, '[][&&~]') ; regexp_extract_all(p, '[^\W\d]+') ; regexp_extract(p, '\<c\>')
regexp_replace(p, '[a-c]', '_') ; regexp_replace(p, '(\d)(\w)', '\2$\1\\\0', 'g')
regexp_replace(p, 'b*', '-', 'g') ; regexp_replace(p, 'A', '', 'gi')
regexp_split_to_array(p, '[|/]+') ; regexp_split_to_array(p, '\d*') ; string_split_regex(p, '\s+')
regexp_split_to_array(p, '^a') ; regexp_extract_all(p, 'b|$') ; regexp_extract(n, '[+--]')
"""
MATHS = """
floor(d) ; floor(f) ; floor(i) ; floor(i * 0.25) ; ceil(d) ; ceiling(i * 0.25) ; floor(i / 2)::int
round(d) ; round(f, 1) ; round(d / 7, 2) ; round(d, -1) ; round(i * 0.25, 1) ; round(i * 0.5)
round(l, -2) ; round(u, -1) ; round(i * 7.5, -1) ; round(l, -30) ; trunc(d) ; trunc(l, -3)
trunc(i * 0.25) ; trunc(d / 7, 1) ; sign(d) ; sign(edge64) ; mod(l, 3)
sqrt(d) ; sqrt(i) ; cbrt(d) ; exp(i) ; exp(d) ; ln(d) ; ln(1 + u) ; log(f) ; log2(d) ; log10(l)
log(2, u) ; pow(d, i) ; 2 ** i ; i ^ 2 * 3 ; -i ** 2 ; 2 ** 3 ** i
sin(d) ; cos(i) ; tan(f) ; asin(d) ; acos(d) ; atan(d) ; atan2(i, l) ; tanh(d)
radians(i) ; degrees(d) ; pi() * i ; isnan(d) ; isinf(f) ; isfinite(d)
least(i, l) ; least(i, 2.5, NULL) ; greatest(d, f) ; greatest(huge, i) % 10 ; least(t1, '2024-01-01')
i & 6 ; i | l ; xor(l, 5) ; huge & 255 ; i & 3 | 8 ; i & 1 = 1
"""
CASTS = """
i::varchar ; huge::varchar ; b::text ; d::varchar ; f::varchar ; (d / 3e9)::varchar
(i * 0.25)::varchar ; t1::varchar ; t1::date::varchar ; CAST(edge64 AS string) ; i::varchar::int
TRY_CAST(n AS int) ; TRY_CAST(n AS bigint) ; TRY_CAST(n AS double) ; TRY_CAST(n AS float)
TRY_CAST(n AS boolean) ; TRY_CAST(day_text AS timestamptz) ; TRY_CAST(day_text AS date)
TRY_CAST(edge64 AS int) ; TRY_CAST(d AS bigint) ; TRY_CAST('x' AS int) ; u::bigint::ubigint
CASE WHEN regexp_full_match(n, '[0-9]') THEN n::int END
ids::varchar[] ; ids::double[] ; string_split('1,2', ',')::bigint[]
TRY_CAST([edge64] AS int[]) ; TRY_CAST(string_split(n, ',') AS int[])
"""
TIME_FUNCTIONS = """
year(t1) ; quarter(t1) ; month(t1) ; week(t1) ; isoyear(t1) ; day(t1) ; dayofyear(t1) ; dayofweek(t1)
isodow(t1) ; hour(t1) ; minute(t1) ; second(t1) ; millisecond(t1) ; microsecond(t1)
date_part('dow', t1) ; date_part('Hours', t1) ; extract(doy FROM t1) ; extract('epoch' FROM t1)
dayname(t1) ; monthname(t1) ; strftime(t1, '%Y-%m-%d %H:%M:%S.%f %g %-d %j %y %I%p %a %b %V %%')
try_strptime(day_text, '%Y-%m-%d') ; try_strptime(day_text, '%Y-%m-%d %H:%M:%S.%f')
strptime(strftime(t1, '%d/%m/%Y %H'), '%d/%m/%Y %H') ; strptime(strftime(t1, '%Y%m'), '%Y%m')
date_trunc('hour', t1) ; date_trunc('week', t1) ; date_trunc('quarter', t1) ; date_trunc('year', t1)
date_diff('second', t1, t2) ; date_diff('hour', t1, t2) ; date_diff('day', t1, t2)
date_diff('week', t1, t2) ; date_diff('month', t1, t2) ; datediff('year', '2020-06-01'::date, t2)
time_bucket(INTERVAL 7 MINUTES, t1) ; time_bucket(INTERVAL 5 DAYS, t1)
hour(t1 AT TIME ZONE 'Europe/Berlin') ; timezone('Asia/Kolkata', t1)
epoch_ms(t1) ; epoch_us(t1) ; epoch_us(t1 - t2) ; epoch_ms(l) ; to_timestamp(l * 1.5)
t1::date ; t1::date = '2024-01-31' ; t1::date < t2 ; t1::date - t2::date ; t1::date - DATE '2024-01-01'
t1::date + i ; (DATE '2024-02-28' + i)::varchar ; t1::date + INTERVAL 1 HOUR ; t1 + INTERVAL 1 DAY * i
coalesce(t1::date, DATE '2024-01-01')::varchar ; year('9999-12-31'::date + least(i, 0))
try_strptime('2023 ' || (360 + i), '%Y %j') ; strptime('2024 07 09', '%Y %H %S')
strptime('2024-01-31 3 PM ' || ['+01', '-0130', '+01:30'][abs(i) % 3 + 1], '%Y-%m-%d %I %p %z')
"""
LISTS = """
ids ; tags ; ids[i] ; ids[-1] ; tags[1] ; scores[i] ; ids[i:l] ; tags[2:] ; ids[:-2] ; ids[2:][1]
list_slice(ids, 2, 3) ; list_extract(tags, -2) ; len(ids[2:]) ; ids[i:2] IS NULL ; -ids[1]
[i, l, NULL] ; [s, 'x'] ; [b] ; ids || history ; list_concat(ids, history, [7]) ; concat(tags, [s])
list_append(ids, i) ; list_prepend(s, tags) ; coalesce(tags, []) ; coalesce(ids, history, [0])
CASE WHEN b THEN tags ELSE string_split(p, '|') END ; CASE WHEN b THEN ids END
list_contains(ids, i) ; list_contains(tags, 'a') ; list_contains(scores, 0.1) ; l IN ids
i NOT IN [1, 2] ; contains(history, 3) ; list_position(ids, i) ; list_position(tags, s)
list_has_any(ids, history) ; list_has_all(ids, history) ; list_has_any(tags, ['é', 'z'])
list_sort(list_intersect(ids, history)) ; list_sort(list_distinct(tags)) ; list_unique(ids)
list_sort(ids) ; list_sort(scores) ; list_sort(tags, 'DESC') ; list_reverse_sort(ids) ; list_reverse(tags)
list_count(ids) ; list_min(ids) ; list_max(tags) ; list_max(scores) ; list_first(ids) ; list_last(tags)
list_sum(ids) ; list_sum(scores[:3]) ; list_avg(ids) ; list_avg(scores[:3])
f IN [0.1, 2.5] ; list_contains([huge], i) ; array_to_string(tags, ', ') ; array_to_string(ids, '')
"""


def cases(text):
    return [expr for line in text.strip().splitlines() for expr in line.split(" ; ")]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return Both(tmp_path_factory.mktemp("sql"), COLUMNS | MORE_COLUMNS)


@pytest.mark.parametrize(
    "expr",
    [e for text in (STRINGS, PATTERNS, MATHS, CASTS, TIME_FUNCTIONS, LISTS) for e in cases(text)],
)
def test_a_function_has_duckdbs_values(both, expr):
    both.compare(expr)


FORMS = {
    "S": [
        *(
            "lower( S )",
            "upper( S )",
            "trim( S )",
            "( S || S )",
            "concat( S , N )",
            "( S )[ N : N ]",
        ),
        *("substr( S , N , N )", "replace( S , S , S )", "( L )[ N ]", "( N )::varchar"),
        *("regexp_extract( S , '[a-z]+' )", "array_to_string( L , '+' )", "coalesce( S , S )"),
    ],
    "N": [
        "len( S )",
        "len( L )",
        "strpos( S , S )",
        "least( N , N )",
        "list_position( L , S )",
        "( N - 2 )",
    ],
    "L": [
        *("string_split( S , S )", "( L )[ N : N ]", "list_concat( L , L )", "list_sort( L )"),
        *("[ S , S ]", "coalesce( L , L )", "( CASE WHEN N > 1 THEN L ELSE L END )"),
    ],
}
LEAVES = {"S": ["s", "p", "'a'", "n"], "N": ["i", "ids[1]", "2", "-1"], "L": ["tags", "['a']"]}


def test_random_nestings_have_duckdbs_values(both):
    pick = random.Random(1).choice

    def write(kind, depth):
        if depth == 0:
            return pick(LEAVES[kind])
        words = pick(FORMS[kind]).split()
        return " ".join(write(w, pick(range(depth))) if w in FORMS else w for w in words)

    for _ in range(120):
        both.compare(write(pick("SSNL"), 4))


def test_a_list_is_a_feature_that_operators_take(both):
    ops = [{"op": "hash", "buckets": 10}, {"op": "first", "n": 2}]
    genres = {"name": "genres", "expr": "string_split(lower(p), '|')", "ops": ops}
    batch = both.batch(filter="p LIKE 'Action%'", sparse=[genres])
    assert set(batch.lengths) == {2}
    assert batch.values.max() < 10


@pytest.mark.parametrize(
    ("expr", "cause"),
    [
        ("n::int", "not a valid int32; `TRY_CAST`"),
        ("strptime(day_text, '%Y')", "try_strptime"),
        ("round(edge32, -1)", "out of range"),
        ("to_timestamp(d)", "out of range"),
    ],
)
def test_a_row_that_duckdb_fails_on_fails_the_job_without_being_quoted(both, expr, cause):
    with pytest.raises(duckdb.Error):
        both.duck_values(f"({expr})::varchar")
    with pytest.raises(headrace.HeadraceError, match=cause) as failure:
        both.batch(filter=f"{expr} IS NULL")
    assert "2024" not in str(failure.value)


@pytest.mark.parametrize(
    "expr",
    [
        "repeat(s, edge32)",
        "lpad(s, edge64, 'x')",
        "replace(repeat(s, 9999), 'a', repeat('b', 9999))",
        "regexp_replace(repeat(s, 9999), '', repeat('b', 9999), 'g')",
    ],
)
def test_a_huge_string_is_refused_before_it_is_made(both, expr):
    with pytest.raises(headrace.HeadraceError, match="over 1 MiB"):
        both.batch(filter=f"{expr} IS NULL")


@pytest.mark.parametrize(
    ("expr", "cause"),
    [
        ("lower(i)", "x::varchar"),
        ("lowr(s)", "did you mean `lower`"),
        ("substr(s)", "more than one argument"),
        ("sqrt(s)", "does not take a string"),
        ("regexp_matches(s, '(')", "unclosed group"),
        ("regexp_full_match(s, 'a)(b')", "not a valid pattern"),
        ("regexp_matches(s, p)", "single quotes"),
        ("regexp_extract(s, 'a', 1)", "no such group"),
        ("strftime(t1, '%Q')", "%Q"),
        ("date_part('hor', t1)", "did you mean `hour`"),
        ("t1 AT TIME ZONE 'Mars'", "not a time zone"),
        ("t1::date AT TIME ZONE 'UTC'", "only a column"),
        ("ids = history", "cannot be compared"),
        ("i[1]", "must be a list"),
        ("[ids]", "nested"),
    ],
)
def test_a_mistake_is_named_before_any_row_is_read(both, expr, cause):
    with pytest.raises(headrace.InvalidError, match=cause):
        both.batch(filter=f"({expr}) IS NULL")
