"""Sharing replicates among the processes of `jax.distributed`.

Each runs replicates on its own devices, and asks for more as it needs them. So a slow one does
less, and none waits long for another, as it would have to for a fixed share.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from eljax.base.tracing.digest import fingerprint
from eljax.batch.failures import are_inner
from eljax.batch.passes import Runner
from eljax.batch.pool import Pool, take
from eljax.batch.rounding import are_alike, replicates_agree, sketch

_SECONDS_BETWEEN_TALKS = 0.25
_COMPARED = 32
_GATHER_BYTES = 2**20
_NOBODY = -1


def check_devices(devices: Any) -> tuple[Any, ...]:
    """The devices to run on: JAX's default device if one was set, and else all."""
    if devices is None:
        default = jax.config.jax_default_device  # type: ignore[attr-defined]
        return (default,) if isinstance(default, jax.Device) else tuple(jax.devices(default))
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


def require_agreement(runner: Runner, replicates: range, problem: Exception | None) -> None:
    """Raise in every process unless all make the same call and none has a `problem`."""
    call = replicates, [(stage.job.program, stage.shared) for stage in runner.stages]
    own = sketch(call)
    hashes = bytes.fromhex(own["form"] + fingerprint(call))
    theirs = _from_all(np.array([problem is not None, *hashes], np.uint8))
    if problem is not None:
        raise problem
    if theirs[:, 0].any():
        raise ValueError(f"Process {theirs[:, 0].argmax()} refused the run: see its error.")
    differs = (theirs != theirs[0]).any(0)[1:].reshape(2, -1).any(1)
    if differs[0] or (differs[1] and not _differ_by_rounding(own, runner, replicates[:_COMPARED])):
        raise ValueError(
            "The processes share the replicates, but their seeds, data, functions or counts "
            "differ. Make the same call in each, or pass `devices=jax.local_devices()` for "
            "runs of their own."
        )


def _differ_by_rounding(own: dict[str, Any], runner: Runner, some: range) -> bool:
    first, *others = (own | {"sums": sums} for sums in _from_all(np.array(own["sums"])))
    if not all(are_alike(first, other) for other in others):
        return False
    leaves = zip(runner.run(some.start, some.stop), are_inner(runner.job.results), strict=True)
    stacks = [_from_all(leaf) for leaf, is_inner in leaves if leaf.size and not is_inner]
    return all(replicates_agree(stack[0], other) for stack in stacks for other in stack[1:])


def find_owners(stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The process that supplies each replicate that any has `stored`, and those that none has.

    Those that all have need no sending.
    """
    owners, everywhere = np.full(len(stored), _NOBODY, np.int32), stored.copy()
    for process, packed in enumerate(_from_all(np.packbits(stored))):
        has = np.unpackbits(packed, count=len(stored)).astype(bool)
        owners[has], everywhere = process, everywhere & has
    missing = owners == _NOBODY
    owners[everywhere] = _NOBODY
    return owners, missing


def share(
    pool: Pool, stretches: Sequence[range], show: Callable[[int], None]
) -> list[tuple[range, int]]:
    """Run `stretches` among the processes, and say who ran each part. `show` gets what is left.

    They talk while their batches run, so no talk waits for the work, however long that takes.
    """
    queue, left = collections.deque(stretches), sum(map(len, stretches))
    parts: list[tuple[range, int]] = []
    step, finished, error = pool.runner.step, 0, None
    while True:
        # Enough for twice the time until the next talk, at the pace since the last.
        pace, finished = pool.finished - finished, pool.finished
        steps = -(-(max(2 * pace, pool.threads * step) - (pool.given - finished)) // step)
        news = np.array([max(steps, 0) * step, pool.given - finished, error is not None])
        wanted, running, failed = _from_all(news).T
        if failed.any():
            raise error or RuntimeError(f"Process {failed.argmax()} failed: see its error.")
        show(left + int(running.sum()))
        if not left + running.sum():
            return parts
        counts = np.ceil(wanted * min(1, left / max(wanted.sum(), 1))).astype(int).tolist()
        try:
            for process, count in enumerate(counts):
                while count and queue:
                    parts.append((part := take(queue, count), process))
                    count, left = count - len(part), left - len(part)
                    pool.add([part] * (process == jax.process_index()))
            pool.wait(_SECONDS_BETWEEN_TALKS)
        except Exception as raised:  # The others would wait for this process.
            error = raised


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
