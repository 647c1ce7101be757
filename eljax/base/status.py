"""How a computation ended."""

import enum
import functools
from typing import Any

from eljax.base.pytree import Array, namespace


class Status(enum.IntEnum):
    """How a computation ended. The first two are answers, and the rest are failures.

    >>> el.Status(el.solve_dual(np.array([[1.0], [2.0]])).status)
    <Status.OUTSIDE_HULL: 1>
    """

    CONVERGED = 0
    OUTSIDE_HULL = 1
    NOT_CONVERGED = 2
    SINGULAR = 3
    NOT_ESTIMABLE = 4
    INVALID_INPUT = 5


def is_ok(status: Array) -> Array:
    """Whether a status is an answer."""
    return status <= int(Status.OUTSIDE_HULL)


def worst(*statuses: Any) -> Array:
    """The gravest of several statuses, elementwise. A cause outranks what follows from it."""
    xp = namespace(statuses)
    return functools.reduce(xp.maximum, [xp.asarray(status, dtype=xp.int32) for status in statuses])


def first_status(*cases: tuple[Array, Any], otherwise: Any = Status.CONVERGED) -> Array:
    """The status of the first case whose condition holds."""
    xp = namespace(cases, otherwise)
    result = xp.asarray(otherwise, dtype=xp.int32)
    for condition, status in reversed(cases):
        result = xp.where(condition, xp.asarray(status, dtype=xp.int32), result)
    return result


def nan_unless_ok(status: Array, value: Array) -> Array:
    """`value`, or NaN after a failure. A product, so that derivatives are NaN too, not zero."""
    xp = namespace(status, value)
    return value * xp.where(is_ok(status), 1.0, xp.nan)
