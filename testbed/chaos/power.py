"""A power cut: a folder goes back to what had been synced, as little as POSIX allows.

A file goes back to its last fsync, and may keep a torn part of what was appended since. A folder's
entries go back to the folder's last fsync, so creating, renaming and deleting are undone too.
`record_syncs.c` records the syncs. Overwriting is undone only in a file's first 16 KiB.
"""

import hashlib
import os
import random
import shutil
import struct
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed.checkout import cached

SOURCE = Path(__file__).with_name("record_syncs.c")
HEAD_BYTES = 16 << 10
# Linux's `struct linux_dirent64`: inode, offset, length of the entry, type. The name follows.
DIRECTORY_ENTRY = struct.Struct("=QqHB")
TYPE_OF_FOLDER = 4


@dataclass(frozen=True)
class Entry:
    inode: int
    is_folder: bool


@dataclass(frozen=True)
class Contents:
    length: int = 0
    head: bytes = b""


def recording(disks: Sequence["SyncedFolder"]) -> dict[str, str]:
    """The variables of a process whose syncs on these disks are to count."""

    def build(folder: Path) -> None:
        flags = ["-shared", "-fPIC", "-O2", "-Wall", "-Wextra"]
        subprocess.run(["cc", *flags, "-o", str(folder / "syncs.so"), str(SOURCE)], check=True)

    built = cached(f"syncs-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]}", build)
    return {
        "LD_PRELOAD": str(built / "syncs.so"),
        "HEADRACE_RECORD_SYNCS": ":".join(str(disk.root) for disk in disks),
    }


class SyncedFolder:
    """What lies in `files` can lose power. Whatever is there at the start counts as synced."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.files = self.root / "files"
        self._kept = self.root / "kept"
        self._records = self.root.with_name(f"{root.name}.synced")
        for folder in (self.files, self._kept, self._records):
            folder.mkdir(parents=True, exist_ok=True)
        self._entries: dict[int, dict[str, Entry]] = {}
        self._contents: dict[int, Contents] = {}
        self._count_all_as_synced()

    def slow_down(self) -> None:
        """Until the cut. Where syncs take no time, it would hardly ever find one under way."""
        (self._records / "slow").touch()

    def cut_power(self, dice: random.Random) -> Counter[str]:
        """Every process that writes here must be dead. Returns how much was dropped."""
        (self._records / "slow").unlink(missing_ok=True)
        dropped: Counter[str] = Counter()
        for path, entry in _walk(self.files):
            self._keep(path, entry)
        self._roll_back_folder(self.files, self.files.stat().st_ino, dice, dropped)
        self._count_all_as_synced()
        return dropped

    def _roll_back_folder(
        self, folder: Path, inode: int, dice: random.Random, dropped: Counter[str]
    ) -> None:
        record = self._record(inode)
        synced = self._entries.get(inode, {}) if record is None else _parse_entries(record)
        found = _list(folder)
        for name, entry in found.items():
            if synced.get(name) == entry:
                continue
            if entry.is_folder:
                shutil.rmtree(folder / name)
            else:
                (folder / name).unlink()
            dropped["names"] += 1
        for name, entry in synced.items():
            path, kept = folder / name, self._kept / str(entry.inode)
            if entry.is_folder:
                path.mkdir(exist_ok=True)
                self._roll_back_folder(path, entry.inode, dice, dropped)
            elif kept.exists():
                if found.get(name) != entry:
                    path.hardlink_to(kept)
                dropped["bytes"] += self._roll_back_file(path, entry.inode, dice)
            else:
                # Its name was synced, but it was deleted before any of its bytes were.
                path.touch()

    def _roll_back_file(self, path: Path, inode: int, dice: random.Random) -> int:
        synced = self._contents.get(inode, Contents())
        if (record := self._record(inode)) is not None:
            synced = Contents(int.from_bytes(record[:8], sys.byteorder), record[8:])
        with path.open("r+b") as file:
            if file.read(len(synced.head)) != synced.head:
                file.seek(0)
                file.write(synced.head)
            length = file.seek(0, os.SEEK_END)
            if length <= synced.length:
                return 0
            written = dice.choice([synced.length, dice.randrange(synced.length, length)])
            file.truncate(written)
            # A file's length can reach the disk before its bytes do, which then read as zeros.
            if dice.random() < 1 / 3:
                file.truncate(length)
        return length - written

    def _record(self, inode: int) -> bytes | None:
        folder = self._records / str(inode)
        times = [name for name in os.listdir(folder) if "." not in name] if folder.exists() else []
        return (folder / max(times)).read_bytes() if times else None

    def _keep(self, path: Path, entry: Entry) -> None:
        kept = self._kept / str(entry.inode)
        if not entry.is_folder and not kept.exists():
            kept.hardlink_to(path)

    def _count_all_as_synced(self) -> None:
        self._entries = {self.files.stat().st_ino: _list(self.files)}
        self._contents = {}
        for path, entry in _walk(self.files):
            if entry.is_folder:
                self._entries[entry.inode] = _list(path)
                continue
            self._keep(path, entry)
            with path.open("rb") as file:
                self._contents[entry.inode] = Contents(path.stat().st_size, file.read(HEAD_BYTES))
        for kept in self._kept.iterdir():
            if int(kept.name) not in self._contents:
                kept.unlink()
        for records in self._records.iterdir():
            shutil.rmtree(records)


def _list(folder: Path) -> dict[str, Entry]:
    with os.scandir(folder) as found:
        return {entry.name: Entry(entry.inode(), entry.is_dir()) for entry in found}


def _walk(folder: Path) -> Iterator[tuple[Path, Entry]]:
    for name, entry in _list(folder).items():
        yield folder / name, entry
        if entry.is_folder:
            yield from _walk(folder / name)


def _parse_entries(record: bytes) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    start = 0
    while start < len(record):
        inode, _, length, kind = DIRECTORY_ENTRY.unpack_from(record, start)
        name = record[start + DIRECTORY_ENTRY.size : start + length].partition(b"\0")[0]
        if name not in (b".", b".."):
            entries[os.fsdecode(name)] = Entry(inode, kind == TYPE_OF_FOLDER)
        start += length
    return entries
