"""Single steps of the censored and density ratio solvers, against dense linear algebra."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el
from eljax.base.compiled import compiled
from eljax.base.status import Status
from eljax.likelihoods.resampling import draw_multinomial
from eljax.solvers.drm.dual import Constraints, Pool, dual_value, expand
from eljax.solvers.drm.forecast import Anchor, forecast_saddle
from eljax.solvers.drm.multipliers import multiplier_step
from eljax.solvers.drm.pivoting import solve
from eljax.solvers.linalg import covariance_root, root_from_rows
from eljax.solvers.recurrences import continued_fraction
from eljax.solvers.survival.dual import CensoredDual, Tilt, newton_step
from eljax.solvers.survival.product_limit import product_limit

TIME = np.arange(1.0, 10.0)
EVENT = np.array([1, 0, 1, 1, 0, 0, 1, 0, 1], dtype=bool)
COUNTS = np.array([1.0, 2, 1, 3, 1, 1, 2, 1, 1])


@jax.jit
def first_censored_step(values):
    risks, size = product_limit(TIME, EVENT, COUNTS), len(values)
    start = CensoredDual(Tilt.none(risks, size), np.eye(size), np.inf, 0, 0)
    return risks.scale, newton_step(start, values, (values**2).sum(0) ** 0.5, risks, 1e-8)[0]


@pytest.mark.parametrize(("mean", "square", "damped"), [(5.5, 37.0, False), (4.0, 25.0, True)])
def test_a_censored_step_is_newtons(mean, square, damped):
    values = np.stack([TIME - mean, TIME**2 - square]) * EVENT
    scale, found = jax.tree.map(np.asarray, first_censored_step(values))
    # The scales are linear in the unknowns: λ, and the censored rows' own scales.
    earlier = np.tril(np.ones((9, 9)))
    jacobian = np.hstack([values.T, np.where(EVENT[:, None], -earlier, np.eye(9))[:, ~EVENT]])
    hessian = jacobian.T * (COUNTS / scale**2) @ jacobian
    gradient = jacobian.T @ (COUNTS / scale)
    step = np.linalg.solve(hessian, gradient)
    length = min(1.0, 0.65 / -(jacobian @ step / scale).min())
    assert (length < 1) == damped
    assert_allclose(found.error, gradient @ step)
    assert_allclose(found.tilt.multiplier, length * step[:2])
    assert_allclose(found.tilt.scale, scale + length * jacobian @ step)
    assert COUNTS @ np.log(found.tilt.scale / scale) > 0


def test_a_censored_step_sees_that_the_dual_is_unbounded():
    assert first_censored_step((TIME * EVENT)[None])[1].status == Status.OUTSIDE_HULL


def test_the_continued_fraction_eliminates_a_tridiagonal_matrix():
    a, b = np.random.default_rng(0).uniform(0.5, 2, (2, 6))
    a[0], b[0] = 0, 0  # the first unknown is joined to nothing before it
    a[1::2], b[2::2] = 0, 0
    # A row has a or b, and where b is 0 its unknown equals the last one.
    differences = np.diff(np.eye(4), axis=0)
    form = differences.T / b[1::2] @ differences + np.diag(np.append(a[::2], 0))
    assert_allclose(jax.jit(continued_fraction)(a, b)[0], 1 / np.linalg.inv(form)[0, 0])


X = np.linspace(-1.5, 1.5, 8)
BASIS = np.stack([np.ones(8), X])
SAMPLES = np.array([[2.0, 1, 1, 0, 2, 1, 0, 1], [0, 1, 0, 2, 1, 1, 3, 1]])
POOL = Pool(BASIS, SAMPLES.sum(0), SAMPLES @ BASIS.T)
MEDIAN = Constraints(np.array([1]), np.array([4]), np.array([0.5]), np.array([True]))
POINT = np.array([-0.1, 0.4, 0.02, 0.03, -0.05])


def drm_dual(point):
    """D in NumPy, for the second sample's median after the fourth row."""
    tilt, nu, multiplier, n = point[:2], point[2:4], point[4], SAMPLES.sum()
    shares, ratio = SAMPLES.sum(1) / n + nu, np.exp(tilt @ BASIS)
    h = shares[0] + (shares[1] + multiplier * (np.arange(8) < 4)) * ratio
    return tilt @ POOL.totals[1] - POOL.weights @ np.log(h) + n * (nu.sum() + multiplier / 2)


def drm_derivatives(point):
    def gradient(x):  # by complex steps, which lose no digits
        return np.array([drm_dual(x + 1e-30j * e).imag * 1e30 for e in np.eye(5)])

    changes = [gradient(point + 1e-6 * e) - gradient(point - 1e-6 * e) for e in np.eye(5)]
    return gradient(point), np.array(changes) / 2e-6


def test_the_density_ratio_dual_to_second_order():
    local, (gradient, hessian) = jax.jit(expand)(POOL, POINT, MEDIAN), drm_derivatives(POINT)
    assert_allclose([local.value, jax.jit(dual_value)(POOL, POINT, MEDIAN)], drm_dual(POINT))
    assert_allclose(local.gradient, gradient)
    assert_allclose(local.hessian, hessian, atol=1e-7)


def random_dual(count):
    """A pool of so many samples on 60 rows, two constraints on it, and a point near no tilt."""
    rng = np.random.default_rng(count)
    basis, samples = np.stack([np.ones(60), np.linspace(-1, 1, 60)]), rng.poisson(1, (count, 60))
    pool = Pool(basis, 1.0 * samples.sum(0), samples @ basis.T)
    levels, active = np.array([0.45, 0.55]), np.ones(2, dtype=bool)
    constraints = Constraints(np.array([0, count - 1]), np.array([28, 31]), levels, active)
    return pool, constraints, rng.normal(0, 0.01, 3 * count)


@pytest.mark.parametrize("count", [2, 7], ids=["pairs of terms", "pairs of basis functions"])
def test_both_tables_give_the_derivatives_of_the_dual(count):
    pool, constraints, point = random_dual(count)
    local = jax.jit(expand)(pool, point, constraints)
    assert_allclose(local.gradient, jax.jit(jax.grad(dual_value, 1))(pool, point, constraints))
    hessian = jax.jit(jax.hessian(dual_value, 1))(pool, point, constraints)
    assert_allclose(local.hessian, hessian, atol=1e-8)


def test_a_forecast_is_newtons_step_under_the_new_cuts():
    pool, constraints, point = random_dual(3)
    full, forecast = compiled(expand), compiled(forecast_saddle)
    anchor = Anchor(full(pool, point, constraints), np.zeros(len(point)))
    for cuts in np.array([[28, 31], [33, 27], [25, 36], [32, 33]]):
        _, value, gradient, hessian = full(pool, point, constraints._replace(cuts=cuts))
        step = -np.linalg.solve(hessian, gradient)
        found = forecast(pool, anchor, constraints, np.arange(2), cuts)
        assert_allclose(found[0], point + step, atol=1e-8)
        assert_allclose(found[1], value + gradient @ step / 2)
    assert forecast(pool, anchor, constraints, np.arange(2), np.array([28, 50]))[2] == np.inf


def test_an_indefinite_system_is_solved_with_pivoting():
    matrix, right = np.array([[0.0, 2, 1], [2, 0, 3], [1, 3, -1]]), np.arange(6.0).reshape(3, 2)
    assert_allclose(matrix @ jax.jit(solve)(matrix, right), right, atol=1e-14)


def test_a_multiplier_step_is_newtons_on_the_proximal_problem():
    c, anchor = 2.0, np.array([0.1, 0.0, -0.1])
    found = jax.jit(multiplier_step)(POOL, MEDIAN, POINT, c, anchor)
    gradient, hessian = drm_derivatives(POINT)
    inverse = np.linalg.inv(hessian[2:, 2:] + c * np.eye(3))
    step = -inverse @ (gradient[2:] + c * (POINT[2:] - anchor))
    assert_allclose(found.point, POINT + np.r_[0, 0, step], atol=1e-7)
    schur = hessian[:2, :2] - hessian[:2, 2:] @ inverse @ hessian[2:, :2]
    assert_allclose(found.hessian, schur, atol=1e-6)


@pytest.mark.parametrize(
    ("from_rows", "dependent"),
    [(False, 1), (False, 2), (True, 2), (True, 1)],
)
def test_a_covariance_root_is_choleskys_without_the_dependent_row(from_rows, dependent):
    kept = np.random.default_rng(1).normal(size=(2, 10))
    rows, factor = np.insert(kept, dependent, 2 * kept[0], 0), np.linalg.cholesky(kept @ kept.T)
    expected = np.insert(np.insert(factor, dependent, 2 * factor[0], 0), dependent, 0, 1)
    root = jax.jit(root_from_rows)(rows) if from_rows else jax.jit(covariance_root)(rows @ rows.T)
    assert_allclose(root, expected, atol=1e-12)


@pytest.mark.parametrize("capacity", [9, None])
def test_each_sample_is_redrawn_within_itself(capacity):
    counts = jax.jit(draw_multinomial, static_argnums=3)(
        jax.random.key(0), SAMPLES, SAMPLES.sum(1), capacity
    )
    assert_array_equal(np.sum(counts, axis=1), SAMPLES.sum(1))
    assert not np.asarray(counts)[SAMPLES == 0].any()


def test_a_clustered_quantile_counts_its_clusters():
    x = np.random.default_rng(2).normal(size=60)
    likelihood = el.quantile(x, 0.5, cluster=np.arange(60) // 5).likelihood
    assert (likelihood.nobs, likelihood.independent_units) == (60, 12)
