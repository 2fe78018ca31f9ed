"""The day's history of the real binary, through restarts and damage."""

import json
import time
from contextlib import suppress
from urllib.error import HTTPError

import pytest

import headrace
from testbed.process import wait_for

CONFIG = {
    "table": {"name": "clicks", "commit_interval": "50ms"},
    "columns": {"id": "int64", "price": "float32"},
}
JOB = {"name": "ctr", "batch_size": 2, "follow": True, "sparse": [{"columns": ["id"]}]}
SECRET = "a-secret-value"


def history(master, query=""):
    return json.loads(master.get(f"/v1/history{query}"))


def stored(project, folder):
    """The text of each side object in the folder, by its path."""
    texts = {}
    for path in (project.folder / "table" / "side" / folder).rglob("*.json"):
        with suppress(FileNotFoundError):
            texts[path] = path.read_text()
    return texts


def reject(service, rows):
    service.post("/v1/events", json.dumps([{"id": 0}] + [{"price": SECRET}] * rows))


def wait_for_rejects(master, **counts):
    def found():
        by_column = {reason["column"]: reason["count"] for reason in master.status()["rejects"]}
        return by_column, sum(rows for _, rows in history(master)["rejected"])

    try:
        wait_for(lambda: found() == (counts, sum(counts.values())), "the rejects", timeout=30)
    except TimeoutError:
        pytest.fail(f"expected {counts}, but found {found()}")


def test_reject_counts_add_up_through_restarts_and_need_no_master_at_the_time(make_project):
    project = make_project(CONFIG)
    node = project.start("ingest")
    reject(node, 3)
    node.stop()
    node.start()
    reject(node, 2)
    master = project.start("master")
    wait_for_rejects(master, price=5)

    for role in (node, master):
        role.kill()
        role.start()
    wait_for_rejects(master, price=5)
    for total in (6, 7):
        reject(node, 1)
        wait_for_rejects(master, price=total)
    # Each run of the node keeps one object an hour, and the hour may just have turned.
    wait_for(lambda: len(stored(project, "reject-counts")) <= 4, "replaced counts to go")
    assert SECRET not in str(stored(project, "reject-counts"))


def test_rejects_of_an_import_show_and_do_not_fail_the_check(make_project):
    project = make_project(CONFIG)
    project.write("early.csv", f"id,price\n1,2\n2,{SECRET}\n3,{SECRET}\n")
    project.write("late.csv", f"id,price\n4,2\n{SECRET},1\n5,{SECRET}\n")
    assert project.run("import", "early.csv", check=False).returncode == 1
    service = project.serve()
    wait_for_rejects(service, price=2)
    assert project.run("import", "late.csv", check=False).returncode == 1
    wait_for_rejects(service, price=3, id=1)
    assert "does not fit float32" in project.run("status", "--at", service.url).stdout
    project.run("status", "--check", "--at", service.url)
    assert not any(word in str(stored(project, "reject-counts")) for word in (SECRET, ".csv"))


def test_lag_rates_and_a_past_breach_outlast_the_master(make_project):
    project = make_project(CONFIG)
    service = project.serve()

    def breaches(problems):
        return [problem for problem in problems if problem["kind"] == "sla_breached"]

    began = time.time()
    with headrace.Loader(service.url, {**JOB, "freshness_sla": "1s"}) as loader:
        service.post("/v1/events", json.dumps([{"id": 1}, {"id": 2}]))
        next(loader)
        service.post("/v1/events", json.dumps([{"id": 3}, {"id": 4}]))

        def has_been_long_in_breach():
            ongoing = [p for p in breaches(history(service)["problems"]) if p["ongoing"]]
            return ongoing and ongoing[0]["peak_lag_seconds"] > 2

        wait_for(has_been_long_in_breach, "the breach")
        next(loader)
        (breach,) = wait_for(lambda: breaches(service.status()["past_problems"]), "its end")
        # A step is stored whole once the next has begun.
        last_step = breach["until"] // 5 * 5
        wait_for(lambda: max_stored_step(project) > last_step, "the lags to be stored")

        # With an earlier place, the job would come back in breach.
        def stored_places():
            jobs = map(json.loads, stored(project, "watched-jobs").values())
            return [job["slowest"]["position"] for job in jobs]

        wait_for(lambda: stored_places() == [4], "the job's place to be stored")
        service.kill()
    service.start()

    status = wait_for(lambda: (s := service.status())["past_problems"] and s, "the history")
    assert breaches(status["past_problems"]) == [breach]
    assert began < breach["since"] < breach["until"] < time.time()
    assert breach["job"] == "ctr" and "at the trainer" in breach["message"]
    peak = pytest.approx(breach["peak_lag_seconds"], abs=0.001)
    assert max(lag for _, lag, _ in status["jobs"][0]["lag_history"]) == peak
    for query, step in [("", 60), ("?minutes=15", 5)]:
        found = history(service, query)
        assert (found["step_seconds"], found["error"]) == (step, None)
        assert max(lag for _, lag, _, _ in found["jobs"][0]["points"]) == peak
        rates = {
            stage["name"]: [point[3] for point in stage["points"]] for stage in found["stages"]
        }
        assert max(rates["table"]) > 0 and "kafka" not in rates
    assert history(service, "?job=another")["jobs"] == []
    clock = time.strftime("%H:%M:%S", time.gmtime(breach["since"]))
    assert clock in project.run("status", "--at", service.url).stdout


def max_stored_step(project):
    steps = [
        int(path.stem) + 5 * point[0]
        for path, text in stored(project, "history/minutes").items()
        for point in json.loads(text)["stages"]["table"]
    ]
    return max(steps, default=0)


def test_damaged_history_is_logged_and_the_rest_is_shown(make_project):
    project = make_project(CONFIG)
    service = project.serve()
    reject(service, 1)
    wait_for_rejects(service, price=1)
    service.stop()
    project.write("table/side/history/problems.json", "")
    damaged = [*stored(project, "history"), *stored(project, "reject-counts")]
    assert len(damaged) >= 4
    for path in damaged:
        path.write_bytes(path.read_bytes()[:20])

    service.start()
    reject(service, 2)
    wait_for_rejects(service, price=2)
    assert service.status()["table"]["error"] is None
    assert history(service)["stages"]
    for path in damaged:
        assert f"{path.name} is damaged" in service.output()


def test_a_store_that_takes_no_history_is_named_and_gets_it_later(make_project):
    project = make_project(CONFIG)
    obstacle = project.write("table/side/history/minutes", "a file where a folder belongs")
    master = project.start("master")
    assert "history/minutes" in wait_for(lambda: history(master)["error"], "the error")
    assert master.status()["table"]["error"] is None
    obstacle.unlink()
    wait_for(lambda: history(master)["error"] is None, "the error to end")
    assert stored(project, "history/minutes")


def test_counts_that_are_days_old_are_not_shown_and_make_room(make_project):
    project = make_project(CONFIG)
    project.write("bad.csv", "id,price\n1,2\n2,x\n")
    reason = {"column": "id", "kind": "does not fit int64", "rows": 9, "last": 0}
    counts = {"format": 1, "hour": 0, "minutes": [9], "reasons": [reason]}
    old = project.write(f"table/side/reject-counts/0_{1:032x}_9.json", json.dumps(counts))
    master = project.start("master")
    assert master.status()["rejects"] == []
    project.run("import", "bad.csv", check=False)
    wait_for_rejects(master, price=1)
    assert not old.exists()


def test_a_bad_query_is_refused_by_name(make_project):
    master = make_project(CONFIG).start("master")
    for query, named in [("minutes=0", "1440"), ("minutes=1441", "1440"), ("hours=1", "hours")]:
        with pytest.raises(HTTPError) as refusal:
            history(master, f"?{query}")
        assert refusal.value.code == 400 and named in refusal.value.read().decode()
