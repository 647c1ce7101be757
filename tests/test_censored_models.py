"""The censored models as users meet them: input, curves, bands, two arms, and size."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import random
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import eljax as el

TIME = np.array([1.0, 4, 4, 4, 5, 6, 7, 7, 10, 12])
EVENT = np.array([0, 1, 0, 1, 1, 0, 0, 1, 1, 0], dtype=bool)


@pytest.mark.parametrize(
    ("time", "event", "words"),
    [
        (TIME, EVENT + 1, "R's coding"),
        (TIME, EVENT * np.arange(10) % 3, "Competing risks"),
        (EVENT, TIME / 3, "order of the arguments"),
        (TIME, pd.Categorical(np.where(EVENT, "died", "alive")), "labels such as"),
        (np.where(EVENT, TIME, np.inf), EVENT, "`time` must be finite"),
        (pd.to_timedelta(TIME, unit="D"), EVENT, "durations"),
    ],
)
def test_bad_lifetimes_are_refused(time, event, words):
    with pytest.raises((ValueError, TypeError), match=words):
        el.censored.survival(time, event, 5)


@pytest.mark.parametrize(
    ("model", "argument", "words"),
    [
        (el.censored.survival, [5, 12.5], "ends with a censoring at 12"),
        (el.censored.survival, [5, 5], "twice"),
        (el.censored.restricted_mean, [4, 9], "an event before"),
        (el.censored.restricted_mean, np.nan, "`horizon` must be finite"),
        (el.censored.restricted_mean, [], "a time or a list"),
        (el.censored.quantile, [0.5, 0.9], "at most 0.7569"),
        (el.censored.quantile, 50, "between 0 and 1"),
        (el.censored.mean, 3.0, "must be a function"),
    ],
)
def test_bad_quantities_are_refused(model, argument, words):
    with pytest.raises(ValueError if model is not el.censored.mean else TypeError, match=words):
        model(TIME, EVENT, argument)


def test_g_is_evaluated_only_where_there_is_mass():
    time = np.where(TIME == 1, 0.0, TIME)
    fit = el.censored.mean(time, EVENT, jnp.log, tail="last")
    assert "Efron" in repr(fit)
    assert_allclose(fit.estimate, np.log([4, 5, 7, 10, 12]) @ [96, 56, 70, 105, 105] / 432)
    with pytest.raises(ValueError, match="`g` is not finite"):
        el.censored.mean(time, np.ones(10), jnp.log)


def test_the_curve_has_greenwoods_errors():
    labels = np.arange(len(TIME)) + 100
    curve = el.censored.kaplan_meier(pd.Series(TIME, labels), pd.Series(EVENT, labels)[::-1])
    table = curve.to_frame().query("events > 0")
    r, d = np.array([9, 6, 4, 2]), np.array([2, 1, 1, 1])
    assert_array_equal(table[["time", "at_risk", "events"]].T, [[4, 5, 7, 10], r, d])
    assert_allclose(table["survival"], np.cumprod(1 - d / r))
    assert_allclose(table["se"], table["survival"] * np.sqrt(np.cumsum(d / r / (r - d))))
    fit = el.censored.survival(TIME, EVENT, [4.5, 12])
    assert_allclose([curve([4.5, 12]), table["se"].iloc[[0, -1]]], [fit.estimate, fit.se])
    with pytest.raises(ValueError, match="not estimable"):
        curve(12.5)
    steps = curve.plot(Figure().subplots()).lines[0]
    assert_allclose(steps.get_ydata(), curve(steps.get_xdata()))


def test_a_band_with_flat_stretches_and_binomial_ends():
    fit = el.censored.survival(TIME, EVENT | (TIME == 12), [2, 4, 5, 6, 10, 12, 20])
    pointwise, band = fit.confint(), fit.confint(simultaneous=True)
    assert_array_equal([band.high[0], *band.low[5:]], [1, 0, 0])
    assert_allclose(band.low[0], np.exp(-band.critical_value[0] / 18))
    assert_allclose(band.high[5], band.high[6])
    assert (band.low[2], band.high[2]) == (band.low[3], band.high[3])
    assert (band.low[1:5] < pointwise.low[1:5]).all()
    # Every end has one statistic, between a single interval's and Bonferroni's for three.
    ends = [fit.test({j: end[j]}).statistic for j in range(1, 5) for end in (band.low, band.high)]
    assert_allclose(ends, ends[0], rtol=1e-6)
    assert 3.85 < ends[0] < 5.73


def test_two_arms_add_their_statistics():
    first = el.censored.restricted_mean(TIME, EVENT, 9)
    second = el.censored.restricted_mean(0.8 * TIME[::-1], EVENT, 9)
    test = el.join({"a": first, "b": second}).test("a - b = 0.5")
    best = test.params["b"][0]
    totals = [
        first.test([x + 0.5]).statistic + second.test([x]).statistic
        for x in best + np.array([0, -1e-3, 1e-3])
    ]
    assert_allclose(test.statistic, totals[0], rtol=1e-8)
    assert totals[0] < min(totals[1:])


def test_the_ratio_of_medians_spans_the_accepted_pairs():
    rng, fits, points, statistics = np.random.RandomState(0), {}, [], []
    for label in "ab":
        life, censor = np.ceil(rng.exponential([10, 30], (50, 2))).T
        fits[label] = el.censored.quantile(np.minimum(life, censor), life <= censor, 0.5)
        points.append(np.unique(life[life <= censor]))
        statistics.append([fits[label].test([x]).statistic for x in points[-1]])
    ratios = np.divide.outer(*points)[np.add.outer(*statistics) <= 3.841459]
    interval = el.join(fits).confint(lambda p: p["a"] / p["b"])
    assert_allclose([interval.low[0], interval.high[0]], [ratios.min(), ratios.max()])


def test_a_median_beyond_the_follow_up_still_meets_the_hypothesis():
    short = el.censored.quantile(np.minimum(TIME, 7), EVENT & (TIME <= 7), 0.5)
    test = el.join({"a": short, "b": el.censored.quantile(TIME, EVENT, 0.5)}).test("a - b = 50")
    assert_allclose(test.statistic, short.test([57.0]).statistic)
    assert_allclose(test.params["a"] - test.params["b"], 50)


@pytest.mark.slow
def test_each_method_has_its_nominal_size():
    def sampler(key):
        life, censor = random.exponential(key, (2, 150))
        censor = 0.1 + censor / 0.6
        return jnp.minimum(life, censor), life <= censor

    def analysis(data):
        fit, truth = el.censored.restricted_mean(*data, 1.5), [1 - np.exp(-1.5)]
        return [
            fit.test(truth, method=method, calibration=calibration).pvalue
            for method in ("profile", "synthetic", "weighted")
            for calibration in (None, el.Bootstrap(49, seed=1))
        ] + [fit.test(truth, method="synthetic", calibration="chi2").pvalue]

    *sizes, uncorrected = (np.array(el.simulate(analysis, sampler, 600, seed=0)) <= 0.1).mean(1)
    assert_allclose(sizes, 0.1, atol=0.04)
    assert uncorrected < 0.02
