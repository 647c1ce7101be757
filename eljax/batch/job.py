"""One replicate's stages, compiled for a batch on each of this process's devices."""

import concurrent.futures
import dataclasses
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from eljax.base.cache import cached
from eljax.base.pytree import Array
from eljax.base.tracing.batching import Job
from eljax.base.tracing.jaxprs import count_equations
from eljax.base.tracing.options import compiler_options, host_device
from eljax.base.tracing.passes.deferred import operands_at
from eljax.base.tracing.passes.questions import Site

T = TypeVar("T")

_AXIS = "replicates"
_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec(_AXIS)
# Threads that want the same program must not each compile it.
_tracing = threading.RLock()
_compiling: set[Any] = set()
# What a run still holds is found here, even if the bounded cache has had to drop it.
_in_use: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


class Stage(NamedTuple):
    """`function(own, operands, *static)`, for a function that is defined at module level.

    `own` is the replicate's key in the first stage, and then what the stage before returned.
    """

    function: Callable[..., Any]
    operands: Any
    static: tuple[Hashable, ...] = ()


class Traced(NamedTuple):
    """A stage's job, and the operands that it reads."""

    job: Job
    shared: list[Array]


def trace_stages(stages: Sequence[Stage], root: Array, eager: bool) -> list[Traced]:
    """Eagerly, each stage is traced once for all operands of the same shapes."""
    own: Any = jax.ShapeDtypeStruct((), int)
    first, traced = stages[0], []
    keyed = Stage(_with_key, (root, first.operands), (first.function, *first.static))
    for stage in (keyed, *stages[1:]):
        traced.append(_trace_once(stage, own) if eager else _trace_around(stage, own))
        own = traced[-1].job.results
    return traced


def _with_key(index: Array, operands: Any, function: Callable[..., Any], *static: Any) -> Any:
    return function(jax.random.fold_in(operands[0], index), operands[1], *static)


def _trace_around(stage: Stage, own: Any) -> Traced:
    function, operands, static = stage
    return Traced(Job.trace(lambda own, _: function(own, operands, *static), own, ()), [])


def _trace_once(stage: Stage, own: Any) -> Traced:
    function, operands, static = stage
    leaves, structure = jax.tree.flatten((own, operands))
    shapes = tuple(map(_shape_of, leaves))

    def trace() -> Job:
        arguments = jax.tree.unflatten(structure, shapes)
        return Job.trace(lambda own, operands: function(own, operands, *static), *arguments)

    random_scheme = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    job = _made_once((function, static, structure, shapes, random_scheme), trace)
    return Traced(job, list(itertools.compress(leaves[len(job.own) :], job.used)))


def _made_once(key: Hashable, make: Callable[[], T]) -> T:
    def find() -> tuple[Any, int]:
        found = _in_use[key] = _in_use.get(key) or make()
        return found, found.size  # type: ignore[union-attr]

    with _tracing:
        return cached(key, find)  # type: ignore[no-any-return]


def _shape_of(leaf: Any) -> jax.ShapeDtypeStruct:
    if type(leaf) is np.ndarray and leaf.dtype.isnative:  # the usual case, quickly
        return _shape(leaf.shape, leaf.dtype, False)
    kind = leaf if isinstance(leaf, jax.ShapeDtypeStruct) else jax.typeof(leaf)
    return _shape(kind.shape, kind.dtype, kind.weak_type)


@functools.lru_cache(1024)
def _shape(shape: tuple[int, ...], dtype: Any, weak_type: bool) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype, weak_type=weak_type)


@dataclasses.dataclass(frozen=True)
class Executable:
    """A program of `size` equations. A call waits for it to be compiled."""

    compiled: concurrent.futures.Future[Any]
    size: int

    def __call__(self, *args: Any) -> Any:
        return self.compiled.result()(*args)


class Layout(NamedTuple):
    """`size` replicates on each device, of which `most` run side by side.

    A stage that `waits` leaves out its deferred calls, and tells which replicates need them. If it
    `asks`, it also takes replies and gives its questions.
    """

    mesh: Mesh
    size: int
    most: int
    waits: bool = False
    asks: bool = False
    only_draws: bool = False


def mesh_of(devices: Sequence[Any]) -> Mesh:
    """The devices in a row."""
    return Mesh(np.array(devices), (_AXIS,))


def place(tree: Any, mesh: Mesh, split: bool = False) -> Any:
    """A copy on every device, or a `split` along the first axis."""
    return jax.device_put(tree, NamedSharding(mesh, _SPLIT if split else _WHOLE))


def batch_program(stage: Traced, layout: Layout) -> Executable:
    """`(own, shared, replies) -> (results, waiting, questions)`, compiling in the background."""
    key = stage.job, layout
    return _compile(key, lambda: (lower_batch(stage, layout), stage.job.size), layout)


def lower_batch(stage: Traced, layout: Layout) -> Any:
    """The program of `batch_program`, ready for the compiler."""
    job, (mesh, size, most, waits, asks, _) = stage.job, layout

    def on_one_device(own: list[Array], shared: list[Array], replies: list[Any]) -> Any:
        if not waits:
            return job.in_batches(size, most, own, shared), [], []
        results, questions = job.batch(size, own, shared, replies or [None] * len(job.sites))
        waiting = [marks.reshape(size, -1).any(1) for marks, _ in questions]
        return results, jax.numpy.stack(waiting, 1), questions * asks

    def stacked(leaf: Any) -> Any:
        return leaf.update(shape=(mesh.size * size, *leaf.shape))

    # `shard_map` keeps each device's loops its own; otherwise all would wait for the slowest.
    specs = _SPLIT, _WHOLE, _SPLIT
    sharded = jax.shard_map(
        on_one_device, mesh=mesh, in_specs=specs, out_specs=_SPLIT, check_vma=False
    )
    jitted = jax.jit(
        sharded,
        in_shardings=tuple(NamedSharding(mesh, spec) for spec in specs),
        out_shardings=NamedSharding(mesh, _SPLIT),
    )
    own, replies = jax.tree.map(stacked, (job.own, [site.reply for site in job.sites] * asks))
    return jitted.lower(own, list(map(_shape_of, stage.shared)), replies)


def site_program(site: Site) -> Executable:
    """A deferred call for one member, on the host, compiling in the background."""
    stand_ins = [np.broadcast_to(0, leaf.shape) for leaf in site.question.leaves]
    member = operands_at([0] * len(site.axes), stand_ins, site.axes)
    kinds = zip(member, site.question.leaves, strict=True)
    shapes = tuple(kind.update(shape=np.shape(leaf)) for leaf, kind in kinds)

    layout = Layout(mesh_of([host_device()]), 1, 1)

    def lower() -> tuple[Any, int]:
        host = NamedSharding(layout.mesh, _WHOLE)
        jitted = jax.jit(lambda *leaves: site.call(*leaves), in_shardings=host)
        return jitted.lower(*shapes), count_equations(jitted, *shapes)

    return _compile((site.call, shapes), lower, layout)


def options_for(layout: Layout) -> dict[str, Any]:
    """The compiler's options."""
    options = dict(compiler_options(layout.mesh.devices[0].platform))
    if layout.most > 1 and "xla_disable_hlo_passes" in options:
        # Its kernels are small, and other batches fill the other cores.
        options["xla_disable_hlo_passes"] += ",cpu-parallel-task-assigner"
    if layout.only_draws and options:
        # Unrolling a generator's long formulas takes up to ten times as long, for no more speed.
        options["xla_backend_optimization_level"] = 1
    return options


def is_compiling() -> bool:
    """Whether any program is still being made."""
    return bool(_compiling)


def _compile(key: Hashable, lower: Callable[[], tuple[Any, int]], layout: Layout) -> Executable:
    """XLA compiles outside Python's lock, so the next program can be traced meanwhile."""

    def begin() -> Executable:
        _compiling.add(pool := concurrent.futures.ThreadPoolExecutor(1, "eljax compiler"))
        try:
            lowered, size = lower()
            return Executable(pool.submit(lowered.compile, options_for(layout)), size)
        finally:
            pool.submit(_compiling.remove, pool)
            pool.shutdown(wait=False)

    return _made_once(key, begin)
