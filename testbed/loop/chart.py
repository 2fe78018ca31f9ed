"""Draws the loop's results."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from testbed.loop.results import Measure, Results, auc, click_rate, random_click_rate

POINTS = 30
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {"continuous": "#0072B2", "periodic": "#E69F00", "frozen": "#CC79A7"}


def draw(results: Results, path: Path) -> None:
    plan = results.plan
    labels = {
        "continuous": "trained continuously",
        "periodic": f"retrained every {plan.period} hours",
        "frozen": "frozen",
    }
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    clicks, aucs = figure.subplots(1, 2)
    for policy, colour in COLOURS.items():
        _plot(clicks, results, click_rate, policy, color=colour, label=labels[policy])
        _plot(aucs, results, auc, policy, color=colour)
    _plot(clicks, results, random_click_rate, "frozen", color="grey", ls="--", label="random items")
    aucs.axhline(0.5, color="grey", ls="--")
    clicks.set_ylim(bottom=0)
    clicks.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for axes, title in [(clicks, "Click rate"), (aucs, "Test-then-train AUC")]:
        axes.set_title(title, loc="left")
        axes.set(xlabel="Simulated hours", xlim=(0, plan.hours))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 1.2, 2.4, 6], integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.suptitle(f"Simulated users whose tastes drift: mean and range of {plan.seeds} seeds")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    # With a fixed salt and no date, the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "loop", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _plot(axes: Any, results: Results, measure: Measure, policy: str, **style: Any) -> None:
    hours = range(results.plan.hours)
    width = max(1, len(hours) // POINTS)
    spans = [hours[start : start + width] for start in hours[::width]]
    middles = [(span.start + span.stop) / 2 for span in spans]
    values = np.array([results.by_seed(measure, policy, span) for span in spans])
    axes.plot(middles, values.mean(axis=1), **style)
    low, high = values.min(axis=1), values.max(axis=1)
    axes.fill_between(middles, low, high, color=style["color"], alpha=0.15, linewidth=0)
