"""The dual's maximum as a function of the parameters, to second order, from a warm start."""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.dual.ascent import OwnColumns, ascend
from eljax.solvers.dual.divergences import Divergence
from eljax.solvers.dual.maximum import Multiplier, row_scores
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import cross, dot, eliminate, map_directions
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.shapes import CovRoot, Parameters, PerRow, Values, Vector

# The outer search repeats the solve at nearly the same point, so a rough one is enough. One
# that takes longer than this was started too far away, and a shorter outer step is cheaper.
_ROUGH_STEP, _MOST_STEPS = 0.1, 8
# A user's optimizer compares values in its line search, so its solves get this goal and limit.
_FINE = 1e-4, 24
# A statistic that is steep, kinked or not the dual's maximum depends more on what is left in λ.
_CAREFUL = 1e-5, 32


class Sample(Protocol):
    """Equations as functions of the parameters, and how often each of their columns occurs."""

    @property
    def counts(self) -> PerRow: ...

    @property
    def factored(self) -> bool:
        """Whether `scores` forms nothing as large as `values`."""

    def values(self, theta: Parameters) -> Values: ...

    def scores(self, theta: Parameters, multiplier: Vector) -> PerRow:
        """λᵀ times each of the `values`."""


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
    # A guess with far more mass than a solution can have is shrunk.
    lowest, total = z.min(), dot(weights, divergence.slope(z))
    near = (lowest > divergence.lowest) & (total < 4 * divergence.most_mass(z, weights))
    safe = 0.9 * min(-divergence.lowest, 1.0)
    shrink = jnp.where(near, 1.0, safe / jnp.maximum(-lowest, safe))
    white = OwnColumns.of(values, weights, guess.whitener)
    ascent = ascend(white, weights, shrink * z, divergence, goal, limit)
    multiplier = shrink * guess.value + dot(ascent.moved, guess.whitener)
    found = Multiplier(multiplier, dot(ascent.factor, guess.whitener))
    solved = (ascent.size <= goal) & ~ascent.separates & (jnp.diagonal(ascent.factor) > 0).all()
    value = jnp.where(solved, divergence.statistic(ascent.z, weights), jnp.inf)
    error = jnp.where(ascent.separates, jnp.inf, ascent.size**2 * ascent.decrement)
    return found, ascent.z, value, error


def evaluate_dual(
    values: Values, weights: PerRow, guess: Multiplier, divergence: Divergence
) -> tuple[Array, Multiplier]:
    """The maximum (inf on failure) with its first derivative only, and the multiplier."""
    found, solved, value, _ = solve_warm(frozen(values), weights, guess, divergence, *_FINE)
    if divergence.is_maximum:
        z = row_scores(values, weights, found.value)
        slope = 2 * dot(frozen(weights * divergence.slope(z)), z)
    else:
        found, lagrangian = _nested(frozen(values), weights, found, solved, divergence)
        slope = lagrangian(values, found.value)
        value = jnp.where(jnp.isfinite(value), frozen(slope), value)
    return value + jnp.where(jnp.isfinite(value), slope - frozen(slope), 0.0), found


def _nested(
    values: Values, weights: PerRow, found: Multiplier, z: PerRow, divergence: Divergence
) -> tuple[Multiplier, Callable[[Array, Array], Array]]:
    """The multiplier with an exact whitener, and a Lagrangian in the values and the multiplier.

    That is the statistic plus the multiple of the dual's gradient that makes it stationary in λ,
    so it has the envelope theorem, which the statistic itself lacks.
    """
    white = OwnColumns.of(values, weights, found.whitener)
    whitener = dot(eliminate(white.gram(weights * divergence.curvature(z)))[0], found.whitener)
    slope = dot(values, jax.grad(divergence.statistic)(z, weights))
    multiples = dot(dot(whitener, slope), whitener)

    def lagrangian(values: Values, multiplier: Vector) -> Array:
        z = row_scores(values, weights, multiplier)
        gradient = dot(values, weights * divergence.slope(z))
        return divergence.statistic(z, weights) + dot(multiples, gradient)

    return found._replace(whitener=whitener), lagrangian


def expand_dual(
    sample: Sample,
    theta: Parameters,
    cov_root: CovRoot,
    guess: Multiplier,
    divergence: Divergence,
) -> QuadraticModel:
    """The expansion of the statistic.

    The gradient is the envelope theorem's, and the Hessian a Schur complement (Owen, 2001, ch. 12).
    """
    values, weights = sample.values(theta), sample.counts
    limits = () if divergence.is_regular else _CAREFUL
    found, z, value, error = solve_warm(values, weights, guess, divergence, *limits)
    if not divergence.is_maximum:
        found, lagrangian = _nested(values, weights, found, z, divergence)
    masses = weights * divergence.slope(z)
    curvatures = weights * divergence.curvature(z)

    def first_order(theta: Parameters) -> tuple[Array, ...]:
        scores, pull_back = jax.vjp(sample.scores, theta, found.value)
        return *pull_back(masses), scores

    def along(direction: Vector) -> tuple[Array, Array, Array]:
        return jax.jvp(first_order, (theta,), (direction,))[1]  # type: ignore[no-any-return]

    cells = 0 if sample.factored else values.size
    second, totals, scores = map_directions(along, cov_root.T, cells)
    second = dot(second, cov_root)
    mixed = cross(found.whitener, totals - cross(scores * curvatures, values))
    convex = 2 * cross(mixed.T, mixed.T)
    concave = 2 * cross(scores * curvatures, scores)
    hessian = convex + second + second.T - concave
    dual_jacobian = dot(found.whitener.T, mixed)
    gradient = 2 * dot(scores, masses)
    if not divergence.is_maximum:

        def on_path(u: Vector) -> Array:
            multiplier = found.value + dot(dual_jacobian, u)
            return lagrangian(sample.values(theta + dot(cov_root, u)), multiplier)

        zero, identity = jnp.zeros_like(gradient), jnp.eye(len(gradient))
        (height, gradient), turn = jax.linearize(jax.value_and_grad(on_path), zero)
        hessian = map_directions(lambda u: turn(u)[1], identity, values.size)
        value = jnp.where(jnp.isfinite(value), height, value)
        convex, concave = (x * (weights.sum() / masses.sum()) for x in (convex, concave))
    return QuadraticModel(value, gradient, hessian, convex, concave, error, found, dual_jacobian)
