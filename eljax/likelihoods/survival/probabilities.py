"""Survival probabilities, which are binomial before the first event and after the last death."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, is_traced, record, static
from eljax.likelihoods.survival.means import CensoredMeans
from eljax.solvers.implicit import frozen
from eljax.solvers.recurrences import accumulate
from eljax.solvers.survival.hazards import shifted_statistics


@record
class Surviving:
    """Whether t exceeds each time."""

    limits: Array

    def __call__(self, time: Array) -> Array:
        return jnp.where(time > self.limits, 1.0, 0.0)


@record
class HazardChart:
    """A coordinate for each interval between consecutive times asked about, in order of time.

    In one with events, each hazard d / r becomes d / (r + μ) (Thomas and Grunkemeier, 1975). One
    before the first event has a single hazard at its end, where `followed` are at risk. One after
    the last death may be survived with any probability, at no cost. The others cannot move.
    """

    interval: Array  # of each row with mass, and otherwise one more than the last
    at_risk: Array
    counts: Array
    deaths: Array  # in each interval
    fewest: Array  # survivors of any of those deaths
    variances: Array  # Greenwood's, of the log of each interval's survival
    followed: Array
    before: Array
    after: Array
    included: Array  # which intervals each parameter has to survive

    @property
    def folds(self) -> Array:
        return self.before | self.after | (self.fewest == 0)

    def __call__(self, u: Array) -> tuple[Array, Array]:
        size, regular = len(u), ~self.folds & (self.variances > 0)
        rate = 1 / jnp.where(regular, self.fewest * jnp.sqrt(self.variances), jnp.inf)
        # The unknown is μ + the fewest survivors, which must not be negative.
        scale = jnp.where(self.fewest == 0, self.deaths, 1.0)
        spared = scale * jnp.expm1(jnp.where(self.fewest == 0, u, 0.0) ** 2 / (2 * scale))
        room = spared + self.fewest * jnp.exp(u * rate)
        inside, survivors = self.interval < size, self.at_risk - self.counts
        gaps = survivors - jnp.append(self.fewest, 0.0)[self.interval]
        left = gaps + jnp.append(room, 0.0)[self.interval]
        shift = jnp.where(inside, left - survivors, 0.0)
        statistic = shifted_statistics(self.at_risk, survivors, shift).sum()

        # The last death's factor may be 0, so it stays out of the sum of logarithms.
        logs = jnp.log1p(self.counts / jnp.where(inside & (survivors > 0), left, jnp.inf))
        last = jnp.where(survivors == 0, self.counts, 0.0).sum()
        survived = jnp.exp(-jax.ops.segment_sum(logs, self.interval, size))
        survived *= jnp.where(self.fewest == 0, room / (room + last), 1.0)
        binomial = jnp.exp(-(u**2) / (2 * self.followed))
        free = self.after | (self.before & (self.followed < 1))
        survived = jnp.where(free, jnp.cos(u) ** 2, jnp.where(self.before, binomial, survived))
        statistic += jnp.where(self.before & ~free, u**2, 0.0).sum()
        return jnp.where(self.included, survived, 1.0).prod(1), statistic


@record
class Survival(CensoredMeans):
    """The means of `Surviving`. `inside` promises that none of them is estimated as 1 or 0."""

    seeds: Array | None = None
    inside: bool = static(default=False)

    @classmethod
    def of(cls, means: CensoredMeans) -> Self:
        """Where the fit is concrete and needs no search on an edge, none is compiled."""
        cov_root = means.solution.cov_root
        inside = not is_traced(cov_root) and bool(np.asarray(cov_root).any(1).all())
        return cls(**vars(means), inside=inside)

    @property
    def has_edges(self) -> bool:
        return not self.inside

    def on_edge(self) -> Array:
        return self.constant()

    def limit_seeds(self) -> Array:
        return super().limit_seeds() if self.seeds is None else self.seeds

    def chart(self) -> HazardChart:
        sample, risks, limits = frozen((self.sample, self.risks, jnp.asarray(self.function.limits)))
        ends, size = jnp.sort(limits), len(limits)
        reached = (sample.support(risks, frozen(self.leftover))[:, None] > ends).sum(1)
        interval = jnp.where(risks.atom, reached, size)
        counts = jnp.where(interval < size, risks.counts, 0.0)
        at_risk = jnp.where(interval < size, risks.at_risk, 1.0)
        survivors = at_risk - counts
        terms = counts / (at_risk * jnp.where(survivors > 0, survivors, jnp.inf))
        deaths, variances = jax.ops.segment_sum(jnp.stack([counts, terms], 1), interval, size).T
        fewest = jnp.where(deaths > 0, jax.ops.segment_min(survivors, interval, size), 1.0)
        followed = jnp.maximum(((sample.time >= ends[:, None]) * sample.counts).sum(1), 0.5)
        before = accumulate(deaths) == 0
        after = (deaths == 0) & (accumulate(1.0 * (fewest == 0)) > 0)
        rows, included = (interval, at_risk, counts), ends <= limits[:, None]
        return HazardChart(*rows, deaths, fewest, variances, followed, before, after, included)

    def resample(self, key: Array) -> "Survival":
        seed = jax.random.randint(jax.random.fold_in(key, 1), (), 1, 2**31 - 1, jnp.int32)
        return Survival(**vars(super().resample(key)), seeds=seed * self.on_edge())
