"""Tests, intervals and regions, under each method and calibration."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import eljax as el

X = np.random.RandomState(0).gamma(2.0, size=(40, 2)) @ np.array([[1.0, 0.6], [0.0, 1.0]])
FRAME = pd.DataFrame(X, columns=["a", "b"])
NULL = el.Empirical(np.append(np.random.RandomState(1).chisquare(1, 398), np.inf))
CALIBRATIONS = [None, "f", "bartlett", NULL, el.Bootstrap(199, seed=0)]


@pytest.fixture(scope="module")
def fit():
    return el.mean(FRAME)


def sampler(key):
    return jax.random.normal(key, (60, 2)) @ np.array([[1.0, 0.6], [0.0, 0.8]])


@pytest.mark.parametrize("calibration", CALIBRATIONS, ids=lambda value: str(value)[:9])
def test_an_interval_ends_where_the_test_starts_to_reject(fit, calibration):
    found = fit.confint("b", 0.9, calibration=calibration)
    margin = 1e-5 * (found.high - found.low)[0]
    for end, outward in ((found.low[0], -margin), (found.high[0], margin)):
        assert fit.test({"b": end - outward}, calibration=calibration).pvalue > 0.1
        assert fit.test({"b": end + outward}, calibration=calibration).pvalue <= 0.1


def test_wald_is_the_delta_method(fit):
    mean, cov = X.mean(0), np.cov(X.T, ddof=0) / 40
    gradient = np.array([1, -mean[0] / mean[1]]) / mean[1]
    reach = stats.norm.isf(0.025) * np.sqrt(gradient @ cov @ gradient)
    found = fit.confint([lambda p: p[0] / p[1], "2 * a + 1"], method="wald")
    assert found.names == ("function", "2 * a + 1")
    assert_allclose(found.estimate, [mean[0] / mean[1], 2 * mean[0] + 1])
    assert_allclose(found.high[0] - found.estimate[0], reach)
    test = fit.test({"a": 2.0}, method="wald")
    assert_allclose(test.statistic, (mean[0] - 2) ** 2 / cov[0, 0])
    assert_allclose(test.params, mean + cov[0] / cov[0, 0] * (2 - mean[0]))


def test_wald_ellipse(fit):
    region = fit.region(["b", "a"], 0.9, method="wald")
    critical, centre = stats.chi2.ppf(0.9, 2), fit.estimate[::-1]
    assert_allclose(region.area, np.pi * critical * np.sqrt(np.linalg.det(fit.cov)))
    assert region.contains(centre + 0.9999 * (region.boundary - centre)).all()
    assert not region.contains(centre + 1.0001 * (region.boundary - centre)).any()
    assert region.contains({"a": centre[1], "b": centre[0]})


def test_wald_refuses_a_zero_gradient(fit):
    with pytest.raises(ValueError, match="zero gradient"):
        fit.test(lambda p: 0.0 * p[0] - 1, method="wald")


def test_an_infinite_critical_value_accepts_everything(fit):
    found = fit.confint("a", 0.999, calibration=NULL)
    assert (found.low[0], found.high[0]) == (-np.inf, np.inf) and found.ok.all()
    assert fit.test({"a": -5.0}, calibration=NULL).pvalue > 0.001
    region = fit.region(level=0.999, calibration=NULL, method="wald")
    assert region.area == np.inf and region.contains([-1e9, 1e9])


def test_new_values_levels_and_lambdas_compile_nothing(fit, compilations):
    def ask(fit, name, value, level):
        fit.test({name: value})
        fit.test({name: value}, calibration=el.Bootstrap(199, seed=int(100 * value)))
        fit.confint(name, level)
        return fit.test(lambda p: p[0] / p[1] - value, method="wald").statistic

    first = ask(fit, "a", 2.0, 0.9)
    compilations.clear()
    assert ask(fit, "b", 2.5, 0.99) != first
    ask(el.mean(FRAME + 0.1), "b", 3.0, 0.5)
    assert compilations == []


def test_derivatives_in_the_value_and_the_level(fit):
    def pvalue(value):
        return fit.test(jnp.array([value, 3.4])).pvalue

    expected = (pvalue(2.2 + 1e-5) - pvalue(2.2 - 1e-5)) / 2e-5
    assert_allclose(jax.jit(jax.grad(pvalue))(2.2), expected, rtol=1e-5)
    slope = jax.jit(jax.grad(lambda level: fit.confint(0, level, method="wald").high[0]))(0.95)
    assert_allclose(slope, fit.se[0] / 2 / stats.norm.pdf(stats.norm.isf(0.025)), rtol=1e-7)


def test_an_f_interval_is_differentiable_in_the_data():
    def high(scale):
        return el.mean(scale * X).confint(0, method="wald", calibration="f").high[0]

    assert_allclose(jax.jit(jax.grad(high))(1.0), high(1.0), rtol=1e-9)


def test_bad_traced_input_gets_a_status(fit):
    def ask(value, level):
        return fit.test({0: value}, method="wald"), fit.confint(1, level, method="wald")

    tests, found = jax.jit(jax.vmap(ask))(np.array([2.0, np.nan]), np.array([0.9, 90.0]))
    for status, number in ((tests.status, tests.pvalue), (found.status[:, 0], found.low[:, 0])):
        assert status.tolist() == [0, el.Status.INVALID_INPUT]
        assert np.isnan(number).tolist() == [False, True]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.confint(level=95), "between 0 and 1"),
        (lambda fit: fit.confint(0.9), "name or a position"),
        (lambda fit: fit.confint("c"), "'a', 'b'"),
        (lambda fit: fit.test([1, 2], method="synthetic"), "'profile', 'wald'"),
        (lambda fit: fit.test([1, 2], calibration="boot"), "el.Bootstrap"),
        (lambda fit: fit.region("a"), "two parameters"),
        (lambda fit: fit.region(["a - b", "3 * b - 3 * a"]), "redundant"),
        (lambda fit: el.Empirical([1.0, np.nan]), "NaN"),
        (lambda fit: el.Bootstrap(0, seed=0), "n_resamples"),
    ],
)
def test_refusals(fit, call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call(fit)


def test_a_solver_that_stops_early_raises():
    fit = el.mean(FRAME, max_steps=1)
    for call in (lambda: fit.test([1.7, 3.5]), fit.confint, fit.summary):
        with pytest.raises(el.ConvergenceError, match="max_steps"):
            call()


def test_members_of_a_fit(fit):
    assert_allclose(fit.probabilities, np.full(40, 1 / 40))
    test = fit.overidentification(calibration=el.Bootstrap(seed=0))
    assert (test.statistic, test.df, test.pvalue) == (0, 0, 1)
    summary = fit.summary(0.9).to_frame()
    assert_allclose(summary["low"], fit.confint(level=0.9).low)
    assert summary.loc["b", "statistic"] == fit.test({"b": 0}).statistic


def test_stacked_results_keep_their_methods():
    def analysis(x):
        fit = el.mean(x)
        return {
            "fit": fit,
            "test": fit.test({0: 0.0}, method="wald", calibration=NULL),
            "f": fit.test([0.0, 0.0], method="wald", calibration="f"),
            "bootstrap": fit.test([0, 0], method="wald", calibration=el.Bootstrap(39, seed=1)),
            "intervals": fit.confint(method="wald"),
            "region": fit.region(level=0.5, method="wald"),
        }

    stacked = el.simulate(analysis, sampler, 20, seed=0)
    assert max(leaf.size for leaf in jax.tree.leaves(stacked["test"])) <= 40
    for name in ("test", "f", "bootstrap"):
        tests = stacked[name]
        assert_array_equal(tests.statistic <= tests.critical_value(0.6), tests.pvalue > 0.4)
    inside = stacked["region"].contains([0.0, 0.0])
    assert_array_equal(inside, stacked["f"].statistic <= stats.chi2.ppf(0.5, 2))
    assert_allclose(stacked["fit"].se ** 2, np.diagonal(stacked["fit"].cov, 0, 1, 2))
    assert stacked["fit"].nobs.tolist() == [60] * 20
    assert stacked["intervals"].to_frame().shape == (40, 4)
    assert all("20 replicates" in repr(result) for result in stacked.values())


def test_simultaneous_critical_values_with_known_answers():
    x = np.random.RandomState(2).standard_normal((40, 3))
    fit = el.mean(np.linalg.qr(x - x.mean(0)).Q)  # uncorrelated columns of one variance
    a, b, c = fit.names

    def critical(which, **options):
        return fit.confint(which, method="wald", simultaneous=True, **options).critical_value

    each = 0.95 ** (1 / 3)
    assert_allclose(critical(None), stats.chi2.ppf(each, 1), rtol=2e-3)
    assert_allclose(critical(None, calibration="f"), stats.f.ppf(each, 1, 39), rtol=2e-3)
    assert_allclose(critical([a, f"2 * {a}", f"-{a}"]), stats.chi2.ppf(0.95, 1), rtol=2e-3)

    def range_cdf(width):
        z = np.linspace(-9, 9, 2001)
        inside = stats.norm.cdf(z + width) - stats.norm.cdf(z)
        return np.trapezoid(3 * stats.norm.pdf(z) * inside**2, z)

    tukey = optimize.brentq(lambda width: range_cdf(width) - 0.95, 1, 9) ** 2 / 2
    assert_allclose(critical([f"{a} - {b}", f"{a} - {c}", f"{b} - {c}"]), tukey, rtol=2e-3)


def test_simultaneous_bootstrap_takes_the_largest_statistic(fit):
    options = {"method": "wald", "calibration": el.Bootstrap(199, seed=0)}
    each = [fit.test({j: 2.0}, **options).null_statistics for j in range(2)]
    found = fit.confint(level=0.9, simultaneous=True, **options)
    assert_allclose(found.critical_value, np.sort(np.maximum(*each))[179])


def test_simultaneous_coverage_with_a_singular_covariance():
    def analysis(x):
        fit = el.mean(x)
        a, b = fit.names
        which = [f"{a} + {b}", f"{a} - {b}", f"{a} - 3 * {b}"]
        return fit.confint(which, 0.9, simultaneous=True)

    found = el.simulate(analysis, sampler, 1500, seed=0)
    covered = (found.low <= 0) & (found.high >= 0)
    assert_allclose(covered.all(axis=1).mean(), 0.9, atol=0.027)
    assert covered.mean() > 0.93
