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
from eljax.solvers.shapes import CovRoot, Parameters, PerRow, Values, Vector

# The outer search repeats the solve at nearly the same point, so a rough one is enough. One
# that takes longer than this was started too far away, and a shorter outer step is cheaper.
_ROUGH_STEP, _MOST_STEPS = 0.1, 8
# A user's optimizer compares values in its line search, so its solves get this goal and limit.
_FINE = 1e-4, 24


def solve_warm(
    values: Values,
    weights: PerRow,
    guess: Multiplier,
    divergence: Divergence,
    goal: float = _ROUGH_STEP,
    limit: int = _MOST_STEPS,
) -> tuple[Multiplier, Array, Array, Array]:
    """The multiplier, each row's λᵀg, the statistic (inf on failure) and the error left in it."""
    z = row_scores(values, weights, guess.value)
    # The masses of a solution add up to at most the weights. A guess far from that is shrunk.
    lowest, total = z.min(), dot(weights, divergence.slope(z))
    near = (lowest > divergence.lowest) & (total < 4 * weights.sum())
    shrink = jnp.where(near, 1.0, 0.9 / jnp.maximum(-lowest, 0.9))
    white = OwnColumns.of(values, weights, guess.whitener)
    ascent = ascend(white, weights, shrink * z, divergence, goal, limit)
    multiplier = shrink * guess.value + dot(ascent.moved, guess.whitener)
    found = Multiplier(multiplier, dot(ascent.factor, guess.whitener))
    solved = (ascent.size <= goal) & (jnp.diagonal(ascent.factor) > 0).all()
    value = jnp.where(solved, objective(ascent.z, weights, divergence), jnp.inf)
    error = jnp.where(ascent.separates, jnp.inf, ascent.size**2 * ascent.decrement)
    return found, ascent.z, value, error


def evaluate_dual(
    values: Values, weights: PerRow, guess: Multiplier, divergence: Divergence
) -> tuple[Array, Multiplier]:
    """The maximum (inf on failure) with its first derivative only, and the multiplier."""
    found, _, value, _ = solve_warm(frozen(values), weights, guess, divergence, *_FINE)
    z = row_scores(values, weights, found.value)
    slope = 2 * dot(frozen(weights * divergence.slope(z)), z)
    return value + jnp.where(jnp.isfinite(value), slope - frozen(slope), 0.0), found


def expand_dual(
    equations: Callable[[Array], Array],
    weights: PerRow,
    theta: Parameters,
    cov_root: CovRoot,
    guess: Multiplier,
    divergence: Divergence,
) -> QuadraticModel:
    """The expansion of the maximum for the r × n `equations(theta)`.

    The gradient is the envelope theorem's, and the Hessian a Schur complement (Owen, 2001, ch. 12).
    """
    values = equations(theta)
    found, z, value, error = solve_warm(values, weights, guess, divergence)
    masses = weights * divergence.slope(z)
    curvatures = weights * divergence.curvature(z)

    def first_order(theta: Parameters) -> tuple[Array, Array, Array]:
        values, pull_back = jax.vjp(equations, theta)
        (gradient,) = pull_back(found.value[:, None] * masses)
        return dot(gradient, cov_root), dot(values, masses), dot(found.value, values)

    def along(direction: Vector) -> tuple[Array, Array, Array]:
        return jax.jvp(first_order, (theta,), (direction,))[1]  # type: ignore[no-any-return]

    second, totals, scores = map_directions(along, cov_root.T, values.size)
    mixed = cross(found.whitener, totals - cross(scores * curvatures, values))
    convex = 2 * cross(mixed.T, mixed.T)
    concave = 2 * cross(scores * curvatures, scores)
    hessian = convex + second + second.T - concave
    dual_jacobian = dot(found.whitener.T, mixed)
    return QuadraticModel(
        value, 2 * dot(scores, masses), hessian, convex, concave, error, found, dual_jacobian
    )
