"""The alert rules and the dashboard in deploy/, under promtool and a real Prometheus."""

import json
import re
import subprocess
import time
import uuid
from functools import partial
from urllib.error import HTTPError

import pytest
import yaml
from kafka_topics import create_topic

import headrace
from headrace._native import ModelReporter
from testbed.checkout import ROOT
from testbed.live_pipeline import CLICK_RATE, FEATURES, live_pipeline
from testbed.process import wait_for
from testbed.prometheus import RULES, Prometheus

ALL_RULES = [
    rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
]
ALERTS = {rule["alert"] for rule in ALL_RULES if "alert" in rule}
DASHBOARD = json.loads((ROOT / "deploy/grafana/headrace.json").read_text())
HOSTILE_NAME = 'a"} 1 \\n\\'


def promtool(*arguments):
    result = subprocess.run(
        ["promtool", *arguments], cwd=RULES.parent, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_passes_the_rules_and_their_tests():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "alerts.test.yml")


def test_every_alert_is_tested_and_has_a_remedy():
    tests = RULES.with_name("alerts.test.yml").read_text()
    assert set(re.findall(r'alertname="(\w+)"', tests)) == ALERTS
    manual = (ROOT / "docs/operations.md").read_text()
    assert set(re.findall(r"^\| `(Headrace\w+)`", manual, re.MULTILINE)) == ALERTS


@pytest.fixture(scope="module")
def watched(tmp_path_factory, kafka):
    """A pipeline with a job at its head, and a Prometheus that scrapes all of its roles."""
    folder = tmp_path_factory.mktemp("monitoring")
    own, others = (f"test-{uuid.uuid4().hex}" for _ in range(2))
    create_topic(kafka, others)
    section = {"brokers": kafka, "topic": own, "sources": [{"topic": others}]}
    seen = {"name": "seen", "by": "request_id", "columns": ["price"], "last": 2}
    with live_pipeline(folder, section, derive={"history": [seen]}) as pipeline:
        pipeline.project.start("derive")
        follower = ModelReporter(pipeline.master.url, HOSTILE_NAME, None, "1h", None, None)
        follower.serving(job="ctr", table="", checkpoint=1, position=0, saved_at=time.time())
        with pytest.raises(HTTPError):
            pipeline.ingest.post("/v1/events", "{}", {"Headrace-Sequence": "not a number"})
        (scrape,) = yaml.safe_load(RULES.with_name("prometheus.yml").read_text())["scrape_configs"]
        targets = [f"127.0.0.1:{role.port}" for role in pipeline.project.roles]
        prometheus = Prometheus(folder, [{**scrape, "static_configs": [{"targets": targets}]}])
        try:
            prometheus.start()
            pipeline.train("ctr", "1h")
            pipeline.train(HOSTILE_NAME, "1h")
            pipeline.produce(events_a_second=1000)
            wait_for(lambda: (pipeline.job("ctr") or {}).get("position"), "the job to get rows")
            wait_for(lambda: len(prometheus.query("up == 1")) == len(targets), "every scrape")
            yield pipeline, prometheus
        finally:
            prometheus.kill()
            follower.close()


def wait_for_answers(prometheus, expressions):
    """Returns each expression's values, once all of them have some that are numbers."""
    answers = {}

    def all_answered():
        for expression in expressions - answers.keys():
            if values := [value for _, value in prometheus.query(f"({expression}) > -Inf")]:
                answers[expression] = values
        return answers.keys() == expressions

    try:
        wait_for(all_answered, "answers")
    except TimeoutError:
        pytest.fail(f"no data for {sorted(expressions - answers.keys())}")
    return answers


@pytest.fixture
def jobs_gone(watched):
    """Two trainers have gone: one is past its SLA, which is a problem, and one not, a notice."""
    pipeline, _ = watched
    slas = {"late": "100ms", "missed": "1h"}
    for name, sla in slas.items():
        job = {**FEATURES, "name": name, "batch_size": 1, "follow": True, "freshness_sla": sla}
        with headrace.Loader(pipeline.master.url, job) as loader:
            next(loader)
            wait_for(partial(pipeline.job, name), "the job to be listed")
    yield
    for name in slas:
        wait_for(lambda: pipeline.job(name)["state"] == "gone", "it to go")  # noqa: B023
        pipeline.project.run("status", "--at", pipeline.master.url, "--remove-job", name)


def test_the_dashboards_panels_do_not_overlap():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [
        (place["x"] + right, place["y"] + down)
        for place in places
        for right in range(place["w"])
        for down in range(place["h"])
    ]
    assert len(cells) == len(set(cells)) and max(x for x, _ in cells) == 23
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)


def test_every_query_of_the_dashboard_has_data_and_the_labels_of_its_legend(watched, jobs_gone):
    _, prometheus = watched
    variable = DASHBOARD["templating"]["list"][1]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    (pipeline,) = prometheus.api(f"label/{label}/values", **{"match[]": metric})

    def filled_in(target):
        return target["expr"].replace("$pipeline", pipeline).replace("$__rate_interval", "1m")

    panels = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
    queries = {panel["title"]: list(map(filled_in, panel["targets"])) for panel in panels}
    answers = wait_for_answers(prometheus, {query for some in queries.values() for query in some})
    assert answers[queries["Workers"][0]] == [2]

    # Grafana asks for a range, and draws a line for each series under the legend's name for it.
    now = time.time() + 1
    span = {"start": str(now - 120), "end": str(now), "step": "0.25"}
    for target in (target for panel in panels for target in panel["targets"]):
        query, named_by = filled_in(target), re.findall(r"{{(\w+)}}", target["legendFormat"])
        lines = prometheus.api("query_range", query=query, **span)["result"]
        names = [tuple(line["metric"].get(label) for label in named_by) for line in lines]
        assert names and len(set(names)) == len(names), f"{query} has lines of one name"
        for at, label in enumerate(named_by):
            assert any(name[at] for name in names), f"{query} gives no {label}"

    def shows(title, figure):
        values = [value for _, value in prometheus.query(queries[title][0])]
        return max(values, default=0) == pytest.approx(figure, rel=0.3)

    sent = {
        "Label rate": CLICK_RATE,
        "Null share": 0.1,
        "Mean list length": 3,
        "Join match rate": 1,
        "Problems": 1,
        "Notices by kind": 1,
        "Followers": 1,
        "Backfill": 1,
        "Ranks missing": 0,
    }
    for title, figure in sent.items():
        wait_for(lambda: shows(title, figure), f"{title} to be {figure}")  # noqa: B023


def test_every_series_that_a_rule_selects_or_groups_by_exists(watched):
    _, prometheus = watched
    selectors = set()
    for rule in ALL_RULES:
        for name, matchers in re.findall(r"(?<![\w:])(headrace_\w+|up\b)({.*?})?", rule["expr"]):
            selectors.add(name + matchers)
        for labels, name in re.findall(
            r"by \(([\w, ]+)\) \((?:\w+\()?(headrace_\w+)", rule["expr"]
        ):
            selectors.add(name + "{" + labels.replace(",", '!="",') + '!=""}')
    assert len(selectors) > 40
    wait_for_answers(prometheus, selectors)


def test_a_dead_click_producer_raises_an_alert_while_the_job_stays_fresh(watched):
    pipeline, prometheus = watched

    def raised():
        return {labels["alertname"] for labels, _ in prometheus.query("ALERTS")}

    wait_for(lambda: "HeadraceOutcomeSilent" not in raised(), "clicks to be arriving")
    pipeline.clicks_stopped.set()
    try:
        wait_for(lambda: "HeadraceOutcomeSilent" in raised(), "the alert")
        assert pipeline.job("ctr")["sla"] == "ok"
        check = ["status", "--check", "--at", pipeline.master.url]
        run = partial(pipeline.project.run, *check, check=False)
        wait_for(lambda: "click outcomes have stopped" in run().stdout, "the check to say so")
        assert run().returncode == 1
    finally:
        pipeline.clicks_stopped.clear()
    groups = prometheus.api("rules")["groups"]
    assert [
        rule["lastError"] for group in groups for rule in group["rules"] if "lastError" in rule
    ] == []


def test_a_jobs_name_stays_one_label(watched):
    _, prometheus = watched
    wait_for(lambda: len(prometheus.query("headrace_job_lag_seconds")) == 2, "both jobs")
    names = {labels["job_name"] for labels, _ in prometheus.query('{job_name!=""}')}
    assert names >= {"ctr", HOSTILE_NAME}
    assert set(prometheus.api("label/job_name/values")) <= {"ctr", HOSTILE_NAME, "late", "missed"}
    assert prometheus.api("label/model/values") == [HOSTILE_NAME]
