"""The profile statistic and its level sets, with derivatives from the optimality conditions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.base.status import Status, first_status
from eljax.solvers.descent import Profile, for_optimizer
from eljax.solvers.expansion import Surface
from eljax.solvers.implicit import frozen, implicit
from eljax.solvers.linalg import dot
from eljax.solvers.local_model import Track
from eljax.solvers.path import Ending, Search, Walk
from eljax.solvers.restarts import search


class Optimum(NamedTuple):
    """The parameters under a hypothesis, and the statistic there."""

    theta: Array
    value: Array
    status: Array
    inner: Any  # nearly solved, and without derivatives


def minimise(surface: Surface, quantity: Any, value: Array, plan: Search) -> Optimum:
    """The least statistic where `quantity(theta) == value`: inf if no such theta is feasible."""
    curved = quantity.curved
    surface, quantity, plan = for_optimizer(surface, quantity, plan)
    start = plan.start
    track = Track(quantity, value, start.level - frozen(value))
    end = search(*frozen((surface, track)), plan, 1.0)
    # A component that cannot move by itself was left alone, and may not have its value.
    reached = end.here.level + dot(end.here.slopes, end.step)
    scale = jnp.abs(start.level) + jnp.abs(track.direction)
    missed = (~end.here.independent & (jnp.abs(reached - value) > 1e-9 * scale)).any()
    status = first_status(
        (~jnp.isfinite(track.direction).all(), Status.INVALID_INPUT),
        (curved & ~start.independent.all(), Status.SINGULAR),
        (end.ending == Ending.EXHAUSTED, Status.NOT_CONVERGED),
        ((end.ending == Ending.BLOCKED) | missed, Status.OUTSIDE_HULL),
    )
    solved = status == Status.CONVERGED
    theta, statistic, _ = _with_derivatives(surface, track, end, solved)
    statistic = jnp.where(status == Status.OUTSIDE_HULL, jnp.inf, statistic)
    inner = end.here.inner
    if isinstance(surface, Profile):
        theta, inner = surface.locate(theta, inner), inner.inner
    return Optimum(theta * jnp.where(solved, 1.0, jnp.nan), statistic, status, inner)


def reach(surface: Surface, track: Track, plan: Search) -> tuple[Array, Array]:
    """The first s at which the profile along a track reaches its goal (or inf), and a status."""
    end = search(*frozen((surface, track)), plan, 0.0)
    status = first_status(
        (track.quantity.curved & ~plan.start.independent.all(), Status.SINGULAR),
        (end.ending == Ending.EXHAUSTED, Status.NOT_CONVERGED),
    )
    moved = (end.ending == Ending.ARRIVED) & (end.s + end.s_step > 0)
    s = _with_derivatives(surface, track, end, moved)[2]
    return jnp.where(end.ending == Ending.UNBOUNDED, jnp.inf, s), status


def _with_derivatives(
    surface: Surface, track: Track, end: Walk, valid: Array
) -> tuple[Array, Array, Array]:
    root = jnp.zeros_like(end.step), end.prices, end.value, end.s + end.s_step
    offset, _, value, s = implicit(_optimality, root, (surface, track, end), valid)
    return end.theta + dot(end.here.frame, offset), value, s


def _optimality(unknowns: Any, inputs: Any) -> Any:
    offset, prices, value, s = unknowns
    surface, track, end = inputs
    here = end.here
    move = dot(here.to_drift, end.step)
    # The last step was never evaluated, so the inner solution has to catch up with it.
    inner = frozen(
        frozen(surface).expand(end.theta, here.frame, here.inner, here.drift, move).inner
    )

    def lagrangian(offset: Array) -> tuple[Array, tuple[Array, Array]]:
        theta = end.theta + here.frame @ offset
        statistic = surface.statistic(theta, inner)
        miss = track.quantity(theta) - track.anchor - s * track.direction
        miss = jnp.where(here.independent, miss, 0.0)
        return statistic - prices @ miss, (statistic, miss)

    gradient, (statistic, miss) = jax.grad(lagrangian, has_aux=True)(offset)
    return gradient, miss, value - statistic, s if track.goal is None else value - track.goal
