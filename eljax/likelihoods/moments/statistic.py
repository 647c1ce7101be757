"""Estimating equations together with their data: from the parameters to the dual's rows."""

from typing import Any

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record, replace, static
from eljax.likelihoods.moments.equations import Equations
from eljax.solvers.dual.divergences import DIVERGENCES, Divergence
from eljax.solvers.dual.expansion import evaluate_dual, expand_dual
from eljax.solvers.dual.maximum import (
    Dual,
    Multiplier,
    exact_multiplier,
    maximise,
    objective,
    row_scores,
)
from eljax.solvers.linalg import dot
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.roots import Linearisation, linearise, moments_of
from eljax.solvers.search import screen
from eljax.solvers.search.cells import Planes
from eljax.solvers.search.estimates import Shifted, with_share
from eljax.solvers.settings import Settings


@record
class Clusters:
    """Each row's cluster, and its frequency within it."""

    codes: Array
    frequencies: Array


@record
class MomentStatistic:
    """Independent units, which are rows or clusters of rows, each with a weight.

    The last axis of each leaf of `rows` runs over the rows. `shift` is what the search for a
    feasible point subtracts from the equations, times an extra last parameter.
    """

    equations: Equations
    rows: Any
    weights: Array
    clusters: Clusters | None = None
    shift: Array | None = None
    divergence_name: str = static(default="el")
    adjusted: bool = static(default=False)

    @property
    def divergence(self) -> Divergence:
        return DIVERGENCES[self.divergence_name]

    def per_row(self, amounts: Array) -> Array:
        """An amount for each unit, spread over its rows."""
        if self.clusters is None:
            return amounts
        return amounts[self.clusters.codes] * self.clusters.frequencies

    def unit_values(self, theta: Array) -> Array:
        """The equations, with a column for each unit."""
        values = jax.vmap(self.equations, (None, -1), 1)(theta, self.rows)
        if self.clusters is None:
            return values
        sums = jnp.zeros((len(values), len(self.weights)))
        return sums.at[:, self.clusters.codes].add(values * self.clusters.frequencies)

    def values(self, theta: Array) -> Array:
        """The columns that the dual sees: those of the units, and the adjustment's."""
        if self.shift is not None:
            return replace(self, shift=None).values(theta[:-1]) - (theta[-1] * self.shift)[:, None]
        values = self.unit_values(theta)
        if not self.adjusted:
            return values
        count = self.weights.sum()
        added = -jnp.maximum(1.0, jnp.log(count) / 2) * dot(values, self.weights) / count
        return jnp.concatenate([values, added[:, None]], axis=1)

    @property
    def dual_weights(self) -> Array:
        return jnp.append(self.weights, 1.0) if self.adjusted else self.weights

    def solve(self, theta: Array, settings: Settings) -> Dual:
        """The dual at `theta`, from a cold start."""
        return maximise(self.values(theta), self.dual_weights, self.divergence, settings)

    def expand(
        self,
        theta: Array,
        cov_root: Array,
        dual_solution: Multiplier,
        dual_jacobian: Array,
        move: Array,
    ) -> QuadraticModel:
        guess = dual_solution._replace(value=dual_solution.value + dot(dual_jacobian, move))
        return expand_dual(self.values, self.dual_weights, theta, cov_root, guess, self.divergence)

    def evaluate(self, theta: Array, dual_solution: Multiplier) -> tuple[Array, Multiplier]:
        return evaluate_dual(self.values(theta), self.dual_weights, dual_solution, self.divergence)

    def statistic(self, theta: Array, dual_solution: Multiplier) -> Array:
        values, weights = self.values(theta), self.dual_weights
        multiplier = exact_multiplier(values, weights, dual_solution, self.divergence)
        return objective(row_scores(values, weights, multiplier), weights, self.divergence)

    def moments(self, theta: Array) -> tuple[Array, Array]:
        return self.unit_values(theta), self.weights

    def screen(self, theta: Array) -> Array:
        return screen.euclidean(self.moments, theta)

    def row_gram(self, theta: Array, cov_root: Array) -> Array:
        return screen.row_gram(self.moments, theta, cov_root)

    def cov_root_at(self, theta: Array) -> Array:
        return linearise(moments_of, theta, self).cov_root

    def exact(self, theta: Array) -> Array:
        return self.solve(theta, Settings()).statistic

    def shifted(self, theta: Array, local: Linearisation) -> Shifted:
        total, units = dot(self.values(theta), self.dual_weights), self.dual_weights.sum()
        white = dot(local.whitener, total)
        cov_root = with_share(local.cov_root, white)
        dual_solution = Multiplier(jnp.zeros_like(total), local.whitener)
        dual_jacobian = jnp.column_stack(
            [local.projector.T, -cov_root[-1, -1] * dot(white, local.whitener)]
        )
        return Shifted(
            replace(self, shift=total / units), cov_root, dual_solution, dual_jacobian, units
        )

    def planes(self, theta: Array, directions: Array) -> Planes:
        values, linear = jax.linearize(self.values, theta)
        slopes, scales = jax.vmap(linear)(directions), dot(values**2, self.dual_weights)
        scales = jnp.where(scales > 0, scales, 1.0)[:, None]
        normals = (slopes[0] * slopes / scales).sum(1).T
        offsets = (slopes[0] * values / scales).sum(0)
        # Only a residual times a vector, as in a regression, is parallel to its own slope.
        parallel = offsets**2 >= 0.99 * normals[:, 0] * (values**2 / scales).sum(0)
        return Planes(normals * (parallel & (self.dual_weights > 0))[:, None], offsets)
