"""When a program is evaluated on NumPy, and when it is worth compiling."""

import functools
from typing import Any

import jax
import numpy as np

from eljax.base.collector import collector_paused
from eljax.base.tracing.evaluator.control import Meter, OverBudget
from eljax.base.tracing.evaluator.plan import plan, to_numpy

# Seconds that XLA takes for any program, and for each of its equations.
_COMPILING, _COMPILING_EACH = 0.1, 5e-4
# However cheap its calls are, a loop has compiled after this many.
MOST_EVALUATIONS = 50


class Tiers:
    """A jitted function that is evaluated until that has cost as much as compiling it would.

    So no run of calls takes more than about twice as long as the better of the two ways.
    """

    def __init__(self, jitted: Any, size: int) -> None:
        self.jitted, self.evaluations = jitted, 0
        self.budget = _COMPILING + _COMPILING_EACH * size
        self._program = functools.lru_cache(4)(Evaluator)

    def __call__(self, *leaves: Any) -> Any:
        if self.evaluations < MOST_EVALUATIONS and self.budget > 0:
            self.evaluations += 1
            traced, meter = self.jitted.trace(*leaves), Meter(self.budget)
            try:
                with collector_paused():
                    results = self._program(traced.jaxpr)(meter, *leaves)
                return jax.tree.unflatten(traced.out_tree, results)
            except OverBudget:
                self.budget = 0
            finally:
                self.budget -= meter.spent
        self._program.cache_clear()
        return self.jitted(*leaves)


class Evaluator:
    """A closed jaxpr as a function of a meter and its inputs, which gives read-only arrays."""

    def __init__(self, closed: Any) -> None:
        self.avals = closed.in_avals
        if closed.effects:  # A user's `jax.debug.print` must run once, and in its turn.
            raise OverBudget
        with np.errstate(all="ignore"):
            self.plan = plan(closed)

    def __call__(self, meter: Meter, *leaves: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            return list(map(_detached, self.plan(meter, *map(to_numpy, leaves, self.avals))))


def _detached(value: Any) -> Any:
    """A result may be a view of the user's array, which may yet change."""
    if isinstance(value, jax.Array):
        return value
    copy = np.array(value, order="C")
    copy.flags.writeable = False
    return copy
