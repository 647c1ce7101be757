"""A checkpoint's files. Each is a line of JSON and then checksummed batches, only ever added to.

docs/batching.md gives the format. Every release must go on reading every earlier version.
"""

import dataclasses
import json
import math
import os
import struct
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

FORMAT = "eljax checkpoint"
VERSION = 1

_SUFFIX = ".eljax"
_BOUNDS = struct.Struct("<QQ")
_CHECKSUM = struct.Struct("<I")
_SYNC_SECONDS = 5.0


@dataclasses.dataclass(frozen=True)
class Journal:
    """One file: what one process finished in one attempt."""

    path: Path
    header: dict[str, Any]

    def batches(self) -> Iterator[tuple[int, list[np.ndarray]]]:
        """The first index and the leaves of each batch, up to one that was not written whole."""
        leaves = [(np.dtype(leaf["dtype"]), leaf["shape"]) for leaf in self.header["leaves"]]
        sizes = [dtype.itemsize * math.prod(shape) for dtype, shape in leaves]
        length = self.path.stat().st_size
        with self.path.open("rb") as file:
            file.readline()
            while len(bounds := file.read(_BOUNDS.size)) == _BOUNDS.size:
                first, count = _BOUNDS.unpack(bounds)
                if file.tell() + count * sum(sizes) + _CHECKSUM.size > length:
                    return
                parts = [file.read(count * size) for size in sizes]
                if file.read(_CHECKSUM.size) != _checksum([bounds, *parts]):
                    return
                pairs = zip(parts, leaves, strict=True)
                yield first, [np.frombuffer(p, t).reshape(count, *shape) for p, (t, shape) in pairs]


def journals(folder: Path) -> list[Journal]:
    """The folder's files, with their headers."""
    return [Journal(path, _read_header(path)) for path in sorted(folder.glob(f"[!.]*{_SUFFIX}"))]


def _read_header(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            header = json.loads(file.readline())
        except ValueError:
            header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ValueError(f"{path} is damaged, or is no checkpoint. Move it away to go on.")
    if header["version"] > VERSION:
        raise ValueError(
            f"{path} has version {header['version']} of the checkpoint format, and this eljax "
            f"reads up to version {VERSION}. Upgrade eljax."
        )
    return header


def _checksum(parts: Sequence[bytes]) -> bytes:
    return _CHECKSUM.pack(zlib.crc32(b"".join(parts)))


class Writer:
    """A new file in `folder`, which appears with its first batch."""

    def __init__(self, folder: Path, header: dict[str, Any]) -> None:
        self._path = folder / f"{uuid.uuid4().hex}{_SUFFIX}"
        self._header = {"format": FORMAT, "version": VERSION, **header}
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
        unfinished = self._path.with_suffix(".tmp")
        with unfinished.open("wb") as file:
            file.write(json.dumps(self._header).encode() + b"\n")
            self._sync(file)
        self._file = unfinished.replace(self._path).open("ab")
        return self._file

    def _sync(self, file: BinaryIO) -> None:
        file.flush()
        os.fsync(file.fileno())
        self._synced = time.monotonic()
