"""Estimation from equations, as complete and censored samples share it."""

import jax
import numpy as np

from eljax.base.pytree import Array
from eljax.likelihoods.base import Solution
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.solvers.roots import Linearisation, linearise, moments_of, with_derivatives
from eljax.solvers.search import screen
from eljax.solvers.search.estimates import Least, Overidentified, least_statistic
from eljax.solvers.search.roots import find_root
from eljax.solvers.settings import Settings


class EquationStatistic:
    """What the searches read from a statistic's equations.

    The search for a feasible point subtracts `shift` from them, times an extra last parameter.
    """

    shift: Array | None

    def columns(self, theta: Array) -> Array:
        """The equations, with a column for each point that may carry mass."""
        raise NotImplementedError

    def moments(self, theta: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def values(self, theta: Array) -> Array:
        if self.shift is None:
            return self.columns(theta)
        return self.columns(theta[:-1]) - (theta[-1] * self.shift)[:, None]

    def screen(self, theta: Array) -> Array:
        return screen.euclidean(self.moments, theta)

    def is_affine(self, theta: Array, cov_root: Array) -> Array:
        return screen.is_affine(self.moments, theta, cov_root)

    def row_gram(self, theta: Array, cov_root: Array) -> Array:
        return screen.row_gram(self.moments, theta, cov_root)


class FittedEquations(SmoothLikelihood):
    """`least` is the statistic at the estimate, or None where the equations hold exactly."""

    least: Array | None

    @property
    def minimum(self) -> Array:
        return np.zeros(()) if self.least is None else self.least


def estimate(
    model: Overidentified, start: Array, settings: Settings, unique_root: bool
) -> tuple[Solution, Linearisation, Least | None]:
    """The root or, with equations to spare, the least statistic (Qin and Lawless, 1994)."""
    if len(jax.eval_shape(model.moments, start)[0]) > len(start):
        least = least_statistic(model, start, settings)
        local = linearise(moments_of, least.theta, model)
        return Solution(least.theta, local.cov_root, least.status), local, least
    theta, local, status = find_root(model, start, settings, unique_root)
    return Solution(*with_derivatives(moments_of, theta, local, status, model), status), local, None
