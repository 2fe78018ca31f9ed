"""Compares a frozen, a periodically retrained and a continuously trained model on simulated users."""

import argparse
import sys
import tempfile
from pathlib import Path

import pyarrow.compute as pc
import torch

from testbed.checkout import ROOT
from testbed.loop.chart import draw
from testbed.loop.results import Results
from testbed.loop.run import LABEL_DELAY_HOURS, Outcome, Plan, run
from testbed.process import unwind_on_sigterm


def parse(words: list[str] | None) -> tuple[Plan, Path]:
    parser = argparse.ArgumentParser(prog="make loop ARGS=", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=int, default=Plan.seeds, help="how many worlds")
    add("--warm-up", type=int, default=Plan.warm_up, help="hours of random items, to start from")
    add("--hours", type=int, default=Plan.hours, help="simulated hours after those")
    add("--period", type=int, default=Plan.period, help="hours between periodic retrainings")
    add(
        "--half-life", type=float, default=Plan.half_life, help="of tastes, in hours; inf: no drift"
    )
    add("--chart", type=Path, default=ROOT / "docs" / "loop.svg", help="an .svg or .png to write")
    arguments = vars(parser.parse_args(words))
    chart, plan = arguments.pop("chart"), Plan(**arguments)
    if min(plan.seeds, plan.hours, plan.period) < 1 or not plan.half_life > 0:
        parser.error("--seeds, --hours, --period and --half-life must be above 0")
    if plan.warm_up <= LABEL_DELAY_HOURS:
        parser.error(f"--warm-up must be above {LABEL_DELAY_HOURS}, the hours that labels take")
    if chart.suffix not in (".svg", ".png") or not chart.parent.is_dir():
        parser.error("--chart must be an .svg or .png file in a folder that exists")
    return plan, chart


def main(words: list[str] | None = None) -> Outcome:
    plan, chart = parse(words)

    def show_progress(hour: int) -> None:
        if hour >= 0 and (hour + 1) % 12 == 0:
            print(f"simulated hour {hour + 1} of {plan.hours}", file=sys.stderr, flush=True)

    with tempfile.TemporaryDirectory(prefix="headrace-loop-") as folder:
        outcome = run(plan, Path(folder), show_progress)
    results = Results(plan, outcome.impressions)
    print(results.table())
    joined = pc.sum(outcome.impressions["click"]).as_py()
    print(
        f"\n{len(outcome.impressions):,} impressions; {joined:,} of {outcome.clicks_sent:,} clicks "
        "came within the join's window."
    )
    draw(results, chart)
    print(f"The chart is {chart}.")
    return outcome


if __name__ == "__main__":
    unwind_on_sigterm()
    torch.set_num_threads(1)  # the pipeline needs a core too
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
