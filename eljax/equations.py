"""The equations behind the ready-made models, for one observation, to stack into your own `g`.

>>> def g(p, row):  # a regression, and the variance of its errors
...     error = row["y"] - row["x"] @ p["beta"]
...     return el.equations.linear(p["beta"], row["x"], row["y"]), error**2 - p["variance"]
>>> g({"beta": np.ones(2), "variance": 1.0}, {"x": np.array([1.0, 2.0]), "y": 5.0})[0].tolist()
[2.0, 4.0]
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.linalg import inner

__all__ = [
    "correlation",
    "glm",
    "iv",
    "linear",
    "logistic",
    "mean",
    "poisson",
    "rq",
    "smoothed_indicator",
    "variance",
]


def mean(mu: Array, x: Array) -> Array:
    """The equations for the mean of a number or a vector.

    >>> el.equations.mean(1.0, 3.0).tolist()
    [2.0]
    """
    return jnp.atleast_1d(jnp.asarray(x) - jnp.asarray(mu))


def variance(theta: Array, x: Array) -> Array:
    """The equations for `theta` = (mean, variance).

    >>> el.equations.variance([1.0, 3.0], 3.0).tolist()
    [2.0, 1.0]
    """
    deviation = x - theta[0]
    return jnp.array([deviation, deviation**2 - theta[1]])


def correlation(theta: Array, x: Array, y: Array) -> Array:
    """The equations for `theta` = (correlation, mean_x, mean_y, variance_x, variance_y).

    >>> el.equations.correlation([0.5, 0.0, 0.0, 1.0, 4.0], 1.0, 3.0).tolist()
    [2.0, 1.0, 3.0, 0.0, 5.0]
    """
    u, v = x - theta[1], y - theta[2]
    covariance = theta[0] * jnp.sqrt(theta[3] * theta[4])
    return jnp.array([u * v - covariance, u, v, u**2 - theta[3], v**2 - theta[4]])


def linear(beta: Array, x: Array, y: Array) -> Array:
    """The normal equations of least squares. `x` holds the constant, if there is to be one.

    >>> el.equations.linear([1.0, 1.0], [1.0, 2.0], 5.0).tolist()
    [2.0, 4.0]
    """
    return iv(beta, x, y, x)


def iv(beta: Array, x: Array, y: Array, z: Array) -> Array:
    """The residual times the instruments `z`, which include the exogenous part of `x`.

    >>> el.equations.iv([1.0, 1.0], [1.0, 2.0], 5.0, [1.0, 3.0]).tolist()
    [2.0, 6.0]
    """
    return jnp.asarray(z) * (y - _predictor(beta, x))


def smoothed_indicator(u: Array, bandwidth: Array | float) -> Array:
    """Φ(u / bandwidth), to use in place of `u >= 0`. Φ is the normal distribution function.

    >>> el.equations.smoothed_indicator(np.array([-9.0, 0.0, 9.0]), 1.0).round(6).tolist()
    [0.0, 0.5, 1.0]
    """
    return jax.lax.erfc(jnp.asarray(u) * (-math.sqrt(0.5) / bandwidth)) / 2


def rq(
    beta: Array, x: Array, y: Array, q: Any, bandwidth: Array | float, z: Array | None = None
) -> Array:
    """The smoothed equations of the regression at quantile `q`, with instruments `z` if given.

    >>> el.equations.rq([1.0, 1.0], [1.0, 2.0], 3.0, 0.25, 0.1).tolist()
    [0.25, 0.5]
    """
    below = smoothed_indicator(_predictor(beta, x) - y, bandwidth)
    return jnp.asarray(x if z is None else z) * (below - q)


def logistic(beta: Array, x: Array, y: Array) -> Array:
    """The scores of logistic regression.

    >>> el.equations.logistic([0.0, 0.0], [1.0, 2.0], 1.0).tolist()
    [0.5, 1.0]
    """
    return glm(beta, x, y, "binomial")


def poisson(beta: Array, x: Array, y: Array, offset: Array | float = 0.0) -> Array:
    """The scores of Poisson regression with the log link.

    >>> el.equations.poisson([0.0, 0.0], [1.0, 2.0], 3.0).tolist()
    [2.0, 4.0]
    """
    return glm(beta, x, y, "poisson", offset=offset)


def glm(
    beta: Array,
    x: Array,
    y: Array,
    family: str,
    link: str | None = None,
    offset: Array | float = 0.0,
    z: Array | None = None,
) -> Array:
    """The scores of a generalised linear model. They are NaN where the mean is impossible.

    Instruments `z` take the place of the leading `x`.

    >>> el.equations.glm([0.0, 0.0], [1.0, 2.0], 3.0, "gamma").tolist()
    [2.0, 4.0]
    """
    link = choose_link(family, link)
    score = FAMILIES[family].scores[link]
    return jnp.asarray(x if z is None else z) * score(_predictor(beta, x) + offset, y)


def choose_link(family: str, link: str | None) -> str:
    """The name of the link, checked against the family's."""
    if not isinstance(family, str) or family not in FAMILIES:
        raise ValueError(f"`family` must be one of {tuple(FAMILIES)}, not {family!r}.")
    links = tuple(FAMILIES[family].scores)
    if link is not None and link not in links:
        raise ValueError(f"The {family} family takes a `link` in {links}, not {link!r}.")
    return link or links[0]


def _predictor(beta: Array, x: Array) -> Array:
    return inner(jnp.asarray(x), jnp.asarray(beta))


def _positive(value: Array) -> Array:
    return jnp.where(value > 0, value, jnp.nan)


# Beyond this the inverse Mills ratio is its series, well before the normal tail underflows.
_FAR = 20.0


def _probit(eta: Array, y: Array) -> Array:
    side = jnp.where(eta >= 0, 1.0, -1.0)
    distance = side * eta
    is_near = distance < _FAR
    near, far = jnp.where(is_near, distance, _FAR), jnp.where(is_near, _FAR, distance)
    density = jnp.exp(-(near**2) / 2) / math.sqrt(2 * math.pi)
    tail = jax.lax.erfc(near * math.sqrt(0.5)) / 2
    s = far**-2
    series = far * (1 + s * (1 - s * (2 - s * (10 - s * (74 - 706 * s)))))
    unlikely = jnp.where(eta >= 0, 1 - y, y)
    hazard = jnp.where(is_near, density / tail, series)
    return side * ((1 - unlikely) * density / (1 - tail) - unlikely * hazard)


def _cloglog(eta: Array, y: Array) -> Array:
    # The bounds keep the ratio and its derivatives clear of inf / inf and 0 / 0.
    rate = jnp.exp(jnp.minimum(eta, 100.0))
    bounded = jnp.clip(rate, 1e-30, 100.0)
    return y * bounded / jnp.expm1(bounded) - (1 - y) * rate


def _cauchit(eta: Array, y: Array) -> Array:
    return (y / jnp.arctan2(1.0, -eta) - (1 - y) / jnp.arctan2(1.0, eta)) / (1 + eta**2)


class Family(NamedTuple):
    """An exponential family and its links (McCullagh and Nelder, 1989)."""

    # By link, the default first: a row's log-likelihood, differentiated in the linear predictor.
    scores: dict[str, Callable[[Array, Array], Array]]
    log_likelihood: Callable[[Array, Array], Array]  # of the mean and the response
    not_concave: tuple[str, ...] = ()  # the links under which it is not, in the predictor
    responses: tuple[str, Callable[[Array], Array]] | None = None  # in words, and as a test
    limits: tuple[float, float] | None = None  # the responses that predictors can separate


FAMILIES = {
    "gaussian": Family(
        {
            "identity": lambda eta, y: y - eta,
            "log": lambda eta, y: (y - jnp.exp(eta)) * jnp.exp(eta),
            "inverse": lambda eta, y: (1 / eta - y) / eta**2,
        },
        lambda mean, y: -((y - mean) ** 2) / 2,
        not_concave=("log", "inverse"),
    ),
    "binomial": Family(
        {
            "logit": lambda eta, y: y - jax.nn.sigmoid(eta),
            "probit": _probit,
            "cloglog": _cloglog,
            "cauchit": _cauchit,
            "log": lambda eta, y: (y - jnp.exp(eta)) / _positive(-jnp.expm1(eta)),
            "identity": lambda eta, y: (y - eta) / _positive(eta * (1 - eta)),
        },
        lambda mean, y: y * jnp.log(mean) + (1 - y) * jnp.log1p(-mean),
        not_concave=("cauchit",),
        responses=("between 0 and 1", lambda y: (y >= 0) & (y <= 1)),
        limits=(0, 1),
    ),
    "poisson": Family(
        {
            "log": lambda eta, y: y - jnp.exp(eta),
            "identity": lambda eta, y: y / _positive(eta) - 1,
            "sqrt": lambda eta, y: 2 * (y / _positive(eta) - eta),
        },
        lambda mean, y: y * jnp.log(mean) - mean,
        responses=("0 or more", lambda y: y >= 0),
        limits=(0, math.inf),
    ),
    "gamma": Family(
        {
            "log": lambda eta, y: y * jnp.exp(-eta) - 1,
            "inverse": lambda eta, y: 1 / _positive(eta) - y,
            "identity": lambda eta, y: (y - eta) / _positive(eta) ** 2,
        },
        lambda mean, y: -y / mean - jnp.log(mean),
        not_concave=("identity",),
        responses=("positive", lambda y: y > 0),
    ),
}
# From the mean to the predictor, in the array module `xp`. Only starts need them, so the probit is
# a scaled logit, and the log link's start is a rate.
LINKS: dict[str, Callable[[Any, Array], Array]] = {
    "identity": lambda xp, mean: mean,
    "inverse": lambda xp, mean: 1 / mean,
    "sqrt": lambda xp, mean: xp.sqrt(mean),
    "logit": lambda xp, mean: xp.log(mean / (1 - mean)),
    "probit": lambda xp, mean: xp.log(mean / (1 - mean)) / 1.6,
    "cloglog": lambda xp, mean: xp.log(-xp.log1p(-mean)),
    "cauchit": lambda xp, mean: xp.tan(math.pi * (mean - 0.5)),
}
