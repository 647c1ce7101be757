"""The largest Π n pᵢ over masses that give a functional its value (Owen, 2001).

The masses are the unknowns, and a question's nuisance parameters are profiled out with them.
"""

from collections.abc import Mapping
from typing import Self, TypeVar

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, record, replace
from eljax.base.status import Status, first_status, nan_unless_ok, worst
from eljax.likelihoods.base import Constrained, Ends, Outline, Solution, forwarded
from eljax.likelihoods.functional.base import (
    Functional,
    OnParameters,
    OnRoots,
    OnStatistics,
    Statistic,
    row_masses,
)
from eljax.likelihoods.functional.estimation import estimate
from eljax.likelihoods.moments.units import Units
from eljax.likelihoods.quantities import Embedding, Linear, Nonlinear, Quantity
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.likelihoods.wald import lacks_variance
from eljax.solvers.functional.derivatives import with_derivatives
from eljax.solvers.functional.search import expand_masses, maximise
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot, pseudo_inverse, root_from_rows, standard_errors
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.profile.problem import Rivals
from eljax.solvers.search.policy import searching
from eljax.solvers.settings import Settings

Answer = TypeVar("Answer", Constrained, Ends, Outline)
L = TypeVar("L", bound="FunctionalLikelihood")

# A standard error below this share of its estimate, or of its terms', is what rounding leaves of 0.
_ROUNDING, _CANCELLED = 1e-14, 1e-9

CAUSES = {
    Status.NOT_CONVERGED: "the search among the masses found none that meet the hypothesis, or "
    "found so many rival optima that it is not sure of the best. Both happen far from the "
    "estimate, and beyond the values that the statistic can take on these data. Ask about a "
    'nearer value or a lower level, raise `max_steps` if you set it, or use method="wald"',
    Status.NOT_ESTIMABLE: "the quantity is not estimable: it has no variance, since it is the "
    "same under all masses on these data. Look for parameters that others determine, and for "
    "times with no event between them",
}


class _OverMasses(SmoothLikelihood):
    """The statistic for some `constraints`. Its dual solution is the solver's point."""

    constraints: OnParameters

    overidentification_df, minimum = 0, np.zeros(())
    nobs = forwarded("constraints.units.nobs")
    independent_units = forwarded("constraints.units.size")

    def origin(self) -> tuple[Array, Array]:
        point = self.constraints.origin
        return point, jnp.zeros((self.solution.cov_root.shape[1], len(point)))

    def expand(
        self, theta: Array, cov_root: Array, dual: Array, dual_jacobian: Array, move: Array
    ) -> QuadraticModel:
        warm = dual, dual_jacobian, move
        return expand_masses(self.constraints, theta, cov_root, *warm, self.settings)

    def statistic(self, theta: Array, dual: Array) -> Array:
        return with_derivatives(self.constraints, theta, dual)[0]

    def solve(self, theta: Array) -> tuple[Array, Array, Array]:
        """The statistic, the solver's point and a status."""
        constraints, nowhere = self.constraints, jnp.zeros((len(theta), 0))
        found = maximise(constraints, theta, nowhere, constraints.origin, self.settings)
        solved = found.status == Status.CONVERGED
        point = jnp.where(solved, found.point, 0.0)
        return *with_derivatives(constraints, theta, point, solved), found.status

    def at(self, theta: Array) -> tuple[Array, Array]:
        return self.solve(theta)[::2]


@record
class _Narrowed(_OverMasses):
    """The likelihood whose parameters are some combinations of a functional's."""

    constraints: OnParameters
    solution: Solution
    settings: Settings
    rivals: Rivals | None = None

    @property
    def convex(self) -> bool:
        """The accepted masses are a convex set, so one root's accepted values are connected."""
        return self.rivals is None


@record
class FunctionalLikelihood(_OverMasses):
    """`solution.estimate` is only a start until `fitted` is called."""

    functional: Functional
    units: Units
    solution: Solution
    settings: Settings
    true_cov_root: Array | None = None
    rivals: Rivals | None = None

    design_df = forwarded("units.design_df")

    @property
    def constraints(self) -> OnParameters:  # type: ignore[override]
        return OnParameters(self.functional, self.units, self.solution.estimate.shape[-1])

    @property
    def ranges(self) -> Array:
        return self.functional.ranges()

    @property
    def causes(self) -> Mapping[Status, str]:
        return CAUSES

    def fitted(self) -> Self:
        """The likelihood with the estimate at its units' own masses."""
        functional = self.functional.among(row_masses(self.units) > 0)
        found = estimate(functional, self.units, self.solution.estimate, self.settings)
        return replace(self, functional=functional, **found._asdict())

    def refusal(self) -> Array:
        """The status of an estimate that was found, but allows no inference."""
        theta, cov_root, _ = frozen(self.solution)
        certain = jnp.any(standard_errors(cov_root) <= _ROUNDING * jnp.abs(theta))
        return first_status((certain, Status.NOT_ESTIMABLE))

    def probabilities(self) -> Array:
        return row_masses(self.units)

    def probabilities_at(self, theta: Array) -> Array:
        _, point, status = self.solve(theta)
        return nan_unless_ok(status, self.constraints.masses(point))

    def resample(self, key: Array) -> Self:
        refitted = replace(self, units=self.units.redrawn(key, None)).fitted()
        # A stratum of two leaves its resamples no variance, so they keep the sample's.
        return replace(refitted, true_cov_root=self.true_cov_root)

    def least_statistic(self, quantity: Quantity, value: Array) -> Constrained:
        narrow, own = self._narrowed(quantity)
        status = worst(0)
        if quantity.curved:
            statistic, value, status = narrow.least_statistic(own, value)
        found, point, solved = narrow.solve(value)
        theta = narrow.constraints.parameters(point, value)
        if quantity.selects:
            theta = jnp.asarray(theta).at[quantity.involved].set(value)
        if quantity.curved:
            found, solved = statistic, jnp.where(status == Status.CONVERGED, solved, status)
        return self._if_estimable(quantity, Constrained(found, theta, solved))

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        narrow, own = self._narrowed(quantity)
        return self._if_estimable(quantity, narrow.interval(own, critical))

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        narrow, own = self._narrowed(quantity)
        return self._if_estimable(quantity, narrow.region(own, critical))

    def _matrix(self, quantity: Quantity) -> Array:
        """The combinations of the parameters that a quantity needs."""
        if isinstance(quantity, Linear):
            return quantity.matrix
        return jnp.eye(len(self.solution.estimate))[quantity.involved]

    def _narrowed(self, quantity: Quantity) -> tuple[_Narrowed, Quantity]:
        """The likelihood of those combinations, and the quantity as a function of them."""
        theta, cov_root, status = frozen(self.solution)
        matrix, rivals = self._matrix(quantity), self.rivals
        level, rows, positions = dot(matrix, theta), dot(matrix, cov_root), np.arange(len(matrix))
        constraints: OnParameters
        if isinstance(self.functional, Statistic):
            constraints = OnStatistics(self.functional, self.units, len(matrix), matrix)
        else:
            slopes = dot(cov_root, pseudo_inverse(rows)[0])
            free = (cov_root - dot(slopes, rows))[:, : len(theta) * (len(matrix) < len(theta))]
            plane = theta, level, slopes, free
            constraints = OnRoots(self.functional, self.units, len(theta), *plane)
        if rivals is not None:
            rivals = rivals._replace(thetas=dot(rivals.thetas, matrix.T))
        solution = Solution(level, root_from_rows(rows), status)
        narrow = _Narrowed(constraints, solution, self.settings, rivals)
        if isinstance(quantity, Linear):
            return narrow, Linear(np.eye(len(matrix)), positions, selects=True)
        function = Embedding(theta, quantity.involved, quantity.function)
        return narrow, Nonlinear(function, positions, quantity.size)

    def _if_estimable(self, quantity: Quantity, found: Answer) -> Answer:
        """The answer, unless the combinations that it needs have no variance."""
        matrix, cov_root = frozen((self._matrix(quantity), self.solution.cov_root))
        asked = (matrix != 0).any(0)
        several = matrix if len(quantity.involved) > 1 else None
        certain = lacks_variance(asked, several, cov_root, _CANCELLED)
        return found._replace(
            status=first_status((certain, Status.NOT_ESTIMABLE), otherwise=found.status)
        )


@searching(lambda fit: fit.solution.status, ())
def fit_functional(unsolved: L) -> L:
    """The fit, unless a parameter has no variance. The status of `unsolved` is the input's own."""
    fit = unsolved.fitted()
    return replace(fit, solution=fit.solution.checked(unsolved.solution.status, fit.refusal()))
