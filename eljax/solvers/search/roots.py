"""The root of as many equations as parameters, from other starts where the user's own fails."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.base.status import Status
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot, map_directions, pseudo_inverse
from eljax.solvers.profile.problem import Rivals
from eljax.solvers.roots import Linearisation, moments_of, search_root
from eljax.solvers.search import starts
from eljax.solvers.search.multistart import Tally, Trial, multistart
from eljax.solvers.search.policy import escalate
from eljax.solvers.settings import Settings

# A start fails mostly by its size, so the others span this many powers of ten each way.
_STARTS, _DECADES = 40, 5.0
# A reflection is a rival if the equations are this much nearer to holding than their slopes say.
_NEARER = 0.1


class Root(NamedTuple):
    theta: Array
    local: Linearisation
    status: Array


def find_root(model: Any, start: Array, settings: Settings, unique: bool) -> Root:
    """A root of `model.moments`, without derivatives. With a `unique` one, `start` is trusted."""
    return escalate(_local, None if unique else _global, (model, start, settings), settings.effort)


def _local(operands: tuple[Any, Array, Settings]) -> tuple[Root, Array]:
    model, start, settings = operands
    root = Root(*search_root(moments_of, start, model, settings, settings.max_steps))
    return root, (root.status == Status.NOT_CONVERGED) | (root.status == Status.SINGULAR)


def _global(operands: tuple[Any, Array, Settings]) -> Root:
    model, start, settings = operands
    local = jax.jit(lambda theta: _local((model, theta, settings))[0])

    def attempt(theta: Array, _: Array, tally: Tally) -> Trial:
        root = local(theta)
        # A scale that enters squared has a mirror image, and the signs of `start` say which is meant.
        flips = (((root.theta < 0) != (start < 0)) & (start != 0)).sum()
        found = root.status == Status.CONVERGED
        # No root is better than another, so among equals the one that most starts reach is best.
        errors = jnp.sqrt((root.local.frame**2).sum(1))
        votes = 1 + dot(tally.minima.holds(root.theta, errors), tally.minima.votes)
        value = jnp.where(found, flips + 1 / (1 + 1.0 * votes), jnp.inf)
        return Trial(root.theta, value, errors, jnp.int32(10), jnp.bool_(False), root)

    def propose(tally: Tally) -> starts.Starts:
        others = starts.Starts.of(starts.rescalings(start, _STARTS, _DECADES, any_sign=False))
        return others._replace(count=jnp.where(jnp.isinf(tally.first.value), others.count, 0))

    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(local, start))
    first, best, minima, *_ = multistart(attempt, propose, start, blank, model, rounds=2)
    equals = jnp.floor(minima.values) == jnp.floor(best.value)
    votes = dot(minima.holds(best.theta, best.errors), minima.votes)
    # Without a majority, the choice between roots is left to the user's start.
    return select(2 * votes > dot(equals, minima.votes), best.extra, first.extra)  # type: ignore[no-any-return]


def reflected_rivals(model: Any, theta: Array, local: Linearisation) -> Rivals:
    """The reflections of a root at which the equations nearly hold again."""
    model, theta, local = frozen((model, theta, local))
    twins, inverse = starts.reflections(theta), pseudo_inverse(local.frame)[0]

    def look(twin: Array) -> tuple[Array, Array]:
        white = dot(local.whitener, dot(*model.moments(twin)))
        distance = dot(inverse, twin - theta)
        return dot(white, white), dot(distance, distance)

    values, wald = map_directions(look, twins, jax.eval_shape(model.moments, theta)[0].size)
    values = jnp.where(values < _NEARER * wald, values, jnp.inf)
    # Each is only near a minimum, which may be a root.
    return Rivals(twins, jnp.where(jnp.isinf(values), jnp.inf, 0.0), values.min() / 4)
