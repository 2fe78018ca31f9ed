"""Fixtures that give tests real Headrace processes, a real Kafka broker and real data."""

import os
import uuid
from contextlib import ExitStack

import pytest

from testbed.checkout import ROOT
from testbed.kafka import ADDRESS_VARIABLE, running_broker
from testbed.minio import running_minio
from testbed.project import Project


@pytest.fixture
def make_project(tmp_path):
    """`make_project(config)`: an initialised Project, from TOML text or a dict of sections.

    Its roles are killed when the test ends, and their logs are shown if it failed.
    """
    projects = []

    def make(config=None, *, init=True):
        project = stack.enter_context(Project(tmp_path / f"project-{len(projects)}", config))
        projects.append(project)
        if init:
            project.run("init")
        return project

    with ExitStack() as stack:
        yield make

    for role in (role for project in projects for role in project.roles):
        print(f"--- {role.log}\n{role.log_tail()}")
        assert "panicked at" not in role.output(), f"{role.name} panicked"


@pytest.fixture(scope="session")
def device():
    """Where the `test_device_*` tests run. `python -m testbed.gpu` names a GPU."""
    name = os.environ.get("HEADRACE_TEST_DEVICE", "cpu")
    if ":" in name:
        import torch

        torch.cuda.set_device(name)
    return name


@pytest.fixture(scope="session")
def kafka():
    """The address of the broker that tests share. Leave it running: use `own_broker` for faults."""
    if address := os.environ.get(ADDRESS_VARIABLE):
        yield address
    else:
        with running_broker() as broker:
            yield broker.address


@pytest.fixture
def kafka_section(kafka):
    """A config's `[kafka]` section, with a topic that no other test uses."""
    return {"brokers": kafka, "topic": f"test-{uuid.uuid4().hex}"}


@pytest.fixture
def own_broker():
    """A broker that the test may pause, kill and start again. It costs several seconds."""
    with running_broker() as broker:
        yield broker


@pytest.fixture(scope="session")
def minio():
    with running_minio() as server:
        yield server


@pytest.fixture(scope="session")
def shared_data():
    """The folder of other people's data sets, which are not part of this repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        absent = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        absent(f"the real data sets are not at {folder}")
    return folder
