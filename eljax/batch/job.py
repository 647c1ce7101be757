"""One replicate's program, compiled for a batch on each of this process's devices."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from eljax.base.cache import cached
from eljax.base.pytree import Array
from eljax.base.tracing.batching import Job
from eljax.base.tracing.options import compiler_options

_AXIS = "replicates"


def find_job(
    function: Callable[..., Any], static: tuple[Hashable, ...], key: Array, operands: Any
) -> Job:
    """The job of a module-level function, traced once for all operands of these shapes."""
    leaves, structure = jax.tree.flatten((key, operands))
    shapes = tuple(map(_shape, map(jax.typeof, leaves)))

    def trace() -> tuple[Job, int]:
        arguments = jax.tree.unflatten(structure, shapes)
        job = Job.trace(lambda key, operands: function(key, operands, *static), *arguments)
        return job, job.size

    random_scheme = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    return cached((function, static, structure, shapes, random_scheme), trace)


@functools.lru_cache(1024)
def _shape(array_type: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array_type.shape, array_type.dtype, weak_type=array_type.weak_type)


class Runner:
    """A job with its operands on the devices. Any thread may call it for `step` replicates."""

    def __init__(
        self, job: Job, root: Array, operands: Any, devices: Sequence[Any], batch: int
    ) -> None:
        self.job, self.devices, self.batch = job, tuple(devices), batch
        self.step = self.batch * len(devices)
        self._arguments = root, list(itertools.compress(jax.tree.leaves(operands), job.used))

    def prepare(self) -> Callable[[int, int], list[np.ndarray]]:
        """Compile, and give the function from `first, stop` to those replicates' leaves."""
        mesh = Mesh(np.array(self.devices), (_AXIS,))
        arguments = jax.device_put(self._arguments, NamedSharding(mesh, PartitionSpec()))
        shapes = tuple(map(_shape, map(jax.typeof, jax.tree.leaves(arguments))))
        key = self.job, mesh, self.batch, shapes
        executable = cached(key, lambda: (_compile(*key), self.job.size))

        def run(first: int, stop: int) -> list[np.ndarray]:
            with jax.enable_x64(True):  # A thread does not inherit the caller's settings.
                leaves = executable(np.array([first, stop - 1]), *arguments)
            return [np.asarray(leaf)[: stop - first] for leaf in leaves]

        return run


def _compile(job: Job, mesh: Mesh, batch: int, shapes: Any) -> Any:
    def on_one_device(bounds: Array, root: Array, leaves: list[Array]) -> list[Array]:
        indices = bounds[0] + jax.lax.axis_index(_AXIS).astype(int) * batch + jnp.arange(batch)
        # A short batch repeats its last replicate, so none runs that was not asked for.
        return job.batch(root, jnp.minimum(indices, bounds[1]), leaves)

    # `shard_map` keeps each device's loops its own; otherwise all would wait for the slowest.
    whole, split = PartitionSpec(), PartitionSpec(_AXIS)
    sharded = jax.shard_map(
        on_one_device, mesh=mesh, in_specs=whole, out_specs=split, check_vma=False
    )
    options = dict(compiler_options())
    if batch > 1 and "xla_disable_hlo_passes" in options:
        # Its kernels are small, and other batches fill the other cores.
        options["xla_disable_hlo_passes"] += ",cpu-parallel-task-assigner"
    jitted = jax.jit(sharded, in_shardings=NamedSharding(mesh, whole), compiler_options=options)
    return jitted.lower(np.zeros(2, int), shapes[0], list(shapes[1:])).compile()
