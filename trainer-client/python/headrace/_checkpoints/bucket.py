"""Checkpoints on S3, with `Folder`'s methods. S3 cannot rename, so each exists once its manifest does.

manifests/00000000000000000042.json
data/ID/                                         the files of the checkpoint with that id
rolled-back/manifests/00000000000000000043.json  set aside by roll_back; its files stay in data/
"""

import json
import re

import numpy as np
from numpy.typing import NDArray

from headrace import _native
from headrace._checkpoints.tasks import in_order

_MANIFESTS = "manifests"
_SET_ASIDE = "rolled-back/manifests"
_NUMBERED = re.compile(r"(?:rolled-back/)?manifests/([0-9]{20})\.json")
_OF_FILES = re.compile("data/([0-9a-f]{32})")


class Bucket:
    at_once = 4
    can_sweep_early = False
    """Until a trainer has published, files without a manifest may be another's next checkpoint."""

    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        self._objects = _native.Bucket(url)

    def prepare(self) -> None:
        """A prefix needs no making."""

    def numbers(self, since: int = 0) -> list[int]:
        return self._numbers(_MANIFESTS, since)

    def numbers_set_aside(self) -> list[int]:
        return self._numbers(_SET_ASIDE, 0)

    def describe(self, number: int) -> str:
        return f"{self.location}/{_manifest(number)}"

    def path(self, number: int, id: str) -> str:
        return f"{self.location}/data/{id}"

    def read_manifest(self, number: int) -> bytes | None:
        data = self._objects.get(_manifest(number))
        return None if data is None else data.tobytes()

    def read(self, number: int, id: str, name: str) -> NDArray[np.uint8] | None:
        return self._objects.get(f"data/{id}/{name}")

    def begin(self, id: str) -> None:
        """A prefix needs no making."""

    def write(self, id: str, name: str, data: NDArray[np.uint8]) -> None:
        self._objects.put(f"data/{id}/{name}", data)

    def written(self, id: str) -> list[str]:
        paths = self._objects.list_after(f"data/{id}", f"data/{id}")
        return [path.rpartition("/")[2] for path in paths]

    def publish(self, id: str, number: int, manifest: bytes) -> bool:
        return self._objects.create(_manifest(number), np.frombuffer(manifest, np.uint8))

    def delete(self, number: int, id: str) -> None:
        self._objects.delete(_manifest(number))
        self._delete_files(id)

    def set_aside(self, numbers: list[int]) -> None:
        for number in numbers:
            if (manifest := self._objects.get(_manifest(number))) is not None:
                self._objects.put(_manifest(number, _SET_ASIDE), manifest)
                self._objects.delete(_manifest(number))

    def sweep(self) -> None:
        """Deletes the files that no manifest names. If one cannot be read, it deletes nothing."""
        found = map(_OF_FILES.fullmatch, self._objects.list_folders("data"))
        ids = {match[1] for match in found if match}
        paths = [_manifest(number) for number in self.numbers()]
        paths += [_manifest(number, _SET_ASIDE) for number in self.numbers_set_aside()]
        if len(ids) <= len(paths):
            return
        for manifest in in_order(self._objects.get, paths, self.at_once):
            try:
                ids.discard(json.loads(b"" if manifest is None else manifest.tobytes())["id"])
            except (ValueError, KeyError, TypeError):
                return
        for id in ids:
            self._delete_files(id)

    def _numbers(self, folder: str, since: int) -> list[int]:
        paths = self._objects.list_after(folder, f"{folder}/{since:020}")
        return sorted(int(match[1]) for match in map(_NUMBERED.fullmatch, paths) if match)

    def _delete_files(self, id: str) -> None:
        paths = [f"data/{id}/{name}" for name in self.written(id)]
        list(in_order(self._objects.delete, paths, self.at_once))


def _manifest(number: int, folder: str = _MANIFESTS) -> str:
    return f"{folder}/{number:020}.json"
