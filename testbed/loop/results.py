"""Click rate and test-then-train AUC, worked out from the rows that reached the table."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torchmetrics.functional.classification import binary_auroc

from testbed.loop.run import POLICIES, Plan

Measure = Callable[[pa.Table], float]


def click_rate(rows: pa.Table) -> float:
    """Of the items that the model chose."""
    return float(pc.mean(rows.filter(~pc.field("explored"))["click"]).as_py())


def random_click_rate(rows: pa.Table) -> float:
    return float(pc.mean(rows.filter(pc.field("explored"))["click"]).as_py())


def auc(rows: pa.Table) -> float:
    """Of the scores given at serving, before any model had the label.

    Only items shown at random count. Those are the same for every policy, whereas a model's own
    choices all score high, and so are harder to tell apart the better it is.
    """
    explored = rows.filter(pc.field("explored"))
    scores, clicks = (torch.tensor(explored[name].to_numpy()) for name in ("score", "click"))
    return float(binary_auroc(scores.sigmoid(), clicks))


class Results:
    """The hours after the warm-up, by policy and seed."""

    def __init__(self, plan: Plan, impressions: pa.Table) -> None:
        self.plan = plan
        live = impressions.filter(pc.field("hour") >= 0)
        self._rows = {
            policy: [
                live.filter((pc.field("policy") == policy) & (pc.field("seed") == seed))
                for seed in range(plan.seeds)
            ]
            for policy in POLICIES
        }

    def by_seed(self, measure: Measure, policy: str, hours: range) -> NDArray[np.float64]:
        within = (pc.field("hour") >= hours.start) & (pc.field("hour") < hours.stop)
        return np.array([measure(rows.filter(within)) for rows in self._rows[policy]])

    def table(self) -> str:
        """In Markdown: the mean over seeds, and their range."""

        def cell(measure: Measure, policy: str, style: str) -> str:
            values = self.by_seed(measure, policy, range(self.plan.hours))
            return f"{values.mean():{style}} ({values.min():{style}} to {values.max():{style}})"

        lines = ["| Model | Click rate | Test-then-train AUC |", "|---|---|---|"]
        lines.append(f"| none: random items | {cell(random_click_rate, 'frozen', '.1%')} | |")
        for policy in POLICIES:
            figures = cell(click_rate, policy, ".1%"), cell(auc, policy, ".3f")
            lines.append(f"| {policy} | {' | '.join(figures)} |")
        return "\n".join(lines)
