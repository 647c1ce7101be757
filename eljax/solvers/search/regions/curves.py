"""Plane curves as a table of fixed size."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.solvers.profile.local_model import length
from eljax.solvers.shapes import Matrix, Scalar, Vector

MOST_POINTS = 2048
# A chord along which the curve turns by more radians than this has a corner, and is no arc.
_SMOOTH_TURN = 0.5
# One that turns by more than this goes back the way it came.
_REVERSAL = 2.8
# A point is on a curve within this share of its distance from the origin, or of 1.
_RESOLUTION = 5e-3


class Curves(NamedTuple):
    """Points of curves, with the set on their left. The last row is scratch space."""

    points: Matrix
    turns: Vector  # the angle by which the curve turns just before each point
    labels: Vector  # the index of each point's curve, or −1
    notes: Any
    used: Scalar

    @classmethod
    def empty(cls, note: Any) -> "Curves":
        size = MOST_POINTS + 1
        notes = jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), note)
        labels = jnp.full(size, -1, jnp.int32)
        return cls(jnp.zeros((size, 2)), jnp.zeros(size), labels, notes, jnp.int32(0))

    @property
    def following(self) -> Vector:
        """For each point, the index of the next on its curve, round to the first."""
        index = jnp.arange(len(self.labels))
        first = jax.lax.cummax(jnp.where(self.labels != jnp.roll(self.labels, 1), index, 0))
        return jnp.where(self.labels == jnp.roll(self.labels, -1), index + 1, first) % len(index)

    @property
    def chords(self) -> Matrix:
        return jnp.where((self.labels >= 0)[:, None], self.points[self.following] - self.points, 0)

    @property
    def segments(self) -> Vector:
        """The signed area of the circular segment beyond each smooth chord."""
        turns = self.turns[self.following]
        return (self.chords**2).sum(1) * jnp.where(jnp.abs(turns) <= _SMOOTH_TURN, turns, 0.0) / 12

    @property
    def turns_back(self) -> Scalar:
        """Whether a curve was cut short, where an arm became too thin to follow."""
        return jnp.any((self.labels >= 0) & (jnp.abs(self.turns) > _REVERSAL))

    def encloses(self, point: Vector) -> Scalar:
        """By the parity of the crossings of a ray to the right."""
        (x, y), (dx, dy) = (self.points - point).T, self.chords.T
        return (((y > 0) != (y + dy > 0)) & ((x * dy - y * dx) * dy > 0)).sum() % 2 == 1

    def repeats(self, earlier: "Curves") -> Scalar:
        """Whether the curve that was added to `earlier` is one of them, reached by a detour."""
        rows = self.used - 1 - (self.labels == earlier.used).sum() * jnp.arange(3) // 3
        return jnp.all(jax.vmap(earlier.passes)(self.points[rows]))

    def passes(self, point: Vector) -> Scalar:
        """Whether a curve goes through a point, as far as its chords can tell."""
        chords, offsets = self.chords, point - self.points
        squares = (chords**2).sum(1)
        shares = jnp.clip((offsets * chords).sum(1) / jnp.maximum(squares, 1e-300), 0, 1)
        misses = ((offsets - shares[:, None] * chords) ** 2).sum(1)
        slack = squares / 400 + (_RESOLUTION * jnp.maximum(length(point), 1.0)) ** 2
        last = self.labels != jnp.roll(self.labels, -1)  # whose chord, on an open curve, is none
        return jnp.any((self.labels >= 0) & (misses < slack) & ~(last & (squares > 1)))
