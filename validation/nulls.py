"""For each model, a population and a hypothesis that is true of it.

The populations are skewed and heteroscedastic, and most hypotheses leave a nuisance parameter,
so that a wrong covariance or a wrong number of degrees of freedom changes the size.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.random import exponential, normal, split, uniform
from scipy.special import ndtri

import eljax as el
from eljax.studies import censoring
from validation import functionals

BASIC = ("profile", "wald")
PLUGIN = (*BASIC, "plugin")
CENSORED = (*BASIC, "synthetic", "weighted")


class Null(NamedTuple):
    """`fit(key, n)` draws a sample and fits it. `hypothesis` may name a test of the fit's own."""

    fit: Callable[[jax.Array, int], el.Fit]
    hypothesis: Any
    methods: tuple[Any, ...] = BASIC
    bartlett: bool = False


def _skewed(key, shape):
    """Gamma(2), shifted and scaled to mean 0 and variance 1."""
    return (exponential(key, (2, *shape)).sum(0) - 2) / np.sqrt(2)


def _pair(key, n):
    """Means 0, variances 1 and correlation 0.6."""
    x, noise = _skewed(key, (2, n))
    return x, 0.6 * x + 0.8 * noise


def _design(key, n):
    first, second = uniform(key, (2, n), minval=-0.5, maxval=1.5)
    return jnp.stack([jnp.ones(n), first, (first + second) / 2], axis=1)


BETA = np.array([0.2, 0.5, -0.4])
SLOPES = {1: BETA[1], 2: BETA[2]}


def mean(key, n, **options):
    return el.mean(jnp.stack(_pair(key, n), axis=1), **options)


def weighted_mean(key, n):
    """Dice, tallied."""
    tallies = jnp.bincount(jax.random.randint(key, (n,), 0, 6), length=6)
    return el.mean(np.arange(1.0, 7.0), freq_weights=tallies)


def means(key, n):
    first, second, third = _skewed(key, (3, n))
    return el.means({"a": first, "b": 2 * second[: n // 2], "c": 3 * third})


def two_variances(key, n):
    first, second = uniform(key, (2, n))
    return el.join({"a": el.variance(first**2), "b": el.variance(1 - second**2)})


def lm(key, n):
    keys = split(key)
    X = _design(keys[0], n)
    return el.lm(X @ BETA + (1 + X[:, 1]) * _skewed(keys[1], (n,)), X)


def clustered_lm(key, n):
    """Pairs of rows share most of their predictors and errors."""
    keys, pair = split(key, 3), np.arange(n) // 2
    X = _design(keys[0], n // 2)[pair]
    error = normal(keys[1], (n // 2,))[pair] + 0.5 * _skewed(keys[2], (n,))
    return el.lm(X @ BETA + error, X, cluster=pair)


def logistic(key, n):
    keys = split(key)
    X = _design(keys[0], n)
    return el.glm(jax.random.logistic(keys[1], (n,)) < X @ BETA, X, "binomial")


def iv(key, n):
    """Two instruments for one predictor."""
    keys = split(key)
    Z = _design(keys[0], n)
    shared, own = _skewed(keys[1], (2, n))
    X = jnp.stack([Z[:, 0], 2 * Z[:, 1:].sum(1) + shared], axis=1)
    return el.iv(X @ BETA[:2] + (shared + own) * (1 + Z[:, 1] / 2), X, Z)


def weighted_lm(key, n):
    """Rows with large errors were more likely to be drawn, by the factor exp(error / 2)."""
    keys = split(key)
    X, error = _design(keys[0], n), 0.5 + normal(keys[1], (n,))
    return el.lm(X @ BETA + (1 + X[:, 1]) * error, X, weights=jnp.exp(-error / 2))


def _survey(key, n):
    """15 strata of two clusters. The strata's effects cancel, and the clusters' are random."""
    cluster, keys = np.arange(n) * 30 // n, split(key, 3)
    effects = np.linspace(-0.7, 0.7, 15)[cluster // 2]
    error = effects - effects.mean() + normal(keys[0], (30,))[cluster] / 2 + _skewed(keys[1], (n,))
    weights = uniform(keys[2], (n,), minval=0.5, maxval=2.0)
    return error, {"weights": weights, "cluster": cluster, "strata": cluster // 2}


def survey_mean(key, n):
    error, design = _survey(key, n)
    return el.mean(error, **design)


def survey_lm(key, n):
    keys = split(key)
    X, (error, design) = _design(keys[0], n)[:, :2], _survey(keys[1], n)
    return el.lm(X @ BETA[:2] + error, X, **design)


def stratified_means(key, n):
    """Two measurements with one mean, whose difference depends on the stratum."""
    strata = np.arange(n) % 20
    rows = jnp.stack(_pair(key, n), axis=1) + np.outer((strata - 9.5) / 6, [1.0, -1.0])
    return el.fit(lambda p, row: row - p, rows, 0.0, strata=strata)


def _autoregression(key, shape):
    """Stationary along the first axis, with ρ = 0.5."""
    shocks = normal(key, shape)
    shocks = shocks.at[0].divide(np.sqrt(0.75))
    return jax.lax.scan(lambda last, new: (last / 2 + new,) * 2, 0 * shocks[0], shocks)[1]


def series(key, n):
    return el.mean(_autoregression(key, (n,)), lags="auto")


def panel(key, n):
    """Four firms share a persistent part of their predictors and of their errors."""
    keys, time = split(key), np.arange(n) // 4
    x, error = (_autoregression(keys[0], (n // 4, 2))[time] + normal(keys[1], (n, 2))).T
    X = jnp.stack([jnp.ones(n), x], axis=1)
    return el.lm(X @ BETA[:2] + error, X, cluster=time, lags=4)


def rq(key, n, q):
    keys = split(key)
    X = _design(keys[0], n)[:, :2]
    return el.rq(X @ BETA[:2] + (1 + X[:, 1] / 2) * (normal(keys[1], (n,)) - ndtri(q)), X, q)


def growth(key, n):
    """Nonlinear least squares."""

    def g(p, row):
        curve = jnp.exp(p["rate"] * row[0])
        return (row[1] - p["scale"] * curve) * curve * jnp.array([1.0, row[0]])

    keys = split(key)
    x = uniform(keys[0], (n,))
    y = 2 * jnp.exp(0.5 * x) + (0.5 + x) * _skewed(keys[1], (n,))
    return el.fit(g, jnp.stack([x, y], axis=1), {"scale": 2.0, "rate": 0.4})


def censored_moments(time, event):
    """The mean and variance of min(Y, 1)."""

    def g(p, t):
        error = jnp.minimum(t, 1.0) - p["mean"]
        return error, error**2 - p["variance"]

    return el.censored.fit(g, time, event, {"mean": 0.5, "variance": 0.1})


def drm(key, n, shift=0.5, scale=1.2):
    """Three normal samples, of n in all."""
    first, second, third = normal(key, (3, n // 3))
    return el.drm([first, shift + second, scale * third], "quadratic")


def drm_quantiles(key, n, quantiles):
    return drm(key, n).quantiles(quantiles)


def _each(fit, hypothesis, methods=BASIC, **options):
    return Null(partial(fit, **options), hypothesis, methods)


def _censored(model, argument, hypothesis, methods=CENSORED):
    return Null(lambda key, n: model(*censoring.draw(key, n), *argument), hypothesis, methods)


NULLS = {
    "mean": Null(mean, [0.0, 0.0], bartlett=True),
    "mean, one of two": Null(mean, {0: 0.0}, ("profile", "plugin"), bartlett=True),
    "mean, et": _each(mean, [0.0, 0.0], ("profile",), divergence="et"),
    "mean, euclidean": _each(mean, [0.0, 0.0], ("profile",), divergence="euclidean"),
    "mean, etel": _each(mean, [0.0, 0.0], ("profile",), divergence="etel"),
    "mean, Hellinger": _each(mean, [0.0, 0.0], ("profile",), divergence=-0.5),
    "mean, adjusted": _each(mean, [0.0, 0.0], ("profile",), adjusted=True),
    "mean, freq_weights": Null(weighted_mean, [3.5], bartlett=True),
    "variance": Null(lambda key, n: el.variance(uniform(key, (n,)) ** 2), {1: 4 / 45}, PLUGIN),
    "correlation": Null(lambda key, n: el.correlation(*_pair(key, n)), {0: 0.6}, PLUGIN),
    "means": Null(means, "a = b = c"),
    "join": Null(two_variances, "a.variance = b.variance"),
    "lm": Null(lm, SLOPES, PLUGIN),
    "lm, cluster": Null(clustered_lm, SLOPES, PLUGIN),
    "lm, weights": Null(weighted_lm, SLOPES),
    "mean, strata": Null(survey_mean, [0.0]),
    "lm, strata": Null(survey_lm, {1: BETA[1]}),
    "strata, overidentification()": Null(stratified_means, "overidentification", ("profile",)),
    "mean, lags": Null(series, [0.0]),
    "lm, cluster and lags": Null(panel, {1: BETA[1]}),
    "rq, 0.5": _each(rq, {1: BETA[1]}, q=0.5),
    "rq, 0.8": _each(rq, {1: BETA[1]}, q=0.8),
    "glm, binomial": Null(logistic, SLOPES, PLUGIN),
    "iv, over-identified": Null(iv, {1: BETA[1]}),
    "iv, overidentification()": Null(iv, "overidentification", ("profile",)),
    "fit": Null(growth, {"rate": 0.5}, (*BASIC, el.Plugin([1]))),
    "quantile": Null(
        lambda key, n: el.quantile(normal(key, (n,)), [0.3, 0.8]), list(ndtri([0.3, 0.8]))
    ),
    "censored.mean": _censored(
        partial(el.censored.mean, tail="last"),
        [lambda t: jnp.array([jnp.exp(-t), t > 0.5])],
        [0.5, np.exp(-0.5)],
    ),
    "censored.restricted_mean": _censored(el.censored.restricted_mean, [2.0], [-np.expm1(-2.0)]),
    "censored.survival": _censored(el.censored.survival, [[0.5, 1.5]], np.exp([-0.5, -1.5])),
    "censored.quantile": _censored(el.censored.quantile, [0.5], [np.log(2)], BASIC),
    "censored.fit": _censored(censored_moments, [], {"mean": -np.expm1(-1.0)}, BASIC),
    **{name: Null(x.sampled, {0: x.truth}) for name, x in functionals.MODELS.items()},
    "censored.cox, start and stop": Null(functionals.start_stop, {0: 0.5}),
    "censored.quantile, entry": Null(functionals.late_median, [np.log(2)]),
    "drm, with an intercept": Null(drm, {0: -0.125, 1: 0.5}),
    "drm, test_equal()": _each(drm, "test_equal", shift=0.0, scale=1.0),
    "drm, quantiles": _each(
        drm_quantiles,
        [ndtri(0.3), 0.5],
        (*BASIC, "nonparametric"),
        quantiles=[(0, 0.3), (1, 0.5)],
    ),
    "drm, equal medians": _each(
        drm_quantiles,
        lambda xi: xi[1] - xi[0],
        (*BASIC, "nonparametric"),
        quantiles=[(0, 0.5), (2, 0.5)],
    ),
}
