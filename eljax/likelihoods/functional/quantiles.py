"""Quantiles of a lifetime with late entries or a design, by testing the curve's value there."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import Solution, forwarded
from eljax.likelihoods.functional.base import OnStatistics, Statistic, row_masses
from eljax.likelihoods.functional.estimation import estimate
from eljax.likelihoods.functional.likelihood import CAUSES
from eljax.likelihoods.functional.ranks import at, totals
from eljax.likelihoods.functional.risk_sets import RiskSets
from eljax.likelihoods.moments.units import Units
from eljax.likelihoods.quantile.step import OneGrid
from eljax.likelihoods.quantile.tallies import kernel_densities
from eljax.solvers.functional.newton import half_statistic
from eljax.solvers.functional.search import maximise
from eljax.solvers.quantile.problem import Box, Pinned, count_below, grid_sizes, quantile_range
from eljax.solvers.settings import Settings

# The solver meets a constraint well within this, and the search needs it met exactly.
_MET = 1e-7


@record
class _Distribution(Statistic):
    """The chance of an event before each of some ranks."""

    risks: RiskSets
    ranks: Array

    def root(self, w: Array) -> Array:
        return 1 - at(self.risks.survival(w)[0], self.ranks)


class _State(NamedTuple):
    log_ratios: Array
    cdf: Array  # at each cut


@record
class CurveQuantiles(OneGrid):
    """`values` are the event times, and each cut has the first rank after it in `ranks`.

    A bootstrap draws the units with `null_masses`, under which the estimate is the truth.
    """

    risks: RiskSets
    units: Units
    values: Array
    ranks: Array
    q: Array
    settings: Settings
    follow_up: Array
    solution: Any = None
    true_cov_root: Any = None
    null_masses: Array | None = None

    nobs = forwarded("units.nobs")
    independent_units = forwarded("units.size")
    design_df = forwarded("units.design_df")

    @property
    def causes(self) -> Mapping[Status, str]:
        return {**super().causes, Status.NOT_CONVERGED: CAUSES[Status.NOT_CONVERGED]}

    @property
    def support(self) -> tuple[Array, Array]:
        return jnp.full(len(self.q), self.values[0]), jnp.full(len(self.q), self.follow_up)

    def probabilities(self) -> Array:
        return row_masses(self.units)

    def _state(self, log_ratios: Array) -> _State:
        cdf = _Distribution(self.risks, self.ranks).root(row_masses(self.units, log_ratios))
        return _State(log_ratios, cdf)

    def fitted_state(self) -> _State:
        return self._state(jnp.zeros(len(self.units.counts)))

    def cdf(self, state: _State, cuts: Array) -> Array:
        return state.cdf[cuts]

    def solvable(self, lower: Array, upper: Array) -> Box:
        """No masses put a quantile before the first event, or after the last death."""
        most = grid_sizes(self.values) + ~self.risks.ended[-1]
        return jnp.minimum(lower, most), jnp.maximum(upper, 2)

    def beyond(self, state: _State, lower: Array, upper: Array) -> tuple[Array, _State]:
        """There the hazard is binomial: none of those at risk died earlier, or none outlived.

        Without a design or late entries, this is a lower bound on Kaplan–Meier's own statistic.
        """
        ranks, q = jnp.asarray(self.ranks) - 1, self.levels
        early = jnp.where(upper == 1, q, 0.0).max()
        late = jnp.where(lower > self.solvable(lower, upper)[0], q, 1.0).min()
        before = -2 * self._units_at_risk(ranks[2]) * jnp.log1p(-early)
        after = -2 * self._units_at_risk(ranks[1 + grid_sizes(self.values)]) * jnp.log(late)
        own = 2 * half_statistic(self.units.counts, state.log_ratios)
        return jnp.maximum(before - own, 0.0) + after, state

    def _units_at_risk(self, rank: Array) -> Array:
        """Their effective number, which unequal weights make smaller."""
        counts, per_row = 1.0 * self.units.counts, self.units.per_row
        amounts = jax.grad(lambda counts: self.risks.at_risk(per_row(counts))[rank])(counts)
        return (counts @ amounts) ** 2 / jnp.maximum(counts @ amounts**2, 1e-300)

    def pin(self, cuts: Array, pinned: Array, start: _State, ceiling: Array) -> Pinned:
        q, fitted = self.levels, self.fitted_state()
        own = fitted.cdf[cuts]
        # Each rise of the distribution function needs an event, and a survivor.
        earlier = jnp.where(pinned & (q < q[:, None]), own, 0.0).max(1)
        impossible = jnp.any(pinned & ((own <= earlier) | (own == 1)))
        used = pinned & ~impossible
        distribution = _Distribution(self.risks, jnp.asarray(self.ranks)[cuts])
        constraints = OnStatistics(distribution, self.units, len(q), jnp.diag(1.0 * used))
        found = maximise(constraints, used * q, jnp.eye(len(q)), constraints.origin, self.settings)
        point, cdf = self._state(found.point)
        met = used[:, None] & (jnp.abs(cdf - q[:, None]) < _MET)
        state = _State(point, jnp.where(met.any(0), (met * q[:, None]).sum(0), cdf))
        status = first_status((impossible, Status.OUTSIDE_HULL), otherwise=found.status)
        statistic = jnp.where(impossible, jnp.inf, found.value)
        return Pinned(statistic, jnp.where(impossible, q - own, found.gradient), state, status)

    def bootstrap_population(self, rows: int | None) -> Self:
        masses = self.units.counts * jnp.exp(self.state_at_estimate().log_ratios)
        return replace(self, null_masses=masses / masses.sum())

    def resample(self, key: Array) -> "CurveQuantiles":
        # A curve that stops short of τ has no estimate, but it has a statistic.
        refitted = _fit(replace(self, units=self.units.redrawn(key, self.null_masses)))
        return replace(refitted, true_cov_root=self.true_cov_root)


@compiled
def fit_curve_quantiles(
    risks: RiskSets,
    time: Array,
    gap: Array,
    units: Units,
    q: Array,
    settings: Settings,
    status: Array,
) -> tuple[CurveQuantiles, Array]:
    """The likelihood, and the survival curve. `status` is the input's own.

    The follow-up ends at a `gap` in the risk set, and the quantiles must lie before that.
    """
    size, risks = len(time), replace(risks, event=risks.event & (time <= gap))
    ranks = jnp.nonzero(totals(1.0 * risks.event, risks.exits), size=size, fill_value=size)[0]
    values = jnp.append(jnp.sort(time), jnp.inf)[ranks]
    cuts, end = jnp.pad(jnp.minimum(ranks + 1, size), (2, 0)), jnp.minimum(time.max(), gap)
    fit = _fit(CurveQuantiles(risks, units, values, cuts, q, settings, end))
    least, greatest = quantile_range(fit, fit.fitted_state()).max(1)
    late = ~jnp.isfinite(least) | (jnp.isfinite(gap) & (greatest >= gap))
    unreached = first_status((late, Status.NOT_ESTIMABLE))
    fit = replace(fit, solution=fit.solution._replace(status=worst(unreached, status)))
    return fit, 1 - fit.fitted_state().cdf


def _fit(unsolved: CurveQuantiles) -> CurveQuantiles:
    """Wald's covariance is that of the curve at the quantiles, over a kernel density there."""
    units, values = unsolved.units, unsolved.values
    masses = row_masses(units)
    fit = replace(unsolved, risks=unsolved.risks.among(masses > 0))
    state = fit.fitted_state()
    quantiles = quantile_range(fit, state)[0]
    ranks = jnp.asarray(fit.ranks)[count_below(fit.grid, quantiles, inclusive=True)]
    curve, true, _ = estimate(_Distribution(fit.risks, ranks), units, quantiles, fit.settings)
    seen, events = state.cdf[-1], jnp.maximum(units.nobs * (masses * fit.risks.event).sum(), 2.0)
    jumps = jnp.broadcast_to(jnp.diff(state.cdf)[1:] / seen, (len(quantiles), len(values)))
    density = seen * kernel_densities(values, jumps, events, quantiles)[:, None]
    solution = Solution(quantiles, curve.cov_root / density, jnp.int32(Status.CONVERGED))
    return replace(fit, solution=solution, true_cov_root=None if true is None else true / density)
