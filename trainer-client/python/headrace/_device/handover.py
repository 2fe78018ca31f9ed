"""What the host reads of a hand-over: every size, so that it never asks the device for one.

A *run* is the consecutive steps that one launch makes. It is a whole hand-over, unless their
tensors would not fit the budget.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from headrace._device.records import FORMAT, Header, Step
from headrace.errors import HeadraceError


class Layout(NamedTuple):
    """The shape of a job's batches. Flags are 0 or 1."""

    features: int
    labels: int = 0
    dense_columns: int = 0
    keys: int = 0
    id_bytes: int = 8
    is_weighted: int = 0
    is_sampled: int = 0

    def output_bytes(self, rows: int, ids: int) -> int:
        """Of one step: labels with their mask, floats, lengths with their offsets, and ids."""
        a_row = 5 * self.labels + 4 * (self.dense_columns + self.is_sampled) + 8 * self.keys
        return rows * a_row + 4 + ids * (self.id_bytes + 4 * self.is_weighted)


class Run:
    def __init__(
        self, layout: Layout, first_step: int, step_rows: list[int], step_ids: list[int], tiles: int
    ) -> None:
        self.layout, self.first_step, self.tiles = layout, first_step, tiles
        self.step_rows, self.step_ids = step_rows, step_ids
        self.steps, self.rows, self.ids = len(step_rows), sum(step_rows), sum(step_ids)
        self.nbytes = sum(map(layout.output_bytes, step_rows, step_ids))


class Tables:
    """The header and the steps of the hand-over in `buffer`."""

    def __init__(self, buffer: npt.NDArray[np.uint8]) -> None:
        def table(at: int, rows: int, width: int) -> list[list[int]]:
            found = np.frombuffer(buffer.data, np.int64, rows * width, at)
            return found.reshape(rows, width).tolist()

        (header,) = table(0, 1, len(Header))
        if header[Header.format] != FORMAT:
            raise HeadraceError(
                f"the extension hands over format {header[Header.format]}, and the kernels read "
                f"{FORMAT}; install Headrace again"
            )
        self.layout = Layout(
            features=header[Header.features],
            labels=header[Header.labels],
            dense_columns=header[Header.dense_columns],
            keys=header[Header.sparse_features],
            id_bytes=header[Header.id_bytes],
            is_weighted=header[Header.is_weighted],
            is_sampled=header[Header.is_sampled],
        )
        self.steps = table(header[Header.steps_at], header[Header.steps], len(Step))
        self.key_ids = table(header[Header.key_ids_at], len(self.steps), self.layout.keys)

    def run_from(self, first: int, most_bytes: int) -> Run:
        """As many steps as fit in `most_bytes`, but at least one."""
        rows: list[int] = []
        ids: list[int] = []
        tiles = 0
        for step in self.steps[first:]:
            most_bytes -= self.layout.output_bytes(step[Step.rows], step[Step.ids])
            if most_bytes < 0 and rows:
                break
            rows.append(step[Step.rows])
            ids.append(step[Step.ids])
            tiles += step[Step.tiles]
        return Run(self.layout, first, rows, ids, tiles)
