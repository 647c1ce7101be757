"""One replicate's program, compiled for a batch on each of this process's devices."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr
from jax.interpreters.partial_eval import dce_jaxpr
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from eljax.base.cache import cached
from eljax.base.pytree import Array
from eljax.base.tracing.draws import draws_with_rbg, vmap_drawing_in_turn
from eljax.base.tracing.footprint import Footprint, footprint
from eljax.base.tracing.options import compiler_options

_AXIS = "replicates"


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A traced `function(key, operands)`. `results` is the tree of one replicate's shapes.

    The jaxpr takes the key, and those leaves of the operands that are `used`.
    """

    jaxpr: Jaxpr
    constants: Sequence[Array]
    results: Any
    needs: Footprint
    used: Sequence[bool]

    @classmethod
    def trace(cls, function: Callable[[Array, Any], Any], key: Any, operands: Any) -> "Job":
        """Trace `function`, whose arguments may be shapes."""
        closed, results = jax.make_jaxpr(function, return_shape=True)(key, operands)
        # What the results don't use, such as a fit's covariance, would shrink the batch.
        is_key = [position == 0 for position in range(len(closed.jaxpr.invars))]
        jaxpr, used = dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars), is_key)
        needs = footprint(jaxpr, is_key[: len(jaxpr.invars)])
        return cls(jaxpr, closed.consts, results, needs, used[1:])

    def batch(self, root: Array, indices: Array, leaves: Sequence[Array]) -> list[Array]:
        """The leaves of the results of the replicates at `indices`, stacked."""

        def one(index: Array) -> list[Array]:
            key = jax.random.fold_in(root, index)
            return jax.core.eval_jaxpr(self.jaxpr, self.constants, key, *leaves)

        if len(indices) == 1:  # `vmap` would run both sides of every branch.
            return [jnp.asarray(leaf)[None] for leaf in one(indices[0])]
        if draws_with_rbg(self.jaxpr):
            return vmap_drawing_in_turn(one, indices)
        return jax.vmap(one)(indices)

    def allocate(self, n: int) -> list[np.ndarray]:
        """Room on the host for the leaves of `n` replicates."""
        return [np.empty((n, *leaf.shape), leaf.dtype) for leaf in jax.tree.leaves(self.results)]

    def assemble(self, leaves: Sequence[Array]) -> Any:
        """Stacked leaves, in the structure of the result."""
        return jax.tree.unflatten(jax.tree.structure(self.results), leaves)


def find_job(
    function: Callable[..., Any], static: tuple[Hashable, ...], key: Array, operands: Any
) -> Job:
    """The job of a module-level function, traced once for all operands of these shapes."""
    leaves, structure = jax.tree.flatten((key, operands))
    shapes = tuple(map(_shape, leaves))

    def trace() -> tuple[Job, Jaxpr]:
        job = Job.trace(
            lambda key, operands: function(key, operands, *static),
            *jax.tree.unflatten(structure, shapes),
        )
        return job, job.jaxpr

    random_scheme = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    return cached((function, static, structure, shapes, random_scheme), trace)


def _shape(leaf: Any) -> jax.ShapeDtypeStruct:
    return _shape_of_type(jax.typeof(leaf))


@functools.lru_cache(1024)
def _shape_of_type(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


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
        shapes = tuple(map(_shape, jax.tree.leaves(arguments)))
        executable = _compile(self.job, mesh, self.batch, shapes)

        def run(first: int, stop: int) -> list[np.ndarray]:
            with jax.enable_x64(True):  # A thread does not inherit the caller's settings.
                leaves = executable(np.array([first, stop - 1]), *arguments)
            return [np.asarray(leaf)[: stop - first] for leaf in leaves]

        return run


def _compile(job: Job, mesh: Mesh, batch: int, shapes: Any) -> Any:
    return cached(
        (job, mesh, batch, shapes), lambda: (_lower(job, mesh, batch, shapes).compile(), job.jaxpr)
    )


def _lower(job: Job, mesh: Mesh, batch: int, shapes: Any) -> Any:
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
    return jitted.lower(np.zeros(2, int), shapes[0], list(shapes[1:]))
