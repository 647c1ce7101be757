"""Tests, intervals and regions for any statistic that is smooth in the parameters."""

from typing import Any

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.base.status import worst
from eljax.likelihoods.base import Constrained, Ends, Likelihood, Outline
from eljax.likelihoods.quantities import Quantity
from eljax.solvers.cells import Planes
from eljax.solvers.contour import outline
from eljax.solvers.descent import for_optimizer
from eljax.solvers.dual import not_negative
from eljax.solvers.expansion import Expansion
from eljax.solvers.implicit import frozen
from eljax.solvers.local_model import Track, model_at_estimate
from eljax.solvers.path import Search
from eljax.solvers.profile import minimise, reach
from eljax.solvers.settings import Settings


class SmoothLikelihood(Likelihood):
    """A subclass supplies `origin` and the methods of `Surface`, whose values include `minimum`."""

    settings: Settings

    @property
    def convex(self) -> bool:
        """Whether the statistic is known to be convex, so that one search finds its minimum."""
        return False

    def origin(self) -> tuple[Any, Any]:
        """`inner` and `drift` at the estimate, along the columns of the fit's frame."""
        raise NotImplementedError

    def expand(self, theta: Array, frame: Array, inner: Any, drift: Any, move: Array) -> Expansion:
        raise NotImplementedError

    def statistic(self, theta: Array, inner: Any) -> Array:
        raise NotImplementedError

    def planes(self, theta: Array, directions: Array) -> Planes | None:
        return None

    def at(self, theta: Array) -> tuple[Array, Array] | None:
        """The statistic and a status by a direct solve, if there is one. It needs no search."""
        return None

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        estimate = jnp.asarray(self.solution.estimate)
        direct = None
        if quantity.selects and quantity.size == len(estimate):
            theta = jnp.zeros(estimate.shape).at[quantity.involved].set(value)
            direct = self.at(theta)
        if direct is None:
            found = minimise(self, quantity, value, self._plan(quantity))
            theta, direct = found.theta, (found.value, found.status)
        if quantity.selects:
            theta = theta.at[quantity.involved].set(value)
        return Constrained(not_negative(direct[0] - self.minimum), theta, direct[1])

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        surface, quantity, plan = for_optimizer(self, quantity, self._plan(quantity))
        level = plan.start.level

        def end(sign: Array) -> tuple[Array, Array]:
            track = Track(quantity, level, sign[None], self.minimum + critical)
            s, status = reach(surface, track, plan)
            return level[0] + sign * s, status

        (low, high), statuses = jax.lax.map(end, jnp.array([-1.0, 1.0]))
        return Ends(low, high, worst(*statuses))

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        surface, quantity, plan = for_optimizer(self, quantity, self._plan(quantity))
        return Outline(*outline(surface, quantity, self.minimum + critical, plan))

    def _plan(self, quantity: Quantity) -> Search:
        estimate, frame, _ = self.solution
        start = model_at_estimate(
            *frozen((quantity, estimate, frame, self.minimum, *self.origin()))
        )
        return Search(start, frozen(self.independent_units), self.convex, self.settings)
