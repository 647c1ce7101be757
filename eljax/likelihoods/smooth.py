"""Tests, intervals and regions for any statistic that is smooth in the parameters."""

from typing import Any

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status
from eljax.likelihoods.base import Constrained, Ends, Likelihood, Outline
from eljax.likelihoods.quantities import Linear, Quantity
from eljax.solvers.dual.maximum import not_negative
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot, pseudo_inverse
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.profile.local_model import model_at_estimate
from eljax.solvers.profile.problem import Problem, Rivals
from eljax.solvers.search.cells import Planes
from eljax.solvers.search.doubt import is_below
from eljax.solvers.search.intervals import accepted_set
from eljax.solvers.search.minimum import minimise
from eljax.solvers.search.regions.rays import outline
from eljax.solvers.settings import Settings


class SmoothLikelihood(Likelihood):
    """A subclass supplies `origin`, `expand` and `statistic`, whose values include `minimum`."""

    settings: Settings

    @property
    def convex(self) -> bool:
        """Whether the statistic is known to be convex, so that one search finds its minimum."""
        return False

    @property
    def ceiling(self) -> float:
        """The most that the statistic reaches inside the hull, for each independent unit."""
        return jnp.inf

    @property
    def rivals(self) -> Rivals | None:
        """The other local minima that the fit found, if it looked for any."""
        return None

    def origin(self) -> tuple[Any, Any]:
        """The dual's solution at the estimate, and its slopes along the columns of `cov_root`."""
        raise NotImplementedError

    def expand(
        self, theta: Array, cov_root: Array, dual: Any, dual_jacobian: Any, move: Array
    ) -> QuadraticModel:
        raise NotImplementedError

    def statistic(self, theta: Array, dual: Any) -> Array:
        raise NotImplementedError

    def screen(self, theta: Array) -> Array:
        """Without equations to look at, Wald's statistic."""
        estimate, cov_root, _ = self.solution
        distance = dot(pseudo_inverse(cov_root)[0], theta - estimate)
        return dot(distance, distance)

    def row_gram(self, theta: Array, cov_root: Array) -> Array:
        """Without equations to look at, that of a mean, whose rows all have the same slope."""
        slopes = dot(pseudo_inverse(self.solution.cov_root)[0], cov_root)
        return jax.scipy.linalg.block_diag(1.0 * self.nobs, dot(slopes.T, slopes))

    def is_affine(self, theta: Array, cov_root: Array) -> Array:
        """Without equations to look at, those of a mean."""
        return jnp.bool_(True)

    def planes(self, theta: Array, directions: Array) -> Planes | None:
        return None

    def at(self, theta: Array) -> tuple[Array, Array] | None:
        """The statistic and a status by a direct solve, if there is one. It needs no search."""
        return None

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        ranges = self.ranges
        if ranges is None:
            return self.least_statistic(quantity, value)
        impossible = _is_beyond(ranges, quantity, value)
        value = jnp.where(impossible, quantity(self.solution.estimate), value)
        found = self.least_statistic(quantity, value)
        unproved = found.status == Status.OUTSIDE_HULL, Status.NOT_CONVERGED
        found = found._replace(status=first_status(unproved, otherwise=found.status))
        outside = jnp.array(jnp.inf), jnp.array(jnp.nan), jnp.int32(Status.OUTSIDE_HULL)
        return select(impossible, Constrained(*outside), found)

    def least_statistic(self, quantity: Quantity, value: Array) -> Constrained:
        """What the search finds for `quantity(theta) == value`."""
        estimate = jnp.asarray(self.solution.estimate)
        direct = None
        theta: Array
        if quantity.selects and quantity.size == len(estimate):
            theta = jnp.zeros(estimate.shape).at[quantity.involved].set(value)
            direct = self.at(theta)
        if direct is None:
            theta, statistic, status = minimise(self._problem(quantity), value)
        else:
            statistic, status = direct
        if quantity.selects:
            theta = jnp.asarray(theta).at[quantity.involved].set(value)
        wrong_fit = is_below(statistic, self.minimum, self.settings.tol)
        status = first_status((wrong_fit, Status.NOT_CONVERGED), otherwise=status)
        return Constrained(not_negative(statistic - self.minimum), theta, status)

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        pieces, status = accepted_set(self._problem(quantity), self.minimum + critical)
        last = jnp.maximum((~jnp.isnan(pieces[:, 0])).sum() - 1, 0)
        return Ends(pieces[0, 0], pieces[last, 1], status, pieces)

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        return Outline(*outline(self._problem(quantity), self.minimum + critical))

    def _problem(self, quantity: Quantity) -> Problem:
        estimate, cov_root, _ = self.solution
        at = frozen((quantity, estimate, cov_root, self.minimum, *self.origin()))
        units, rivals = frozen((self.independent_units, self.rivals))
        origin = model_at_estimate(*at)
        fixed = self.settings, self.convex, self.ceiling
        return Problem(self, quantity, origin, units, rivals, *fixed)


def _is_beyond(ranges: Array, quantity: Quantity, value: Array) -> Array:
    """Whether a linear quantity has its value nowhere between the parameters' bounds."""
    if not isinstance(quantity, Linear):
        return jnp.bool_(False)
    terms = jnp.where(quantity.matrix == 0, 0.0, quantity.matrix * ranges[:, None])
    return jnp.any((value <= terms.min(0).sum(1)) | (value >= terms.max(0).sum(1)))


class ExplicitLikelihood(SmoothLikelihood):
    """A subclass supplies only `statistic(theta, None)`, which autodiff can differentiate twice.

    It is inf at parameters that are impossible.
    """

    def origin(self) -> tuple[None, None]:
        return None, None

    def expand(self, theta: Array, cov_root: Array, *_: object) -> QuadraticModel:
        def along(u: Array) -> Array:
            return self.statistic(theta + dot(cov_root, u), None)

        zero = jnp.zeros(cov_root.shape[1])
        (value, gradient), hessian = jax.value_and_grad(along)(zero), jax.hessian(along)(zero)
        wald = 2 * self.row_gram(theta, cov_root)[1:, 1:]
        error = jnp.where(value == jnp.inf, jnp.inf, 0.0)
        value = jnp.where(jnp.isnan(value), jnp.inf, value)
        return QuadraticModel(value, gradient, hessian, wald, 0 * wald, error, None, None)

    def at(self, theta: Array) -> tuple[Array, Array]:
        value = self.statistic(theta, None)
        outside = value == jnp.inf, Status.OUTSIDE_HULL
        return value, first_status(outside, (jnp.isnan(value), Status.NOT_CONVERGED))
