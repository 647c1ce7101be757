"""Small dense linear algebra that fuses and batches well.

Batched LAPACK calls cost more than their arithmetic at these sizes, and compile slower.
Tall matrices are held transposed, one column for each observation, so that sums over
observations run along memory.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array
from eljax.solvers.shapes import Matrix, PerRow, Scalar, Values, Vector

T = TypeVar("T")

_CELLS_AT_ONCE = 2**23  # 64 MiB of floats: the most scratch memory that a `vmap` may take
_BLOCK_CELLS = 2**14  # 128 KiB of floats, which stay in a core's cache
# Up to this many products for each term of a sum, a fused loop beats a library product.
_FUSED_PRODUCTS, _FUSED_TERMS = 64, 16
# Larger matrices are eliminated this many rows at a time, by matrix products.
_PANEL = 32
# A squared length below this share of its original is rounding error after one elimination.
NEGLIGIBLE_PIVOT = 1e-13
# The same for two passes, which work on the rows themselves and not on their squares.
_COLLINEAR = 1e-23


def dot(a: Array, b: Array) -> Array:
    """`a @ b` for vectors and matrices, as a fusable sum where the factors are small."""
    if a.ndim == 1 or b.ndim == 1:
        return (a * b).sum(-1) if b.ndim == 1 else (a[:, None] * b).sum(0)
    if a.size <= _FUSED_PRODUCTS:
        return (a[:, :, None] * b).sum(1)
    return a @ b


def inner(a: Array, b: Array) -> Array:
    """Σ ab along the last axis. Of two long vectors, `vmap` then makes one matrix product."""
    return a @ b if a.shape == b.shape == (a.size,) and a.size > _FUSED_TERMS else (a * b).sum(-1)


def cross(a: Matrix, b: Matrix) -> Matrix:
    """`a @ b.T`, for matrices with one column for each observation."""
    if len(a) * len(b) <= _FUSED_PRODUCTS:
        return (a[:, None] * b).sum(-1)
    return a @ b.T


def gram_in_blocks(rows: Values, weights: PerRow) -> Matrix:
    """`cross(rows * weights, rows)` for very many columns. A CPU takes what its cache holds."""
    return jax.lax.platform_dependent(  # type: ignore[no-any-return]
        rows, weights, cpu=_blockwise, default=lambda rows, weights: cross(rows * weights, rows)
    )


def _blockwise(rows: Values, weights: PerRow) -> Matrix:
    width = max(_BLOCK_CELLS // len(rows), 1024)
    count = len(weights) // width

    def add_block(index: Array, total: Array) -> Array:
        block = jax.lax.dynamic_slice_in_dim(rows, index * width, width, axis=1)
        scale = jax.lax.dynamic_slice_in_dim(weights, index * width, width)
        return total + cross(block * scale, block)

    rest = rows[:, count * width :]
    total = cross(rest * weights[count * width :], rest)
    return jax.lax.fori_loop(0, count, add_block, total) if count else total


@functools.partial(compiled, static_argnames=["floor"])
def eliminate(matrix: Matrix, floor: float = 0.0) -> tuple[Matrix, Vector]:
    """The lower triangular T with T A Tᵀ = I, and each pivot over its diagonal entry of A.

    TᵀT is then A's inverse. A row whose pivot is negligible or negative is zero in T, which
    gives a generalised inverse, unless `floor` sets a least relative pivot to use in its place.
    """
    size, diagonal = len(matrix), jnp.abs(_diagonal(matrix))
    by_parts = _eliminate_by_panels if size > 2 * _PANEL else _eliminate_by_rows
    factor, pivots = by_parts(matrix, diagonal, floor)
    return factor, pivots / jnp.where(diagonal > 0, diagonal, 1.0)


def _eliminate_by_rows(matrix: Matrix, diagonal: Vector, floor: float) -> tuple[Array, Array]:
    size = len(matrix)
    at = functools.partial(
        jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False
    )

    def usable(pivot: Array, own: Array) -> jax.Array:
        """The pivot to divide by, or inf to drop its row."""
        used = jnp.maximum(pivot, floor * own) if floor else pivot
        return jnp.where(used > NEGLIGIBLE_PIVOT * own, used, jnp.inf)

    def sweep(k: Scalar, table: jax.Array) -> jax.Array:
        row = at(table, k)
        multiples = row[:size] / usable(at(row, k), at(diagonal, k))
        return table - jnp.where(np.arange(size) > k, multiples, 0.0)[:, None] * row

    table = jnp.concatenate([matrix, np.eye(size)], axis=1)
    table = jax.lax.fori_loop(0, size - 1, sweep, table) if size > 1 else table
    pivots = _diagonal(table)
    return table[:, size:] * jax.lax.rsqrt(usable(pivots, diagonal))[:, None], pivots


def _eliminate_by_panels(matrix: Matrix, diagonal: Vector, floor: float) -> tuple[Array, Array]:
    spare = -len(matrix) % _PANEL
    size, diagonal = len(matrix) + spare, jnp.pad(diagonal, (0, spare))

    def sweep(table: jax.Array, first: Scalar) -> tuple[jax.Array, tuple[Array, Array]]:
        def panel(x: Array, axis: int = 0) -> Array:
            return jax.lax.dynamic_slice_in_dim(x, first, _PANEL, axis)

        factor, pivots = _eliminate_by_rows(panel(panel(table), 1), panel(diagonal), floor)
        rows = factor @ panel(table)
        return table - rows[:, :size].T @ rows, (rows[:, size:], pivots)

    table = jnp.concatenate([jnp.pad(matrix, (0, spare)), jnp.eye(size)], axis=1)
    factor, pivots = jax.lax.scan(sweep, table, np.arange(0, size, _PANEL))[1]
    return factor.reshape(size, size)[: len(matrix), : len(matrix)], pivots.ravel()[: len(matrix)]


def _diagonal(table: Matrix) -> jax.Array:
    """`jnp.diagonal` is a gather, which takes ten times as long to trace and to evaluate."""
    return jax.lax.slice(table.ravel(), [0], [table.size], [table.shape[1] + 1])


@compiled
def whiten(rows: Values, weights: PerRow | float = 1.0) -> tuple[Matrix, Vector]:
    """The T that makes `T @ rows` orthonormal under `weights`, and which rows are independent.

    A row that repeats earlier ones is zero in T. Two passes (Cholesky QR, repeated) tell that
    from a row that is merely far from the origin, which one pass on the Gram matrix cannot.
    """
    if len(rows) == 1:
        factor, pivots = eliminate(cross(rows * weights, rows))
        return factor, pivots > 0

    least = _COLLINEAR / (10 * NEGLIGIBLE_PIVOT)

    def refine(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        factor, current, _ = state
        gram = cross(current * weights, current)
        # Later rows must not be projected on the rounding that is left of a dependent one.
        alive = (k == 0) | (jnp.diagonal(gram) > least)
        gram = jnp.where(alive[:, None] & alive, gram, 0.0)
        step, pivots = eliminate(gram, floor=10 * NEGLIGIBLE_PIVOT)
        return dot(step, factor), dot(step, current), pivots * jnp.diagonal(gram)

    size = len(rows)
    factor, _, left = jax.lax.fori_loop(0, 2, refine, (jnp.eye(size), rows, jnp.ones(size)))
    # After the first pass an independent row has length 1, or its share over the floor.
    independent = left > least
    return jnp.where(independent[:, None], factor, 0.0), independent


@compiled
def pseudo_inverse(rows: Matrix) -> tuple[Matrix, Vector]:
    """The shortest right inverse of the independent rows, and which those are."""
    whitener, independent = whiten(rows)
    return dot(dot(whitener, rows).T, whitener), independent


def covariance_root(covariance: Matrix) -> Matrix:
    """Cholesky's L with L Lᵀ = `covariance`, and a column of zeros for each dependent row."""
    return dot(covariance, eliminate(covariance)[0].T)


def root_from_rows(rows: Matrix) -> Matrix:
    """The `covariance_root` of `rows @ rows.T`, without losing half the digits to that product."""
    return cross(rows, dot(whiten(rows)[0], rows))


def map_directions(function: Callable[[Array], T], directions: Array, cells: int) -> T:
    """`function` of each row of `directions`, where one call may hold `cells` numbers.

    Large problems take one direction at a time, so that no array has n × r² entries.
    """
    if len(directions) * cells <= _CELLS_AT_ONCE:
        return jax.vmap(function)(directions)
    return jax.lax.map(function, directions)


def standard_errors(cov_root: Matrix) -> Vector:
    """Each parameter's standard error, from a root of their covariance."""
    return jnp.sqrt((cov_root**2).sum(1))
