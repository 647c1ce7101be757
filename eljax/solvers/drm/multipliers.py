"""The method of multipliers (Hestenes, 1969; Powell, 1969), where Newton's method fails.

The proximal term c |μ − anchor|² / 2 gives D a least value in the multipliers μ at every tilt, even
where constraints repeat or contradict each other. That value is the augmented Lagrangian
(Rockafellar, 1976), which a trust region maximises in the tilts. The anchor then moves to μ and
c shrinks, until the constraints hold or the multipliers diverge.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import select
from eljax.base.status import Status, first_status
from eljax.solvers.drm.dual import Constraints, Pool, expand, terms_at
from eljax.solvers.drm.pivoting import solve
from eljax.solvers.linalg import dot
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import Matrix, Scalar, Vector

# The first c / n, and its factor in each round. A larger first c lets the tilts return to the fit,
# and lose the outliers that they need.
_FIRST_WEIGHT, _SHRINKAGE = 1e-3, 0.03
# Multipliers this large leave some observations no mass: the constraints cannot be met. Rounding
# may stall them sooner, and then the smaller size says the same.
_DIVERGED, _STALLED = 1e7, 3e3
# No row's h loses more than this share in one step. Since log(1 + z) > z − z² for z > −0.68,
# a Newton step that is so shortened lowers D, and needs no line search.
_LARGEST_FALL = 0.65
# The squared decrement at which the tilts have done enough for a round that is not the last.
_AT_REST = 1e-3
# A step must gain this share of what its slope promises, give or take the rounding of each row.
_SUFFICIENT, _ROUNDING = 0.1, 1e-11
_INNER_STEPS = 50  # tilts whose multipliers need more are rejected, and nearer ones are tried
_FLAT, _LEAST_RADIUS = 1e-12, 1e-12  # the least curvature for each row, and the least trust radius


class _Reduced(NamedTuple):
    """The augmented Lagrangian to second order in the tilts. `dual_jacobian` is μ's slope."""

    point: Vector
    value: Scalar
    gradient: Vector
    hessian: Matrix
    dual_jacobian: Matrix
    error: Scalar | float


def method_of_multipliers(
    pool: Pool, constraints: Constraints, settings: Settings, floor: Scalar | float, needed: Scalar
) -> tuple[Vector, Scalar, Scalar]:
    """The saddle point, D and a status, from equal populations, which give every row some mass.

    The value only falls from round to round, so the search ends once that is below `floor`.
    """
    size, n = pool.tilt_count, pool.sizes.sum()
    zero = jnp.zeros(size + len(pool.totals) + len(constraints.cuts))

    def minimised(point: Vector, c: Scalar, anchor: Vector) -> _Reduced:
        return jax.lax.while_loop(
            lambda s: (s[0].error > settings.tol) & (s[1] < min(settings.max_steps, _INNER_STEPS)),
            lambda s: (multiplier_step(pool, constraints, s[0].point, c, anchor), s[1] + 1),
            (_unsolved(point, size), 0),
        )[0]

    def advance(state: tuple) -> tuple:
        here, step, radius, weight, anchor, _, count = state
        trial = minimised(here.point + step, n * weight, anchor)
        length = jnp.linalg.norm(step[:size])
        gain = trial.value - here.value + _ROUNDING * n
        rises = (length == 0) | (gain > _SUFFICIENT * dot(here.gradient, step[:size]))
        accepted = rises & (trial.error <= _AT_REST)
        here = select(accepted, trial, here)
        radius = jnp.where(accepted, jnp.maximum(radius, 2 * length), length / 4)

        curvatures, axes = jnp.linalg.eigh(here.hessian) if size else (zero[:0], here.hessian)
        slopes, curvatures = dot(here.gradient, axes), jnp.abs(curvatures) + _FLAT * n
        decrement = (slopes**2 / curvatures).sum()
        move = dot(axes, slopes / jnp.maximum(curvatures, jnp.abs(slopes) / radius))
        multipliers = here.point[size:]
        penalty = n * weight * ((multipliers - anchor) ** 2).sum()
        at_rest = accepted & (decrement <= _AT_REST * jnp.minimum(penalty, 1.0) + settings.tol)
        converged = at_rest & ((penalty <= settings.tol) | (here.value < floor))
        diverged = jnp.linalg.norm(multipliers) > _DIVERGED
        verdicts = (converged, Status.CONVERGED), (diverged, Status.OUTSIDE_HULL)
        status = first_status(*verdicts, otherwise=Status.NOT_CONVERGED)
        step = jnp.where(at_rest, 0.0, jnp.append(move, dot(here.dual_jacobian, move)))
        weight, anchor = select(at_rest, (weight * _SHRINKAGE, multipliers), (weight, anchor))
        return here, step, radius, weight, anchor, status, count + 1

    def unfinished(state: tuple) -> Scalar:
        *_, radius, _, _, status, count = state
        may_go_on = (count < settings.max_steps) & (radius > _LEAST_RADIUS)
        return (status == Status.NOT_CONVERGED) & may_go_on

    status = first_status((needed, Status.NOT_CONVERGED))
    start = _unsolved(zero, size), zero, 1.0, _FIRST_WEIGHT, zero[size:], status, 0
    here, *_, status, _ = jax.lax.while_loop(unfinished, advance, start)
    stalled = (status == Status.NOT_CONVERGED) & (jnp.linalg.norm(here.point[size:]) > _STALLED)
    status = first_status((stalled, Status.OUTSIDE_HULL), otherwise=status)
    return here.point, here.value, status


def multiplier_step(
    pool: Pool, constraints: Constraints, point: Vector, c: Scalar, anchor: Vector
) -> _Reduced:
    """One damped Newton step in μ on D + c |μ − anchor|² / 2, at the tilts of `point`."""
    size = pool.tilt_count
    _, value, gradient, hessian = expand(pool, point, constraints)
    multipliers, mixed = point[size:], hessian[:size, size:]
    proximal = c * (multipliers - anchor)
    slope, convex = gradient[size:] + proximal, hessian[size:, size:] + c * jnp.eye(len(anchor))
    solved = -solve(convex, jnp.column_stack([slope, mixed.T]))
    step, dual_jacobian, error = solved[:, 0], solved[:, 1:], -dot(slope, solved[:, 0])
    shares = terms_at(pool, point, constraints).shares * (pool.weights > 0)
    step *= _LARGEST_FALL / jnp.maximum(-dot(step, shares).min(), _LARGEST_FALL)
    # A start at which some h is not positive is drawn towards μ = 0, where all are.
    lowest = (1 / (1 - dot(multipliers, shares))).min()
    inside = jnp.isfinite(value)
    moved = jnp.where(inside, multipliers + step, multipliers * 0.9 / (1 - lowest))
    left = jnp.where(inside | (lowest > 0), jnp.abs(error + 0 * value), jnp.inf)
    value += (dot(proximal, multipliers - anchor) - error) / 2
    gradient = gradient[:size] + dot(mixed, step)
    hessian = hessian[:size, :size] + mixed @ dual_jacobian
    return _Reduced(jnp.append(point[:size], moved), value, gradient, hessian, dual_jacobian, left)


def _unsolved(point: Vector, size: int) -> _Reduced:
    dual_jacobian = jnp.zeros((len(point) - size, size))
    return _Reduced(point, jnp.zeros(()), jnp.zeros(size), jnp.eye(size), dual_jacobian, jnp.inf)
