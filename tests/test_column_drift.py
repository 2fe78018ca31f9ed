"""The watch on columns: null shares, ranges and shifts, in the status, the page and the command."""

import json
import urllib.request

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from testbed.browser import Tab, running_browser
from testbed.process import wait_for

MARKUP = "<b>it's `odd`"
CONFIG = {
    "table": {"name": "shop", "commit_interval": "50ms"},
    "columns": {"seq": "int64", "price": "float64", "city": "string", MARKUP: "list<int32>"},
}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with running_browser(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def tab(browser):
    tab = Tab(browser)
    yield tab
    tab.close()


def events(count=400, unit=1.0):
    """With no `unit`, prices are null."""
    return [
        {"seq": seq, "price": unit and price * unit, "city": "Oslo" if seq % 4 else None}
        | {MARKUP: [1, 2 + seq % 5]}
        for seq, price in enumerate(np.random.default_rng(0).lognormal(3, 1, count))
    ]


def send(service, rows):
    service.post("/v1/events", json.dumps(rows))


def load(project, rows):
    project.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    project.run("import", "--again", "rows.jsonl")


def columns(service, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with service.opener.open(
        urllib.request.Request(f"{service.url}/v1/columns", None, headers)
    ) as r:
        answer = json.load(r)
    return answer | {"columns": {column["name"]: column for column in answer["columns"]}}


def wait_until_read(service, rows, token=None):
    wait_for(lambda: columns(service, token)["rows_read"] == rows, f"{rows} rows to be read")
    return columns(service, token)["columns"]


def shifts(service):
    return [p for p in service.status()["problems"] if p["kind"] == "column_shifted"]


def wait_for_shift(service, words):
    wait_for(lambda: any(words in p["message"] for p in shifts(service)), words)
    (problem,) = shifts(service)
    return problem


def test_a_price_that_turns_null_or_1000_times_larger_turns_the_page_red(make_project, tab):
    project = make_project(CONFIG)
    service = project.serve()
    check = ["status", "--check", "--at", service.url]
    rows = events()
    send(service, rows)
    tab.open(service.url)
    prices = [row["price"] for row in rows]
    tab.wait_for_text(".column-watch .range", f"{min(prices):.6g} to {max(prices):.6g}")
    assert tab.text(".column-watch td.day").split() == ["0%", "0%", "25%", "0%"]
    assert tab.text(".column-watch td code").splitlines() == list(CONFIG["columns"])
    assert tab.text(".column-watch .range").splitlines()[2:] == ["4 bytes long", "1 to 6"]
    assert tab.text(".verdict.bad") == "" and project.run(*check).stdout == ""

    send(service, events(unit=None))
    tab.wait_for_text(".verdict.bad h1", "The column price has turned null: 100% of its rows")
    tab.wait_for_text(".column-watch .shifted", "Turned null")
    assert tab.text(".shifted .day, .shifted .latest").split() == ["50%", "100%"]
    failed = project.run(*check, check=False)
    assert failed.returncode == 1 and "headrace columns --accept price" in failed.stdout

    send(service, events())
    send(service, events(unit=1000))
    tab.wait_for_text(".verdict.bad h1", "The column price has become about 1,000 times larger")
    tab.wait_for_text(".column-watch .shifted", "1,000× larger")
    assert "1,000 times larger" in project.run("columns").stdout

    project.run("columns", "--accept", "price")
    wait_for(lambda: not shifts(service), "the shift to be accepted")
    send(service, events(unit=1000))
    assert wait_until_read(service, 2000)["price"]["shift"] is None
    send(service, events())
    wait_for_shift(service, "times smaller")
    assert tab.errors() == []


def test_a_bad_import_is_flagged_though_good_rows_follow_and_an_amendment_ends_it(make_project):
    project = make_project(CONFIG)
    load(project, events(2000) + [row | {"city": "Rome"} for row in events(700, unit=1000)])
    load(project, events())
    service = project.serve()
    wait_for_shift(service, "times larger")
    assert columns(service)["columns"]["price"]["shift"]["until"] is not None

    load(project, [row | {"city": "Rome"} for row in events(unit=1000)])
    wait_for(lambda: columns(service)["columns"]["price"]["shift"]["until"] is None, "more of it")
    project.run("amend", "--set", "price = price / 1000", "--where", "city = 'Rome'")
    wait_for(lambda: not shifts(service), "the amendment to end the shift")


def test_a_shift_outlasts_a_crash_and_the_store_holds_no_value(make_project):
    project = make_project(CONFIG)
    service = project.serve()
    send(service, [*events(), {"price": 31415926.5}, *events(unit=None)])
    before = wait_for_shift(service, "turned null")
    service.kill()
    stored = list(project.folder.glob("**/side/columns/*"))
    assert stored and not any("31415926" in path.read_text() for path in stored)
    assert "Not checked" not in project.run("verify").stdout

    for path in stored:
        path.write_text("{")
    assert "side/columns/report.json" in project.run("verify", check=False).stderr
    project.run("keys", "rotate")
    service = project.serve()
    assert wait_for_shift(service, "turned null")["since"] == before["since"]
    assert wait_until_read(service, 801)["price"]["range"]["max"] == "31415926.5"

    project.run("keys", "reseal")
    keys = json.loads(project.run("keys", "--json").stdout)["keys"]
    (old,) = [key["id"] for key in keys if key["state"] == "old"]
    wait_for(lambda: project.run("keys", "retire", old, check=False).returncode == 0, "retirement")
    assert columns(service)["columns"]["price"]["range"]["max"] == "31415926.5"


def test_an_erased_value_leaves_the_range_at_once(make_project):
    project = make_project(CONFIG)
    rows = events()
    load(project, [*rows, {"seq": -1, "price": 31415926.5}])
    service = project.serve()
    assert wait_until_read(service, 401)["price"]["range"]["max"] == "31415926.5"
    project.run("erase", "--where", "seq = -1")
    assert "31415926" not in service.get("/v1/columns")
    wait_for(lambda: columns(service)["ranges_withheld"] is None, "the ranges to be read again")
    found = columns(service)["columns"]["price"]["range"]["max"]
    assert float(found) == max(row["price"] for row in rows)


def test_only_a_token_that_may_read_rows_sees_ranges(make_project, tab):
    project = make_project(CONFIG)
    tokens = project.lock(tls=False).tokens
    both = project.run("tokens", "add", "both", "--role", "observe,train").stdout.strip()
    load(project, [*events(), {"price": 31415926.5}])
    service = project.serve()
    for token in (both, tokens["admin"]):
        assert wait_until_read(service, 401, token)["price"]["range"]["max"] == "31415926.5"
    assert columns(service, tokens["observe"])["columns"]["city"]["null_share"] > 0.25
    assert not any("31415926" in service.get(path) for path in ("/v1/columns", "/v1/status"))
    with pytest.raises(OSError, match="403"):
        columns(service, tokens["produce"])

    tab.open(service.url)
    wait_for(lambda: tab.evaluate("document.activeElement.id") == "token", "the form")
    tab.paste(tokens["observe"])
    tab.evaluate("document.querySelector('#unlock button').click()")
    tab.wait_for_text(".column-watch .withheld", "a token that also has the train role")
    assert tab.text(".column-watch .range") == ""


def test_a_master_without_keys_flags_rows_that_came_through_kafka(make_project, kafka_section, tab):
    project = make_project({**CONFIG, "kafka": kafka_section})
    master = project.start("master", env={"HEADRACE__TABLE__KEYS": "absent.toml"})
    node, first = project.start("ingest"), project.start("compact")
    send(node, events())
    assert wait_until_read(master, 400)["price"]["range"] is None

    project.start("compact")
    first.stop()
    send(node, [row | {MARKUP: None} for row in events()])
    remedy = wait_for_shift(master, f"{MARKUP} has turned null")["remedy"]
    assert remedy.count("`") == 4
    tab.open(master.url)
    tab.wait_for_text(".column-watch .shifted code", MARKUP)
    tab.wait_for_text(".column-watch .withheld", "this master holds no keys")
    found = json.loads(project.run("columns", "--json").stdout)["columns"]
    assert found[0]["range"] == {"min": "0", "max": "399", "of_lengths": False}


def test_a_worker_watches_a_table_that_only_imports_feed(make_project):
    project = make_project(CONFIG)
    master = project.start_readers(workers=1)
    load(project, events())
    load(project, events(unit=1000))
    wait_for_shift(master, "1,000 times larger")


def test_a_master_reports_what_the_last_watcher_found(make_project):
    project = make_project(CONFIG)
    load(project, events() + events(unit=None))
    service = project.serve()
    wait_for_shift(service, "turned null")
    service.stop()
    wait_for_shift(project.start("master"), "turned null")


def test_a_column_that_amendments_fill_in_may_be_null_in_the_newest_rows(make_project):
    project = make_project(CONFIG)

    def shift():
        return json.loads(project.run("columns", "--json").stdout)["columns"][1]["shift"]

    load(project, events(unit=None))
    project.run("amend", "--set", "price = 1 + seq", "--where", "price IS NULL")
    load(project, events(unit=None))
    assert shift() is None

    load(project, events() + events(unit=None))
    assert shift()["change"]["kind"] == "null"


def test_a_new_column_an_ignored_one_and_a_few_odd_rows_raise_no_alarm(make_project):
    config = {**CONFIG, "drift": {"ignore": ["city"]}}
    project = make_project(config)
    service = project.serve()
    send(service, events())
    wait_until_read(service, 400)
    project.write("headrace.toml", {**config, "columns": {**CONFIG["columns"], "tax": "float32"}})
    project.run("schema", "--apply")
    load(project, events())
    load(project, [row | {"tax": 0.1, "city": None} for row in events()])
    load(project, events(10, unit=None) + events(10, unit=1e6))
    found = wait_until_read(service, 1220)
    assert [column["shift"] for column in found.values()] == [None] * 5
    assert found["tax"]["null_share"] == pytest.approx(420 / 820)
    assert found["tax"]["range"]["max"] == "0.1"
    result = project.run("columns", "--accept", "prise", check=False)
    assert 'did you mean "price"' in result.stderr


def test_a_year_of_real_invoices_raises_no_alarm(make_project, shared_data):
    """Guests' invoices give long runs of nulls, and wholesale ones quantities far in the tail."""
    rows = pq.read_table(shared_data / "online-retail" / "purchases.parquet")
    project = make_project(init=False)
    pq.write_table(rows[:1000], project.folder / "sample.parquet")
    project.run("init", "--from", "sample.parquet")
    ends = np.geomspace(500, len(rows), 24).astype(int)
    for start, end in zip([0, *ends], ends, strict=False):
        pq.write_table(rows[start:end], project.folder / "rows.parquet")
        project.run("import", "rows.parquet")
        found = json.loads(project.run("columns", "--json", "--read-for", "5m").stdout)["columns"]
        assert [column["shift"] for column in found] == [None] * rows.num_columns, end
    shares = [column.null_count / len(rows) for column in rows.columns]
    assert [column["null_share"] for column in found] == pytest.approx(shares)


def test_10000_columns_make_few_problems_and_a_short_page(make_project, tab):
    names = [f"c{n}" for n in range(10_000)]
    project = make_project({"table": {"name": "wide"}, "columns": dict.fromkeys(names, "float32")})
    values = pa.array(np.linspace(1, 2, 100, dtype="float32"))
    for kept in (names, names[:9000]):
        pq.write_table(pa.table(dict.fromkeys(kept, values)), project.folder / "rows.parquet")
        project.run("import", "rows.parquet")
    service = project.serve()
    wait_for(lambda: len(shifts(service)) == 4, "three shifts and a count")
    assert "In all, 1000 columns have shifted." in [p["message"] for p in shifts(service)]
    assert next(project.folder.glob("**/side/columns/report.json")).stat().st_size < 5000

    tab.open(service.url)
    tab.wait_for_text(".picker", "1 to 25 of 10,000")
    assert tab.text(".column-watch td code").splitlines() == names[9000:9025]
    tab.evaluate("document.querySelector('.picker button').click()")
    tab.wait_for_text(".column-watch td code", "c9049")
    tab.evaluate("document.getElementById('find-column').focus()")
    tab.paste("C123")
    tab.wait_for_text(".picker", "1 to 11 of 11")
    project.run("columns", "--accept-all")
    wait_for(lambda: not shifts(service), "all to be accepted")
