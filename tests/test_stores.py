"""One suite for every store: a folder, S3, and S3 that throttles, hangs and loses replies."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from numbered_table import CONFIG, JOB, NumberedTable, open_ranks, read, read_together, rows
from pyarrow.fs import FileSelector, LocalFileSystem, SubTreeFileSystem

import headrace
from testbed.minio import SECRET_KEY
from testbed.s3_proxy import Fault, S3Proxy, at_random

UPKEEP = {"enabled": False, "interval": "1ms", "delete_after": "0s", "keep_commits": 2}


class StoredTable(NumberedTable):
    """A numbered table whose objects can be listed and changed, wherever they are."""

    def __init__(self, project, objects):
        super().__init__(project)
        self.objects = objects

    def data_files(self):
        found = self.objects.get_file_info(FileSelector("data", recursive=True))
        return sorted(info.path for info in found if info.is_file)

    def content(self, path):
        with self.objects.open_input_stream(path) as stream:
            return stream.read()

    def replace(self, path, content):
        with self.objects.open_output_stream(path) as stream:
            stream.write(content)

    def read(self):
        with headrace.Loader(self.config, JOB) as loader:
            return read(loader)


@pytest.fixture
def proxy(minio, monkeypatch):
    """The only way to S3 for this test's processes."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with S3Proxy(minio.port) as relay:
        for name, value in minio.env_through(relay.url).items():
            monkeypatch.setenv(name, value)
        yield relay


def config_for(store, **upkeep):
    return CONFIG | {"table": CONFIG["table"] | {"store": store}, "upkeep": UPKEEP | upkeep}


@pytest.fixture
def on_s3(make_project, minio, proxy):
    def make(**upkeep):
        store = minio.new_store()
        objects = SubTreeFileSystem(store.removeprefix("s3://"), minio.files())
        return StoredTable(make_project(config_for(store, **upkeep)), objects)

    return make


@pytest.fixture(params=["folder", "s3", "faulty-s3"])
def make_table(request, make_project):
    def in_folder(**upkeep):
        project = make_project(config_for("table", **upkeep))
        objects = SubTreeFileSystem(str(project.folder / "table"), LocalFileSystem())
        return StoredTable(project, objects)

    if request.param == "folder":
        yield in_folder
        return
    proxy = request.getfixturevalue("proxy")
    if request.param == "faulty-s3":
        proxy.plan = at_random(seed=len(request.node.name))
        request.getfixturevalue("monkeypatch").setenv("AWS_TIMEOUT", "400ms")
    yield request.getfixturevalue("on_s3")
    assert bool(proxy.injected) == (request.param == "faulty-s3")


def test_imported_rows_are_read_resumed_marked_and_replayed(make_table):
    table = make_table().add(40, 30)
    table.project.run("import", "rows.jsonl")
    with headrace.Loader(table.config, JOB) as loader:
        first = read([next(iter(loader))])
        cursor = loader.state_dict()
        loader.mark("model-1", cursor)
    with ExitStack() as stack:
        ranks = [stack.enter_context(r) for r in open_ranks(table.config, JOB, 1, cursor)]
        assert first + read_together(ranks) == table.stream()
    with headrace.Loader.replay(table.config, "model-1") as replay:
        assert read(replay) == first


def test_a_killed_service_commits_each_acknowledged_row_once(make_table):
    table = make_table()
    service = table.project.serve()
    table.send(service, 32)
    with headrace.Producer(service.url) as producer:
        producer.send(rows(range(32, 64)))
    service.kill()
    service.start()
    service.wait_for_rows(64)
    with headrace.Loader(service.url, JOB) as loader:
        assert read(loader) == list(range(64))


def test_racing_writers_each_get_their_rows_in_once(make_table):
    table = make_table()
    files = [
        table.project.write(f"{n}.jsonl", "\n".join(map(json.dumps, rows(range(n, 30, 3)))))
        for n in range(3)
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda file: table.project.run("import", file), [*files, files[0]]))
    with headrace.Loader(table.config, JOB | {"passthrough": ["id"]}) as loader:
        ids = [id for batch in loader for id in batch.passthrough["id"].to_pylist()]
    assert sorted(ids) == list(range(30))


def test_merging_erasing_and_trimming_leave_the_other_rows_in_place(make_table):
    table = make_table().add(5, 5, 5, 5)
    table.project.run("upkeep")
    assert table.read() == table.stream()
    table.project.run("erase", "--where", "id = 17")
    assert table.read() == [n for n in table.stream() if n != 17]
    table.project.run("upkeep")
    assert len(table.data_files()) == 1
    table.project.run("verify")


def test_damage_is_an_error_that_names_the_file(make_table):
    table = make_table().add(50)
    [path] = table.data_files()
    content = table.content(path)
    for damaged in (content[:30] + bytes([content[30] ^ 1]) + content[31:], content[:200], None):
        if damaged is None:
            table.objects.delete_file(path)
        else:
            table.replace(path, damaged)
        with pytest.raises(headrace.HeadraceError, match=f"{path} is damaged"):
            table.read()
    checked = table.project.run("verify", check=False)
    assert checked.returncode != 0
    assert path in checked.stdout + checked.stderr


WRITE_FAULTS = [fault for fault in Fault if fault != Fault.UNCONDITIONAL]


@pytest.mark.parametrize("fault", WRITE_FAULTS, ids=lambda fault: fault.name)
def test_a_write_whose_first_try_fails_lands_once(on_s3, proxy, monkeypatch, fault):
    tried = set()

    def first_try_fails(request):
        is_first = request.path not in tried and request.is_conditional
        if is_first and "/log/" in request.path:
            tried.add(request.path)
            return fault
        return None

    table = on_s3()
    monkeypatch.setenv("AWS_TIMEOUT", "400ms")
    proxy.plan = first_try_fails
    table.add(20)
    assert proxy.injected[fault] > 0
    assert [commit["rows"] for commit in table.commits()] == [20]
    assert table.read() == table.stream()


@pytest.mark.parametrize("fault", [Fault.SILENT, Fault.LATE], ids=lambda fault: fault.name)
def test_a_delete_that_times_out_is_tried_again(on_s3, proxy, monkeypatch, fault):
    def first_delete_of_data_fails(request):
        is_delete = request.path.endswith("?delete") and b"/data/" in request.body
        return fault if is_delete and not proxy.injected else None

    table = on_s3().add(20)
    [old_file] = table.data_files()
    monkeypatch.setenv("AWS_TIMEOUT", "400ms")
    proxy.plan = first_delete_of_data_fails
    table.project.run("erase", "--where", "id = 17")
    assert proxy.injected[fault] == 1
    assert old_file not in table.data_files()


def test_a_reader_waits_out_a_store_that_is_down(on_s3, proxy):
    table = on_s3().add(40)
    master = table.project.start_readers(workers=1)
    worker = table.project.roles[-1]

    def until_the_worker_has_given_up_once(request):
        is_down = "/data/" in request.path and proxy.injected[Fault.THROTTLED] < 14
        return Fault.THROTTLED if is_down else None

    proxy.plan = until_the_worker_has_given_up_once
    with headrace.Loader(master.url, JOB) as loader:
        assert read(loader) == table.stream()
    assert worker.metric("headrace_store_read_failures_total") > 0
    assert worker.metric("headrace_worker_starved_seconds_total") > 0.1


def test_a_lost_read_is_tried_again_long_before_its_timeout(on_s3, proxy, monkeypatch):
    table = on_s3().add(40)
    monkeypatch.setenv("AWS_TIMEOUT", "1h")
    proxy.plan = lambda r: Fault.SILENT if "/data/" in r.path and not proxy.injected else None
    assert table.read() == table.stream()
    assert proxy.injected[Fault.SILENT] == 1


def test_one_thread_reads_many_blocks_ahead_of_a_slow_store(on_s3, proxy):
    table = on_s3()
    project = table.project
    project.run("import", *(project.write(f"{n}.json", json.dumps(rows([n]))) for n in range(20)))
    master = project.start("master")
    options = ["--master", master.url, "--io-trace", "trace.jsonl"]
    project.start("worker", *options, env={"HEADRACE__WORKER__THREADS": "1"})
    proxy.delay = 0.15
    with headrace.Loader(master.url, JOB) as loader:
        assert read(loader) == list(range(20))
    report = json.loads(project.run("io-report", "trace.jsonl", "--json").stdout)
    assert max(stretch["max_queue_depth"] for stretch in report["timeline"]) >= 8


def test_a_store_that_cannot_be_used_says_why(make_project, minio, proxy, monkeypatch):
    def refusal(store):
        result = make_project(config_for(store), init=False).run("init", check=False)
        assert result.returncode != 0
        assert SECRET_KEY not in result.stderr
        return result.stderr

    assert "create the bucket" in refusal("s3://no-such-bucket/table")
    proxy.plan = lambda request: Fault.UNCONDITIONAL if request.is_conditional else None
    assert "ignores `If-None-Match`" in refusal(minio.new_store())
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY + "-wrong")
    assert "check AWS_ACCESS_KEY_ID" in refusal(minio.new_store())
