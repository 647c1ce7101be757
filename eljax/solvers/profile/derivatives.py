"""Derivatives of the searches' answers, from the Karush–Kuhn–Tucker conditions at each."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.implicit import frozen, implicit, zeros_batched_like
from eljax.solvers.linalg import dot
from eljax.solvers.profile.local_model import ConstraintPath, LocalModel
from eljax.solvers.shapes import Parameters, Scalar, Vector

# The dual is solved anew, so that a search need not keep its solution. Below this
# squared decrement, what its last step left is rounding. Next to the hull it takes that many.
_SOLVED, _MOST_EXPANSIONS = 1e-14, 40


class Optimum(NamedTuple):
    """A constrained minimum at `s` on a path, or a table of them."""

    theta: Array
    value: Array
    s: Array
    constraint_multipliers: Array  # NaN where it lies on a kink


def with_derivatives(
    objective: Any,
    quantity: Any,
    origin: LocalModel,
    path: ConstraintPath,
    found: Optimum,
    valid: Scalar,
) -> Optimum:
    """`found`, with derivatives: zero where it is not `valid`, and NaN on a kink."""
    theta = jnp.where(valid, found.theta, origin.theta)
    multipliers = jnp.where(valid, found.constraint_multipliers, 0.0)
    root = zeros_batched_like(dot(theta, origin.cov_root)), multipliers, found.value, found.s
    inputs = objective, quantity, path, origin, theta
    offset, _, value, s = implicit(_optimality, root, inputs, valid)
    return found._replace(theta=found.theta + dot(origin.cov_root, offset), value=value, s=s)


def _optimality(unknowns: Any, inputs: Any) -> Any:
    offset, multipliers, value, s = unknowns
    objective, quantity, path, origin, centre = inputs
    dual_solution = _solve_dual(*frozen((objective, origin, centre)))

    def lagrangian(offset: Vector) -> tuple[Array, tuple[Array, Array]]:
        theta = centre + origin.cov_root @ offset
        statistic = objective.statistic(theta, dual_solution)
        miss = quantity(theta) - path.anchor - s * path.direction
        miss = jnp.where(origin.independent, miss, 0.0)
        return statistic - multipliers @ miss, (statistic, miss)

    gradient, (statistic, miss) = jax.grad(lagrangian, has_aux=True)(offset)
    return gradient, miss, value - statistic, s if path.goal is None else value - path.goal


def _solve_dual(objective: Any, origin: LocalModel, theta: Parameters) -> Any:
    def unfinished(state: Any) -> Scalar:
        return (state[1] > _SOLVED) & (state[2] < _MOST_EXPANSIONS)

    def advance(state: Any) -> Any:
        found = objective.expand(theta, origin.cov_root, state[0], origin.dual_jacobian, still)
        return found.dual_solution, found.error, state[2] + 1

    still, state = 0 * origin.gradient, (origin.dual_solution, jnp.full((), jnp.inf), 0)
    return jax.lax.while_loop(unfinished, advance, state)[0]
