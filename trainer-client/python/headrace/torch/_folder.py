"""A folder of checkpoints. Each appears and disappears whole, by a rename.

00000042/              torch.distributed.checkpoint's files, and headrace.json
rolled-back/00000043/  set aside by roll_back
.unfinished-…/         being written or deleted
"""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from headrace.errors import HeadraceError, InvalidError

_FORMAT = 1
_MANIFEST = "headrace.json"
_ROLLED_BACK = "rolled-back"
_UNFINISHED = ".unfinished-"
_NUMBER = re.compile(r"[0-9]{8,}")


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A model, its optimiser and its cursor, as saved together."""

    path: Path
    number: int
    """Counts the folder's checkpoints from 1. None is used twice, even after a roll-back."""
    steps: int
    """The batches that the model has been trained on."""
    position: int | None
    """The last row that it was trained on."""
    mark: str
    """The name of its rows, for `headrace lineage` and `Loader.replay`."""
    time: datetime


def list_checkpoints(folder: str | os.PathLike[str]) -> list[Checkpoint]:
    """The folder's complete checkpoints, oldest first. A trainer may be saving meanwhile."""
    found = (_read(Path(folder) / _name(number)) for number in _numbers(Path(folder)))
    return [checkpoint for checkpoint in found if checkpoint]


def roll_back(folder: str | os.PathLike[str], number: int) -> Checkpoint:
    """Makes that checkpoint the latest, by moving later ones to `rolled-back/`.

    Stop the trainer first. One that is still running fails at its next save.
    """
    folder = Path(folder)
    target = find(folder, number)
    (folder / _ROLLED_BACK).mkdir(exist_ok=True)
    for later in _numbers(folder):
        if later > number:
            (folder / _name(later)).rename(folder / _ROLLED_BACK / _name(later))
    _sync(folder / _ROLLED_BACK)
    _sync(folder)
    return target


def find(folder: Path, number: int) -> Checkpoint:
    numbers = _numbers(folder)
    if number in numbers and (checkpoint := _read(folder / _name(number))):
        return checkpoint
    raise InvalidError(f"{folder} has no checkpoint {number!r}; it has {numbers or 'none'}")


def latest(folder: Path) -> Checkpoint | None:
    numbers = _numbers(folder)
    return find(folder, numbers[-1]) if numbers else None


def begin(folder: Path, after: Checkpoint | None) -> Path:
    """Makes the place to write the checkpoint that follows `after`."""
    _check_latest(folder, after)
    for unfinished in folder.glob(f"{_UNFINISHED}*"):
        shutil.rmtree(unfinished, ignore_errors=True)
    draft = _unfinished(folder)
    draft.mkdir(parents=True)
    return draft


def publish(
    draft: Path, after: Checkpoint | None, steps: int, position: int | None, mark: str
) -> Checkpoint:
    """Turns a draft whose files are synced into the latest checkpoint."""
    folder = draft.parent
    manifest = {
        "format": _FORMAT,
        "steps": steps,
        "position": position,
        "mark": mark,
        "time": datetime.now(timezone.utc).isoformat(),
    }
    (draft / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    _sync(draft / _MANIFEST)
    _sync(draft)
    _check_latest(folder, after)
    number = max([0, *_numbers(folder), *_numbers(folder / _ROLLED_BACK)]) + 1
    draft.rename(folder / _name(number))
    _sync(folder)
    return find(folder, number)


def surplus(checkpoints: list[Checkpoint], keep_last: int, keep_hourly: int) -> list[Checkpoint]:
    """All but the newest few, and the last of each of the newest hours that have one."""
    last_of_hour = {checkpoint.time.timestamp() // 3600: checkpoint for checkpoint in checkpoints}
    kept = checkpoints[::-1][:keep_last] + list(last_of_hour.values())[::-1][:keep_hourly]
    return [checkpoint for checkpoint in checkpoints if checkpoint not in kept]


def delete(checkpoints: Iterable[Checkpoint]) -> None:
    for checkpoint in checkpoints:
        doomed = checkpoint.path.rename(_unfinished(checkpoint.path.parent))
        shutil.rmtree(doomed, ignore_errors=True)


def _check_latest(folder: Path, expected: Checkpoint | None) -> None:
    if latest(folder) != expected:
        raise HeadraceError(
            f"the latest checkpoint in {folder} is not the one that this trainer last saved or "
            "restored: it was rolled back, or another trainer writes there. Start again from "
            "restore(), and give each trainer a folder of its own"
        )


def _read(path: Path) -> Checkpoint | None:
    try:
        manifest = json.loads((path / _MANIFEST).read_text())
        version = manifest["format"]
        if version <= _FORMAT:
            return Checkpoint(
                path=Path(os.path.abspath(path)),
                number=int(path.name),
                steps=int(manifest["steps"]),
                position=manifest["position"],
                mark=manifest["mark"],
                time=datetime.fromisoformat(manifest["time"]),
            )
    except (OSError, ValueError, KeyError, TypeError) as error:
        if not path.exists():
            return None  # deleted since it was listed
        raise HeadraceError(
            f"the checkpoint {path} is damaged ({error!r}); move it away to do without it"
        ) from error
    raise InvalidError(
        f"the checkpoint {path} has format {version}, but this Headrace reads up to {_FORMAT}; "
        "upgrade it"
    )


def _numbers(folder: Path) -> list[int]:
    names = os.listdir(folder) if folder.exists() else []
    return sorted(int(name) for name in names if _NUMBER.fullmatch(name))


def _name(number: int) -> str:
    return f"{number:08}"


def _unfinished(folder: Path) -> Path:
    return folder / f"{_UNFINISHED}{uuid.uuid4().hex}"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
