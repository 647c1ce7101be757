"""Monte Carlo studies."""

import collections
import contextlib
import numbers
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from eljax.base.errors import raise_on_failure, require_x64
from eljax.base.pytree import Array, is_traced
from eljax.base.status import worst
from eljax.base.tracing.jaxprs import is_eager, is_key
from eljax.base.tracing.marks import refusing_unread_marks
from eljax.base.tracing.passes.stages import cut
from eljax.base.tracing.program import Program, trace
from eljax.base.tracing.settings import second_trace
from eljax.base.tracing.watch import run_watched
from eljax.batch.checkpoints.folder import Checkpoint
from eljax.batch.failures import failure_code, raise_on_failed_replicates
from eljax.batch.job import Stage
from eljax.batch.progress import Progress
from eljax.batch.replicate import Replicates, as_key

# `fold_in` takes 32 bits, so later replicates would repeat the first.
_MOST_REPLICATES = 2**32
# The fingerprints of programs that two traces agreed on. A third that agrees needs no fourth.
_repeatable: collections.deque[str] = collections.deque(maxlen=256)


def simulate(
    analysis: Callable[..., Any],
    sampler: Callable[..., Any],
    n_replicates: int,
    *,
    seed: Any,
    args: tuple[Any, ...] = (),
    start: int = 0,
    batch: int | None = None,
    devices: Any = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    on_failure: Literal["raise", "keep"] = "raise",
) -> Any:
    """`analysis(sampler(key))` for every replicate, as NumPy arrays stacked along a first axis.

    Args:
        analysis: A function of one data set, written with JAX. It returns any tree of arrays
            and eljax results.
        sampler: A function from a `jax.random` key to one data set.
        n_replicates: How many to run.
        seed: An integer or a key. Replicate `i` gets `fold_in(jax.random.key(seed), i)`,
            whatever the batch size and the devices.
        args: Arrays that both functions get after their first argument. New values compile
            nothing.
        start: The index of the first replicate.
        batch: The number of replicates on a device at a time. By default it suits the device
            and the size of the analysis's arrays.
        devices: The JAX devices to use. By default all, or `jax.default_device` if it is set.
        progress: Whether to show a bar. By default it appears after two seconds.
        checkpoint: A folder that keeps each finished batch. The same call resumes from it.
        on_failure: `"raise"` a `ConvergenceError` after all have run if any failed or gave NaN,
            or `"keep"` those with their statuses. Under `jit` or `grad` nothing is raised.

    >>> def sampler(key, scale):
    ...     return scale * jax.random.normal(key, (30, 1))
    >>> def analysis(x, scale):
    ...     return el.solve_dual(x).statistic
    >>> statistics = el.simulate(analysis, sampler, 2000, seed=0, args=(2.0,))
    >>> statistics.shape, bool(0.03 < np.mean(statistics > 3.84) < 0.08)
    ((2000,), True)
    """
    study = Study(n_replicates, seed, args, start, batch, devices, on_failure)
    with Progress(len(study.replicates), progress) as bar:
        traced = study.trace(analysis, sampler)
        outcome = study.run(traced, study.plan(traced), bar, checkpoint)
    if on_failure == "raise" and is_eager():
        raise_on_failed_replicates(outcome["status"], study.replicates.start, outcome["result"])
    elif on_failure == "raise":
        raise_on_failure(outcome["status"], "The simulation")  # For an enclosing `simulate`.
    return outcome["result"]


class Replicate(NamedTuple):
    """One replicate's program, and its two halves."""

    whole: Program
    drawing: Program
    analysing: Program


class Study:
    """The checked options of `simulate`, which every cell of a sweep shares."""

    def __init__(
        self,
        count: Any,
        seed: Any,
        args: Any,
        start: Any,
        batch: Any,
        devices: Any,
        on_failure: Any,
    ) -> None:
        require_x64()
        if not isinstance(args, tuple | list):
            raise TypeError("`args` must be a tuple. For one argument, write `args=(value,)`.")
        if on_failure not in ("raise", "keep"):
            raise ValueError(f'`on_failure` must be "raise" or "keep", not {on_failure!r}.')
        n, start = _count(count, "n_replicates", 1), _count(start, "start", 0)
        if start + n > _MOST_REPLICATES:
            raise ValueError("A seed has 2**32 replicates: lower `start` or `n_replicates`.")
        self.replicates, self.devices = range(start, start + n), devices
        self.batch = None if batch is None else _count(batch, "batch", 1)
        self.key, self.args = as_key(seed), jax.tree.map(_plain_column, tuple(args))
        _check_arrays(
            self.args, "`args`", "Let the functions read it as a global or a closure variable."
        )

    def trace(self, analysis: Callable[..., Any], sampler: Callable[..., Any]) -> Replicate:
        """In halves, so that a new sampler does not compile the analysis again."""
        require_functions(analysis=analysis, sampler=sampler)
        whole = _trace_replicate(analysis, sampler, self.key, self.args)
        return Replicate(whole, *cut(whole))

    def plan(self, traced: Replicate) -> Replicates:
        """Its batches, of which nothing is compiled yet."""
        static = (not is_eager(),)
        halves = (_draw, traced.drawing), (_analyse, traced.analysing)
        stages = [Stage(function, (half, self.args), static) for function, half in halves]
        return Replicates(stages, self.replicates, self.key, self.batch, self.devices)

    def prepare(self, plan: Replicates) -> None:
        """Begin to compile it, ahead of its turn."""
        with refusing_unread_marks():
            plan.runner.prepare()

    def run(self, traced: Replicate, plan: Replicates, progress: Progress, folder: Any) -> Any:
        """Each replicate's `result`, and its gravest `status`."""
        if folder is not None and not is_eager():
            raise ValueError(
                "`checkpoint` writes files, so it cannot be under `jit`, `vmap` or `grad`."
            )
        saved = None if folder is None else Checkpoint(folder, self.key, self.args, traced.whole)
        with refusing_unread_marks() if is_eager() else contextlib.nullcontext():
            return plan.run(progress, saved)


def require_functions(**functions: Any) -> None:
    """Refuse any that cannot be called."""
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"`{name}` must be a function, not {type(function).__name__}.")


def _draw(key: Array, operands: tuple[Program, Any], differentiable: bool) -> Any:
    return run_watched(operands[0], key, operands[1], differentiable=differentiable)


def _analyse(drawn: Any, operands: tuple[Program, Any], differentiable: bool) -> Any:
    (data, earlier), (program, args) = drawn, operands
    result, marked = run_watched(program, data, args, differentiable=differentiable)
    return {"result": result, "status": failure_code(result, worst(earlier, marked))}


def _trace_replicate(
    analysis: Callable[..., Any], sampler: Callable[..., Any], key: Array, args: tuple[Any, ...]
) -> Program:
    def run(key: Array, args: tuple[Any, ...]) -> Any:
        data = sampler(key, *args)
        # Before `analysis` can change them in place.
        drawn = [leaf for leaf in jax.tree.leaves(data) if is_traced(leaf)]
        result = analysis(data, *args)
        _check_arrays(result, "What `analysis` returns", "Return numbers, arrays or eljax results.")
        if not jax.tree.leaves(result):
            raise ValueError(f"`analysis` returned {result!r}, which holds nothing to stack.")
        if any(map(is_key, jax.tree.leaves(result))):
            raise TypeError("NumPy cannot hold a key: return `jax.random.key_data(key)`.")
        return result, drawn

    try:
        # Compiled code is shared only by eager calls, which are never differentiated.
        program = trace(run, key, args, differentiable=False)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        error.add_note(
            "`simulate` traces `sampler` and `analysis`, as `jax.jit` would. Write them with "
            "`jax.random` and `jax.numpy`, with no Python `if` on a value and no shape that "
            "depends on one. Sizes cannot be in `args`, and data cannot be a DataFrame. To draw "
            "rows of a NumPy array, index `jnp.asarray(x)`."
        )
        raise
    fingerprint = program.fingerprint()
    if fingerprint not in _repeatable:
        with second_trace(True):
            again = trace(run, key, args, differentiable=False)
        if again.fingerprint() != fingerprint:
            raise ValueError(
                "`sampler` or `analysis` draws without its key: two traces hold different "
                "numbers. They run once, so those draws would be the same in every replicate. Use "
                "`jax.random`, such as `jax.random.normal(key, (n,))`, not NumPy. If `analysis` "
                "needs a key, return one from `sampler`. Draw a fixed design outside both. (A "
                "`jit` of yours that has kept the old value of a global also causes this.)"
            )
        _repeatable.append(fingerprint)
    return program


def _plain_column(leaf: Any) -> Any:
    """A pandas, Polars or Arrow column as an array. A table would lose its names that way."""
    return np.asarray(leaf) if hasattr(leaf, "to_numpy") and np.ndim(leaf) == 1 else leaf


def _check_arrays(tree: Any, what: str, remedy: str) -> None:
    for leaf in jax.tree.leaves(tree):
        numeric = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc"
        if not (numeric or isinstance(leaf, jax.Array | int | float | complex)):
            kind = f"an array of {leaf.dtype}" if hasattr(leaf, "nbytes") else type(leaf).__name__
            raise TypeError(f"{what} must hold only arrays of numbers, not {kind}. {remedy}")


def _count(value: Any, name: str, least: int) -> int:
    """A whole number, which may be written like 1e6."""
    if isinstance(value, np.ndarray | jax.Array) and value.shape == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a whole number, not {value!r}.")
    if not float(value).is_integer() or value < least:
        raise ValueError(f"`{name}` must be a whole number from {least}, not {value!r}.")
    return int(float(value))
