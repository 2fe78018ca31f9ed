"""Loaders and producers against services that ask for tokens and speak TLS."""

from functools import partial

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, read, rows

import headrace

# Were a refusal retried, the tests would run into this and fail with a WaitTimeout.
PATIENT = {"timeout": 30}
STRANGER = "a-token-that-nobody-was-given"


@pytest.fixture
def locked(make_project):
    """One for each test, since the rows that a test sends are committed some time after."""
    project = make_project(CONFIG)
    NumberedTable(project).add(40)
    project.lock()
    project.ingest, project.master = project.start("ingest"), project.start_readers(workers=1)
    return project


@pytest.fixture(autouse=True)
def no_credentials_in_the_environment(monkeypatch):
    for name in ("HEADRACE_TOKEN", "HEADRACE_CA_FILE"):
        monkeypatch.delenv(name, raising=False)


def credentials(project, role):
    return {"token": project.locks.tokens[role], "ca_file": project.locks.authority.ca_file}


def send(project, **options):
    with headrace.Producer(project.ingest.url, **PATIENT, **options) as producer:
        producer.send(rows([40, 41]))
        return producer.flush().accepted


def test_credentials_reach_the_master_the_workers_and_ingest(locked):
    with headrace.Loader(locked.master.url, JOB, **credentials(locked, "train")) as loader:
        assert read(loader) == list(range(40))
        loader.mark("model")
    replay = headrace.Loader.replay(locked.master.url, "model", **credentials(locked, "train"))
    assert read(replay) == list(range(40))
    assert send(locked, **credentials(locked, "produce")) == 2


def test_credentials_come_from_the_environment_unless_given(locked, monkeypatch):
    for name, value in locked.locks.environment("train").items():
        monkeypatch.setenv(name, value)
    assert read(headrace.Loader(locked.master.url, JOB)) == list(range(40))
    assert send(locked, token=locked.locks.tokens["produce"]) == 2


@pytest.mark.parametrize("client", ["loader", "producer"])
@pytest.mark.parametrize(
    ("fault", "remedy"),
    [("none", "token"), ("unknown", "token"), ("role", "role"), ("no CA", "HEADRACE_CA_FILE")],
)
def test_a_refusal_is_an_error_at_once_that_does_not_show_the_token(
    locked, caplog, client, fault, remedy
):
    token = {"none": None, "unknown": STRANGER}.get(fault, locked.locks.tokens["observe"])
    options = {"token": token, "ca_file": locked.locks.authority.ca_file}
    if fault == "no CA":
        del options["ca_file"]
    with pytest.raises(headrace.InvalidError, match=remedy) as refusal:
        if client == "loader":
            headrace.Loader(locked.master.url, JOB, **PATIENT, **options)
        else:
            send(locked, **options)
    assert (token or STRANGER) not in f"{refusal.value!r} {caplog.text}"


def test_a_refused_producer_counts_its_rows_as_queued_and_takes_no_more(locked):
    producer = headrace.Producer(locked.ingest.url, **PATIENT, **credentials(locked, "train"))
    producer.send(rows([40, 41]))
    for call in (producer.flush, lambda: producer.send(rows([42]))):
        with pytest.raises(headrace.InvalidError, match=r"2 rows are queued.*produce"):
            call()
    producer.close(flush=False)
    assert (producer.stats()["queued"], producer.stats()["accepted"]) == (2, 0)


def test_a_worker_that_refuses_the_token_is_named(make_project):
    table = NumberedTable(make_project(CONFIG)).add(16)
    master = table.project.start("master")
    table.project.lock(tls=False)
    worker = table.project.start("worker", "--master", master.url)
    with pytest.raises(headrace.InvalidError, match=f"{worker.url}.*token"):
        next(headrace.Loader(master.url, JOB, **PATIENT))


@pytest.mark.parametrize("make", [partial(headrace.Loader, job=JOB), headrace.Producer])
def test_credentials_that_cannot_be_used_are_refused_before_any_call(locked, make):
    with pytest.raises(headrace.InvalidError, match="copy it again") as refusal:
        make(locked.master.url, token="two\nlines")
    assert "lines" not in str(refusal.value)
    with pytest.raises(headrace.InvalidError, match=r"absent\.pem"):
        make(locked.master.url, ca_file=locked.folder / "absent.pem")
