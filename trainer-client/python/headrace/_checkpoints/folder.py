"""Checkpoints in a folder. Each appears and disappears whole, by a rename.

00000042/              headrace.json, which is the manifest, and the files
rolled-back/00000043/  set aside by roll_back
.unfinished-…/         being written or deleted
"""

import os
import shutil
import uuid
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from headrace._checkpoints.manifest import damaged

_MANIFEST = "headrace.json"
_ROLLED_BACK = "rolled-back"
_UNFINISHED = ".unfinished-"


class Folder:
    at_once = 1
    """More threads would only take cores from the trainer."""
    can_sweep_early = True
    """Whether another trainer's checkpoint is either published whole or swept, never both."""

    def __init__(self, path: str) -> None:
        self.location = os.path.abspath(path)
        self._path = Path(self.location)

    def prepare(self) -> None:
        self._path.mkdir(parents=True, exist_ok=True)

    def numbers(self, since: int = 0) -> list[int]:
        return sorted(number for number in _numbers(self._path) if number >= since)

    def numbers_set_aside(self) -> list[int]:
        return _numbers(self._path / _ROLLED_BACK)

    def describe(self, number: int) -> str:
        return str(self._home(number))

    def path(self, number: int, id: str) -> Path:
        return self._home(number)

    def read_manifest(self, number: int) -> bytes | None:
        try:
            return (self._home(number) / _MANIFEST).read_bytes()
        except FileNotFoundError:
            if self._home(number).exists() and not (self._home(number) / _MANIFEST).exists():
                raise damaged(self.describe(number), f"{_MANIFEST} is missing") from None
            return None

    def read(self, number: int, id: str, name: str) -> NDArray[np.uint8] | None:
        try:
            with open(self._home(number) / name, "rb") as file:
                data = np.empty(os.fstat(file.fileno()).st_size, np.uint8)
                return data[: file.readinto(data.data)]
        except FileNotFoundError:
            return None

    def begin(self, id: str) -> None:
        self._draft(id).mkdir(exist_ok=True)

    def write(self, id: str, name: str, data: NDArray[np.uint8]) -> None:
        _write(self._draft(id) / name, data.data)

    def written(self, id: str) -> list[str]:
        return os.listdir(self._draft(id))

    def publish(self, id: str, number: int, manifest: bytes) -> bool:
        """Turns a draft into a checkpoint, unless another has that number."""
        _write(self._draft(id) / _MANIFEST, manifest)
        _sync(self._draft(id))
        try:
            self._draft(id).rename(self._home(number))
        except OSError:
            if self._home(number).exists():
                return False
            raise
        _sync(self._path)
        return True

    def delete(self, number: int, id: str) -> None:
        self._delete(self._home(number))

    def set_aside(self, numbers: list[int]) -> None:
        (self._path / _ROLLED_BACK).mkdir(exist_ok=True)
        for home in map(self._home, numbers):
            home.rename(self._path / _ROLLED_BACK / home.name)
        _sync(self._path / _ROLLED_BACK)
        _sync(self._path)

    def sweep(self) -> None:
        """Deletes what a trainer that crashed has left."""
        for unfinished in list(self._path.glob(f"{_UNFINISHED}*")):
            self._delete(unfinished)

    def _delete(self, folder: Path) -> None:
        try:
            doomed = folder.rename(self._draft(uuid.uuid4().hex))
        except FileNotFoundError:
            return
        shutil.rmtree(doomed, ignore_errors=True)

    def _home(self, number: int) -> Path:
        return self._path / f"{number:08}"

    def _draft(self, id: str) -> Path:
        return self._path / f"{_UNFINISHED}{id}"


def _numbers(folder: Path) -> list[int]:
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    return [int(name) for name in names if len(name) >= 8 and name.isascii() and name.isdigit()]


def _write(path: Path, data: bytes | memoryview) -> None:
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
