"""Every form of hypothesis, as a quantity and the value that the null gives it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace
from eljax.inference.hypotheses.expressions import Expression
from eljax.inference.hypotheses.layout import Layout, has_labels, real_numbers
from eljax.inference.hypotheses.strings import list_names, parse_constraints, parse_expression
from eljax.inference.hypotheses.targets import curved, find_positions, linear, nonlinear, selection
from eljax.likelihoods.quantities import Linear, Quantity

# What is left of a coefficient or a value below this share of what cancelled in it is rounding.
_ROUNDING = 1e-12


class Hypothesis(NamedTuple):
    """A quantity, and its value under the null.

    `direction` is 1 where the quantity rises with the one constraint as it was written, −1 where
    it falls, as `a` does with `-2 * a = 1`, and 0 where there are several constraints.
    """

    quantity: Quantity
    value: Array
    direction: int


def read_hypothesis(hypothesis: Any, layout: Layout) -> Hypothesis:
    """The hypothesis of a dict, a vector, a string of constraints or a function."""
    if isinstance(hypothesis, str):
        constraints = parse_constraints(hypothesis, layout.names)
        return _constrained([(each, np.zeros(())) for each in constraints], layout)
    if callable(hypothesis):
        quantity = nonlinear(hypothesis, layout)
        return _of_function(quantity, np.zeros(quantity.size))
    if isinstance(hypothesis, list | tuple) and {type(item) for item in hypothesis} == {str}:
        return read_hypothesis(", ".join(hypothesis), layout)
    if has_labels(hypothesis):
        if not isinstance(hypothesis, Mapping):
            # An index holds labels, such as years, whereas a dict's integers are positions.
            names = {key: part.title for key, part in layout.parts if part.title}
            hypothesis = {names.get(key, str(key)): value for key, value in hypothesis.items()}
        rows = list(_rows_of(hypothesis, layout))
        if not rows:
            raise ValueError(f"The hypothesis is empty. {list_names(layout.names)}")
        return _constrained(rows, layout)
    if layout.container is type(hypothesis) and len(layout.parts) == len(list(hypothesis)):  # type: ignore[call-overload]
        hypothesis = layout.flatten(hypothesis)
    value = real_numbers(hypothesis, "the hypothesis").reshape(-1)
    if len(value) != layout.size:
        raise ValueError(
            f"The hypothesis has length {len(value)}, but there are {layout.size} parameters. "
            f"To fix only some, give a dict from name to value. {list_names(layout.names)}"
        )
    everything = selection(tuple(range(layout.size)), layout.size)
    return Hypothesis(everything, _finite(value), int(layout.size == 1))


def _of_function(quantity: Quantity, value: Array) -> Hypothesis:
    if quantity.size > len(quantity.involved):
        raise ValueError(
            f"The hypothesis has {quantity.size} constraints on {len(quantity.involved)} "
            "parameters, so some are redundant or contradictory. Leave those out."
        )
    return Hypothesis(quantity, value, int(quantity.size == 1))


def _constrained(constraints: Iterable[tuple[Expression, Array]], layout: Layout) -> Hypothesis:
    """The hypothesis that each expression has its value."""
    expressions, values = zip(*constraints, strict=True)
    value = _finite(namespace(values).stack(values)) - np.array([x.constant for x in expressions])
    if any(expression.curved for expression in expressions):
        return _of_function(curved(expressions, layout), value)
    matrix = np.array([expression.row for expression in expressions])
    quantity, value = _independent(matrix, value)
    direction = np.sign(matrix[0] @ np.sign(quantity.matrix[0])) if len(matrix) == 1 else 0
    return Hypothesis(quantity, value, int(direction))


def _finite(value: Array) -> Array:
    if not is_traced(value) and not np.isfinite(value).all():
        raise ValueError(f"A hypothesised value must be finite, not NaN or inf: got {value}.")
    return value


def _rows_of(
    hypothesis: Any, layout: Layout, within: Layout | None = None
) -> Iterator[tuple[Expression, Array]]:
    """The expression and the value of each constraint in a dict, or in a dict `within` it."""
    for key, given in hypothesis.items():
        if within is not None:
            entry = _part(within, key)
            positions: Any = [layout.positions[name] for name in entry.names]
        else:
            positions = find_positions(key, layout)
            entry = layout.entries.get(key, Layout(()))
        if isinstance(given, Mapping):
            yield from _rows_of(given, layout, entry)
            continue
        if positions is None:
            rows = [parse_expression(key, layout.names)]
        else:
            rows = [*map(Expression, np.asarray(selection(tuple(positions), layout.size).matrix))]
        values = real_numbers(given, f"the value of {key!r}").reshape(-1)
        if len(values) not in (1, len(rows)):
            raise ValueError(
                f"{key!r} has size {len(rows)}, but its hypothesised value has {len(values)}."
            )
        yield from ((row, values[j % len(values)]) for j, row in enumerate(rows))


def _part(layout: Layout, key: Any) -> Layout:
    stem = f"{layout.title}."
    parts = dict(layout.parts) or {n.removeprefix(stem): Layout((n,)) for n in layout.names}
    if key not in parts:
        raise ValueError(f"The key {key!r} of a nested dict is unknown. Known there: {[*parts]}.")
    return parts[key]


def _independent(matrix: np.ndarray, value: Array) -> tuple[Linear, Array]:
    """The constraints less the redundant ones, as a selection where they only fix parameters."""
    rows, columns = np.nonzero(matrix)
    if np.array_equal(rows, np.arange(len(matrix))) and len(set(columns)) == len(columns):
        order = np.argsort(columns)
        fixed = (value / matrix[rows, columns])[order]
        return selection(tuple(columns[order].tolist()), matrix.shape[1]), fixed
    pivots, reduced, mixture = _row_reduce(matrix)
    kept = pivots >= 0
    if not kept.all():
        if is_traced(value):
            raise ValueError("Some constraints are redundant or contradictory: give each once.")
        rounding = 1e3 * _ROUNDING * (np.abs(mixture) @ np.abs(value))
        if (np.abs(mixture @ value) > rounding)[~kept].any():
            raise ValueError("The constraints contradict each other: no parameters meet them all.")
    if np.count_nonzero(reduced) == kept.sum():
        return _independent(reduced[kept], mixture[kept] @ value)
    return linear(matrix[kept]), value[np.flatnonzero(kept)]


def _row_reduce(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's pivot (-1 if it repeats earlier rows), the reduced rows, and what made them.

    Zero is judged entry by entry, so parameters may be in any units.
    """
    count, size = matrix.shape
    table, pivots = np.hstack([matrix, np.eye(count)]), np.full(count, -1)
    bound = abs(table)
    for j in range(count):
        if table[j, :size].any():
            pivots[j] = np.argmax(abs(table[j, :size]))
            multiples = table[:, pivots[j]] / table[j, pivots[j]] * (np.arange(count) != j)
            change = np.outer(multiples, table[j])
            table, bound = table - change, bound + abs(change)
            table[abs(table) <= _ROUNDING * bound] = 0.0
    return pivots, table[:, :size], table[:, size:]
