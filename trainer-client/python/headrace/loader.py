"""One rank's batches, in an order that depends on the table and the job alone."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from headrace import _native
from headrace._device import check_budget, check_device
from headrace._job import Job, native_job, to_json
from headrace._ranks import find_place, open_together
from headrace.batch import Batch, Features
from headrace.errors import DataWarning, InvalidError

if TYPE_CHECKING:
    import torch

    from headrace._device.decoder import Decoder

_ADDRESS = re.compile(r"\w+://.*|[\w.\[\]:-]+:\d+")


class Loader(Features):
    """An iterator over a job's batches.

    Args:
        source: A service's address, or a config's path to do the work in this process.
        job: A job file's path, or the same keys in a dict.
        rank, world_size: By default those of `torch.distributed`, in which case every rank must
            make its Loader at the same point; otherwise 0 and 1.
        run_id: Tells apart runs of the same job that start at the same time, where rank and
            world_size are given.
        timeout: Seconds that a master, a worker or the store may stay out of reach; None to wait
            for ever. A quiet stream never times out.
        idle_after: End the iteration when no step can be made for this many seconds, on all ranks
            at the same step. `idle` is then true, and iterating again goes on.
        allow_feature_changes: Resume even though the features are not the cursor's.
        memory: The budget for buffers, in bytes or like "512MiB".
        threads: Threads that put batches together and, in process, as many that decode.
        token: The token for a service. By default `HEADRACE_TOKEN`.
        ca_file: The authorities to trust at an https address. By default `HEADRACE_CA_FILE`, or
            else the system's.
        device: A GPU, such as "cuda", to unpack and transform the rows on. Batches then hold
            PyTorch's tensors there, with the same bits. "cpu" runs the same kernel slowly, for tests.
        device_memory: The budget for pages and batches on `device`, in bytes or like "1GiB".
    """

    idle: bool
    """Whether iteration last ended because of `idle_after`, and not at the end of the run."""
    rank: int
    world_size: int
    device: torch.device | None
    """Where the batches' tensors are. None if they are NumPy's arrays."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        job: Job,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        run_id: str | None = None,
        timeout: float | None = 60.0,
        idle_after: float | None = None,
        allow_feature_changes: bool = False,
        memory: int | str | None = None,
        threads: int | None = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        device: torch.device | str | int | None = None,
        device_memory: int | str | None = None,
    ) -> None:
        self._open(
            source,
            rank,
            world_size,
            job=native_job(job),
            run_id=None if run_id is None else str(run_id),
            timeout=timeout,
            idle_after=idle_after,
            allow_feature_changes=bool(allow_feature_changes),
            memory=memory,
            threads=threads,
            token=token,
            ca_file=ca_file,
            device=device,
            device_memory=device_memory,
        )

    @classmethod
    def replay(
        cls,
        source: str | os.PathLike[str],
        mark: str,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        batch_size: int | None = None,
        timeout: float | None = 60.0,
        memory: int | str | None = None,
        threads: int | None = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        device: torch.device | str | int | None = None,
        device_memory: int | str | None = None,
    ) -> Loader:
        """Reads exactly the rows that trained the marked model, with the jobs it was trained with."""
        loader = cls.__new__(cls)
        loader._open(
            source,
            rank,
            world_size,
            mark=mark,
            batch_size=batch_size,
            timeout=timeout,
            memory=memory,
            threads=threads,
            token=token,
            ca_file=ca_file,
            device=device,
            device_memory=device_memory,
        )
        return loader

    def _open(
        self,
        source: str | os.PathLike[str],
        rank: int | None,
        world_size: int | None,
        device: torch.device | str | int | None,
        device_memory: int | str | None,
        **given: Any,
    ) -> None:
        for name in ("timeout", "idle_after", "threads", "batch_size"):
            if given.get(name) is not None and not given[name] > 0:
                raise InvalidError(f"{name} must be above 0, or None")
        self.device = None if device is None else check_device(device)
        budget = check_budget(device_memory, self.device)
        place = find_place(rank, world_size)
        is_address = isinstance(source, str) and _ADDRESS.fullmatch(source)
        arguments = {
            **dict.fromkeys(["job", "batch_size", "run_id", "idle_after"]),
            "mark": "",
            "allow_feature_changes": False,
            **given,
            "memory": None if given["memory"] is None else str(given["memory"]),
            "address": source if is_address else None,
            "config": os.fspath(source),
            "rank": place.rank,
            "world_size": place.world_size,
            "on_device": self.device is not None,
        }
        self._native = open_together(place, lambda **start: _native.Loader(arguments | start))
        super().__init__(self._native.names())
        self.rank, self.world_size, self.idle = place.rank, place.world_size, False
        self._is_closed = False
        self._place: _native.Step | str = self._native.cursor()
        # The next step stays here until it is returned, in case Ctrl-C or a warning raises.
        self._held: list[Batch | str] = []
        self._is_replay = arguments["job"] is None
        self._recipe: bytes | None = None
        self._decoder: Decoder | None = None
        if self.device is not None:
            self._start_decoder(self.device, budget)
        for message in self._native.take_warnings():
            warnings.warn(message, DataWarning, stacklevel=3)

    def _start_decoder(self, device: torch.device, budget: int) -> None:
        try:
            from headrace._device.decoder import Decoder

            self._decoder = Decoder(self._native, device, budget)
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Loader:
        if self._is_closed:
            raise InvalidError("this Loader is closed; make a new one")
        return self

    def __next__(self) -> Batch:
        if not self._held:
            self._native.next_into(self._held, True)
        for message in self._native.take_warnings():
            warnings.warn(message, DataWarning, stacklevel=2)
        batch = self._held[0]
        if isinstance(batch, str):
            self.idle = batch == "idle"
            del self._held[0]
            raise StopIteration
        step = batch._step
        if self._decoder:
            self._decoder.fill(batch)
        # A sharded model that began with nothing shared would misread a later job's shared lists.
        if self._is_replay and not self.shared_keys:
            batch = batch.expanded()
        self.idle, self._place = False, step
        del self._held[0]
        return batch

    @property
    def _cursor(self) -> str:
        return self._place if isinstance(self._place, str) else self._place.cursor()

    def poll(self) -> Batch | None:
        """Like `next`, but gives None rather than wait. That counts as a stall, until a batch comes."""
        if not self._held:
            self._native.next_into(self._held, False)
        return next(self) if self._held else None

    def state_dict(self) -> dict[str, Any]:
        """The cursor of the last batch yielded: small, JSON-able, and the same on every rank."""
        cursor: dict[str, Any] = json.loads(self._cursor)
        return cursor

    def load_state_dict(
        self, state_dict: Mapping[str, Any], *, allow_feature_changes: bool = False
    ) -> None:
        """Goes on from the row after a saved cursor, at any world size and batch size."""
        self._native.resume(to_json(state_dict, "a cursor"), bool(allow_feature_changes))
        self._place, self._held = self._native.cursor(), []

    def mark(self, name: str, cursor: Mapping[str, Any] | None = None) -> None:
        """Records under `name` the rows that lead up to `cursor`, by default the current one."""
        self._native.mark(name, self._cursor if cursor is None else to_json(cursor, "a cursor"))

    def recipe(self, cursor: Mapping[str, Any] | None = None) -> bytes:
        """The job, schema and fitted artifact, unencrypted, for `Transform.from_recipe`.

        A replay can have several jobs, and gives the one at `cursor`, by default the current one.
        """
        if self._recipe is None or self._is_replay:
            place = self._cursor if cursor is None else to_json(cursor, "a cursor")
            self._recipe = self._native.recipe(place)
        return self._recipe

    def stats(self) -> dict[str, Any]:
        """Counts of steps, rows, rows left out and values replaced; and what the trainer waits for.

        Another thread may call it during a wait, which is then included.
        """
        counts, stalls = json.loads(self._native.stats())
        on_device = {"device_bytes": self._decoder.held_bytes()} if self._decoder else {}
        return {**counts, **stalls, **on_device}

    def close(self) -> None:
        """Frees the loader. Called from another thread, it ends an iteration that is waiting."""
        self._is_closed = True
        self._native.close()
        if self._decoder:
            self._decoder.close()

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise InvalidError(
            "a Loader cannot be copied to another process; make it there, or save state_dict(). "
            "It already works in the background: give DataLoader num_workers=0"
        )
