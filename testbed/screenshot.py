"""Photographs the status page of a running pipeline, in which one trainer slows down."""

import argparse
import io
import tempfile
import time
from pathlib import Path

from PIL import Image

from testbed.browser import Tab, running_browser
from testbed.checkout import ROOT
from testbed.kafka import running_broker
from testbed.live_pipeline import live_pipeline
from testbed.process import unwind_on_sigterm

EVENTS_A_SECOND = 2000
HEALTHY_SECONDS = 70
SLOWED_SECONDS = 40


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m testbed.screenshot", description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "docs" / "status.png")
    parser.add_argument("--dark", action="store_true")
    arguments = parser.parse_args()
    unwind_on_sigterm()
    with (
        tempfile.TemporaryDirectory(prefix="headrace-screenshot-") as folder,
        running_broker() as broker,
        live_pipeline(Path(folder), {"brokers": broker.address, "topic": "clicks"}) as pipeline,
    ):
        print(f"The page is at {pipeline.master.url}", flush=True)
        slows_at = time.monotonic() + HEALTHY_SECONDS
        pipeline.train("ctr", "5s")
        pipeline.train("ranker", "10s", lambda: 1.2 if time.monotonic() > slows_at else 0.2)
        pipeline.produce(EVENTS_A_SECOND)
        time.sleep(HEALTHY_SECONDS + SLOWED_SECONDS)
        with running_browser(Path(folder) / "browser") as browser:
            tab = Tab(browser, width=1200, scale=1.5)
            tab.prefer("dark" if arguments.dark else "light")
            tab.open(pipeline.master.url)
            tab.wait_for_text(".job.bad", "ranker")
            tab.wait_for_text(".rejects", "price")
            tab.wait_for_text(".past", "Past problems")
            image = Image.open(io.BytesIO(tab.screenshot())).convert("RGB")
    image.quantize(256, Image.Quantize.MEDIANCUT).save(arguments.output, optimize=True)


if __name__ == "__main__":
    main()
