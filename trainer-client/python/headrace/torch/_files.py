"""One checkpoint's files, through `torch.distributed.checkpoint`, with errors that can be acted on."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.default_planner import (
    DefaultLoadPlanner,
    create_default_local_load_plan,
)
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadPlan

from headrace.errors import HeadraceError

_READ_REMEDY = (
    "build the model and optimiser as they were when it was saved, or roll back to another"
)


class _LoadPlanner(DefaultLoadPlanner):
    """The default takes a rank with no shard of some table as a sign of PyTorch 2.3's layout."""

    def create_local_plan(self) -> LoadPlan:
        assert self.metadata is not None
        return create_default_local_load_plan(self.state_dict, self.metadata)


def write(path: Path, state: dict[str, Any], group: Any) -> None:
    with _explained(f"cannot write {path}", "earlier checkpoints are unharmed"):
        state_dict_saver.save(
            state, storage_writer=FileSystemWriter(path), process_group=group, no_dist=group is None
        )


def read_into(path: Path, state: dict[str, Any], group: Any) -> set[str]:
    """Fills `state` in place, and returns the names of the items that this rank filled."""
    planner = _LoadPlanner()
    with _explained(f"cannot load {path}", _READ_REMEDY):
        state_dict_loader.load(
            state,
            storage_reader=FileSystemReader(path),
            planner=planner,
            process_group=group,
            no_dist=group is None,
        )
    return set(planner.state_dict)


def read_metadata(path: Path) -> Metadata:
    try:
        return FileSystemReader(path).read_metadata()
    except Exception as error:  # unpickling can raise anything
        raise HeadraceError(f"cannot load {path}: {error!r}; roll back to another") from error


def check_complete(path: Path) -> None:
    """Ranks that each have a folder of this name would each write a part, and none would know."""
    names = {item.relative_path for item in read_metadata(path).storage_data.values()}
    if missing := sorted(name for name in names if not (path / name).exists()):
        raise HeadraceError(
            f"{path} lacks {missing[0]}, which another rank wrote; all ranks must share the folder"
        )


@contextmanager
def _explained(failure: str, remedy: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            yield
    except CheckpointException as error:
        rank, (cause, _) = min(error.failures.items())
        if not isinstance(cause, Exception):
            raise cause from None  # such as Ctrl-C
        raise HeadraceError(f"{failure} (rank {rank}: {cause}); {remedy}") from error
