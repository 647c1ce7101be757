"""Every likelihood, alone and joined, answers every question, and its answers agree.

A new likelihood gets a line in `CASES`: a fit with at least two parameters.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import eljax as el
from eljax.base.pytree import Array, record
from eljax.inference.fit import make_fit
from eljax.inference.hypotheses.layout import Layout
from eljax.likelihoods.base import Likelihood, Solution
from eljax.likelihoods.smooth import ExplicitLikelihood
from eljax.solvers.settings import Settings

N = 64
RNG = np.random.default_rng(3)
Z, WAITS = RNG.normal(size=(N, 4)), RNG.exponential(size=(N, 2))
X = np.c_[np.ones(N), Z[:, 0] + Z[:, 1] + Z[:, 3] / 2]
Y = X.sum(1) + Z[:, 3]
TIME = np.minimum(WAITS[:, 0], 4 * WAITS[:, 1])
EVENT = (WAITS[:, 0] <= 4 * WAITS[:, 1]) | (TIME.max() == TIME)


@record
class LogRates(ExplicitLikelihood):
    """The parametric likelihood of independent exponential columns, from its statistic alone."""

    waits: Array
    solution: Solution
    settings: Settings

    true_cov_root, overidentification_df, minimum = None, 0, np.zeros(())
    nobs = independent_units = property(lambda self: jnp.asarray(1.0 * self.waits.shape[-2]))

    @classmethod
    def of(cls, waits):
        solution = Solution(-jnp.log(waits.mean(0)), np.eye(2) / len(waits) ** 0.5, np.int32(0))
        return cls(waits, solution, Settings())

    def statistic(self, theta, dual):
        change = theta - self.solution.estimate
        return 2 * self.nobs * (jnp.expm1(change) - change).sum()

    def probabilities(self):
        return jnp.ones(len(self.waits)) / self.nobs

    def resample(self, key):
        return self.of(jax.random.choice(key, self.waits, (len(self.waits),)))


class Case(NamedTuple):
    make: Callable[[], el.Fit]
    smooth: bool = True
    spare: int = 0  # equations beyond the parameters
    method: str = "profile"


def lifetime_moments(p, t):
    return t - p[0], jnp.exp(-t) - p[1]


def density_ratio():
    return el.drm([Z[:, 0], Z[:, 1] + 0.5], "linear")


CASES = {
    "moments": Case(lambda: el.lm(Y, X)),
    "clustered": Case(lambda: el.mean(WAITS, cluster=np.arange(N) // 2)),
    "overidentified": Case(lambda: el.iv(Y, X, np.c_[np.ones(N), Z[:, :2]]), spare=1),
    "plugin": Case(lambda: el.lm(Y, X), method="plugin"),
    "censored mean": Case(lambda: el.censored.restricted_mean(TIME, EVENT, [0.7, 1.5])),
    "survival": Case(lambda: el.censored.survival(TIME, EVENT, [0.4, 1.0])),
    "censored quantile": Case(lambda: el.censored.quantile(TIME, EVENT, [0.3, 0.6]), False),
    "censored fit": Case(lambda: el.censored.fit(lifetime_moments, TIME, EVENT, [1.0, 0.5])),
    "quantile": Case(lambda: el.quantile(Y, [0.3, 0.6]), False),
    "tilts": Case(density_ratio),
    "drm quantiles": Case(lambda: density_ratio().quantiles([(0, 0.5), (1, 0.5)]), False),
    "functional": Case(lambda: el.censored.incidence(TIME, EVENT * (1 + (Y > 2)), [0.5, 1.2])),
    "explicit": Case(lambda: make_fit(LogRates.of(WAITS), Layout.vector(("a", "b")), rows=N)),
}


def questions(fit, case):
    """What a fit says of its first two parameters, once that is found to be consistent."""
    how = {"method": case.method}
    test = functools.partial(fit.test, **how)
    estimate, interval = fit.estimate[0], fit.confint(0, **how)
    low, high = ends = np.r_[interval.low, interval.high]
    assert low < estimate < high
    assert_allclose(test({0: estimate}).statistic, 0, atol=1e-7)
    nudge = 1e-4 * np.array([low - high, high - low])
    for end, outward in zip(ends, nudge, strict=True):
        assert test({0: end + outward}).pvalue < 0.05 < test({0: end - outward}).pvalue
        if case.smooth:
            assert_allclose(test({0: end}).pvalue, 0.05, rtol=1e-5)

    summary = fit.summary(**how)
    assert_allclose([summary.low[0], summary.high[0]], ends, rtol=1e-6)
    assert_allclose(summary.pvalue[0], test({0: 0.0}).pvalue, rtol=1e-5, atol=1e-12)

    # A region has two degrees of freedom, so its shadow covers the interval.
    region = fit.region([0, 1], **how)
    (left, bottom), (right, top) = np.nanmin(region.boundary, 0), np.nanmax(region.boundary, 0)
    assert left <= low and high <= right and bottom < fit.estimate[1] < top
    assert 0 < region.area <= (right - left) * (top - bottom) * 1.01

    spare = fit.overidentification()
    assert spare.df == case.spare and (spare.statistic > 0) == (case.spare > 0)

    beyond = test({0: high + nudge[1]})
    resampled = test({0: high + nudge[1]}, calibration=el.Bootstrap(39, seed=0))
    assert_allclose(resampled.statistic, beyond.statistic)
    assert resampled.n_failed == 0 and resampled.pvalue < 0.3
    assert np.median(resampled.null_statistics) > 0
    return [*ends, beyond.statistic, beyond.pvalue, spare.statistic, *fit.se[:2]], region.area


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_answers_agree_with_each_other_alone_and_joined(name):
    case = CASES[name]
    fit = case.make()
    answers, area = questions(fit, case)
    assert (fit.probabilities >= 0).all()
    assert_allclose(fit.probabilities.sum(-1), 1)

    joined = el.join({"own": fit, "other": el.mean(Z[:, 2])})
    assert joined.nobs == fit.nobs + N
    assert_allclose(joined.probabilities["own"], fit.probabilities)
    if case.method == "plugin":
        with pytest.raises(ValueError, match="method"):
            joined.test({0: 1.0}, method="plugin")
        return
    joined_answers, joined_area = questions(joined, case)
    assert_allclose(joined_answers, answers, rtol=1e-5, atol=1e-9)
    assert_allclose(joined_area, area, rtol=1e-3)


@pytest.mark.parametrize(
    "member", ["true_cov_root", "independent_units", "overidentification_df", "minimum"]
)
def test_what_decides_the_limit_has_no_default(member):
    class Counted(Likelihood):
        nobs = N

    with pytest.raises(NotImplementedError):
        getattr(Counted(), member)
