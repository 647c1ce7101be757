"""Where an eager call runs: on NumPy at first, and compiled once that is worth its time."""

import functools
import math
import time
from typing import Any

import jax
import numpy as np

from eljax.base.collector import collector_paused
from eljax.base.tracing.evaluator.control import Meter, OverBudget
from eljax.base.tracing.evaluator.plan import plan, to_numpy
from eljax.base.tracing.options import compiler_options, host_device
from eljax.base.waiting import clock, wait_for

# Seconds that XLA takes for any program, and for each of its equations.
_COMPILING, _COMPILING_EACH = 0.1, 5e-4
# However cheap its calls are, a loop has compiled after this many.
MOST_EVALUATIONS = 50
# Below this many cells in an array, an accelerator spends its time waiting for the host.
_WORTH_AN_ACCELERATOR = 2**22
# A program that has been done within this many seconds is not watched, which would slow it.
_BRIEF = 0.05


class Tiers:
    """A function that is evaluated until that has cost as much as compiling it would.

    So no run of calls takes more than about twice as long as the better of the two ways.
    """

    def __init__(self, function: Any, shapes: Any, equations: int) -> None:
        self.budget, self.evaluations = _COMPILING + _COMPILING_EACH * equations, 0
        self._evaluator, self._is_brief = functools.lru_cache(4)(Evaluator), False
        platform = jax.default_backend()
        is_small = max(map(math.prod, shapes), default=0) < _WORTH_AN_ACCELERATOR
        self._on_host = platform != "cpu" and is_small
        platform = host_device().platform if is_small else platform
        self.jitted = jax.jit(function, compiler_options=compiler_options(platform))

    def __call__(self, *leaves: Any) -> Any:
        if self.evaluations < MOST_EVALUATIONS and self.budget > 0:
            self.evaluations += 1
            try:
                return self._evaluate(leaves)
            except OverBudget:
                self.budget = 0
        if self._on_host and jax.config.jax_default_device is None:  # type: ignore[attr-defined]
            with jax.default_device(host_device()):
                results = self.jitted(*leaves)
        else:
            results = self.jitted(*leaves)
        if not self._is_brief:
            self._evaluator.cache_clear()
            self._is_brief = wait_for(results) < _BRIEF
        return results

    def _evaluate(self, leaves: Any) -> Any:
        traced, meter, began = self.jitted.trace(*leaves), Meter(self.budget), time.monotonic()
        with collector_paused(), clock() as running:
            results = self._evaluator(traced.jaxpr)(meter, *leaves)
            running.add(time.monotonic() - began)
        self.budget -= meter.spent
        return jax.tree.unflatten(traced.out_tree, results)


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
