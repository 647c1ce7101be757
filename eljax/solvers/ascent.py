"""Damped Newton steps on the dual, from a given start and in given coordinates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.divergences import Divergence
from eljax.solvers.linalg import cross, dot, eliminate


class Ascent(NamedTuple):
    """Where the steps ended, and the last of them. Its sizes are relative changes of rows."""

    z: Array
    moved: Array  # the multiplier's whole change
    step: Array
    factor: Array  # whitens the Hessian that gave the step
    decrement: Array  # squared
    fall: Array
    size: Array
    count: Array

    @property
    def separates(self) -> Array:
        """Whether the step raises some rows and lowers none, which proves the dual unbounded."""
        return (self.fall <= 0) & (self.size > 0)


def ascend(
    values: Array, weights: Array, z: Array, divergence: Divergence, goal: float, limit: Array
) -> Ascent:
    """Step until a step's size is at most `goal`, or it separates, or `limit` are taken.

    `values` is r × n, roughly white, and zero in rows without weight. The loop needs no
    logarithm: how far each row moves, relative to itself, both damps a step and ends the loop.
    """

    def unfinished(state: Ascent) -> Array:
        return (state.size > goal) & ~state.separates & (state.count < limit)

    def advance(state: Ascent) -> Ascent:
        z = state.z
        gradient = dot(values, weights * divergence.slope(z))
        factor, _ = eliminate(cross(values * (weights * divergence.curvature(z)), values))
        white = dot(factor, gradient)
        step = dot(white, factor)
        change = dot(step, values)
        relative = change * divergence.sensitivity(z)
        fall, size = -relative.min(), jnp.abs(relative).max()
        share = jnp.where(fall < 0.5, 1.0, divergence.damping(fall))
        moved = state.moved + share * step
        return Ascent(
            z + share * change, moved, step, factor, dot(white, white), fall, size, state.count + 1
        )

    zero, one = jnp.zeros(len(values)), jnp.ones(())
    start = Ascent(z, zero, zero, jnp.eye(len(values)), one, one, one * jnp.inf, jnp.int32(0))
    return jax.lax.while_loop(unfinished, advance, start)
