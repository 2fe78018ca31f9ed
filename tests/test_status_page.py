"""The status page of the real binary, in headless Chromium and Firefox."""

import functools
import http.server
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_formats import copy_of

import headrace
from testbed.browser import REBOUND_HOST, Tab, running_browser
from testbed.firefox import FirefoxTab, running_firefox
from testbed.process import Process, wait_for

MARKUP = '<img src="http://outside.test/x" onerror="document.title=1"></script>&amp;'
COLUMN = "<b>price"
CONFIG = {
    "table": {"name": "clicks", "commit_interval": "50ms"},
    "columns": {"id": "int64", COLUMN: "float32"},
}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with running_browser(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with running_firefox(tmp_path_factory.mktemp("firefox")) as firefox:
        yield firefox


@pytest.fixture(params=["chromium", "firefox"])
def tab(request):
    if request.param == "chromium":
        tab = Tab(request.getfixturevalue("browser"))
    else:
        tab = FirefoxTab(request.getfixturevalue("firefox"))
    yield tab
    tab.close()


only_chromium = pytest.mark.parametrize("tab", ["chromium"], indirect=True)


@pytest.fixture
def other_site(tmp_path):
    """The port of a web server that has nothing to do with Headrace."""
    (tmp_path / "index.html").write_text("<p>Another site</p>")
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server.server_port
        server.shutdown()


def follow(service, name, sla):
    job = {"name": name, "batch_size": 2, "follow": True, "freshness_sla": sla}
    return headrace.Loader(service.url, {**job, "sparse": [{"columns": ["id"]}]})


def send(service, *ids):
    service.post("/v1/events", json.dumps([{"id": id} for id in ids]))


def enter(tab, token):
    wait_for(lambda: tab.evaluate("document.activeElement.id") == "token", "the form")
    tab.paste(token)
    tab.evaluate("document.querySelector('button').click()")


def test_the_page_follows_a_job_into_breach_and_out_and_keeps_names_as_text(make_project, tab):
    service = make_project(CONFIG).serve()
    tab.open(service.url)
    tab.wait_for_text("h1", "No job is reading this table")
    assert tab.text(".stage h3").split() == [
        "Spool",
        "Kafka",
        "Join",
        "Table",
        "Workers",
        "Trainer",
    ]

    with follow(service, MARKUP + "\u202e", "500ms") as loader:
        send(service, 1, 2)
        next(loader)
        tab.wait_for_text("h1", "Every job is getting fresh data")

        send(service, 3, 4)
        service.post("/v1/events", json.dumps({COLUMN: "a secret"}))
        tab.wait_for_text(".verdict", "The longest wait is at the trainer")
        assert tab.evaluate("document.title").startswith("The job is not getting fresh data")
        assert tab.text(".job h3") == MARKUP + r"\u{202e}"
        assert tab.text(".stage.unused h3").split() == ["Kafka", "Join"]
        assert tab.text(".job .badge") == "SLA breached"
        assert tab.text(".stage.blamed h3") == tab.text(".slowest > :first-child") == "Trainer"
        tab.wait_for_text(".stage.blamed", "2 rows")
        tab.wait_for_text("#table", "4 rows")
        tab.wait_for_text(".workers", "1 running")
        tab.wait_for_text(".rejects", COLUMN)
        assert "secret" not in tab.text()

        # The newest point is drawn above the SLA's line.
        top = "document.querySelector('.chart {}').getBoundingClientRect().top".format
        assert tab.evaluate(top("circle")) < tab.evaluate(top(".limit"))
        assert tab.text(".limit-label") == "SLA 0.5 s"

        tab.resize(360)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360

        next(loader)
        tab.wait_for_text("h1", "Every job is getting fresh data")
    tab.wait_for_text(".job", "Trainer gone")

    assert tab.evaluate("document.querySelectorAll('img, b').length") == 0
    assert tab.errors() == []
    requested = {url.partition("?")[0] for url in tab.requests() if not url.startswith("data:")}
    paths = ["", "v1/status", "v1/example", "v1/history", "v1/columns"]
    assert requested == {f"{service.url}/{path}" for path in paths}


def test_the_empty_pages_commands_work_as_they_stand(make_project, tab):
    types = ["bool", "uint64", "float64", "string", "list<timestamp>"]
    columns = {"it's `a` $(name)\u202e": "int64", **{f"a {type}": type for type in types}}
    project = make_project({**CONFIG, "columns": columns})
    tokens = project.lock(tls=False).tokens
    service = project.serve()
    tab.open(service.url)
    enter(tab, tokens["observe"])
    tab.wait_for_text(".send", f"{service.url}/v1/events")
    tab.resize(360)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360

    program = [sys.executable, "-c", tab.text(".read pre")]
    reader = Process(
        "reader", program, project.folder / "reader.log", env=project.locks.environment("train")
    )
    environment = {**os.environ, **project.locks.environment("produce"), "no_proxy": "*"}
    subprocess.run(tab.text(".send pre"), shell=True, check=True, env=environment)
    service.wait_for_rows(1)
    (row,) = headrace.dataset(project.config).to_table(list(columns)).to_pylist()
    assert [name for name in columns if row[name] is None] == []
    reader.spawn()
    try:
        wait_for(lambda: reader.check_running() or "a float64" in reader.output(), "a batch")
        tab.wait_for_text(".job h3", "first")
    finally:
        reader.kill()
    assert tab.text(".start") == ""
    assert tab.errors() == []


@only_chromium
def test_the_page_suggests_upgrading_a_table_of_an_earlier_format(make_project, tab):
    project = copy_of("1", make_project)
    tab.open(project.start("master").url)
    tab.wait_for_text(".verdict", "headrace upkeep --upgrade")


@only_chromium
def test_a_masters_example_has_the_joins_key_and_points_to_an_ingest_node(make_project, tab):
    join = {"key": "c9", "window": "1s", "outcomes": {"click": {"type": "int32", "default": 0}}}
    config = {**CONFIG, "columns": {f"c{number}": "int64" for number in range(10)}, "join": join}
    tab.open(make_project(config).start("master").url)
    tab.wait_for_text(".send", "INGEST_NODE")
    event = json.loads(tab.text(".send pre").split("'")[-2])
    assert list(event) == ["c0", "c1", "c2", "c3", "c4", "c5", "c9"]


def test_a_fault_shows_its_command_and_stays_in_the_days_history(make_project, tab):
    project = make_project(CONFIG)
    service = project.serve()
    tab.open(f"{service.url}/#24h")

    def has_problem():
        service.post("/v1/events", json.dumps([{COLUMN: "free"}] * 100))
        return service.status()["problems"]

    (problem,) = wait_for(has_problem, "a problem")
    tab.wait_for_text(".verdict.bad h1", "rejected")
    assert tab.text(".problem .remedy code").splitlines() == problem["remedy"].split("`")[1::2]
    assert "headrace rejects" in tab.text(".problem .remedy code")
    since = time.strftime("%H:%M:%S", time.localtime(problem["since"]))
    assert since in tab.text(".problem")

    service.stop()
    service.start()
    send(service, *range(1000))
    tab.wait_for_text(".past .episode", since)
    assert "rejected" in tab.text(".past .episode")
    tab.wait_for_text(".rejects", COLUMN)
    assert tab.text(".ranges [aria-current=true]") == "24 h"
    assert all(tick.endswith(":00") for tick in tab.text(".trends .time").split())

    # Pointing at a chart's right edge reads out its latest point.
    point = """(chart => chart.dispatchEvent(new PointerEvent('pointermove', {
        bubbles: true, clientX: Math.floor(chart.getBoundingClientRect().right)})))"""
    tab.evaluate("document.querySelector('.ranges a').click()")
    tab.wait_for_text(".ranges [aria-current=true]", "15 min")
    tab.evaluate(f"{point}(document.querySelector('.trends .chart > svg'))")
    tab.wait_for_text(".trends .readout", "/s")
    for marks in (".bars", ".marks"):
        assert tab.evaluate(f"document.querySelector('{marks} path').getBBox().width") > 0
    assert tab.errors() == []


@only_chromium
def test_rows_that_wait_for_a_full_batch_are_not_shown_as_no_lag(make_project, tab):
    service = make_project(CONFIG).serve()
    tab.open(service.url)
    with follow(service, "ctr", "1s") as loader, ThreadPoolExecutor() as threads:
        batch = threads.submit(next, loader)
        send(service, 1)
        try:
            tab.wait_for_text(".job .lag", "1 row, too few for a full batch")
            assert "behind" not in tab.text(".job .lag")
            tab.wait_for_text(".problem.notice", "max_wait")
        finally:
            send(service, 2)
        batch.result()
        tab.wait_for_text(".job .lag", "behind")


@only_chromium
def test_the_hottest_join_keys_share_is_shown(make_project, tab):
    join = {"key": "id", "window": "1s", "outcomes": {"click": {"type": "int32", "default": 0}}}
    service = make_project({**CONFIG, "join": join}).serve()
    tab.open(service.url)
    tab.wait_for_text(".hot-keys", "No key has 1%")
    send(service, *[7] * 2000)
    tab.wait_for_text(".hot-keys .figure", "100%")


def test_the_page_says_when_the_server_is_away_and_recovers(make_project, tab):
    service = make_project(CONFIG).serve()
    tab.open(service.url)
    tab.wait_for_text("h1", "No job")
    service.kill()
    tab.wait_for_text("h1", "Cannot reach the server")
    assert "may no longer be true" in tab.text(".verdict")
    service.start()
    tab.wait_for_text("#updated", "Updated")
    assert tab.evaluate("document.body.className") == ""


def test_the_policy_stops_markup_foreign_scripts_and_other_hosts(make_project, tab, other_site):
    tab.open(make_project(CONFIG).serve().url)
    with pytest.raises(RuntimeError, match=r"TrustedHTML|blocked by CSP"):
        tab.evaluate("document.body.innerHTML = '<p>'")
    with pytest.raises(RuntimeError, match=r"Failed to fetch|NetworkError"):
        tab.evaluate(f"fetch('http://127.0.0.1:{other_site}/', {{mode: 'no-cors'}})")
    wait_for(lambda: "connect-src" in str(tab.errors()), "the browser to report it")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_enough_contrast(make_project, tab, scheme):
    tab.prefer(scheme)
    tab.open(make_project(CONFIG).start("master").url)

    def luminance(name):
        color = tab.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{name}')")
        linear = [((byte / 255 + 0.055) / 1.055) ** 2.4 for byte in bytes.fromhex(color[1:])]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    assert (luminance("page") > luminance("ink")) == (scheme == "light")
    pairs = ["quiet page", "quiet plain-wash", "water shallow", "good good-wash", "bad bad-wash"]
    pairs += ["notice notice-wash", "notice card"]
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair.split()))
        assert lighter / darker >= 4.5, pair


def test_with_tokens_the_page_asks_for_one_and_shows_nothing_without(make_project, tab):
    project = make_project(CONFIG)
    tokens = project.lock(tls=False).tokens
    service = project.serve()

    tab.open(service.url)
    tab.wait_for_text("h1", "This page needs a token")
    for unfit in ["x" * 1_000_000, "two words", "t\u00f6ken\u200b", "\u8868"]:
        enter(tab, unfit)
        tab.wait_for_text("h1", "That is not a token")
        enter(tab, "guess")
        tab.wait_for_text("h1", "not known")
    enter(tab, tokens["produce"])
    tab.wait_for_text("h1", "lacks the observe role")
    assert "clicks" not in tab.evaluate("document.documentElement.outerHTML")
    enter(tab, f" {tokens['observe']} ")
    tab.wait_for_text("#table", "clicks")
    tab.open(service.url)
    tab.wait_for_text("#table", "clicks")
    assert not any(tokens["observe"] in url for url in tab.requests())

    project.run("tokens", "remove", "test-observe")
    tab.wait_for_text("h1", "not known")
    assert "clicks" not in tab.text()


@only_chromium
def test_another_site_can_link_to_the_page_but_not_post_or_read(make_project, tab, other_site):
    service = make_project(CONFIG).serve()
    post = "{method: 'POST', body: '{\"id\": 1}', mode: 'no-cors'}"

    def refusals():
        return service.metric("headrace_access_refused_total")

    tab.open(f"http://127.0.0.1:{other_site}/")
    tab.evaluate(f"fetch('{service.url}/v1/events', {post})")
    with pytest.raises(RuntimeError, match="Failed to fetch"):
        tab.evaluate(f"fetch('{service.url}/v1/status')")
    assert refusals() == 2
    tab.evaluate(f"""
        const form = document.body.appendChild(document.createElement('form'));
        Object.assign(form, {{action: '{service.url}/v1/events', method: 'POST', enctype: 'text/plain'}});
        Object.assign(form.appendChild(document.createElement('input')), {{name: '{{"id": 1, "x": "', value: '"}}'}});
        form.submit();
    """)
    wait_for(lambda: refusals() == 3, "the form to be refused")

    # A site that points its own name at this machine is the same origin, as far as Chromium knows.
    tab.open(f"http://{REBOUND_HOST}:{service.port}/")
    assert tab.evaluate("fetch('/v1/status').then(answer => answer.status)") == 403
    assert tab.evaluate(f"fetch('/v1/events', {post}).then(answer => answer.status)") == 403
    assert service.metric("headrace_ingest_rows_accepted_total") == 0

    tab.open(f"http://127.0.0.1:{other_site}/")
    tab.evaluate(f"location.href = '{service.url}'")
    wait_for(lambda: tab.requests()[-1].startswith(f"{service.url}/v1/"), "the link to be followed")
    tab.wait_for_text("#table", "clicks")
