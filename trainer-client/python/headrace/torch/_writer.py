"""Writes a snapshot's files, and publishes them as the next checkpoint. All ranks take part."""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._checkpoints.catalog import CONTENTS, Catalog
from headrace._checkpoints.contents import Contents, File, Recipe, Spec
from headrace._checkpoints.manifest import Checkpoint, Manifest
from headrace._checkpoints.tasks import in_order
from headrace.errors import HeadraceError
from headrace.loader import Loader
from headrace.torch import _dcp
from headrace.torch._base import Base
from headrace.torch._chores import Chores
from headrace.torch._parcels import Parcel
from headrace.torch._team import Team

_log = logging.getLogger("headrace")


@dataclass(kw_only=True)
class Snapshot:
    """This rank's part of a checkpoint that is yet to be written."""

    checkpoint: Checkpoint
    id: str
    cursor: dict[str, Any]
    parent: Manifest | None
    values: dict[str, Any]
    specs: dict[str, Spec]
    parcels: list[Parcel]
    base: Base | None
    """One that was written beforehand, and that the parcels complete."""
    stands_alone: bool
    """Whether this part can be restored without the parent."""
    dcp_items: dict[str, _dcp.Item]
    """Empty, unless `torch.distributed.checkpoint` is to read it too."""


class _Part(NamedTuple):
    files: list[File]
    values: dict[str, Any]
    specs: dict[str, Spec]
    stands_alone: bool
    dcp_items: dict[str, _dcp.Item]
    dcp_chunks: list[_dcp.Chunk]


class Writer:
    """One `write` at a time, on any thread: it has a process group to itself."""

    def __init__(self, catalog: Catalog, loader: Loader, chores: Chores) -> None:
        self._catalog, self._loader, self._chores = catalog, loader, chores
        self._team = Team()
        self.latest: Manifest | None = None
        """The checkpoint that this trainer last saved or restored."""
        self.is_sound = False
        """Whether the last write succeeded, so that the store holds no leftovers."""
        self._attempted: set[str] = set()
        self._stored_recipe: Recipe | None = None
        self._recipes: dict[str, tuple[str, bytes]] = {}
        self._has_warned = False

    def go_on_from(self, manifest: Manifest, recipe: Recipe | None) -> None:
        self.latest, self._stored_recipe, self.is_sound = manifest, recipe, False

    def next_number(self) -> int:
        store = self._catalog.store
        return max([0, *store.numbers(), *store.numbers_set_aside()]) + 1

    def recipe(self, cursor: dict[str, Any]) -> tuple[str, bytes] | None:
        """The digest and bytes of the cursor's job, schema and artifact, if they can be had."""
        features = cursor.get("features", "")
        if features not in self._recipes:
            try:
                recipe = self._loader.recipe(cursor)
            except HeadraceError as error:
                if not self._has_warned:
                    _log.warning("headrace: checkpoints will not carry their job yet: %s", error)
                self._has_warned = True
                return None
            self._recipes = {features: (_native.checksum(np.frombuffer(recipe, np.uint8)), recipe)}
        return self._recipes[features]

    def write(self, snapshot: Snapshot) -> Manifest:
        was_sound, self.is_sound = self.is_sound, False
        try:
            self._team.on_first(lambda: self._begin(snapshot.id, was_sound))
            parts = self._team.on_each(lambda: self._write_part(snapshot))
            self.latest = self._team.on_first(lambda: self._finish(snapshot, parts, was_sound))
        except OSError as error:
            raise HeadraceError(
                f"cannot write checkpoint {snapshot.checkpoint.number} in {self._catalog.location} "
                f"({error}); earlier checkpoints are unharmed"
            ) from error
        self.is_sound = True
        if self._team.is_first:
            self._chores.add(self.latest, snapshot.cursor)
        return self.latest

    def _begin(self, id: str, was_sound: bool) -> None:
        if not was_sound:
            self._check_latest()
            self._chores.forget()
            if self._catalog.store.can_sweep_early:
                self._catalog.store.sweep()
        self._catalog.store.begin(id)

    def _write_part(self, snapshot: Snapshot) -> _Part:
        def write(parcel: Parcel) -> File:
            return parcel.write(self._catalog, snapshot.id)

        files = [] if snapshot.base is None else list(snapshot.base.writing.result())
        files += in_order(write, snapshot.parcels, self._catalog.store.at_once)
        archives = [each for each in snapshot.parcels if isinstance(each, _dcp.ArchiveParcel)]
        chunks = [chunk for parcel in archives for chunk in parcel.chunks]
        return _Part(
            files,
            snapshot.values,
            snapshot.specs,
            snapshot.stands_alone,
            snapshot.dcp_items,
            chunks,
        )

    def _finish(self, snapshot: Snapshot, parts: list[_Part], was_sound: bool) -> Manifest:
        manifest = self._publish(snapshot, parts)
        if not (was_sound or self._catalog.store.can_sweep_early):
            try:
                self._catalog.store.sweep()
            except (HeadraceError, OSError) as error:
                _log.warning("headrace: unfinished checkpoints are not deleted yet: %s", error)
        return manifest

    def _publish(self, snapshot: Snapshot, parts: list[_Part]) -> Manifest:
        is_base = all(part.stands_alone for part in parts)
        files = [file for part in parts for file in part.files]
        self._check_complete(snapshot.id, files)
        recipe = self._store_recipe(snapshot, is_base)
        contents = Contents(
            cursor=snapshot.cursor,
            job=self._loader.job_name,
            recipe=recipe,
            values={name: value for part in parts[::-1] for name, value in part.values.items()},
            tensors={name: spec for part in parts[::-1] for name, spec in part.specs.items()},
            files=sorted(files, key=lambda file: not file.is_of_base),
        )
        if snapshot.dcp_items:
            items = {key: item for part in parts[::-1] for key, item in part.dcp_items.items()}
            chunks = [chunk for part in parts for chunk in part.dcp_chunks]
            _dcp.write_index(self._catalog, snapshot.id, items, chunks, contents.tensors)
        listed = self._catalog.write(snapshot.id, CONTENTS, contents.encode())
        manifest = self._manifest(snapshot, is_base, contents, listed)
        self._check_latest()
        self._attempted.add(snapshot.id)
        if not self._catalog.store.publish(snapshot.id, manifest.number, manifest.encode()):
            raise self._overtaken()
        self._stored_recipe, self._attempted = recipe, set()
        return manifest

    def _store_recipe(self, snapshot: Snapshot, is_base: bool) -> Recipe | None:
        if (recipe := self.recipe(snapshot.cursor)) is None:
            return None
        if not is_base and self._stored_recipe and self._stored_recipe.digest == recipe[0]:
            return self._stored_recipe
        file = self._catalog.write(snapshot.id, "recipe", recipe[1])
        return Recipe(recipe[0], snapshot.checkpoint.number, snapshot.id, file)

    def _manifest(
        self, snapshot: Snapshot, is_base: bool, contents: Contents, listed: File
    ) -> Manifest:
        parent = snapshot.parent
        link_bytes = listed.size + sum(file.size for file in contents.files if not file.is_of_base)
        if is_base or parent is None:
            base, links, chain_bytes, chain_rows = snapshot.checkpoint.number, 0, 0, 0
            base_bytes = listed.size + sum(file.size for file in contents.files)
            base_bytes += contents.recipe.file.size if contents.recipe else 0
        else:
            base, links, base_bytes = parent.base, parent.links + 1, parent.base_bytes
            chain_bytes = parent.chain_bytes + link_bytes
            pieces = (piece for file in contents.files for piece in file.pieces)
            chain_rows = parent.chain_rows + sum(piece.shape[0] for piece in pieces if piece.rows)
        return Manifest(
            checkpoint=snapshot.checkpoint,
            id=snapshot.id,
            parent=parent.number if parent else None,
            parent_id=parent.id if parent else None,
            base=base,
            links=links,
            base_bytes=base_bytes,
            chain_bytes=chain_bytes,
            chain_rows=chain_rows,
            link_bytes=link_bytes,
            is_encrypted=self._catalog.encrypts,
            contents_bytes=listed.size,
            contents_checksum=listed.checksum,
        )

    def _check_complete(self, id: str, files: list[File]) -> None:
        """Ranks that each have a folder of this name would each write a part, and none would know."""
        missing = {file.name for file in files}.difference(self._catalog.store.written(id))
        if missing:
            raise HeadraceError(
                f"{self._catalog.location} lacks {min(missing)}, which a rank has just written; all "
                "ranks must share the folder, and no other trainer may use it"
            )

    def _check_latest(self) -> None:
        found = self._catalog.latest(self.latest.number if self.latest else 0)
        # A write that was reported as failed may have landed all the same.
        if found != self.latest and not (found and found.id in self._attempted):
            raise self._overtaken()

    def _overtaken(self) -> HeadraceError:
        return HeadraceError(
            f"the latest checkpoint in {self._catalog.location} is not the one that this trainer "
            "last saved or restored: it was rolled back, or another trainer writes there. Start "
            "again from restore(), and give each trainer a folder of its own"
        )
