"""Estimating equations together with their data: from the parameters to the dual's rows."""

from typing import Any

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record, replace, static
from eljax.likelihoods.moments.equations import Combined, Equations
from eljax.likelihoods.moments.estimation import EquationStatistic
from eljax.likelihoods.moments.units import Units, with_added_point
from eljax.solvers.dual import maximum
from eljax.solvers.dual.divergences import DIVERGENCES, Divergence
from eljax.solvers.dual.expansion import evaluate_dual, expand_dual
from eljax.solvers.dual.maximum import Dual, Multiplier, exact_multiplier, row_scores
from eljax.solvers.linalg import dot
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.roots import Linearisation, linearise, moments_of
from eljax.solvers.search.cells import Planes
from eljax.solvers.search.estimates import Shifted, with_share
from eljax.solvers.settings import Settings

# A row's equations count as parallel to their slope above this squared cosine.
_PARALLEL = 0.99


@record
class MomentStatistic(EquationStatistic):
    """−2 log R(θ) of Owen (2001), or another `divergence`, for equations gathered into `units`.

    The last axis of each leaf of `rows` runs over the rows.
    """

    equations: Equations
    rows: Any
    units: Units
    divergence: Divergence = static(default=DIVERGENCES["el"])
    adjusted: bool = static(default=False)
    shift: Array | None = None

    def unit_values(self, theta: Array) -> Array:
        """The equations, with a column for each unit."""
        return self.units.gather(jax.vmap(self.equations, (None, -1), 1)(theta, self.rows))

    def moments(self, theta: Array) -> tuple[Array, Array]:
        return self.unit_values(theta), self.units.counts

    def columns(self, theta: Array) -> Array:
        values = self.unit_values(theta)
        return with_added_point(values, self.units) if self.adjusted else values

    def scores(self, theta: Array, multiplier: Array) -> Array:
        """λᵀ times each of the `values`."""
        shift = None if self.shift is None else dot(self.shift, multiplier)[None]
        one = replace(self, equations=Combined(self.equations, multiplier), shift=shift)
        return one.values(theta)[0]

    @property
    def factored(self) -> bool:
        return self.equations.factored

    @property
    def counts(self) -> Array:
        """How often each of the columns occurs."""
        counts = self.units.counts
        return jnp.append(counts, 1 / self.units.overlap) if self.adjusted else counts

    def solve(self, theta: Array, settings: Settings) -> Dual:
        return maximum.maximise(self.values(theta), self.counts, self.divergence, settings)

    def expand(
        self, theta: Array, cov_root: Array, dual: Multiplier, dual_jacobian: Array, move: Array
    ) -> QuadraticModel:
        guess, rho = dual._replace(value=dual.value + dot(dual_jacobian, move)), self.divergence
        return expand_dual(self, theta, cov_root, guess, rho)

    def evaluate(self, theta: Array, dual: Multiplier) -> tuple[Array, Multiplier]:
        return evaluate_dual(self.values(theta), self.counts, dual, self.divergence)

    def statistic(self, theta: Array, dual: Multiplier) -> Array:
        values, counts, rho = self.values(theta), self.counts, self.divergence
        multiplier = exact_multiplier(values, counts, dual, rho)
        return rho.statistic(row_scores(values, counts, multiplier), counts)

    def cov_root_at(self, theta: Array) -> Array:
        return linearise(moments_of, theta, self).cov_root

    def exact(self, theta: Array) -> Array:
        return self.solve(theta, Settings()).statistic

    def shifted(self, theta: Array, local: Linearisation) -> Shifted:
        total, units = dot(self.values(theta), self.counts), self.counts.sum()
        white = dot(local.whitener, total)
        cov_root = with_share(local.cov_root, white)
        dual = Multiplier(jnp.zeros_like(total), local.whitener)
        along_share = -cov_root[-1, -1] * dot(white, local.whitener)
        slopes = jnp.column_stack([local.projector.T, along_share])
        return Shifted(replace(self, shift=total / units), cov_root, dual, slopes, units)

    def planes(self, theta: Array, directions: Array) -> Planes:
        values, linear = jax.linearize(self.values, theta)
        slopes, scales = jax.vmap(linear)(directions), dot(values**2, self.counts)
        scales = jnp.where(scales > 0, scales, 1.0)[:, None]
        normals = (slopes[0] * slopes / scales).sum(1).T
        offsets = (slopes[0] * values / scales).sum(0)
        # Only a residual times a vector, as in a regression, is parallel to its own slope.
        parallel = offsets**2 >= _PARALLEL * normals[:, 0] * (values**2 / scales).sum(0)
        return Planes(normals * (parallel & (self.counts > 0))[:, None], offsets)
