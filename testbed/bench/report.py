"""Turns figures into Markdown tables and the chart, and puts them in the docs."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import psutil

from testbed.checkout import ROOT

DOCS = ROOT / "docs"
CHART = DOCS / "performance.svg"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the figures right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        figures = map(str.rjust, cells[1:], widths[1:])
        return "| " + " | ".join([cells[0].ljust(widths[0]), *figures]) + " |"

    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(map(line, [header, rule, *rows]))


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = ", ".join(
        f"{p} {version(p)}"
        for p in ("pyarrow", "numpy", "polars", "duckdb", "ray", "tensorflow-cpu")
    )
    return (
        f"{model[1] if model else os.uname().machine}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of memory. Peers: {peers}."
    )


def update_page(part: str, text: str) -> None:
    """Replaces what stands between the part's markers, in whichever page has them."""
    opening, closing = f"<!-- {part} -->\n", f"<!-- /{part} -->"
    for page in DOCS.glob("*.md"):
        before, found, rest = page.read_text().partition(opening)
        if found and closing in rest:
            page.write_text(f"{before}{opening}{text}\n{rest[rest.index(closing) :]}")
            return
    raise SystemExit(f"No page in {DOCS} has markers for '{part}'.")


def draw_chart(rates: Mapping[str, Mapping[str, float]]) -> None:
    """One panel a workload, one bar a contender."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "headrace"})
    figure = Figure(figsize=(3.2 * len(rates) + 1, 3), layout="constrained")
    figure.suptitle("Thousands of input rows per CPU-second, from Parquet files to NumPy batches")
    panels = figure.subplots(1, len(rates), sharey=True, squeeze=False)[0]
    for panel, (title, contenders) in zip(panels, rates.items(), strict=True):
        names = [name for name in reversed(list(contenders)) if name != "Floor"]
        colours = ["#1f6feb" if name == "Headrace" else "#9aa4af" for name in names]
        bars = panel.barh(names, [contenders[name] / 1e3 for name in names], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set_title(title, fontsize=10, loc="left")
        panel.margins(x=0.25)
        panel.set_xticks([])
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(CHART, metadata={"Date": None})
