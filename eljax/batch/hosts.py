"""Sharing replicates among the processes of `jax.distributed`.

Each process runs its share on its own devices, and they talk only before and after it.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from eljax.base.tracing.digest import fingerprint

_GATHER_BYTES = 2**20
_NOBODY = -1


def check_devices(devices: Any) -> tuple[Any, ...]:
    """The devices to run on: by default all, of every process."""
    if devices is None:
        return tuple(jax.devices())
    listed = tuple(np.ravel(np.array(devices, dtype=object)))
    if not all(isinstance(device, jax.Device) for device in listed):
        raise TypeError(
            f"`devices` must be a list of JAX devices, like `jax.devices()[:2]`, not {devices!r}."
        )
    if len({device.platform for device in listed}) != 1 or len(set(listed)) != len(listed):
        raise ValueError("`devices` must list one or more devices of one platform, each once.")
    processes = {device.process_index for device in listed}
    if processes != {jax.process_index()} and len(processes) != jax.process_count():
        raise ValueError(
            "`devices` must include a device of every process, or only this process's own, "
            "which are `jax.local_devices()`."
        )
    return listed


def divide(devices: Sequence[Any], stored: np.ndarray) -> np.ndarray:
    """The process that supplies each replicate, given those that this one has `stored`.

    Those that none has are shared in proportion to devices. Those that all have need no sending.
    """
    owners, everywhere = np.full(len(stored), _NOBODY, np.int32), stored.copy()
    for process, packed in enumerate(_from_all(np.packbits(stored))):
        has = np.unpackbits(packed, count=len(stored)).astype(bool)
        owners[has], everywhere = process, everywhere & has
    missing = np.flatnonzero(owners == _NOBODY)
    processes = np.sort([device.process_index for device in devices])
    owners[missing] = processes[np.arange(len(missing)) * len(devices) // max(len(missing), 1)]
    owners[everywhere] = _NOBODY
    return owners


def require_agreement(call: Any, problem: Exception | None) -> None:
    """Raise in every process unless all make the same call and none has a `problem`."""
    theirs = _from_all(np.array([problem is not None, *bytes.fromhex(fingerprint(call))], np.uint8))
    if problem is not None:
        raise problem
    if theirs[:, 0].any():
        raise ValueError(f"Process {theirs[:, 0].argmax()} refused the run: see its error.")
    if (theirs != theirs[0]).any():
        raise ValueError(
            "The processes share the replicates, but their seeds, data, functions or counts "
            "differ. Make the same call in each, or pass `devices=jax.local_devices()` for "
            "runs of their own."
        )


def gather(leaves: Sequence[np.ndarray], owners: np.ndarray) -> None:
    """Fill in the other processes' rows of `leaves`, a bounded piece at a time."""
    rows = [np.flatnonzero(owners == process) for process in range(jax.process_count())]
    tables = [leaf.reshape(len(leaf), -1).view(np.uint8) for leaf in leaves if leaf.size]
    ends = np.cumsum([table.shape[1] for table in tables])
    step = max(1, _GATHER_BYTES // int(ends[-1]))
    for first in range(0, max(map(len, rows)), step):
        pieces = [each[first : first + step] for each in rows]
        mine = np.hstack([table[pieces[jax.process_index()]] for table in tables])
        received = _from_all(np.pad(mine, ((0, step - len(mine)), (0, 0))))
        for piece, padded in zip(pieces, received, strict=True):
            for table, values in zip(tables, np.hsplit(padded, ends[:-1]), strict=True):
                table[piece] = values[: len(piece)]


def _from_all(array: np.ndarray) -> np.ndarray:
    """Each process's `array`, stacked. Unlike JAX's `process_allgather`, hosts may be unequal."""
    one_each = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    mesh = Mesh(np.array(one_each), ("processes",))
    split, whole = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (mesh.axis_names, ()))
    stacked = jax.make_array_from_process_local_data(split, array[None])
    return np.asarray(jax.jit(_unchanged, out_shardings=whole)(stacked))


def _unchanged(array: jax.Array) -> jax.Array:
    return array
