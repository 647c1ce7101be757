"""Quantiles of independent samples side by side, as one set of grids to search."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, record
from eljax.base.status import worst
from eljax.likelihoods.base import Solution
from eljax.likelihoods.quantile.step import StepLikelihood
from eljax.solvers.quantile.problem import Box, Pinned


@record
class StepParts(StepLikelihood):
    """A state has one of each part's."""

    parts: tuple[Any, ...]
    solution: Solution

    @property
    def grid(self) -> Array:
        length = max(part.grid.shape[1] for part in self.parts)

        def padded(grid: Array) -> Array:
            return jnp.pad(grid, ((0, 0), (0, length - grid.shape[1])), constant_values=jnp.inf)

        return jnp.concatenate([padded(part.grid) for part in self.parts])

    @property
    def levels(self) -> Array:
        return jnp.concatenate([part.levels for part in self.parts])

    @property
    def support(self) -> tuple[Array, Array]:
        first, last = zip(*(part.support for part in self.parts), strict=True)
        return jnp.concatenate(first), jnp.concatenate(last)

    @property
    def populations(self) -> Array:
        count = len(self.parts)
        return jnp.concatenate([part.populations * count + k for k, part in enumerate(self.parts)])

    def fitted_state(self) -> tuple[Any, ...]:
        return tuple(part.fitted_state() for part in self.parts)

    def pin(self, cuts: Array, pinned: Array, start: Any, ceiling: Array) -> Pinned:
        found = self._each(lambda part, k, own: part.pin(cuts[own], pinned[own], start[k], ceiling))
        statistics, slopes, states, statuses = zip(*found, strict=True)
        return Pinned(reduce(add, statistics), jnp.concatenate(slopes), states, worst(*statuses))

    def solvable(self, lower: Array, upper: Array) -> Box:
        boxes = self._each(lambda part, k, own: part.solvable(lower[own], upper[own]))
        lowers, uppers = zip(*boxes, strict=True)
        return jnp.concatenate(lowers), jnp.concatenate(uppers)

    def beyond(self, state: Any, lower: Array, upper: Array) -> tuple[Array, Any]:
        found = self._each(lambda part, k, own: part.beyond(state[k], lower[own], upper[own]))
        excesses, states = zip(*found, strict=True)
        return reduce(add, excesses), states

    def cdf(self, state: Any, cuts: Array) -> Array:
        return jnp.concatenate(self._each(lambda part, k, own: part.cdf(state[k], cuts[own])))

    def lagrangian(self, state: Any) -> Array:
        return reduce(add, self._each(lambda part, k, _: part.lagrangian(state[k])))

    def _each(self, function: Callable[[Any, int, slice], Any]) -> list[Any]:
        """`function` of each part, its index and the span of its parameters."""
        ends = np.cumsum([0, *(len(part.levels) for part in self.parts)])
        return [function(part, k, slice(ends[k], ends[k + 1])) for k, part in enumerate(self.parts)]
