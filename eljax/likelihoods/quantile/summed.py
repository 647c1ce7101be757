"""One quantile by the general dual, for clusters and for the other divergences.

With several quantiles, equalities could lie outside the hull where their box does not, and the
step search relies on that never happening.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace, static
from eljax.likelihoods.base import Solution
from eljax.likelihoods.quantile.step import ObservedRange
from eljax.likelihoods.quantile.tallies import kernel_densities, quantiles_of
from eljax.likelihoods.resampling import draw_multinomial
from eljax.solvers.dual.divergences import DIVERGENCES
from eljax.solvers.dual.maximum import maximise
from eljax.solvers.quantile.problem import Pinned
from eljax.solvers.settings import Settings


class UnitMasses(NamedTuple):
    """A mass for each independent unit, and their statistic."""

    masses: Array
    statistic: Array


@record
class SummedQuantile(ObservedRange):
    """Each row has one of the `ranks` in `values`, and counts `weights` times in one of `units`.

    The units are independent, and were seen `counts` times. A bootstrap draws them from
    `null_masses`, under which the estimate is the truth.
    """

    values: Array
    ranks: Array
    weights: Array
    units: Array
    counts: Array
    q: Array
    settings: Settings
    divergence: str = static()
    capacity: int | None = static()
    solution: Any = None
    null_masses: Array | None = None

    @property
    def nobs(self) -> Array:
        return (self.counts[self.units] * self.weights).sum()

    @property
    def independent_units(self) -> Array:
        return self.counts.sum()

    @property
    def sample_sizes(self) -> Array:
        return self.independent_units[None]

    def probabilities(self) -> Array:
        return self.counts[self.units] * self.weights / self.nobs

    def fitted_state(self) -> UnitMasses:
        return UnitMasses(self.counts / self.counts.sum(), jnp.zeros(()))

    def equation(self, cut: Array) -> Array:
        """Each unit's sum of 1(x ≤ ξ) − τ, where ξ is the last of the first `cut` values."""
        sums = jnp.zeros((2, len(self.counts))).at[:, self.units]
        below, sizes = sums.add(jnp.stack([self.ranks < cut, self.ranks >= 0]) * self.weights)
        gaps = below - self.q * sizes
        # A unit that meets the constraint must not fall to one side of it by rounding.
        return jnp.where(jnp.abs(gaps) > 1e-13 * sizes, gaps, 0.0)

    def pin(self, cuts: Array, pinned: Array, start: UnitMasses, ceiling: Array) -> Pinned:
        values = pinned[:, None] * self.equation(cuts - 1)
        found = maximise(values, self.counts, DIVERGENCES[self.divergence], self.settings)
        push = self.q - self.cdf(self.fitted_state(), cuts)
        state = UnitMasses(found.probabilities, found.statistic)
        return Pinned(found.statistic, push, state, found.status)

    def cdf(self, state: UnitMasses, cuts: Array) -> Array:
        masses = state.masses[self.units] * self.weights
        return (masses * (self.ranks < cuts[:, None] - 1)).sum(1) / masses.sum()

    def bootstrap_population(self, rows: int | None) -> Self:
        return replace(self, null_masses=jnp.maximum(self.state_at_estimate().masses, 0.0))

    def resample(self, key: Array) -> "SummedQuantile":
        masses = jnp.asarray(self.null_masses)
        counts = draw_multinomial(key, masses, self.independent_units, self.capacity)
        return fit_summed_quantile(replace(self, counts=counts), 0)


@compiled
def fit_summed_quantile(unsolved: SummedQuantile, status: Array | int) -> SummedQuantile:
    """The likelihood with its estimate and its sandwich variance. `status` is the input's own."""
    values, size = unsolved.values, unsolved.nobs
    masses = jnp.zeros(len(values)).at[unsolved.ranks].add(unsolved.probabilities())[None]
    estimate = quantiles_of(values, masses, unsolved.q[:, None])[:, 0]
    variance = (unsolved.counts * unsolved.equation((values <= estimate).sum()) ** 2).sum()
    cov_root = jnp.sqrt(variance) / (size * kernel_densities(values, masses, size[None], estimate))
    return replace(unsolved, solution=Solution(estimate, cov_root[None], jnp.int32(status)))
