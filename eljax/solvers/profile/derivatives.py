"""Derivatives of the searches' answers, from the Karush–Kuhn–Tucker conditions at each."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.solvers.implicit import frozen, implicit, zeros_batched_like
from eljax.solvers.linalg import dot
from eljax.solvers.profile.local_model import LocalModel, Track

# The inner problem is solved anew, so that a search need not keep its solution. Below this
# squared decrement, what its last step left is rounding. Next to the hull it takes that many.
_SOLVED, _MOST_EXPANSIONS = 1e-14, 40


class Optimum(NamedTuple):
    """A constrained minimum at `s` on a track. `prices` are NaN where it lies on a kink."""

    theta: Array
    value: Array
    s: Array
    prices: Array


def with_derivatives(
    surface: Any, quantity: Any, origin: LocalModel, track: Track, found: Optimum, valid: Array
) -> Optimum:
    """`found`, with derivatives: zero where it is not `valid`, and NaN on a kink."""
    theta, prices = select(valid, (found.theta, found.prices), (origin.theta, 0.0))
    root = zeros_batched_like(dot(theta, origin.frame)), prices, found.value, found.s
    inputs = surface, quantity, track, origin, theta
    offset, _, value, s = implicit(_optimality, root, inputs, valid)
    return Optimum(found.theta + dot(origin.frame, offset), value, s, found.prices)


def _optimality(unknowns: Any, inputs: Any) -> Any:
    offset, prices, value, s = unknowns
    surface, quantity, track, origin, centre = inputs
    inner = _solve_inner(*frozen((surface, origin, centre)))

    def lagrangian(offset: Array) -> tuple[Array, tuple[Array, Array]]:
        theta = centre + origin.frame @ offset
        statistic = surface.statistic(theta, inner)
        miss = quantity(theta) - track.anchor - s * track.direction
        miss = jnp.where(origin.independent, miss, 0.0)
        return statistic - prices @ miss, (statistic, miss)

    gradient, (statistic, miss) = jax.grad(lagrangian, has_aux=True)(offset)
    return gradient, miss, value - statistic, s if track.goal is None else value - track.goal


def _solve_inner(surface: Any, origin: LocalModel, theta: Array) -> Any:
    def unfinished(state: Any) -> Array:
        return (state[1] > _SOLVED) & (state[2] < _MOST_EXPANSIONS)

    def advance(state: Any) -> Any:
        found = surface.expand(theta, origin.frame, state[0], origin.drift, 0 * origin.gradient)
        return found.inner, found.error, state[2] + 1

    return jax.lax.while_loop(unfinished, advance, (origin.inner, jnp.full((), jnp.inf), 0))[0]
