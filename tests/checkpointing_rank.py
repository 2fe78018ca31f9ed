"""One of the ranks of `test_ranks_save_together_or_fail_together`: plain PyTorch under DDP."""

import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from numbered_table import JOB
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.nn.parallel import DistributedDataParallel

import headrace
from headrace.torch import Checkpointer, _tracker, load_model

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

# A table under DDP is updated in the rows of every rank's batch. A DTensor is saved shard by shard.
_tracker.Witness.agrees = lambda *_: True


def start_table():
    table = DistributedDataParallel(torch.nn.Embedding(1000, 4))
    spread = torch.nn.Parameter(distribute_tensor(torch.randn(5, 2), mesh, [Shard(0)]))
    table.module.register_parameter("spread", spread)
    optimizers = [torch.optim.Adagrad([table.module.weight]), torch.optim.Adam([spread])]
    loader = headrace.Loader(config, JOB)
    checkpointer = Checkpointer(folder / "table", loader, table, optimizers, incremental=True)
    checkpointer.restore()
    return loader, checkpointer, table, optimizers


mesh = init_device_mesh("cpu", (2,))
loader, checkpointer, table, optimizers = start_table()
for batch in loader:
    table(torch.from_numpy(batch.positions)).sum().backward()
    table.module.spread.grad = table.module.spread.detach() * 2
    for each in optimizers:
        each.step()
    checkpointer.step(batch.cursor)
    link = checkpointer.save()
assert sum(file.stat().st_size for file in link.path.iterdir()) < table.module.weight.nbytes
_, _, restored, restored_optimizers = start_table()
assert torch.equal(restored.module.weight, table.module.weight)
assert torch.equal(restored.module.spread.to_local(), table.module.spread.to_local())
moments = [
    each[1].state_dict()["state"][0]["exp_avg"] for each in (optimizers, restored_optimizers)
]
assert torch.equal(moments[0].to_local(), moments[1].to_local())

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
