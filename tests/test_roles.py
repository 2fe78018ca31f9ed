"""Logs as JSON, secrets that stay out of them, overrides from the environment, and draining."""

import base64
import json
import os
import re
import signal
import tomllib
import urllib.error

import pytest
from table_contents import send_ids

import headrace
from testbed.checkout import ROOT
from testbed.process import free_port, wait_for

CONFIG = {
    "table": {"name": "clicks", "commit_interval": "50ms"},
    "columns": {"id": "int64"},
}


def spellings(key):
    """The ways in which a key's bytes might be printed."""
    return [base64.b64encode(key).decode()[:20], key.hex()[:20], str(list(key[:8]))[1:-1]]


def test_no_key_or_token_is_shown_even_by_the_fullest_logs(make_project):
    project = make_project(CONFIG)
    locks = project.lock()
    project.env["HEADRACE_LOG"] = "trace"
    ingest, master = project.start("ingest"), project.start_readers(workers=1)
    keys, rows = project.folder / "keys.toml", project.write("rows.jsonl", '{"id": 1}')
    shown = []

    def run(*command, role="admin", **env):
        result = project.run(*command, env=locks.environment(role) | env, check=False)
        shown.append(result.stdout + result.stderr)
        return result.returncode

    assert run("send", rows, "--to", ingest.url, role="produce") == 0
    assert run("keys", "rotate") == run("keys", "list") == run("tokens", "list") == 0
    master.wait_for_rows(1)
    job = {"name": "ids", "batch_size": 1, "passthrough": ["id"]}
    options = {"token": locks.tokens["train"], "ca_file": locks.authority.ca_file}
    with headrace.Loader(master.url, job, **options) as loader:
        assert len(list(loader)) == 1
        shown += [repr(loader), str(loader.stats()), str(loader.state_dict())]
    assert run("status", "--at", master.url) == 0

    text, admin = keys.read_text(), locks.tokens["admin"]
    stored = tomllib.loads(text)
    assert run("send", rows, "--to", ingest.url, role="observe")
    assert run("send", rows, "--to", ingest.url, HEADRACE_TOKEN=f"{admin}x")
    assert run("send", rows, "--to", ingest.url, HEADRACE_TOKEN=f"{admin} x")
    assert run("send", rows, "--to", ingest.url.replace("//", f"//me:{admin}@"))
    assert run("tokens", "remove", admin)
    assert run("keys", "retire", stored["identity"])
    assert run("keys", "list", HEADRACE__TABLE__KEYS=text)
    assert run("keys", "list", HEADRACE__TABLE__KEYS="env:KEYS", KEYS=text[:-3])
    assert run("master", HEADRACE__SERVER__TLS_CERT="tls.key")
    assert run("master", HEADRACE__SERVER__TLS_KEY=(project.folder / "tls.key").read_text())
    assert run("master", HEADRACE__SERVER__TOKENS="keys.toml")
    assert run("log", "--config", "keys.toml")
    keys.write_text(text[:-3])
    wait_for(lambda: "not a valid key file" in ingest.output(), "the damage to be reported")

    shown += [master.get("/v1/status"), master.get("/")]
    shown += [role.get("/metrics") + role.output() for role in project.roles]
    assert "TRACE" in ingest.output()
    stored_files = [path for path in (project.folder / "table").rglob("*") if path.is_file()]
    shown += [path.read_text(errors="replace") for path in stored_files]
    secrets = [token[-24:] for token in locks.tokens.values()]
    secrets.append((project.folder / "tls.key").read_text().splitlines()[2])
    for key in [stored["identity"], *stored["master"].values()]:
        secrets += spellings(base64.b64decode(key))
    assert not [text[:300] for text in shown for secret in secrets if secret in text]


def test_every_line_of_a_json_log_is_json_to_the_last_error(make_project):
    project = make_project(CONFIG)
    service = project.start("serve", "--log-format", "json")
    taken = ("master", "--listen", f"127.0.0.1:{service.port}")
    failed = project.run(*taken, env={"HEADRACE_LOG_FORMAT": "json"}, check=False)
    assert service.stop() == 0

    events = [json.loads(line) for line in (service.output() + failed.stderr).splitlines()]
    assert all({"timestamp", "level", "message"} <= event.keys() for event in events)
    assert f"listening on {service.url}" in [event["message"] for event in events]
    assert events[-1]["level"] == "ERROR"
    assert "cannot listen" in events[-1]["message"]


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        ("info", set()),
        (
            "info,headrace=debug",
            {"request", "admit", "decode", "spool", "commit", "write_file", "publish"}
            | {"plan", "lease", "split", "read", "transform", "fetch"},
        ),
    ],
)
def test_debug_logs_time_each_request_and_each_step_of_a_split(make_project, level, expected):
    project = make_project(CONFIG)
    service = project.start("serve", "--log-format", "json", env={"HEADRACE_LOG": level})
    service.post("/v1/events", '{"id": 1}')
    wait_for(service.rows, "the commit")
    with headrace.Loader(service.url, {"batch_size": 1, "passthrough": ["id"]}) as loader:
        assert len(list(loader)) == 1
    with pytest.raises(urllib.error.HTTPError):
        service.get("/pasted-by-mistake")
    assert service.stop() == 0

    events = [json.loads(line) for line in service.output().splitlines()]
    spans = [event["span"] for event in events if "time.busy" in event]
    assert expected <= {span["name"] for span in spans}
    assert bool(spans) == bool(expected)
    assert all(span["block"] == 0 for span in spans if span["name"] in ("read", "fetch"))
    assert "pasted-by-mistake" not in service.output()


def test_the_environment_overrides_the_config(make_project, monkeypatch):
    project = make_project(CONFIG, init=False)
    monkeypatch.setenv("HEADRACE__TABLE__STORE", "2026")
    monkeypatch.setenv("HEADRACE__WORKER__THREADS", "1")
    project.run("init")
    project.run("import", project.write("rows.jsonl", '{"id": 1}'))
    assert (project.folder / "2026" / "log").is_dir()
    assert headrace.dataset(project.config).count_rows() == 1

    result = project.run("log", env={"HEADRACE__SERVER__LISTN": "a"}, check=False)
    assert "HEADRACE__SERVER__LISTN: unknown key `listn`; did you mean `listen`?" in result.stderr


def test_a_draining_role_fails_its_probe_and_keeps_what_it_acknowledged(make_project):
    # With no broker to take it, the spool cannot drain.
    absent = {"brokers": f"127.0.0.1:{free_port()}", "topic": "clicks"}
    ingest = make_project(CONFIG | {"kafka": absent}).start("ingest")
    send_ids(ingest, [1])
    os.kill(ingest.pid, signal.SIGTERM)
    wait_for(lambda: "stopping" in ingest.output(), "the drain to begin")
    with pytest.raises(urllib.error.HTTPError, match="503"):
        ingest.get("/healthz")
    ingest.stop()
    assert "a second signal stopped this role" in ingest.output()
    ingest.start()
    assert ingest.metric("headrace_ingest_spool_bytes") > 0


def test_the_manual_lists_every_key_that_a_config_takes(make_project):
    project = make_project(init=False)
    manual = (ROOT / "docs/config.md").read_text()
    tables = {
        heading: set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", rows, re.M))))
        for heading, rows in re.findall(r"^\| `(\[.*?\])` \|.*\n((?:\|.*\n)+)", manual, re.M)
    }

    def keys_under(heading):
        project.write("headrace.toml", f"{heading}\nzzzzzzzz = 1")
        error = project.run("log", check=False).stderr
        return set(re.search(r"unknown key `zzzzzzzz`; use one of (.*)", error)[1].split(", "))

    assert keys_under("") - {"columns"} <= {heading.strip("[]") for heading in tables}
    for heading, documented in tables.items():
        assert documented == keys_under(heading), heading
