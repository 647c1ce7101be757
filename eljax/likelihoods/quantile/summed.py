"""One quantile by the general dual, for sampling designs and for the other divergences.

With several quantiles, equalities could lie outside the hull where their box does not, and the
step search relies on that never happening.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace, static
from eljax.likelihoods.base import Solution, forwarded
from eljax.likelihoods.moments.units import Units
from eljax.likelihoods.quantile.step import ObservedRange
from eljax.likelihoods.quantile.tallies import kernel_densities, quantiles_of
from eljax.solvers.dual.divergences import Divergence
from eljax.solvers.dual.maximum import maximise
from eljax.solvers.linalg import standard_errors
from eljax.solvers.quantile.problem import Pinned
from eljax.solvers.settings import Settings


class UnitMasses(NamedTuple):
    """A mass for each independent unit, and their statistic."""

    masses: Array
    statistic: Array


@record
class SummedQuantile(ObservedRange):
    """Each row has one of the `ranks` in `values`, and the rows make up `units`.

    A bootstrap draws those with `null_masses`, under which the estimate is the truth.
    """

    values: Array
    ranks: Array
    units: Units
    q: Array
    settings: Settings
    divergence: Divergence = static()
    solution: Any = None
    true_cov_root: Any = None
    null_masses: Array | None = None

    nobs = forwarded("units.nobs")
    independent_units = forwarded("units.size")
    design_df = forwarded("units.design_df")

    @property
    def sample_sizes(self) -> Array:
        in_domain = self.units.gather(jnp.ones((1, len(self.ranks)))) > 0
        return (in_domain * self.units.counts).sum(1)

    def probabilities(self) -> Array:
        masses = self.units.per_row(self.units.counts)
        return masses / masses.sum()

    def probabilities_at(self, theta: Array) -> Array:
        masses = self.units.per_row(self.state_at(theta).masses)
        masses /= masses.sum()
        return masses * self.nan_unless_quantiles(theta, self.values[self.ranks], masses)

    def fitted_state(self) -> UnitMasses:
        return UnitMasses(self.units.counts / self.units.size, jnp.zeros(()))

    def equation(self, cut: Array) -> Array:
        """Each unit's sum of 1(x ≤ ξ) − τ, where ξ is the last of the first `cut` values."""
        below, sizes = self.units.gather(1.0 * jnp.stack([self.ranks < cut, self.ranks >= 0]))
        gaps = below - self.q * sizes
        # A unit that meets the constraint must not fall to one side of it by rounding.
        return jnp.where(jnp.abs(gaps) > 1e-13 * sizes, gaps, 0.0)

    def pin(self, cuts: Array, pinned: Array, start: UnitMasses, ceiling: Array) -> Pinned:
        values = pinned[:, None] * self.equation(cuts - 1)
        found = maximise(values, self.units.counts, self.divergence, self.settings)
        push = self.q - self.cdf(self.fitted_state(), cuts)
        state = UnitMasses(found.probabilities, found.statistic)
        return Pinned(found.statistic, push, state, found.status)

    def cdf(self, state: UnitMasses, cuts: Array) -> Array:
        masses = self.units.per_row(state.masses)
        return (masses * (self.ranks < cuts[:, None] - 1)).sum(1) / masses.sum()

    def bootstrap_population(self, rows: int | None) -> Self:
        return replace(self, null_masses=jnp.maximum(self.state_at_estimate().masses, 0.0))

    def resample(self, key: Array) -> "SummedQuantile":
        units = self.units.redrawn(key, self.null_masses)
        refitted = fit_summed_quantile(replace(self, units=units), 0)[0]
        return replace(refitted, true_cov_root=self.true_cov_root)


@compiled
def fit_summed_quantile(
    unsolved: SummedQuantile, status: Array | int
) -> tuple[SummedQuantile, Array]:
    """The likelihood with its estimate, and the equation there. `status` is the input's own."""
    values, units = unsolved.values, unsolved.units
    masses = jnp.zeros(len(values)).at[unsolved.ranks].add(unsolved.probabilities())[None]
    estimate = quantiles_of(values, masses, unsolved.q[:, None])[:, 0]
    equation = unsolved.equation((values <= estimate).sum())[None]
    density = kernel_densities(values, masses, units.nobs[None], estimate)
    scaled = equation / (units.per_row(units.counts).sum() * density)
    own = jnp.sqrt((units.counts * scaled**2).sum(1, keepdims=True))
    true = None if units.design_df is None else standard_errors(units.cov_root(scaled))[None]
    solution = Solution(estimate, own, jnp.int32(status))
    return replace(unsolved, solution=solution, true_cov_root=true), equation
