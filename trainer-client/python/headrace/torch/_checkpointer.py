"""Saves a model, its optimiser and its cursor as one."""

import logging
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch.distributed.checkpoint.stateful import Stateful
from torch.nn import Module
from torch.optim import Optimizer

from headrace._checkpoints.catalog import Catalog, Location
from headrace._checkpoints.contents import MODEL, Recipe
from headrace._checkpoints.manifest import PICKLED_FORMAT, Checkpoint, Manifest
from headrace.errors import InvalidError
from headrace.loader import Loader
from headrace.torch._chores import Chores
from headrace.torch._embeddings import find_tables
from headrace.torch._loading import Loading
from headrace.torch._meaning import Meaning
from headrace.torch._optimizers import name_optimizers
from headrace.torch._pace import Pace
from headrace.torch._pickled import Pickled
from headrace.torch._report import RestoreReport, merged
from headrace.torch._saved import Chain
from headrace.torch._saver import Saver
from headrace.torch._state import State, unwrap
from headrace.torch._team import Team
from headrace.torch._tracker import Tracker
from headrace.torch._writer import Writer

_log = logging.getLogger("headrace")


class Checkpointer:
    """Keeps a training run's checkpoints. Every rank makes the same calls at the same points.

    Args:
        folder: A folder or `s3://bucket/prefix`, for this run alone, and shared by all ranks.
        loader: Is moved to the saved cursor by `restore`, and records lineage.
        model, optimizer: Plain, or under DDP, or sharded by TorchRec. There may be several
            optimisers.
        extra: More things with `state_dict` and `load_state_dict`, such as a scheduler, by name.
        name: The start of lineage marks' names. By default, the folder's name.
        incremental: Save only the rows of embedding tables that have changed, and let `step` write
            them in the background.
        key: Encrypt under the key in this file, or with `env:NAME` in that variable.
        overhead: The most that saving may cost, as a share of training time.
        min_interval: The fewest seconds between the saves that `step` makes.
        keep_last: How many of the newest checkpoints to keep.
        keep_hourly: For how many hours to keep each one's last checkpoint too, to roll back to.
    """

    report: RestoreReport | None
    """What the last `restore` kept, added, dropped, grew and started afresh."""

    def __init__(
        self,
        folder: Location,
        loader: Loader,
        model: Module,
        optimizer: Optimizer | Sequence[Optimizer],
        *,
        extra: Mapping[str, Stateful] | None = None,
        name: str | None = None,
        incremental: bool = False,
        key: Location | None = None,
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
        self._catalog = catalog = Catalog(folder, key)
        self._team = Team()
        if loader.world_size > 1 and self._team.group is None:
            raise InvalidError(
                f"the loader has {loader.world_size} ranks, which need torch.distributed to save "
                "together; call init_process_group first"
            )
        if len(set(folders := self._team.gather(catalog.location))) > 1:
            raise InvalidError(f"all ranks must share one folder, not {sorted(set(folders))}")
        if len(set(self._team.gather((bool(incremental), catalog.encrypts)))) > 1:
            raise InvalidError("all ranks must be given `incremental` and `key` alike")
        self._loader, self._is_incremental = loader, incremental
        self._awaits_restore = self._team.on_first(self._open_folder)
        model = unwrap(model)
        optimizers = name_optimizers(
            model, optimizer if isinstance(optimizer, Sequence) else [optimizer]
        )
        self._state = partial(State, model, optimizers, dict(extra or {}))
        self._chores = Chores(catalog, loader, keep_last, keep_hourly)
        self._writer = Writer(catalog, loader, self._chores)
        tracker = Tracker(model, optimizers.values()) if incremental else None
        name = catalog.name if name is None else name
        self._saver = Saver(catalog, self._team, self._writer, self._state, tracker, name)
        self._pace = Pace(overhead, min_interval, time.monotonic())
        self._steps = 0
        self._first_cursor = self._job_cursor = loader.state_dict()
        self._cursor: Mapping[str, Any] | None = None
        self.report = None

    @property
    def steps(self) -> int:
        """The batches that the model has been trained on, in this run and those before it."""
        return self._steps

    @property
    def interval(self) -> float:
        """The seconds of training that follow the last save, before `step` makes another."""
        return self._pace.interval

    def restore(
        self, *, strict: bool = True, tables: Mapping[str, str | None] | None = None
    ) -> Checkpoint | None:
        """Loads the latest checkpoint, if there is one, at any world size. Call it before reading.

        Args:
            strict: If false, go on although features or tables were added, dropped or grown.
                Whatever fits is kept, and `report` says what did not.
            tables: Without `strict`, for embedding tables whose names do not tell: by its key in
                the model's `state_dict`, the job's table that each serves, or None.
        """
        if strict and tables:
            raise InvalidError("tables is for restore(strict=False)")
        self._saver.stop()
        self._chores.forget()
        chain = self._team.on_first(self._latest_chain)
        if not chain:
            return None
        # Should this fail half-way, the model is neither the old one nor the saved one.
        self._awaits_restore = True
        cursor, recipe, is_exact = self._load(chain, None if strict else tables or {})
        checkpoint = chain[-1].checkpoint
        self._saver.go_on_from(chain[-1], recipe, is_exact)
        self._steps, self._awaits_restore = checkpoint.steps, False
        self._first_cursor, self._cursor = self._loader.state_dict(), None
        # `step` may have left it without a mark, or a crash may have.
        self._team.on_first(lambda: self._chores.mark(checkpoint, cursor))
        return checkpoint

    def step(self, cursor: Mapping[str, Any]) -> Checkpoint | None:
        """Notes that the model has learnt the batch with this cursor, and saves if it is time.

        An incremental checkpoint is still being written when it is returned. If that fails, the
        next `save`, or the next `step` that would save, raises.
        """
        self._check_restored()
        if not isinstance(cursor, Mapping) or "position" not in cursor:
            raise InvalidError("step takes `batch.cursor`, of the batch that was just trained on")
        if self._cursor is None and self._team.is_first:
            self._writer.recipe(dict(cursor))  # now, while a worker is surely there to ask
        self._cursor = cursor
        self._steps += 1
        began = time.monotonic()
        if not self._team.first_says(self._pace.is_due(began) and not self._saver.is_writing()):
            return None
        if not self._is_incremental:
            return self.save()
        self._saver.settle()
        # A chain's first snapshot copies the whole model, and says nothing of what links cost.
        is_link = self._saver.has_parent
        checkpoint = self._saver.begin(self._steps, dict(cursor))
        ended = time.monotonic()
        self._pace.saved(began if is_link else ended, ended)
        return checkpoint

    def save(self) -> Checkpoint | None:
        """Saves as of the last `step`, and returns once that is durable and marked.

        Returns None if there has been no step since the last save.
        """
        self._check_restored()
        self._team.settle()
        if self._cursor is None and self._loader.state_dict() != self._first_cursor:
            raise InvalidError(
                "rows were read, but the checkpointer does not know which the model has learnt; "
                "call step(batch.cursor) after training on each batch"
            )
        self._saver.settle()
        began, latest, checkpoint = time.monotonic(), self._writer.latest, None
        if self._cursor is not None and not (latest and latest.checkpoint.steps == self._steps):
            checkpoint = self._saver.save(self._steps, dict(self._cursor))
        self._team.on_first(self._chores.finish)
        if checkpoint is not None:
            ended = time.monotonic()
            self._pace.saved(ended if self._is_incremental else began, ended)
        return checkpoint

    def _open_folder(self) -> bool:
        """Fails now, not at the first save, if it cannot be made. Says whether it has checkpoints."""
        self._catalog.store.prepare()
        return self._catalog.latest() is not None

    def _check_restored(self) -> None:
        if self._awaits_restore:
            raise InvalidError(
                f"{self._catalog.location} has checkpoints; call restore() to go on from them, or "
                "give a new model a new folder"
            )

    def _latest_chain(self) -> list[Manifest]:
        latest = self._catalog.latest()
        return [] if latest is None else self._catalog.chain(latest)

    def _load(
        self, chain: list[Manifest], tables: Mapping[str, str | None] | None
    ) -> tuple[dict[str, Any], Recipe | None, bool]:
        """Strictly, if `tables` is None. Gives the checkpoint's cursor and recipe, and whether the
        state is now exactly what it holds.
        """
        live = self._state()
        saved: Chain | Pickled
        loading: Loading
        recipe: Recipe | None = None

        def match() -> set[str]:
            nonlocal saved, loading, recipe
            saved = _open(self._catalog, chain, live)
            recipe = saved.last.recipe if isinstance(saved, Chain) else None
            # The cursor goes first: its refusal of changed features says more than a shape's would.
            self._loader.load_state_dict(saved.cursor, allow_feature_changes=tables is not None)
            origins = None
            if tables is not None:
                meaning = self._meaning(chain[-1], recipe, saved.cursor)
                found = find_tables(live.model)
                origins = meaning.origins(found, tables, saved.tensors, live.specs())
            unsaved = saved.unsaved if isinstance(saved, Pickled) else ()
            loading = Loading(saved, live, origins, unsaved=unsaved)
            return loading.used

        def copy() -> None:
            loading.account_for_rest(used)
            loading.copy(saved.blocks(loading.targets))

        def finish() -> tuple[RestoreReport, bool]:
            loading.finish()
            return loading.report, loading.is_converted

        used = set[str]().union(*self._team.on_each(match))
        self._team.on_each(copy)
        reports, converted = zip(*self._team.on_each(finish), strict=True)
        self.report = merged(reports)
        if self._team.is_first and not self.report.is_exact:
            _log.warning("headrace: restored %s with changes:\n%s", saved.where, self.report)
        is_exact = self.report.is_exact and not any(converted) and isinstance(saved, Chain)
        return saved.cursor, recipe, is_exact

    def _meaning(self, last: Manifest, recipe: Recipe | None, cursor: dict[str, Any]) -> Meaning:
        if recipe is None:
            return Meaning.from_cursors(cursor, self._job_cursor, self._loader)
        old = self._catalog.read_recipe(last, recipe)
        return Meaning.from_recipes(old, self._loader.recipe(), self._loader)


def load_model(
    folder: Location, model: Module, number: int | None = None, *, key: Location | None = None
) -> Checkpoint:
    """Loads the weights of the latest checkpoint, or of that number, in this process alone.

    The model need not be sharded as the trainer's was, or at all.
    """
    catalog = Catalog(folder, key)

    def load(manifest: Manifest) -> Checkpoint:
        live = State(unwrap(model), {}, {})
        saved = _open(catalog, catalog.chain(manifest), live)
        loading = Loading(saved, live, remedy="build the model as it was when it was saved")
        loading.account_for_rest(loading.used, MODEL)
        loading.copy(saved.blocks(loading.targets))
        loading.finish()
        return manifest.checkpoint

    return catalog.with_latest(load) if number is None else load(catalog.find(number))


def _open(catalog: Catalog, chain: list[Manifest], live: State) -> Chain | Pickled:
    if chain[-1].format == PICKLED_FORMAT:
        return Pickled(Path(chain[-1].checkpoint.path), live)
    return Chain(catalog, chain)
