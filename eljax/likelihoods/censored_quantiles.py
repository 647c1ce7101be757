"""Quantiles of a right-censored lifetime."""

import math
from typing import Self

import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace, select
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods import step_box
from eljax.likelihoods.base import Constrained, Solution
from eljax.likelihoods.censored_sample import CensoredSample, LifeTable
from eljax.likelihoods.quantities import Quantity
from eljax.likelihoods.step import Pinned, StepLikelihood
from eljax.solvers.hazards import shift_hazards, survival_curve
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot
from eljax.solvers.product_limit import square_root
from eljax.solvers.settings import Settings


@record
class CensoredQuantiles(StepLikelihood):
    """A state is a survival curve: 1, and then its value after each distinct event time.

    `chances` are the rows' probabilities in the bootstrap's world.
    """

    sample: CensoredSample
    table: LifeTable
    survival: Array
    q: Array
    solution: Solution
    settings: Settings
    chances: Array = None

    @property
    def grid(self) -> Array:
        return jnp.broadcast_to(self.table.time, (len(self.q), len(self.table.time)))

    @property
    def levels(self) -> Array:
        return jnp.asarray(self.q)

    @property
    def nobs(self) -> Array:
        return self.sample.counts.sum()

    def probabilities(self) -> Array:
        return self.sample.in_input_order(self.sample.risks().jumps)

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
        found = shift_hazards(
            self.table.events, self.table.at_risk, members, (1 - q) / (1 - previous), self.settings
        )
        # Raising τ lowers the survival of its own stretch, and raises that of the next.
        follows = pinned & (previous == q[:, None])
        slopes = jnp.where(follows, found.shifts, 0.0).sum(axis=1) - found.shifts
        return Pinned(found.statistic, slopes, survival_curve(found.hazards), found.status)

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        if not quantity.selects:
            return super().constrain(quantity, value)
        # Mass beyond the follow-up may lie anywhere, so a quantile there only asks that enough
        # is left. The grid cannot tell such values apart, and their order is checked here.
        self, value = frozen((self, value))
        involved = quantity.involved
        rows, q = self.grid[involved], self.levels[involved]
        unseen = self.sample.ends_censored & (value > self.sample.follow_up)
        lower = step_box.count_below(rows, value)
        upper = step_box.count_below(rows, value, inclusive=True) + unseen
        box = step_box.box_on(self, involved, lower, upper)
        found = step_box.solve_box(self, *box, step_box.unconstrained(self), jnp.inf)
        theta = step_box.quantile_range(self, found.state)[0].at[involved].set(value)
        crossed = jnp.any((q[:, None] < q) & (value[:, None] > value))
        impossible = Constrained(jnp.inf, theta, jnp.int32(Status.OUTSIDE_HULL))
        return select(crossed, impossible, Constrained(found.statistic, theta, found.status))

    def world(self, rows: int | None) -> Self:
        """Lifetimes from the fit constrained at its estimate, and censoring as it was seen."""
        sample, survival = self.sample, self.state_at_estimate()
        _, reached = sample.tabulate(sample.event)

        def likelihoods(curve: Array) -> Array:
            return jnp.where(sample.event, curve[reached - 1] - curve[reached], curve[reached])

        ratios = likelihoods(survival) / likelihoods(self.survival)
        chances = jnp.where(sample.counts > 0, sample.counts * ratios, 0.0)
        return replace(self, sample=sample.trimmed(rows), chances=chances[:rows])

    def resample(self, key: Array) -> Self:
        fitted = _fit(self.sample.redrawn(key, self.chances), self.q, self.settings)
        # A curve that stops short of τ has no estimate, but it has a statistic.
        return replace(fitted, solution=fitted.solution._replace(status=jnp.int32(0)))  # type: ignore[return-value]


@compiled
def fit_censored_quantiles(
    sample: CensoredSample, q: Array, settings: Settings, status: Array
) -> CensoredQuantiles:
    """The likelihood for the `q`-quantiles. `status` is the input's own."""
    fitted = _fit(sample, q, settings)
    solution = fitted.solution._replace(status=worst(fitted.solution.status, status))
    return replace(fitted, solution=solution)


def _fit(sample: CensoredSample, q: Array, settings: Settings) -> CensoredQuantiles:
    table, _ = sample.tabulate(sample.event)
    survival = survival_curve(table.hazards)
    unsolved = CensoredQuantiles(sample, table, survival, q, None, settings)  # type: ignore[arg-type]
    estimate = unsolved.fitted_quantiles()
    status = first_status((~jnp.isfinite(estimate).all(), Status.NOT_ESTIMABLE))
    frame = _wald_frame(table, survival, estimate)
    return replace(unsolved, solution=Solution(estimate, frame, status))


def _wald_frame(table: LifeTable, survival: Array, estimate: Array) -> Array:
    """Greenwood's covariance of F̂ at the quantiles, over a kernel estimate of the density."""
    seen = table.events > 0
    time, masses = jnp.where(seen, table.time, 0.0), -jnp.diff(survival)
    shares = masses / masses.sum()
    deviation = jnp.sqrt(dot(shares, (time - dot(shares, time)) ** 2))
    passed = (1 - survival[1:]) / masses.sum()
    lower, upper = (time[jnp.argmax(passed >= share)] for share in (0.25, 0.75))
    spread = jnp.where(upper > lower, jnp.minimum(deviation, (upper - lower) / 1.34), deviation)
    width = 0.9 * jnp.where(spread > 0, spread, 1.0) * table.events.sum() ** -0.2
    distances = (time - estimate[:, None]) / width
    density = dot(jnp.exp(-(distances**2) / 2), masses) / (width * math.sqrt(2 * math.pi))
    reached = seen & (time <= estimate[:, None])
    scale = survival[reached.sum(axis=1)] / density
    return square_root(reached * jnp.sqrt(table.variances) * scale[:, None])
