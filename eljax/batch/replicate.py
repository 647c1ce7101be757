"""A function of a random key, run for many keys."""

import contextlib
import functools
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.base.tracing.footprint import batch_size
from eljax.base.tracing.jaxprs import is_eager, is_key
from eljax.batch import hosts
from eljax.batch.job import Stage, trace_stages
from eljax.batch.passes import Runner
from eljax.batch.pool import Pool
from eljax.batch.progress import Progress

_POLL_SECONDS = 0.1


class Replicates:
    """What the stages make of `fold_in(key(seed), i)`, for each i in `indices`.

    Eagerly, each stage's compiled code is kept by its function, its static arguments and the
    shapes of the others.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        indices: range,
        seed: Any,
        batch: int | None = None,
        devices: Any = None,
    ) -> None:
        root, devices = as_key(seed), hosts.check_devices(devices)
        here = [device for device in devices if device.process_index == jax.process_index()]
        traced = trace_stages(stages, root, is_eager())
        size = choose_batch(traced[-1].job.needs, len(indices), devices, batch)
        self.runner, self._indices = Runner(traced, here, size), indices
        self._asked, self._shared = batch, len(here) < len(devices)

    def run(self, progress: Progress, checkpoint: Any = None) -> Any:
        """The results, stacked. Eagerly they are NumPy arrays."""
        runner, indices = self.runner, self._indices
        if is_eager():
            return runner.job.assemble(_run(runner, indices, progress, checkpoint, self._shared))
        leaves: list[Array] = [indices.start + jnp.arange(len(indices))]
        for job, shared in runner.stages:
            most = self._asked or batch_size(job.needs, runner.devices[0])
            leaves = job.in_batches(len(indices), most, leaves, shared)
        return runner.job.assemble(leaves)


def choose_batch(needs: Any, n: int, devices: Sequence[Any], asked: int | None) -> int:
    """A batch is always full, so one far larger than a device's share would be all padding."""
    here = next(device for device in devices if device.process_index == jax.process_index())
    suited, enough = batch_size(needs, here), 2 ** (-(-n // len(devices)) - 1).bit_length()
    if here.platform == "cpu" and (asked or len(devices) == 1):
        enough = max(enough, suited)  # That costs little, and another `n` then compiles nothing.
    return min(asked or suited, enough)


def _run(
    runner: Runner, replicates: range, progress: Progress, checkpoint: Any, shared: bool
) -> list[np.ndarray]:
    n, start, before = len(replicates), replicates.start, progress.count
    shapes = jax.tree.leaves(runner.job.results)
    leaves, stored = [np.empty((n, *leaf.shape), leaf.dtype) for leaf in shapes], np.zeros(n, bool)

    def keep(first: int, finished: list[np.ndarray]) -> None:
        rows = slice(first - start, first - start + len(finished[0]))
        for leaf, values in zip(leaves, finished, strict=True):
            leaf[rows] = values
        stored[rows] = True

    problem = None
    if checkpoint is not None:
        try:
            checkpoint.restore(runner, replicates, keep)
        except (ValueError, OSError) as error:
            if not shared:
                raise
            problem = error  # The other processes would wait for this one.
    missing = ~stored
    if shared:
        hosts.require_agreement(runner, replicates, problem)
        owners, missing = hosts.find_owners(stored)
        progress.wanted = progress.wanted if jax.process_index() == 0 else False
    edges = np.flatnonzero(np.diff(missing, prepend=False, append=False)).reshape(-1, 2)
    stretches = [replicates[low:high] for low, high in edges]
    if stretches:
        runner.prepare()
    progress.resume()
    progress.show(before + n - sum(map(len, stretches)))

    saving = checkpoint.saving(runner, keep) if checkpoint else contextlib.nullcontext(keep)
    with saving as store, Pool(runner, store) as pool:
        if shared:
            parts = hosts.share(pool, stretches, lambda left: progress.show(before + n - left))
            for part, process in parts:
                owners[part.start - start : part.stop - start] = process
        else:
            pool.add(stretches)
            while not pool.wait(_POLL_SECONDS):
                progress.show(before + n - pool.given + pool.finished)
    progress.show(before + n)
    if shared:
        hosts.gather(leaves, owners)
    return leaves


def as_key(seed: Any) -> Array:
    """One typed key, from an integer or from a key of either of JAX's kinds."""
    if isinstance(seed, numbers.Integral) and not isinstance(seed, bool):
        if not -(2**63) <= int(seed) < 2**63:
            raise ValueError(f"`seed` must fit in a signed 64-bit integer, and {seed} does not.")
        default = jax.config.jax_default_prng_impl  # type: ignore[attr-defined]
        return _key_of(int(seed), default) if is_eager() else jax.random.key(int(seed))
    if isinstance(seed, jax.Array | np.ndarray):
        if seed.shape == () and is_key(seed):
            return seed
        if seed.shape == () and jnp.issubdtype(seed.dtype, jnp.integer):
            return jax.random.key(seed)
        if seed.dtype == np.uint32 and seed.shape == jax.eval_shape(jax.random.PRNGKey, 0).shape:
            return jax.random.wrap_key_data(seed)  # type: ignore[arg-type]
    raise TypeError(f"`seed` must be an integer or one key from `jax.random.key`, not {seed!r}.")


@functools.lru_cache(16)
def _key_of(seed: int, generator: str) -> Array:
    """Making one would take a tenth of a small bootstrap's time."""
    return jax.random.key(seed, impl=generator)
