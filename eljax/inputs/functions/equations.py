"""A user's `g(p, row)` as `Equations`."""

import contextlib
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, is_traced, record, static
from eljax.base.status import Status, first_status
from eljax.base.tracing.dataflow import elements_read, may_jump
from eljax.base.tracing.indices import first_bad_index, index_and_length, may_index
from eljax.base.tracing.program import Program, trace
from eljax.inputs.containers import as_numbers
from eljax.likelihoods.moments.equations import Equations


@record
class UserEquations(Equations):
    """A traced `g`. The rows that it is given lack the leaves whose positions are in `unread`."""

    program: Program
    args: tuple[Array, ...]
    unread: tuple[int, ...] = static(default=())
    name: str = static(default="g")

    def __call__(self, theta: Array, row: Any) -> Array:
        leaves = jax.tree.leaves(row)
        for position in self.unread:
            leaves.insert(position, self.program.zeros_for(1 + position))
        return self.program(theta, leaves, self.args)

    @property
    def size(self) -> int:
        """The number of equations."""
        return self.program.outputs[0].size

    @property
    def may_jump(self) -> bool:
        """False if the equations are surely continuous in the parameters."""
        return may_jump(self.program)

    def check_indices(self, theta: Array, rows: Any) -> Array:
        """Refuse an index that is out of range, which JAX would move to the nearest end.

        `rows` has observations on its first axis. Under a trace, the status says what was found.
        """
        if not may_index(self.program):
            return first_status()
        invalid, error = _first_bad_index(self, theta, rows)
        if not is_traced(invalid) and invalid:
            index, length = index_and_length(error)
            raise ValueError(
                f"`{self.name}` uses the index {index} on an axis of length {length}. Positions, "
                "and codes in the data, count from 0. If the nearest end is meant, use `jnp.clip`."
            )
        return first_status((invalid, Status.INVALID_INPUT))

    def elements_read(self) -> list[np.ndarray]:
        """For the parameters and then each leaf of the row, a mask of what `g` reads."""
        masks = elements_read(self.program)
        return masks[: len(masks) - len(self.args)]


@compiled
def _first_bad_index(equations: UserEquations, theta: Array, rows: Any) -> tuple[Array, Any]:
    equations, theta, rows = jax.lax.stop_gradient((equations, theta, rows))
    return first_bad_index(lambda row: equations(theta, row), rows)


def trace_equations(g: Callable[..., Any], layout: Any, row: Any, args: Any = ()) -> UserEquations:
    """Trace `g(p, row, *args)` as it reads its globals now. Only the shapes of `row` matter."""
    if not callable(g):
        raise TypeError(f"`g` must be a function `g(p, row)`, not {type(g).__name__}.")
    leaves, structure = jax.tree.flatten(args if isinstance(args, tuple) else (args,))
    arrays = {i: _as_argument(leaf) for i, leaf in enumerate(leaves) if _is_numeric(leaf)}

    def equations(theta: Array, row: Any, values: tuple[Array, ...]) -> Array:
        traced = dict(zip(arrays, values, strict=True))
        extra = jax.tree.unflatten(structure, [traced.get(i, x) for i, x in enumerate(leaves)])
        return stack_blocks(g(layout.unflatten(theta), row, *extra), "g")

    values = tuple(arrays.values())
    with explaining_errors("g", "a parameter or a row"):
        return UserEquations(trace(equations, np.zeros(len(layout.names)), row, values), values)


@contextlib.contextmanager
def explaining_errors(name: str, argument: str) -> Iterator[None]:
    """Say what a user's function did with an `argument` that JAX cannot trace."""
    try:
        yield
    except jax.errors.TracerArrayConversionError as error:
        raise TypeError(
            f"`{name}` passes {argument} to NumPy or SciPy, which JAX cannot differentiate. "
            "Use `jnp.` in place of `np.`, and index `jnp.asarray(table)`, not a NumPy array."
        ) from error
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError) as error:
        raise TypeError(
            f"`{name}` uses {argument} as a Python value, as `if`, `and`, `max`, `float` and "
            "`math.` do, but it runs on all rows at once. Use `jnp.where(condition, a, b)`, `&`, "
            "`jnp.maximum` and other `jnp.` functions."
        ) from error
    except jax.errors.NonConcreteBooleanIndexError as error:
        raise TypeError(
            f"`{name}` selects elements by a condition on {argument}, but shapes must be fixed. "
            "Use `jnp.where(condition, x, 0.0)` in place of `x[condition]`."
        ) from error


def _is_numeric(leaf: Any) -> bool:
    real = isinstance(leaf, numbers.Real) or hasattr(leaf, "__array__")
    return real and not isinstance(leaf, bool | str)


def _as_argument(leaf: Any) -> Array:
    array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
    exact = jnp.issubdtype(array.dtype, jnp.integer) or array.dtype == bool
    return array if exact else as_numbers(leaf, "args")


def stack_blocks(result: Any, name: str) -> Array:
    """The blocks of equations that the function of this name returned, as one vector."""
    if result is None or isinstance(result, dict | str):
        raise TypeError(
            f"`{name}` must return a vector of equations, or a tuple of them, but it returned "
            f"{type(result).__name__}."
        )
    blocks = [jnp.asarray(block) for block in jax.tree.leaves(result)]
    for block in blocks:
        if sum(length > 1 for length in block.shape) > 1:
            raise ValueError(
                f"`{name}` must return a vector{' for one row' * (name == 'g')}, but it returned "
                f"shape {block.shape}. Look for unintended broadcasting, or flatten it with "
                "`.ravel()`."
            )
        if jnp.iscomplexobj(block):
            raise TypeError(
                f"`{name}` returned complex numbers. Return real and imaginary parts apart."
            )
    if not sum(block.size for block in blocks):
        raise ValueError(f"`{name}` returned no equations.")
    return jnp.concatenate([block.astype(float).ravel() for block in blocks])
