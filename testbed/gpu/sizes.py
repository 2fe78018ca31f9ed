"""How large the GPU benchmark is: in full, and for a trial in Triton's interpreter."""

from dataclasses import dataclass, replace

import torch

from testbed.bench.workloads import BATCH_SIZE, Workload


@dataclass(frozen=True)
class Sizes:
    batch_size: int
    rows: int | None
    """None for the workload's own number."""
    copies: int
    """How many times the table holds those rows."""
    seconds: float
    """Passes over the table are timed until they add up to this."""
    embedding_dim: int

    def of(self, workload: Workload) -> Workload:
        return replace(workload, rows=self.rows, rows_a_file=self.rows) if self.rows else workload


def sizes_for(device: torch.device) -> Sizes:
    if device.type == "cuda":
        return Sizes(batch_size=BATCH_SIZE, rows=None, copies=16, seconds=2, embedding_dim=128)
    return Sizes(batch_size=64, rows=96, copies=1, seconds=0, embedding_dim=4)
