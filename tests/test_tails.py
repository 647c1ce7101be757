"""Tails and quantiles of the reference distributions."""

import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from eljax.inference.calibration.references import ChiSquare, Resampled, ScaledF, WeightedChiSquare
from eljax.inference.calibration.tails import chi2_tail, weighted_chi2_tail

PVALUES = np.array([1 - 1e-9, 0.999, 0.7, 0.45, 0.3, 0.05, 1e-9, 1e-80, 1e-280])


def paired_tail(x, weights):
    """Each weight taken twice makes a sum of exponentials, which has a closed form."""
    with mpmath.workdps(120):
        w = [mpmath.mpf(float(weight)) for weight in weights]
        terms = (
            mpmath.exp(-mpmath.mpf(float(x)) / (2 * a))
            * mpmath.fprod(a / (a - b) for b in w if b != a)
            for a in w
        )
        return float(mpmath.fsum(terms))


def one_and_many(x, weight, count):
    """The tail of Z² + weight χ²(count), by integrating over the chi-square."""
    half, top = mpmath.mpf(count) / 2, x / weight

    def integrand(t):
        log_density = (half - 1) * mpmath.log(t / 2) - t / 2 - mpmath.loggamma(half)
        rest = mpmath.sqrt(max(x - weight * t, 0) / 2)
        return mpmath.exp(log_density + x / 2) / 2 * mpmath.erfc(rest)

    with mpmath.workdps(25):
        cuts = sorted({0, top, *(min(top, count * 2.0**j) for j in range(-2, 9))})
        beyond = mpmath.gammainc(half, top / 2, regularized=True)
        return float(beyond + mpmath.quad(integrand, cuts) * mpmath.exp(-x / 2))


@pytest.mark.parametrize("df", [1, 2, 5, 200])
def test_chi_square_tail_on_the_host_and_under_a_trace(df):
    x = stats.chi2.isf(PVALUES, df)
    assert_allclose([chi2_tail(value, df) for value in x], PVALUES, rtol=1e-9)
    assert_allclose(jax.jit(lambda x: chi2_tail(x, df))(x), PVALUES, rtol=1e-9)
    assert chi2_tail(np.array([0.0, np.inf]), df).tolist() == [1, 0]


@pytest.mark.parametrize("count", [1, 2, 3, 40, 1000])
def test_equal_weights_give_the_chi_square(count):
    x = 1e-7 * stats.chi2.isf(PVALUES, count)
    assert_allclose(weighted_chi2_tail(x, np.full(count, 1e-7)), PVALUES, rtol=1e-9)


@pytest.mark.parametrize(
    "weights", [[1.0, 0.5], [3.0, 2.999, 1e-9], np.geomspace(1e-6, 1e6, 12), np.linspace(1, 2, 25)]
)
def test_weighted_tail_against_a_closed_form(weights):
    x = np.sum(weights) * np.array([1e-4, 0.5, 1.999, 2.001, 5, 20, 50])
    x = np.append(x, 1200 * np.max(weights))
    expected = [paired_tail(value, weights) for value in x]
    assert_allclose(weighted_chi2_tail(x, np.repeat(weights, 2)), expected, rtol=1e-9)


@pytest.mark.parametrize(("weight", "count"), [(0.4, 1), (1e-10, 1), (1e-3, 2), (0.02, 300)])
def test_weighted_tail_against_quadrature(weight, count):
    x = weight * count + np.array([1e-8, 0.9, 6, 900])
    weights = np.append(np.full(count, weight), 1.0)
    expected = [one_and_many(value, weight, count) for value in x]
    assert_allclose(weighted_chi2_tail(x, weights), expected, rtol=1e-9)


@pytest.mark.parametrize("weights", [[0.0, 2.0], [0.0, 0.0, 2.0]])
def test_zero_weights_and_the_ends_of_the_range(weights):
    x = np.array([0.0, 3.0, np.inf, np.nan])
    for tail in (weighted_chi2_tail, jax.jit(weighted_chi2_tail)):
        assert_allclose(tail(x, np.array(weights)), stats.chi2.sf(x / 2, 1), rtol=1e-9)


@pytest.mark.parametrize(
    "reference",
    [ChiSquare(None, 3), WeightedChiSquare(np.array([1e-5, 0.3, 40.0])), ScaledF(np.float64(5), 3)],
    ids=lambda reference: reference.name,
)
def test_critical_values_invert_tails(reference):
    levels = np.array([1e-4, 0.5, 0.95, 1 - 1e-10])
    critical = reference.critical(levels)
    assert_allclose(reference.tail(critical), 1 - levels, rtol=1e-8)
    traced = jax.jit(lambda reference, level: reference.critical(level))(reference, levels)
    assert_allclose(traced, critical, rtol=1e-7)


def test_critical_value_is_differentiable_in_the_weights():
    def critical(weights):
        return WeightedChiSquare(weights).critical(np.float64(0.95))

    weights, step = np.array([0.5, 2.0]), 1e-5 * np.eye(2)
    expected = [(critical(weights + h) - critical(weights - h)) / 2e-5 for h in step]
    assert_allclose(jax.jit(jax.grad(critical))(weights), expected, rtol=1e-6)


@pytest.mark.parametrize("count", [9, 19, 100, 9999])
def test_a_sample_accepts_exactly_up_to_its_critical_value(count):
    sample = Resampled(np.random.RandomState(0).chisquare(2, count).round(2), None)
    for level, alpha in [(0.5, 0.5), (0.9, 0.1), (0.95, 0.05), (0.99, 0.01)]:
        critical = sample.critical(np.float64(level))
        # A statistic that differs from a simulated one only by rounding ties with it.
        assert sample.tail(critical * (1 + 1e-12)) > alpha
        assert critical == np.inf or sample.tail(critical * (1 + 2e-8)) <= alpha
