"""A part of a join answers as it does alone, whatever it is joined to."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import eljax as el

X = np.random.default_rng(0).normal(size=(2, 40))
CLUSTERS = np.arange(40) // 5


def test_a_join_keeps_each_part_s_calibration():
    x = np.random.default_rng(0).normal(size=(2, 40))
    model = el.drm([x[0], x[1] + 1], "linear")
    both = el.join({"model": model, "median": el.quantile(x[0], 0.5)})
    assert_allclose(both.se[0], model.se[0])
    assert_allclose(both.test({0: -0.2}).pvalue, model.test({0: -0.2}).pvalue, rtol=1e-6)


def test_a_join_of_joins():
    model, median, mean = el.drm([X[0], X[1] + 1], "linear"), el.quantile(X[0], 0.5), el.mean(X[1])
    fit = el.join({"inner": el.join({"model": model, "median": median}), "mean": mean})
    assert_allclose(fit.se, [*model.se, *median.se, *mean.se])
    assert_allclose(fit.test({0: -0.2}).pvalue, model.test({0: -0.2}).pvalue, rtol=1e-6)
    expected = median.test([0.2]).statistic + mean.test([0.1]).statistic
    test = fit.test({3: 0.1, 2: 0.2})
    assert_allclose(test.statistic, expected)
    assert test.chi2_weights is None
    assert_allclose(fit.probabilities["inner"]["model"], model.probabilities)
    assert_allclose(fit.probabilities["mean"], mean.probabilities)


@pytest.mark.parametrize("position", [0, 1])
def test_the_f_calibration_counts_the_clusters_of_the_part_asked_about(position):
    parts = el.mean(X[0], cluster=CLUSTERS), el.quantile(X[1], 0.5, cluster=CLUSTERS // 2)
    joined = el.join(parts).test({position: 0.1}, calibration="f")
    assert_allclose(joined.pvalue, parts[position].test([0.1], calibration="f").pvalue)


def test_parts_of_one_kind_keep_their_own_units():
    clustered = el.mean(X[0], cluster=CLUSTERS)
    joined = el.join([clustered, el.mean(X[1])]).test({0: 0.1}, calibration="f")
    assert_allclose(joined.pvalue, clustered.test([0.1], calibration="f").pvalue)


def test_each_part_keeps_its_own_settings_and_causes():
    hasty, median = el.mean(X[0], max_steps=1), el.quantile(X[0], [0.3, 0.5])
    fit = el.join({"hasty": hasty, "patient": el.mean(X[1]), "median": median})
    assert_allclose(fit.test({1: 0.6}).statistic, el.mean(X[1]).test([0.6]).statistic)
    with pytest.raises(el.ConvergenceError):
        fit.test({0: 0.6})
    with pytest.raises(ValueError, match="monotone"):
        fit.confint(lambda p: (p["median"][1] - median.estimate[1]) ** 2)


def test_overidentification_adds():
    z = np.column_stack([np.ones(40), X[0], X[0] ** 2])
    spare = el.iv(X[1], z[:, :1], z)
    fit = el.join({"spare": spare, "median": el.quantile(X[0], 0.5)})
    joined, alone = fit.overidentification(), spare.overidentification()
    assert (joined.statistic, joined.df) == (alone.statistic, alone.df)
    assert_allclose(fit.test({0: 0.1}).statistic, spare.test([0.1]).statistic)


def counting(calls):
    """Gradient descent, which says when it is traced."""
    descent = optax.sgd(0.4)

    def update(gradient, state, params=None):
        calls.append(1)
        return descent.update(gradient, state, params)

    return optax.GradientTransformation(descent.init, update)


@pytest.mark.slow
@pytest.mark.parametrize("build", ["means", "one part"])
def test_the_optimizer_is_used(build):
    calls = []
    if build == "means":
        fit = el.means({"a": X[0], "b": X[1]}, optimizer=counting(calls))
    else:
        fit = el.join({"a": el.mean(X[0]), "b": el.mean(X[1], optimizer=counting(calls))})
    plain = el.means({"a": X[0], "b": X[1]})
    assert_allclose(fit.test("a = b").statistic, plain.test("a = b").statistic, rtol=1e-6)
    assert_allclose(fit.confint("a - b").high, plain.confint("a - b").high, rtol=1e-6)
    assert calls


@pytest.mark.slow
def test_a_mixed_join_under_a_trace_and_its_bootstrap():
    def analysis(x):
        model = el.drm([x[0], x[1] + 1], "linear")
        fit = el.join([el.join([el.quantile(x[0], 0.5), model]), el.mean(x[1])])
        return fit.se, fit.test({1: -0.2}).pvalue, fit.test({3: 0.4}, calibration=bootstrap).pvalue

    bootstrap = el.Bootstrap(999, seed=0)
    traced, eager = jax.jit(analysis)(X), analysis(X)
    assert_allclose(np.hstack(traced[:2]), np.hstack(eager[:2]))
    assert_allclose([traced[2], eager[2]], el.mean(X[1]).test([0.4]).pvalue, atol=0.05)


def test_joined_density_ratio_quantiles_keep_their_methods():
    parts = [el.drm([x, x[::-1] ** 3], "linear").quantiles([(0, 0.5)]) for x in X]
    alone = sum(part.test([0.1], method="nonparametric").statistic for part in parts)
    assert_allclose(el.join(parts).test([0.1, 0.1], method="nonparametric").statistic, alone)
