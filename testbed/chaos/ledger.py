"""What the producers sent and were told, and which of it Headrace has reported lost."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field


@dataclass(slots=True)
class Request:
    """The events with these ids, or the clicks that go with them."""

    ids: range
    is_clicks: bool = False
    # A request with a producer and a sequence can be sent again, and must still count once.
    number: tuple[str, int] | None = None
    # The nodes that may have taken it.
    nodes: set[int] = field(default_factory=set)
    # Whichever did gave it an accept time between these.
    earliest: float = math.inf
    latest: float = -math.inf
    # If not, the table may hold it once, or not at all.
    acknowledged: bool = False
    reported_lost: bool = False


@dataclass(frozen=True)
class Loss:
    """A node's report that it has lost what it accepted between two times."""

    node: int
    start: float
    end: float

    def covers(self, request: Request) -> bool:
        in_time = request.earliest <= self.end and self.start <= request.latest
        return in_time and self.node in request.nodes


@dataclass
class Ledger:
    requests: list[Request] = field(default_factory=list)
    failovers: int = 0
    resent: int = 0

    def events(self) -> list[Request]:
        return [request for request in self.requests if not request.is_clicks]

    def owed(self) -> Iterator[int]:
        """The ids that the table must come to hold."""
        return ids_of(r for r in self.events() if r.acknowledged and not r.reported_lost)

    def report(self, loss: Loss) -> list[Request]:
        """Returns the requests to send again. The others that the loss covers are written off."""
        covered = [request for request in self.requests.copy() if loss.covers(request)]
        for request in covered:
            request.reported_lost = request.number is None
        return [request for request in covered if request.number is not None]


def ids_of(requests: Iterable[Request]) -> Iterator[int]:
    return (number for request in requests for number in request.ids)
