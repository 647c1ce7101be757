"""Damped Newton steps on the dual, from a given start and in given coordinates.

The dual is self-concordant (Owen, 2013), so a damped step is sure to gain without a line search.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from eljax.solvers.dual.divergences import Divergence
from eljax.solvers.linalg import cross, dot, eliminate, gram_in_blocks
from eljax.solvers.shapes import Matrix, PerRow, Scalar, Values, Vector

# Halley's step lowers no 1 + z by more than this share, which keeps it clear of the pole at 0.
_HALLEY_FALL = 0.7


class Columns(Protocol):
    """The r × n values. Those without weight count as zero."""

    @property
    def values(self) -> Values: ...

    def total(self, weights: PerRow) -> Vector:
        """Σ wᵢ gᵢ."""

    def gram(self, weights: PerRow) -> Matrix:
        """Σ wᵢ gᵢ gᵢᵀ."""

    def scores(self, step: Vector) -> Vector:
        """Each stepᵀgᵢ."""

    def tolerance(self, step: Vector) -> Vector | None:
        """How far below zero a score may be and still count as zero, or None for not at all."""


class OwnColumns(NamedTuple):
    """Values that were whitened for one vector of weights, and are zero where it is."""

    values: Values

    @classmethod
    def of(cls, values: Values, weights: PerRow, whitener: Matrix) -> "OwnColumns":
        return cls(jnp.where(weights > 0, dot(whitener, values), 0.0))

    def total(self, weights: PerRow) -> Vector:
        return dot(self.values, weights)

    def gram(self, weights: PerRow) -> Matrix:
        return cross(self.values * weights, self.values)

    def scores(self, step: Vector) -> Vector:
        return dot(step, self.values)

    def tolerance(self, step: Vector) -> None:
        return None


class RawColumns(NamedTuple):
    """Values as they are. For large arrays a whitened copy costs more than all the steps."""

    values: Values
    weighted: PerRow

    def total(self, weights: PerRow) -> Vector:
        return dot(self.values, weights)

    def gram(self, weights: PerRow) -> Matrix:
        return gram_in_blocks(self.values, weights)

    def scores(self, step: Vector) -> Vector:
        return jnp.where(self.weighted, dot(step, self.values), 0.0)

    def tolerance(self, step: Vector) -> None:
        return None


class Ascent(NamedTuple):
    """Where the steps ended, and the last one, whose size is a row's largest relative change."""

    z: PerRow
    moved: Vector  # the multiplier's whole change
    step: Vector
    factor: Matrix  # whitens the Hessian that gave the step
    decrement: Scalar  # squared
    size: Scalar
    separates: Scalar  # it raises some rows and lowers none, which proves the dual unbounded
    taken: Scalar


def ascend(
    columns: Columns,
    weights: PerRow,
    z: PerRow,
    divergence: Divergence,
    goal: Scalar | float,
    limit: Scalar | int,
    halley: bool = False,
) -> Ascent:
    """Step until a step's size is at most `goal`, or it separates, or `limit` are taken.

    The loop needs no logarithm: how far each row moves, relative to itself, both damps a step
    and ends the loop. `halley` steps have Halley's length. Fewer are needed, but none is sure to
    gain, and they do not recognise a face of the hull.
    """

    def unfinished(state: Ascent) -> Scalar:
        return (state.size > goal) & ~state.separates & (state.taken < limit)

    def advance(state: Ascent) -> Ascent:
        z = state.z
        factor, _ = eliminate(columns.gram(weights * divergence.curvature(z)))
        white = dot(factor, columns.total(weights * divergence.slope(z)))
        step = dot(white, factor)
        change, tolerance = columns.scores(step), None if halley else columns.tolerance(step)
        relative = change * divergence.sensitivity(z)
        fall, size = -relative.min(), jnp.abs(relative).max()
        none_falls = fall <= 0 if tolerance is None else (change + tolerance).min() >= 0
        separates = (size > 0.5) & none_falls
        decrement = dot(white, white)
        if halley:
            skew = dot(weights, relative**3) / jnp.maximum(decrement, 1e-300)
            share = 1 / jnp.maximum(jnp.maximum(1 - skew, 0.5), fall / _HALLEY_FALL)
        else:
            share = divergence.share(z, change, weights, fall)
        z, moved = z + share * change, state.moved + share * step
        separates |= divergence.separates(z)
        return Ascent(z, moved, step, factor, decrement, size, separates, state.taken + 1)

    count = len(columns.values)
    zero, large = jnp.zeros(count), jnp.full((), jnp.inf)
    start = Ascent(z, zero, zero, jnp.eye(count), large, large, jnp.bool_(False), jnp.int32(0))
    return jax.lax.while_loop(unfinished, advance, start)
