"""A run's checkpoints, in a folder or on S3. Whatever is read through here has been checked."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from headrace import _native
from headrace._checkpoints.bucket import Bucket
from headrace._checkpoints.contents import Contents, File, Recipe
from headrace._checkpoints.folder import Folder
from headrace._checkpoints.manifest import PICKLED_FORMAT, Checkpoint, Manifest, damaged, decode
from headrace._checkpoints.tasks import in_order
from headrace.errors import HeadraceError, InvalidError

T = TypeVar("T")
Location = str | os.PathLike[str]

CONTENTS = "contents"
# A reader starts again this often when the trainer prunes what it is reading.
_TRIES = 3


class Catalog:
    def __init__(self, folder: Location, key: Location | None = None) -> None:
        location = os.fspath(folder)
        self.store: Folder | Bucket
        if location.startswith("s3://"):
            self.store = Bucket(location)
        elif "://" in location or location.startswith("s3:/"):
            raise InvalidError(
                f"{location} is a URL that Headrace cannot use; give a folder, or "
                "s3://bucket/prefix as a str"
            )
        else:
            self.store = Folder(location)
        self.location = self.store.location
        self.name = self.location.rpartition("/")[2]
        self._key = None if key is None else _load_key(key)
        self.encrypts = key is not None

    def manifest(self, number: int) -> Manifest | None:
        text = self.store.read_manifest(number)
        if text is None:
            return None
        return decode(text, number, self.store.describe(number), partial(self.store.path, number))

    def manifests(self, numbers: Iterable[int]) -> list[Manifest]:
        """Leaves out any that has been deleted since it was listed."""
        return list(filter(None, in_order(self.manifest, numbers, self.store.at_once)))

    def find(self, number: int) -> Manifest:
        numbers = self.store.numbers()
        if number in numbers and (manifest := self.manifest(number)):
            return manifest
        have = numbers if len(numbers) <= 20 else f"{len(numbers)}, {numbers[0]} to {numbers[-1]}"
        raise InvalidError(f"{self.location} has no checkpoint {number!r}; it has {have or 'none'}")

    def latest(self, probably_since: int = 0) -> Manifest | None:
        """The hint spares S3 a listing of older ones."""
        for _ in range(_TRIES):
            numbers = self.store.numbers(probably_since)
            if not numbers and probably_since:
                numbers = self.store.numbers()
            if not numbers:
                return None
            if manifest := self.manifest(numbers[-1]):
                return manifest
        raise HeadraceError(f"{self.store.describe(numbers[-1])} is listed, but cannot be read")

    def with_latest(self, read: Callable[[Manifest], T], latest: Manifest | None = None) -> T:
        """Reads the latest checkpoint, or its successor if it is pruned or rolled back meanwhile."""
        latest = latest or self.latest()
        if latest is None:
            raise InvalidError(f"{self.location} has no checkpoint yet")
        for _ in range(_TRIES - 1):
            try:
                return read(latest)
            except HeadraceError as error:
                if isinstance(error, InvalidError | OSError):
                    raise
                newer = self.latest(latest.number)
                if newer is None:
                    raise FileNotFoundError(f"{self.location} has gone") from error
                if newer == latest:
                    raise
                latest = newer
        return read(latest)

    def chain(self, last: Manifest) -> list[Manifest]:
        """From its base up to `last`."""
        if last.base == last.number:
            return [last]
        earlier = self._between(last.base, last.number)
        chain = [last]
        while (link := chain[-1]).number != last.base:
            parent = earlier.get(link.parent or 0)
            if parent is None or parent.id != link.parent_id:
                fault = "is missing" if parent is None else "is not the one that it was saved after"
                raise HeadraceError(
                    f"checkpoint {link.number} needs {self.store.describe(link.parent or 0)}, which "
                    f"{fault}; restore that from a backup, or roll back to an earlier one"
                )
            chain.append(parent)
        return chain[::-1]

    def links_between(self, first: Manifest, last: Manifest) -> list[Manifest] | None:
        """What follows `first`, up to `last`. None unless those are all there, on one line."""
        if last.parent_id == first.id:
            return [last]
        earlier = self._between(first.number + 1, last.number)
        links = [last]
        while (link := links[-1]).parent_id != first.id:
            parent = earlier.get(link.parent or 0)
            if parent is None or parent.id != link.parent_id:
                return None
            links.append(parent)
        return links[::-1]

    def contents(self, manifest: Manifest) -> Contents:
        file = File(CONTENTS, manifest.contents_bytes, manifest.contents_checksum)
        text = self.read(manifest, file).tobytes()
        try:
            return Contents.decode(text)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise damaged(self.store.describe(manifest.number), f"{CONTENTS}: {error!r}") from error

    def recipe(self, manifest: Manifest) -> bytes:
        recipe = None if manifest.format == PICKLED_FORMAT else self.contents(manifest).recipe
        if recipe is None:
            raise self.lacks_recipe(manifest)
        return self.read_recipe(manifest, recipe)

    def lacks_recipe(self, manifest: Manifest) -> InvalidError:
        return InvalidError(
            f"{self.store.describe(manifest.number)} does not carry its job, because its trainer or "
            "workers were of an older release, or no worker answered; wait for a later checkpoint"
        )

    def read_recipe(self, manifest: Manifest, recipe: Recipe) -> bytes:
        return self._read(recipe.number, recipe.id, manifest.is_encrypted, recipe.file).tobytes()

    def read(self, manifest: Manifest, file: File) -> NDArray[np.uint8]:
        return self._read(manifest.number, manifest.id, manifest.is_encrypted, file)

    def write(self, id: str, name: str, data: bytes | NDArray[np.uint8]) -> File:
        """Adds a file to the unpublished checkpoint with this id."""
        stored = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data
        if self._key is not None:
            stored = self._key.seal(f"{id}/{name}", stored)
        self.store.write(id, name, stored)
        return File(name, len(stored), _native.checksum(stored))

    def _between(self, first: int, end: int) -> dict[int, Manifest]:
        numbers = [number for number in self.store.numbers(first) if number < end]
        return {manifest.number: manifest for manifest in self.manifests(numbers)}

    def _read(self, number: int, id: str, is_encrypted: bool, file: File) -> NDArray[np.uint8]:
        if is_encrypted and self._key is None:
            raise InvalidError(
                f"{self.store.describe(number)} is encrypted; pass key=, as its trainer did"
            )
        data = self.store.read(number, id, file.name)
        if data is None:
            fault = "is missing"
        elif len(data) != file.size:
            fault = f"has {len(data)} bytes, not {file.size}"
        elif _native.checksum(data) != file.checksum:
            fault = "was altered"
        elif self._key is None or not is_encrypted:
            return data
        else:
            try:
                return self._key.open(f"{id}/{file.name}", data)
            except HeadraceError as error:
                message = f"cannot decrypt {self.store.describe(number)}: {error}"
                raise type(error)(message) from error
        raise damaged(self.store.describe(number), f"its file {file.name} {fault}")


def list_checkpoints(folder: Location) -> list[Checkpoint]:
    """The folder's complete checkpoints, oldest first. A trainer may be saving meanwhile."""
    catalog = Catalog(folder)
    return [manifest.checkpoint for manifest in catalog.manifests(catalog.store.numbers())]


def roll_back(folder: Location, number: int) -> Checkpoint:
    """Makes that checkpoint the latest, by moving later ones to `rolled-back/`.

    Stop the trainer first. One that is still running fails at its next save.
    """
    catalog = Catalog(folder)
    target = catalog.find(number)
    catalog.chain(target)  # one that could not be restored is refused before anything moves
    # Newest first, so that the latest has its whole chain at every moment.
    catalog.store.set_aside(catalog.store.numbers(number + 1)[::-1])
    return target.checkpoint


def create_key(path: Location) -> None:
    """Writes a new key for encrypting checkpoints, to a file that only its owner can read."""
    _native.Key.create(os.fspath(path))


def _load_key(key: Location) -> "_native.Key":
    # The message does not repeat `key`, in case that is the secret itself.
    path = os.fspath(key) if isinstance(key, str | os.PathLike) else ""
    is_set = path.startswith("env:") and path.removeprefix("env:") in os.environ
    if not (is_set or os.path.isfile(path)):
        raise InvalidError(
            "key must be the path of a file that headrace.torch.create_key made, or env:NAME for a "
            "variable that holds its text; there is no such file or variable"
        )
    return _native.Key(path)
