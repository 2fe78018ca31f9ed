"""`--import MODULE`: Python operators on workers, and in `check`, `fit` and `profile`."""

import json
import re
import sys
from pathlib import Path

import example_operators
import psutil
import pyarrow as pa
import pytest
from numbered_table import CONFIG, JOB, NumberedTable, read

import headrace
from testbed.checkout import ROOT
from testbed.process import free_port, wait_for
from testbed.project import Role

MODULE = Path(example_operators.__file__)
SIZE = 600
SCALED = [3 * id + id % 2 for id in range(SIZE)]


@pytest.fixture
def project(make_project):
    project = make_project(CONFIG)
    NumberedTable(project).add(*[SIZE // 3] * 3)
    return project


def calling(name, others=(), then=()):
    ops = [{"op": "call", "name": name, "with": list(others)}, *then]
    return {"name": "own", "batch_size": 50, "sparse": [{"columns": ["id"], "ops": ops}]}


def values(loader):
    return [value for batch in loader for value in batch.values.tolist()]


def start_python_worker(project, master, *flags, env=()):
    command = [sys.executable, "-m", "headrace.worker", "--import", MODULE.stem, *flags]
    token = project.locks.environment("worker") if project.locks else {}
    env = {"PYTHONPATH": str(MODULE.parent), **project.env, **token, **dict(env)}
    name, command = f"python-{len(project.roles)}", [*command, "--master", master.url]
    worker = Role(name, command, project.folder, free_port(), env, project.locks)
    project.roles.append(worker)
    worker.start()
    wait_for(lambda: worker.url in listed(master), "the worker to join")
    return worker


def listed(master):
    return {worker["address"]: worker for worker in master.status()["workers"]}


def problems(master):
    return {problem["kind"]: problem for problem in master.status()["problems"]}


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


def test_a_job_waits_for_a_worker_with_its_version_and_everyone_is_told(project):
    master = project.start_readers(1)
    other = start_python_worker(project, master, env={"SCALE": "4"})
    loader = headrace.Loader(master.url, calling("scaled", ["label"]), timeout=1)
    lack = "no worker has version 3 of the operator `scaled`, only version 4"
    with pytest.raises(headrace.WaitTimeout, match=f"{lack}; start one with `python -m"):
        next(loader)
    problem = wait_for(lambda: problems(master).get("operator_missing"), "the problem")
    assert problem["job"] == "own" and lack in problem["summary"]
    assert master.status()["jobs"][0]["operators"] == [{"name": "scaled", "version": "3"}]
    assert {"name": "scaled", "version": "4"} in listed(master)[other.url]["operators"]
    assert re.search('kind="operator_missing",job_name="own"} 1', master.get("/metrics"))
    assert read(headrace.Loader(master.url, JOB)) == list(range(SIZE))

    done_before = {url: worker["splits_done"] for url, worker in listed(master).items()}
    start_python_worker(project, master)
    assert values(loader) == SCALED
    assert {url: listed(master)[url]["splits_done"] for url in done_before} == done_before
    assert "operator_missing" not in problems(master)


def test_a_job_outlives_the_only_worker_that_had_its_operator(project):
    master = project.start_readers(1)
    worker = start_python_worker(project, master)
    hosts = psutil.Process(worker.pid).children()
    loader = headrace.Loader(master.url, calling("scaled", ["label"]), memory=1)
    first = next(loader).values.tolist()
    worker.kill()
    wait_for(lambda: hosts and have_ended(hosts), "its Python processes to end")
    start_python_worker(project, master)
    assert first + values(loader) == SCALED


def test_whatever_an_operator_does_only_its_job_fails(project):
    master = project.start("master")
    worker = start_python_worker(project, master, env={"HEADRACE__WORKER__THREADS": "1"})
    for name, cause in [
        ("raises", r'Traceback.*example_operators\.py", line \d+, in raises.*ValueError: no luck'),
        ("exits", "SystemExit: 3"),
        ("too_short", "199 values for 200 rows"),
        ("mistyped", "float64, but declared int64"),
        ("crashes", "the Python process ended with signal: 11"),
    ]:
        with pytest.raises(headrace.HeadraceError, match=rf"(?s)`{name}` \(version 1\).*{cause}"):
            next(headrace.Loader(master.url, {**calling(name), "end": SIZE // 3}))
    assert "in crashes" in worker.output()
    assert values(headrace.Loader(master.url, calling("scaled", ["label"]))) == SCALED


def test_the_worker_has_tls_tokens_and_metrics_and_drains(project):
    locks = project.lock()
    master = project.start("master")
    worker = start_python_worker(project, master)
    trust = {"token": locks.tokens["train"], "ca_file": locks.authority.ca_file}
    assert values(headrace.Loader(master.url, calling("scaled", ["label"]), **trust)) == SCALED
    assert worker.url.startswith("https://") and worker.metric("headrace_worker_threads") > 0
    hosts = psutil.Process(worker.pid).children()
    assert worker.stop() == 0 and not listed(master)
    wait_for(lambda: hosts and have_ended(hosts), "its Python processes to end")


def test_a_vocabulary_after_a_call_is_fitted_checked_profiled_and_served(project):
    job = project.write("job.toml", calling("scaled", ["label"], [{"op": "vocabulary"}]))
    assert "--import MODULE" in project.run("fit", job, check=False).stderr
    assert f"id: {SIZE + 1} ids" in project.run("fit", job, "--import", MODULE).stdout
    checked = json.loads(project.run("check", job, "--json", "--import", MODULE).stdout)
    profile = json.loads(project.run("profile", job, "--json", "--import", MODULE).stdout)
    assert profile["rows"] == SIZE
    ids = values(headrace.Loader(project.config, job))
    assert sorted(ids) == list(range(1, SIZE + 1))
    assert checked["sparse"][0]["values"] == [[id] for id in ids[:5]]
    assert values(headrace.Loader(project.start("serve", "--import", MODULE).url, job)) == ids


@pytest.mark.parametrize(
    ("name", "when"),
    [
        ("draws", "when it was called again"),
        ("ranks", "among other rows"),
        ("sums_so_far", "among other rows"),
        ("uses_hash", "in another process"),
        ("remembers", "in another process"),
    ],
)
def test_check_catches_two_answers_for_one_input(project, name, when):
    job = project.write("job.toml", calling(name))
    result = project.run("check", job, "--import", MODULE, check=False)
    answers = rf"for \(\d+\) it gave -?\d+, and then -?\d+ {when}"
    assert result.returncode == 1
    assert re.search(rf"error: .*`{name}`.*two answers for one input: {answers}", result.stderr)


def test_strings_pass_from_one_operator_to_the_next_on_every_route(project):
    hashed = {"op": "hash", "buckets": 1 << 40}
    job = calling("named", then=[{"op": "call", "name": "shouted"}, hashed])
    job["filter"] = "id > 2"
    names = pa.table({"id": [f"NÉ {id}" for id in range(3, SIZE) if id % 7]})
    plain = headrace.Transform({"sparse": [{"columns": ["id"], "ops": [hashed]}]}, names.schema)
    for source in (project.config, project.start("serve", "--import", MODULE).url):
        assert values(headrace.Loader(source, job)) == plain(names).values.tolist()
    checked = project.run("check", project.write("job.toml", job), "--import", MODULE)
    assert str(plain(names).values[0]) in checked.stdout


def test_check_takes_nan_for_one_answer(project):
    ops = [{"op": "call", "name": "root"}]
    job = project.write("job.toml", {"dense": [{"columns": ["x"], "ops": ops}]})
    assert "is valid" in project.run("check", job, "--import", MODULE).stdout


def test_check_says_when_it_could_not_try_an_operator(project):
    job = project.write("job.toml", {**calling("draws"), "filter": "id < 0"})
    assert "none was tested" in project.run("check", job, "--import", MODULE).stderr


def test_an_edit_of_the_module_fails_only_the_operator_that_it_changed(project):
    module = project.write("edited.py", MODULE.read_text())
    service = project.start("serve", "--import", module)
    module.write_text(MODULE.read_text().replace('"SCALE", "3"', '"SCALE", "40"'))
    hosts = psutil.Process(service.pid).children()
    for host in hosts:
        host.kill()
    wait_for(lambda: have_ended(hosts), "its Python processes to end")
    assert len(values(headrace.Loader(service.url, calling("ranks")))) == SIZE
    with pytest.raises(headrace.HeadraceError, match="its module has changed it"):
        next(headrace.Loader(service.url, calling("scaled", ["label"])))


def test_an_operator_that_hangs_is_stopped(project):
    job = project.write("job.toml", calling("hangs", then=[{"op": "vocabulary"}]))
    result = project.run("fit", job, "--import", MODULE, "--operator-timeout=2s", check=False)
    assert re.search("`hangs`.*took over 2s", result.stderr)


def test_a_module_that_will_not_do_is_refused_at_the_start(project):
    job = project.write("job.toml", JOB)
    project.write("broken.py", "import headrace\n1 / 0\n")
    project.write("empty.py", "")
    project.write("json.py", "")
    for module, cause in [
        ("absent", "No module named 'absent'"),
        ("absent.py", "No such file"),
        ("json.py", "another module is named 'json'"),
        ("broken", 'broken.py", line 2'),
    ]:
        result = project.run("check", job, "--import", module, check=False)
        assert f"cannot import {module}" in result.stderr and cause in result.stderr
    assert "no function in empty is marked" in project.run("check", job, "--import=empty").stderr


def test_the_manuals_example_runs(make_project):
    page = (ROOT / "docs" / "own-operators.md").read_text()
    project = make_project(
        {"table": {"name": "t"}, "columns": {"lat": "float64", "lon": "float64"}}
    )
    project.run("import", project.write("rows.csv", "lat,lon\n52.52,13.40\n52.53,13.41\n-33.9,\n"))
    for file, language in [("places.py", "python"), ("job.toml", "toml")]:
        project.write(file, re.search(f"(?s)```{language}\n(.*?)```", page)[1])
    report = json.loads(project.run("check", "job.toml", "--import", "places", "--json").stdout)
    first, second, third = report["sparse"][0]["values"]
    assert first == second != third == []
