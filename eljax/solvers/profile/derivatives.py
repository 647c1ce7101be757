"""Derivatives of the searches' answers, from the Karush–Kuhn–Tucker conditions at each.

On a kink of the quantity, such as max(a, b) at a = b, each branch is a constraint of its own.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.solvers.implicit import frozen, implicit, zeros_batched_like
from eljax.solvers.linalg import dot
from eljax.solvers.profile.local_model import ConstraintPath, LocalModel
from eljax.solvers.shapes import Parameters, Scalar, Vector

# The dual is solved anew, so that a search need not keep its solution. Below this
# squared decrement, what its last step left is rounding. Next to the hull it takes that many.
_SOLVED, _MOST_EXPANSIONS = 1e-14, 40
# So many points, this many standard errors from a kink, find its branches. Slopes that differ
# by less than the last share are one branch's.
_PROBES, _REACH, _SAME_BRANCH = 128, 1e-5, 1e-3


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
    """`found`, with derivatives: zero where it is not `valid`."""
    theta = jnp.where(valid, found.theta, origin.theta)
    on_kink = valid & jnp.isnan(found.constraint_multipliers).any()
    zero = zeros_batched_like(dot(theta, origin.cov_root))
    inputs = objective, quantity, path, origin, theta, on_kink
    offset, _, value, s = implicit(_optimality, (zero, zero, found.value, found.s), inputs, valid)
    return found._replace(theta=found.theta + dot(origin.cov_root, offset), value=value, s=s)


def _optimality(unknowns: Any, inputs: Any) -> Any:
    """`change` is that of the statistic's gradient, which the constraints must balance."""
    offset, change, value, s = unknowns
    objective, quantity, path, origin, centre, on_kink = inputs
    dual_solution = _solve_dual(*frozen((objective, origin, centre)))
    shape = _PROBES if quantity.curved else 1, len(offset)
    probes = on_kink * _REACH * np.random.RandomState(0).standard_normal(shape)

    def misses(u: Vector) -> Vector:
        levels = jax.vmap(lambda probe: quantity(centre + origin.cov_root @ (u + probe)))(probes)
        return jnp.where(origin.independent, levels - path.anchor - s * path.direction, 0.0).ravel()

    def statistic(u: Vector) -> Scalar:
        return objective.statistic(centre + origin.cov_root @ u, dual_solution)  # type: ignore[no-any-return]

    # Most constraints repeat others. The pseudo-inverse keeps one for each bound direction.
    slopes = frozen(jax.jacfwd(misses)(offset))
    sizes = jnp.maximum(jnp.linalg.norm(slopes, axis=1), 1e-150)
    rtol = jnp.where(on_kink, _SAME_BRANCH, 1e-10)
    inverse = jnp.linalg.pinv(slopes / sizes[:, None], rtol) / sizes[None]
    height, gradient = jax.value_and_grad(statistic)(offset)
    miss, pull_back = jax.vjp(misses, offset)
    stationary = gradient - pull_back((frozen(gradient) + change) @ inverse)[0]
    feasible = inverse @ (miss - slopes @ change) + change
    return stationary, feasible, value - height, s if path.goal is None else value - path.goal


def _solve_dual(objective: Any, origin: LocalModel, theta: Parameters) -> Any:
    def unfinished(state: Any) -> Scalar:
        return (state[1] > _SOLVED) & (state[2] < _MOST_EXPANSIONS)

    def advance(state: Any) -> Any:
        found = objective.expand(theta, origin.cov_root, state[0], origin.dual_jacobian, still)
        return found.dual_solution, found.error, state[2] + 1

    still, state = 0 * origin.gradient, (origin.dual_solution, jnp.full((), jnp.inf), 0)
    return jax.lax.while_loop(unfinished, advance, state)[0]
