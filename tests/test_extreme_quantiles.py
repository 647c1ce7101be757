"""Quantiles beyond the observations, where a sample only says that none of it fell."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import eljax as el

X = np.random.default_rng(0).exponential(size=50)
# Censorings come before the first event, and tie with it. The largest time is a death.
TIME = np.array([0.0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 8, 8])
EVENT = np.array([0, 0, 0, 0, 1, 0, 1, 1, 0, 0, 1, 1], dtype=bool)


def test_a_quantile_that_the_sample_cannot_bound():
    x = np.random.default_rng(0).exponential(size=50)
    fit = el.quantile(x, 0.99)
    assert_allclose(fit.test([x.max() + 1]).statistic, -2 * 50 * np.log(0.99))
    assert fit.confint().high[0] == np.inf
    assert el.quantile(x, 0.5).confint().high[0] < x.max()


def test_both_tails_and_their_bootstrap():
    fit = el.quantile(X, [0.02, 0.99])
    assert_allclose(fit.test([-1.0, 99.0]).statistic, -2 * 50 * np.log(0.97))
    assert fit.confint().low[0] == -np.inf
    # The world has a mass of 0.01 on the largest value, and most resamples miss it.
    test = fit.test({1: 99.0}, calibration=el.Bootstrap(999, seed=0))
    assert_allclose(np.isclose(test.null_statistics, test.statistic).mean(), 0.99**50, atol=0.05)


def test_a_ratio_of_positive_quantiles_runs_from_zero_to_infinity():
    fit = el.join({"a": el.quantile(X, 0.01), "b": el.quantile(2 * X, 0.01)})
    interval = fit.confint(lambda p: p["a"] / p["b"])
    assert (interval.low[0], interval.high[0]) == (0, np.inf)
    test = fit.test(lambda p: p["a"] / p["b"] - 1000)
    assert_allclose(test.statistic, -2 * 50 * np.log(0.99))
    assert_allclose(test.params["a"] / test.params["b"], 1000)
    interval = fit.confint(lambda p: p["a"] - p["b"])
    assert (interval.low[0], interval.high[0]) == (-np.inf, np.inf)


def test_clusters_count_as_the_sample_size():
    fit = el.quantile(X, 0.99, cluster=np.arange(50) // 2)
    assert_allclose(fit.test([99.0]).statistic, -2 * 25 * np.log(0.99))
    assert fit.confint().high[0] == np.inf


def primal(levels, values):
    """The censored statistic by a general optimiser, in the logs of one minus each hazard."""
    events = TIME[EVENT]
    outside = [v for v in values if not events.min() <= v <= events.max()]
    times = np.unique([*events, *outside])
    deaths = (events == times[:, None]).sum(1)
    lived, seen = (times[:, None] <= TIME).sum(1) - deaths, deaths > 0

    def deviance(z):
        return 2 * (lived @ z - deaths[seen] @ np.log(-np.expm1(-z[seen])))

    def slopes(z):
        return 2 * (lived - deaths / np.expm1(np.where(seen, z, 1.0)))

    at, wanted = np.array(values)[:, None], -np.log1p(-np.array(levels))
    null = [
        optimize.LinearConstraint(1.0 * (times < at), ub=wanted + 1e-9),
        optimize.LinearConstraint(1.0 * (times <= at), lb=wanted),
    ]
    bounds = [(1e-4 * died, 40) for died in seen]
    options = {"bounds": bounds, "constraints": null, "method": "SLSQP", "tol": 1e-10}
    found = optimize.minimize(deviance, np.full(len(times), 0.1), jac=slopes, **options)
    assert min(np.min(bound.residual(found.x)) for bound in null) > -1e-6
    fitted = np.log((lived + deaths).clip(1) / lived.clip(1e-30)) * seen
    return found.fun - deviance(fitted)


@pytest.mark.parametrize("levels", [[0.05, 0.1], [0.2, 0.9], [0.3, 0.35], [0.9, 0.97]])
def test_censored_quantiles_agree_with_a_general_optimiser(levels):
    fit = el.censored.quantile(TIME, EVENT, levels)
    at = [-1.0, 0.0, 0.5, 1.0, 2.0, 2.5, 2.7, 3.0, 4.5, 8.0, 9.0, 11.0]
    for rank, first in enumerate(at):
        for second in at[rank + 1 :]:
            expected = primal(levels, [first, second])
            assert_allclose(fit.test([first, second]).statistic, expected, atol=1e-5)
    assert fit.test([2.7, 2.5]).statistic == fit.test([11.0, 9.0]).statistic == np.inf


def test_censored_intervals_reach_past_the_events():
    interval = el.censored.quantile(TIME, EVENT, [0.05, 0.97]).confint()
    assert (interval.low[0], interval.high[1]) == (-np.inf, np.inf)
    # Nine are followed to 2 and eight past it, and only the eight can all outlive a 20% quantile.
    assert_allclose(el.censored.quantile(TIME, EVENT, [0.2, 0.9]).confint().low[0], 2)
    with pytest.raises(ValueError, match="not estimable"):
        el.censored.quantile(TIME, EVENT, [0.05, 0.97]).confint(1, method="wald")


@pytest.mark.slow
def test_under_the_density_ratio_model_the_larger_statistic_counts():
    rng = np.random.default_rng(1)
    samples = [rng.normal(0, 1, 30), rng.normal(1.5, 1, 40)]
    model, top, bottom = el.drm(samples, "linear"), samples[1].max(), samples[0].min()
    winners = set()
    for owner, q in [(0, 0.95), (1, 0.99), (1, 0.5), (0, 0.01), (1, 0.03)]:
        fit, (edge, side) = model.quantiles([(owner, q)]), (top, 1) if q >= 0.5 else (bottom, -1)
        binomial = -2 * len(samples[owner]) * np.log(max(q, 1 - q))
        outermost = fit.test([edge]).statistic
        winners.add(binomial > outermost)
        assert_allclose(fit.test([edge + side]).statistic, max(binomial, outermost))
        interval = fit.confint()
        end = interval.high[0] if side > 0 else interval.low[0]
        assert (end == side * np.inf) == (max(binomial, outermost) <= stats.chi2.ppf(0.95, 1))
    assert winners == {True, False}


@pytest.mark.slow
def test_differences_and_regions_under_the_density_ratio_model():
    samples = list(np.random.default_rng(2).normal(size=(2, 30)))
    fit = el.drm(samples, "linear").quantiles([(0, 0.5), (1, 0.99)])
    assert fit.region().area == fit.confint(lambda xi: xi[1] - xi[0]).high[0] == np.inf
    test = fit.test(lambda xi: xi[1] - xi[0] - 50)
    assert_allclose(test.statistic, fit.test({1: 50.0}).statistic)
    assert_allclose(np.diff(test.params), 50)


def test_an_extreme_quantile_is_covered():
    def ends(x):
        interval = el.quantile(x, 0.99).confint()
        return interval.low[0], interval.high[0]

    low, high = el.simulate(ends, lambda key: jax.random.uniform(key, (50,)), 1000, seed=0)
    assert_array_equal(high, np.inf)
    assert np.mean(low <= 0.99) > 0.95
