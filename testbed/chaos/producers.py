"""Three kinds of producer under steady load, and one that sends what a fault or a check asks for.

A request counts as acknowledged only after the acknowledgement has come.
"""

import http.client
import json
import queue
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import count

import headrace
from testbed.chaos.events import EVENTS_A_HOT_KEY, FIRST_HOT_ID, clicked_keys, event
from testbed.chaos.ledger import Ledger, Loss, Request
from testbed.chaos.link import Link

IDS_A_PRODUCER = 10**9
FIRST_PROBE_ID = 8 * IDS_A_PRODUCER
MOST_ROWS_A_REQUEST = 100
ROWS_A_HOT_REQUEST = 500
SECONDS_BETWEEN_REQUESTS = 0.04
# A request that no node takes in this long fails the run.
PATIENCE_SECONDS = 120


def _post(node: Link, request: Request) -> bool:
    """Whether the rows were acknowledged. Any answer but that or "retry" is an error."""
    if request.is_clicks:
        route, rows = "/v1/outcomes", [{"key": k, "click": 1} for k in clicked_keys(request.ids)]
    else:
        route, rows = "/v1/events", [event(number) for number in request.ids]
    headers = {}
    if request.number:
        producer, sequence = request.number
        headers = {"Headrace-Producer": producer, "Headrace-Sequence": str(sequence)}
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
    """`clock_error` says by how many seconds the nodes' accept times may be off at the moment."""

    def __init__(
        self, nodes: Sequence[Link], seed: int, join: bool, clock_error: Callable[[], float]
    ) -> None:
        self.ledger = Ledger()
        self._nodes = nodes
        self._seed = seed
        self._join = join
        self._clock_error = clock_error
        self._closed = threading.Event()
        self._resting = False
        # Each request with the nodes to try, in turn.
        self._errands: queue.Queue[tuple[Request, Sequence[int]]] = queue.Queue()
        self._errand_sequences = {False: count(), True: count()}
        self._hot_ids = count(FIRST_HOT_ID, EVENTS_A_HOT_KEY)
        self._probe_ids = count(FIRST_PROBE_ID)
        kinds: list[Callable[[Iterator[range]], None]] = [
            self._send_with_the_client,
            self._post_with_sequences,
            self._post_once,
        ]
        self._busy = [False] * len(kinds)
        threads = ThreadPoolExecutor(len(kinds) + 1)
        self._running = [threads.submit(kind, self._batches(n)) for n, kind in enumerate(kinds)]
        self._running.append(threads.submit(self._run_errands))

    def check(self) -> None:
        """Raises what a producer raised."""
        for producer in self._running:
            if producer.done():
                producer.result()

    def rest(self) -> None:
        """Ends the load with a row to each node alone, since failover hides one that refuses all."""
        self._resting = True
        for node in range(len(self._nodes)):
            number = next(self._probe_ids)
            self._add_errand(range(number, number + 1), False, [node])

    def are_at_rest(self) -> bool:
        return not any(self._busy) and not self._errands.unfinished_tasks

    def resume(self) -> None:
        self._resting = False

    def close(self) -> None:
        self._closed.set()

    def send_hot_key(self) -> None:
        first = next(self._hot_ids)
        for start in range(first, first + EVENTS_A_HOT_KEY, ROWS_A_HOT_REQUEST):
            for is_clicks in (False, True):
                ids = range(start, start + ROWS_A_HOT_REQUEST)
                self._add_errand(ids, is_clicks, self._nodes_from(start // ROWS_A_HOT_REQUEST))

    def resend(self, loss: Loss) -> None:
        for request in self.ledger.report(loss):
            self._errands.put((request, self._nodes_from(loss.node)))
            self.ledger.resent += 1

    def _batches(self, producer: int) -> Iterator[range]:
        sizes = random.Random(self._seed + producer)
        ids = range(producer * IDS_A_PRODUCER, producer * IDS_A_PRODUCER)
        while not self._closed.wait(SECONDS_BETWEEN_REQUESTS):
            self._busy[producer] = True
            if not self._resting:
                ids = range(ids.stop, ids.stop + sizes.randint(1, MOST_ROWS_A_REQUEST))
                yield ids
            self._busy[producer] = False

    def _send_with_the_client(self, batches: Iterator[range]) -> None:
        """Arrow over gRPC; the retries and the failover are the client's own."""
        urls = [node.url for node in self._nodes]
        with headrace.Producer(urls, timeout=PATIENCE_SECONDS) as producer:
            for ids in batches:
                request = self._enter(Request(ids, nodes=set(range(len(urls)))))
                with self._on_its_way(request):
                    producer.send([event(number) for number in ids])
                    producer.flush()
                request.acknowledged = True

    def _post_with_sequences(self, batches: Iterator[range]) -> None:
        """JSON over HTTP. With a join, clicks come before their events as often as after."""
        click_sequences = count()
        for sequence, ids in enumerate(batches):
            requests = [Request(ids, False, ("numbered", sequence))]
            if self._join and clicked_keys(ids):
                clicks = Request(ids, True, ("numbered", next(click_sequences)))
                requests.insert(sequence % 2, clicks)
            for request in requests:
                assert request.number
                # Neighbouring sequences start at different nodes, so they reach Kafka out of order.
                nodes = self._nodes_from(request.number[1] // 2)
                self._post_until_acknowledged(self._enter(request), nodes)

    def _post_once(self, batches: Iterator[range]) -> None:
        """No producer id and no retry, so that only the spool's numbering keeps these single."""
        for number, ids in enumerate(batches):
            node = number % len(self._nodes)
            request = self._enter(Request(ids, nodes={node}))
            with self._on_its_way(request):
                request.acknowledged = _post(self._nodes[node], request)

    def _add_errand(self, ids: range, is_clicks: bool, nodes: Sequence[int]) -> None:
        number = ("errands", next(self._errand_sequences[is_clicks]))
        self._errands.put((self._enter(Request(ids, is_clicks, number)), nodes))

    def _run_errands(self) -> None:
        while not self._closed.is_set():
            with suppress(queue.Empty):
                self._post_until_acknowledged(*self._errands.get(timeout=0.1))
                self._errands.task_done()

    def _post_until_acknowledged(self, request: Request, nodes: Sequence[int]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for attempt in count():
            node = nodes[attempt % len(nodes)]
            request.nodes.add(node)
            with self._on_its_way(request):
                answered = _post(self._nodes[node], request)
            if answered:
                request.acknowledged = True
                return
            self.ledger.failovers += 1
            if self._closed.wait(SECONDS_BETWEEN_REQUESTS) or time.monotonic() > deadline:
                raise TimeoutError(f"no ingest node acknowledged {request}")

    def _nodes_from(self, first: int) -> list[int]:
        return [(first + n) % len(self._nodes) for n in range(len(self._nodes))]

    def _enter(self, request: Request) -> Request:
        self.ledger.requests.append(request)
        return request

    @contextmanager
    def _on_its_way(self, request: Request) -> Iterator[None]:
        start, error = time.time(), self._clock_error()
        yield
        error = max(error, self._clock_error())
        request.earliest = min(request.earliest, start - error)
        request.latest = max(request.latest, time.time() + error)
