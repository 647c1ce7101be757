"""A small problem with equality constraints, by multipliers (Hestenes, 1969; Powell, 1969).

Each round minimises f + λᵀc + ρ |c|² / 2 by Newton's method, and then moves λ. It needs no
feasible start, and no constraint needs a gradient: at the edge of a range, they have none.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status
from eljax.solvers.implicit import frozen, implicit
from eljax.solvers.linalg import dot
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import Matrix, Scalar, Vector

# A callable pytree from x to f and c. The unknowns and both results have units of about 1.
Problem: TypeAlias = Callable[[Vector], tuple[Scalar, Vector]]

# The penalty grows by this factor after a round that did not shrink the constraints by as much.
_GROWTH = 20.0
# Past this penalty, rounding is all that is left of a constraint that can be met.
_LARGEST_PENALTY = 1e22
# A constraint that is still missed then, with a multiplier above this, cannot be met.
_PROHIBITIVE = 1e6
# A run that stops this near its constraints competes with those that converged.
_NEARLY_FEASIBLE = 1e-4
_ARMIJO = 1e-4  # the customary share of the predicted fall that a step must achieve
_ROUNDING = 1e-14  # a relative rise in f that is only the rounding of its sum
_SHORTEST = 1e-9  # backtracking ends at this share of a step
_FLAT, _FLAT_SHARE = 1e-9, 1e-15  # the least curvature, and what the largest adds to that


class _Round(NamedTuple):
    x: Vector
    multipliers: Vector
    penalty: Scalar
    miss: Scalar  # the largest constraint when the multipliers last moved
    status: Scalar
    steps: Scalar | int


def minimise_subject_to(
    problem: Problem, starts: Matrix, needed: Scalar, settings: Settings
) -> tuple[Vector, Scalar, Scalar]:
    """The best x from any row of `starts`, its f, and a status. It is free unless `needed`."""
    fixed = frozen(problem)

    def run(start: Vector) -> tuple[Array, Array, Array, Array]:
        x, multipliers, _, miss, status, _ = _solve(fixed, start, needed, settings)
        competes = (status != Status.OUTSIDE_HULL) & (miss < _NEARLY_FEASIBLE)
        merit = fixed(x)[0] + _NEARLY_FEASIBLE * (status != Status.CONVERGED)
        return x, multipliers, status, jnp.where(competes, merit, jnp.inf)

    points, multipliers, statuses, merits = jax.lax.map(run, frozen(starts))
    best = jnp.argmin(merits)
    status = jnp.where(merits[best] < jnp.inf, statuses[best], statuses.max())
    solved = status == Status.CONVERGED
    root = jnp.where(solved, points[best], starts[0]), solved * multipliers[best]
    x, _ = implicit(_optimality, root, problem, solved)
    return x, problem(x)[0], status


def _optimality(root: tuple[Array, Array], problem: Problem) -> tuple[Array, Array]:
    x, multipliers = root
    return jax.grad(lambda x: problem(x)[0] + dot(multipliers, problem(x)[1]))(x), problem(x)[1]


def _solve(problem: Problem, start: Vector, needed: Scalar, settings: Settings) -> _Round:
    def advance(state: _Round) -> _Round:
        def augmented(x: Vector) -> Array:
            value, misses = problem(x)
            return value + dot(state.multipliers + state.penalty * misses / 2, misses)

        x, settled, stationary = _newton_step(augmented, state.x, settings.tol / 100)
        value, misses = problem(x)
        multipliers, miss = state.multipliers + state.penalty * misses, jnp.abs(misses).max()
        met = jnp.abs(dot(multipliers, misses)) < settings.tol * (1 + jnp.abs(value))
        met &= miss < settings.tol
        spent = state.penalty > _LARGEST_PENALTY
        infeasible = settled & spent & (jnp.abs(multipliers).max() > _PROHIBITIVE)
        verdicts = (stationary & met, Status.CONVERGED), (infeasible, Status.OUTSIDE_HULL)
        status = first_status(*verdicts, otherwise=Status.NOT_CONVERGED)
        grows = settled & (miss * _GROWTH > state.miss) & ~met & ~spent
        kept = select(settled, (multipliers, miss), (state.multipliers, state.miss))
        penalty = state.penalty * jnp.where(grows, _GROWTH, 1.0)
        return _Round(x, kept[0], penalty, kept[1], status, state.steps + 1)

    def unfinished(state: _Round) -> Array:
        return needed & (state.status == Status.NOT_CONVERGED) & (state.steps < settings.max_steps)

    zero, unsolved = jnp.zeros(jax.eval_shape(problem, start)[1].shape), Status.NOT_CONVERGED
    state = _Round(start, zero, jnp.ones(()), jnp.full((), jnp.inf), jnp.int32(unsolved), 0)
    return jax.lax.while_loop(unfinished, advance, state)


def _newton_step(function: Callable[[Vector], Scalar], x: Vector, tol: float) -> tuple[Array, ...]:
    """The next point, whether no more is to be gained, and whether that is for want of slope.

    Eigenvalues count by their size, and Armijo backtracks (Nocedal and Wright, 2006, chapter 3).
    """

    def slope(x: Vector) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(function)(x)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(x)
    curvatures, axes = jnp.linalg.eigh(hessian)
    flat = _FLAT + _FLAT_SHARE * jnp.abs(curvatures).max()
    slopes, radius = dot(gradient, axes), 1 + jnp.abs(x).max() / 2
    moves = jnp.clip(-slopes / jnp.maximum(jnp.abs(curvatures), flat), -radius, radius)
    decrement = -dot(slopes, moves)
    # The edge of a range is a stationary point. Once it pays to leave it, it is a saddle.
    saddle = (curvatures[0] < -1e3 * flat) & (decrement < 1e-3)
    moves = moves.at[0].add(saddle * jnp.where(slopes[0] > 0, -0.5, 0.5))
    step, scale = dot(axes, moves), 1 + jnp.abs(value)

    def too_long(trial: tuple) -> Scalar:
        length, reached = trial
        enough = reached <= value - _ARMIJO * length * decrement + _ROUNDING * scale
        return ~enough & (length > _SHORTEST)

    def shorten(trial: tuple) -> tuple:
        return trial[0] / 3, function(x + trial[0] / 3 * step)

    length, reached = jax.lax.while_loop(too_long, shorten, (3.0, jnp.full((), jnp.inf)))
    settled = ~(value - reached > tol * scale)
    x = jnp.where(reached <= value + _ROUNDING * scale, x + length * step, x)
    return x, settled, settled & (decrement < 100 * tol * scale)
