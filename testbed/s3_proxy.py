"""A loopback relay in front of an S3 server, which delays requests and injects S3's faults."""

import os
import random
import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import Enum, auto
from fcntl import F_SETPIPE_SZ, fcntl
from io import BufferedReader
from typing import Self

PIPE_BYTES = 1 << 20


class Fault(Enum):
    THROTTLED = auto()  # 503 SlowDown
    SILENT = auto()  # no reply until the client gives up
    REPLY_LOST = auto()  # the write lands, and the connection closes
    FALSE_ERROR = auto()  # the write lands, and the reply is 500
    LATE = auto()  # the write lands after the client has given up
    CONFLICT = auto()  # 409, as when another conditional write is under way and then fails
    UNCONDITIONAL = auto()  # If-None-Match is ignored


@dataclass(frozen=True)
class Request:
    head: bytes
    body: bytes

    @property
    def method(self) -> str:
        return self.head.split()[0].decode()

    @property
    def path(self) -> str:
        return self.head.split()[1].decode()

    @property
    def is_conditional(self) -> bool:
        return b"\nif-none-match:" in self.head.lower()


Plan = Callable[[Request], Fault | None]


def at_random(seed: int) -> Plan:
    """Faults in about one request in ten, and in one conditional write in three."""
    dice = random.Random(seed)

    def plan(request: Request) -> Fault | None:
        faults = [Fault.THROTTLED] * 8 + [Fault.SILENT]
        if request.is_conditional:
            faults += [Fault.REPLY_LOST, Fault.FALSE_ERROR, Fault.CONFLICT] * 8 + [Fault.LATE]
        roll = dice.randrange(100)
        return faults[roll] if roll < len(faults) else None

    return plan


class S3Proxy:
    """`plan` and `delay`, in seconds, may be changed at any time. `injected` counts the faults."""

    def __init__(self, target_port: int, plan: Plan | None = None, delay: float = 0) -> None:
        self.plan = plan
        self.delay = delay
        self.injected: Counter[Fault] = Counter()
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=_copy, args=[server, client], daemon=True)
            replies.start()
            with suppress(OSError), closing(client.makefile("rb")) as requests:
                while request := _read_request(requests):
                    time.sleep(self.delay)
                    if fault := self.plan and self.plan(request):
                        self.injected[fault] += 1
                        self._inject(fault, request, client)
                        break
                    server.sendall(request.head + request.body)
            for end in (client, server):
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
            replies.join()

    def _inject(self, fault: Fault, request: Request, client: socket.socket) -> None:
        if fault in (Fault.SILENT, Fault.LATE):
            client.recv(1)
        if fault in (Fault.REPLY_LOST, Fault.FALSE_ERROR, Fault.LATE):
            with socket.create_connection(self._target) as server:
                server.sendall(request.head + request.body)
                server.recv(1)
        replies = {
            Fault.THROTTLED: (503, "<Error><Code>SlowDown</Code></Error>"),
            Fault.FALSE_ERROR: (500, "<Error><Code>InternalError</Code></Error>"),
            Fault.CONFLICT: (409, "<Error><Code>ConditionalRequestConflict</Code></Error>"),
            Fault.UNCONDITIONAL: (200, ""),
        }
        if fault in replies:
            status, body = replies[fault]
            headers = f'ETag: "0"\r\nConnection: close\r\nContent-Length: {len(body)}'
            client.sendall(f"HTTP/1.1 {status} Injected\r\n{headers}\r\n\r\n{body}".encode())


def _read_request(requests: BufferedReader) -> Request | None:
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (line := requests.readline()):
            return None
        head += line
    length = re.search(rb"\ncontent-length: *(\d+)", head, re.IGNORECASE)
    return Request(head, requests.read(int(length[1])) if length else b"")


def _copy(source: socket.socket, sink: socket.socket) -> None:
    """Within the kernel, so that the relay takes little of a benchmark's CPU."""
    out, into = os.pipe()
    with suppress(OSError):
        fcntl(into, F_SETPIPE_SZ, PIPE_BYTES)
    with suppress(OSError):
        while left := os.splice(source.fileno(), into, PIPE_BYTES):
            while left:
                left -= os.splice(out, sink.fileno(), left)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
    os.close(out)
    os.close(into)
