"""Reads one workload up to the hand-over, alone in this process, and prints its timings as JSON.

It does all that `Loader(device=...)` does on the host before the copy to the device: each step is
taken, and each hand-over is written into a buffer that was lent for it and is then used again.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace import _native
from headrace._job import native_job
from testbed.bench.contender import timed_pass
from testbed.bench.workloads import WORKLOADS

Buffer = npt.NDArray[np.uint8]
# They stand for PyTorch's pinned buffers, which it also keeps from one loader to the next.
BUFFERS, BUFFER_BYTES = 10, 32 << 20


def open_loader(
    source: str, job: dict[str, Any], world_size: int = 1, rank: int = 0
) -> _native.Loader:
    """The native half of a `Loader(device=...)`, which needs neither PyTorch nor a device."""
    unset = "batch_size run_id run_start idle_after memory threads token ca_file"
    return _native.Loader(
        dict.fromkeys(unset.split())
        | {"address": source if "://" in source else None, "config": source, "timeout": 60.0}
        | {"job": native_job(job), "mark": "", "allow_feature_changes": False, "on_device": True}
        | {"rank": rank, "world_size": world_size, "leads": False}
    )


def handovers(loader: _native.Loader, buffers: list[Buffer]) -> Iterator[Buffer]:
    """The bytes of each of the run's hand-overs, which are valid until the next is asked for."""
    for buffer in buffers:
        loader.lend(buffer)
    try:
        while True:
            held: list[Any] = []
            loader.next_into(held, True)
            if isinstance(held[0], str):
                return
            if held[0]._step.index == 0:
                handover = held[0]._step.handover
                yield handover.array[: handover.nbytes]
                if any(handover.array is buffer for buffer in buffers):
                    loader.lend(handover.array)
    finally:
        loader.close()


def sizes(handover: Buffer) -> dict[str, Any]:
    """Its rows, its ids for each key, its bytes, and those of the tensors that it stands for."""
    words = handover.view(np.int64)
    header = dict(zip(_native.HANDOVER_RECORDS["Header"], words[:64].tolist(), strict=False))
    steps, keys, rows = header["steps"], header["sparse_features"], header["rows"]
    ids = words[header["key_ids_at"] // 8 :][: steps * keys].reshape(steps, keys).sum(axis=0)
    a_row = 4 * (header["dense_columns"] + header["labels"] + keys)
    finished = rows * a_row + header["ids"] * header["id_bytes"]
    return {"rows": rows, "ids": ids, "bytes": len(handover), "finished_bytes": finished}


def total_sizes(run: Iterator[Buffer]) -> dict[str, Any]:
    each = list(map(sizes, run))
    return {name: np.sum([one[name] for one in each], axis=0).tolist() for name in each[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--source", required=True, help="a config or an address")
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--warm-ups", type=int, default=0, help="further untimed passes")
    parser.add_argument("--shuffle", action="store_true")
    parser.add_argument("--ranks", type=int, default=1, help="only the first is read")
    parser.add_argument("--services", type=int, nargs="*", default=[], help="process ids")
    arguments = parser.parse_args()
    workload, salts = WORKLOADS[arguments.workload], count()
    options = {"end": workload.rows} | ({"shuffle_seed": 1} if arguments.shuffle else {})
    buffers = [np.ones(BUFFER_BYTES, np.uint8) for _ in range(BUFFERS)]

    def run() -> Iterator[Buffer]:
        job = workload.job(next(salts)) | options
        return handovers(open_loader(arguments.source, job, arguments.ranks), buffers)

    summary = total_sizes(run())
    for _ in range(arguments.warm_ups):
        total_sizes(run())
    passes = [timed_pass(run, arguments.services) for _ in range(arguments.passes)]
    print(json.dumps(summary | {"cpu": min((timing["cpu"] for timing in passes), default=0)}))


if __name__ == "__main__":
    main()
