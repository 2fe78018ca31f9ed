"""The chaos runs' power cut drops what was not synced, and keeps what was."""

import os
import random
import subprocess
import sys
import textwrap

import pytest

from testbed.chaos.power import SyncedFolder, recording

PRELUDE = """
import os

def write(path, data, mode="ab", sync=None):
    with open(path, mode, buffering=0) as file:
        file.write(data)
        if sync:
            sync(file.fileno())

def sync_folder(path="."):
    os.fsync(os.open(path, os.O_RDONLY))
"""


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk" / "files").mkdir(parents=True)
    (tmp_path / "disk" / "files" / "old").write_bytes(b"old")
    return SyncedFolder(tmp_path / "disk")


def run_on(disk, script):
    command = [sys.executable, "-S", "-c", PRELUDE + textwrap.dedent(script)]
    subprocess.run(command, cwd=disk.files, env=os.environ | recording([disk]), check=True)


def contents(disk):
    files = (path for path in disk.files.rglob("*") if path.is_file())
    return {str(path.relative_to(disk.files)): path.read_bytes() for path in files}


def test_a_file_keeps_its_synced_bytes_and_at_most_a_torn_part_of_the_rest(disk):
    synced, unsynced = b"s" * 50_000, b"u" * 1000
    endings = set()
    for seed in range(24):
        script = f"""
            write("log-{seed}", b"s" * 20_000, sync=os.fsync)
            sync_folder()
            write("log-{seed}", b"s" * 30_000, sync=os.fdatasync)
            write("log-{seed}", b"u" * 1000)
        """
        run_on(disk, script)
        assert contents(disk)[f"log-{seed}"] == synced + unsynced

        dropped = disk.cut_power(random.Random(seed))

        left = contents(disk)[f"log-{seed}"]
        assert left.startswith(synced)
        tail = left.removeprefix(synced)
        torn = tail.rstrip(b"\0")
        assert unsynced.startswith(torn)
        assert dropped["bytes"] == len(unsynced) - len(torn) > 0
        endings.add((bool(torn), tail != torn))
    assert len(endings) == 4, "with and without a torn part, with and without zeros"


SYNCED_DRAFT = 'write("draft", b"new", sync=os.fsync); '
NESTED = 'os.mkdir("d"); write("d/new", b"new", sync=os.fsync); sync_folder("d"); '
OLD = {"old": b"old"}


@pytest.mark.parametrize(
    ("script", "left"),
    [
        (SYNCED_DRAFT, OLD),
        (SYNCED_DRAFT + "sync_folder()", OLD | {"draft": b"new"}),
        (SYNCED_DRAFT + 'os.rename("draft", "old")', OLD),
        (SYNCED_DRAFT + 'os.rename("draft", "old"); sync_folder()', {"old": b"new"}),
        (SYNCED_DRAFT + 'os.link("draft", "new"); sync_folder(); os.unlink("draft")',
         OLD | {"draft": b"new", "new": b"new"}),
        ('os.unlink("old")', OLD),
        ('os.unlink("old"); sync_folder()', {}),
        ('write("old", b"O", "r+b")', OLD),
        ('write("old", b"O", "r+b", os.fdatasync); write("old", b"XX", "r+b")', {"old": b"Old"}),
        (NESTED, OLD),
        (NESTED + "sync_folder()", OLD | {"d/new": b"new"}),
        (NESTED + 'sync_folder(); os.rename("d", "e")', OLD | {"d/new": b"new"}),
    ],
)  # fmt: skip
def test_names_and_overwrites_last_only_once_synced(disk, script, left):
    run_on(disk, script)
    for _ in range(2):
        disk.cut_power(random.Random(0))
        assert contents(disk) == left
