"""Streams simulated clicks through an embedded Headrace into a DLRM that trains as they arrive,
and from its checkpoints into a server that scores new visits.
"""

import argparse
import json
import sys
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import headrace
from examples.train_dlrm import score, test_then_train
from headrace.torch import list_checkpoints
from testbed.checkout import EXAMPLES
from testbed.process import Process, free_port, unwind_on_sigterm, wait_for
from testbed.project import Project
from testbed.traffic import COLUMNS, Traffic

SENDS_A_SECOND = 10
REPORT_SECONDS = 3
VISITS_TO_SCORE = 2000

CONFIG = {"table": {"name": "clicks", "commit_interval": "200ms"}, "columns": COLUMNS}
JOB = {
    "name": "demo",
    "batch_size": 1024,
    "follow": True,
    "max_wait": "500ms",
    "freshness_sla": "5s",
    "passthrough": ["_accept_time"],
    "labels": [{"columns": ["click"]}],
    "dense": [{"columns": ["I*"], "ops": [{"op": "clamp", "min": 0}, {"op": "log1p"}]}],
    "sparse": [{"columns": ["C*"], "ops": [{"op": "hash", "buckets": 5003}]}],
}


def produce(url: str, sends: int, rows_a_send: int, stop: threading.Event) -> None:
    traffic = Traffic()
    start = time.monotonic()
    with headrace.Producer(url) as producer:
        for send in range(sends):
            if stop.wait(start + send / SENDS_A_SECOND - time.monotonic()):
                return
            producer.send(traffic.rows(rows_a_send))


def ages(batch: headrace.Batch) -> list[float]:
    """Seconds since the pipeline accepted each row."""
    accepted = batch.passthrough["_accept_time"].cast(pa.int64()).to_numpy()
    return list(time.time() - accepted / 1e6)


class Server(Process):
    """`examples/serve_dlrm.py`, and visits that no model has trained on to try it with."""

    def __init__(self, checkpoints: Path, master: str) -> None:
        port = free_port()
        options = ["--port", str(port), "--master", master]
        command = [sys.executable, str(EXAMPLES / "serve_dlrm.py"), str(checkpoints), *options]
        log = checkpoints.with_name("server.log")
        super().__init__("server", command, log, env={"OMP_NUM_THREADS": "1"})
        self.url = f"http://127.0.0.1:{port}/score"
        visits = Traffic(seed=1).rows(VISITS_TO_SCORE)
        self._clicks = torch.tensor(visits["click"].to_pylist(), dtype=torch.float32)
        self._request = json.dumps(visits.drop_columns("click").to_pylist()).encode()

    def try_out(self) -> tuple[int, float]:
        """The checkpoint that it serves, and that one's AUC. Checkpoint 0 while it starts."""
        self.check_running()
        if "listening on" not in self.output():
            return 0, torch.nan
        # Loopback, whatever proxy the environment names.
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url, self._request, timeout=60) as response:
            reply = json.load(response)
        logits = torch.tensor(reply["scores"]["click"]).logit(eps=1e-6)
        return reply["checkpoint"], score(logits, self._clicks)[1]


def report_training(
    loader: headrace.Loader, total_rows: int, checkpoints: Path, server: Server
) -> None:
    print("Each batch is scored before the model learns from it. Freshness is the time from")
    print("a row's acceptance until the model has trained on it. The last two columns come from")
    print(f"the server at {server.url}, which follows the trainer's checkpoints.\n")
    print(
        f"{'rows':>9} {'rows/s':>7} {'fresh p50':>10} {'fresh p99':>10} {'loss':>7} {'AUC':>7} "
        f"{'checkpoint':>11} {'its AUC':>8}"
    )
    rows, last_report = 0, time.monotonic()
    logits, labels, freshness = [], [], []
    for batch, batch_logits in test_then_train(loader, str(checkpoints)):
        rows += len(batch)
        logits.append(batch_logits)
        labels.append(torch.from_numpy(batch.labels).flatten())
        freshness += ages(batch)
        elapsed = time.monotonic() - last_report
        if elapsed >= REPORT_SECONDS or rows == total_rows:
            loss, auc = score(torch.cat(logits), torch.cat(labels))
            median, tail = np.percentile(freshness, [50, 99])
            rate = len(freshness) / elapsed
            served, served_auc = server.try_out()
            print(
                f"{rows:>9,} {rate:>7,.0f} {median:>8.2f} s {tail:>8.2f} s {loss:>7.4f} {auc:>7.4f} "
                + (f"{served:>11} {served_auc:>8.4f}" if served else f"{'starting':>11}"),
                flush=True,
            )
            logits, labels, freshness, last_report = [], [], [], time.monotonic()
    print(f"\nThe model trained on all {rows:,} rows that were sent.")
    last = list_checkpoints(checkpoints)[-1].number
    wait_for(lambda: server.try_out()[0] == last, "the server to catch up", timeout=120)
    print(f"The server has its last checkpoint, {last}, with an AUC of {server.try_out()[1]:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make demo ARGS=", description=__doc__)
    parser.add_argument("--seconds", type=int, default=45, help="how long traffic flows")
    parser.add_argument("--rate", type=int, default=5000, help="events a second")
    arguments = parser.parse_args()
    if arguments.seconds < 1 or arguments.rate < SENDS_A_SECOND:
        parser.error(f"--seconds must be at least 1, and --rate at least {SENDS_A_SECOND}")
    sends, rows_a_send = arguments.seconds * SENDS_A_SECOND, arguments.rate // SENDS_A_SECOND

    unwind_on_sigterm()
    torch.set_num_threads(1)  # the pipeline and the traffic need a core too
    stop = threading.Event()
    with (
        tempfile.TemporaryDirectory(prefix="headrace-demo-") as folder,
        Project(Path(folder), CONFIG) as project,
        ThreadPoolExecutor() as background,
        ExitStack() as stack,
    ):
        project.run("init")
        service = project.serve()
        print(f"Headrace is serving at {service.url}. Ctrl-C stops everything.")
        checkpoints = project.folder / "checkpoints"
        server = Server(checkpoints, service.url)
        server.spawn()
        stack.callback(server.kill)
        with headrace.Loader(service.url, JOB | {"end": sends * rows_a_send}) as loader:
            sending = background.submit(produce, service.url, sends, rows_a_send, stop)
            # Without this, a producer that failed would leave the trainer waiting for ever.
            sending.add_done_callback(lambda done: loader.close() if done.exception() else None)
            try:
                report_training(loader, sends * rows_a_send, checkpoints, server)
            finally:
                stop.set()
            sending.result()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
