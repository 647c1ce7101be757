"""Following a closed plane curve anticlockwise, given a way to find its points and normals."""

from typing import NamedTuple

import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.solvers.linalg import dot
from eljax.solvers.local_model import length

_MOST_TRIES, _MOST_AT_CORNERS = 768, 64
# The angle in radians that a step aims to turn by. One that turns by twice that is refused.
_TURN = 0.08
# A step this short that still turns too much is at a corner.
_CORNER = 1e-3
_ESCAPED = 1e6


class March(NamedTuple):
    """The points so far, and the area that they sweep about the origin."""

    first_normal: Array
    point: Array
    normal: Array
    step: Array
    area: Array  # inf if the curve runs off
    turned: Array
    points: Array
    kept: Array
    tries: Array
    tries_at_corners: Array
    closed: Array

    @property
    def unfinished(self) -> Array:
        return (
            ~self.closed & (self.tries < _MOST_TRIES) & (self.tries_at_corners < _MOST_AT_CORNERS)
        )

    def spaced(self, count: int) -> Array:
        """`count` of the points, evenly spaced in their order."""
        return self.points[jnp.arange(count) * self.kept // count]


def begin_march(point: Array, normal: Array) -> March:
    """A march from a point of the curve, where `normal` is the outward unit normal."""
    zero, points = jnp.zeros(()), jnp.broadcast_to(point, (_MOST_TRIES + 1, 2))
    step, counts = _TURN * length(point), (jnp.int32(1), jnp.int32(0), jnp.int32(0))
    return March(normal, point, normal, step, zero, zero, points, *counts, jnp.bool_(False))


def aim(march: March) -> tuple[Array, Array, Array]:
    """The line `origin + s * direction` on which to seek the next point, and a guess at s."""
    ahead = march.point + march.step * quarter_turn(march.normal)
    return ahead - march.step * march.normal, march.normal, march.step


def march_on(
    march: March, point: Array, normal: Array, s: Array, found: Array
) -> tuple[March, Array]:
    """Take in what was found on the line that `aim` gave, and say whether it was kept."""
    turn = _angle(march.normal, normal)
    at_corner = march.step < _CORNER
    near = jnp.abs(s - march.step) < march.step * jnp.where(at_corner, 0.9, 2 * _TURN)
    kept = found & near & (at_corner | (jnp.abs(turn) < 2 * _TURN))
    step = march.step * jnp.clip(_TURN / jnp.abs(turn), 0.5, 2.0)
    area = march.area + _swept(march.point, point, turn)

    home, last_turn = march.points[0] - point, _angle(normal, march.first_normal)
    closed = (march.turned + turn + last_turn > jnp.pi) & (jnp.abs(last_turn) < 3 * _TURN)
    closed &= length(home) < 1.5 * jnp.maximum(step, march.step)
    closed &= jnp.abs(dot(home, normal)) < 2 * _TURN * length(home) + _CORNER
    area += jnp.where(closed, _swept(point, march.points[0], last_turn), 0.0)
    escaped = length(point) > _ESCAPED
    forward = march._replace(
        point=point,
        normal=normal,
        step=step,
        area=jnp.where(escaped, jnp.inf, area),
        turned=march.turned + turn,
        points=march.points.at[march.kept].set(point),
        kept=march.kept + 1,
        closed=closed | escaped,
    )

    # A line that misses the curve at a sharp corner is swung round towards it.
    swing = jnp.where(at_corner, jnp.where(s < march.step, 0.5, -0.5), 0.0)
    retry = march._replace(
        normal=jnp.cos(swing) * march.normal + jnp.sin(swing) * quarter_turn(march.normal),
        step=jnp.where(at_corner, march.step, march.step / 3),
        turned=march.turned + swing,
    )
    tries = {"tries": march.tries + 1, "tries_at_corners": march.tries_at_corners + at_corner}
    return select(kept, forward, retry)._replace(**tries), kept


def quarter_turn(vector: Array) -> Array:
    """The vector, turned anticlockwise by a right angle."""
    return jnp.stack([-vector[1], vector[0]])


def _angle(start: Array, end: Array) -> Array:
    return jnp.arctan2(dot(quarter_turn(start), end), dot(start, end))


def _swept(start: Array, end: Array, turn: Array) -> Array:
    """The triangle from the origin, and the circular segment beyond its chord."""
    return dot(quarter_turn(start), end) / 2 + dot(end - start, end - start) * turn / 12
