"""Counts the files that any process opens in some folders, with Linux's inotify."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

IN_OPEN = 0x20
IN_ISDIR = 0x4000_0000
EVENT = struct.Struct("iIII")


class Opens:
    def __init__(self, folders: Iterable[Path]) -> None:
        self.files: list[str] = []
        """The names of the files that were opened, as of the last `update`."""
        self.listings = 0
        """How often one of the folders was opened."""
        libc = ctypes.CDLL(None, use_errno=True)
        self._queue = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        for folder in folders:
            if libc.inotify_add_watch(self._queue, bytes(folder), IN_OPEN) < 0:
                raise OSError(ctypes.get_errno(), f"cannot watch {folder}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.update()
        os.close(self._queue)

    def update(self) -> Self:
        with suppress(BlockingIOError):
            while events := os.read(self._queue, 1 << 16):
                at = 0
                while at < len(events):
                    _, mask, _, length = EVENT.unpack_from(events, at)
                    at += EVENT.size + length
                    # An overflow of the queue counts as a file, with no name.
                    if mask & IN_ISDIR:
                        self.listings += 1
                    else:
                        self.files.append(os.fsdecode(events[at - length : at].rstrip(b"\0")))
        return self
