"""What `which` may be: the quantities that an interval or a region is for."""

import functools
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, record, replace, static
from eljax.base.tracing.dataflow import elements_read, is_positive
from eljax.base.tracing.program import Program, trace
from eljax.inference.hypotheses.expressions import Expression
from eljax.inference.hypotheses.layout import Layout
from eljax.inference.hypotheses.strings import as_written, list_names, parse_expression
from eljax.likelihoods.quantities import Linear, Nonlinear, Quantity


class Target(NamedTuple):
    """A scalar quantity and what to call it."""

    name: str
    quantity: Quantity


@record
class _OfParams:
    """A user's function of `params`, from the flat vector to a flat vector."""

    program: Program
    layout: Layout = static()

    def __call__(self, theta: Array) -> Array:
        values = self.program(*self.layout.split(theta))
        return jnp.concatenate([jnp.ravel(value).astype(float) for value in values])


@record
class _Combined:
    """Chosen values of several quantities, shifted."""

    parts: tuple[Quantity, ...]
    chosen: Array
    shift: Array | float

    def __call__(self, theta: Array) -> Array:
        return jnp.concatenate([part(theta) for part in self.parts])[self.chosen] + self.shift


@functools.lru_cache(maxsize=256)
def selection(positions: tuple[int, ...], size: int) -> Linear:
    """The quantity that picks these parameters."""
    matrix = np.zeros((len(positions), size))
    matrix[np.arange(len(positions)), positions] = 1.0
    return Linear(matrix, np.array(positions), True)


def linear(matrix: np.ndarray) -> Linear:
    """The quantity with these rows of coefficients."""
    rows, columns = np.nonzero(matrix)
    if np.array_equal(rows, np.arange(len(matrix))) and (matrix[rows, columns] == 1).all():
        return selection(tuple(columns.tolist()), matrix.shape[1])
    return Linear(matrix, np.unique(columns), False)


def nonlinear(function: Callable[[Any], Any], layout: Layout) -> Nonlinear:
    """The quantity for a function of `params`, as it reads its globals now."""

    def of_arrays(*arrays: Array) -> list[Array]:
        return _leaves_as_written(function(layout.assemble(iter(arrays))))

    try:
        program = trace(of_arrays, *(jax.ShapeDtypeStruct(s, float) for s in layout.shapes))
    except KeyError as error:
        raise ValueError(
            f"The function asks for the unknown name {error}. {list_names(layout.names)}"
        ) from error
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "A function of the parameters must be one that JAX can trace: use `jax.numpy` in "
            "place of NumPy and `math`, and no `if` on a parameter."
        ) from error
    except TypeError as error:
        if "string indexing" in str(error):
            raise TypeError(_indexed_by_name(layout)) from error
        shapes = layout.assemble(f"<array of shape {shape}>" for shape in layout.shapes)
        error.add_note(f"The function is given `params`: {shapes}. {list_names(layout.names)}")
        raise
    if {"dynamic_slice", "gather"} & program.primitives(nested=False):
        _refuse_bad_index(of_arrays, layout)
    if any(value.dtype.kind != "f" for value in program.outputs):
        raise TypeError(
            "A function of the parameters must return real numbers. For the hypothesis "
            "`a == b`, return `a - b`."
        )
    involved = _positions_read(program)
    size = sum(value.size for value in program.outputs)
    if not size or not involved.size:
        raise ValueError("The function returns nothing that depends on the parameters.")
    return Nonlinear(_OfParams(program, layout), involved, size, is_positive(program))


def curved(expressions: Sequence[Expression], layout: Layout) -> Nonlinear:
    """The quantity with a value for each expression, less its constant."""
    vector = Layout.vector(layout.names)
    return nonlinear(lambda theta: [each.varying(theta) for each in expressions], vector)


def _indexed_by_name(layout: Layout) -> str:
    first, last = as_written(layout.names[0]), as_written(layout.names[-1])
    example = f"{last} / {first}" if layout.size > 1 else f"exp({first})"
    return (
        "The function indexes an array of parameters by name, but an array goes by position, as "
        f"in `p[0]`. To use names, write a string: `fit.confint({example!r})`, or "
        f"`fit.test({example + ' = 1'!r})`. {list_names(layout.names)}"
    )


def _refuse_bad_index(function: Callable[..., Any], layout: Layout) -> None:
    """JAX clamps an index that is out of range, so NumPy is asked whether there is one."""
    try:
        with np.errstate(all="ignore"):
            jax.eval_shape(lambda: function(*map(np.ones, layout.shapes)))
    except IndexError as error:
        raise ValueError(
            f"In the function, {error}. Positions count from 0. {list_names(layout.names)}"
        ) from error
    except (AttributeError, TypeError):  # it does what only JAX's arrays can
        pass


def _positions_read(program: Program, element: int | None = None) -> np.ndarray:
    masks = elements_read(program, element)
    return np.flatnonzero(np.concatenate([mask.ravel() for mask in masks]))


def _component(whole: Nonlinear, element: int) -> Nonlinear:
    involved = _positions_read(whole.function.program, element)
    if not involved.size:
        raise ValueError(f"Value {element} of the function depends on no parameter.")
    return replace(_combine([whole], [element]), involved=involved, positive=whole.positive)


def _leaves_as_written(value: Any) -> list[Array]:
    if isinstance(value, dict | tuple | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _leaves_as_written(item)]
    return jax.tree.leaves(value)


def find_positions(key: Any, layout: Layout) -> list[int] | None:
    """The positions for a position, a name or the name of an entry. None for other text."""
    if isinstance(key, str):
        if key in layout.positions:
            return [layout.positions[key]]
        entry = layout.entries.get(key)
        return None if entry is None else [layout.positions[name] for name in entry.names]
    if isinstance(key, np.ndarray | jax.Array) and key.ndim == 0:
        key = key.item()
    if isinstance(key, bool) or not isinstance(key, numbers.Integral):
        raise TypeError(f"Expected a name or a position, got {key!r}. {list_names(layout.names)}")
    if not -layout.size <= int(key) < layout.size:
        raise ValueError(
            f"Integers are positions, and {key} is out of range. {list_names(layout.names)}"
        )
    return [int(key) % layout.size]


def find_targets(which: Any, layout: Layout) -> list[Target]:
    """The scalar quantities that `which` asks for, in its order."""
    if which is None:
        which = range(layout.size)
    several = isinstance(which, Iterable) and not isinstance(which, str)
    items = list(which) if several and getattr(which, "shape", None) != () else [which]
    targets = [target for item in items for target in _targets_of(item, layout)]
    if not targets:
        raise ValueError(f"`which` is empty. {list_names(layout.names)}")
    anonymous = sum(target.name == "<lambda>" for target in targets)
    labels = iter(["function"] if anonymous == 1 else [f"function[{j}]" for j in range(anonymous)])
    return [Target(next(labels) if name == "<lambda>" else name, q) for name, q in targets]


def _targets_of(item: Any, layout: Layout) -> list[Target]:
    if callable(item):
        whole, name = nonlinear(item, layout), getattr(item, "__name__", "<lambda>")
        if whole.size == 1:
            return [Target(name, whole)]
        names = [name if name == "<lambda>" else f"{name}[{j}]" for j in range(whole.size)]
        return [Target(own, _component(whole, j)) for j, own in enumerate(names)]
    positions = find_positions(item, layout)
    if positions is not None:
        return [Target(layout.names[j], selection((j,), layout.size)) for j in positions]
    expression = parse_expression(item, layout.names)
    quantity = curved([expression], layout) if expression.curved else linear(expression.row[None])
    shift = expression.constant
    return [Target(item.strip(), _combine([quantity], [0], shift) if shift else quantity)]


def _combine(parts: Sequence[Quantity], chosen: Sequence[int], shift: float = 0.0) -> Nonlinear:
    involved = np.unique(np.concatenate([part.involved for part in parts]))
    function = _Combined(tuple(parts), np.array(chosen), np.float64(shift))
    return Nonlinear(function, involved, len(chosen))


def together(quantities: Sequence[Quantity]) -> Quantity:
    """Scalar quantities as one vector."""
    matrices = [q.matrix for q in quantities if isinstance(q, Linear)]
    if len(matrices) == len(quantities):
        return linear(np.concatenate(matrices))
    return _combine(quantities, range(len(quantities)))
