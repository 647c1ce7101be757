"""The censored solvers, against an EM algorithm that shares nothing with them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar

import eljax as el
from eljax.solvers import recurrences
from eljax.solvers.survival.product_limit import sort_rows


def lifetimes(seed, n=60, rate=0.6):
    """Tied times, of which the largest is an event."""
    life, censor = np.random.RandomState(seed).exponential([1, 1 / rate], (n, 2)).T
    life, censor = np.ceil(20 * life) / 20, np.ceil(20 * censor) / 20
    time = np.minimum(life, censor)
    return time, (life <= censor) | (time == time.max())


def two_means(t, unit=1.0, origin=0.0):
    return jnp.array([(t - origin) / unit, jnp.where(t - origin > 0.52 * unit, 1.0, 0.0)])


def fit_two(time, event, unit=1.0, origin=0.0, **options):
    return el.censored.mean(time, event, two_means, args=(unit, origin), **options)


def by_em(time, event, value):
    """The statistic and the masses. Each round shares the censored rows out among later events."""
    atoms, later = time[event], time[event] > time[~event, None]

    def maximise(g):
        masses, multiplier = np.full(len(atoms), 1 / len(atoms)), np.zeros(g.shape[1])
        for _ in range(3000):
            counts = 1 + masses * (later.T @ (1 / (later @ masses)))
            for _ in range(3 if g.any() else 0):
                rows = g / (1 + g @ multiplier)[:, None]
                step = np.linalg.solve(rows.T * counts @ rows, counts @ rows)
                multiplier += step / (1 + np.sqrt(abs(step @ (counts @ rows))))
            masses = counts / (1 + g @ multiplier) / len(time)
        return np.log(masses).sum() + np.log(later @ masses).sum(), masses

    g = np.column_stack([atoms, atoms > 0.52]) - value
    constrained, masses = maximise(g)
    return 2 * (maximise(0 * g)[0] - constrained), masses


@pytest.mark.parametrize("rate", [0.6, 3.0])
@pytest.mark.parametrize("value", [(0.6, 0.55), (0.25, 0.1), (0.7, 0.95)])
def test_agrees_with_em(rate, value):
    time, event = lifetimes(0, rate=rate)
    assert_allclose(fit_two(time, event).test(value).statistic, by_em(time, event, value)[0], 1e-7)


def test_infinite_exactly_outside_the_hull():
    time, event = lifetimes(0)
    fit = fit_two(time, event)
    for value in [(0.3, 0.0), (1.0, 1.0), (0.2, 0.9), (time.max(), 1.0), (1e9, 0.5)]:
        test = fit.test(value)
        assert (test.status, test.statistic) == (el.Status.OUTSIDE_HULL, np.inf)
    # Near a face, each row known to be beyond 0.52 costs 2 log 10 for each digit.
    near, nearer = (fit.test([0.3, share]).statistic for share in (1e-9, 1e-11))
    beyond = np.sum(np.where(event, time, time + 1e-9) > time[event & (time < 0.52)].max())
    assert_allclose(nearer - near, 2 * beyond * np.log(100), rtol=1e-5)


def test_a_solver_that_is_cut_short_raises():
    with pytest.raises(el.ConvergenceError):
        fit_two(*lifetimes(0), max_steps=2).test([0.25, 0.1])


def test_order_units_origin_and_weights_change_nothing():
    time, event = lifetimes(1)
    fit, value = fit_two(time, event), [0.8, 0.5]
    expected, order = fit.test(value).statistic, np.random.RandomState(0).permutation(len(time))
    shuffled = fit_two(time[order], event[order])
    assert_allclose(shuffled.probabilities, fit.probabilities[order], atol=1e-15)
    assert_array_equal(fit.probabilities > 0, event)
    for unit, origin in [(1e-12, 0.0), (1e12, 0.0), (1.0, -2.0)]:
        moved = fit_two(origin + unit * time[order], event[order], unit, origin)
        assert_allclose(moved.test(value).statistic, expected, rtol=1e-9)

    rows, counts = np.unique(np.column_stack([time, event]), axis=0, return_counts=True)
    # Neither a later row without weight nor a missing one may count as the largest.
    rows = np.vstack([rows, [[99.0, 0.0], [np.nan, 1.0], [99.0, np.nan]]])
    tallied = fit_two(*rows.T, freq_weights=np.r_[counts, 0, 1, 1], nan_policy="omit")
    assert_allclose(tallied.test(value).statistic, expected, rtol=1e-9)
    assert_allclose(tallied.cov, fit.cov, rtol=1e-9)
    assert tallied.nobs == len(time)


def test_derivatives_in_the_value_the_data_and_g():
    time, event = lifetimes(2, n=30)

    def statistic(x):
        fit = el.censored.mean(time * x[0], event, lambda t: jnp.array([t, jnp.exp(-x[1] * t)]))
        return fit.test(x[2:]).statistic

    @jax.jit
    def expansion(x, direction):
        return jax.jvp(jax.value_and_grad(statistic), (x,), (direction,))

    point, step = np.array([1.0, 1.0, 0.9, 0.5]), 1e-6
    for direction in np.eye(4):
        (_, gradient), (slope, bend) = expansion(point, direction)
        up, down = (expansion(point + s * direction, direction)[0] for s in (step, -step))
        assert_allclose([slope, gradient @ direction], (up[0] - down[0]) / (2 * step), rtol=1e-6)
        assert_allclose(bend, (up[1] - down[1]) / (2 * step), rtol=1e-5)


@pytest.mark.slow
def test_more_equations_than_parameters():
    def exponential(p, t):
        return two_means(t) - jnp.array([p, jnp.exp(-0.52 / p)])

    data = lifetimes(3)
    fit, means = el.censored.fit(exponential, *data, 3.0), fit_two(*data)
    best = minimize_scalar(
        lambda p: means.test([p, np.exp(-0.52 / p)]).statistic, (0.8, 1.0), tol=1e-9
    )
    assert_allclose([fit.estimate[0], fit.overidentification().statistic], [best.x, best.fun], 1e-6)


def test_quantiles_agree_with_survival_between_events():
    time, event = lifetimes(4)
    quantiles = el.censored.quantile(time, event, [0.6, 0.25])
    for value in [(0.93, 0.27), (2.01, 0.07), (0.33, 0.12)]:
        expected = el.censored.survival(time, event, value).test([0.4, 0.75]).statistic
        assert 0 < expected < np.inf
        assert_allclose(quantiles.test(value).statistic, expected, rtol=1e-9)
    assert quantiles.test(quantiles.estimate).statistic == 0
    assert quantiles.test([0.27, 0.93]).statistic == np.inf


def test_the_traced_sort_is_exact():
    time = np.array([1.0, -3.5, 0.0, 1.0, np.nextafter(1, 2), -1e-100, 1e100, -3.5, -0.0])
    event = np.array([0, 0, 0, 1, 1, 1, 0, 1, 1], dtype=bool)
    order = np.lexsort((~event, time))
    assert_array_equal(jax.jit(sort_rows)(time, event), (time[order], event[order]))


def test_the_recurrences_for_accelerators_agree_with_the_loops():
    rng = np.random.RandomState(0)
    terms, decay = rng.normal(size=(2, 7)), rng.uniform(size=7)
    shunts, resistances = 10.0 ** rng.uniform(-15, 15, (2, 7))

    def results(accumulate, fraction):
        sums = [accumulate(terms, d, reverse) for d in (None, decay) for reverse in (False, True)]
        return jnp.vstack([*sums, fraction(shunts, resistances)])

    r = recurrences
    loops = jax.jit(lambda: results(r._accumulate_in_turn, r._fraction_in_turn))()
    trees = jax.jit(lambda: results(r._accumulate_by_halves, r._fraction_by_halves))()
    assert_allclose(trees, loops, rtol=1e-12)
