"""What must hold of any data. The shapes are fixed, so that each program compiles once.

The constraint parser is fuzzed in test_hypotheses.py.
"""

import functools

import jax
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import eljax as el
from validation import slow

N = 40
seeded = settings(max_examples=25, derandomize=True, database=None, deadline=None)
seeds = st.integers(0, 2**32 - 1)
# A hypothesis lies this many standard errors from the estimate.
distances = st.floats(-4, 4)


# Each model takes a matrix from `draw`, whose first column has the first parameter's units.
def regression(rows, **options):
    return el.lm(rows[:, 0], rows[:, 1:3], **options)


def lifetimes(rows, **options):
    last = rows[:, 0] == rows[:, 0].max()
    return el.censored.mean(rows[:, 0], (rows[:, 3] > 0) | last, **options)


def median(rows, **options):
    return el.quantile(rows[:, 0], 0.5, **options)


MODELS = pytest.mark.parametrize("model", [regression, lifetimes, median])


def draw(seed):
    """A skewed response with ties, a constant, a predictor and an event."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=N)
    y = (x + rng.lognormal(size=N)).round(1)
    return np.c_[y, np.ones(N), x, rng.random(N) < 0.7]


def hypothesis(fit, distance):
    return fit.estimate[0] + distance * fit.se[0]


def statistic(fit, value):
    return fit.test({0: value}).statistic


@MODELS
@seeded
@given(seeds, distances, st.permutations(range(N)), st.integers(-9, 9), st.floats(-1e4, 1e4))
def test_order_units_and_origin_do_not_matter(model, seed, distance, order, exponent, shift):
    rows = draw(seed)
    fit, moved = model(rows), rows[order]
    value = hypothesis(fit, distance)
    assume(np.abs(rows[:, 0] - value).min() > 1e-9 or value in rows[:, 0])

    def convert(y):
        return (y + shift) * 10.0**exponent

    moved[:, 0], moved[:, 2] = convert(moved[:, 0]), moved[:, 2] / 10.0**exponent
    other = model(moved)
    assert_allclose(other.se[0], fit.se[0] * 10.0**exponent, rtol=1e-7)
    assert_allclose(statistic(other, convert(value)), statistic(fit, value), rtol=1e-6, atol=1e-8)


@MODELS
@seeded
@given(seeds, distances)
def test_a_weight_of_two_is_a_repeated_row(model, seed, distance):
    rows, counts = draw(seed), np.random.default_rng(seed).integers(0, 4, N)
    counts[rows[:, 0].argmax()] += 1  # so that both samples end in an event
    repeated, weighted = model(rows.repeat(counts, axis=0)), model(rows, freq_weights=counts)
    value = hypothesis(repeated, distance)
    assert_allclose(weighted.cov, repeated.cov, rtol=1e-7, atol=1e-12)
    assert_allclose(statistic(weighted, value), statistic(repeated, value), rtol=1e-6, atol=1e-8)


@functools.cache
def batched(model):
    return jax.jit(jax.vmap(lambda rows, value: model(rows).test({0: value})))


@pytest.mark.parametrize("model", [lifetimes, median])  # lm's is in test_ready_made.py
@seeded
@given(st.lists(st.tuples(seeds, distances), min_size=2, max_size=2))
def test_batched_equals_eager(model, cases):
    # A third replicate has bad data, and must leave the others alone.
    samples = np.stack([*(draw(seed) for seed, _ in cases), np.full((N, 4), np.nan)])
    fits = [model(rows) for rows in samples[:2]]
    values = [hypothesis(fit, distance) for fit, (_, distance) in zip(fits, cases, strict=True)]
    eager = [fit.test({0: value}) for fit, value in zip(fits, values, strict=True)]
    tests = batched(model)(samples, np.append(values, 0.0))
    assert tests.status.tolist() == [*(test.status for test in eager), el.Status.INVALID_INPUT]
    assert_allclose(tests.pvalue, [*(test.pvalue for test in eager), np.nan], rtol=1e-6)


@pytest.mark.parametrize("model", [pytest.param(regression, marks=pytest.mark.slow), median])
@seeded
@given(seeds, st.floats(0.5, 0.999))
def test_an_interval_ends_at_the_critical_value(model, seed, level):
    fit = model(draw(seed))
    interval = fit.confint(0, level)
    critical = interval.critical_value[0]
    for end, outwards in (interval.low[0], -1e-6), (interval.high[0], 1e-6):
        assert statistic(fit, end) <= critical * (1 + 1e-7)
        assert statistic(fit, end + outwards) > critical


@settings(seeded, max_examples=150)
@given(arrays(int, (7, 3), elements=st.integers(-2, 2), fill=st.nothing()), seeds)
def test_the_hull_verdict_is_a_linear_programmes(points, seed):
    """On a small lattice, zero is often on a face, and the points often lie in a plane."""
    G = points * 2.0 ** np.random.default_rng(seed).integers(-20, 20, 3)
    dual = el.solve_dual(G)
    assert dual.status == (el.Status.CONVERGED if slow.in_hull(G) else el.Status.OUTSIDE_HULL)
    if dual.status == el.Status.CONVERGED:
        assert_allclose(dual.probabilities @ np.c_[points, np.ones(7)], [0, 0, 0, 1], atol=1e-7)


gradient = jax.jit(jax.grad(lambda rows, value: statistic(regression(rows), value), (0, 1)))


@seeded
@given(seeds, st.floats(-2, 2))
def test_derivatives_agree_with_differences(seed, distance):
    rows, step = draw(seed), 1e-6
    value = hypothesis(regression(rows), distance)
    along = np.random.default_rng(seed + 1).normal(size=rows.shape)
    in_rows, in_value = jax.device_get(gradient(rows, value))
    up, down = (statistic(regression(rows + h * along), value + h) for h in (step, -step))
    assert_allclose((in_rows * along).sum() + in_value, (up - down) / (2 * step), 1e-4, 1e-5)


def ratio(rows, **options):
    return el.drm([rows[:20, 0], rows[20:, 0] + 1], "linear", **options)


def counts(rows, **options):
    return el.glm(np.abs(rows[:, 0]), rows[:, 1:3], "poisson", **options)


@pytest.mark.parametrize("model", [ratio, counts])
def test_one_step_does_not_fit(model):
    with pytest.raises(el.ConvergenceError, match="max_steps"):
        model(draw(0), max_steps=1)


def test_one_step_fails_a_bootstrap():
    """Eager tests, intervals and summaries are in test_inference.py."""
    fit = el.mean(draw(0)[:, [0, 2]], max_steps=1)
    with pytest.raises(el.ConvergenceError, match="max_steps"):
        fit.test(fit.estimate + fit.se, calibration=el.Bootstrap(9, seed=0))
    # At the estimate there is nothing to solve, but in every resample there is.
    test = fit.test(fit.estimate, calibration=el.Bootstrap(9, seed=0))
    assert test.n_failed == 9 and np.isinf(test.null_statistics).all()


@pytest.mark.slow
def test_one_step_fails_every_traced_result():
    def analysis(x):
        fit = el.mean(x, max_steps=1)
        return fit.test([0.3, 0.3]), fit.confint(0), fit.region()

    with pytest.raises(el.ConvergenceError, match="2 with NOT_CONVERGED") as caught:
        el.simulate(analysis, lambda key: jax.random.uniform(key, (N, 2)) ** 2, 2, seed=0, batch=1)
    test, interval, region = results = caught.value.results
    assert all((result.status == el.Status.NOT_CONVERGED).all() for result in results)
    numbers = test.statistic, test.pvalue, test.params, test.critical_value(), interval.low
    for values in *numbers, interval.high, region.area, region.boundary:
        assert np.isnan(values).all()
