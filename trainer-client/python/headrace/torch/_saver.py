"""Takes snapshots: decides what each rank writes, and whether that is a link, a base or both."""

import hashlib
import json
import logging
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import Any, NamedTuple

from torch import Tensor

from headrace._checkpoints.catalog import Catalog
from headrace._checkpoints.contents import Recipe
from headrace._checkpoints.folder import Folder
from headrace._checkpoints.manifest import Checkpoint, Manifest
from headrace._checkpoints.tasks import Task
from headrace.errors import HeadraceError, InvalidError
from headrace.torch import _dcp
from headrace.torch._base import Base
from headrace.torch._parcels import Buffers, Parcel, lay_out
from headrace.torch._shards import Shard
from headrace.torch._state import ShardKey, State
from headrace.torch._team import Team
from headrace.torch._tracker import Tracker
from headrace.torch._writer import Snapshot, Writer

_log = logging.getLogger("headrace")


class _Offer(NamedTuple):
    """What a rank tells the others before a snapshot. Rank 0's ids and time are used."""

    cursor: dict[str, Any]
    shards: list[ShardKey]
    is_base_written: bool
    id: str
    next_base_id: str
    time: datetime


class Saver:
    """Without a tracker, every checkpoint is whole. All ranks make the same calls."""

    def __init__(
        self,
        catalog: Catalog,
        team: Team,
        writer: Writer,
        state: Callable[[], State],
        tracker: Tracker | None,
        name: str,
    ) -> None:
        self._catalog, self._team, self._writer = catalog, team, writer
        self._state, self._tracker, self._name = state, tracker, name
        self._buffers = Buffers()
        is_plain_folder = isinstance(catalog.store, Folder) and not catalog.encrypts
        self._is_dcp = is_plain_folder and tracker is None
        """Whether `torch.distributed.checkpoint` must be able to read the checkpoints too."""
        self._number = team.on_first(writer.next_number)
        self._parent: Manifest | None = None
        """The checkpoint that the state was equal to when the tracker last started afresh."""
        self._base: Base | None = None
        self._writing: Task[Manifest] | None = None

    @property
    def has_parent(self) -> bool:
        return self._parent is not None

    def is_writing(self) -> bool:
        return self._writing is not None and not self._writing.is_done()

    def settle(self) -> None:
        """Waits for the checkpoint that is being written, and raises if that failed."""
        if self._writing is not None:
            self._writing.wait()
            writing, self._writing = self._writing, None
            self._parent = writing.result()

    def stop(self) -> None:
        """Before a restore, which makes whatever was under way worthless."""
        try:
            self.settle()
        except HeadraceError:
            pass  # logged when it happened
        finally:
            self._parent = None
            self._abandon_base()

    def go_on_from(self, manifest: Manifest, recipe: Recipe | None, is_exact: bool) -> None:
        """The chain goes on if the state is now exactly that checkpoint's."""
        self._writer.go_on_from(manifest, recipe)
        self._number = self._team.on_first(self._writer.next_number)
        if self._tracker is not None:
            self._tracker.take(self._state().shards())
            if is_exact and manifest.is_encrypted == self._catalog.encrypts:
                self._parent = manifest

    def save(self, steps: int, cursor: dict[str, Any]) -> Checkpoint:
        """Writes straight from the live tensors, and returns once the checkpoint is durable."""
        snapshot = self._snapshot(steps, cursor, is_paused=True)
        self._parent = self._writer.write(snapshot)
        return snapshot.checkpoint

    def begin(self, steps: int, cursor: dict[str, Any]) -> Checkpoint:
        """Copies what must be saved, and returns while that is being written."""
        snapshot = self._snapshot(steps, cursor, is_paused=False)
        for parcel in snapshot.parcels:
            parcel.pack()

        def write() -> Manifest:
            try:
                return self._writer.write(snapshot)
            except Exception as error:
                # The trainer may end before another call could raise this.
                _log.error("headrace: %s", error)
                raise

        self._writing = Task(write)
        return snapshot.checkpoint

    def _snapshot(self, steps: int, cursor: dict[str, Any], is_paused: bool) -> Snapshot:
        state = self._state()
        held = state.shards()
        offers = self._exchange(cursor, list(held))
        # Until this one is published, the rows that it takes from the tracker are nowhere else.
        parent, self._parent = self._parent if self._tracker else None, None
        taken = {key for offer in offers[: self._team.rank] for key in offer.shards}
        shards = {key: shard for key, shard in held.items() if key not in taken}
        changes = self._changes(held, shards, offers)
        if parent is None:
            changes = {}
            self._abandon_base()

        id, finished, parcels = offers[0].id, None, []
        wants_base = parent is not None and parent.needs_new_base()
        stands_alone = not changes
        tables = {key: shards[key] for key in changes}
        if self._base is not None:
            self._base.note(changes)
            if all(offer.is_base_written for offer in offers):
                finished, self._base = self._base, None
                id, changes, stands_alone = finished.id, finished.changes(), True
        elif wants_base and is_paused:
            parcels, stands_alone = self._lay_out("base", tables, {}), True
        elif wants_base and self._writer.is_sound:
            files = self._lay_out("base", tables, {})
            self._base = Base(self._catalog, offers[0].next_base_id, tables, files)

        link = self._lay_out("link", shards, changes)
        self._buffers.limit = len(link) + 1 if parent and not is_paused else 0
        return Snapshot(
            checkpoint=self._describe(id, steps, cursor, offers[0].time),
            id=id,
            cursor=cursor,
            parent=parent,
            values=state.values,
            specs=state.specs(),
            parcels=parcels + link,
            base=finished,
            stands_alone=stands_alone,
            dcp_items=_dcp.items_of(state, json.dumps(cursor)) if self._is_dcp else {},
        )

    def _exchange(self, cursor: dict[str, Any], keys: list[ShardKey]) -> list[_Offer]:
        is_written = self._base is not None and self._base.writing.is_done()
        ids = uuid.uuid4().hex, uuid.uuid4().hex
        offers = self._team.gather(
            _Offer(cursor, keys, is_written, *ids, datetime.now(timezone.utc))
        )
        if any(offer.cursor != cursor for offer in offers):
            raise InvalidError(
                "the ranks have different cursors; all must call step() for every batch of one job"
            )
        return offers

    def _changes(
        self, held: Mapping[ShardKey, Shard], ours: Mapping[ShardKey, Shard], offers: list[_Offer]
    ) -> dict[ShardKey, Tensor]:
        """The changed rows of the shards that this rank writes: those that no lower rank holds."""
        if self._tracker is None:
            return {}
        holders = Counter(key for offer in offers for key in offer.shards)
        changes, reasons = self._tracker.take(held, {key for key in held if holders[key] > 1})
        self._tracker.explain({name: reasons[name] for name, _ in ours if name in reasons})
        return {key: rows for key, rows in changes.items() if key in ours}

    def _lay_out(
        self, kind: str, shards: Mapping[ShardKey, Shard], changes: Mapping[ShardKey, Tensor]
    ) -> list[Parcel]:
        parcel = _dcp.ArchiveParcel if self._is_dcp else Parcel
        return lay_out(f"{kind}-{self._team.rank}", shards, changes, self._buffers, parcel)

    def _describe(self, id: str, steps: int, cursor: dict[str, Any], time: datetime) -> Checkpoint:
        number, self._number = self._number, self._number + 1
        # After a roll-back the same count of steps can stand for other rows, and a name must not.
        digest = hashlib.sha256(json.dumps(cursor, sort_keys=True).encode()).hexdigest()
        return Checkpoint(
            path=self._catalog.store.path(number, id),
            number=number,
            steps=steps,
            position=cursor["position"],
            mark=f"{self._name}-{steps}-{digest[:8]}",
            time=time,
        )

    def _abandon_base(self) -> None:
        if self._base is not None:
            self._base.abandon()
            self._base = None
