"""The line of JSON that begins each of a checkpoint's files."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from eljax.batch.rounding import are_alike

FORMAT = "eljax checkpoint"
VERSION = 1

_FIELDS = {"seed": list, "args": list, "software": dict, "program": str, "leaves": list}

# A stored array's name, NumPy type and shape in one replicate.
Leaf = tuple[str, str, tuple[int, ...]]


class DamagedHeader(ValueError):
    """Without its header, nothing says what a file's batches hold."""


def leaves_of(header: dict[str, Any]) -> list[Leaf]:
    """The arrays in each batch."""
    return [(leaf["name"], leaf["dtype"], tuple(leaf["shape"])) for leaf in header["leaves"]]


def differ(header: dict[str, Any], other: dict[str, Any], field: str) -> bool:
    """Whether two headers differ in a field, by more than rounding."""
    sketches = (each.get("sketches", {}).get(field) for each in (header, other))
    return header[field] != other[field] and not are_alike(*sketches)


def header_line(fields: dict[str, Any]) -> bytes:
    """What a new file begins with."""
    header = {"format": FORMAT, "version": VERSION, **fields}
    return json.dumps({**header, "checksum": _checksum(header)}).encode() + b"\n"


def read_header(path: Path) -> dict[str, Any]:
    """A file's header. Those of eljax 0.1.0 have no checksum."""
    with path.open("rb") as file:
        line = file.readline()
    try:
        header: dict[str, Any] = json.loads(line)
        # A float with a changed last digit may read as the same number, and so pass the checksum.
        as_written = line.rstrip(b"\n") == json.dumps(header).encode()
        stated = header.pop("checksum", None)
        sound = stated is None or (as_written and stated == _checksum(header))
        sound = sound and header["format"] == FORMAT
        sound = sound and (header["version"] > VERSION or _is_complete(header))
    except (ValueError, TypeError, KeyError, AttributeError, SyntaxError):
        sound = False
    if not sound:
        raise DamagedHeader(
            f"The header of {path} is damaged, or the file is no checkpoint. Move it away to go on."
        )
    if header["version"] > VERSION:
        raise ValueError(
            f"{path} has version {header['version']} of the checkpoint format, and this eljax "
            f"reads up to version {VERSION}. Upgrade eljax."
        )
    return header


def _is_complete(header: dict[str, Any]) -> bool:
    arrays = [np.empty((0, *shape), dtype) for _, dtype, shape in leaves_of(header)]
    return (
        all(isinstance(header[field], kind) for field, kind in _FIELDS.items())
        and any(name == "status" for name, _, _ in leaves_of(header))
        and all(array.dtype.isnative and not array.dtype.hasobject for array in arrays)
    )


def _checksum(header: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(header).encode())
