"""Disks that can fill up and lose power: each a tmpfs, mounted where only this run sees it."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

from testbed.chaos.power import SyncedFolder

INSIDE_VARIABLE = "HEADRACE_CHAOS_MOUNTS"
# Only what is in use takes memory.
SIZE_BYTES = 4 << 30
FILLER_BYTES = 1 << 20


def restart_with_own_mounts() -> None:
    """Runs this command again in namespaces in which it may mount, unless it is in them already."""
    if os.environ.get(INSIDE_VARIABLE) != str(os.getpid()):
        environment = {**os.environ, INSIDE_VARIABLE: str(os.getpid())}
        unshare = ["unshare", "--map-root-user", "--mount"]
        os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], environment)


def mount_memory(folder: Path) -> None:
    if os.environ.get(INSIDE_VARIABLE) != str(os.getpid()):
        raise RuntimeError("call restart_with_own_mounts first, or the mount would outlive the run")
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={SIZE_BYTES}", "none", folder], check=True)


def unmount_all(folder: Path) -> None:
    subprocess.run(["umount", "--lazy", *folder.iterdir()], check=True)


class Disk(SyncedFolder):
    """Holds one thing, at `path`."""

    def __init__(self, folder: Path, name: str) -> None:
        mount_memory(folder / name)
        mount_memory(folder / f"{name}.synced")
        super().__init__(folder / name)
        self.name = name
        self.path = self.files / name
        self.was_filled = False
        # Files in which a bit was flipped, and whether each is still damaged.
        self.flipped: dict[Path, bool] = {}
        self._filler = self.root / "filler"

    @property
    def is_full(self) -> bool:
        return self._filler.exists()

    def fill(self) -> None:
        """Shrinks the disk to little more than it holds, and fills the rest."""
        self.was_filled = True
        room = FILLER_BYTES
        # The kernel refuses if the files have outgrown the new size meanwhile.
        while not self._resize(shutil.disk_usage(self.root).used + room, check=room > SIZE_BYTES):
            room *= 2
        with self._filler.open("wb", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def make_room(self) -> None:
        self._resize(SIZE_BYTES, check=True)
        self._filler.unlink()

    def _resize(self, size: int, check: bool) -> bool:
        # The options that `mount` would repeat name a user that this namespace does not have.
        command = ["mount", "--options-mode=ignore", "-o", f"remount,size={size}", str(self.root)]
        return subprocess.run(command, check=check, capture_output=not check).returncode == 0
