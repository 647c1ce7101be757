"""A region's boundary as a fixed number of points, with what its area's derivatives need."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.solvers.linalg import dot
from eljax.solvers.profile.derivatives import Optimum
from eljax.solvers.search.regions.curves import Curves
from eljax.solvers.search.regions.plane import Plane
from eljax.solvers.shapes import Matrix, Scalar, Vector

BOUNDARY_POINTS = 128
# An unbounded curve is drawn to this many times the distance of its first point.
_DRAWN = 20.0


class Edge(NamedTuple):
    """Points of a boundary. Moving one `outwards` by s adds (width + fan × s / 2) s of area."""

    optima: Optimum
    points: Matrix
    outwards: Matrix
    reached: Vector  # whether the statistic is at its goal there
    widths: Vector
    fans: Vector
    hidden: Matrix  # added to the points: NaN between curves, and inf where one runs off
    area: Scalar
    status: Scalar


def thinned(curves: Curves, plane: Plane, goal: Scalar, unbounded: Scalar, status: Scalar) -> Edge:
    """The curves in a fixed number of points."""
    valid = curves.labels >= 0
    ranks, total = jnp.cumsum(valid) - 1, jnp.maximum(valid.sum(), 1)
    slots = jnp.arange(BOUNDARY_POINTS)
    chosen = jnp.searchsorted(ranks, slots * total // BOUNDARY_POINTS)
    nearest = (ranks * BOUNDARY_POINTS + jnp.maximum(total // 2, BOUNDARY_POINTS - 1)) // total

    def gathered(amounts: Vector) -> Vector:
        zeros = jnp.zeros(BOUNDARY_POINTS)
        return zeros.at[nearest.clip(0, BOUNDARY_POINTS - 1)].add(jnp.where(valid, amounts, 0.0))

    spans = jnp.sqrt((curves.chords**2).sum(1))
    spans = (spans + jnp.zeros_like(spans).at[curves.following].add(spans)) / 2
    points, labels = curves.points[chosen], curves.labels[chosen]
    optima = jax.tree.map(lambda x: x[chosen], curves.notes)
    axes = jax.vmap(plane.slopes)(points)
    normals = jax.vmap(dot)(optima.constraint_multipliers, axes)
    across = curves.chords[chosen, ::-1] * np.array([[1, -1]])  # serves on a kink
    normals = jnp.where(jnp.isfinite(normals), normals, across)
    normals /= jnp.sqrt((normals**2).sum(1, keepdims=True))
    reached = (jnp.abs(optima.value - goal) < 0.1 * goal) & jnp.isfinite(normals).all(1)
    reached &= ~unbounded

    sizes = jnp.sqrt((curves.points**2).sum(1))
    far = unbounded & (sizes[chosen] > _DRAWN * jnp.maximum(sizes[labels], 1.0))
    levels, cells = jax.vmap(plane.level)(points), plane.cell(curves.points)
    offsets = levels - plane.centre
    hidden = jnp.where((far | (labels < 0))[:, None], jnp.copysign(jnp.inf, offsets), 0.0)
    parts = (labels != jnp.roll(labels, 1)) & (slots > 0)
    return Edge(
        optima._replace(s=jnp.zeros(BOUNDARY_POINTS), value=jnp.full(BOUNDARY_POINTS, goal)),
        levels,
        jax.vmap(dot)(axes, jnp.where(reached[:, None], normals, 1.0)),
        reached,
        gathered(cells * spans),
        gathered(cells * curves.turns[curves.following]),
        jnp.where(parts[:, None], jnp.nan, hidden),
        jnp.where(unbounded, jnp.inf, plane.area(curves)),
        status,
    )
