"""Keeps a live model at its trainer's latest checkpoint."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch.nn import Module

from headrace import _native
from headrace._checkpoints.catalog import Catalog, Location
from headrace._checkpoints.contents import MODEL, Contents
from headrace._checkpoints.manifest import PICKLED_FORMAT, Checkpoint, Manifest
from headrace.errors import HeadraceError, InvalidError
from headrace.torch import _values
from headrace.torch._gate import Gate
from headrace.torch._hook import Hook
from headrace.torch._loading import Loading
from headrace.torch._saved import Chain, Targets
from headrace.torch._shards import Block
from headrace.torch._state import State, unwrap
from headrace.transform import Transform

_log = logging.getLogger("headrace")

# A follower that is this many links behind the latest base starts again from that base.
_MOST_LINKS_BEHIND = 100
_REMEDY = (
    "the old weights are still served. If the trainer's model has changed, build one like it from "
    "Transform.from_checkpoint, and give that a new Follower"
)


class _Served(NamedTuple):
    manifest: Manifest
    recipe_digest: str | None
    transform: Transform | None


class _Update(NamedTuple):
    """All that it takes to serve another checkpoint, read and checked."""

    served: _Served
    contents: Contents
    loading: Loading
    blocks: list[Block]


class Follower:
    """Applies a trainer's checkpoints to a model that is serving. Any thread may call it.

    A call of the model never overlaps a change of its weights. Use `pinned` to hold one checkpoint
    across more than that.

    Args:
        folder: The trainer's folder or `s3://bucket/prefix`, which need not exist yet.
        model: Like the trainer's, but it need not be sharded. `refresh` loads its first weights.
        key: The trainer's key, if it encrypts.
        features: The address that `transform` asks for derived columns.
        master: The master's address, to report what is being served.
        name: The model's name in the master's status. By default, the folder's name.
        id: This server's name there. By default, its host and process.
        freshness_sla: The most that the served weights may lag, in seconds or like "10s".
        token, ca_file: For `master` and `features`, as for a `Loader`.
    """

    problem: str | None
    """Why the last `refresh` could not reach the latest checkpoint, or None."""

    def __init__(
        self,
        folder: Location,
        model: Module,
        *,
        key: Location | None = None,
        features: str | None = None,
        master: str | None = None,
        name: str | None = None,
        id: str | None = None,
        freshness_sla: str | float | None = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if master is None and freshness_sla is not None:
            raise InvalidError(
                "freshness_sla needs master=, the address of the master that checks it"
            )
        self._catalog, self._model = Catalog(folder, key), unwrap(model)
        self._transform_of = partial(
            Transform.from_recipe, features=features, token=token, ca_file=ca_file
        )
        self._reporter = None
        if master is not None:
            sla = f"{freshness_sla}s" if isinstance(freshness_sla, int | float) else freshness_sla
            name = self._catalog.name if name is None else name
            self._reporter = _native.ModelReporter(master, name, id, sla, token, ca_file)
            weakref.finalize(self, self._reporter.close)
        self._served: _Served | None = None
        self._is_torn = self._is_closed = False
        self._refreshing = threading.Lock()
        self._gate = Gate()
        self._hooks = [
            model.register_forward_pre_hook(Hook(self._enter), prepend=True),
            model.register_forward_hook(Hook(self._gate.leave), always_call=True),
        ]
        self.problem = None

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The one that is being served."""
        served = self._served
        return None if served is None else served.manifest.checkpoint

    @property
    def transform(self) -> Transform:
        """The job, schema and fitted artifact that the served weights were trained with."""
        served = self._served
        if served is None:
            raise InvalidError(
                f"no checkpoint of {self._catalog.location} is being served yet; call refresh() "
                "until it returns one"
            )
        if served.transform is None:
            raise self._catalog.lacks_recipe(served.manifest)
        return served.transform

    @contextmanager
    def pinned(self) -> Iterator[Checkpoint | None]:
        """Within the block, the weights and `transform` stay those of the checkpoint that it gives."""
        try:
            self._enter()
            yield self.checkpoint
        finally:
            self._gate.leave()

    def refresh(self) -> Checkpoint | None:
        """Moves to the latest checkpoint and returns it. Returns None if there is nothing new, or
        if the store is away.

        A checkpoint that is damaged or does not fit raises, and leaves the model as it was.
        """
        self._refuse_within_request("refresh")
        with self._refreshing:
            if self._is_closed:
                return None
            try:
                checkpoint = self._refresh()
            except OSError as error:
                problem = f"cannot read {self._catalog.location}: {error}"
                if self.problem is None:
                    _log.warning("headrace: the served weights stay as they are: %s", problem)
                self._note(problem)
                return None
            except Exception as error:
                self._note(str(error) if isinstance(error, HeadraceError) else repr(error))
                raise
            self._note(None)
            return checkpoint

    def close(self) -> None:
        """Stops reporting and lets go of the model, which keeps its weights."""
        self._refuse_within_request("close")
        with self._refreshing, self._gate.closed():
            self._is_closed = True
            for hook in self._hooks:
                hook.remove()
        if self._reporter is not None:
            self._reporter.close()

    def __enter__(self) -> Follower:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _enter(self, *_: object) -> None:
        """The caller leaves the gate even if this raises."""
        self._gate.enter()
        if self._is_torn:
            raise HeadraceError(
                f"a refresh from {self._catalog.location} stopped half-way, so the weights are of "
                "no one checkpoint; call refresh() again"
            )

    def _refuse_within_request(self, call: str) -> None:
        if self._gate.holds_this_thread():
            raise InvalidError(f"{call}() would wait for ever within pinned() or the model's call")

    def _refresh(self) -> Checkpoint | None:
        served = self._served
        latest = self._catalog.latest(served.manifest.number if served else 0)
        if latest is None and served is not None:
            raise FileNotFoundError("it has no checkpoints any more")
        if latest is None or (served and latest == served.manifest and not self._is_torn):
            return None
        update = self._catalog.with_latest(self._read, latest)
        self._apply(update)
        checkpoint = update.served.manifest.checkpoint
        if self._reporter is not None:
            self._reporter.serving(
                job=update.contents.job,
                table=update.contents.cursor.get("table", ""),
                checkpoint=checkpoint.number,
                position=checkpoint.position,
                saved_at=checkpoint.time.timestamp(),
            )
        return checkpoint

    def _read(self, latest: Manifest) -> _Update:
        if latest.format == PICKLED_FORMAT:
            raise InvalidError(
                f"{latest.checkpoint.path} is from an older trainer and holds pickles, which a "
                "Follower does not run; let an upgraded trainer save once, or use load_model"
            )
        try:
            if links := self._links_to(latest):
                return self._prepare(latest, Chain(self._catalog, links, from_base=False))
        except HeadraceError:
            # A later base gets around links that are damaged, or are pruned as they are read.
            if self._served is None or latest.base <= self._served.manifest.number:
                raise
        return self._prepare(latest, Chain(self._catalog, self._catalog.chain(latest)))

    def _links_to(self, latest: Manifest) -> list[Manifest] | None:
        """None if none lead there from the served weights, or if its own chain is less to read."""
        if self._served is None or self._is_torn:
            return None
        served = self._served.manifest
        if latest.number <= served.number or latest.base - served.number > _MOST_LINKS_BEHIND:
            return None
        links = self._catalog.links_between(served, latest) or []
        size = sum(link.link_bytes for link in links)
        return links if size <= latest.base_bytes + latest.chain_bytes else None

    def _prepare(self, latest: Manifest, chain: Chain) -> _Update:
        for name, encoded in chain.values.items():
            if name.startswith(MODEL) and _values.has_pickle(encoded):
                raise InvalidError(
                    f"{chain.where} holds {name} as a pickle, which a Follower does not run; let "
                    "get_extra_state give only tensors, numbers, strings, lists and dicts"
                )
        loading = Loading(chain, State(self._model, {}, {}), remedy=_REMEDY)
        loading.account_for_rest(loading.used, MODEL)
        recipe = chain.last.recipe
        if recipe is None:
            served = _Served(latest, None, None)
        elif self._served is not None and self._served.recipe_digest == recipe.digest:
            served = self._served._replace(manifest=latest)
        else:
            transform = self._transform_of(self._catalog.read_recipe(latest, recipe))
            served = _Served(latest, recipe.digest, transform)
        return _Update(served, chain.last, loading, list(chain.blocks(loading.targets)))

    def _apply(self, update: _Update) -> None:
        with self._gate.closed():
            _wait_for_gpus(update.loading.targets)
            try:
                update.loading.copy(update.blocks)
                update.loading.finish()
                _wait_for_gpus(update.loading.targets)
                self._served, self._is_torn = update.served, False
            except BaseException:
                # By an interrupt, a lack of memory or the model's own hooks. Requests are refused
                # until a refresh has loaded everything again.
                self._is_torn = True
                raise

    def _note(self, problem: str | None) -> None:
        self.problem = problem
        if self._reporter is not None and (warning := self._reporter.refreshed(problem)):
            _log.warning("headrace: %s", warning)


def _wait_for_gpus(targets: Targets) -> None:
    """A call that has returned may have left kernels queued, on any stream."""
    for device in {shard.tensor.device for shards in targets.values() for shard in shards}:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
