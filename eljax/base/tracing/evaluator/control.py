"""Loops and branches, and the meter that stops an evaluation that is not worth its time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# Gives the plan of a nested jaxpr, so that a branch that never runs is never planned.
Body = Callable[[], Callable[..., Sequence[Any]]]


class OverBudget(Exception):
    """The evaluation would take longer than it was allowed."""


class Meter:
    """Seconds of work, reckoned from shapes, so that a script behaves the same in every run."""

    def __init__(self, limit: float) -> None:
        self.limit, self.spent = limit, 0.0

    def charge(self, cost: float) -> None:
        """Count work that is about to be done."""
        self.spent += cost
        if self.spent > self.limit:
            raise OverBudget


def _while(eqn: Any, condition: Body, body: Body, meter: Meter, *operands: Any) -> Sequence[Any]:
    tested, fixed = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
    for_condition, for_body = operands[:tested], operands[tested : tested + fixed]
    state: Sequence[Any] = operands[tested + fixed :]
    while (unfinished := condition()(meter, *for_condition, *state)[0]).any():
        after = body()(meter, *for_body, *state)
        # Under `vmap` each member has its own condition, and one that has finished stands still.
        if unfinished.ndim and not unfinished.all():
            after = [
                np.where(unfinished[(..., *[None] * (new.ndim - unfinished.ndim))], new, old)
                for new, old in zip(after, state, strict=True)
            ]
        state = after
    return state


def _scan(eqn: Any, body: Body, meter: Meter, *operands: Any) -> Sequence[Any]:
    params = eqn.params
    if "ft_in" in params:  # Newer versions of JAX have a tree in place of the counts.
        fixed, carried, _ = map(len, params["ft_in"].unpack())
    else:
        fixed, carried = params["num_consts"], params["num_carry"]
    state: Sequence[Any] = operands[fixed : fixed + carried]
    stacks = [np.empty(v.aval.shape, v.aval.dtype) for v in eqn.outvars[carried:]]
    for k in range(params["length"])[:: -1 if params["reverse"] else 1]:
        items = (x[k] for x in operands[fixed + carried :])
        results = body()(meter, *operands[:fixed], *state, *items)
        state = results[:carried]
        for stack, item in zip(stacks, results[carried:], strict=True):
            stack[k] = item
    return *state, *stacks


def _cond(eqn: Any, *arguments: Any) -> Sequence[Any]:
    count = len(eqn.params["branches"])
    meter, index, *operands = arguments[count:]
    return branch(arguments[:count], index)()(meter, *operands)  # type: ignore[no-any-return]


def branch(branches: Sequence[Any], index: Any) -> Any:
    """An index that is out of range means the last."""
    return branches[index if 0 <= index < len(branches) else -1]


CONTROL: dict[str, Callable[..., Sequence[Any]]] = {"while": _while, "scan": _scan, "cond": _cond}
