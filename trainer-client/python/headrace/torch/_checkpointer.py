"""Saves a model, its optimiser and its cursor as one."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.distributed.checkpoint.stateful import Stateful
from torch.nn import Module
from torch.optim import Optimizer

from headrace.errors import HeadraceError, InvalidError
from headrace.loader import Loader
from headrace.torch import _files, _folder, _state
from headrace.torch._folder import Checkpoint
from headrace.torch._pace import Pace
from headrace.torch._team import Team

_log = logging.getLogger("headrace")


class Checkpointer:
    """Keeps a training run's checkpoints. Every rank makes the same calls at the same points.

    Args:
        folder: For this run alone, and shared by all ranks.
        loader: Is moved to the saved cursor by `restore`, and records lineage.
        model, optimizer: Plain, or under DDP, or sharded by TorchRec. There may be several
            optimisers.
        extra: More things with `state_dict` and `load_state_dict`, such as a scheduler, by name.
        name: The start of lineage marks' names. By default, the folder's name.
        overhead: The most that saving may cost, as a share of training time.
        min_interval: The fewest seconds between the saves that `step` makes.
        keep_last: How many of the newest checkpoints to keep.
        keep_hourly: For how many hours to keep each one's last checkpoint too, to roll back to.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        loader: Loader,
        model: Module,
        optimizer: Optimizer | Sequence[Optimizer],
        *,
        extra: Mapping[str, Stateful] | None = None,
        name: str | None = None,
        overhead: float = 0.03,
        min_interval: float = 60.0,
        keep_last: int = 3,
        keep_hourly: int = 24,
    ) -> None:
        if not 0 < overhead <= 1:
            raise InvalidError(f"overhead is a share above 0 and up to 1, not {overhead}")
        if not (min_interval >= 0 and keep_hourly >= 0 and keep_last >= 1):
            raise InvalidError(
                "min_interval and keep_hourly must be 0 or more, keep_last 1 or more"
            )
        if "://" in os.fspath(folder):
            raise InvalidError(f"checkpoints need a file system's folder, and {folder} is a URL")
        self._team = Team()
        if loader.world_size > 1 and self._team.group is None:
            raise InvalidError(
                f"the loader has {loader.world_size} ranks, which need torch.distributed to save "
                "together; call init_process_group first"
            )
        self._folder = Path(os.path.abspath(folder))
        if len(set(folders := self._team.gather(str(self._folder)))) > 1:
            raise InvalidError(f"all ranks must share one folder, not {sorted(set(folders))}")
        self._loader = loader
        self._model = _state.unwrap(model)
        optimizers = optimizer if isinstance(optimizer, Sequence) else [optimizer]
        self._optimizers = _state.name_optimizers(self._model, optimizers)
        self._extra = dict(extra or {})
        self._name = self._folder.name if name is None else name
        self._keep = (keep_last, keep_hourly)
        self._pace = Pace(overhead, min_interval, time.monotonic())
        self._latest: Checkpoint | None = None
        self._awaits_restore = self._team.on_first(self._open_folder)
        self._steps = 0
        self._first_cursor = loader.state_dict()
        self._cursor: Mapping[str, Any] | None = None

    @property
    def steps(self) -> int:
        """The batches that the model has been trained on, in this run and those before it."""
        return self._steps

    @property
    def interval(self) -> float:
        """The seconds of training that follow the last save, before `step` makes another."""
        return self._pace.interval

    def restore(self) -> Checkpoint | None:
        """Loads the latest checkpoint, if there is one, at any world size. Call it before reading."""
        checkpoint = self._team.on_first(lambda: _folder.latest(self._folder))
        if checkpoint is None:
            return None
        # The cursor goes first: its refusal of changed features says more than a shape's would.
        place = {"cursor": ""}
        _files.read_into(checkpoint.path, place, self._team.group)
        cursor = json.loads(place["cursor"])
        self._loader.load_state_dict(cursor)
        self._load(checkpoint.path)
        self._latest, self._steps, self._awaits_restore = checkpoint, checkpoint.steps, False
        self._first_cursor, self._cursor = self._loader.state_dict(), None
        # A crash may have come between the save and its mark.
        self._team.on_first(lambda: self._mark(checkpoint, cursor))
        return checkpoint

    def step(self, cursor: Mapping[str, Any]) -> Checkpoint | None:
        """Notes that the model has learnt the batch with this cursor, and saves if it is time."""
        self._check_restored()
        if not isinstance(cursor, Mapping) or "position" not in cursor:
            raise InvalidError("step takes `batch.cursor`, of the batch that was just trained on")
        self._cursor = cursor
        self._steps += 1
        return self.save() if self._team.first_says(self._pace.is_due(time.monotonic())) else None

    def save(self) -> Checkpoint | None:
        """Saves as of the last `step`. Returns None if there has been none since the last save."""
        self._check_restored()
        self._team.settle()
        if self._cursor is None and self._loader.state_dict() != self._first_cursor:
            raise InvalidError(
                "rows were read, but the checkpointer does not know which the model has learnt; "
                "call step(batch.cursor) after training on each batch"
            )
        if self._cursor is None or (self._latest and self._latest.steps == self._steps):
            return None
        began, cursor = time.monotonic(), dict(self._cursor)
        if any(other != cursor for other in self._team.gather(cursor)):
            raise InvalidError(
                "the ranks have different cursors; all must call step() for every batch of one job"
            )
        draft = self._team.on_first(lambda: _folder.begin(self._folder, self._latest))
        _files.write(draft, self._state_dict(json.dumps(cursor)), self._team.group)
        self._latest = self._team.on_first(lambda: self._publish(draft, cursor))
        self._pace.saved(began, time.monotonic())
        return self._latest

    def _open_folder(self) -> bool:
        """Fails now, not at the first save, if it cannot be made. Says whether it has checkpoints."""
        self._folder.mkdir(parents=True, exist_ok=True)
        return _folder.latest(self._folder) is not None

    def _check_restored(self) -> None:
        if self._awaits_restore:
            raise InvalidError(
                f"{self._folder} has checkpoints; call restore() to go on from them, or give a new "
                "model a new folder"
            )

    def _state_dict(self, cursor: str) -> dict[str, Any]:
        return {
            "model": self._model.state_dict(),
            "optimizers": {
                name: _state.optimizer_state(optimizer)
                for name, optimizer in self._optimizers.items()
            },
            "extra": {name: thing.state_dict() for name, thing in self._extra.items()},
            "cursor": cursor,
        }

    def _load(self, path: Path) -> None:
        metadata = _files.read_metadata(path)
        for name, optimizer in self._optimizers.items():
            _state.make_room(optimizer, metadata, ("optimizers", name))
        state = self._state_dict(cursor="")
        filled = self._team.gather(_files.read_into(path, state, self._team.group))
        _refuse_unused(path, set(metadata.state_dict_metadata).difference(*filled))
        self._model.load_state_dict(state["model"])
        for name, optimizer in self._optimizers.items():
            _state.load_optimizer_state(optimizer, state["optimizers"][name])
        for name, thing in self._extra.items():
            thing.load_state_dict(state["extra"][name])

    def _publish(self, draft: Path, cursor: dict[str, Any]) -> Checkpoint:
        _files.check_complete(draft)
        # After a roll-back the same count of steps can stand for other rows, and a name must not.
        digest = hashlib.sha256(json.dumps(cursor, sort_keys=True).encode()).hexdigest()
        mark = f"{self._name}-{self._steps}-{digest[:8]}"
        checkpoint = _folder.publish(draft, self._latest, self._steps, cursor["position"], mark)
        self._mark(checkpoint, cursor)
        _folder.delete(_folder.surplus(_folder.list_checkpoints(self._folder), *self._keep))
        return checkpoint

    def _mark(self, checkpoint: Checkpoint, cursor: dict[str, Any]) -> None:
        """Training can do without a mark, and the next one covers these rows too."""
        try:
            self._loader.mark(checkpoint.mark, cursor)
        except HeadraceError as error:
            _log.warning(
                "headrace: %s is saved, but has no lineage mark: %s", checkpoint.path, error
            )


def load_model(
    folder: str | os.PathLike[str], model: Module, number: int | None = None
) -> Checkpoint:
    """Loads the weights of the latest checkpoint, or of that number, in this process alone.

    The model need not be sharded as the trainer's was, or at all.
    """
    folder, model = Path(folder), _state.unwrap(model)
    checkpoint = _folder.latest(folder) if number is None else _folder.find(folder, number)
    if checkpoint is None:
        raise InvalidError(f"{folder} has no checkpoint yet")
    saved = _files.read_metadata(checkpoint.path).state_dict_metadata
    state = {"model": model.state_dict()}
    filled = _files.read_into(checkpoint.path, state, group=None)
    _refuse_unused(checkpoint.path, {name for name in saved if name.startswith("model.")} - filled)
    model.load_state_dict(state["model"])
    return checkpoint


def _refuse_unused(path: Path, unused: set[str]) -> None:
    if unused:
        raise HeadraceError(
            f"cannot load {path}: nothing here takes its {', '.join(sorted(unused)[:5])}; build the "
            "model, optimiser and extras as they were when it was saved"
        )
