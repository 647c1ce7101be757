"""Cressie and Read's divergences and ETEL, against their primal problems and brute force."""

import jax
import numpy as np
import numpyro
import optax
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import optimize

import eljax as el

RNG = np.random.default_rng(2)
G = RNG.gamma(2.0, size=(25, 2)) - [1.2, 2.4]


@pytest.mark.parametrize("gamma", [-3.0, -0.5, 0.3, 2 / 3, 2.0, 3.0])
def test_the_masses_solve_the_primal(gamma):
    dual = el.solve_dual(G, divergence=gamma)
    values = np.c_[G, np.ones(25)].T
    found = optimize.minimize(
        lambda m: (m ** (gamma + 1) - m).sum() / (gamma * (gamma + 1)),
        np.ones(25),
        method="SLSQP",
        bounds=[(1e-12 if gamma > 0 else 1e-3, None)] * 25,
        constraints={"type": "eq", "fun": lambda m: values @ m - [0, 0, 25]},
        options={"ftol": 1e-14, "maxiter": 500},
    )
    assert_allclose(25 * dual.probabilities, found.x, atol=1e-4)
    assert (dual.probabilities == 0).any() == (gamma > 0)


@pytest.mark.parametrize("divergence", [-2, -0.5, 0.5, 2, "etel"])
def test_the_hull_is_a_linear_programmes(divergence):
    for shift in np.linspace(0, 2, 9):
        rows = G + np.array([shift, -shift])
        inside = optimize.linprog(np.zeros(25), A_eq=np.c_[rows, np.ones(25)].T, b_eq=[0, 0, 1])
        assert el.solve_dual(rows, divergence=divergence).status == (not inside.success)


def line(seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, 30))
    return x + noise, np.c_[np.ones(30), x]


def by_cell(y, X, slope):
    """The equations at intercepts in each gap between two residuals."""
    residuals = y - slope * X[:, 1]
    intercepts = np.quantile(residuals, (np.arange(29 * 5) + 0.5) / (29 * 5))
    return X * (residuals - intercepts[:, None])[..., None]


def duals(values, divergence):
    return jax.lax.map(lambda rows: el.solve_dual(rows, divergence=divergence), values)


def test_rows_without_mass_hide_no_equation():
    values = np.concatenate([by_cell(*line(seed), 100.0) for seed in (5, 11, 14)])
    assert (duals(values, 2).status == el.Status.OUTSIDE_HULL).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("divergence", "cases"), [(-2, [(2, 5.0), (4, 20.0), (7, 100.0)]), (2, [(0, 5.0), (2, 5.0)])]
)
def test_a_far_hypothesis_has_the_least_statistic(divergence, cases):
    for seed, slope in cases:
        least = duals(by_cell(*line(seed), slope), divergence).statistic.min()
        found = el.lm(*line(seed), divergence=divergence).test({1: slope}).statistic
        assert 0.95 * least < found <= 1.0001 * least


@pytest.mark.slow
def test_a_bounded_profile_ends_at_the_hull():
    assert el.lm(*line(4), divergence="et").test({1: 100.0}).statistic == np.inf


def test_etel_is_a_factor_in_numpyro():
    def model():
        mean = numpyro.sample("mean", numpyro.distributions.Uniform(-2, 2))
        numpyro.factor("etel", el.log_ratio(lambda p, x: x - p, mean, G[:, 0], divergence="etel"))

    values = G[:, 0] - 0.3
    tilts = np.exp(optimize.brentq(lambda t: values @ np.exp(t * values), -9, 9) * values)
    expected = np.log(tilts / tilts.mean()).sum() - np.log(4)
    assert_allclose(log_density(model, (), {}, {"mean": 0.3})[0], expected)


def test_the_named_divergences_are_limits():
    for gamma, name in (-1, "el"), (0, "et"):
        named = el.solve_dual(G, divergence=name).statistic
        assert el.solve_dual(G, divergence=gamma).statistic == named
        assert_allclose(el.solve_dual(G, divergence=gamma + 1e-9).statistic, named, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("divergence", "seed"), [("etel", 139), (2, 90), (2, 50)])
def test_a_profile_finds_the_basin_that_ignores_an_influential_row(divergence, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(2, 20)
    y, X = x + rng.standard_t(2, 20), np.c_[np.ones(20), x]
    fit = el.lm(y, X, divergence=divergence)

    @jax.jit
    def profile(slope):
        def at(intercept):
            rows = X * (y - intercept - slope * x)[:, None]
            return el.solve_dual(rows, divergence=divergence).statistic

        return jax.lax.map(at, np.linspace(-3, 3, 3001)).min()

    interval = fit.confint(1)
    assert_allclose(fit.test({1: 1.0}).statistic, profile(1.0), rtol=5e-3)
    assert_allclose([profile(interval.low[0]), profile(interval.high[0])], 3.8415, rtol=5e-3)


@pytest.mark.slow
def test_etel_by_an_optimizer_and_its_derivatives():
    def statistic(shift, **options):
        return el.mean(G + shift, divergence="etel", **options).test({0: 0.3}).statistic

    assert_allclose(statistic(0.0, optimizer=optax.sgd(0.3)), statistic(0.0), rtol=1e-6)
    slope = (statistic(1e-5) - statistic(-1e-5)) / 2e-5
    assert_allclose(jax.jit(jax.grad(statistic))(0.0), slope, rtol=1e-5)
