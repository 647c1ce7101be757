"""Where the searches of the regressions start. For concrete data that is mostly NumPy's work."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, namespace, select
from eljax.equations import FAMILIES, LINKS, glm
from eljax.likelihoods.moments.catalogue import Scores
from eljax.solvers.linalg import dot, whiten

# Only a start is wanted, so scoring that has not ended by then is left where it is.
_MOST_STEPS = 200
# Scoring ends once a step is this many squared standard errors, well within Newton's reach.
_NEAR = 1e-6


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
            level = LINKS[equations.link](xp, shares @ y) - (shares * offset).sum()
        joint = xp.sqrt(weights)[:, None] * xp.column_stack([x, xp.ones_like(y)])
        start = level * _least_squares(xp, joint)
    if equations.link in FAMILIES[equations.family].not_concave:
        return _fisher_scoring(equations, rows, weights, start)
    return start


def _least_squares(xp: Any, joint: Array) -> Array:
    """The last column on the others. Where they are collinear, anything: the fit says so."""
    size = joint.shape[1] - 1
    triangle = xp.linalg.qr(joint, mode="r")[:size]
    if len(triangle) < size:
        return xp.zeros(size)
    square = triangle[:, :size] + xp.diag(1.0 * (xp.diagonal(triangle) == 0))
    return xp.linalg.solve(square, triangle[:, size])


@compiled
def _fisher_scoring(equations: Scores, rows: Any, weights: Array, start: Array) -> Array:
    """A point near a maximum of the likelihood (Nelder and Wedderburn, 1972).

    Where that is not concave, the scores have false roots and vanish at infinity.
    """
    (x, y, *offset), weights, start = jax.lax.stop_gradient((rows, weights, start))

    def score(eta: Array, y: Array | float) -> Array:
        return glm(eta[:, None], jnp.ones(1), jnp.asarray(y), equations.family, equations.link)

    def scoring_step(beta: Array) -> tuple[Array, Array, Array]:
        eta = dot(x, beta) + sum(offset)
        # A score is a multiple of y less the mean, which gives the mean and the information.
        mean = score(eta, 0.0) / (score(eta, 0.0) - score(eta, 1.0))
        information = -jax.jvp(lambda eta: score(eta, mean), (eta,), (jnp.ones_like(eta),))[1]
        factor, scores = whiten(x.T, weights * information)[0], score(eta, y)
        white = dot(factor, dot(x.T, weights * scores))
        dispersion = dot(weights, scores**2) / dot(weights, information)
        log_likelihood = dot(weights, FAMILIES[equations.family].log_likelihood(mean, y))
        return log_likelihood, dot(factor.T, white), dot(white, white) / dispersion

    def advance(state: Any) -> Any:
        count, share, (beta, log_likelihood, step, _) = state
        trial = beta + share * step
        found = trial, *scoring_step(trial)
        rose = (found[1] >= log_likelihood) | (count == 0)
        share = jnp.where(rose, jnp.minimum(2 * share, 1.0), share / 4)
        return count + 1, share, select(rose, found, state[2])

    def unfinished(state: Any) -> Array:
        count, share, (*_, distance) = state
        return (count < _MOST_STEPS) & (share**2 * distance > _NEAR)

    first = start, jnp.zeros(()), jnp.zeros_like(start), jnp.ones(())
    return jax.lax.while_loop(unfinished, advance, (0, jnp.ones(()), first))[2][0]
