"""The method of multipliers for the density ratio model, where Newton's method fails.

A spring on the multipliers μ gives D a least value in them at every tilt, even where the
constraints repeat or contradict each other. That value is the likelihood less a penalty for
missing the constraints, so it can be climbed. The spring is then fixed anew and weakened, until
the constraints hold or the multipliers diverge.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status
from eljax.solvers.drm.dual import Constraints, Pool, expand, shares_of_height
from eljax.solvers.linalg import dot
from eljax.solvers.settings import Settings

# A stiffer first spring lets the tilts return to the fit, and lose the outliers that they need.
_FIRST_PENALTY, _WEAKENING = 1e-3, 0.03
# Multipliers this large leave some observations no mass: the constraints cannot be met. Rounding
# may stall them sooner, and then the smaller size says the same.
_DIVERGED, _STALLED = 1e7, 3e3
# No row's h loses more than this share in one step. Below 0.68, every step provably descends.
_LARGEST_FALL = 0.65
# The squared decrement at which the tilts have done enough for a spring that is not the last.
_AT_REST = 1e-3


class Result(NamedTuple):
    """The tilts and multipliers where the search ended, and D there."""

    point: Array
    value: Array
    status: Array


class _Reduced(NamedTuple):
    """D with the spring, at its least in μ, as a function of the tilts. μ moves by `dual_jacobian`."""

    point: Array
    value: Array
    gradient: Array
    hessian: Array
    dual_jacobian: Array
    error: Array


def climb(
    pool: Pool, constraints: Constraints, settings: Settings, floor: Array, needed: Array
) -> Result:
    """The constrained maximum, from equal populations, which give every observation some mass.

    The value only falls as the spring weakens, so the search ends once that is below `floor`.
    """
    size, n = pool.tilt_count, pool.sizes.sum()
    zero = jnp.zeros(size + len(pool.totals) + len(constraints.cuts))

    def advance(state: tuple) -> tuple:
        here, step, radius, penalty_weight, anchor, _, count = state
        trial = _reduce(pool, constraints, here.point + step, n * penalty_weight, anchor, settings)
        length = jnp.linalg.norm(step[:size])
        gain = trial.value - here.value + 1e-11 * n  # which allows for rounding
        rises = (length == 0) | (gain > 0.1 * dot(here.gradient, step[:size]))
        accepted = rises & (trial.error <= _AT_REST)
        here = select(accepted, trial, here)
        radius = jnp.where(accepted, jnp.maximum(radius, 2 * length), length / 4)

        curvatures, axes = jnp.linalg.eigh(here.hessian) if size else (zero[:0], here.hessian)
        slopes, curvatures = dot(here.gradient, axes), jnp.abs(curvatures) + 1e-12 * n
        decrement = (slopes**2 / curvatures).sum()
        move = dot(axes, slopes / jnp.maximum(curvatures, jnp.abs(slopes) / radius))
        multipliers = here.point[size:]
        stretch = multipliers - anchor
        penalty = n * penalty_weight * (stretch**2).sum()
        at_rest = accepted & (decrement <= _AT_REST * jnp.minimum(penalty, 1.0) + settings.tol)
        status = first_status(
            (at_rest & ((penalty <= settings.tol) | (here.value < floor)), Status.CONVERGED),
            (jnp.linalg.norm(multipliers) > _DIVERGED, Status.OUTSIDE_HULL),
            otherwise=Status.NOT_CONVERGED,
        )
        step = jnp.where(at_rest, 0.0, jnp.append(move, dot(here.dual_jacobian, move)))
        penalty_weight, anchor = select(
            at_rest, (penalty_weight * _WEAKENING, multipliers), (penalty_weight, anchor)
        )
        return here, step, radius, penalty_weight, anchor, status, count + 1

    def unfinished(state: tuple) -> Array:
        *_, radius, _, _, status, count = state
        return (status == Status.NOT_CONVERGED) & (count < settings.max_steps) & (radius > 1e-12)

    status = first_status((needed, Status.NOT_CONVERGED))
    start = _unsolved(zero, size), zero, 1.0, _FIRST_PENALTY, zero[size:], status, 0
    here, *_, status, _ = jax.lax.while_loop(unfinished, advance, start)
    stalled = (status == Status.NOT_CONVERGED) & (jnp.linalg.norm(here.point[size:]) > _STALLED)
    status = first_status((stalled, Status.OUTSIDE_HULL), otherwise=status)
    return Result(here.point, here.value, status)


def _reduce(
    pool: Pool,
    constraints: Constraints,
    point: Array,
    stiffness: Array,
    anchor: Array,
    settings: Settings,
) -> _Reduced:
    """Solve for the multipliers at the tilts of `point`, starting from its own."""
    size = pool.tilt_count

    def advance(state: tuple[_Reduced, Array]) -> tuple[_Reduced, Array]:
        point = state[0].point
        _, value, gradient, hessian = expand(pool, point, constraints)
        multipliers, mixed = point[size:], hessian[:size, size:]
        pull = stiffness * (multipliers - anchor)
        force, convex = gradient[size:] + pull, hessian[size:, size:]
        right = jnp.column_stack([force, mixed.T])
        solved = -jnp.linalg.solve(convex + stiffness * jnp.eye(len(anchor)), right)
        step, dual_jacobian, error = solved[:, 0], solved[:, 1:], -dot(force, solved[:, 0])
        shares = shares_of_height(pool, point, constraints)
        step *= _LARGEST_FALL / jnp.maximum(-dot(step, shares).min(), _LARGEST_FALL)
        # A start at which some h is not positive is drawn towards μ = 0, where all are.
        lowest = (1 / (1 - dot(multipliers, shares))).min()
        inside = jnp.isfinite(value)
        moved = jnp.where(inside, multipliers + step, multipliers * 0.9 / (1 - lowest))
        found = _Reduced(
            point.at[size:].set(moved),
            value + (dot(pull, multipliers - anchor) - error) / 2,
            gradient[:size] + dot(mixed, step),
            hessian[:size, :size] + mixed @ dual_jacobian,
            dual_jacobian,
            jnp.where(inside | (lowest > 0), jnp.abs(error + 0 * value), jnp.inf),
        )
        return found, state[1] + 1

    def unfinished(state: tuple[_Reduced, Array]) -> Array:
        return (state[0].error > settings.tol) & (state[1] < min(settings.max_steps, 50))

    return jax.lax.while_loop(unfinished, advance, (_unsolved(point, size), 0))[0]


def _unsolved(point: Array, size: int) -> _Reduced:
    dual_jacobian = jnp.zeros((len(point) - size, size))
    return _Reduced(point, jnp.zeros(()), jnp.zeros(size), jnp.eye(size), dual_jacobian, jnp.inf)
