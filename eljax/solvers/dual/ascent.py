"""Damped Newton steps on the dual, from a given start and in given coordinates."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.dual.divergences import Divergence
from eljax.solvers.linalg import cross, dot, eliminate, gram_in_blocks

_HALLEY_FALL = 0.7


class Columns(Protocol):
    """The r × n values. Those without weight count as zero."""

    @property
    def values(self) -> Array: ...

    def total(self, weights: Array) -> Array:
        """Σ wᵢ gᵢ."""

    def gram(self, weights: Array) -> Array:
        """Σ wᵢ gᵢ gᵢᵀ."""

    def scores(self, step: Array) -> Array:
        """Each stepᵀgᵢ."""

    def tolerance(self, step: Array) -> Array:
        """How far below zero a score may be and still count as zero, or None for not at all."""


class OwnColumns(NamedTuple):
    """Values that were whitened for one vector of weights, and are zero where it is."""

    values: Array

    @classmethod
    def of(cls, values: Array, weights: Array, whitener: Array) -> "OwnColumns":
        return cls(jnp.where(weights > 0, dot(whitener, values), 0.0))

    def total(self, weights: Array) -> Array:
        return dot(self.values, weights)

    def gram(self, weights: Array) -> Array:
        return cross(self.values * weights, self.values)

    def scores(self, step: Array) -> Array:
        return dot(step, self.values)

    def tolerance(self, step: Array) -> Array:
        return None


class RawColumns(NamedTuple):
    """Values as they are. For large arrays a whitened copy costs more than all the steps."""

    values: Array
    weighted: Array

    def total(self, weights: Array) -> Array:
        return dot(self.values, weights)

    def gram(self, weights: Array) -> Array:
        return gram_in_blocks(self.values, weights)

    def scores(self, step: Array) -> Array:
        return jnp.where(self.weighted, dot(step, self.values), 0.0)

    def tolerance(self, step: Array) -> Array:
        return None


class Ascent(NamedTuple):
    """Where the steps ended, and the last one, whose size is a row's largest relative change."""

    z: Array
    moved: Array  # the multiplier's whole change
    step: Array
    factor: Array  # whitens the Hessian that gave the step
    decrement: Array  # squared
    size: Array
    separates: Array  # it raises some rows and lowers none, which proves the dual unbounded
    taken: Array


def ascend(
    columns: Columns,
    weights: Array,
    z: Array,
    divergence: Divergence,
    goal: Array,
    limit: Array,
    halley: bool = False,
) -> Ascent:
    """Step until a step's size is at most `goal`, or it separates, or `limit` are taken.

    The loop needs no logarithm: how far each row moves, relative to itself, both damps a step
    and ends the loop. `halley` steps have Halley's length. Fewer are needed, but none is sure to
    gain, and they do not recognise a face of the hull.
    """

    def unfinished(state: Ascent) -> Array:
        return (state.size > goal) & ~state.separates & (state.taken < limit)

    def advance(state: Ascent) -> Ascent:
        z = state.z
        factor, _ = eliminate(columns.gram(weights * divergence.curvature(z)))
        white = dot(factor, columns.total(weights * divergence.slope(z)))
        step = dot(white, factor)
        change, tolerance = columns.scores(step), None if halley else columns.tolerance(step)
        relative = change * divergence.sensitivity(z)
        fall, size = -relative.min(), jnp.abs(relative).max()
        separates = (size > 0.5) & (
            fall <= 0 if tolerance is None else (change + tolerance).min() >= 0
        )
        decrement = dot(white, white)
        if halley:
            skew = dot(weights, relative**3) / jnp.maximum(decrement, 1e-300)
            share = 1 / jnp.maximum(jnp.maximum(1 - skew, 0.5), fall / _HALLEY_FALL)
        else:
            share = jnp.where(fall < 0.5, 1.0, divergence.damping(fall))
        z, moved = z + share * change, state.moved + share * step
        return Ascent(z, moved, step, factor, decrement, size, separates, state.taken + 1)

    count = len(columns.values)
    zero, large = jnp.zeros(count), jnp.full((), jnp.inf)
    start = Ascent(z, zero, zero, jnp.eye(count), large, large, jnp.bool_(False), jnp.int32(0))
    return jax.lax.while_loop(unfinished, advance, start)
