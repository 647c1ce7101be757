"""Smoothed quantile regression: its start, its bandwidth, and its searches against brute force."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import eljax as el

N = 100


def sample(seed, tail=1):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=N)
    return x + rng.standard_t(tail, N), np.c_[np.ones(N), x]


Y, X = sample(0, 5)


def test_the_default_bandwidth_is_the_rule_at_the_median():
    fit = el.rq(Y, X)
    spread = stats.median_abs_deviation(Y - X @ fit.estimate, scale="normal")
    assert_allclose(fit.bandwidth, N ** (-1 / 3) * spread, rtol=1e-4)
    assert_allclose(el.rq(Y, X, [0.3, 0.8]).estimate[2:], el.rq(Y, X, 0.8).estimate)
    counts = np.arange(N) % 3
    repeated = el.rq(np.repeat(Y, counts), np.repeat(X, counts, 0))
    assert_allclose(el.rq(Y, X, freq_weights=counts).estimate, repeated.estimate)


@pytest.mark.parametrize("q", [0.053, 0.5, 0.9])
def test_it_needs_no_start_and_tends_to_the_linear_programme(q):
    y, x = Y + 1e9 * (np.arange(N) == 7), X + np.array([0, 1e4])
    costs = np.r_[0, 0, np.full(N, q), np.full(N, 1 - q)]
    bounds = [(None, None)] * 2 + [(0, None)] * 2 * N
    exact = optimize.linprog(costs, A_eq=np.c_[x, np.eye(N), -np.eye(N)], b_eq=y, bounds=bounds)
    assert_allclose(el.rq(y, x, q, bandwidth=1e-4).estimate[1], exact.x[1], atol=1e-3)
    assert_allclose(el.rq(y, x, q).estimate[1], exact.x[1], atol=0.2)


@pytest.mark.parametrize(("width", "q"), [(2, np.arange(1, 10) / 10), (20, [0.5])])
def test_many_coefficients_solve_their_equations(width, q):
    x = np.c_[X, np.random.default_rng(1).normal(size=(N, width - 2))]
    fit = el.rq(Y, x, q)
    below = special.ndtr((fit.estimate.reshape(-1, width) @ x.T - Y) / fit.bandwidth)
    assert_allclose((below - np.c_[q]) @ x, 0, atol=1e-8)


@pytest.mark.parametrize(("seed", "own"), [(7, False), (13, False), (128, False), (30, True)])
def test_a_staircase_has_the_ends_and_the_minimum_of_brute_force(seed, own):
    y, X = sample(seed)
    fit = el.rq(y, X, 0.1)
    h = fit.bandwidth
    if own:
        fit = el.fit(lambda p, r: el.equations.rq(p, *r, 0.1, h), (X, y), fit.estimate)

    def profile(slope):
        residuals = y - slope * X[:, 1]
        intercepts = np.quantile(residuals, np.linspace(0.01, 0.25, 600))
        return statistics(special.ndtr((intercepts[:, None] - residuals) / h) - 0.1, X).min()

    interval = fit.confint(1)
    assert_allclose(fit.test({1: 1.0}).statistic, profile(1.0), atol=0.02)
    assert_allclose([profile(interval.low[0]), profile(interval.high[0])], 3.84, atol=0.03)


@jax.jit
def statistics(scores, X):
    return jax.lax.map(lambda own: el.solve_dual(X * own[:, None]).statistic, scores)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: el.rq(Y, X, 50), "between 0 and 1"),
        (lambda: el.rq(Y, X, [0.5, 0.5]), "twice"),
        (lambda: el.rq(Y, X, 0.995), "Too few observations for the 0.995 quantile"),
        (lambda: el.rq(Y, X, bandwidth=0), "`bandwidth` must be"),
        (lambda: el.rq(Y, X, bandwidth=[1, 2]), "`bandwidth` must be"),
        (lambda: el.rq(Y * (np.arange(N) < 30), X, 0.9), "default bandwidth is zero"),
        (lambda: el.rq(Y, X[:, [0, 1, 1]]), "collinear"),
        (lambda: el.rq(2 * X[:, 1], X), "exact function"),
        (lambda: el.rq(Y, X[:, 0], bandwidth=1e-6), "raise `bandwidth`"),
        (lambda: el.fit(lambda p, y: y + 2.0 * (y < p) - p, Y, 0.0), "smoothed_indicator"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.slow
def test_derivatives_pass_through_the_bandwidth():
    def slope(shift):
        return el.rq(Y * (1 + shift * np.sin(Y)), X, 0.7, lags=1).estimate[1]

    value, gradient = jax.jit(jax.value_and_grad(slope))(0.0)
    assert_allclose([value, gradient], [slope(0.0), (slope(1e-5) - slope(-1e-5)) / 2e-5], 1e-4)
