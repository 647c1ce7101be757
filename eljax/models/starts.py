"""Where the searches of the regressions start. Concrete data need no compilation for it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eljax.base.pytree import Array, namespace

# The probit is matched only roughly, which is enough for a start.
_LINKS: dict[str, Callable[[Any, Array], Array]] = {
    "identity": lambda xp, mean: mean,
    "inverse": lambda xp, mean: 1 / mean,
    "sqrt": lambda xp, mean: xp.sqrt(mean),
    "logit": lambda xp, mean: xp.log(mean / (1 - mean)),
    "probit": lambda xp, mean: xp.log(mean / (1 - mean)) / 1.6,
    "cloglog": lambda xp, mean: xp.log(-xp.log1p(-mean)),
    "cauchit": lambda xp, mean: xp.tan(np.pi * (mean - 0.5)),
}


def two_stage(x: Array, y: Array, z: Array, weights: Array) -> Array:
    """Two-stage least squares."""
    xp = namespace(x, y, z, weights)
    root = xp.sqrt(weights)[:, None]
    joint = xp.linalg.qr(root * xp.column_stack([z, x, y]), mode="r")[: z.shape[1], z.shape[1] :]
    return _least_squares(xp, joint)


def glm_start(x: Array, y: Array, offset: Array, weights: Array, family: str, link: str) -> Array:
    """The coefficients that come nearest to giving every row the same mean, or the same rate.

    Under any link that is a possible mean, which a fit to the transformed responses may not be.
    """
    xp = namespace(x, y, offset, weights)
    with np.errstate(all="ignore"):
        if link == "log":
            exposure = xp.exp(offset - xp.max(offset))
            level = xp.log((weights @ y) / (weights * exposure).sum()) - xp.max(offset)
        else:
            shares = weights / weights.sum()
            level = _LINKS[link](xp, shares @ y) - (shares * offset).sum()
        joint = xp.sqrt(weights)[:, None] * xp.column_stack([x, xp.ones_like(y)])
        return level * _least_squares(xp, joint)


def _least_squares(xp: Any, joint: Array) -> Array:
    """The last column on the others. Where they are collinear, anything: the fit says so."""
    size = joint.shape[1] - 1
    triangle = xp.linalg.qr(joint, mode="r")[:size]
    if len(triangle) < size:
        return xp.zeros(size)
    square = triangle[:, :size] + xp.diag(1.0 * (xp.diagonal(triangle) == 0))
    return xp.linalg.solve(square, triangle[:, size])
