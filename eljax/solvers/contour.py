"""A level set of the profile in two quantities: its boundary and its area.

Rays from the estimate come first. If their lengths do not form a smooth curve, the region is
not star-shaped, or too thin for them, and its boundary is followed step by step instead.
Both work in the plane in which the estimate's covariance is the identity.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status
from eljax.solvers.expansion import Surface
from eljax.solvers.implicit import already_computed, frozen, zeros_batched_like
from eljax.solvers.linalg import cross, dot
from eljax.solvers.local_model import LocalModel, Track, length
from eljax.solvers.marching import March, aim, begin_march, march_on, quarter_turn
from eljax.solvers.path import Ending, Search
from eljax.solvers.profile import reach
from eljax.solvers.restarts import is_doubtful, restarts, search

RAYS = 64
_ANGLE = 2 * np.pi / RAYS
_DIRECTIONS = np.stack([f((np.arange(RAYS) + 0.5) * _ANGLE) for f in (np.cos, np.sin)], axis=1)
# By how much a ray's length may differ, as a share, from what its neighbour predicts.
_SMOOTH = 0.01
# The same where the profile has rival basins. The boundary then has corners where one takes over
# from another, which rays see and a march, staying in its basin, does not.
_CORNERED = 0.15


class _Survey(NamedTuple):
    count: Array
    radii: Array
    flares: Array  # the derivative of each log radius in the angle
    endings: Array
    last: LocalModel
    march: March

    def is_rough(self, tolerance: Array) -> Array:
        growth = jnp.log(jnp.roll(self.radii, -1) / self.radii)
        predicted = _ANGLE * (jnp.roll(self.flares, -1) + self.flares) / 2
        rough = (jnp.abs(growth - predicted) > tolerance).any()
        return rough & (self.endings == Ending.ARRIVED).all()


def outline(
    surface: Surface, quantity: Any, goal: Array, plan: Search
) -> tuple[Array, Array, Array]:
    """`RAYS` points in order around the boundary, the area, and a status."""
    start, axes = plan.start, plan.start.axes
    cornered = restarts(quantity, plan, has_goal=True) & is_doubtful(frozen(goal), plan)
    tolerance = jnp.where(cornered, _CORNERED, _SMOOTH)
    survey = _survey(*frozen((surface, quantity, goal)), plan, axes, tolerance)

    _, units, convex, settings = plan

    def exact_radii(inputs: Any) -> Array:
        surface, quantity, goal, start, units, axes = inputs

        def radius(direction: Array) -> Array:
            track = Track(quantity, start.level, dot(axes, direction), goal)
            return reach(surface, track, Search(start, units, convex, settings))[0]

        return jax.lax.map(radius, _DIRECTIONS)

    radii = already_computed(
        exact_radii, survey.radii, (surface, quantity, goal, start, units, axes)
    )
    marched, march = survey.is_rough(tolerance), survey.march
    # The march has no derivatives. This makes them NaN, where they would otherwise be zero.
    zero = zeros_batched_like(radii.sum())
    unknown = already_computed(lambda x: x * jnp.where(marched, jnp.nan, 0.0), zero, radii.sum())
    area = jnp.where(marched, march.area + unknown, _ANGLE * dot(radii, radii) / 2)
    points = radii[:, None] * _DIRECTIONS
    points = jnp.where(marched & jnp.isfinite(area), march.spaced(RAYS) + unknown, points)
    far = jnp.isinf(points).any(axis=1, keepdims=True)
    offsets = cross(jnp.where(far, _DIRECTIONS, points), axes) * jnp.where(far, jnp.inf, 1.0)
    status = first_status(
        (~start.independent.all(), Status.SINGULAR),
        ((survey.endings == Ending.EXHAUSTED).any(), Status.NOT_CONVERGED),
        (marched & ~march.closed, Status.NOT_CONVERGED),
    )
    return start.level + offsets, area * axes[0, 0] * axes[1, 1], status


def _survey(
    surface: Surface, quantity: Any, goal: Array, plan: Search, axes: Array, tolerance: Array
) -> _Survey:
    """Rays and march share one loop, so that the walk is compiled once."""
    start = plan.start

    def unfinished(state: _Survey) -> Array:
        return (state.count < RAYS) | (state.is_rough(tolerance) & state.march.unfinished)

    def find_point(state: _Survey) -> _Survey:
        on_ray = state.count < RAYS
        ray = jnp.zeros(2), jnp.asarray(_DIRECTIONS)[state.count], jnp.zeros(()), start
        origin, direction, s, model = select(on_ray, ray, (*aim(state.march), state.last))
        track = Track(quantity, start.level + dot(axes, origin), dot(axes, direction), goal)
        end = search(surface, track, plan, s, model)

        s = jnp.where(end.ending == Ending.UNBOUNDED, jnp.inf, end.s + end.s_step)
        point, normal = origin + s * direction, dot(end.prices, axes)
        normal /= length(normal)
        march, kept = march_on(state.march, point, normal, s, end.ending == Ending.ARRIVED)
        flare = -dot(normal, quarter_turn(direction)) / dot(normal, direction)
        current = jnp.arange(RAYS) == state.count
        return _Survey(
            state.count + 1,
            jnp.where(current, s, state.radii),
            jnp.where(current, flare, state.flares),
            jnp.where(current, end.ending, state.endings),
            select(on_ray | kept, end.here, state.last),
            select(on_ray, begin_march(point, normal), march),
        )

    blank, march = jnp.zeros(RAYS), begin_march(jnp.zeros(2), jnp.zeros(2))
    state = _Survey(jnp.int32(0), blank, blank, jnp.zeros(RAYS, jnp.int32), start, march)
    return jax.lax.while_loop(unfinished, find_point, state)
