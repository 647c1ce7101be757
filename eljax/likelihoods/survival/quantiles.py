"""Quantiles of a right-censored lifetime (Thomas and Grunkemeier, 1975; Li, 1995)."""

from typing import Self

import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import Solution
from eljax.likelihoods.quantile.step import OneGrid
from eljax.likelihoods.quantile.tallies import kernel_densities
from eljax.likelihoods.survival.sample import CensoredSample, LifeTable
from eljax.solvers.linalg import root_from_rows
from eljax.solvers.quantile.problem import Pinned, quantile_range
from eljax.solvers.settings import Settings
from eljax.solvers.survival.hazards import shift_hazards, survival_curve


@record
class CensoredQuantiles(OneGrid):
    """A state is a survival curve: 1, and then its value after each point of the grid.

    A bootstrap draws the rows from `null_masses`, under which the estimate is the truth.
    """

    sample: CensoredSample
    table: LifeTable
    survival: Array
    q: Array
    solution: Solution
    settings: Settings
    null_masses: Array | None = None

    @property
    def values(self) -> Array:  # type: ignore[override]
        return self.table.time[1:]

    @property
    def support(self) -> tuple[Array, Array]:
        first = jnp.where(self.table.events > 0, self.table.time, jnp.inf).min()
        return jnp.full(len(self.q), first), jnp.full(len(self.q), self.sample.follow_up)

    @property
    def nobs(self) -> Array:
        return self.sample.counts.sum()

    independent_units = nobs

    def probabilities(self) -> Array:
        return self.sample.in_input_order(self.sample.risks().jumps)

    def probabilities_at(self, theta: Array) -> Array:
        """They fall short of 1 where a hazard lies at a time without events."""
        masses = self.sample.risks().jumps * self._ratios(self.state_at(theta))
        return self.sample.in_input_order(masses)

    def fitted_state(self) -> Array:
        return self.survival

    def cdf(self, state: Array, cuts: Array) -> Array:
        return 1 - state[cuts]

    def pin(self, cuts: Array, pinned: Array, start: Array, ceiling: Array) -> Pinned:
        q = self.levels
        before = pinned & (q < q[:, None])
        first, previous = (jnp.where(before, x, 0).max(axis=1) for x in (cuts, q))
        rank = jnp.arange(len(self.table.time))
        members = pinned[:, None] & (first[:, None] <= rank) & (rank < cuts[:, None])
        table, targets = self.table, (1 - q) / (1 - previous)
        found = shift_hazards(table.events, table.at_risk, members, targets, self.settings)
        # Raising τ lowers the survival of its own interval, and raises that of the next.
        follows = pinned & (previous == q[:, None])
        slopes = jnp.where(follows, found.shifts, 0.0).sum(axis=1) - found.shifts
        return Pinned(found.statistic, slopes, survival_curve(found.hazards), found.status)

    def bootstrap_population(self, rows: int | None) -> Self:
        """Lifetimes from the fit constrained at its estimate, and censoring as it was seen."""
        masses = self.sample.counts * self._ratios(self.state_at_estimate())
        return replace(self, sample=self.sample.trimmed(rows), null_masses=masses[:rows])

    def _ratios(self, survival: Array) -> Array:
        """Each row's likelihood under a survival curve, over that under the fitted one."""
        sample, (_, reached) = self.sample, _tabulate(self.sample)

        def likelihoods(curve: Array) -> Array:
            return jnp.where(sample.event, curve[reached - 1] - curve[reached], curve[reached])

        return jnp.where(sample.counts > 0, likelihoods(survival) / likelihoods(self.survival), 0.0)

    def resample(self, key: Array) -> "CensoredQuantiles":
        # A curve that stops short of τ has no estimate, but it has a statistic.
        return _fit(self.sample.redrawn(key, self.null_masses), self.q, self.settings)


@compiled
def fit_censored_quantiles(
    sample: CensoredSample, q: Array, settings: Settings, status: Array
) -> CensoredQuantiles:
    """The likelihood for the `q`-quantiles. `status` is the input's own."""
    fitted = _fit(sample, q, settings)
    unreached = first_status((~jnp.isfinite(fitted.estimate).all(), Status.NOT_ESTIMABLE))
    return replace(fitted, solution=fitted.solution._replace(status=worst(unreached, status)))


def _tabulate(sample: CensoredSample) -> tuple[LifeTable, Array]:
    """The times at which a hazard may lie, and for each row how many of them it reaches.

    Those are the event times. Before the first, a hazard costs less the fewer are followed to
    it, so the table also has `-inf`, and the instant after each censoring.
    """
    first = jnp.where(sample.event & (sample.counts > 0), sample.time, jnp.inf).min()
    chosen = sample.event | (sample.time < first)
    (time, at_risk, events, censored), reached = sample.tabulate(chosen)
    instant = jnp.maximum(jnp.abs(time) * 2.0**-52, 1e-300)
    columns = jnp.where(censored > 0, time + instant, time), at_risk - censored, events, censored
    before = -jnp.inf, sample.counts.sum(), 0.0, 0.0
    return LifeTable(*map(jnp.append, before, columns)), reached + 1


def _fit(sample: CensoredSample, q: Array, settings: Settings) -> CensoredQuantiles:
    table, _ = _tabulate(sample)
    survival = survival_curve(table.hazards)
    unsolved = CensoredQuantiles(sample, table, survival, q, None, settings)  # type: ignore[arg-type]
    estimate = quantile_range(unsolved, survival)[0]
    cov_root = _wald_root(LifeTable(*(column[1:] for column in table)), survival[1:], estimate)
    return replace(unsolved, solution=Solution(estimate, cov_root, jnp.int32(Status.CONVERGED)))


def _wald_root(table: LifeTable, survival: Array, estimate: Array) -> Array:
    """Greenwood's covariance of F̂ at the quantiles, over a kernel estimate of the density."""
    # The bandwidth comes from the part of the distribution that was seen.
    seen, events = 1 - survival[-1], jnp.maximum(table.events.sum(), 2.0)
    masses = jnp.broadcast_to(-jnp.diff(survival) / seen, (len(estimate), len(table.time)))
    density = seen * kernel_densities(table.time, masses, events, estimate)
    reached = table.time <= estimate[:, None]
    scale = survival[reached.sum(axis=1)] / density
    return root_from_rows(reached * jnp.sqrt(table.variances) * scale[:, None])
