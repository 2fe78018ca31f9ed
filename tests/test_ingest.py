"""An embedded ingest node as producers and operators meet it: HTTP, limits, crashes, full disks."""

import gzip
import http.client
import json
import random
import resource
import threading
from pathlib import Path
from urllib.error import HTTPError

import pytest
from table_contents import lines, read_rows, send_ids, wait_for_ids, wait_for_rows

from testbed.checkout import BINARY
from testbed.process import wait_for
from testbed.project import Project


def config(**sections):
    return {
        "table": {"name": "clicks", "commit_interval": "50ms"},
        "columns": {"id": "int64", "text": "string"},
        **sections,
    }


def noise(size):
    """Text that zstd can only halve."""
    return random.Random(size).randbytes(size // 2).hex()


def refusal(node, body, headers=None, path="/v1/events"):
    with pytest.raises(HTTPError) as refused:
        node.post(path, body, headers)
    return refused.value.code, json.load(refused.value)["error"]


def send_until_refused(node, first=0, size=200_000):
    """Returns the next id to send, and the refusal's text."""
    for id in range(first, first + 1000):
        try:
            send_ids(node, [id], text=noise(size))
        except HTTPError as error:
            assert (error.code, error.headers["Retry-After"]) == (503, "1")
            return id, json.load(error)["error"]
    pytest.fail("the node never pushed back")


def send_with_retries(node, id):
    def accepted():
        try:
            headers = {"Headrace-Producer": "retrier", "Headrace-Sequence": str(id)}
            return node.post("/v1/events", lines([{"id": id}]), headers)
        except HTTPError as error:
            assert error.code == 503

    wait_for(accepted, "the node to take rows again")


def wrapped(project, script):
    """The same project, with `headrace` started by a shell script."""
    wrapper = project.write("wrapper.sh", script.replace("HEADRACE", f'exec {BINARY} "$@"'))
    wrapper.chmod(0o755)
    return Project(project.folder, binary=wrapper)


def test_good_rows_are_kept_and_bad_ones_reported(make_project):
    project = make_project(config())
    node = project.start("ingest")
    body = '{"id": 1}\n\n{"id": "two"}\n{"id": 3, "colour": "red"}\n{"id"\n'
    reply = node.post("/v1/events", body, {"Headrace-Producer": "web-1"})

    assert reply["accepted"] == 2
    assert [(row["line"], row["column"]) for row in reply["rejected"]] == [(3, "id"), (5, None)]
    assert reply["unknown_fields"] == ["colour"]
    assert wait_for_rows(project, 2, "id", "_producer") == [
        {"id": 1, "_producer": "web-1"},
        {"id": 3, "_producer": "web-1"},
    ]
    assert node.metric("headrace_ingest_rows_accepted_total") == 2
    assert node.metric("headrace_ingest_rows_rejected_total") == 2
    assert node.metric("headrace_ingest_unknown_fields_total") == 1


def test_arrays_gzip_and_chunked_bodies_are_taken(make_project):
    project = make_project(config())
    node = project.start("ingest")
    assert node.post("/v1/events", '[{"id": 0}]') == {"accepted": 1, "rejected": []}
    assert node.post("/v1/events", "") == {"accepted": 0, "rejected": []}
    node.post("/v1/events", gzip.compress(b'{"id": 1}'), {"Content-Encoding": "gzip"})
    connection = http.client.HTTPConnection("127.0.0.1", node.port)
    chunks = (lines([{"id": id, "text": noise(200_000)}]).encode() for id in (2, 3, 4))
    connection.request("POST", "/v1/events", chunks)
    assert json.load(connection.getresponse())["accepted"] == 3
    assert wait_for_ids(project, 5) == [0, 1, 2, 3, 4]


def test_refusals_name_their_cause(make_project):
    node = make_project(config()).start("ingest")
    row = '{"id": 1}'
    for (code, message), expected_code, cause in [
        (refusal(node, row, {"Headrace-Sequence": "1"}), 400, "producer id"),
        (refusal(node, row, {"Headrace-Producer": "a", "Headrace-Sequence": "-1"}), 400, "whole"),
        (refusal(node, row, path="/v1/outcomes"), 400, "[join]"),
        (refusal(node, b" " * (65 << 20)), 413, "64 MiB"),
        (refusal(node, gzip.compress(b" " * (65 << 20), 1)), 413, "64 MiB"),
    ]:
        assert code == expected_code and cause in message, message
    assert node.metric("headrace_ingest_requests_refused_total") == 5


def test_a_stalled_upload_holds_up_no_other_sender(make_project):
    node = make_project(config()).start("ingest")
    stalled = http.client.HTTPConnection("127.0.0.1", node.port)
    stalled.request("POST", "/v1/events", b'{"id":', {"Content-Length": str(64 << 20)})
    for id in range(5):
        send_ids(node, [id])
    assert "headrace_ingest_requests_refused_total{" not in node.get("/metrics")


def test_what_is_acknowledged_survives_kill_9_and_is_kept_once(make_project):
    project = make_project(config())
    node = project.start("ingest")
    for id in range(30):
        send_with_retries(node, id)
        if id % 10 == 9:
            node.kill()
            node.start()
            send_with_retries(node, id)
    send_ids(node, [30])
    assert wait_for_ids(project, 31) == list(range(31))


def test_a_sequence_is_forgotten_after_the_dedupe_window(make_project):
    table = {"name": "clicks", "commit_interval": "50ms", "dedupe_window": "1s"}
    project = make_project(config(table=table))
    node = project.start("ingest")

    def kept_again():
        send_with_retries(node, 7)
        return node.metric("headrace_compactor_rows_committed_total") == 2

    wait_for(kept_again, "the sequence to be forgotten")
    assert node.metric("headrace_compactor_rows_repeated_total") > 0


def test_sigterm_commits_all_that_was_acknowledged(make_project):
    project = make_project(config(table={"name": "clicks", "commit_interval": "1h"}))
    node = project.start("ingest")
    acknowledged = []

    def send():
        try:
            for id in range(100_000):
                send_ids(node, [id])
                acknowledged.append(id)
        except OSError:
            pass

    sender = threading.Thread(target=send)
    sender.start()
    wait_for(lambda: len(acknowledged) > 20, "some acknowledgements")
    assert node.stop() == 0
    sender.join()
    assert [row["id"] for row in read_rows(project, "id")] == acknowledged


def test_nothing_readable_lies_in_the_spool(make_project):
    project = make_project(config(table={"name": "clicks", "commit_interval": "1h"}))
    node = project.start("ingest")
    node.post("/v1/events", '{"text": "secret-value"}', {"Headrace-Producer": "secret-sender"})
    node.kill()
    stored = b"".join(path.read_bytes() for path in (project.folder / "spool").iterdir())
    assert b"HRCE" in stored
    assert b"secret" not in stored and b"\x28\xb5\x2f\xfd" not in stored


def test_a_failing_store_fills_the_spool_then_pushes_back(make_project):
    project = make_project(config(ingest={"spool_limit": "1MiB"}))
    node = project.start("ingest")
    obstacles = [project.folder / "table" / name for name in ("data", "side/rejects")]
    for obstacle in obstacles:
        obstacle.write_text("a file where a folder must go")

    assert refusal(node, '{"id": "a reject that cannot be stored"}')[0] == 503
    sent, cause = send_until_refused(node)
    assert sent > 5 and "spool has reached its limit" in cause

    for obstacle in obstacles:
        obstacle.unlink()
    send_with_retries(node, sent)
    assert wait_for_ids(project, sent + 1) == list(range(sent + 1))


def test_a_full_disk_is_retryable_and_loses_nothing(make_project):
    project = make_project(config(ingest={"memory": "32MiB"}))
    (project.folder / "spool").mkdir()
    script = """#!/bin/sh
        exec unshare --map-root-user --mount sh -c \\
            'mount -t tmpfs -o size=48m none spool && HEADRACE' headrace "$@"
    """
    with wrapped(project, script) as on_small_disk:
        node = on_small_disk.start("ingest")
        send_ids(node, [0])
        filler = Path(f"/proc/{node.pid}/cwd/spool/filler")
        with filler.open("wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
            for _ in range(1024):
                file.write(bytes(1 << 16))
        sent, cause = send_until_refused(node, first=1)
        assert "disk" in cause

        filler.unlink()
        send_with_retries(node, sent)
        assert wait_for_ids(project, sent + 1) == list(range(sent + 1))


def test_the_spool_recovers_from_a_write_that_fails_midway(make_project):
    project = make_project(config(table={"name": "clicks", "commit_interval": "1h"}))
    with wrapped(project, "#!/bin/sh\ntrap '' XFSZ\nHEADRACE\n") as limited:
        node = limited.start("ingest")
        unlimited = resource.RLIM_INFINITY
        resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (1 << 20, unlimited))
        sent, cause = send_until_refused(node)
        assert sent > 0 and "cannot write to the spool" in cause

        resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        send_with_retries(node, sent)
        assert node.stop() == 0
    assert wait_for_ids(project, sent + 1) == list(range(sent + 1))


def test_misconfigured_roles_say_what_to_do(make_project):
    project = make_project(config())
    project.start("ingest")
    listen = ("--listen", "127.0.0.1:0")
    assert "in use by another process" in project.run("ingest", *listen, check=False).stderr
    assert "headrace ingest" in project.run("compact", *listen, check=False).stderr

    other = make_project(config())
    assert other.start("ingest").stop() == 0
    foreign = project.run("ingest", *listen, "--spool", other.folder / "spool", check=False)
    assert "belongs to table" in foreign.stderr
