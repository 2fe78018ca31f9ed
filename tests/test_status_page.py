"""The status page of the real binary, in headless Chromium."""

import functools
import http.server
import json
import threading

import pytest

import headrace
from testbed.browser import REBOUND_HOST, Tab, running_browser
from testbed.process import wait_for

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


@pytest.fixture
def tab(browser):
    tab = Tab(browser)
    yield tab
    tab.close()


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
        assert tab.evaluate("document.documentElement.scrollWidth") == 360

        next(loader)
        tab.wait_for_text("h1", "Every job is getting fresh data")
    tab.wait_for_text(".job", "Trainer gone")

    assert tab.evaluate("document.querySelectorAll('img, b').length") == 0
    assert tab.errors() == []
    requested = {url for url in tab.requests() if not url.startswith("data:")}
    assert requested == {f"{service.url}/", f"{service.url}/v1/status"}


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
    with pytest.raises(RuntimeError, match="TrustedHTML"):
        tab.evaluate("document.body.innerHTML = '<p>'")
    with pytest.raises(RuntimeError, match="Failed to fetch"):
        tab.evaluate(f"fetch('http://127.0.0.1:{other_site}/', {{mode: 'no-cors'}})")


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
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair.split()))
        assert lighter / darker >= 4.5, pair


def test_with_tokens_the_page_asks_for_one_and_shows_nothing_without(make_project, tab):
    project = make_project(CONFIG)
    tokens = project.lock(tls=False).tokens
    service = project.serve()

    def enter(token):
        tab.call("Input.insertText", text=token)
        tab.evaluate("document.querySelector('button').click()")

    tab.open(service.url)
    tab.wait_for_text("h1", "This page needs a token")
    enter("guess")
    tab.wait_for_text("h1", "not known")
    enter(tokens["produce"])
    tab.wait_for_text("h1", "lacks the observe role")
    assert "clicks" not in tab.evaluate("document.documentElement.outerHTML")
    enter(tokens["observe"])
    tab.wait_for_text("#table", "clicks")
    tab.open(service.url)
    tab.wait_for_text("#table", "clicks")
    assert not any(tokens["observe"] in url for url in tab.requests())

    project.run("tokens", "remove", "test-observe")
    tab.wait_for_text("h1", "not known")
    assert "clicks" not in tab.text()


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
    wait_for(lambda: f"{service.url}/v1/status" in tab.requests()[-1], "the link to be followed")
    tab.wait_for_text("#table", "clicks")
