"""Where the searches of the regressions start. For concrete data that is mostly NumPy's work."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from eljax.base.pytree import Array, namespace
from eljax.likelihoods.moments.catalogue import Scores
from eljax.likelihoods.moments.scoring import NOT_CONCAVE, climb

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
    if xp is not np:
        x, y, z, weights = jax.lax.stop_gradient((x, y, z, weights))
    root = xp.sqrt(weights)[:, None]
    joint = xp.linalg.qr(root * xp.column_stack([z, x, y]), mode="r")[: z.shape[1], z.shape[1] :]
    return _least_squares(xp, joint)


def glm_start(equations: Scores, rows: Any, weights: Array) -> Array:
    """The coefficients that come nearest to giving every row the same mean, or the same rate.

    Under any link that is a possible mean, which a fit to the transformed responses may not be.
    """
    xp = namespace(rows, weights)
    if xp is not np:
        rows, weights = jax.lax.stop_gradient((rows, weights))
    x, y, offset = (*rows, 0.0)[:3]
    shares = weights / weights.sum()
    with np.errstate(all="ignore"):
        if equations.link == "log":
            exposure = (shares * xp.exp(offset - xp.max(offset))).sum()
            level = xp.log(shares @ xp.abs(y) / exposure) - xp.max(offset)
        else:
            level = _LINKS[equations.link](xp, shares @ y) - (shares * offset).sum()
        joint = xp.sqrt(weights)[:, None] * xp.column_stack([x, xp.ones_like(y)])
        start = level * _least_squares(xp, joint)
    if (equations.family, equations.link) in NOT_CONCAVE:
        return climb(equations, rows, weights, start)
    return start


def _least_squares(xp: Any, joint: Array) -> Array:
    """The last column on the others. Where they are collinear, anything: the fit says so."""
    size = joint.shape[1] - 1
    triangle = xp.linalg.qr(joint, mode="r")[:size]
    if len(triangle) < size:
        return xp.zeros(size)
    square = triangle[:, :size] + xp.diag(1.0 * (xp.diagonal(triangle) == 0))
    return xp.linalg.solve(square, triangle[:, size])
