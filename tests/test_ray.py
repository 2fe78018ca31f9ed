"""Workers as Ray actors, and Ray Train, on a real cluster of two nodes of which one is lost."""

import logging
import sys

import psutil
import pytest
from numbered_table import CONFIG, JOB, NumberedTable, ids_of, read

import headrace
from testbed.checkout import EXAMPLES
from testbed.process import Process, wait_for
from testbed.ray_cluster import LOOPBACK, running_cluster

PATIENCE = 240


@pytest.fixture(scope="module")
def cluster():
    with running_cluster(head_cpus=4) as cluster:
        cluster.connect()
        yield cluster


@pytest.fixture
def workers_on_ray(cluster):
    """`headrace.ray.Workers`. Ray may be imported only once the cluster has set its environment."""
    from headrace.ray import Workers

    return Workers


@pytest.fixture
def table(make_project):
    return NumberedTable(make_project(CONFIG)).add(*[200] * 4)


def listed(master):
    return sorted(worker["address"] for worker in master.status()["workers"])


def processes_under(node):
    raylet = node.all_processes["raylet"][0].process
    return psutil.Process(raylet.pid).children(recursive=True)


def workers_under(node):
    return [process for process in processes_under(node) if process.name() == "headrace"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_workers_follow_the_number_wanted_through_the_loss_of_a_node(
    cluster, workers_on_ray, table, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "headrace")
    second = cluster.add_node(num_cpus=2, node_ip_address=LOOPBACK)
    master = table.project.start("master")

    def settles_at(count):
        def settled():
            return len(workers.addresses) == count and sorted(workers.addresses) == listed(master)

        wait_for(settled, f"{count} workers", PATIENCE)

    def want(count):
        monkeypatch.setattr(
            workers._status, "read", lambda: master.status() | {"workers_wanted": count}
        )

    with workers_on_ray(table.config, master.url, min_workers=0, max_workers=3) as workers:
        settles_at(master.status()["workers_wanted"])
        # How the master arrives at a larger number is its own tests' subject.
        want(50)
        settles_at(3)
        before, lost = set(workers.addresses), workers_under(second)
        assert lost and workers_under(cluster.head_node)

        job = {**JOB, "shuffle_seed": 1}
        loader = headrace.Loader(master.url, job, memory=1)
        positions = ids_of(next(loader))
        cluster.remove_node(second, allow_graceful=False)
        wait_for(lambda: all(map(has_ended, lost)), "the node's workers to end", PATIENCE)
        assert positions + read(loader) == table.stream(1)
        wait_for(lambda: len(set(workers.addresses) - before) == len(lost), "others", PATIENCE)
        settles_at(3)

        outsider = table.project.start("worker", "--master", master.url)
        want(2)
        wait_for(lambda: caplog.text.count("has drained") == 2, "two to drain", PATIENCE)
        assert listed(master) == sorted([outsider.url, *workers.addresses])
        assert len(workers.addresses) == 1
    assert listed(master) == [outsider.url] and not workers_under(cluster.head_node)


def test_workers_take_credentials_and_say_why_they_cannot_start(workers_on_ray, table):
    locks = table.project.lock()
    master, trust = table.project.start("master"), {"ca_file": locks.authority.ca_file}
    with pytest.raises(headrace.InvalidError, match="observe") as refusal:
        workers_on_ray(table.config, master.url, token=locks.tokens["train"], **trust)
    assert locks.tokens["train"] not in str(refusal.value)
    with pytest.raises(headrace.InvalidError, match="ca_file"):
        workers_on_ray(table.config, master.url, token=locks.tokens["admin"])

    options = {"env": table.project.env, **trust}
    with (
        workers_on_ray(
            table.config, master.url, token=locks.tokens["observe"], **options
        ) as workers,
        pytest.raises(headrace.HeadraceError, match=r"(?s)could not start.*role"),
    ):
        workers.wait(timeout=PATIENCE)
    with workers_on_ray(
        table.config, master.url, token=locks.tokens["admin"], **options
    ) as workers:
        workers.wait(timeout=PATIENCE)
        assert workers.addresses[0].startswith("https://")
        loader = headrace.Loader(master.url, JOB, token=locks.tokens["train"], **trust)
        assert read(loader) == table.stream()


def test_workers_get_the_drivers_operators_although_another_worker_is_up(workers_on_ray, table):
    offset = 1000

    @headrace.operator(returns="int64", version="7")
    def shifted(ids):
        return ids.to_numpy() + offset

    service = table.project.serve()
    job = {"sparse": [{"columns": ["id"], "ops": [{"op": "call", "name": "shifted"}]}]}
    with pytest.raises(headrace.InvalidError, match="no operator is named 'shfted'"):
        workers_on_ray(table.config, service.url, operators=["shfted"])
    with workers_on_ray(table.config, service.url, min_workers=0, operators=["shifted"]):
        batch = next(headrace.Loader(service.url, job, timeout=PATIENCE))
        assert batch.values.tolist() == [id + offset for id in table.stream()]


def test_the_example_learns_every_row_once_although_a_node_is_lost(cluster, table):
    second = cluster.add_node(num_cpus=2, node_ip_address=LOOPBACK)
    project, master = table.project, table.project.start("master")
    hashed = [{"columns": ["id", "items"], "ops": [{"op": "hash", "buckets": 100}]}]
    # The run cannot end before its last rows come, which is after the node has gone.
    job = project.write("job.toml", {**JOB, "sparse": hashed, "follow": True, "end": 1000})
    command = [sys.executable, EXAMPLES / "train_ray.py", table.config, master.url, job]
    options = ["--storage=runs", "--min-workers=2", "--max-workers=2", "--save-every=20"]
    example = Process("example", [*command, *options], project.folder / "log", cwd=project.folder)

    def is_past_a_checkpoint():
        example.check_running()
        return any(job["position"] == 800 for job in master.status()["jobs"])

    example.spawn()
    try:
        wait_for(is_past_a_checkpoint, "five steps beyond the checkpoint", PATIENCE)
        assert any("RayTrainWorker" in "".join(p.cmdline()) for p in processes_under(second))
        cluster.remove_node(second, allow_graceful=False)
        table.add(200)
        assert example.wait(PATIENCE) == 0
    finally:
        example.kill()
        print(example.log_tail(100))
    assert "trained on 1,000 rows" in example.output()
