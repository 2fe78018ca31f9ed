"""A checkpoint's manifest: all that listing, pruning and rolling back need. It is never encrypted."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, InvalidError

FORMAT = 2
PICKLED_FORMAT = 1
"""Whole checkpoints in `torch.distributed.checkpoint`'s files, which are still read."""

# Putting a scattered row in its place, and opening a link, take about as long as restoring this
# many bytes of a base. `make bench` checks the outcome.
_ROW_COST = 110
_LINK_COST = 4 << 20
# The chain goes on growing while a base is written, so one is begun a little early.
_EARLY = 0.75
# A small model is quick to restore either way, so that cost alone never ends a shorter chain.
_SHORT_CHAIN = 100


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A model, its optimiser and its cursor, as saved together."""

    # Not `Path | str`, so that code which uses it as a `Path` passes a type checker.
    path: Path | Any
    """The folder of its files; on S3, their address as a `str`."""
    number: int
    """Counts the folder's checkpoints from 1. None is used twice, even after a roll-back."""
    steps: int
    """The batches that the model has been trained on."""
    position: int | None
    """The last row that it was trained on."""
    mark: str
    """The name of its rows, for `headrace lineage` and `Loader.replay`. Of the incremental
    checkpoints that `step` makes, only one a minute has it stored, and any that is restored.
    """
    time: datetime


@dataclass(frozen=True, kw_only=True)
class Manifest:
    checkpoint: Checkpoint
    format: int = FORMAT
    id: str = ""
    """Random, so that no other run's checkpoint of the same number passes for this one."""
    parent: int | None = None
    parent_id: str | None = None
    base: int
    """The number of its chain's base, which may be its own."""
    links: int = 0
    """How many checkpoints follow that base, up to this one."""
    base_bytes: int = 0
    chain_bytes: int = 0
    chain_rows: int = 0
    """The size of those links, and the scattered rows in them."""
    link_bytes: int = 0
    """What it takes to get here from the parent."""
    is_encrypted: bool = False
    contents_bytes: int = 0
    contents_checksum: str = ""

    @property
    def number(self) -> int:
        return self.checkpoint.number

    def needs_new_base(self) -> bool:
        """Whether the chain's links cost more to restore than its base."""
        opening = self.links * min(_LINK_COST, self.base_bytes / _SHORT_CHAIN)
        return self.chain_bytes + self.chain_rows * _ROW_COST + opening >= self.base_bytes * _EARLY

    def encode(self) -> bytes:
        stored = {name: getattr(self, name) for name in _OWN_FIELDS}
        stored |= {name: getattr(self.checkpoint, name) for name in _CHECKPOINT_FIELDS}
        stored["time"] = self.checkpoint.time.isoformat()
        return json.dumps({**stored, "checksum": _checksum(stored)}, indent=2).encode() + b"\n"


_OWN_FIELDS = [field.name for field in fields(Manifest) if field.name != "checkpoint"]
_CHECKPOINT_FIELDS = ["number", "steps", "position", "mark"]


def decode(text: bytes, number: int, where: str, path_of: Callable[[str], Path | str]) -> Manifest:
    """`where` names the checkpoint in errors, and `path_of` gives its path from its id."""
    try:
        stored = json.loads(text)
        version = stored["format"]
        if version <= FORMAT:
            own = {"format": version, "base": number}
            if version != PICKLED_FORMAT:
                _check(stored, number)
                own = {name: stored[name] for name in _OWN_FIELDS}
            checkpoint = Checkpoint(
                path=path_of(own.get("id", "")),
                number=number,
                steps=int(stored["steps"]),
                position=stored["position"],
                mark=stored["mark"],
                time=datetime.fromisoformat(stored["time"]),
            )
            return Manifest(checkpoint=checkpoint, **own)
    except (ValueError, KeyError, TypeError) as error:
        reason = str(error) if type(error) is ValueError else f"its manifest gives {error!r}"
        raise damaged(where, reason) from error
    raise InvalidError(
        f"the checkpoint {where} has format {version}, but this Headrace reads up to {FORMAT}; "
        "upgrade it"
    )


def damaged(where: str, reason: str) -> HeadraceError:
    return HeadraceError(
        f"the checkpoint {where} is damaged ({reason}); restore it from a backup, or roll back to "
        "an earlier one"
    )


def surplus(manifests: Sequence[Manifest], keep_last: int, keep_hourly: int) -> list[Manifest]:
    """All but the newest few, the last of each of the newest hours that have one, and their chains.

    `manifests` are oldest first. The result is newest first, so that a pruning which is cut short
    leaves no link without its parent.
    """
    last_of_hour = {hour_of(manifest): manifest for manifest in manifests}
    kept = [*manifests[::-1][:keep_last], *list(last_of_hour.values())[::-1][:keep_hourly]]
    needed_up_to: dict[int, int] = {}
    for manifest in kept:
        needed_up_to[manifest.base] = max(manifest.number, needed_up_to.get(manifest.base, 0))
    return [each for each in manifests[::-1] if each.number > needed_up_to.get(each.base, 0)]


def hour_of(manifest: Manifest) -> int:
    return int(manifest.checkpoint.time.timestamp() // 3600)


def _check(stored: dict[str, Any], number: int) -> None:
    if stored.pop("checksum") != _checksum(stored):
        raise ValueError("its manifest was altered")
    if stored["number"] != number:
        raise ValueError(f"it is a copy of checkpoint {stored['number']}")
    if not re.fullmatch("[0-9a-f]{32}", stored["id"]):
        raise ValueError("its id is not one")
    if stored["base"] > number or (stored["parent"] or 0) >= number:
        raise ValueError("it follows a later one")


def _checksum(stored: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()[:16]
