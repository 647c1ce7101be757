"""Derivatives of the searches' answers, from the Karush–Kuhn–Tucker conditions at each."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.solvers.implicit import frozen, implicit, zeros_batched_like
from eljax.solvers.linalg import dot
from eljax.solvers.profile.local_model import ConstraintPath, LocalModel

# The inner problem is solved anew, so that a search need not keep its solution. Below this
# squared decrement, what its last step left is rounding. Next to the hull it takes that many.
_SOLVED, _MOST_EXPANSIONS = 1e-14, 40


class Optimum(NamedTuple):
    """A constrained minimum at `s` on a track. `constraint_multipliers` are NaN where it lies on a kink."""

    theta: Array
    value: Array
    s: Array
    constraint_multipliers: Array


def with_derivatives(
    objective: Any,
    quantity: Any,
    origin: LocalModel,
    path: ConstraintPath,
    found: Optimum,
    valid: Array,
) -> Optimum:
    """`found`, with derivatives: zero where it is not `valid`, and NaN on a kink."""
    theta, constraint_multipliers = select(
        valid, (found.theta, found.constraint_multipliers), (origin.theta, 0.0)
    )
    root = (
        zeros_batched_like(dot(theta, origin.cov_root)),
        constraint_multipliers,
        found.value,
        found.s,
    )
    inputs = objective, quantity, path, origin, theta
    offset, _, value, s = implicit(_optimality, root, inputs, valid)
    return Optimum(
        found.theta + dot(origin.cov_root, offset), value, s, found.constraint_multipliers
    )


def _optimality(unknowns: Any, inputs: Any) -> Any:
    offset, constraint_multipliers, value, s = unknowns
    objective, quantity, path, origin, centre = inputs
    dual_solution = _solve_dual(*frozen((objective, origin, centre)))

    def lagrangian(offset: Array) -> tuple[Array, tuple[Array, Array]]:
        theta = centre + origin.cov_root @ offset
        statistic = objective.statistic(theta, dual_solution)
        miss = quantity(theta) - path.anchor - s * path.direction
        miss = jnp.where(origin.independent, miss, 0.0)
        return statistic - constraint_multipliers @ miss, (statistic, miss)

    gradient, (statistic, miss) = jax.grad(lagrangian, has_aux=True)(offset)
    return gradient, miss, value - statistic, s if path.goal is None else value - path.goal


def _solve_dual(objective: Any, origin: LocalModel, theta: Array) -> Any:
    def unfinished(state: Any) -> Array:
        return (state[1] > _SOLVED) & (state[2] < _MOST_EXPANSIONS)

    def advance(state: Any) -> Any:
        found = objective.expand(
            theta, origin.cov_root, state[0], origin.dual_jacobian, 0 * origin.gradient
        )
        return found.dual_solution, found.error, state[2] + 1

    return jax.lax.while_loop(
        unfinished, advance, (origin.dual_solution, jnp.full((), jnp.inf), 0)
    )[0]
