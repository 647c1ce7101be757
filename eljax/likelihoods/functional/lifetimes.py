"""Functionals of censored lifetimes. The censoring distribution is profiled out with the masses."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, namespace, record, replace, static
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import forwarded
from eljax.likelihoods.functional.base import Functional, Statistic
from eljax.likelihoods.functional.estimation import last_iterate
from eljax.likelihoods.functional.likelihood import CAUSES, FunctionalLikelihood
from eljax.likelihoods.functional.ranks import at, count_smaller, from_the_end, totals
from eljax.likelihoods.functional.risk_sets import RiskSets
from eljax.likelihoods.moments.units import Units
from eljax.likelihoods.survival.sample import CensoredSample
from eljax.likelihoods.survival.tails import TailChecked, leftover_place, place_leftover
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import cross, dot, eliminate, whiten
from eljax.solvers.settings import Settings

# A risk set is a difference of two running sums. Below this share of them, it has no three digits.
_CANCELLED = 1e-13
# The information is a difference of second moments. Below this share of them, it is rounding.
_UNINFORMED = 1e-10
# A predictor that spreads the log hazards this far in a failed search is what made it fail.
_DIVERGED = 12.0


class _OfLifetimes(Functional):
    risks: RiskSets

    def among(self, present: Array) -> Self:
        return replace(self, risks=self.risks.among(present))


@record
class LifetimeMeans(_OfLifetimes, Statistic):
    """The mean of `heights`, with a column for each row, under Kaplan–Meier's masses.

    The mass that is left over has the height `rest`, and so have the censored rows.
    """

    risks: RiskSets
    heights: Array
    rest: Array

    def root(self, w: Array) -> Array:
        return self.rest + dot(self.heights - self.rest[:, None], self.risks.jumps(w))

    def ranges(self) -> Array:
        xp = namespace(self)
        heights = xp.column_stack([self.heights, self.rest])
        return xp.stack([heights.min(1), heights.max(1)])


@functools.partial(compiled, static_argnames=["tail"])
def lifetime_means(
    function: Any, risks: RiskSets, time: Array, sample: CensoredSample, tail: str | None
) -> tuple[LifetimeMeans, Array]:
    """The means of a function of the time, and whether they depend on where the leftover lies."""
    leftover, unseen = place_leftover(function, sample, tail)
    heights = jax.vmap(function, out_axes=1)(_support(risks, time, sample, leftover))
    return LifetimeMeans(risks, heights[:, :-1], heights[:, -1]), jnp.asarray(unseen)


def _support(risks: RiskSets, time: Array, sample: CensoredSample, leftover: Any) -> Array:
    """Where each row's mass lies, and then where the leftover does. Censored rows borrow that."""
    last = sample.follow_up if leftover is None else leftover
    return jnp.append(jnp.where(risks.event, time, last), last)


@record
class LifetimeEquations(_OfLifetimes):
    """The mean of `equations` in the lifetime. `support` ends with the leftover's place."""

    risks: RiskSets
    equations: Any
    support: Array

    @staticmethod
    @functools.partial(compiled, static_argnames=["tail"])
    def of(
        equations: Any, risks: RiskSets, time: Array, sample: CensoredSample, tail: str | None
    ) -> "LifetimeEquations":
        leftover = None if tail == "last" else leftover_place(sample)
        return LifetimeEquations(risks, equations, _support(risks, time, sample, leftover))

    def __call__(self, theta: Array, w: Array) -> Array:
        values = jax.vmap(self.equations, (None, 0), 1)(theta, self.support)
        return values[:, -1] + dot(values[:, :-1] - values[:, -1:], self.risks.jumps(w))


@record
class WithTail(TailChecked, FunctionalLikelihood):
    """The likelihood of `LifetimeEquations`, which may not depend on where the leftover lies."""

    sample: Any = None
    checks_tail: bool = static(default=True)

    equations = forwarded("functional.equations")

    @property
    def causes(self) -> Mapping[Status, str]:
        return {**CAUSES, **super().causes}

    def refusal(self) -> Array:
        unseen = self.needs_tail(self.solution.estimate) & self.checks_tail
        return worst(super().refusal(), first_status((unseen, Status.NOT_ESTIMABLE)))


@record
class AcceleratedFailure(Functional):
    """Least squares under Kaplan–Meier's masses (Stute; Zhou, Kim and Bathke).

    `x` has a column for each row. The rows that are followed longest count as events.
    """

    risks: RiskSets
    x: Array
    log_time: Array

    unique_root = True

    def among(self, present: Array) -> Self:
        risks = self.risks
        longest = risks.exits == jnp.where(present, risks.exits, 0).max()
        return replace(self, risks=replace(risks, event=risks.event | longest).among(present))

    def __call__(self, theta: Array, w: Array) -> Array:
        return dot(self.x, self.risks.jumps(w) * (self.log_time - dot(theta, self.x)))

    def root(self, w: Array) -> Array:
        jumps = self.risks.jumps(w)
        whitener, _ = whiten(self.x, jumps)
        return dot(dot(dot(whitener, self.x), jumps * self.log_time), whitener)


@record
class PartialScore(_OfLifetimes):
    """The score of Cox's partial likelihood, with Breslow's ties.

    As a sum of martingale residuals it takes two running sums, however many predictors there are.
    """

    risks: RiskSets
    x: Array

    unique_root = True

    @staticmethod
    @compiled
    def of(risks: RiskSets, X: Array, group: Array, weights: Array) -> "PartialScore":
        """The predictors are centred within groups, and one that is constant there is exactly 0."""
        ranks = count_smaller(group)
        sizes = jnp.maximum(at(totals(weights, ranks), ranks), 1e-300)
        x = (X - X[jnp.argsort(group)[ranks]]).T
        means = jax.vmap(lambda column: at(totals(column * weights, ranks), ranks))(x) / sizes
        return PartialScore(risks, x - means)

    def _hazards(self, theta: Array, w: Array) -> tuple[Array, Array, Array]:
        """Masses times relative hazards, their sums at risk, and each row's expected events."""
        risks, scores = self.risks, dot(theta, self.x)
        exposures = w * jnp.exp(scores - frozen(scores.max()))
        at_risk = risks.at_risk(exposures)
        baseline = risks.while_at_risk(risks.per_head(risks.deaths(w), at_risk))
        return exposures, at_risk, exposures * baseline

    def __call__(self, theta: Array, w: Array) -> Array:
        return dot(self.x, jnp.where(self.risks.event, w, 0.0) - self._hazards(theta, w)[2])

    def is_sound(self, theta: Array, w: Array) -> Array:
        """Far along a monotone likelihood the score is rounding, which may happen to be 0."""
        risks, (exposures, at_risk, expected) = self.risks, self._hazards(theta, w)
        white = dot(whiten(self.x, expected)[0], self.x)
        means = risks.per_head(jax.vmap(risks.at_risk)(white * exposures), at_risk)
        information = cross(white * expected, white) - cross(means * risks.deaths(w), means)
        _, pivots = eliminate(information)
        later = from_the_end(totals(exposures, risks.exits))
        informed = (pivots * jnp.abs(jnp.diagonal(information)) > _UNINFORMED).all()
        return informed & (~risks.dying | (at_risk > _CANCELLED * later)).all()  # type: ignore[no-any-return]


@compiled
def diverging(score: PartialScore, units: Units, settings: Settings) -> Array:
    """Which coefficients were on their way to infinity when the search for them stopped."""
    theta = last_iterate(score, units, jnp.zeros(len(score.x)), settings)
    spreads = jnp.abs(jnp.nan_to_num(theta)) * jnp.ptp(score.x, axis=1)
    return spreads > jnp.maximum(_DIVERGED, spreads.max() / 10)
