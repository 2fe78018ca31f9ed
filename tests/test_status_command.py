"""`headrace status` against running roles."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios

import headrace
from testbed.checkout import BINARY
from testbed.process import Process, free_port, wait_for

CONFIG = {"table": {"name": "clicks", "commit_interval": "50ms"}, "columns": {"id": "int64"}}
# A job's name cannot hold control characters, but it can reverse a line or split a query.
HOSTILE = "a\u202eb&name=c"
HOSTILE_SHOWN = r"a\u{202e}b&name=c"


def follow(service, name, sla):
    job = {"name": name, "batch_size": 1, "follow": True, "freshness_sla": sla}
    return headrace.Loader(service.url, {**job, "sparse": [{"columns": ["id"]}]})


def status_of(project, service):
    def status(*arguments, **options):
        return project.run("status", "--at", service.url, *arguments, check=False, **options)

    return status


def test_check_follows_the_sla_until_the_job_is_removed(make_project):
    project = make_project(CONFIG)
    service = project.serve()
    status = status_of(project, service)

    with follow(service, HOSTILE, "200ms") as late, follow(service, "patient", "1h") as patient:
        service.post("/v1/events", '{"id": 1}')
        next(late), next(patient)
        wait_for(lambda: status().stdout.count("0 s behind, within") == 2, "both jobs to be fresh")
        quiet = status("--check")
        assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "", "")

        service.post("/v1/events", '{"id": 2}\n{"id": "two"}')
        wait_for(lambda: "at the trainer" in status("--check").stdout, "the trainer to be blamed")
        breach = status("--check")
        assert breach.returncode == 1
        assert re.fullmatch(
            rf"{re.escape(HOSTILE_SHOWN)} is [\d.]+ s behind, with an SLA of 0.2 s\. .*\n",
            breach.stdout,
        )
        assert status("--check", "--job", "patient").returncode == 0
        as_json = status("--check", "--json", "--job", HOSTILE)
        assert as_json.returncode == 1
        assert [job["name"] for job in json.loads(as_json.stdout)["jobs"]] == [HOSTILE]

        wait_for(lambda: "REJECTED" in status().stdout, "the reject to be reported")
        view = status()
        assert view.returncode == 0
        assert view.stdout.startswith("clicks: 2 rows\n1 of 2 jobs is not getting fresh data\n")
        assert re.search(r"^trainer .* 1 row .* DELAYS 1 job$", view.stdout, re.MULTILINE)
        assert "\u202e" not in view.stdout

        refused = status("--remove-job", HOSTILE)
        assert refused.returncode == 1
        assert "409" in refused.stderr
        assert "\u202e" not in refused.stderr

    wait_for(lambda: "Its trainer has gone" in status("--check").stdout, "the trainer to be missed")
    assert status("--remove-job", HOSTILE).stdout == f"removed the job {HOSTILE_SHOWN}\n"
    assert status("--check").returncode == 0
    assert [job["name"] for job in json.loads(status("--json").stdout)["jobs"]] == ["patient"]
    assert "404" in status("--remove-job", HOSTILE).stderr


def test_check_exits_with_2_when_it_cannot_tell(make_project):
    port = free_port()
    project = make_project({**CONFIG, "server": {"listen": f"127.0.0.1:{port}"}})
    locks = project.lock()

    def check(*arguments, role="observe"):
        environment = locks.environment(role)
        result = project.run("status", "--check", *arguments, check=False, env=environment)
        return result.returncode, result.stderr

    def assert_unknown(outcome, cause):
        assert outcome[0] == 2
        assert cause in outcome[1]

    assert_unknown(check(), f"cannot reach the master at https://127.0.0.1:{port}")
    project.start("serve", port=port)
    assert check() == (0, "")
    assert_unknown(check(role="produce"), "lacks the role `observe`")
    assert_unknown(check("--job", "absent"), 'no job named "absent"')
    assert_unknown(check("--at", "ftp://127.0.0.1"), "write the master's address like")
    assert_unknown(check("--config", "absent.toml"), "no config at absent.toml")
    worker = project.start("worker", "--master", f"https://127.0.0.1:{port}")
    assert_unknown(check("--at", worker.url), "is not a master")


def test_control_characters_from_the_server_are_spelled_out(make_project):
    project = make_project({**CONFIG, "table": {"name": "a\x1b[2J\nb"}})
    view = status_of(project, project.start("master"))().stdout
    assert view.startswith(r"a\u{1b}[2J\u{a}b: 0 rows")


def test_a_node_that_will_not_return_can_be_removed(make_project):
    project = make_project(CONFIG)
    ingest, master = project.start("ingest"), project.start("master")
    status = status_of(project, master)
    nodes = wait_for(lambda: master.status()["nodes"], "the node to report")
    ingest.kill()
    wait_for(lambda: "SILENT" in status().stdout, "the node to be missed")
    wait_for(lambda: status("--check").returncode, "its time to restart to pass")
    warning = status("--check")
    assert warning.returncode == 1
    assert "stopped reporting" in warning.stdout
    for id in {node["id"] for node in nodes}:
        assert status("--remove-node", id).stdout == f"removed the node {id}\n"
    wait_for(lambda: "SILENT" not in status().stdout, "the node to be forgotten")
    assert status("--check").returncode == 0


def test_watch_redraws_within_the_terminal_and_outlasts_the_server(make_project):
    service = make_project(CONFIG).serve()
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 8, 40, 0, 0))
    watch = subprocess.Popen([BINARY, "status", "--watch", "--at", service.url], stdout=terminal)
    os.close(terminal)

    def read_until(text):
        output = b""
        while text not in output:
            output += os.read(screen, 4096)
        return output.decode(errors="replace")

    try:
        frame = re.sub(r"\x1b\[\d*[a-zA-Z]", "", read_until(b"\x1b[J")).splitlines()
        assert frame[0] == "clicks: 0 rows"
        assert len(frame) == 7
        assert max(map(len, frame)) <= 40
        service.kill()
        read_until(b"cannot reach the master")
        service.start()
        service.post("/v1/events", '{"id": 1}')
        read_until(b"clicks: 1 row")
    finally:
        watch.kill()
        watch.wait()
        os.close(screen)


def test_watch_with_json_prints_a_line_for_each_update(make_project, tmp_path):
    master = make_project(CONFIG).start("master")
    command = [BINARY, "status", "--watch", "--json", "--at", master.url]
    watch = Process("watch", command, tmp_path / "watch.log")
    watch.spawn()
    try:
        wait_for(lambda: watch.output().count("\n") >= 2, "two updates")
    finally:
        watch.kill()
    first, second = map(json.loads, watch.output().splitlines()[:2])
    assert first["time"] < second["time"]
