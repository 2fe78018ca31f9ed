"""Derived columns hold what DuckDB computes from their definitions, on real and on awkward rows."""

import json
import random

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from kafka_topics import create_topic, produce
from random_events import (
    HISTORY,
    LOOKUP,
    ONE_OF_EACH,
    SECOND,
    TIME,
    WINDOW,
    Events,
    add,
    config,
    define,
    make_table,
    random_sections,
)

import headrace
from testbed.derive_audit import audit, disagreements, explain, read_contents, read_sources
from testbed.derive_oracle import Contents, expected_columns


def test_the_oracle_gives_values_worked_out_from_the_manual():
    seconds = [10, 20, 20, 15, 31, None, 40, 41]
    rows = pa.table(
        {
            "id": range(8),
            "ts": pa.array([s and s * SECOND for s in seconds], TIME),
            "user": ["a", "a", "a", "a", "a", "a", None, "a"],
        }
    )
    users = pa.table(
        {
            "name": ["a", "a", "a", None],
            "since": pa.array([s * SECOND for s in (20, 20, 12, 0)], TIME),
            "level": [1, 2, 3, 4],
        }
    )
    history = {"by": "user", "columns": ["id"], "last": 3}
    values = {"n": "count(*)", "sum": "sum(id)", "least": "min(id)"}
    derive = {
        "lookup": [{"name": "l", "table": "users", "on": {"user": "name"}, "columns": ["level"]}],
        "history": [
            {**history, "name": "all"},
            {**history, "name": "some", "where": "id <> 2", "delay": "5s", "within": "11s"},
        ],
        "window": [{"name": "w", "by": "user", "over": "10s", "hop": "10s", "values": values}],
    }
    sources = {"users": Contents({"table": {"event_time": "since"}}, users)}
    found = expected_columns(Contents(config(derive), rows), sources)
    assert {name: column.to_pylist() for name, column in found.items()} == {
        "l.level": [None, 2, 2, 3, 2, None, None, 2],
        "all.id": [[], [0], [0], [0], [3, 1, 2], [], [], [1, 2, 4]],
        "some.id": [[], [0], [0], [], [3, 1], [], [], [4]],
        "w.n": [0, 1, 1, 1, 2, 0, 0, 1],
        "w.sum": [0, 0, 0, 0, 3, 0, 0, 4],
        "w.least": [None, 0, 0, 0, 1, None, None, 4],
    }


@pytest.mark.parametrize("late_share", [0, 0.02])
def test_the_oracles_two_methods_agree(late_share):
    history = {**HISTORY, "columns": ["id"], "delay": "1s", "within": "20s"}
    derive = {"history": [history], "window": [{**WINDOW, "where": "promoted"}]}
    table = Contents(config(derive), Events(1, -200, late_share).take(1000))
    by_pairs = expected_columns(table, {}, all_pairs=True)
    assert disagreements(pa.table(expected_columns(table, {})), by_pairs) == {}


@pytest.mark.parametrize(
    ("stored", "expected", "wrong"),
    [
        ([[1, 2], [], [3], None, [None]], [[2, 1], [], [3, 4], [], [0]], [0, 2, 3, 4]),
        ([[1], [2, 3], [4], [5]], [[], [2, 3], [4], [6]], [0, 3]),
        ([1.0, None, 0.1 + 0.2, 1.0], [1.00001, float("nan"), 0.3, None], [0, 1, 3]),
        (["a", None, "", None], ["b", None, None, ""], [0, 2, 3]),
    ],
)
def test_the_comparison_sees_each_kind_of_difference(stored, expected, wrong):
    assert disagreements(pa.table({"x": stored}), {"x": pa.array(expected)}) == {"x": wrong}


@pytest.mark.parametrize("seed", range(6))
def test_random_sections_over_awkward_rows(make_project, seed):
    # Times that begin before 1970 show whether a window's start is rounded down, or towards zero.
    events = Events(seed, start=-400 if seed % 3 == 2 else 1_700_000_000)
    dice, derive = random.Random(seed), random_sections(seed)
    is_backfill = seed % 2
    project = make_table(
        make_project, events, config(None if is_backfill else derive), items_have_times=seed != 4
    )
    for turn in range(3):
        add(project, *(events.take(size) for size in dice.sample([1, 7, 150, 600], 3)))
        if is_backfill and turn == 0:
            define(project, derive)
        project.run("derive", "--once")
    assert audit(project.config) == []


def test_sql_and_exports_give_the_same_values_in_the_documented_types(make_project):
    events = Events(7)
    values = {"n": "count(*)", "clicks": "sum(click)", "mean": "avg(click)", "top": "max(price)"}
    derive = {**ONE_OF_EACH, "window": [{**WINDOW, "values": values}]}
    project = make_table(make_project, events, config(derive))
    add(project, events.take(300), events.take(300))
    project.run("derive", "--once")
    table = read_contents(project.config)
    expected = expected_columns(table, read_sources(project.config))

    project.run("export", "plain")
    for rows in (
        headrace.dataset(project.config).to_table(),
        pq.read_table(project.folder / "plain"),
    ):
        assert disagreements(rows, expected) == {}
    types = {name: table.rows[name].type for name in expected}
    assert types["about.weight"] == types["lately.top"] == pa.float32()
    assert types["lately.n"] == types["lately.clicks"] == pa.int64()
    assert types["lately.mean"] == pa.float64()
    assert types["clicked.ts"].value_type == TIME


def as_json(rows):
    rows = rows.set_column(1, "ts", pc.strftime(rows["ts"], "%Y-%m-%dT%H:%M:%SZ"))
    return [json.dumps(row) for row in rows.to_pylist()]


@pytest.mark.parametrize("event_time", ["ts", None])
def test_rows_from_producers_kafka_and_files_alike(make_project, kafka_section, event_time):
    events, brokers, topic = Events(8), kafka_section["brokers"], kafka_section["topic"] + "-source"
    create_topic(brokers, topic)
    kafka = {**kafka_section, "partitions": 2, "sources": [{"topic": topic}]}
    project = make_table(make_project, events, config(ONE_OF_EACH, event_time, kafka=kafka))
    service = project.serve()
    with headrace.Producer(service.url) as producer:
        for _ in range(3):
            producer.send(events.take(200))
            produce(brokers, topic, as_json(events.take(200)))
            service.post("/v1/events", "\n".join(as_json(events.take(200))))
            add(project, events.take(200))
    service.wait_for_rows(events.count)
    assert audit(project.config) == []
    assert pc.max(read_contents(project.config).rows["lately.shown"]).as_py() > 50


def test_rows_from_a_join_see_outcomes_and_are_delayed_by_its_window(make_project):
    events = Events(9)
    join = {"key": "id", "window": "1s", "outcomes": {"bought": {"type": "int32", "default": 0}}}
    derive = {
        "lookup": [LOOKUP],
        "history": [{**HISTORY, "where": "bought = 1"}],
        "window": [{**WINDOW, "values": {"sales": "sum(bought)"}}],
    }
    project = make_table(make_project, events, config(derive, join=join))
    service = project.serve()
    with headrace.Producer(service.url) as producer:
        for _ in range(5):
            rows = events.take(200)
            producer.send(rows)
            producer.send_outcomes(pa.table({"id": rows["id"][:60], "bought": [1] * 60}))
            producer.flush()
    service.wait_for_rows(events.count)
    assert audit(project.config) == []

    table = read_contents(project.config)
    undelayed = Contents({"table": table.config["table"], "derive": derive}, table.rows)
    wrong = disagreements(table.rows, expected_columns(undelayed, read_sources(project.config)))
    assert wrong.keys() >= {"clicked.id", "lately.sales"}


def test_the_retail_log_with_a_price_list_that_changes(make_project, shared_data):
    purchases = shared_data / "online-retail/purchases.parquet"
    project = make_project(init=False)
    monthly_prices = duckdb.sql(f"""
        SELECT StockCode AS code, min(InvoiceDate) AS since, min(UnitPrice) AS price
        FROM '{purchases}' GROUP BY code, date_trunc('month', InvoiceDate) ORDER BY price, since, code
    """)
    columns = {"code": "string", "since": "timestamp", "price": "float64"}
    table = {"name": "prices", "event_time": "since"}
    side = project.write("prices/headrace.toml", {"table": table, "columns": columns})
    project.run("init", "--config", side)
    add(project, monthly_prices.to_arrow_table(), config=side)

    listed = {"name": "listed", "table": "prices/headrace.toml", "on": {"StockCode": "code"}}
    bought = {"name": "bought", "by": "CustomerID", "where": "Quantity > 0", "within": "90d"}
    values = {"lines": "count(*)", "units": "sum(Quantity)", "price": "avg(UnitPrice)"}
    derive = {
        "lookup": [{**listed, "columns": ["price"]}],
        "history": [{**bought, "columns": ["StockCode", "listed.price"], "last": 10}],
        "window": [
            {"name": "week", "by": "StockCode", "over": "7d", "hop": "1d", "values": values}
        ],
    }
    columns = {"StockCode": "string", "Quantity": "int32", "InvoiceDate": "timestamp"}
    columns |= {"UnitPrice": "float64", "CustomerID": "int64"}
    table = {"name": "purchases", "event_time": "InvoiceDate"}
    project.write("headrace.toml", {"table": table, "columns": columns, "derive": derive})
    project.run("init")
    project.run("import", purchases)
    derived = project.run("derive", "--once")

    table = read_contents(project.config)
    assert explain(table.rows, expected_columns(table, read_sources(project.config))) == []
    assert len(table.rows) == 541_909 and table.rows["listed.price"].null_count == 0
    assert pc.sum(pc.list_value_length(table.rows["bought.StockCode"])).as_py() > 2_000_000
    assert "order" not in derived.stdout + derived.stderr


def test_movielens_with_its_films(make_project, shared_data):
    project = make_project(init=False)
    films = {"movieId": "int64", "title": "string", "genres": "list<string>"}
    side = project.write("films/headrace.toml", {"table": {"name": "films"}, "columns": films})
    project.run("init", "--config", side)
    project.run("import", "--config", side, shared_data / "movielens/movies.csv")
    columns = {"userId": "int64", "movieId": "int64", "rating": "float32", "timestamp": "timestamp"}
    table = {"name": "ratings", "event_time": "timestamp"}
    project.write("headrace.toml", {"table": table, "columns": columns})
    project.run("init")
    project.run("import", shared_data / "movielens/ratings.csv")

    film = {"name": "film", "table": "films/headrace.toml", "on": {"movieId": "movieId"}}
    liked = {"name": "liked", "by": "userId", "where": "rating >= 4", "last": 20}
    values = {"ratings": "count(*)", "mean": "avg(rating)", "worst": "min(rating)"}
    derive = {
        "lookup": [{**film, "columns": ["title", "genres"]}],
        "history": [{**liked, "columns": ["movieId", "film.title", "timestamp"]}],
        "window": [{"name": "year", "by": "movieId", "over": "360d", "values": values}],
    }
    define(project, derive)
    derived = project.run("derive", "--once")
    assert audit(project.config) == []

    rows = read_contents(project.config).rows
    assert len(rows) == 100_836 and rows["film.title"].null_count == 0
    assert rows["film.genres"][0].as_py()[:2] == ["Adventure", "Animation"]
    assert pc.max(pc.list_value_length(rows["liked.movieId"])).as_py() == 20
    # The file is sorted by user and film.
    assert "order" in derived.stdout + derived.stderr
