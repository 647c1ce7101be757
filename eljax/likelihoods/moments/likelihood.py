"""Owen's (1990) and Qin and Lawless's (1994) likelihood for estimating equations."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace, select, static
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import Constrained, Likelihood
from eljax.likelihoods.moments.fitted import MomentFit
from eljax.likelihoods.moments.plugin import plug_in
from eljax.likelihoods.moments.statistic import MomentStatistic
from eljax.likelihoods.moments.units import Units
from eljax.likelihoods.quantities import Quantity
from eljax.solvers.dual.divergences import DIVERGENCES
from eljax.solvers.dual.resamples import MOST_SHARED_EQUATIONS, shared_statistic
from eljax.solvers.linalg import cross, dot, whiten
from eljax.solvers.search.policy import searching
from eljax.solvers.settings import Settings

# A bootstrap keeps its rows in multiples of this, so that nearby sizes share a compilation.
_TRIM_STEP = 8


@record
class Moments(MomentFit):
    """Resamples are drawn with `resampling_probabilities`, or without them as the units occur."""

    resampling_probabilities: Array | None = None
    is_resample: bool = static(default=False)

    methods = ("plugin",)

    def probabilities(self) -> Array:
        mass = self.sample.units.per_row(self._unit_masses(self.sample))
        return mass / mass.sum()

    def probabilities_at(self, theta: Array) -> Array:
        units = self.sample.units
        masses = self.sample.solve(theta, self.settings).probabilities
        mass = units.per_row(masses[: len(units.counts)])
        return mass / mass.sum()

    def at(self, theta: Array) -> tuple[Array, Array]:
        sample, few = self.sample, len(self.dual_jacobian) <= MOST_SHARED_EQUATIONS
        if not (self.is_resample and few and sample.divergence.is_regular) or sample.adjusted:
            return super().at(theta)
        return shared_statistic(
            sample.values(theta), sample.counts, sample.divergence, self.settings
        )

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        sample, positive = self.sample, self.sample.equations.positive
        has_hull = sample.divergence.has_hull and not sample.adjusted
        if not (positive and has_hull and quantity.selects):
            return super().constrain(quantity, value)
        # A summary tests a variance of zero, to which a search would crawl for hundreds of steps.
        impossible = (jnp.isin(quantity.involved, jnp.array(positive)) & (value <= 0)).any()
        value = jnp.where(impossible, quantity(self.solution.estimate), value)
        found = super().constrain(quantity, value)
        outside = jnp.array(jnp.inf), jnp.array(jnp.nan), jnp.int32(Status.OUTSIDE_HULL)
        return select(impossible, Constrained(*outside), found)

    def variant(self, method: object, quantity: Quantity) -> Likelihood:
        return plug_in(self, method, quantity)

    def bartlett_constant(self, quantity: Quantity) -> Array:
        """DiCiccio, Hall and Romano's (1991), from the third and fourth moments."""
        sample, units = self.sample, self.sample.units
        plain = sample.divergence == DIVERGENCES["el"] and not sample.adjusted and units.is_plain
        if quantity.curved or not (sample.equations.is_mean and plain):
            return super().bartlett_constant(quantity)
        theta, shares = self.solution.estimate, units.counts / units.size
        values = dot(quantity.jacobian(theta), sample.unit_values(theta))
        white = dot(whiten(values, shares)[0], values)
        fourth = dot((white**2).sum(0) ** 2, shares)
        third = jax.vmap(lambda row: cross(white * (row * shares), white))(white)
        return (fourth / 2 - (third**2).sum() / 3) / len(white)

    def bootstrap_population(self, rows: int | None) -> Self:
        sample = self.sample
        if rows is not None and type(sample.units) is Units and sample.units.codes is None:
            kept = -(-rows // _TRIM_STEP) * _TRIM_STEP
            data, units = jax.tree.map(lambda x: x[..., :kept], (sample.rows, sample.units))
            sample = replace(sample, rows=data, units=units)
        if self.least is None:
            return replace(self, sample=sample)
        # Brown and Newey (2002). Only plain EL's masses are sure to be positive.
        masses = self._unit_masses(replace(sample, divergence=DIVERGENCES["el"], adjusted=False))
        return replace(self, sample=sample, resampling_probabilities=masses)

    def resample(self, key: Array) -> Self:
        units = self.sample.units.redrawn(key, self.resampling_probabilities)
        refitted = self.of(replace(self.sample, units=units), self.solution.estimate, self.settings)
        # A failed refit is NaN, which fails whatever uses it. Without its status, a test that
        # fixes every parameter does not depend on the refit, and the compiler drops it.
        solution = refitted.solution._replace(status=jnp.int32(Status.CONVERGED))
        # With one unit drawn from a stratum of two, a resample has no covariance of its own.
        refitted = replace(refitted, true_cov_root=self.true_cov_root)
        if self.least is None and self.rivals is not None and len(self.solution.estimate) > 1:
            # Mirrored roots come from the equations' form, and cost a pass for each parameter.
            stairs = jnp.inf if refitted.roughness is None else refitted.roughness.floor
            floor = jnp.minimum(stairs, self.rivals.floor)
            refitted = replace(refitted, rivals=self.rivals._replace(floor=floor))
        return replace(refitted, solution=solution, is_resample=True)

    def _unit_masses(self, sample: MomentStatistic) -> Array:
        if self.least is None:
            return sample.units.counts / sample.units.size
        masses = sample.solve(self.solution.estimate, self.settings).probabilities
        return masses[: len(sample.units.counts)]


@searching(lambda fit: fit.solution.status, ())
def fit_moments(
    sample: MomentStatistic, start: Array, settings: Settings, status: Array
) -> Moments:
    """Fit a `sample` whose rows still run along the first axis. `status` is the input's own."""
    fit = Moments.of(replace(sample, rows=_by_column(sample.rows)), start, settings)
    if fit.roughness is not None:
        status = worst(status, first_status((fit.roughness.is_flat, Status.SINGULAR)))
    return replace(fit, solution=fit.solution.checked(status))


@compiled
def values_at_estimate(fit: Moments) -> Array:
    """The equations, with a column for each unit."""
    return fit.sample.unit_values(fit.solution.estimate)


@compiled
def log_ratio_at(sample: MomentStatistic, theta: Array) -> Array:
    """log R at `theta`, for a `sample` as in `fit_moments`: it is −inf outside the hull."""
    return -replace(sample, rows=_by_column(sample.rows)).solve(theta, Settings()).statistic / 2


def _by_column(rows: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), rows)
