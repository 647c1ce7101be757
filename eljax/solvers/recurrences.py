"""Recurrences along the last axis: a loop on the CPU, and a tree of depth log n elsewhere.

On a CPU the loop is faster than the tree and than `cumsum`, and compiles in a twentieth of the
tree's time. On a GPU each of its n steps would be a kernel launch.
"""

from functools import partial

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.shapes import PerRow, Scalar, Vector


def accumulate(terms: Array, decay: Vector | None = None, reverse: bool = False) -> Array:
    """xᵢ = decayᵢ · xᵢ₋₁ + termsᵢ, from zero. Without `decay` it is the running sum."""
    loop, tree = (partial(f, reverse=reverse) for f in (_accumulate_in_turn, _accumulate_by_halves))
    return jax.lax.platform_dependent(terms, decay, cpu=loop, default=tree)


def continued_fraction(a: PerRow, b: PerRow) -> PerRow:
    """Pᵢ = (Pᵢ₊₁ + aᵢ) / (1 + bᵢ Pᵢ₊₁), from zero at the end, for a, b ≥ 0.

    It eliminates the tridiagonal form Σ aᵢ xᵢ² + Σ (xᵢ − xᵢ₋₁)² / bᵢ from its last unknown. There
    is no subtraction, so the pivots stay exact where the entries differ by thirty orders of
    magnitude and LAPACK's have no digit left.
    """
    return jax.lax.platform_dependent(a, b, cpu=_fraction_in_turn, default=_fraction_by_halves)


def _accumulate_in_turn(terms: Array, decay: Vector | None, reverse: bool) -> Array:
    def step(total: jax.Array, row: tuple[Array, Array | None]) -> tuple[jax.Array, Array]:
        total = jnp.add(row[0], total if row[1] is None else row[1] * total)
        return total, total

    rows = jnp.moveaxis(terms, -1, 0), decay
    _, totals = jax.lax.scan(step, jnp.zeros(terms.shape[:-1]), rows, reverse=reverse)
    return jnp.moveaxis(totals, 0, -1)


def _accumulate_by_halves(terms: Array, decay: Vector | None, reverse: bool) -> Array:
    axis = terms.ndim - 1
    if decay is None:
        return jax.lax.cumsum(jnp.asarray(terms), axis, reverse)

    def chain(first: tuple[Array, Array], then: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] * then[0], first[1] * then[0] + then[1]

    decay = jnp.expand_dims(decay, range(axis))
    return jax.lax.associative_scan(chain, (decay, terms), reverse, axis)[1]


def _fraction_in_turn(a: PerRow, b: PerRow) -> PerRow:
    def step(pivot: jax.Array, row: tuple[Scalar, Scalar]) -> tuple[jax.Array, Scalar]:
        pivot = (pivot + row[0]) / (1 + row[1] * pivot)
        return pivot, pivot

    return jax.lax.scan(step, jnp.zeros(()), (a, b), reverse=True)[1]


def _fraction_by_halves(a: PerRow, b: PerRow) -> PerRow:
    """Any run of steps is a Möbius map P ↦ (pP + q) / (rP + 1), and those compose."""

    def chain(first: tuple[Array, ...], then: tuple[Array, ...]) -> tuple[Array, ...]:
        (p0, q0, r0), (p1, q1, r1) = first, then
        scale = 1 / (1 + r1 * q0)
        return (p1 * p0 + q1 * r0) * scale, (p1 * q0 + q1) * scale, (r1 * p0 + r0) * scale

    return jax.lax.associative_scan(chain, (jnp.ones_like(a), a, b), reverse=True)[1]
