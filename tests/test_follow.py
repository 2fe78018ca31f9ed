"""`import --follow` and `[[lake]]`: files that arrive, grow, break and vanish under a follower."""

import gzip
import os
import time

import pyarrow as pa
import pytest
from table_contents import read_tuples
from test_data_sets import new_prefix, put
from test_files import as_parquet, summary

from testbed.browser import Tab, running_browser
from testbed.checkout import BINARY
from testbed.opens import Opens
from testbed.process import Process, wait_for
from testbed.s3_proxy import S3Proxy

CONFIG = {"table": {"name": "t"}, "columns": {"id": "int64", "country": "string"}}


@pytest.fixture
def project(make_project):
    project = make_project(CONFIG)
    (project.folder / "lake").mkdir()
    return project


def follow(project, *flags, lake="lake", env=None):
    command = [BINARY, "import", lake, "--follow", "--interval", "50ms", *flags]
    log = project.folder / f"follower-{len(project.roles)}.log"
    follower = Process("follower", command, log, cwd=project.folder, env=env or project.env)
    project.roles.append(follower)
    follower.spawn()
    return follower


def append(project, name, content, age=2):
    """Writes as of `age` seconds ago, since a follower lets a fresh file rest for a second."""
    path = project.folder / "lake" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    os.utime(path, (time.time() - age,) * 2)
    return path


def csv(ids, header="id\n"):
    return header + "".join(f"{id}\n" for id in ids)


def ids(project):
    return [id for (id,) in read_tuples(project, ["id"])]


def wait_for_ids(project, expected):
    wait_for(lambda: len(ids(project)) >= len(expected), f"{len(expected)} rows")
    assert ids(project) == list(expected)


def wait_for_log(follower, text, times=1):
    wait_for(lambda: follower.output().count(text) >= times, f"{text!r} in the log")


def wait_for_passes(project):
    """Until a whole pass has begun and ended."""
    with Opens([project.folder / "lake"]) as opens:
        for _ in range(2):
            before = opens.update().listings
            wait_for(lambda before=before: opens.update().listings > before, "a pass")


def problem(master, kind):
    def found():
        return next((p for p in master.status()["problems"] if p["kind"] == kind), None)

    return wait_for(found, kind)


def test_unchanged_files_are_never_read_again(project):
    append(project, "a.csv", csv(["bad", 0]))
    follower = follow(project)
    wait_for_ids(project, [0])
    append(project, "b.csv", csv([1]))
    wait_for_ids(project, [0, 1])
    with Opens([project.folder / "lake"]) as opens:
        wait_for_passes(project)
        follower.kill()
        follower.spawn()
        wait_for_passes(project)
    assert opens.files == []
    assert follower.stop() == 0
    assert "not checked" not in project.run("verify").stdout


def test_half_written_files_wait_and_the_others_go_on(project):
    parquet, archive = as_parquet(pa.table({"id": [11]})), gzip.compress(csv([12]).encode())
    whole = {"a.csv": b"id\n10\n1000\n", "b.parquet": parquet, "c.gz": archive}
    for name, content in whole.items():
        append(project, name, content[:-3])
    staged = append(project, "_temporary/0/d.csv", csv([13]))
    append(project, "e.csv", csv([1]))
    follower = follow(project, "--settle", "1h")
    wait_for_log(follower, "waits", times=3)
    with Opens([project.folder / "lake"]) as opens:
        wait_for_passes(project)
    assert (ids(project), opens.files) == ([1], [])

    for name, content in whole.items():
        append(project, name, content[-3:])
    staged.rename(project.folder / "lake/d.csv")
    wait_for(lambda: sorted(ids(project)) == [1, 10, 11, 12, 13, 1000], "every row once")


def test_a_record_that_is_cut_at_one_of_its_line_ends_is_not_lost(project):
    append(project, "a.csv", 'id,country\n1,de\n2,"first\nsecond\n')
    wait_for_log(follow(project, "--settle", "1h"), "waits")
    append(project, "a.csv", 'third"\n3,fr\n')
    wait_for_ids(project, [1, 2, 3])
    assert read_tuples(project)[1] == (2, "first\nsecond\nthird")
    assert summary(project, "rejects")["rejects"] == []


def test_a_last_line_with_no_end_is_taken_once_the_file_has_settled(project):
    append(project, "a.csv", "id\n1\n2", age=0)
    follower = follow(project, "--settle", "2s")
    wait_for_ids(project, [1, 2])
    append(project, "a.csv", "\n3\n")
    wait_for_ids(project, [1, 2, 3])
    assert "cut short" not in follower.output()
    project.write("lake/a.csv", "id\n4")
    wait_for_ids(project, [1, 2, 3, 4])


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode())])
def test_a_file_that_grows_or_is_rotated_adds_only_its_new_rows(project, pack):
    log = append(project, "log", pack(csv([0])))
    twin = append(project, "twin", pack(csv([])))
    follower = follow(project)
    wait_for_ids(project, range(1))
    append(project, "log", pack("1\n"))
    wait_for_ids(project, range(2))
    append(project, twin.name, pack("2\n"))
    wait_for_ids(project, range(3))

    assert follower.stop() == 0
    append(project, "log", pack("3\n"))
    log.rename(log.with_name("archived"))
    append(project, "log", pack(csv([4])))
    follower.spawn()
    wait_for_ids(project, range(5))
    assert follower.stop() == 0
    assert summary(project, "import", "lake")["added"] == 0
    assert "vanished" not in follower.output()


def test_it_resumes_at_the_exact_row_after_kills_while_the_file_grows(project):
    rows, step = 600_000, 1_000
    append(project, "a.csv", csv(range(rows)))
    log = project.folder / "table/log"
    for _ in range(4):
        commits = len(list(log.glob("*.json")))
        follower = follow(project)
        wait_for(lambda commits=commits: len(list(log.glob("*.json"))) > commits, "a commit")
        follower.kill()
        append(project, "a.csv", csv(range(rows, rows + step), header=""))
        rows += step
    wait_for_log(follow(project), "added")
    assert ids(project) == list(range(rows))


def test_two_followers_of_one_lake_add_each_row_once(project):
    followers = [follow(project), follow(project)]
    for id in range(60):
        append(project, "log.csv", csv([2 * id], header="" if id else "id\n"))
        append(project, f"{id}.csv", csv([2 * id + 1]))
        wait_for(lambda id=id: any(f"/{id}.csv" in f.output() for f in followers), "the file")
    wait_for(lambda: len(ids(project)) >= 120, "every row")
    assert [follower.stop() for follower in followers] == [0, 0]
    assert summary(project, "import", "lake")["added"] == 0
    assert sorted(ids(project)) == list(range(120))
    assert len(list(project.folder.glob("table/side/lakes/*/*"))) <= 101


def test_a_column_that_is_added_is_filled_from_then_on(project):
    follower = follow(project)
    wait_for_log(follower, "following")
    project.write("headrace.toml", {**CONFIG, "columns": {**CONFIG["columns"], "n": "int32"}})
    project.run("schema", "--apply")
    wait_for_passes(project)
    append(project, "a.csv", "id,n\n1,2\n")
    wait_for_ids(project, [1])
    assert read_tuples(project, ["n"]) == [(2,)]


def test_it_outlasts_an_outage_of_the_lake_and_the_table(make_project, minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    project = make_project({**CONFIG, "table": {"name": "t", "store": minio.new_store()}})
    prefix, requests, is_down = new_prefix(project, minio), [], False

    def plan(request):
        requests.append(request.path)
        if is_down:
            raise ConnectionResetError

    with S3Proxy(minio.port, plan) as proxy:
        put(minio, f"{prefix}/country=de/a.csv", "id\n1")
        follower = follow(project, lake=f"s3://{prefix}", env=minio.env_through(proxy.url))
        wait_for_log(follower, "added")
        is_down = True
        put(minio, f"{prefix}/country=fr/b.csv", "id\n2")
        wait_for_log(follower, "trying again")
        is_down = False
        wait_for_ids(project, [1, 2])
    assert sum(path.endswith("/a.csv") for path in requests) == 1


def test_the_status_has_the_lag_a_stuck_file_and_a_stopped_follower(project, tmp_path):
    project.write("headrace.toml", {**CONFIG, "lake": [{"from": "lake", "settle": "1s"}]})
    append(project, "country=de/a.csv", csv([1]))
    broken = append(project, "country=secret/<b>.parquet", b"PAR1\x15 and no footer")
    service = project.serve()
    service.wait_for_rows(1)

    stuck = problem(service, "lake_file_stuck")
    assert stuck["fails_check"] and "country=*/<b>.parquet" in stuck["message"]
    wait_for(lambda: service.metric("headrace_lake_lag_seconds") > 1, "the lag to rise")
    (lake,) = service.status()["lakes"]
    assert (lake["files"], lake["waiting_files"], lake["stuck_files"]) == (2, 1, 1)
    check = project.run("status", "--check", "--at", service.url, check=False)
    assert check.returncode == 1
    assert "1 file STUCK" in project.run("status", "--at", service.url).stdout
    stored = [path.read_bytes() for path in project.folder.glob("table/side/*/lake/*[!#]")]
    assert stored and not any(b"secret" in content for content in stored)
    with running_browser(tmp_path) as browser:
        tab = Tab(browser)
        tab.open(service.url)
        tab.wait_for_text(".lakes", "country=*/<b>.parquet")
        broken.unlink()
        tab.wait_for_text(".lakes", "Following")
        assert tab.errors() == []
    assert service.status()["problems"] == []
    assert service.metric("headrace_lake_lag_seconds") < 5

    append(project, "country=de/all.csv", csv([1, 2]))
    (project.folder / "lake/country=de/a.csv").unlink()
    assert not problem(service, "lake_files_replaced")["fails_check"]
    (project.folder / "lake").rename(project.folder / "away")
    problem(service, "lake_unreachable")

    service.stop()
    master = project.start("master")
    assert lake["id"] in problem(master, "lake_stopped")["remedy"]
    assert master.metric("headrace_lake_followed") == 0
    project.run("status", "--remove-node", lake["id"], "--at", master.url)
    assert master.status()["lakes"] == []


def test_a_killed_follower_is_a_problem_and_its_lag_rises(project):
    master, follower = project.start("master"), follow(project)
    wait_for(lambda: master.status()["lakes"], "its report")
    follower.kill()
    assert "stopped reporting" in problem(master, "lake_stopped")["summary"]
    assert master.status()["lakes"][0]["lag_seconds"] > 3


def test_what_cannot_be_followed_is_refused(project):
    for arguments, cause in [(["-"], "a pipe"), (["none"], "check the path")]:
        result = project.run("import", "--follow", *arguments, check=False)
        assert result.returncode == 1 and cause in result.stderr
