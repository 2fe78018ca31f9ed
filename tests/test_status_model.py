"""The status's `model` stage: how stale the served weights are, and whose doing that is."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing

import pytest
import torch
from numbered_table import CONFIG, JOB, NumberedTable

import headrace
from headrace._native import ModelReporter
from headrace.torch import Checkpointer, Follower
from testbed.browser import Tab, running_browser
from testbed.process import free_port, wait_for

FOLLOW = {**JOB, "batch_size": 4, "follow": True}
MARKUP = '<img src=x onerror="document.title=1"> `id`'


def model_when(master, condition, what):
    return wait_for(lambda: next(filter(condition, master.status()["models"]), None), what)


def problem(master, kind):
    def found():
        return next((p for p in master.status()["problems"] if p["kind"] == kind), None)

    return wait_for(found, kind)


def check(project, master):
    return project.run("status", "--check", "--at", master.url, check=False)


def test_the_part_that_stops_is_named_and_a_quiet_stream_is_not_blamed(make_project, tmp_path):
    table = NumberedTable(make_project(CONFIG))
    service = table.project.serve()
    assert "model" not in [stage["name"] for stage in service.status()["stages"]]
    trained, folder = torch.nn.Linear(1, 1), tmp_path / "ranker"
    loader = headrace.Loader(service.url, FOLLOW)
    optimizer = torch.optim.SGD(trained.parameters(), lr=0.1)
    checkpointer = Checkpointer(folder, loader, trained, optimizer, min_interval=3600)
    follower = Follower(folder, torch.nn.Linear(1, 1), master=service.url, freshness_sla="3s")

    def go_on(*, trains=True, saves=True, refreshes=True):
        table.send(service, 4)
        while trains and (loader.state_dict()["position"] or 0) < table.size - 1:
            checkpointer.step(next(loader).cursor)
        if saves:
            checkpointer.save()
        if refreshes:
            follower.refresh()
        return service.status()

    def assert_blamed(cause, words, **stopped):
        def is_blamed():
            time.sleep(0.2)
            status = go_on(**stopped)
            (model,) = status["models"]
            return (model["sla"], model["cause"]) == ("breached", cause) and status["problems"]

        problems = wait_for(is_blamed, f"{cause} to be blamed")
        (stale,) = [found for found in problems if found["kind"] == "model_stale"]
        assert words in stale["message"] and stale["job"] == "numbered"
        assert check(table.project, service).returncode == 1
        assert service.metric("headrace_model_sla_breached") == 1
        wait_for(lambda: go_on()["models"][0]["sla"] == "ok", "the model to recover")

    with loader, follower:
        model_when(service, lambda model: model["name"] == "ranker", "the follower")
        go_on()
        fresh = model_when(service, lambda m: m["job"] and not m["rows_behind"], "its weights")
        assert fresh["job"] == "numbered" and fresh["followers"][0]["position"] == 3
        assert service.status()["stages"][-1]["name"] == "model"

        assert_blamed("saving", "The trainer of numbered is not saving", saves=False)
        assert_blamed("refreshing", f"{os.getpid()} has not refreshed", refreshes=False)
        assert_blamed("training", "Its job numbered is behind", trains=False)

        # The last step stays unsaved, and the weights grow older than the SLA.
        go_on(saves=False)

        def has_aged():
            follower.refresh()
            return service.status()["models"][0]["age_seconds"] > 6

        wait_for(has_aged, "the weights to age")
        (quiet,) = service.status()["models"]
        assert (quiet["sla"], quiet["rows_behind"]) == ("ok", 4)
        assert service.metric("headrace_model_age_seconds") > 3
        assert service.status()["stages"][-1]["age_seconds"] > 6
        history = json.loads(service.get("/v1/history?minutes=15"))
        assert "model_stale" in [episode["kind"] for episode in history["problems"]]
        assert max(point[1] for point in history["models"][0]["points"]) > 3


def test_a_dead_follower_outlives_the_master_until_it_is_removed(make_project):
    table = NumberedTable(make_project(CONFIG)).add(4)
    project, master = table.project, table.project.start("master")
    script = (
        "import sys; from headrace._native import ModelReporter\n"
        "reporter = ModelReporter(sys.argv[1], 'ranker', 'web-1', '1s', None, None)\n"
        "reporter.serving(job='', table='', checkpoint=7, position=3, saved_at=0)\n"
        "sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", script, master.url], stdin=subprocess.PIPE) as web:
        model_when(master, lambda model: model["followers"][0]["checkpoint"] == 7, "the follower")
        removal = ["status", "--at", master.url, "--remove-model", "ranker"]
        assert "still running" in project.run(*removal, check=False).stderr
        wait_for((project.folder / "table/side/watched-models/followers.json").exists, "a save")
        master.kill()
        web.kill()
    table.add(4)
    master = project.start("master", port=master.port)
    assert "web-1 of ranker stopped reporting" in problem(master, "follower_gone")["message"]
    result = check(project, master)
    assert result.returncode == 1 and "--remove-model ranker" in result.stdout
    assert master.status()["stages"][-1]["state"] == "down"
    assert "SILENT" in project.run("status", "--at", master.url).stdout
    assert "not checked" not in project.run("verify").stdout

    project.run(*removal)
    assert master.status()["models"] == [] and check(project, master).returncode == 0


def test_reports_use_tls_and_a_token_and_their_failures_are_only_warnings(make_project):
    project = make_project(CONFIG)
    locks, port = project.lock(), free_port()
    url, ca_file = f"https://127.0.0.1:{port}", locks.authority.ca_file

    def reporter(name, role):
        return closing(ModelReporter(url, name, None, None, locks.tokens[role], ca_file))

    with reporter("early", "train") as early:
        assert "serving goes on" in wait_for(early.refreshed, "a warning")
        master = project.start("master", port=port)
        model_when(master, lambda model: model["name"] == "early", "it to find the master")
        assert early.refreshed() is None

        with reporter("refused", "observe") as refused:
            assert "train" in wait_for(refused.refreshed, "a refusal")
        early.serving(job="j", table="another", checkpoint=1, position=5, saved_at=time.time())
        assert "another table" in problem(master, "follower_failing")["message"]
    wait_for(lambda: master.status()["models"] == [], "a model with no SLA to leave")

    for name, sla in [("", None), ("a\nb", None), ("x" * 201, None), ("m", "soon"), ("m", "0s")]:
        with pytest.raises(headrace.InvalidError):
            ModelReporter(url, name, None, sla, None, None)


def test_each_child_of_a_forking_server_reports_for_itself(make_project):
    master = make_project(CONFIG).start("master")
    script = (
        "import os, sys; from headrace._native import ModelReporter\n"
        "reporter = ModelReporter(sys.argv[1], 'ranker', 'web', None, None, None)\n"
        "child = os.fork(); reporter.refreshed(); sys.stdin.read(); reporter.close()\n"
        "child and os.waitpid(child, 0)"
    )
    with subprocess.Popen([sys.executable, "-c", script, master.url], stdin=subprocess.PIPE) as web:
        model = model_when(master, lambda model: len(model["followers"]) == 2, "both processes")
        assert {follower["id"].split(":")[0] for follower in model["followers"]} == {"web"}
    assert web.returncode == 0 and master.status()["models"] == []


def test_the_page_shows_a_stale_model_and_keeps_its_names_as_text(make_project, tmp_path):
    table = NumberedTable(make_project(CONFIG)).add(4, 4)
    master = table.project.start("master")
    reporter = ModelReporter(master.url, MARKUP, "<b>web", "500ms", None, None)
    with closing(reporter), running_browser(tmp_path) as browser:
        reporter.serving(job="", table="", checkpoint=1, position=3, saved_at=time.time())
        reporter.refreshed("<b>link 2 is damaged")
        tab = Tab(browser)
        tab.open(master.url)
        tab.wait_for_text(".verdict.bad", f"The served model {MARKUP} is")
        tab.wait_for_text(".problems", "cannot refresh: <b>link 2 is damaged")
        assert tab.text(".stage.blamed h3") == "Model" and tab.text(".model h3") == MARKUP
        assert "Newest event in the weights" in tab.text(".model dl")
        assert "Cannot refresh" in tab.text(".followers")
        tab.resize(360)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360

        reporter.serving(job="", table="", checkpoint=2, position=7, saved_at=time.time())
        reporter.refreshed()
        tab.wait_for_text(".model.good", "Checkpoint 2")
        assert tab.evaluate("document.querySelectorAll('img, b').length") == 0
        assert tab.errors() == []
