"""Starts the kernel. It is compiled once, whatever the job and the sizes, and Triton caches it."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from headrace._device import records
from headrace._device.handover import Layout, Run
from headrace._device.kernels.instructions import INSTRUCTION_WORDS
from headrace._device.kernels.tiles import decode_tiles
from headrace._device.kernels.xxh3 import secret_words
from headrace._device.outputs import Outputs

OPTIONS = {
    # A fused multiply and add rounds once where the CPU rounds twice.
    "enable_fp_fusion": False,
    # Two of a tile's rows for each thread. With more, their 64-bit values outgrow the registers.
    "num_warps": 16,
    "num_stages": 1,
}
# A tile's lists are divided among more programs for each time that they hold this many ids a row.
_IDS_PER_SHARE = 8
_MOST_SHARES = 16


class Kernel:
    """The kernel with one loader's program. Make and call it on the stream that it is to run on."""

    def __init__(self, device: torch.device, program: npt.NDArray[np.int64]) -> None:
        # The kernel may load one instruction from the start of any program, even an empty one.
        padded = np.concatenate([program, np.zeros(INSTRUCTION_WORDS.value, np.int64)])
        self._program = torch.from_numpy(padded).to(device)
        self._secret = torch.tensor(secret_words(), dtype=torch.int64, device=device)
        self.nbytes = self._program.nbytes + self._secret.nbytes

    def compile(self) -> None:
        """Launches it on no rows, so that a host that cannot build it says so before the first step."""
        device = self._program.device
        nothing = torch.from_numpy(np.zeros(len(records.Input) * 8, np.uint8)).to(device)
        run = Run(Layout(features=1), first_step=0, step_rows=[], step_ids=[], tiles=1)
        self.decode(nothing, run)

    def decode(self, handover: Tensor, run: Run) -> Outputs:
        """Queues one launch that makes `run` from the bytes `handover`."""
        layout, outputs = run.layout, Outputs.empty(run, handover.device)
        words = handover.view(torch.int64)
        ids_a_list = run.ids // max(run.rows * layout.keys, 1)
        launch(
            (run.tiles, layout.features, min(1 + ids_a_list // _IDS_PER_SHARE, _MOST_SHARES)),
            *(words, self._program, self._secret, *outputs),
            *(len(words), len(self._program), run.first_step, run.steps, run.rows, run.ids),
            *(layout.labels, layout.dense_columns, layout.is_sampled, layout.keys),
            *(layout.id_bytes // 4, len(outputs.weights)),
        )
        return outputs


def launch(grid: tuple[int, int, int], *arguments: Any) -> None:
    if arguments[0].is_cuda:
        decode_tiles[grid](*arguments, **OPTIONS)
    else:
        from headrace._device.interpreter import interpret

        interpret(decode_tiles, grid, *arguments)
