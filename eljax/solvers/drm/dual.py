"""The density ratio model's dual and its derivatives.

    D = Σᵣ θᵣᵀ tᵣ − Σ w log h + n (Σᵣ νᵣ + Σⱼ λⱼ τⱼ)
    h = Σᵣ (ρᵣ + νᵣ) eᵣ + Σⱼ λⱼ e_r(j) 1(x ≤ ξⱼ),    eᵣ = exp(θᵣᵀ q),    θ₀ = 0

The fit maximises D(θ, 0, 0). At a saddle point νᵣ = −Σ λⱼ τⱼ over population r's constraints,
which gives Zhang, Zhu and Chen's (2021) form. Left free, ν makes the gradient linear in τ, so
that damped Newton steps keep each population's total at 1 and move only its quantiles.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.solvers.shapes import Matrix, PerRow, Scalar, Values, Vector

# Keeps the Hessian invertible where constraints repeat each other, as when all tilts are zero.
_RIDGE = 1e-12


class Pool(NamedTuple):
    """The pooled samples: an orthonormal d × n `basis` whose first row is 1, and each row's weight.

    `totals` is K × d, the sums of the basis over each sample, so it starts with their sizes.
    """

    basis: Values
    weights: PerRow
    totals: Matrix

    @property
    def sizes(self) -> Vector:
        return self.totals[:, 0]

    @property
    def tilt_count(self) -> int:
        return self.totals.size - len(self.basis)


class Constraints(NamedTuple):
    """Population `owners[j]` has mass `levels[j]` on the first `cuts[j]` rows, where `active`."""

    owners: Vector
    cuts: Vector
    levels: Vector
    active: Vector


class Local(NamedTuple):
    """D with its derivatives at a point: the flat θ, and under constraints ν and λ after it."""

    point: Vector
    value: Scalar
    gradient: Vector
    hessian: Matrix


def dual_value(pool: Pool, point: Vector, constraints: Constraints | None = None) -> Scalar:
    return _terms(pool, point, constraints)[-1]


def log_h_slopes(pool: Pool, point: Vector, constraints: Constraints) -> Matrix:
    """The derivatives of each row's log h in ν and λ, and zero for a row without weight."""
    return _terms(pool, point, constraints)[0] * (pool.weights > 0)


def masses_at(pool: Pool, point: Vector, constraints: Constraints | None = None) -> Matrix:
    """K × n: each population's mass on each row."""
    masses = _terms(pool, point, constraints)[0][: len(pool.totals)] * pool.weights
    return masses / masses.sum(1, keepdims=True)


def weighted_products(pool: Pool) -> Matrix:
    """For each row, its weight times the product of each two basis functions."""
    # Left to itself, XLA folds this transpose into a slower kind of matrix product.
    return jax.lax.optimization_barrier((_products(pool.basis) * pool.weights).T)


def expand(
    pool: Pool, point: Vector, constraints: Constraints | None = None, pairs: Matrix | None = None
) -> Local:
    """D to second order.

    Each entry of the gradient and the Hessian combines sums over rows of two of h's terms times
    two basis functions. So one matrix product, of those two tables of pairs, gives them all.
    A loop passes the `weighted_products` as `pairs`, since they do not change.
    """
    terms, multipliers, owned, value = _terms(pool, point, constraints)
    sums = _products(terms) @ (weighted_products(pool) if pairs is None else pairs)
    sums = sums[_places(terms)[:, :, None, None], _places(pool.basis)]

    mixing, size = (owned * multipliers)[:, :, None, None], pool.tilt_count
    by_population = (mixing[:, :, None] * sums).sum(1)
    singles = by_population.sum(0)
    mixed = (by_population - owned[:, :, None, None] * singles)[1:]
    gradient = (pool.totals - (mixing * singles).sum(1)[:, 0])[1:].ravel()
    hessian = (mixed[:, None] * mixing[1:]).sum(2).transpose(0, 2, 1, 3).reshape(size, size)
    if constraints is None:
        return Local(point, value, gradient, hessian)

    active = jnp.append(np.ones(len(pool.totals), dtype=bool), constraints.active)
    gradient = jnp.append(gradient, _targets(pool, constraints) - singles[:, 0, 0])
    mixed = mixed[:, :, 0].transpose(0, 2, 1).reshape(size, len(terms))
    convex = sums[:, :, 0, 0] * (1 + _RIDGE * np.eye(len(terms))) + jnp.diag(1.0 * ~active)
    return Local(point, value, gradient, jnp.block([[hessian, mixed], [mixed.T, convex]]))


def _terms(pool: Pool, point: Vector, constraints: Constraints | None) -> tuple[Array, ...]:
    """The terms of h over h, their multipliers, which population owns which, and D."""
    (count, width), size = pool.totals.shape, pool.tilt_count
    tilts = point[:size].reshape(count - 1, width)
    exponents = sum(tilts[:, k, None] * pool.basis[k] for k in range(width))
    top = jax.lax.stop_gradient(jnp.max(exponents, axis=0, initial=0.0))
    terms = jnp.concatenate([jnp.exp(-top)[None], jnp.exp(exponents - top)])
    multipliers = pool.sizes / pool.sizes.sum()
    owners: Array = np.arange(count)
    value = (tilts * pool.totals[1:]).sum()
    if constraints is not None:
        below = jnp.arange(len(pool.weights)) < (constraints.cuts * constraints.active)[:, None]
        terms = jnp.concatenate([terms, terms[constraints.owners] * below])
        multipliers = jnp.append(multipliers, 0 * constraints.levels) + point[size:]
        owners = jnp.append(owners, constraints.owners)
        value += (point[size:] * _targets(pool, constraints)).sum()
    h = jnp.where(pool.weights > 0, (multipliers[:, None] * terms).sum(0), 1.0)
    value -= (pool.weights * (jnp.log(h) + top)).sum()
    return terms * (1 / h), multipliers, np.arange(count)[:, None] == owners, value


def _targets(pool: Pool, constraints: Constraints) -> Vector:
    shares = jnp.append(np.ones(len(pool.totals)), constraints.levels * constraints.active)
    return pool.sizes.sum() * shares


def _products(rows: Matrix) -> Matrix:
    """The product of each two rows, once."""
    first, second = np.triu_indices(len(rows))
    return rows[first] * rows[second]


def _places(rows: Matrix) -> np.ndarray:
    """Where each pair of rows is among their products."""
    first, second = np.triu_indices(len(rows))
    places = np.zeros((len(rows), len(rows)), dtype=int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return places
