"""Sends rows to ingest nodes."""

from __future__ import annotations

import json
import os
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from headrace import _native
from headrace._rows import json_encoder
from headrace.errors import InvalidError, WaitTimeout

# An iterable of dicts is encoded this many rows at a time, so that it can be endless.
_ROWS_AT_A_TIME = 8192


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Rows = Mapping[str, Any] | Iterable[Mapping[str, Any]] | _ArrowStream


@dataclass(frozen=True)
class RejectedRow:
    row: int
    """Its place, from 0, among all the rows that the producer has queued."""
    column: str | None
    reason: str


@dataclass(frozen=True)
class Receipt:
    """What became of the rows sent since the last flush."""

    accepted: int
    rejected: list[RejectedRow]
    """The first 1,000. `headrace rejects` has them all."""
    rejected_count: int
    overflowed: int
    unknown_fields: list[str]


class Producer:
    """Queues rows and sends them in the background: in order, and once each through any retry.

    Args:
        address: An ingest node's URL, or several to fail over between.
        id: Becomes the rows' `_producer`, and gives `sequence` its meaning. Random by default.
        timeout: Seconds that a call may wait with no node answering. The rows stay queued.
        block: If false, `send` never waits: rows that find the buffer full are dropped and counted.
        buffer_bytes: The most that is queued.
        token: The token for a service. By default `HEADRACE_TOKEN`.
        ca_file: The authorities to trust at an https address. By default `HEADRACE_CA_FILE`, or
            else the system's.
    """

    def __init__(
        self,
        address: str | Sequence[str],
        *,
        id: str | None = None,
        timeout: float = 60.0,
        block: bool = True,
        buffer_bytes: int = 64 << 20,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if not timeout >= 0:
            raise InvalidError("timeout must be 0 or more seconds")
        if not 0 < buffer_bytes < 1 << 32:
            raise InvalidError("buffer_bytes must be more than 0 and less than 4 GiB")
        addresses = [address] if isinstance(address, str) else list(address)
        native = _native.Producer(addresses, id, timeout, buffer_bytes, token, ca_file)
        self.id: str = native.id
        self._native: _native.Producer | None = native
        self._final_stats = ""
        self._block = block
        self._unclosed = weakref.finalize(self, _flush_forgotten, native, os.getpid())

    def send(self, rows: Rows, *, sequence: int | None = None) -> bool:
        """Queues events: a dict, dicts, or any Arrow table, batch or stream.

        With `sequence`, the rows go as one request of that number, which a later run with the same
        `id` can repeat safely. Returns false if `block=False` made it drop any.
        """
        return self._send(rows, False, sequence)

    def send_outcomes(self, rows: Rows, *, sequence: int | None = None) -> bool:
        """Like `send`, for the outcomes of a `[join]`. They are numbered apart from events."""
        return self._send(rows, True, sequence)

    def flush(self) -> Receipt:
        """Waits until all that was sent is acknowledged, and warns of whatever was not kept."""
        return _flush(self._open())

    def stats(self) -> dict[str, int]:
        """Counts of rows `queued`, `accepted`, `rejected`, `refused` and `overflowed`, and `retries`."""
        counts: dict[str, int] = json.loads(self._final_stats or self._open().stats())
        return counts

    def close(self, *, flush: bool = True) -> None:
        """Flushes, then lets go of the connections and of any rows that are still queued."""
        native, self._native = self._native, None
        if native is not None:
            self._unclosed.detach()
            try:
                if flush:
                    _flush(native)
            finally:
                self._final_stats = native.stats()

    def __enter__(self) -> Producer:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_error: object) -> None:
        # Whoever pressed Ctrl-C, or has just timed out, is not made to wait again.
        self.close(flush=not (kind and issubclass(kind, KeyboardInterrupt | WaitTimeout)))

    def _open(self) -> _native.Producer:
        if self._native is None:
            raise InvalidError("this Producer is closed; make a new one")
        return self._native

    def _send(self, rows: Rows, outcomes: bool, sequence: int | None) -> bool:
        if sequence is not None and not 0 <= sequence < 1 << 63:
            raise InvalidError("a sequence must be 0 or more, and less than 2**63")
        native, all_queued = self._open(), True
        for payload in _payloads(rows, whole=sequence is not None):
            all_queued &= native.send(payload, outcomes, sequence, self._block)
        return all_queued


def _payloads(rows: Any, whole: bool) -> Iterator[bytes | list[pa.RecordBatch]]:
    if isinstance(rows, pa.RecordBatch):
        yield [rows]
    elif hasattr(rows, "__arrow_c_stream__"):
        batches = pa.RecordBatchReader.from_stream(rows)
        yield from [list(batches)] if whole else ([batch] for batch in batches)
    elif hasattr(rows, "__arrow_c_array__"):
        yield [pa.record_batch(rows)]
    else:
        yield from _json_lines([rows] if isinstance(rows, Mapping) else rows, whole)


def _json_lines(rows: Iterable[Any], whole: bool) -> Iterator[bytes]:
    """Gives all the rows that can be encoded, and only then raises for those that cannot."""
    lines, skipped, first_fault = [], 0, ""
    for index, row in enumerate(rows):
        try:
            if not isinstance(row, Mapping):
                raise TypeError(f"a row must be a dict, not {type(row).__name__}")
            lines.append(json_encoder.encode(row))
        except (TypeError, ValueError) as error:
            skipped += 1
            first_fault = first_fault or f"row {index} of this call: {error}"
        if len(lines) == _ROWS_AT_A_TIME and not whole:
            yield "\n".join(lines).encode()
            lines = []
    yield "\n".join(lines).encode()
    if skipped:
        raise TypeError(f"{skipped} rows were left out and the others sent; first, {first_fault}")


def _flush(native: _native.Producer) -> Receipt:
    fields = json.loads(native.flush())
    receipt = Receipt(**fields | {"rejected": [RejectedRow(**row) for row in fields["rejected"]]})
    losses = []
    if receipt.rejected:
        first = receipt.rejected[0]
        column = f", column {first.column!r}" if first.column else ""
        losses.append(
            f"{receipt.rejected_count} rows were rejected (see `headrace rejects`); "
            f"the first is row {first.row}{column}: {first.reason}"
        )
    if receipt.overflowed:
        losses.append(f"{receipt.overflowed} rows were dropped because the buffer was full")
    if receipt.unknown_fields:
        losses.append(f"the table has no columns for the fields {receipt.unknown_fields[:10]}")
    for loss in losses:
        warnings.warn(loss, stacklevel=3)
    return receipt


def _flush_forgotten(native: _native.Producer, owner: int) -> None:
    """Runs when an open Producer is collected, or Python exits."""
    if os.getpid() == owner:
        _flush(native)
