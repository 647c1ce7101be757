"""Sharing replicates among the processes of `jax.distributed`.

Each process runs one stretch on its own devices, and they talk only before and after it.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from eljax.base.program import fingerprint

_GATHER_BYTES = 2**26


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


def local(devices: Sequence[Any]) -> list[Any]:
    """Those of `devices` that this process drives."""
    return [device for device in devices if device.process_index == jax.process_index()]


def shares(devices: Sequence[Any], replicates: range) -> dict[int, range]:
    """The stretch of each process, in proportion to its devices."""
    processes, counts = np.unique([d.process_index for d in devices], return_counts=True)
    ends = [0, *(len(replicates) * np.cumsum(counts) // len(devices))]
    return {int(p): replicates[a:b] for p, a, b in zip(processes, ends, ends[1:], strict=False)}


def require_agreement(call: Any, problem: Exception | None = None) -> None:
    """Raise in every process unless all make the same call and none has a `problem`."""
    from jax.experimental.multihost_utils import process_allgather

    mine = [problem is not None, *bytes.fromhex(fingerprint(call))]
    theirs = process_allgather(np.array(mine, np.uint8))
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


def gather(leaves: Sequence[np.ndarray], stretches: dict[int, range]) -> None:
    """Fill in the other processes' stretches of `leaves`, a bounded piece at a time."""
    from jax.experimental.multihost_utils import process_allgather

    origin, longest = stretches[0].start, max(map(len, stretches.values()))
    for leaf in (leaf for leaf in leaves if leaf.size):
        raw = leaf.reshape(len(leaf), -1).view(np.uint8)
        parts = [raw[each.start - origin : each.stop - origin] for each in stretches.values()]
        step = min(longest, max(1, _GATHER_BYTES // (raw.shape[1] * len(parts))))
        for first in range(0, longest, step):
            pieces = [part[first : first + step] for part in parts]
            mine = pieces[jax.process_index()]
            received = process_allgather(np.pad(mine, ((0, step - len(mine)), (0, 0))))
            for piece, padded in zip(pieces, received, strict=True):
                piece[...] = padded[: len(piece)]
