"""Serves a DLRM over HTTP, and keeps it at its trainer's latest checkpoint.

    python examples/serve_dlrm.py checkpoints --master http://127.0.0.1:7400
    curl 127.0.0.1:8000/score --data '[{"user_id": "u7", "item_id": "i3", "price": 9.5}]'

`retrain_dlrm.py` writes the checkpoints, or `train_dlrm.py --checkpoints`. They hold the job too, so
this needs no config, job file or keys.
"""

import argparse
import contextlib
import json
import logging
import signal
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import torch
from torchrec import EmbeddingBagCollection
from torchrec.models.dlrm import DLRM

import headrace
from headrace.torch import Follower, TorchRecBatch, embedding_configs, list_checkpoints

EMBEDDING_DIM = 16
REFRESH_SECONDS = 0.2
MAX_BODY_BYTES = 16 << 20


class Scorer(torch.nn.Module):
    """The trainer's model, under the same names, and not sharded."""

    def __init__(self, features: headrace.Transform) -> None:
        super().__init__()
        self.is_weighted = any(features.weighted)
        # Without `is_weighted`, this would drop the weights of ids that sharded training applies.
        embeddings = EmbeddingBagCollection(
            embedding_configs(features, EMBEDDING_DIM), is_weighted=self.is_weighted
        )
        over = [64, len(features.label_names)]
        self.dlrm = DLRM(embeddings, len(features.dense_names), [32, EMBEDDING_DIM], over)

    def forward(self, batch: TorchRecBatch) -> torch.Tensor:
        logits: torch.Tensor = self.dlrm(batch.dense_features, batch.sparse_features)
        return logits.sigmoid()


def score(follower: Follower, model: Scorer, rows: bytes) -> dict[str, Any]:
    """Each label's probability for each row, with features and weights from one checkpoint."""
    with follower.pinned() as checkpoint, torch.no_grad():
        assert checkpoint is not None
        transform = follower.transform
        if any(transform.weighted) != model.is_weighted:
            raise headrace.HeadraceError(
                "the job has gained or lost id weights; restart the server"
            )
        batch = transform(rows)
        labels = transform.label_names
        scores = model(batch.to_torchrec()) if len(batch) else torch.zeros(0, len(labels))
    by_label = dict(zip(labels, scores.T.tolist(), strict=True))
    return {"checkpoint": checkpoint.number, "scores": by_label}


def handler(follower: Follower, model: Scorer) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            status, reply = self.answer()
            body = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def answer(self) -> tuple[HTTPStatus, dict[str, Any]]:
            length = self.headers.get("Content-Length", "")
            if self.path != "/score":
                return HTTPStatus.NOT_FOUND, {"error": "post rows to /score"}
            if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
                return HTTPStatus.BAD_REQUEST, {"error": "give a Content-Length of up to 16 MiB"}
            try:
                return HTTPStatus.OK, score(follower, model, self.rfile.read(int(length)))
            except headrace.InvalidError as error:
                return HTTPStatus.BAD_REQUEST, {"error": str(error)}
            except headrace.HeadraceError as error:
                return HTTPStatus.SERVICE_UNAVAILABLE, {"error": str(error)}

        def log_request(self, *_: object) -> None:
            """Only errors are worth a line each."""

    return Handler


def keep_fresh(follower: Follower) -> None:
    known = None
    while True:
        try:
            follower.refresh()
        except Exception as error:  # this thread must outlive any one failure
            if str(error) != known:
                logging.error("cannot move to the latest checkpoint: %s", error)
            known = str(error)
        time.sleep(REFRESH_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a DLRM that follows its trainer.")
    add = parser.add_argument
    add("checkpoints", help="the trainer's folder, or s3://bucket/prefix")
    add("--port", type=int, default=8000, help="on loopback")
    add("--key", metavar="FILE", help="the trainer's key, if it encrypts")
    add("--features", metavar="URL", help="the service that gives derived columns")
    add("--master", metavar="URL", help="the master that shows this model in its status")
    add("--sla", metavar="TIME", help="how old the weights may be, like 10s; needs --master")
    arguments = parser.parse_args()

    folder = arguments.checkpoints
    if not list_checkpoints(folder):
        print(f"waiting for the first checkpoint in {folder}", flush=True)
    while not list_checkpoints(folder):
        time.sleep(REFRESH_SECONDS)
    model = Scorer(headrace.Transform.from_checkpoint(folder, key=arguments.key)).eval()
    with Follower(
        folder,
        model,
        key=arguments.key,
        features=arguments.features,
        master=arguments.master,
        freshness_sla=arguments.sla,
    ) as follower:
        while follower.refresh() is None:
            time.sleep(REFRESH_SECONDS)
        threading.Thread(target=keep_fresh, args=[follower], daemon=True).start()
        with ThreadingHTTPServer(("127.0.0.1", arguments.port), handler(follower, model)) as server:
            print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
            server.serve_forever()


if __name__ == "__main__":
    # So that `kill` closes the Follower too, and the status does not take this server for dead.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        main()
