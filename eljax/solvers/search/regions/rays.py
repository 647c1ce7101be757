"""A level set of the profile in two quantities: its boundary and its area.

The local search follows rays from the estimate, in the plane in which its covariance is the
identity. If their lengths do not form a smooth curve, or anything else is in doubt, the global
search in `contours` follows the edge of every part.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.base.status import Status, first_status
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import cross, dot
from eljax.solvers.profile.derivatives import Optimum, with_derivatives
from eljax.solvers.profile.local import solve_locally
from eljax.solvers.profile.local_model import ConstraintPath
from eljax.solvers.profile.problem import Problem
from eljax.solvers.search import doubt
from eljax.solvers.search.policy import escalate
from eljax.solvers.search.regions.contours import follow_edges
from eljax.solvers.search.regions.edge import BOUNDARY_POINTS, Edge
from eljax.solvers.shapes import Scalar, Vector

_RAYS = 64
_ANGLE = 2 * np.pi / _RAYS
_DIRECTIONS = np.stack([f((np.arange(_RAYS) + 0.5) * _ANGLE) for f in (np.cos, np.sin)], axis=1)
# By how much a ray's length may differ, as a share, from what its neighbour predicts.
_SMOOTH = 0.01
# A rival basin must win along a good part of the edge to change an area, and some ray of so many
# always has a high concavity, so a region bears more than a test.
_CONCAVE = 3 * doubt.CONCAVE


def outline(problem: Problem, goal: Scalar) -> tuple[Array, Array, Array]:
    """The boundary, the area and a status. Rows of NaN part the curves, and points may repeat."""
    objective, quantity, origin = problem.objective, problem.quantity, problem.origin
    edge = escalate(_local, follow_edges, (problem, goal), problem.settings.effort)

    def shift(item: tuple[Optimum, Array, Array, Array]) -> Scalar:
        optimum, point, outwards, reached = item
        path = ConstraintPath(point, outwards, goal)
        return with_derivatives(objective, quantity, origin, path, optimum, reached).s

    # These are zero, and carry the derivatives: how far each point moves outwards.
    shifts = jax.lax.map(shift, (edge.optima, edge.points, edge.outwards, edge.reached))
    area = edge.area + dot(edge.widths + edge.fans * shifts / 2, shifts)
    boundary = (edge.points + shifts[:, None] * edge.outwards) + edge.hidden
    status = first_status(
        (jnp.isnan(origin.theta).any(), Status.NOT_CONVERGED),
        (~jnp.all(origin.independent), Status.SINGULAR),
        otherwise=edge.status,
    )
    return boundary, area, status


def _local(operands: tuple[Problem, Array]) -> tuple[Edge, Array]:
    problem, goal = operands
    origin, axes = problem.origin, problem.origin.axes
    outwards, cell = cross(_DIRECTIONS, axes), axes[0, 0] * axes[1, 1]

    def follow_ray(direction: Vector) -> Any:
        path = ConstraintPath(origin.level, direction, goal)
        end = solve_locally(problem, path, doubt.local_controls(problem, final=False))
        return end.optimum, doubt.doubts_end(problem, end, _CONCAVE)

    optima, unsure = jax.lax.map(follow_ray, outwards)
    radii, normals = optima.s, dot(optima.constraint_multipliers, axes)
    (x, y), (u, v) = _DIRECTIONS.T, normals.T
    flares = (u * y - v * x) / (u * x + v * y)  # the derivative of the log radius in the angle
    predicted = _ANGLE * (jnp.roll(flares, -1) + flares) / 2
    smooth = jnp.abs(jnp.log(jnp.roll(radii, -1) / radii) - predicted) <= _SMOOTH
    # A goal at the minimum gives a single point.
    unsure = (unsure | ~(smooth | (radii == 0))).any() | doubt.doubts_level(problem, goal)

    repeats = BOUNDARY_POINTS // _RAYS
    fans = jnp.full(_RAYS, cell * _ANGLE / repeats)
    points = origin.level + radii[:, None] * outwards
    each = optima._replace(s=0 * radii), points, outwards, radii > 0, fans * radii, fans, 0 * points
    area, status = cell * _ANGLE * dot(radii, radii) / 2, jnp.int32(Status.CONVERGED)
    edge = Edge._make([*jax.tree.map(lambda x: jnp.repeat(x, repeats, axis=0), each), area, status])
    return edge, unsure & origin.independent.all() & doubt.is_sound(problem, frozen(goal))
