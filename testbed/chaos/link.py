"""A loopback TCP relay whose connections can be cut."""

import socket
import threading
from contextlib import suppress

from testbed.process import free_port


class Link:
    """Relays connections to `target_port`."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._open: set[socket.socket] = set()
        self._down = False
        self._losing_replies = False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Ends every connection, and every new one until `mend`."""
        self._down = True
        self._end_connections()

    def lose_replies(self) -> None:
        """Requests arrive but replies do not, so a sender cannot tell that it succeeded."""
        self._losing_replies = True

    def mend(self) -> None:
        # A connection that lost bytes cannot go on.
        self._end_connections()
        self._down = self._losing_replies = False

    def close(self) -> None:
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _end_connections(self) -> None:
        for connection in self._open.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        if self._down:
            client.close()
            return
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.target_port)) as server,
        ):
            self._open.add(client)
            replies = threading.Thread(target=self._copy, args=[server, client, True], daemon=True)
            replies.start()
            self._copy(client, server, False)
            replies.join()
        self._open.discard(client)

    def _copy(self, source: socket.socket, sink: socket.socket, replies: bool) -> None:
        lost = False
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                lost = lost or (replies and self._losing_replies)
                if not lost:
                    sink.sendall(data)
                elif not self._losing_replies:
                    break
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
