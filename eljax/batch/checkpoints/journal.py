"""A checkpoint's files. Each is a line of JSON and then checksummed batches, only ever added to.

docs/batching.md gives the format. Every release must go on reading every earlier version.
"""

import contextlib
import dataclasses
import functools
import math
import mmap
import os
import re
import struct
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from eljax.batch.checkpoints.header import DamagedHeader, Leaf, header_line, leaves_of, read_header

_SUFFIX = ".eljax"
_BOUNDS = struct.Struct("<QQ")
_CHECKSUM = struct.Struct("<I")
# Where a batch may begin: an index and a count, both below 2³², and the count not 0.
_POSSIBLE_BOUNDS = re.compile(rb"(?=.{4}\0{4}(?!\0{4}).{4}\0{4})", re.DOTALL)
_SYNC_SECONDS = 5.0


@dataclasses.dataclass(frozen=True)
class Journal:
    """One file: what one process finished in one attempt."""

    path: Path
    header: dict[str, Any]

    @functools.cached_property
    def leaves(self) -> list[Leaf]:
        """The arrays in each batch."""
        return leaves_of(self.header)

    @property
    def attempt(self) -> int:
        """It exceeds that of every file that was there when this one's run began."""
        return int(self.header.get("attempt", 0))

    def batches(
        self, on_damage: Callable[[int], None] = lambda _: None
    ) -> Iterator[tuple[int, list[np.ndarray]]]:
        """The first index and the leaves of each sound batch.

        `on_damage` gets the bytes in each stretch that was written whole, and has changed since.
        """
        try:
            file = self.path.open("rb")
        except FileNotFoundError:  # An empty file was withdrawn: see `Writer`.
            return
        with file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            position = len(data.readline())
            while position < len(data):
                start = self._next_sound(data, position)
                if start > position and (start < len(data) or not self._is_cut(data, position)):
                    on_damage(start - position)
                if start == len(data):
                    return
                first, count = _BOUNDS.unpack_from(data, start)
                position, arrays = start + _BOUNDS.size, []
                for _, dtype, shape in self.leaves:
                    stop = position + count * np.dtype(dtype).itemsize * math.prod(shape)
                    arrays.append(np.frombuffer(data[position:stop], dtype).reshape(count, *shape))
                    position = stop
                position += _CHECKSUM.size
                yield first, arrays

    @functools.cached_property
    def _replicate_bytes(self) -> int:
        return sum(np.dtype(dtype).itemsize * math.prod(shape) for _, dtype, shape in self.leaves)

    def _end(self, data: mmap.mmap, start: int) -> int:
        """Where the batch at `start` ends, by its own count."""
        return start + _BOUNDS.size + _count(data, start) * self._replicate_bytes + _CHECKSUM.size

    def _is_sound(self, data: mmap.mmap, start: int) -> bool:
        end = self._end(data, start)
        stop = end - _CHECKSUM.size
        return end <= len(data) and data[stop:end] == _checksum([data[start:stop]])

    def _next_sound(self, data: mmap.mmap, start: int) -> int:
        """Where the first sound batch from `start` on begins, or else the end of the file."""
        if self._is_sound(data, start):
            return start
        # A search costs a checksum for each false start, and most damage spares the count.
        end = self._end(data, start)
        if self._is_sound(data, end) and _count(data, end) == _count(data, start):
            return end
        while match := _POSSIBLE_BOUNDS.search(data, start + 1):
            start = match.start()
            if self._is_sound(data, start):
                return start
        return len(data)

    def _is_cut(self, data: mmap.mmap, start: int) -> bool:
        """Whether the rest is a write that has not finished, and no batch with a damaged count."""
        if self._end(data, start) <= len(data):
            return False
        rows, stop = start + _BOUNDS.size, len(data) - _CHECKSUM.size
        count = (max(stop - rows, 0) // self._replicate_bytes).to_bytes(8, "little")
        return data[stop:] != _checksum([data[start : start + 8], count, data[rows:stop]])


def _count(data: mmap.mmap, start: int) -> int:
    return int.from_bytes(data[start + 8 : start + _BOUNDS.size], "little")


def journals(folder: Path, on_damage: Callable[[Path], None] | None = None) -> list[Journal]:
    """The folder's files, oldest first. A damaged header raises, or goes to `on_damage`."""
    found = []
    for path in sorted(folder.glob(f"[!.]*{_SUFFIX}")):
        try:
            with contextlib.suppress(FileNotFoundError):  # withdrawn meanwhile
                found.append(Journal(path, read_header(path)))
        except DamagedHeader:
            if on_damage is None:
                raise
            on_damage(path)
    return sorted(found, key=lambda journal: journal.attempt)


def _checksum(parts: Sequence[bytes]) -> bytes:
    return _CHECKSUM.pack(zlib.crc32(b"".join(parts)))


class Writer:
    """A new file in `folder`, which appears with its first batch.

    `check` raises if the folder belongs to another run.
    """

    def __init__(self, folder: Path, header: dict[str, Any], check: Callable[[], Any]) -> None:
        self._path, self._check = folder / f"{uuid.uuid4().hex}{_SUFFIX}", check
        self._header = header_line(header)
        self._file: BinaryIO | None = None
        self._synced = time.monotonic()

    def append(self, first: int, leaves: Sequence[np.ndarray]) -> None:
        """Hand a batch to the system, which keeps it even if the process is killed next."""
        file = self._file or self._create()
        parts = [_BOUNDS.pack(first, len(leaves[0])), *(leaf.tobytes() for leaf in leaves)]
        file.write(b"".join([*parts, _checksum(parts)]))
        file.flush()
        if time.monotonic() > self._synced + _SYNC_SECONDS:
            self._sync(file)

    def close(self) -> None:
        """Put everything on the disk."""
        if self._file is not None:
            with self._file:
                self._sync(self._file)

    def _create(self) -> BinaryIO:
        """Claim the folder, with no lock: not every cluster's file system has them.

        Of two runs that show their headers and then look, at least one sees the other. It
        withdraws and starts over, so that if both did, one still gets the folder.
        """
        unfinished = self._path.with_suffix(".tmp")
        while self._file is None:
            self._check()
            with unfinished.open("wb") as file:
                file.write(self._header)
                self._sync(file)
            unfinished.replace(self._path)
            try:
                self._check()
            except ValueError:
                self._path.unlink()
            else:
                self._file = self._path.open("ab")
        return self._file

    def _sync(self, file: BinaryIO) -> None:
        file.flush()
        os.fsync(file.fileno())
        self._synced = time.monotonic()
