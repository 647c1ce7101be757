"""The equations behind the ready-made models, for one observation, to stack into your own `g`.

>>> def g(p, row):  # a regression, and the variance of its errors
...     error = row["y"] - row["x"] @ p["beta"]
...     return el.equations.linear(p["beta"], row["x"], row["y"]), error**2 - p["variance"]
>>> g({"beta": np.ones(2), "variance": 1.0}, {"x": np.array([1.0, 2.0]), "y": 5.0})[0].tolist()
[2.0, 4.0]
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array

__all__ = ["correlation", "glm", "iv", "linear", "logistic", "mean", "poisson", "variance"]

# The first link of each family is its default.
LINKS = {
    "gaussian": ("identity", "log", "inverse"),
    "binomial": ("logit", "probit", "cloglog", "cauchit", "log", "identity"),
    "poisson": ("log", "identity", "sqrt"),
    "gamma": ("log", "inverse", "identity"),
}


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


def logistic(beta: Array, x: Array, y: Array) -> Array:
    """The scores of logistic regression.

    >>> el.equations.logistic([0.0, 0.0], [1.0, 2.0], 1.0).tolist()
    [0.5, 1.0]
    """
    return glm(beta, x, y, "binomial")


def poisson(beta: Array, x: Array, y: Array, offset: Array = 0.0) -> Array:
    """The scores of Poisson regression with the log link.

    >>> el.equations.poisson([0.0, 0.0], [1.0, 2.0], 3.0).tolist()
    [2.0, 4.0]
    """
    return glm(beta, x, y, "poisson", offset=offset)


def glm(
    beta: Array, x: Array, y: Array, family: str, link: str | None = None, offset: Array = 0.0
) -> Array:
    """The scores of a generalised linear model. They are NaN where the mean is impossible.

    >>> el.equations.glm([0.0, 0.0], [1.0, 2.0], 3.0, "gamma").tolist()
    [2.0, 4.0]
    """
    score = _SCORES[family, choose_link(family, link)]
    return jnp.asarray(x) * score(_predictor(beta, x) + offset, y)


def choose_link(family: str, link: str | None) -> str:
    """The name of the link, checked against the family's."""
    if not isinstance(family, str) or family not in LINKS:
        raise ValueError(f"`family` must be one of {tuple(LINKS)}, not {family!r}.")
    if link is not None and link not in LINKS[family]:
        raise ValueError(f"The {family} family takes a `link` in {LINKS[family]}, not {link!r}.")
    return link or LINKS[family][0]


def _predictor(beta: Array, x: Array) -> Array:
    # Unlike a matrix product, a sum fuses with what surrounds it.
    return (jnp.asarray(x) * jnp.asarray(beta)).sum(-1)


def _positive(value: Array) -> Array:
    return jnp.where(value > 0, value, jnp.nan)


def _probit(eta: Array, y: Array) -> Array:
    side = jnp.where(eta >= 0, 1.0, -1.0)
    distance = side * eta
    # Far out, the density and the tail underflow, and their ratio comes from its series.
    near, far = jnp.where(distance < 20, distance, 20.0), jnp.where(distance < 20, 20.0, distance)
    density = jnp.exp(-(near**2) / 2) / math.sqrt(2 * math.pi)
    tail = jax.lax.erfc(near * math.sqrt(0.5)) / 2
    s = far**-2
    series = far * (1 + s * (1 - s * (2 - s * (10 - s * (74 - 706 * s)))))
    unlikely = jnp.where(eta >= 0, 1 - y, y)
    hazard = jnp.where(distance < 20, density / tail, series)
    return side * ((1 - unlikely) * density / (1 - tail) - unlikely * hazard)


def _cloglog(eta: Array, y: Array) -> Array:
    rate = jnp.exp(jnp.minimum(eta, 100.0))
    bounded = jnp.clip(rate, 1e-30, 100.0)
    return y * bounded / jnp.expm1(bounded) - (1 - y) * rate


def _cauchit(eta: Array, y: Array) -> Array:
    return (y / jnp.arctan2(1.0, -eta) - (1 - y) / jnp.arctan2(1.0, eta)) / (1 + eta**2)


# The derivative of one observation's log-likelihood in its linear predictor.
_SCORES: dict[tuple[str, str], Callable[[Array, Array], Array]] = {
    ("gaussian", "identity"): lambda eta, y: y - eta,
    ("gaussian", "log"): lambda eta, y: (y - jnp.exp(eta)) * jnp.exp(eta),
    ("gaussian", "inverse"): lambda eta, y: (1 / eta - y) / eta**2,
    ("binomial", "logit"): lambda eta, y: y - jax.nn.sigmoid(eta),
    ("binomial", "probit"): _probit,
    ("binomial", "cloglog"): _cloglog,
    ("binomial", "cauchit"): _cauchit,
    ("binomial", "log"): lambda eta, y: (y - jnp.exp(eta)) / _positive(-jnp.expm1(eta)),
    ("binomial", "identity"): lambda eta, y: (y - eta) / _positive(eta * (1 - eta)),
    ("poisson", "log"): lambda eta, y: y - jnp.exp(eta),
    ("poisson", "identity"): lambda eta, y: y / _positive(eta) - 1,
    ("poisson", "sqrt"): lambda eta, y: 2 * (y / _positive(eta) - eta),
    ("gamma", "log"): lambda eta, y: y * jnp.exp(-eta) - 1,
    ("gamma", "inverse"): lambda eta, y: 1 / _positive(eta) - y,
    ("gamma", "identity"): lambda eta, y: (y - eta) / _positive(eta) ** 2,
}
