import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import eljax as el
from eljax.likelihoods.resampling import draw_counts
from eljax.solvers.dual.divergences import DIVERGENCES
from eljax.solvers.dual.logarithm import log1p
from eljax.solvers.dual.resamples import shared_statistic
from eljax.solvers.settings import Settings

RANDOM = np.random.default_rng(0)
G = RANDOM.gamma(2.0, size=(60, 3)) - 1.9


def test_logarithm():
    z = np.r_[np.geomspace(1e-200, 1e200, 500), -np.geomspace(1e-18, 1 - 1e-15, 500), 0]
    assert_allclose(jax.jit(log1p)(z), np.log1p(z), rtol=1e-15)
    assert np.isnan(jax.jit(log1p)(np.resize([-1.0, -2, np.inf, np.nan], len(z)))).all()


def test_repeated_and_nearly_collinear_equations():
    two = el.solve_dual(np.c_[G[:, :2], np.zeros(60)]).statistic
    assert_allclose(el.solve_dual(np.c_[G[:, :2], G[:, 0] - 3 * G[:, 1]]).statistic, two)
    leaning = np.c_[G[:, :2], G[:, 0] + 1e-8 * G[:, 2]]
    assert_allclose(el.solve_dual(leaning).statistic, el.solve_dual(G).statistic, rtol=1e-6)


def test_a_face_in_any_direction_and_a_point_just_inside_it():
    for seed in range(20):
        mixing = np.random.default_rng(seed).normal(size=(3, 3))
        on_face = np.c_[G[:, :2], np.where(np.arange(60) < 5, 1.0, 0.0)]
        assert el.solve_dual(on_face @ mixing).statistic == np.inf
        inside = el.solve_dual((on_face - [0, 0, 1e-9]) @ mixing)
        assert_allclose(
            inside.statistic, el.solve_dual(on_face - [0, 0, 1e-9]).statistic, rtol=1e-5
        )
        assert inside.status == el.Status.CONVERGED


@pytest.mark.parametrize(
    ("value", "weight", "ok"),
    [(np.nan, 1, False), (np.inf, 1, False), (1, -1, False), (1, np.nan, False), (np.nan, 0, True)],
)
def test_bad_values_give_a_status(value, weight, ok):
    rows, weights = G.copy(), np.ones(60)
    rows[7, 1], weights[7] = value, weight
    dual = el.solve_dual(rows, weights)
    assert dual.status == (el.Status.CONVERGED if ok else el.Status.INVALID_INPUT)
    assert np.isfinite(dual.statistic) == ok


@pytest.mark.parametrize("lean", [1.0, 1e-7], ids=["as they are", "whitened"])
def test_a_large_array_equals_its_distinct_rows_with_counts(lean):
    rows = np.c_[G[:, :2], G[:, 0] + lean * G[:, 2]]
    large = el.solve_dual(np.tile(rows, (1500, 1)))
    assert_allclose(large.statistic, 1500 * el.solve_dual(G).statistic, rtol=1e-7)


def test_resamples_that_share_their_values_agree_with_the_general_solver():
    # A rare dummy puts many resamples on a face, and leaves some without that equation.
    rows = np.c_[G[:, :2], np.r_[1.0, -1.0, np.zeros(58)]]
    counts = 1.0 * RANDOM.multinomial(60, np.ones(60) / 60, size=200)
    solve = jax.vmap(lambda w: shared_statistic(rows.T, w, DIVERGENCES["el"], Settings())[0])
    expected = [el.solve_dual(rows, w).statistic for w in counts]
    assert 50 < np.isinf(expected).sum() < 150
    assert_allclose(jax.jit(solve)(counts), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("weights", "unit", "total"),
    [
        ([1.0] * 6 + [0, 0], True, None),
        ([1.0] * 10 + [0], True, 7),
        ([3.0, 0, 20, 1], False, None),
        (np.arange(37) % 5 * 1e9, False, None),
        ([0.5, 0, 0.2, 0.3], False, 3),
    ],
)
def test_counts_are_multinomial(weights, unit, total):
    weights = np.array(weights)
    size, chances = total or weights.sum(), weights / weights.sum()
    counts = el.simulate(
        lambda counts: counts, lambda key: draw_counts(key, weights, unit, total), 20_000, seed=0
    )
    assert_array_equal(counts.sum(axis=1), size)
    assert_array_equal(counts[:, weights == 0], 0)
    covariance = size * (np.diag(chances) - np.outer(chances, chances))
    assert_allclose(np.cov(counts.T), covariance, atol=0.05 * covariance.max())
    used = weights > 0
    assert stats.chisquare(counts.sum(0)[used], 20_000 * size * chances[used]).pvalue > 1e-3


def test_gradient_in_the_values_and_the_weights_and_outside_the_hull():
    gradient = jax.jit(jax.grad(lambda *inputs: el.solve_dual(*inputs).statistic, (0, 1)))
    dual = el.solve_dual(G)
    by_values, by_weights = gradient(G, jnp.ones(60))
    assert_allclose(by_values, 2 * 60 * np.outer(dual.probabilities, dual.multiplier), rtol=1e-6)
    assert_allclose(by_weights, 2 * np.log1p(G @ dual.multiplier), atol=1e-8)
    assert_array_equal(gradient(G + 50, jnp.ones(60))[0], 0)
