"""Finishing where a function of the parameters has a kink, such as max(a, b) along a = b.

Newton's method sees one side of a kink at a time, and stalls there. BFGS with a weak Wolfe line
search learns the ridge from the change of the gradient across it (Lewis and Overton, 2013).
The constraint becomes an exact penalty, which is one more kink.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.solvers.linalg import dot
from eljax.solvers.profile.local_model import ConstraintPath, length
from eljax.solvers.profile.problem import Problem
from eljax.solvers.shapes import Matrix, Parameters, Scalar, Vector

# A penalty is exact above the constraint's multiplier. In standard errors that is about twice
# the root of the statistic for a test, and its inverse for the end of an interval.
_TEST_PENALTY, _END_PENALTY = 200.0, 5.0
# Convergence is linear, and each parameter has a curvature to learn.
_EVALUATIONS, _EVALUATIONS_EACH = 300, 40
# In standard errors: the shortest step worth trying, and how nearly a constraint must then hold.
_SHORTEST, _FEASIBLE = 1e-11, 1e-6
# That is by the slope at the estimate, unless the slope at the end is this many times less.
_FADED = 100.0
# No penalty balances a steeper slope: the search has stalled at the hull, and not on a kink.
_STEEPEST = 1e3 * _TEST_PENALTY
# Wolfe's two conditions, with the usual shares of the first slope.
_DESCENT, _FLATTENING = 1e-4, 0.7


class Point(NamedTuple):
    """The penalised value and its gradient at `u`, and whatever else came with them."""

    u: Vector
    value: Scalar
    gradient: Vector
    extra: Any


def over_kinks(
    problem: Problem, path: ConstraintPath, theta: Parameters, value: Scalar, dual_solution: Any
) -> tuple[Array, Array, Array, Array]:
    """From a feasible `theta`: the best parameters, their statistic, and whether that is sound.

    The last result counts the evaluations. With a goal, the quantity is a scalar.
    """
    objective, quantity, origin = problem.objective, problem.quantity, problem.origin
    cov_root, zero = origin.cov_root, jnp.zeros_like(origin.gradient)
    # The slope at the estimate alone is too small a scale beside a saddle.
    secant = jnp.abs(quantity(theta) - origin.level) / jnp.sqrt(1 + jnp.abs(value - origin.value))
    scale = jnp.maximum(jnp.sqrt((origin.slopes**2).sum(1)), secant)

    def misfit(u: Vector) -> Vector:
        return (quantity(theta + dot(cov_root, u)) - path.anchor) / scale

    def penalised(u: Vector, statistic: Scalar) -> Scalar:
        if path.goal is None:
            return statistic + _TEST_PENALTY * jnp.abs(misfit(u)).sum()
        excess = jnp.maximum(statistic - path.goal, 0.0)
        return _END_PENALTY * excess - dot(misfit(u), jnp.sign(path.direction))

    def evaluate(u: Vector, near: Point) -> Point:
        found = objective.expand(
            theta + dot(cov_root, u), cov_root, near.extra[1], origin.dual_jacobian, zero
        )
        total, (direct, weight) = jax.value_and_grad(penalised, (0, 1))(u, found.value)
        return Point(u, total, direct + weight * found.gradient, (found.value, found.dual_solution))

    unsolved = Point(zero, jnp.full((), jnp.inf), zero, (value, dual_solution))
    best, count, settled = bfgs(evaluate, unsolved, _EVALUATIONS + _EVALUATIONS_EACH * len(zero))
    statistic = best.extra[0]
    sound = settled & jnp.isfinite(best.value)
    if path.goal is None:
        # A function may only tend to its value, as exp(b) does to 0. Its slope then fades as fast.
        slopes = jnp.sqrt((jax.jacfwd(misfit)(best.u) ** 2).sum(1))
        sound &= (jnp.abs(misfit(best.u)) <= _FEASIBLE * jnp.fmin(_FADED * slopes, 1.0)).all()
    else:
        sound &= statistic - path.goal < _FEASIBLE
    sound &= length(best.gradient) < _STEEPEST
    return theta + dot(cov_root, best.u), statistic, sound, count


class _Search(NamedTuple):
    point: Point
    inverse_hessian: Matrix
    direction: Vector
    share: Scalar
    bracket: Vector
    taken: Scalar


def bfgs(
    evaluate: Callable[[Array, Point], Point], start: Point, limit: int
) -> tuple[Point, Array, Array]:
    """The least point found from `start`, whose value is inf, the count, and whether it settled."""
    identity, unbracketed = jnp.eye(len(start.u)), jnp.array([0.0, jnp.inf])

    def advance(state: _Search) -> _Search:
        point, inverse, direction, share, (low, high), count = state
        trial = evaluate(point.u + share * direction, point)
        slope = dot(point.gradient, direction)
        descends = trial.value < point.value + _DESCENT * share * slope
        descends &= jnp.isfinite(trial.gradient).all()
        flattens = dot(trial.gradient, direction) >= _FLATTENING * slope
        low, high = jnp.where(descends, share, low), jnp.where(descends, high, share)
        bisected = jnp.where(jnp.isinf(high), 2 * low, (low + high) / 2)
        retry = state._replace(share=bisected, bracket=jnp.stack([low, high]))

        step, change = jnp.subtract(trial.u, point.u), jnp.subtract(trial.gradient, point.gradient)
        curvature = dot(step, change)
        mixing = identity - jnp.outer(step, change) / curvature
        updated = dot(dot(mixing, inverse), mixing.T) + jnp.outer(step, step) / curvature
        inverse = jnp.where(curvature > 0, updated, inverse)
        direction = -dot(inverse, trial.gradient)
        share = 1 / jnp.maximum(length(direction), 1.0)
        moved = _Search(trial, inverse, direction, share, unbracketed, count)
        return select(descends & flattens, moved, retry)._replace(taken=count + 1)

    def moving(state: _Search) -> Scalar:
        untried = state.share - state.bracket[0]
        return (state.taken == 0) | (untried * length(state.direction) > _SHORTEST)

    state = _Search(start, identity / 2, 0 * start.u, jnp.ones(()), unbracketed, jnp.int32(0))
    state = jax.lax.while_loop(lambda state: moving(state) & (state.taken < limit), advance, state)
    return state.point, state.taken, ~moving(state)
