"""Designs whose statistic has rival minima, poles, kinks or notches.

To look at one sample:

    data = sample("panel", 17)  # NumPy arrays
    design = DESIGNS["panel"]
    fit = design.fit(data)
    design.test(fit), design.interval(fit), design.region(fit)
    brute.summarise(design.plane(data), design.truth)  # what brute force finds
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.random import exponential, normal, split

import eljax as el
from validation import planes


class Design(NamedTuple):
    """The test and the interval are for `asked`, a position or a function. It equals `truth`."""

    draw: Callable[[jax.Array], Any]
    fit: Callable[[Any], el.Fit]
    plane: Callable[[Any], planes.Plane]
    asked: Any
    truth: float
    pair: tuple[Any, Any] | None = (0, 1)

    def test(self, fit):
        if callable(self.asked):
            return fit.test(lambda p: self.asked(p) - self.truth)
        return fit.test({self.asked: self.truth})

    def interval(self, fit):
        return fit.confint(self.asked)

    def region(self, fit):
        return fit.region(list(self.pair))


def _weak(n, k, strength, intercept=False):
    """One endogenous variable, which comes last, and k instruments."""

    def draw(key):
        noise = normal(key, (n, k + 2))
        Z, u, v = noise[:, 2:], noise[:, 0], noise[:, 1]
        x = Z.sum(1) * strength + 0.8 * u + 0.6 * v
        ones = jnp.ones((n, int(intercept)))
        return x + u, jnp.c_[ones, x], jnp.c_[ones, Z]

    return draw


def _two_endogenous(key, n=100):
    first, second = split(key)
    Z, (u, *v) = normal(first, (n, 5)), normal(second, (3, n))
    strengths = 0.2 * np.array([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1]])
    X = Z @ strengths.T + jnp.c_[0.8 * u + 0.6 * v[0], -0.6 * u + 0.8 * v[1]]
    return X.sum(1) + u, X, Z


def _iv(draw, asked, nodes=(49, 21), solve=planes.owen, pair=(0, 1), **options):
    return Design(
        draw,
        lambda data: el.iv(*data, **options),
        lambda data: planes.linear(*data, asked, solve, nodes),
        asked,
        1.0,
        pair,
    )


def _panel(n=100, waves=5, rho=0.9, beta=0.2):
    """y = ρ (y before) + β x + a firm's effect + noise, in differences, with seven moments.

    Every earlier level is an instrument for each period, and x is its own.
    """

    def draw(key):
        (effect, start), (x, noise) = normal(split(key)[0], (2, n)), normal(split(key)[1], shape)
        y = [effect + start * np.sqrt((1 + beta**2) / (1 - rho**2))]
        for t in range(1, waves):
            y.append(rho * y[-1] + beta * x[t] + (1 - rho) * effect + noise[t])
        dy, dx = jnp.diff(jnp.array(y), axis=0).T, jnp.diff(x, axis=0).T[:, 1:]
        periods = np.eye(waves - 2)
        levels = [y[s][:, None] * periods[t] for t in range(waves - 2) for s in range(t + 1)]
        return dy[:, 1:], jnp.stack([dy[:, :-1], dx], axis=2), jnp.stack([*levels, dx], axis=2)

    def g(p, row):
        return (row["y"] - row["X"] @ p) @ row["Z"]

    shape = 2, waves, n
    return Design(
        draw,
        lambda data: el.fit(g, dict(zip("yXZ", data, strict=True)), [0.0, 0.0]),
        lambda data: planes.linear(*data, 0),
        0,
        rho,
    )


def _euler(n=100, beta=0.97, gamma=2.0):
    """Log consumption growth is an AR(1). The instruments are 1, two lags of it and one of R."""

    def draw(key):
        shock, own = normal(key, (2, n + 12))
        lag = np.subtract.outer(np.arange(n + 12), np.arange(n + 12))
        growth = 0.02 + 0.02 * np.tril(0.5 ** np.abs(lag)) @ shock
        surprise = 0.08 * (0.5 * shock + np.sqrt(0.75) * own) - 0.08**2 / 2
        returns = jnp.exp(gamma * growth + surprise) / beta
        Z = jnp.c_[jnp.ones(n), growth[11:-1], growth[10:-2], returns[11:-1]]
        return growth[12:], returns[12:], Z

    def g(p, row):
        return row["Z"] * (p[0] * row["R"] * jnp.exp(-p[1] * row["g"]) - 1)

    return Design(
        draw,
        lambda data: el.fit(g, dict(zip("gRZ", data, strict=True)), [1.0, 1.0]),
        lambda data: planes.euler(*data),
        1,
        gamma,
    )


def _heteroskedastic(key, n=20):
    x, noise = (normal(own, (n,)) for own in split(key))
    return noise * (1 + 0.5 * jnp.abs(x)), jnp.c_[jnp.ones(n), x]


def _heavy_tailed(key, n=20):
    """The predictor and the errors are Student's t on two degrees of freedom."""
    first, second = split(key)
    x, noise = normal(first, (2, n)) / jnp.sqrt(exponential(second, (2, n)))
    return noise, jnp.c_[jnp.ones(n), x]


def _notched(key, n=20):
    """Two such predictors. Rival intercepts meet at sharp notches in the slopes' region."""
    first, second = split(key)
    *x, noise = normal(first, (3, n)) / jnp.sqrt(exponential(second, (3, n)))
    return noise * (1 + jnp.abs(x[0])), jnp.stack([*x, jnp.ones(n)], axis=1)


def _lm(draw, solve, **options):
    return Design(
        draw,
        lambda data: el.lm(*data, **options),
        lambda data: planes.linear(*data, data[1], 1, solve, (65, 65)),
        1,
        0.0,
    )


def _ratio(p):
    return p[0] / p[1]


def _two_means(h, level_line, spread=1.0):
    """Two samples of 60, skewed opposite ways. The second's deviation is `spread`."""
    means = np.array([0.15, 0.15])

    def draw(key):
        return means[:, None] + np.array([[1], [-spread]]) * (exponential(key, (2, 60)) - 1)

    return Design(
        draw,
        lambda x: el.means([x[0], x[1]]),
        lambda x: planes.two_means(x, h, level_line),
        h,
        float(h(means)),
    )


def _maximum(p):
    return jnp.maximum(p[0], p[1])


DESIGNS = {
    "weak": _iv(_weak(100, 10, 0.04), 0, (129, 1), pair=None),
    "weak_intercept": _iv(_weak(100, 10, 0.12, intercept=True), 1, (41, 13)),
    "two_endogenous": _iv(_two_endogenous, 0),
    "panel": _panel(),
    "euler": _euler(),
    "adjusted": _lm(_heteroskedastic, planes.adjusted, adjusted=True),
    "euclidean": _iv(
        _weak(25, 4, 0.3, intercept=True), 1, (65, 65), planes.euclidean, divergence="euclidean"
    ),
    "ratio": Design(
        lambda key: normal(key, (50, 2)) + np.array([1.0, 0.25]),
        el.mean,
        planes.ratio,
        _ratio,
        4.0,
        (_ratio, 1),
    ),
    "product": _two_means(lambda p: p[0] * p[1], planes.product_line),
    "maximum": _two_means(_maximum, planes.maximum_line, spread=0.3),
    "sizes": _two_means(lambda p: abs(p[0]) - abs(p[1]), planes.sizes_line),
    "heavy_tailed": _lm(_heavy_tailed, planes.owen),
    "notched": Design(
        _notched, lambda data: el.lm(*data), lambda data: planes.two_slopes(*data), 0, 0.0
    ),
}


@functools.cache
def _sampler(name: str):
    return jax.jit(lambda index: DESIGNS[name].draw(jax.random.fold_in(jax.random.key(0), index)))


def sample(name: str, index: int):
    """Replicate `index` of `el.simulate(..., DESIGNS[name].draw, seed=0)`, as NumPy arrays."""
    return jax.device_get(_sampler(name)(index))
