"""Recurrences along the last axis: a loop on the CPU, and a tree of depth log n elsewhere.

On a CPU the loop is faster than the tree and than `cumsum`, and compiles in a twentieth of the
tree's time. On a GPU each of its n steps would be a kernel launch.
"""

import functools

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array


def accumulate(terms: Array, decay: Array | None = None, reverse: bool = False) -> Array:
    """xᵢ = decayᵢ · xᵢ₋₁ + termsᵢ, from zero. Without `decay` it is the running sum."""
    return jax.lax.platform_dependent(
        terms,
        decay,
        cpu=functools.partial(_accumulate_in_turn, reverse=reverse),
        default=functools.partial(_accumulate_by_halves, reverse=reverse),
    )


def ladder(diagonal: Array, resistances: Array) -> Array:
    """Pᵢ = (Pᵢ₊₁ + shuntᵢ) / (1 + resistanceᵢ · Pᵢ₊₁), from zero at the end.

    These are the pivots of a tridiagonal matrix, found without a subtraction. They stay exact
    where the entries differ by thirty orders of magnitude and LAPACK's have no digit left.
    """
    return jax.lax.platform_dependent(
        diagonal, resistances, cpu=_ladder_in_turn, default=_ladder_by_halves
    )


def _accumulate_in_turn(terms: Array, decay: Array | None, reverse: bool) -> Array:
    def step(total: Array, row: tuple[Array, Array | None]) -> tuple[Array, Array]:
        total = row[0] + (total if row[1] is None else row[1] * total)
        return total, total

    rows = jnp.moveaxis(terms, -1, 0), decay
    _, totals = jax.lax.scan(step, jnp.zeros(terms.shape[:-1]), rows, reverse=reverse)
    return jnp.moveaxis(totals, 0, -1)


def _accumulate_by_halves(terms: Array, decay: Array | None, reverse: bool) -> Array:
    axis = terms.ndim - 1
    if decay is None:
        return jax.lax.cumsum(terms, axis, reverse)

    def chain(first: tuple[Array, Array], then: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] * then[0], first[1] * then[0] + then[1]

    decay = jnp.expand_dims(decay, range(axis))
    return jax.lax.associative_scan(chain, (decay, terms), reverse, axis)[1]


def _ladder_in_turn(diagonal: Array, resistances: Array) -> Array:
    def step(pivot: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        pivot = (pivot + row[0]) / (1 + row[1] * pivot)
        return pivot, pivot

    return jax.lax.scan(step, jnp.zeros(()), (diagonal, resistances), reverse=True)[1]


def _ladder_by_halves(diagonal: Array, resistances: Array) -> Array:
    """Any run of steps is a map P ↦ (aP + b) / (cP + 1)."""

    def chain(first: tuple[Array, ...], then: tuple[Array, ...]) -> tuple[Array, ...]:
        (a0, b0, c0), (a1, b1, c1) = first, then
        scale = 1 / (1 + c1 * b0)
        return (a1 * a0 + b1 * c0) * scale, (a1 * b0 + b1) * scale, (c1 * a0 + c0) * scale

    steps = jnp.ones_like(diagonal), diagonal, resistances
    return jax.lax.associative_scan(chain, steps, reverse=True)[1]
