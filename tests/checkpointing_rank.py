"""One of the ranks of `test_ranks_save_together_or_fail_together`: plain PyTorch under DDP."""

import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from numbered_table import JOB
from torch.nn.parallel import DistributedDataParallel

import headrace
from headrace.torch import Checkpointer, load_model

config, folder = sys.argv[1], Path(sys.argv[2])
dist.init_process_group("gloo")
rank = dist.get_rank()
model = DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.Adam(model.parameters())


def start(name, **options):
    loader = headrace.Loader(config, JOB)
    return loader, Checkpointer(folder / name, loader, model, optimizer, **options)


# Whatever the other ranks' clocks say, rank 0's decides.
for name, min_intervals, saved_at in [("eager", [0, 1e9], [2]), ("idle", [1e9, 0], [])]:
    loader, checkpointer = start(name, min_interval=min_intervals[rank], overhead=1e-9)
    saves = []
    for batch in loader:
        model(torch.from_numpy(batch.dense)).sum().backward()
        optimizer.step()
        saves.append(checkpointer.step(batch.cursor))
    assert [saved.steps for saved in saves if saved] == saved_at
    assert checkpointer.save().steps == len(saves) == 5

unwrapped = torch.nn.Linear(1, 1)
load_model(folder / "idle", unwrapped)
assert torch.equal(unwrapped.weight, model.module.weight)

loader, checkpointer = start("out-of-step")
checkpointer.step([next(loader), next(loader)][rank].cursor)
with pytest.raises(headrace.InvalidError, match="different cursors"):
    checkpointer.save()

with pytest.raises(headrace.InvalidError, match="share"):
    start(f"own-{rank}")

loader, checkpointer = start("overtaken")
checkpointer.step(next(loader).cursor)
if rank == 0:
    (folder / "idle" / "00000001").rename(folder / "overtaken" / "00000001")
with pytest.raises(headrace.HeadraceError, match="another trainer"):
    checkpointer.save()

dist.destroy_process_group()
