"""A user's `f(w, data)` or `f(p, w, data)` as a `Functional`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, is_traced, namespace, record
from eljax.base.tracing.dataflow import may_jump
from eljax.base.tracing.program import trace
from eljax.inference.hypotheses.layout import Layout
from eljax.inputs.columns import CheckedInput, align
from eljax.inputs.containers import column_names
from eljax.inputs.functions.data import Column, read_columns
from eljax.inputs.functions.equations import UserEquations, explaining_errors, stack_blocks
from eljax.inputs.functions.jumps import find_jumps
from eljax.inputs.options import Options
from eljax.likelihoods.base import Solution
from eljax.likelihoods.functional.base import Functional, Statistic

# A row without mass is given this much, so that `f` need not guard against 0 / 0.
_TRACE = 1e-40
# Jumps are sought on so many lines through the estimate, along which each log mass has this spread.
_LINES, _SPREAD = 4, 0.4
_FORMS = "`f` must be a function `f(w, data)`, or with `init` a function `f(p, w, data)`"


@record
class UserRoots(Functional):
    """The traced `f` takes the parameters and then the masses, as one vector, and the `columns`."""

    equations: UserEquations
    columns: list[Array]

    def evaluate(self, theta: Array, w: Array) -> Array:
        """`f`, which never sees the padding."""
        masses = w[: len(self.columns[0])] + _TRACE
        return self.equations(jnp.concatenate([theta, masses]), self.columns)

    __call__ = evaluate

    @property
    def may_kink(self) -> bool:
        return may_jump(self.equations.program, or_kink=True)


@record
class UserStatistic(Statistic, UserRoots):
    """An `f` without parameters among its arguments."""

    def root(self, w: Array) -> Array:
        return self.evaluate(jnp.zeros(0), w)


class Read(NamedTuple):
    """A user's functional on its checked sample, and the names of its parameters."""

    functional: UserRoots
    sample: CheckedInput
    layout: Layout


def read_functional(
    f: Callable[..., Any], data: Any, given: Layout | None, options: Options
) -> Read:
    """Trace `f` on the rows of `data` that are used. `given` is the layout of `init`, if any."""
    if not callable(f):
        raise TypeError(f"{_FORMS}, not {type(f).__name__}.")
    equations, columns, layout = _trace(f, data, given, None)
    values, options = align({column.name: column.values for column in columns}, options)
    arrays = {column.name: column.numbers(values[column.name]) for column in columns}
    labels = {column.name: names for column in columns if (names := column_names(column.values))}
    sample = CheckedInput.of(arrays, options, layout.size, labels)
    rows = sample.data.rows
    if rows != equations.program.zeros_for(0).size - (0 if given is None else given.size):
        equations, columns, layout = _trace(f, data, given, rows)
    kept = _in_their_places(arrays, sample)
    kind = UserStatistic if given is None else UserRoots
    return Read(kind(equations, [x.typed(kept[x.name]) for x in columns]), sample, layout)


def _trace(
    f: Callable[..., Any], data: Any, given: Layout | None, rows: int | None
) -> tuple[UserEquations, list[Column], Layout]:
    size, layouts = 0 if given is None else given.size, []

    def call(*arguments: Any) -> Any:
        try:
            return f(*arguments)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # It was raised inside `f`.
                raise
            raise TypeError(f"{_FORMS}, but here: {error}.") from None

    def flat(unknowns: Array, data: Any) -> Array:
        if given is not None:
            return stack_blocks(call(given.unflatten(unknowns[:size]), unknowns[size:], data), "f")
        result = call(unknowns, data)
        layouts.append(Layout.of(result))
        return jnp.asarray(layouts[-1].flatten(result))

    def tracer(row: Any, length: int) -> UserEquations:
        length = length if rows is None else rows
        whole = jax.tree.map(lambda x: jax.ShapeDtypeStruct((length, *x.shape), x.dtype), row)
        with explaining_errors("f", "the masses, a parameter or the data"):
            return UserEquations(trace(flat, np.zeros(size + length), whole), (), name="f")

    equations, columns = read_columns(tracer, data)
    if not columns:
        raise ValueError("`f` does not read `data`. Pass the observations there, one to a row.")
    if given is not None and equations.size != size:
        raise ValueError(
            f"`f` returns {equations.size} equations for {size} parameters, but a functional has "
            "as many of each. For spare equations that are sums over rows, use `el.fit`."
        )
    if not equations.size:
        raise ValueError("`f` returned no parameters.")
    return equations, columns, layouts[-1] if given is None else given


def _in_their_places(arrays: dict[str, Array], sample: CheckedInput) -> dict[str, Array]:
    """The columns, in which a row without mass keeps its values, or else repeats its neighbour.

    `f` may rely on the rows' order, so the copy of a sound row that checking put there won't do.
    """
    rows, xp = sample.data.rows, namespace(arrays, sample.data.weights)
    sound = sample.data.weights[:rows] > 0
    if rows < len(next(iter(arrays.values()))):
        arrays = {name: sample[name][:rows] for name in arrays}
    else:
        finite = [xp.isfinite(x).reshape(rows, -1).all(1) for x in arrays.values()]
        sound = xp.stack(finite).all(0)
    if not is_traced(sound) and sound.all():
        return arrays
    source = xp.maximum.accumulate(xp.where(sound, np.arange(rows), sound.argmax()))
    return {name: xp.asarray(array)[source] for name, array in arrays.items()}


@record
class _Line:
    """The change in `f` along a line in the log masses and the parameters."""

    functional: UserRoots
    theta: Array
    masses: Array

    def __call__(self, t: Array, direction: tuple[Array, Array]) -> Array:
        masses = self.masses * jnp.exp(t * direction[1])
        there = self.functional(self.theta + t * direction[0], masses / masses.sum())
        return there - self.functional(self.theta, self.masses)


def has_jumps(functional: UserRoots, solution: Solution, start: Array, masses: Array) -> Array:
    """Whether `f` jumps within a standard error or so of the estimate, or else of the start."""
    return functional.equations.may_jump and _has_jumps(functional, solution, start, masses)  # type: ignore[return-value]


@compiled
def _has_jumps(functional: UserRoots, solution: Solution, start: Array, masses: Array) -> Array:
    functional, (theta, cov_root, _), start, masses = jax.lax.stop_gradient(
        (functional, solution, start, masses)
    )
    random, failed = np.random.default_rng(0), jnp.isnan(theta).any()
    steps: Array = _SPREAD * random.standard_normal((_LINES, len(theta)))
    # A `Statistic` has its parameters only subtracted, and they stay where they are.
    steps = jnp.where(failed, 0.0, steps @ cov_root.T) * (not isinstance(functional, Statistic))
    line = _Line(functional, jnp.where(failed, start, theta), masses / masses.sum())
    lines = steps, _SPREAD * random.standard_normal((_LINES, len(masses)))
    return jnp.any(find_jumps(line, jnp.zeros(1), jnp.ones((1, 1)), lines, jnp.ones(_LINES)))
