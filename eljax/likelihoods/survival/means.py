"""Three likelihoods for E g(Y) under censoring, which share Kaplan–Meier's estimate."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace
from eljax.base.status import Status, first_status
from eljax.likelihoods.base import Constrained, Ends, Outline, Solution, forwarded
from eljax.likelihoods.moments.catalogue import Mean
from eljax.likelihoods.moments.fitted import OwenLikelihood
from eljax.likelihoods.moments.statistic import MomentStatistic
from eljax.likelihoods.moments.units import Units
from eljax.likelihoods.quantities import Linear, Quantity
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.likelihoods.survival.equations import CensoredLikelihood
from eljax.likelihoods.survival.few_events import FewEvents
from eljax.likelihoods.survival.sample import CensoredSample
from eljax.likelihoods.survival.tails import place_leftover
from eljax.likelihoods.wald import lacks_variance
from eljax.solvers.dual.maximum import Multiplier
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import covariance_root, cross, dot, root_from_rows, whiten
from eljax.solvers.settings import Settings
from eljax.solvers.survival.product_limit import Risks, greenwood_rows

# A root that is taken from sums of squares has half the digits.
_ROUNDING = 1e-6


@record
class Truncated:
    """min(t, horizon) for each horizon."""

    limits: Array

    def __call__(self, time: Array) -> Array:
        return jnp.minimum(time, self.limits)


class _Means(SmoothLikelihood):
    """Linear combinations of means are means, so profiling the rest out is dropping them.

    A survival curve's many parameters then cost no more than the one that is asked about.
    """

    convex, overidentification_df, minimum = True, 0, np.zeros(())

    def combined(self, quantity: Linear) -> Self:
        """The likelihood whose parameters are the quantity's."""
        raise NotImplementedError

    def tilt_to(self, quantity: Linear, value: Array) -> Constrained:
        raise NotImplementedError

    def constrain(self, quantity: Quantity, value: Array) -> Constrained:
        if not isinstance(quantity, Linear):
            return super().constrain(quantity, value)
        found, theta, status = self.tilt_to(quantity, value)
        theta *= jnp.where(status == Status.CONVERGED, 1.0, jnp.nan)
        theta = jnp.asarray(theta).at[quantity.involved].set(value) if quantity.selects else theta
        return Constrained(found, theta, status)

    def interval(self, quantity: Quantity, critical: Array) -> Ends:
        return SmoothLikelihood.interval(*self._narrowed(quantity), critical)

    def region(self, quantity: Quantity, critical: Array) -> Outline:
        return SmoothLikelihood.region(*self._narrowed(quantity), critical)

    def _narrowed(self, quantity: Quantity) -> tuple[Self, Quantity]:
        if not isinstance(quantity, Linear):
            return self, quantity
        size = quantity.size
        return self.combined(quantity), Linear(np.eye(size), np.arange(size), selects=True)


@record
class CensoredMeans(FewEvents, _Means, CensoredLikelihood):
    """`heights` holds `function` of each row's time.

    Mass beyond a censored largest time lies at `leftover`, or without one at that time.
    """

    sample: CensoredSample
    risks: Risks
    function: Any
    leftover: Array | None
    heights: Array
    solution: Solution
    settings: Settings

    methods = ("synthetic", "weighted")

    def constant(self) -> Array:
        """Which parameters are means of one value, and so have no variance."""
        return (self.heights == self.heights[:, -1:]).all(1)

    def is_unseen(self, asked: Array, jacobian: Array | None) -> Array:
        if jacobian is None or len(asked) == 1:
            return jnp.bool_(False)  # the fit has refused a parameter without variance
        # This has the null directions of Greenwood's covariance, which a test need not compute.
        changes = frozen(self.heights - self.solution.estimate[:, None])
        root = covariance_root(cross(changes, changes))
        return lacks_variance(asked & ~self.on_edge(), jacobian, root, _ROUNDING)

    def values(self, theta: Array) -> Array:
        return self.heights - theta[:, None]

    def combined(self, quantity: Linear) -> Self:
        heights = quantity(jnp.asarray(self.heights))
        solution = _kaplan_meier(self.risks, heights).checked(self.solution.status)
        return replace(self, heights=heights, solution=solution)

    def tilt_to(self, quantity: Linear, value: Array) -> Constrained:
        found, tilt, status = self.solve(quantity(jnp.asarray(self.heights)) - value[:, None])
        return Constrained(found, _average(self.heights, self.risks.masses(tilt.scale)), status)

    def variant(self, method: object, quantity: Quantity) -> "Comparator":
        counts, atom, _, scale = self.risks
        inflation = jnp.where(atom, self.nobs / scale, 0.0)
        if method == "synthetic":
            rows, weights = self.heights * inflation, counts
        else:
            rows, weights = self.heights, counts * inflation
        return Comparator.of(rows, weights, self.solution, self.settings)

    def bootstrap_population(self, rows: int | None) -> Self:
        return replace(self, sample=self.sample.trimmed(rows))

    def resample(self, key: Array) -> "CensoredMeans":
        return _fit(self.function, self.sample.redrawn(key), self.leftover, self.settings)


@record
class Comparator(FewEvents, _Means, OwenLikelihood):
    """Owen's likelihood for a mean of rows or weights that were themselves estimated.

    `shared` is the censored fit, which has the same estimate and its true covariance.
    """

    sample: MomentStatistic
    solution: Solution
    shared: Solution
    settings: Settings

    true_cov_root = forwarded("shared.cov_root")

    @classmethod
    def of(cls, rows: Array, weights: Array, shared: Solution, settings: Settings) -> Self:
        deviations = (rows - shared.estimate[:, None]) * (jnp.sqrt(weights) / weights.sum())
        solution = shared._replace(cov_root=root_from_rows(deviations))
        return cls(MomentStatistic(Mean(), rows, Units(weights)), solution, shared, settings)

    def is_unseen(self, asked: Array, jacobian: Array | None) -> Array:
        return lacks_variance(asked, jacobian, self.true_cov_root)

    def combined(self, quantity: Linear) -> Self:
        estimate, cov_root, status = self.shared
        shared = Solution(quantity(estimate), quantity(cov_root), status)
        return self.of(quantity(self.sample.rows), self.sample.counts, shared, self.settings)

    def tilt_to(self, quantity: Linear, value: Array) -> Constrained:
        dual = replace(self.sample, rows=quantity(self.sample.rows)).solve(value, self.settings)
        return Constrained(dual.statistic, dot(self.sample.rows, dual.probabilities), dual.status)

    def origin(self) -> tuple[Multiplier, Array]:
        estimate, cov_root, _ = self.solution
        whitener, _ = whiten(self.sample.values(estimate), self.sample.counts)
        dual_jacobian = -self.nobs * dot(whitener.T, dot(whitener, cov_root))
        return Multiplier(jnp.zeros_like(estimate), whitener), dual_jacobian


@functools.partial(compiled, static_argnames=["tail", "binomial"])
def fit_censored_means(
    function: Any,
    sample: CensoredSample,
    settings: Settings,
    status: Array,
    tail: str | None = None,
    binomial: bool = False,
) -> CensoredMeans:
    """The likelihood for the mean of `function(t)`. `status` is the input's own.

    With `tail="last"`, mass beyond a censored largest time lies at that time. With `binomial`,
    a mean may lack variance, since `Survival` has a statistic for it.
    """
    leftover, unseen = place_leftover(function, sample, tail)
    fit = _fit(function, sample, leftover, settings)
    certain = jnp.any(fit.constant()) & (not binomial)
    refusal = first_status((certain | unseen, Status.NOT_ESTIMABLE))
    return replace(fit, solution=fit.solution.checked(status, refusal))


def _fit(
    function: Any, sample: CensoredSample, leftover: Array | None, settings: Settings
) -> CensoredMeans:
    risks = sample.risks()
    heights = jax.vmap(function, out_axes=1)(sample.support(risks, leftover))
    solution = _kaplan_meier(risks, heights)
    return CensoredMeans(sample, risks, function, leftover, heights, solution, settings)


def _kaplan_meier(risks: Risks, heights: Array) -> Solution:
    estimate = _average(heights, risks.jumps)
    cov_root = root_from_rows(greenwood_rows(risks, heights - estimate[:, None]))
    status = first_status((~jnp.isfinite(estimate).all(), Status.INVALID_INPUT))
    return Solution(estimate, cov_root, status).checked()


def _average(heights: Array, masses: Array) -> Array:
    """Taken about the last value, so that a constant, like survival before any event, is exact."""
    return heights[:, -1] + dot(heights - heights[:, -1:], masses)
