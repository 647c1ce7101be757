"""The pieces of the searches, each alone on a problem whose answer is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eljax.base.tracing.passes.deferred import only_where
from eljax.solvers.profile.derivatives import Optimum
from eljax.solvers.profile.kinks import Point, bfgs
from eljax.solvers.profile.newton import run_newton
from eljax.solvers.profile.trust_region import rising_root
from eljax.solvers.search.multistart import Trial, multistart
from eljax.solvers.search.pieces import Pieces
from eljax.solvers.search.regions.curves import Curves
from eljax.solvers.search.regions.marching import Height, march
from eljax.solvers.search.regions.plane import Plane
from eljax.solvers.search.screen import Chart, is_affine
from eljax.solvers.search.starts import Starts, by_catchment


@pytest.mark.parametrize(
    ("gap", "slope", "expected"), [(3, 2, 1), (3, -2, 3), (-0.75, 2, -0.5), (-5, 2, -1), (0, -2, 2)]
)
def test_the_rising_root_of_a_parabola(gap, slope, expected):
    assert_allclose(rising_root(1.0 * gap, 1.0 * slope, 2.0), expected)


@pytest.mark.parametrize(("limit", "steps", "converged"), [(50, 5, True), (2, 2, False)])
def test_jaxopt_stops_at_the_decrement_or_the_limit(limit, steps, converged):
    def step(x, _):
        x = (x + 2 / x) / 2
        return x, (), (x * x - 2) ** 2

    x, state = run_newton(step, (jnp.array(4.0), (), jnp.array(jnp.inf)), 1e-16, limit)
    assert (state.iter_num, state.error <= 1e-16) == (steps, converged)
    assert np.isclose(x, np.sqrt(2)) == converged


def test_bfgs_follows_a_ridge():
    def evaluate(u, _):
        value, gradient = jax.value_and_grad(lambda u: abs(u[0] - u[1]) * 5 + ((u - c) ** 2).sum())(
            u
        )
        return Point(u, value, gradient, ())

    c, zero = jnp.array([1.0, 3.0, -1.0]), jnp.zeros(3)
    best, _, settled = bfgs(evaluate, Point(zero + jnp.arange(3.0), jnp.inf, zero, ()), 500)
    assert settled
    assert_allclose(best.u, [2, 2, -1], atol=1e-5)


def test_only_the_members_in_need_are_served():
    served = []

    def double(x):
        jax.debug.callback(lambda x: served.append(float(x)), x)
        return 2 * x

    x = jnp.arange(6.0).reshape(2, 3)
    found = jax.vmap(jax.vmap(lambda x: only_where(x % 2 == 1, double, x, -x)))(x)
    assert_array_equal(found, [[0, 2, -2], [6, -4, 10]])
    assert sorted(served) == [1, 3, 5]


def test_pieces_merge_where_they_touch_and_say_when_they_overflow():
    def piece(low, high):
        ends = jnp.array([low, high], float)
        return Pieces(Optimum(ends, ends, ends, ends), jnp.ones(2, bool), jnp.zeros(2, bool))

    table, include = Pieces.of(piece(0, 1)), jax.jit(lambda table, new: table.including(new, 1e-9))
    for ends in [(4, 5), (-np.inf, -2), (2, 3), (0.5, 2.5), (7, 8)]:
        table, fitted = include(table, piece(*ends))
        assert fitted
    assert_array_equal(table.ends.theta, [[-np.inf, -2], [0, 3], [4, 5], [7, 8]])
    assert not include(table, piece(9, 10))[1]


@pytest.mark.parametrize(("wells", "trials"), [(1, 7), (2, 16)])
def test_more_basins_earn_more_starts(wells, trials):
    def attempt(theta, *_):
        well = theta % wells
        return Trial(well, 1.0 + well[0], jnp.ones(1), jnp.int32(1), jnp.bool_(False), ())

    starts = Starts.of(jnp.arange(1.0, 33.0)[:, None])
    tally = multistart(attempt, lambda _: starts, jnp.zeros(1), (), [np.ones(3)])
    assert (tally.trials, tally.best.value) == (trials, 1.0)
    assert_array_equal(np.sort(tally.minima.values)[: wells + 1], [*range(1, wells + 1), np.inf])


def test_each_dip_of_the_screen_comes_before_the_deepest_ones_slopes():
    x = np.linspace(-2, 2, 41)[:, None]
    chart = Chart(np.zeros(1), np.ones((1, 1)), np.zeros(1), np.ones(1))
    values = np.minimum((x + 1) ** 2, 0.5 + 5 * (x - 1.2) ** 2)[:, 0]
    assert_allclose(x[by_catchment(x, values, chart)[:2], 0], [-1, 1.2])


@pytest.mark.parametrize(("bend", "affine"), [(0.0, True), (1e-4, False)])
def test_affine_equations_are_told_from_others(bend, affine):
    rows = np.random.default_rng(0).normal(size=(2, 9))

    def moments(theta):
        return rows * (rows[0] - theta[0] + bend * theta[0] * theta[1]), np.ones(9)

    assert is_affine(moments, jnp.zeros(2), jnp.eye(2)) == affine


SHAPES = {
    "needle": (lambda p: ((p[0] + p[1]) / 40) ** 2 + ((p[0] - p[1]) * 30) ** 2, np.pi * 2 / 3),
    "square": (lambda p: jnp.abs(p).max() ** 2, 4.0),
    # Two unit circles whose centres are 1.8 apart: a waist with two notches.
    "peanut": (
        lambda p: jnp.minimum(p @ p, (p[0] - 1.8) ** 2 + p[1] ** 2),
        2 * np.pi - 2 * np.arccos(0.9) + 1.8 * np.sqrt(0.19),
    ),
    "strip": (lambda p: p[1] ** 2, np.inf),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_marching_round_a_set(shape):
    value, area = SHAPES[shape]

    def evaluate(point, memory, _):
        return Height(
            value(point) - 1, jax.grad(value)(point), jax.hessian(value)(point), ()
        ), memory

    def never(_):
        return False

    start = Curves.empty(()), (), jnp.zeros(2), jnp.array(1.0), np.False_
    curves, _, outcome = jax.jit(lambda: march(evaluate, never, never, *start, False))()
    assert (outcome.closed, outcome.escaped) == (area < np.inf, area == np.inf)
    if area < np.inf:
        assert_allclose(
            Plane(np.ones(2), np.eye(2), np.zeros(2, bool)).area(curves), area, rtol=2e-3
        )
        assert curves.encloses(jnp.zeros(2)) and not curves.encloses(jnp.array([0.9, 1.1]))
