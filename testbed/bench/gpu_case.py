"""Times each way of feeding a device, for one workload on this process's cores, and prints JSON.

An untimed start compiles the kernels, and checks a feed's first batch against the CPU path's.
"""

import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle, islice
from typing import Any

import torch

import headrace
from headrace._transfer import Transfer, find_device
from headrace.torch import Dataset, StaticBatch, TorchRecBatch
from testbed import criteo
from testbed.bench.peers import with_torch
from testbed.bench.workloads import WORKLOADS, Workload
from testbed.gpu.dlrm import training_step
from testbed.gpu.sizes import Sizes, sizes_for

Batches = Iterator[TorchRecBatch]
WARM_UP_BATCHES = 256
RESIDENT_BATCHES = 32


class CopyingDataset(Dataset):
    """So that a trial on the CPU runs the code that copies to a GPU."""

    _COPIES_AHEAD_TO = ("cuda", "cpu")


class Feeds:
    """Each public method gives one pass over the rows."""

    def __init__(self, workload: Workload, config: str, device: torch.device) -> None:
        self._sizes = sizes_for(device)
        self._workload, self._config, self._device = self._sizes.of(workload), config, device
        self._job = workload.job() | {"batch_size": self._sizes.batch_size}
        self._cores, self._transfer = len(os.sched_getaffinity(0)), Transfer(device)
        self._files = self._workload.plain_files()
        self._decoded = [with_torch.read(file, workload, self._transfer) for file in self._files]

    def on_device(self) -> Batches:
        options: dict[str, Any] = {"threads": self._cores, "device": self._device}
        with headrace.Loader(self._config, self._job, **options) as loader:
            yield from Dataset(loader)

    def on_cpu(self) -> Batches:
        with headrace.Loader(self._config, self._job, threads=self._cores) as loader:
            yield from CopyingDataset(loader, device=self._device)

    def pytorch(self) -> Batches:
        return self._transformed(self._read_ahead())

    def pytorch_decoded(self) -> Batches:
        return self._transformed(iter(self._decoded * self._sizes.copies))

    def _transformed(self, files: Iterator[with_torch.Columns]) -> Batches:
        return with_torch.batches(files, self._workload, self._transfer, self._sizes.batch_size)

    def _read_ahead(self) -> Iterator[with_torch.Columns]:
        """pyarrow's own threads share out a file's columns. Two more files are read meanwhile."""
        with ThreadPoolExecutor(2) as threads:
            reads = (
                threads.submit(with_torch.read, file, self._workload, self._transfer)
                for file in self._files * min(self._sizes.copies, self._cores)
            )
            ahead = deque(islice(reads, 2))
            while ahead:
                columns = ahead.popleft().result()
                ahead.extend(islice(reads, 1))
                yield columns


def check(name: str, batch: TorchRecBatch, expected: TorchRecBatch) -> None:
    def tensors(batch: TorchRecBatch) -> list[torch.Tensor]:
        ids = batch.sparse_features
        return [batch.dense_features, batch.labels, ids.values(), ids.lengths()]

    # PyTorch's log1p may round another way.
    tolerance = 1e-6 if name.startswith("pytorch") else 0
    torch.testing.assert_close(
        tensors(batch), tensors(expected), rtol=tolerance, atol=0, msg=lambda m: f"{name}: {m}"
    )


def timed(
    feed: Callable[[], Batches], train: Callable[[TorchRecBatch], None] | None, device: torch.device
) -> dict[str, float]:
    """Sums over passes, each until the device has finished with its last batch.

    Delivery is timed from before the loader opens, so that no work is left out. Training is timed
    from the first batch on.
    """
    total = dict.fromkeys(["steps", "rows", "seconds", "cpu_seconds"], 0.0)
    synchronize = torch.get_device_module(device).synchronize
    while total["seconds"] <= sizes_for(device).seconds:
        batches = feed()
        first = [next(batches)] if train else []
        synchronize()
        began, cpu_began = time.perf_counter(), time.process_time()
        for batch in chain(first, batches):
            if train:
                train(batch)
            total["steps"] += 1
            total["rows"] += len(batch)
        synchronize()
        total["seconds"] += time.perf_counter() - began
        total["cpu_seconds"] += time.process_time() - cpu_began
    return total


def trainer(
    example: TorchRecBatch, workload: Workload, sizes: Sizes
) -> Callable[[TorchRecBatch], None]:
    longest = {key: criteo.IDS[key].list_length for key in workload.lists}
    static = StaticBatch(example, sizes.batch_size, longest)
    step = training_step(static, sizes.embedding_dim)

    def train(batch: TorchRecBatch) -> None:
        static.load(batch)
        step()

    return train


def main(what: str, name: str, config: str, device_name: str, torch_threads: str) -> None:
    workload, device = WORKLOADS[name], find_device(device_name)
    torch.set_num_threads(int(torch_threads))
    torch.get_device_module(device).set_device(device)
    sizes, ways = sizes_for(device), Feeds(workload, config, device)
    feeds: dict[str, Callable[[], Batches]] = {
        "device": ways.on_device,
        "cpu": ways.on_cpu,
        "pytorch": ways.pytorch,
        "pytorch-decoded": ways.pytorch_decoded,
    }
    resident = list(islice(ways.on_cpu(), RESIDENT_BATCHES))
    train = trainer(resident[0], workload, sizes) if what == "training" else None
    if train:
        feeds["resident"] = lambda: islice(cycle(resident), len(resident) * sizes.copies)
    results = {}
    for feed_name, feed in feeds.items():
        for number, batch in enumerate(islice(feed(), WARM_UP_BATCHES)):
            if number == 0:
                check(feed_name, batch, resident[0])
            if train:
                train(batch)
        results[feed_name] = timed(feed, train, device)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
