"""What a checkpoint holds, and where in its files. This list is encrypted as they are."""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

MODEL = "model."
"""Begins the names of what a server needs. The rest is for the trainer, and in files of its own."""


class Spec(NamedTuple):
    """A whole tensor, however it is sharded."""

    dtype: str
    shape: tuple[int, ...]


class Piece(NamedTuple):
    """A block of a tensor in row-major order, or scattered rows of such a block."""

    tensor: str
    offsets: tuple[int, ...]
    """Where the block begins in the tensor."""
    shape: tuple[int, ...]
    start: int
    """Where its bytes begin in the file."""
    rows: tuple[str, int] | None = None
    """For scattered rows: the type and start of their numbers, which count from `offsets[0]`."""


class File(NamedTuple):
    name: str
    size: int
    checksum: str
    pieces: tuple[Piece, ...] = ()

    @property
    def is_of_base(self) -> bool:
        """Whether a reader that has the parent can do without it."""
        return self.name.startswith("base-")


class Recipe(NamedTuple):
    """The job, schema and fitted artifact. A link refers to the copy in its chain's base."""

    digest: str
    number: int
    id: str
    file: File


@dataclass(frozen=True, kw_only=True)
class Contents:
    cursor: dict[str, Any]
    job: str
    """The job's name."""
    recipe: Recipe | None
    values: dict[str, Any]
    """The state that is not a tensor, as JSON that may refer to tensors."""
    tensors: dict[str, Spec]
    files: list[File]
    """In the order in which to apply them."""

    def encode(self) -> bytes:
        return json.dumps(vars(self), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, text: bytes) -> "Contents":
        stored = json.loads(text)
        recipe = stored["recipe"]
        if recipe is not None:
            recipe = Recipe(recipe[0], int(recipe[1]), _plain(recipe[2]), _file(*recipe[3]))
        specs = stored["tensors"].items()
        return cls(
            cursor=stored["cursor"],
            job=stored["job"],
            recipe=recipe,
            values=stored["values"],
            tensors={name: Spec(dtype, tuple(shape)) for name, (dtype, shape) in specs},
            files=[_file(*file) for file in stored["files"]],
        )


def _file(name: str, size: int, checksum: str, pieces: list[Any]) -> File:
    parsed = (
        Piece(tensor, tuple(offsets), tuple(shape), start, rows and tuple(rows))
        for tensor, offsets, shape, start, rows in pieces
    )
    return File(_plain(name), size, checksum, tuple(parsed))


def _plain(name: str) -> str:
    """A name from the store must not lead out of the checkpoint's folder."""
    if not re.fullmatch("[a-z0-9-]+", name):
        raise ValueError(f"{name!r} is not a file's name")
    return name
