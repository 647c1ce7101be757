"""A function of a random key, run for many keys."""

import contextlib
import numbers
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.base.tracing.batching import Job
from eljax.base.tracing.footprint import batch_size
from eljax.base.tracing.jaxprs import is_eager, is_key
from eljax.batch import hosts
from eljax.batch.job import Runner, find_job
from eljax.batch.pool import run_stretches


def replicate(
    function: Callable[..., Any],
    operands: Any,
    n: int,
    seed: Any,
    *,
    static: tuple[Hashable, ...] = (),
    start: int = 0,
    batch: int | None = None,
    devices: Any = None,
    progress: bool | None = None,
    checkpoint: Any = None,
) -> Any:
    """`function(fold_in(key(seed), i), operands, *static)` for `n` values of i, stacked.

    Compiled code is kept by `function`, which must be defined at module level, by `static`, and
    by the shapes of `operands`. Eagerly, the results are NumPy arrays.
    """
    root, replicates, devices = as_key(seed), range(start, start + n), hosts.check_devices(devices)
    here = [device for device in devices if device.process_index == jax.process_index()]
    if not is_eager():
        job = Job.trace(lambda key, _: function(key, operands, *static), root, ())
        return _map(job, root, replicates, batch or batch_size(job.needs, here[0]))

    job = find_job(function, static, root, operands)
    suited = batch_size(job.needs, here[0])
    # A batch is always full, so one far larger than the run would be all padding.
    batch = min(batch or suited, max(suited, 2 ** (n - 1).bit_length()))
    runner = Runner(job, root, operands, here, batch)
    leaves = [np.empty((n, *leaf.shape), leaf.dtype) for leaf in jax.tree.leaves(job.results)]
    stored = np.zeros(n, bool)

    def keep(first: int, finished: list[np.ndarray]) -> None:
        rows = slice(first - start, first - start + len(finished[0]))
        for leaf, values in zip(leaves, finished, strict=True):
            leaf[rows] = values
        stored[rows] = True

    shared, problem = len(here) < len(devices), None
    if checkpoint is not None:
        try:
            checkpoint.restore(runner, replicates, keep)
        except (ValueError, OSError) as error:
            if not shared:
                raise
            problem = error  # The other processes would wait for this one.
    if shared:
        call = start, n, root, job.fingerprint(), jax.tree.leaves(operands)
        hosts.require_agreement(call, problem)
        owners = hosts.divide(devices, stored)
        progress = progress if jax.process_index() == 0 else False
    mine = ~stored & (owners == jax.process_index()) if shared else ~stored
    edges = np.flatnonzero(np.diff(mine, prepend=False, append=False)).reshape(-1, 2)

    with checkpoint.saving(runner, keep) if checkpoint else contextlib.nullcontext(keep) as store:
        stretches = [replicates[low:high] for low, high in edges]
        run_stretches(runner, stretches, store, int(stored.sum()), progress)
    if shared:
        hosts.gather(leaves, owners)
    return job.assemble(leaves)


def as_key(seed: Any) -> Array:
    """One typed key, from an integer or from a key of either of JAX's kinds."""
    if isinstance(seed, numbers.Integral) and not isinstance(seed, bool):
        if not -(2**63) <= int(seed) < 2**63:
            raise ValueError(f"`seed` must fit in a signed 64-bit integer, and {seed} does not.")
        return jax.random.key(int(seed))
    if isinstance(seed, jax.Array | np.ndarray):
        if seed.shape == () and is_key(seed):
            return seed
        if seed.shape == () and jnp.issubdtype(seed.dtype, jnp.integer):
            return jax.random.key(seed)
        if seed.dtype == np.uint32 and seed.shape == jax.eval_shape(jax.random.PRNGKey, 0).shape:
            return jax.random.wrap_key_data(seed)  # type: ignore[arg-type]
    raise TypeError(f"`seed` must be an integer or one key from `jax.random.key`, not {seed!r}.")


def _map(job: Job, root: Array, replicates: range, batch: int) -> Any:
    """Under a trace: equal batches in turn. A shorter last one would be compiled separately."""
    n = len(replicates)
    steps = -(-n // batch)
    batch = -(-n // steps)
    indices = replicates.start + jnp.minimum(jnp.arange(steps * batch), n - 1)
    leaves = jax.lax.map(lambda some: job.batch(root, some, ()), indices.reshape(steps, batch))
    return job.assemble([leaf.reshape(steps * batch, *leaf.shape[2:])[:n] for leaf in leaves])
