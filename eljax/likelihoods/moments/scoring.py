"""Fisher scoring, which finds a start where a GLM's likelihood is not concave.

There the scores have false roots and vanish at infinity, so a search on them alone goes astray.
"""

from typing import Any

import jax
import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, select
from eljax.equations import glm
from eljax.likelihoods.moments.catalogue import Scores
from eljax.solvers.linalg import dot, whiten

NOT_CONCAVE = {
    ("gaussian", "log"),
    ("gaussian", "inverse"),
    ("binomial", "cauchit"),
    ("gamma", "identity"),
}
_LOG_LIKELIHOODS = {
    "gaussian": lambda mean, y: -((y - mean) ** 2) / 2,
    "binomial": lambda mean, y: y * jnp.log(mean) + (1 - y) * jnp.log1p(-mean),
    "gamma": lambda mean, y: -y / mean - jnp.log(mean),
}
_MOST_STEPS = 200
# The climb ends once a step is this many squared standard errors, well within Newton's reach.
_NEAR = 1e-6


@compiled
def climb(equations: Scores, rows: Any, weights: Array, start: Array) -> Array:
    """A point near a maximum of the likelihood. `rows` has observations on its first axis."""
    (x, y, *offset), weights, start = jax.lax.stop_gradient((rows, weights, start))

    def score(eta: Array, y: Array) -> Array:
        return glm(eta[:, None], jnp.ones(1), y, equations.family, equations.link)

    def survey(beta: Array) -> tuple[Array, Array, Array]:
        eta = dot(x, beta) + sum(offset)
        # A score is a multiple of y less the mean, which gives the mean and the information.
        mean = score(eta, 0.0) / (score(eta, 0.0) - score(eta, 1.0))
        information = -jax.jvp(lambda eta: score(eta, mean), (eta,), (jnp.ones_like(eta),))[1]
        factor, scores = whiten(x.T, weights * information)[0], score(eta, y)
        white = dot(factor, dot(x.T, weights * scores))
        dispersion = dot(weights, scores**2) / dot(weights, information)
        height = dot(weights, _LOG_LIKELIHOODS[equations.family](mean, y))
        return height, dot(factor.T, white), dot(white, white) / dispersion

    def advance(state: Any) -> Any:
        count, share, (beta, height, step, _) = state
        trial = beta + share * step
        found = trial, *survey(trial)
        rose = (found[1] >= height) | (count == 0)
        share = jnp.where(rose, jnp.minimum(2 * share, 1.0), share / 4)
        return count + 1, share, select(rose, found, state[2])

    def unfinished(state: Any) -> Array:
        count, share, (*_, distance) = state
        return (count < _MOST_STEPS) & (share**2 * distance > _NEAR)

    first = start, jnp.zeros(()), jnp.zeros_like(start), jnp.ones(())
    return jax.lax.while_loop(unfinished, advance, (0, jnp.ones(()), first))[2][0]
