"""The dual's maximum as a function of the parameters, to second order, from a warm start."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.dual.ascent import OwnColumns, ascend
from eljax.solvers.dual.divergences import Divergence
from eljax.solvers.dual.maximum import Multiplier, objective, row_scores
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import cross, dot, map_directions
from eljax.solvers.objective import QuadraticModel

# The outer search repeats the solve at nearly the same point, so a rough one is enough. One
# that takes longer than this was started too far away, and a shorter outer step is cheaper.
_ROUGH_STEP, _MOST_STEPS = 0.1, 8


def solve_warm(
    values: Array,
    weights: Array,
    guess: Multiplier,
    divergence: Divergence,
    goal: float = _ROUGH_STEP,
    limit: int = _MOST_STEPS,
) -> tuple[Multiplier, Array, Array, Array]:
    """The multiplier, each row's λᵀg, the statistic (inf on failure) and the error left in it."""
    z = row_scores(values, weights, guess.value)
    lowest = z.min()
    shrink = jnp.where(lowest > divergence.lowest, 1.0, 0.9 * divergence.lowest / lowest)
    white = OwnColumns.of(values, weights, guess.whitener)
    ascent = ascend(white, weights, shrink * z, divergence, goal, limit)
    found = Multiplier(
        shrink * guess.value + dot(ascent.moved, guess.whitener), dot(ascent.factor, guess.whitener)
    )
    solved = (ascent.size <= goal) & (jnp.diagonal(ascent.factor) > 0).all()
    value = jnp.where(solved, objective(ascent.z, weights, divergence), jnp.inf)
    error = jnp.where(ascent.separates, jnp.inf, ascent.size**2 * ascent.decrement)
    return found, ascent.z, value, error


def evaluate_dual(
    values: Array, weights: Array, guess: Multiplier, divergence: Divergence
) -> tuple[Array, Multiplier]:
    """The maximum (inf on failure) with its first derivative only, and the multiplier."""
    found, _, value, _ = solve_warm(
        frozen(values), weights, guess, divergence, 1e-4, 3 * _MOST_STEPS
    )
    z = row_scores(values, weights, found.value)
    slope = 2 * dot(frozen(weights * divergence.slope(z)), z)
    return value + jnp.where(jnp.isfinite(value), slope - frozen(slope), 0.0), found


def expand_dual(
    equations: Callable[[Array], Array],
    weights: Array,
    theta: Array,
    cov_root: Array,
    guess: Multiplier,
    divergence: Divergence,
) -> QuadraticModel:
    """The expansion of the maximum for the r × n `equations(theta)`.

    The gradient is the envelope theorem's, and the Hessian a Schur complement.
    """
    values = equations(theta)
    found, z, value, error = solve_warm(values, weights, guess, divergence)
    pull = weights * divergence.slope(z)
    stiffness = weights * divergence.curvature(z)

    def first_order(theta: Array) -> tuple[Array, Array, Array]:
        values, pull_back = jax.vjp(equations, theta)
        (gradient,) = pull_back(found.value[:, None] * pull)
        return dot(gradient, cov_root), dot(values, pull), dot(found.value, values)

    def along(direction: Array) -> tuple[Array, Array, Array]:
        return jax.jvp(first_order, (theta,), (direction,))[1]  # type: ignore[no-any-return]

    second, totals, scores = map_directions(along, cov_root.T, values.size)
    mixed = cross(found.whitener, totals - cross(scores * stiffness, values))
    convex = 2 * cross(mixed.T, mixed.T)
    concave = 2 * cross(scores * stiffness, scores)
    hessian = convex + second + second.T - concave
    dual_jacobian = dot(found.whitener.T, mixed)
    return QuadraticModel(
        value, 2 * dot(scores, pull), hessian, convex, concave, error, found, dual_jacobian
    )
