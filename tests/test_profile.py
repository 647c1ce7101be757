"""The profile search and what is built on it, on problems with an answer by other means."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import eljax as el
from validation import slow

RANDOM = np.random.default_rng(0)
PAIR = RANDOM.gamma(2.0, size=(40, 2))
X = np.c_[np.ones(40), RANDOM.normal(size=(40, 2))]
Y = X.sum(axis=1) + RANDOM.exponential(size=40)


def least_on_a_line(rows_at, low, high):
    """The least statistic over one free parameter, by a grid and then by Brent's method."""
    grid = np.linspace(low, high, 801)
    best = np.argmin([el.solve_dual(rows_at(t)).statistic for t in grid])
    bracket = tuple(grid[best - 1 : best + 2])
    return optimize.minimize_scalar(lambda t: el.solve_dual(rows_at(t)).statistic, bracket).fun


def attained(test, design, y, fixed):
    """A regression's statistic, once shown to be that of parameters that meet the hypothesis."""
    beta = np.nan_to_num(test.params)  # Outside the hull, any value of the rest will do.
    assert_allclose(beta[fixed], 0.0, atol=1e-9)
    anew = el.solve_dual(design * (y - design @ beta)[:, None]).statistic
    assert_allclose(test.statistic, anew, rtol=1e-6, atol=1e-9)
    return test.statistic


def test_small_regressions_reach_the_lowest_of_several_minima():
    random, several = np.random.default_rng(10), 0
    for _ in range(300):
        z = random.normal(size=(3, 10))
        design = np.c_[np.ones(10), z[0], z[1] ** 2]
        residual = 1 + z[2] * z[1] ** 2
        found = attained(el.lm(residual, design).test({1: 0.0, 2: 0.0}), design, residual, [1, 2])
        # As many intercepts between each two residuals, however close those are.
        grid = np.quantile(residual, np.linspace(0, 1, 73))
        curve = slow.owen(design * (residual - grid[:, None])[..., None])
        several += ((curve[1:-1] < curve[2:]) & (curve[1:-1] < curve[:-2])).sum() > 1
        assert found <= curve.min() + 1e-6
    assert several > 60


@pytest.mark.slow
def test_two_nuisance_parameters_on_ten_rows_reach_the_lowest_cell():
    random, triples = np.random.default_rng(1), np.array([*itertools.combinations(range(10), 3)])
    for _ in range(40):
        z = random.normal(size=(3, 10))
        design, y = np.c_[np.ones(10), z[1] ** 2, z[0]], z[0] + z[2] * z[1] ** 2
        fits = (np.linalg.pinv(design[triples, :2]) @ y[triples, None])[..., 0]
        least = slow.owen((y - fits @ design[:, :2].T)[..., None] * design).min()
        assert attained(el.lm(y, design).test({2: 0.0}), design, y, [2]) <= least + 1e-6


def test_the_edge_of_the_hull_with_a_nuisance_parameter():
    fit, lowest = el.mean(PAIR), PAIR[:, 0].min()
    assert fit.test({0: lowest}).statistic == np.inf
    near = lowest + 1e-9
    alone = el.solve_dual(PAIR[:, :1] - near).statistic
    assert_allclose(fit.test({0: near}).statistic, alone, rtol=1e-6)


def test_a_variance_of_zero_in_a_large_sample_is_outside_the_hull():
    x = np.random.default_rng(0).normal(size=3000)
    assert el.fit(el.equations.variance, x, np.array([0.0, 1.0])).test({1: 0.0}).statistic == np.inf


def test_a_ready_made_variance_of_zero_needs_no_search():
    fit = el.variance(PAIR[:, 0], max_steps=8)
    assert fit.test({"variance": 0.0}).status == el.Status.OUTSIDE_HULL
    centred = el.variance(PAIR[:, 0] - 2, max_steps=8).test({"mean": 0.0})
    assert_allclose(centred.statistic, el.solve_dual(PAIR[:, :1] - 2).statistic, rtol=1e-6)
    assert centred.statistic < 5
    adjusted = el.variance(PAIR[:, 0], adjusted=True).test({"variance": 0.0})
    assert stats.chi2.ppf(0.99, 1) < adjusted.statistic < np.inf


def test_a_curved_hypothesis_next_to_the_hull():
    t = PAIR[:, 0]
    fit, most = el.mean(np.c_[t, t**2]), np.ptp(t) ** 2 / 4
    middle, variance = (t.min() + t.max()) / 2, 0.999 * most

    def rows_at(mean):
        return np.c_[t - mean, (t - mean) ** 2 - variance]

    expected = least_on_a_line(rows_at, middle - 0.1, middle + 0.1)
    assert_allclose(fit.test(lambda p: p[1] - p[0] ** 2 - variance).statistic, expected, rtol=1e-7)
    assert fit.test(lambda p: p[1] - p[0] ** 2 - 1.001 * most).statistic == np.inf


def test_a_ratio_whose_denominator_may_be_zero():
    x = PAIR - [0, PAIR[:, 1].mean() - 0.15]
    fit = el.mean(x)

    def by_fieller(ratio):
        return el.solve_dual(x[:, :1] - ratio * x[:, 1:]).statistic

    for ratio in (4.0, 300.0, -20.0):  # the last lies across the pole
        assert_allclose(fit.test(lambda m, r=ratio: m[0] / m[1] - r).statistic, by_fieller(ratio))
    interval = fit.confint(lambda m: m[0] / m[1])
    assert (interval.low[0], interval.high[0]) == (-np.inf, np.inf)
    inner = interval.pieces[0, :2].ravel()[1:3]
    assert_allclose([by_fieller(end) for end in inner], stats.chi2.ppf(0.95, 1))


@pytest.mark.slow
def test_steep_functions_have_the_ends_that_the_parameter_has():
    fit = el.mean(PAIR - [PAIR[:, 0].mean() - 0.1, 0])
    plain = fit.confint(0)
    steep, log = (fit.confint(f) for f in (lambda m: jnp.exp(60 * m[0]), lambda m: jnp.log(m[0])))
    assert_allclose(np.log(steep.high) / 60, plain.high, rtol=1e-6)
    assert plain.low < 0 and log.low == -np.inf
    assert_allclose(np.exp(log.high), plain.high, rtol=1e-6)


@pytest.mark.slow
def test_regions_that_are_not_star_shaped_or_not_bounded():
    fit, centre = el.mean(PAIR), PAIR[:, 0].mean()
    area = fit.region().area
    for bend in (0.1, 30.0):  # a shear keeps the area, and the larger one makes a horseshoe
        region = fit.region(lambda m, b=bend: jnp.array([m[0], m[1] + b * (m[0] - centre) ** 2]))
        assert_allclose(region.area, area, rtol=1e-3)
    assert el.mean(PAIR[:5], adjusted=True).region(level=0.99).area == np.inf


def huber(beta, row):
    return jnp.clip(row["y"] - row["x"] @ beta, -1.0, 1.0) * row["x"]


def test_a_minimum_on_a_kink():
    fit = el.fit(huber, {"y": Y, "x": X}, np.zeros(3))
    for slope in np.linspace(0.7, 1.3, 7):

        def rows_at(a, slope=slope):
            return np.clip(Y - X @ [a, slope, 1.0], -1, 1)[:, None] * X

        expected = least_on_a_line(rows_at, 1.0, 3.0)
        assert_allclose(fit.test({1: slope, 2: 1.0}).statistic, expected, rtol=1e-6)


@pytest.mark.parametrize("shift", [30.0, -1e4])
def test_a_start_at_which_every_residual_is_clipped(shift):
    near = el.fit(huber, {"y": Y, "x": X}, np.zeros(3))
    far = el.fit(huber, {"y": Y + shift, "x": X}, np.zeros(3))
    assert_allclose(far.estimate - [shift, 0, 0], near.estimate, rtol=1e-8)


@pytest.mark.slow
def test_derivatives_of_a_batch_of_statistics_and_ends():
    def answers(y, value):
        fit = el.lm(y, X)
        return jnp.array([fit.test({1: value}).statistic, fit.confint(1).high[0]])

    ys, values = np.stack([Y, Y[::-1]]), np.array([1.2, 0.1])
    changes = RANDOM.normal(size=ys.shape), np.ones(2)
    _, exact = jax.jit(lambda *at: jax.jvp(jax.vmap(answers), at, changes))(ys, values)
    for y, value, change, slope in zip(ys, values, changes[0], exact, strict=True):
        ahead, behind = (answers(y + h * change, value + h) for h in (1e-5, -1e-5))
        assert_allclose(slope, (ahead - behind) / 2e-5, rtol=1e-4)


@pytest.mark.parametrize("optimizer", [optax.lbfgs(), optax.adam(0.1)], ids=["lbfgs", "adam"])
def test_an_optimizer_agrees_with_newton(optimizer):
    newton, other = (el.lm(Y, X, optimizer=o).test({1: 1.3}) for o in (None, optimizer))
    assert_allclose(other.statistic, newton.statistic, atol=1e-7)
    assert_allclose(other.statistic, el.solve_dual(X * (Y - X @ other.params)[:, None]).statistic)
    assert_allclose(other.params, newton.params, atol=1e-4)


@pytest.mark.slow
def test_an_optimizer_inverts_the_test_and_fits_too_many_equations():
    instruments = np.c_[X, X[:, 1] ** 2]
    newton, other = (el.iv(Y, X, instruments, optimizer=o) for o in (None, optax.sgd(0.3)))
    assert_allclose(other.estimate, newton.estimate, atol=1e-4)
    assert_allclose(other.confint(1).low, newton.confint(1).low, rtol=1e-6)


def test_an_optimizer_that_does_not_get_there_is_a_failure():
    with pytest.raises(el.ConvergenceError):
        el.lm(Y, X, optimizer=optax.sgd(1e-6), max_steps=50).test({1: 1.3})


@pytest.mark.slow
def test_plugin_weight_when_the_whole_model_has_too_many_equations():
    def g(p, row):
        return jnp.array([row[0] - p[0], row[1] - p[0], row[0] * row[1] - p[0] * p[1]])

    def analysis(x):
        test = el.fit(g, x, np.ones(2)).test({1: 2.0}, method=el.Plugin([2]))
        return test.statistic, test.chi2_weights[0]

    statistics, weights = el.simulate(
        analysis, lambda key: 2 + jax.random.normal(key, (400, 2)), 2000, seed=0
    )
    # The product has variance 9, of which 2² × ½ goes, and twice 2 × 2, with the estimated mean.
    assert_allclose([statistics.mean(), weights.mean()], (9 + 2 - 8) / 9, rtol=0.1)


@pytest.mark.slow
def test_an_estimate_that_runs_off_along_a_plateau_is_a_failure():
    def weakly_instrumented(draws):
        x, y, z = draws[0].round(), (draws[0] + draws[1]).round(), draws[2]
        design, instruments = jnp.c_[np.ones(10), x], jnp.c_[np.ones(10), z, x**3]
        return el.iv(y, design, instruments, divergence="euclidean")

    fits = el.simulate(
        weakly_instrumented,
        lambda key: jax.random.normal(key, (3, 10)),
        600,
        seed=0,
        on_failure="keep",
    )
    assert fits.ok.mean() > 0.9
    assert np.abs(fits.estimate[fits.ok]).max() < 1e6
