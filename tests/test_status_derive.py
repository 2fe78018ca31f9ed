"""The status's `derive` stage: its lag, whom it delays, and what it says when rows are not coming."""

import json

from numbered_table import CONFIG, JOB, NumberedTable
from test_freshness import job_when, remove
from test_status_model import check, problem

import headrace
from testbed.browser import Tab, running_browser
from testbed.process import wait_for

SEEN = {"name": "seen", "by": "label", "columns": ["id"], "last": 3}
DERIVING = {**CONFIG, "derive": {"history": [SEEN]}}
PLAIN = {**JOB, "name": "plain", "batch_size": 4, "follow": True, "freshness_sla": "1s"}
DERIVED = {**PLAIN, "name": "derived", "sparse": [{"columns": ["seen.id"]}]}


def stage(master):
    return next(stage for stage in master.status()["stages"] if stage["name"] == "derive")


def derivers(master):
    return [node for node in master.status()["nodes"] if node["role"] == "deriver"]


def test_only_a_job_that_reads_a_derived_column_blames_the_deriver(make_project):
    table = NumberedTable(make_project(DERIVING))
    project, master = table.project, table.project.start_readers(workers=1)
    assert stage(master)["state"] == "unused" and master.status()["problems"] == []

    with (
        headrace.Loader(master.url, PLAIN) as plain,
        headrace.Loader(master.url, DERIVED, timeout=None) as derived,
    ):
        table.add(4)
        next(plain)

        def is_waiting(job):
            assert derived.poll() is None
            return job["bottleneck"] == "derive" and job["lag_by_stage"]["derive"] > 2

        waiting = job_when(master, is_waiting, "the job to blame the deriver")
        assert (waiting["name"], waiting["slowest_stage"]) == ("derived", "derive")
        assert waiting["lag_by_stage"]["derive"] == waiting["lag_seconds"]
        job_when(master, lambda job: job["name"] == "plain" and not job["lag_seconds"], "no lag")
        assert (stage(master)["state"], stage(master)["backlog"]) == ("down", 4)
        assert master.metric("headrace_section_lag_seconds") > 1
        assert "`headrace derive`" in problem(master, "stage_down")["remedy"]
        assert "NO DERIVER" in project.run("status", "--at", master.url).stdout

        deriver = project.start("derive")
        next(derived)
        wait_for(lambda: stage(master)["state"] == "up", "the deriver's report")
        wait_for(lambda: master.status()["problems"] == [], "all to be well")
        assert stage(master)["backlog"] == 0
        history = json.loads(master.get("/v1/history?minutes=15&job=derived"))
        assert "derive" in [point[2] for point in history["jobs"][0]["points"]]

        (node,) = derivers(master)
        assert remove(master, "nodes", id=node["id"]) == 409
        deriver.kill()
        assert problem(master, "node_silent")["summary"] == "A deriver stopped reporting"
        project.run("status", "--at", master.url, "--remove-node", node["id"])
        assert derivers(master) == []


def test_a_backfill_and_a_side_table_that_is_away_are_on_the_page(make_project, tmp_path):
    items = make_project({"table": {"name": "items"}, "columns": {"id": "int64", "n": "int64"}})
    table = NumberedTable(make_project(CONFIG)).add(4, 4)
    project, master = table.project, table.project.start("master")
    assert master.status()["derive"] is None and len(master.status()["stages"]) == 6
    item = {"name": "item", "table": str(items.config), "on": {"id": "id"}, "columns": ["n"]}
    project.write("headrace.toml", {**CONFIG, "derive": {"lookup": [item]}})
    project.run("schema", "--apply")
    store = items.folder / "table"
    away = store.rename(store.with_name("away"))

    with running_browser(tmp_path) as browser:
        tab = Tab(browser)
        tab.open(master.url)
        tab.wait_for_text("h1", "No deriver is running")
        tab.wait_for_text(".derived", "8 rows to fill")
        assert "Derive" in tab.text(".stage.down h3")
        (section,) = master.status()["derive"]["sections"]
        assert (section["backfill"], section["lag_seconds"]) == (0, 0)

        project.start("derive")
        fault = problem(master, "side_table_unavailable")
        assert fault["fails_check"] and check(project, master).returncode == 1
        tab.wait_for_text(".verdict.bad", fault["summary"])
        tab.wait_for_text(".derived", "Blocked")
        assert "derive_backfill" not in [found["kind"] for found in master.status()["problems"]]

        away.rename(store)
        tab.wait_for_text(".derived", "Filled")
        tab.wait_for_text(".nodes", "Deriver")
        wait_for(lambda: master.status()["problems"] == [], "all to be well")
        tab.resize(360)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360
        assert tab.errors() == []


def test_rows_out_of_time_order_are_a_notice(make_project):
    columns = {"id": "int64", "label": "int32", "ts": "timestamp"}
    config = {**DERIVING, "table": {**CONFIG["table"], "event_time": "ts"}, "columns": columns}
    project = make_project(config)
    service = project.serve()
    newest_first = [
        {"id": n, "label": 0, "ts": f"2026-03-01T10:{59 - n // 60:02}:{59 - n % 60:02}Z"}
        for n in range(1500)
    ]
    service.post("/v1/events", json.dumps(newest_first))
    notice = problem(service, "rows_out_of_order")
    assert not notice["fails_check"] and "`delay`" in notice["remedy"]
    assert service.status()["derive"]["out_of_order_share"] > 0.9


def test_rows_that_are_served_differently_are_a_notice(make_project):
    columns = {"id": "int64", "label": "int32", "ts": "timestamp"}
    config = {**DERIVING, "table": {**CONFIG["table"], "event_time": "ts"}, "columns": columns}
    service = make_project(config).serve()
    wait_for(lambda: stage(service)["state"] == "up", "the deriver")
    # Each is served before the one ahead of it is logged, so all but the first miss an event.
    rows = [{"id": n, "label": 0, "ts": f"2026-03-01T10:00:{n:02}Z"} for n in range(40)]
    service.post("/v1/features", json.dumps(rows))
    service.post("/v1/events", json.dumps(rows))
    notice = problem(service, "served_differently")
    assert not notice["fails_check"] and "`delay`" in notice["remedy"]
    assert service.status()["derive"]["served_differently_share"] == 39 / 40
