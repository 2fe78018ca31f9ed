"""Three kinds of producer, and the ledger of what they were told.

An id enters `acknowledged` only after the acknowledgement has come.
"""

import http.client
import json
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import headrace
from testbed.chaos.events import event, is_clicked
from testbed.chaos.link import Link

IDS_A_PRODUCER = 10**9
MOST_ROWS_A_REQUEST = 100
SECONDS_BETWEEN_REQUESTS = 0.04
# A request that no node takes in this long fails the run.
PATIENCE_SECONDS = 120


@dataclass
class Ledger:
    acknowledged: set[int] = field(default_factory=set)
    # Sent once with no answer: the table may hold each of these once, or not at all.
    in_doubt: set[int] = field(default_factory=set)
    # For each id with a click, the times between which the click was accepted.
    clicks: dict[int, tuple[float, float]] = field(default_factory=dict)
    failovers: int = 0


def _post(node: Link, route: str, rows: Sequence[Any], headers: dict[str, str]) -> bool:
    """Whether the rows were acknowledged. Any answer but that or "retry" is an error."""
    body = "\n".join(map(json.dumps, rows)).encode()
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", node.port, timeout=1)) as connection:
            connection.request("POST", route, body, headers)
            response = connection.getresponse()
            reply = response.read()
    except (OSError, http.client.HTTPException):
        return False
    if response.status in (429, 503):
        return False
    if response.status != 200 or json.loads(reply)["accepted"] != len(rows):
        raise RuntimeError(f"ingest answered {response.status}: {reply!r}")
    return True


class Producers:
    def __init__(self, nodes: Sequence[Link], seed: int, join: bool) -> None:
        self.ledger = Ledger()
        self._nodes = nodes
        self._seed = seed
        self._join = join
        self._finishing = threading.Event()
        self._abandoned = threading.Event()
        kinds: list[Callable[[Iterator[range]], None]] = [
            self._send_with_the_client,
            self._post_with_sequences,
            self._post_once,
        ]
        self._threads = ThreadPoolExecutor(len(kinds))
        self._running = [
            self._threads.submit(kind, self._requests(number)) for number, kind in enumerate(kinds)
        ]

    def check(self) -> None:
        """Raises what a producer raised."""
        for producer in self._running:
            if producer.done():
                producer.result()

    def finish(self) -> Ledger:
        """Sends nothing new, and waits for what is on its way."""
        self._finishing.set()
        self._threads.shutdown()
        self.check()
        return self.ledger

    def close(self) -> None:
        self._finishing.set()
        self._abandoned.set()

    def _requests(self, producer: int) -> Iterator[range]:
        sizes = random.Random(self._seed + producer)
        ids = range(producer * IDS_A_PRODUCER, producer * IDS_A_PRODUCER)
        while not self._finishing.wait(SECONDS_BETWEEN_REQUESTS):
            ids = range(ids.stop, ids.stop + sizes.randint(1, MOST_ROWS_A_REQUEST))
            yield ids

    def _send_with_the_client(self, requests: Iterator[range]) -> None:
        """Arrow over gRPC; the retries and the failover are the client's own."""
        urls = [node.url for node in self._nodes]
        with headrace.Producer(urls, timeout=PATIENCE_SECONDS) as producer:
            for ids in requests:
                producer.send([event(number) for number in ids])
                producer.flush()
                self.ledger.acknowledged.update(ids)

    def _post_with_sequences(self, requests: Iterator[range]) -> None:
        """JSON over HTTP. With a join, clicks come before their events as often as after."""
        click_sequences = count()

        def click(ids: range) -> None:
            if self._join and (clicked := list(filter(is_clicked, ids))):
                start = time.time()
                outcomes = [{"id": number, "click": 1} for number in clicked]
                self._post_until_acknowledged("/v1/outcomes", outcomes, next(click_sequences))
                self.ledger.clicks.update(dict.fromkeys(clicked, (start, time.time())))

        for sequence, ids in enumerate(requests):
            clicks_first = sequence % 2 == 0
            if clicks_first:
                click(ids)
            self._post_until_acknowledged("/v1/events", [event(n) for n in ids], sequence)
            self.ledger.acknowledged.update(ids)
            if not clicks_first:
                click(ids)

    def _post_until_acknowledged(self, route: str, rows: Sequence[Any], sequence: int) -> None:
        headers = {"Headrace-Producer": "numbered", "Headrace-Sequence": str(sequence)}
        deadline = time.monotonic() + PATIENCE_SECONDS
        # Neighbouring sequences start at different nodes, so they reach Kafka out of order.
        for attempt in count(sequence // 2):
            if _post(self._nodes[attempt % len(self._nodes)], route, rows, headers):
                return
            self.ledger.failovers += 1
            if self._abandoned.wait(SECONDS_BETWEEN_REQUESTS) or time.monotonic() > deadline:
                raise TimeoutError(f"no ingest node acknowledged sequence {sequence}")

    def _post_once(self, requests: Iterator[range]) -> None:
        """No producer id and no retry, so that only the spool's numbering keeps these single."""
        for number, ids in enumerate(requests):
            node = self._nodes[number % len(self._nodes)]
            answered = _post(node, "/v1/events", [event(n) for n in ids], {})
            (self.ledger.acknowledged if answered else self.ledger.in_doubt).update(ids)
