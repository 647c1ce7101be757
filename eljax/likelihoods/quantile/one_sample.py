"""Quantiles of one sample. Pinned cuts divide it into cells, whose likelihood is multinomial."""

import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace, static
from eljax.base.status import Status
from eljax.likelihoods.base import Solution
from eljax.likelihoods.quantile.step import OneGrid
from eljax.likelihoods.quantile.tallies import occupied, separate_quantiles
from eljax.likelihoods.resampling import draw_multinomial
from eljax.solvers.quantile.problem import Pinned
from eljax.solvers.recurrences import accumulate


class Knots(NamedTuple):
    """F as a broken line in the number of observations below. Unpinned knots lie at the origin."""

    counts: Array
    shares: Array


@record
class SampleQuantiles(OneGrid):
    """`below[c]` observations lie on the first c points of the grid.

    `observations` and `weights` are the rows' own, and `capacity` bounds the size of the sample. A
    bootstrap draws the values from `null_masses`, under which the estimate is the truth.
    """

    values: Array
    below: Array
    q: Array
    weights: Array
    solution: Solution
    capacity: int | None = static()
    null_masses: Array | None = None
    observations: Any = None

    @property
    def nobs(self) -> Array:
        return self.below[-1]

    independent_units = nobs

    def probabilities(self) -> Array:
        return self.weights / self.nobs

    def probabilities_at(self, theta: Array) -> Array:
        shares = jnp.diff(self.cdf(self.state_at(theta), jnp.arange(1, len(self.below))))
        ranks = jnp.searchsorted(self.values, self.observations)
        masses = self.weights * shares[ranks] / jnp.diff(self.below[1:])[ranks]
        return masses * self.nan_unless_quantiles(theta, self.observations, masses)

    def fitted_state(self) -> Knots:
        return Knots(jnp.zeros(len(self.q)), jnp.zeros(len(self.q)))

    def pin(self, cuts: Array, pinned: Array, start: Knots, ceiling: Array) -> Pinned:
        knots = Knots(pinned * self.below[cuts], pinned * self.q)
        before = _last(knots, knots.shares < self.q[:, None])
        after = _first(knots, knots.shares > self.q[:, None], self.nobs)
        # Each knot has the cell below it, and the cell above the last one is added.
        counts = jnp.append(knots.counts - before.counts, self.nobs - knots.counts.max())
        shares = jnp.append(self.q - before.shares, 1 - knots.shares.max())
        ratios = counts / (shares * self.nobs)
        # A cell below or above all the observations is empty, and adds nothing.
        filled = jnp.append(pinned, True) & (counts > 0)
        statistic = 2 * jnp.where(filled, counts * jnp.log(ratios), 0.0).sum()
        above = (after.counts - knots.counts) / ((after.shares - self.q) * self.nobs)
        return Pinned(statistic, above - ratios[:-1], knots, jnp.int32(Status.CONVERGED))

    def cdf(self, state: Knots, cuts: Array) -> Array:
        counts = self.below[cuts]
        before = _last(state, state.counts <= counts[:, None])
        after = _first(state, state.counts > counts[:, None], self.nobs)
        progress = (counts - before.counts) / jnp.maximum(after.counts - before.counts, 1.0)
        return before.shares + progress * (after.shares - before.shares)

    def bootstrap_population(self, rows: int | None) -> Self:
        cumulative = self.cdf(self.state_at_estimate(), jnp.arange(1, len(self.below)))
        return replace(self, null_masses=jnp.maximum(jnp.diff(cumulative), 0.0))

    def resample(self, key: Array) -> "SampleQuantiles":
        counts = draw_multinomial(key, jnp.asarray(self.null_masses), self.nobs, self.capacity)
        places, present = occupied(counts)
        values, counts = self.values[places], counts[places] * present
        fit = self.q, self.weights, jnp.int32(Status.CONVERGED)
        return fit_sample_quantiles(values, counts, *fit, capacity=self.capacity)


@functools.partial(compiled, static_argnames=["capacity"])
def fit_sample_quantiles(
    values: Array, counts: Array, q: Array, weights: Array, status: Array, capacity: int | None
) -> SampleQuantiles:
    """The likelihood for increasing `values` with their counts, followed by any without one."""
    values = jnp.where(counts > 0, values, jnp.inf)
    estimate, cov_root = separate_quantiles(values, counts[None], jnp.zeros(len(q), dtype=int), q)
    solution = Solution(estimate, cov_root, jnp.asarray(status, dtype=jnp.int32))
    below = jnp.append(jnp.zeros(2), accumulate(counts))
    return SampleQuantiles(values, below, q, weights, solution, capacity)


def _last(knots: Knots, among: Array) -> Knots:
    return Knots(*(jnp.where(among, x, 0.0).max(1) for x in knots))


def _first(knots: Knots, among: Array, total: Array) -> Knots:
    counts = jnp.where(among, knots.counts, total)
    return Knots(counts.min(1), jnp.where(among, knots.shares, 1.0).min(1))
