"""The density ratio model's dual and its derivatives.

    D = Σᵣ θᵣᵀ tᵣ − Σ w log h + n (Σᵣ νᵣ + Σⱼ λⱼ τⱼ)
    h = Σᵣ (ρᵣ + νᵣ) eᵣ + Σⱼ λⱼ e_r(j) 1(x ≤ ξⱼ),    eᵣ = exp(θᵣᵀ q),    θ₀ = 0

The fit maximises D(θ, 0, 0). At a saddle point νᵣ = −Σ λⱼ τⱼ over population r's constraints,
which gives Zhang, Zhu and Chen's (2021) form. Left free, ν makes the gradient linear in τ, so
that damped Newton steps keep each population's total at 1 and move only its quantiles.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.solvers.dual.logarithm import log1p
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


class Terms(NamedTuple):
    """The terms of h: one for each population, and then one for each constraint.

    h is Σ `multipliers` × terms, `shares` has each term over h, and `logs` is Σ w log h.
    """

    shares: Matrix
    multipliers: Vector
    owners: Vector
    logs: Scalar


def terms_at(
    pool: Pool, point: Vector, constraints: Constraints | None = None, below: Matrix | None = None
) -> Terms:
    """h on each row. `below`, like that of `rows_below`, stands in for the cuts."""
    (count, width), size = pool.totals.shape, pool.tilt_count
    tilts = point[:size].reshape(count - 1, width)
    exponents = sum((tilts[:, k, None] * pool.basis[k] for k in range(1, width)), tilts[:, :1])
    top = jax.lax.stop_gradient(exponents).max(0, initial=0.0)
    # Joined after the exponential, which XLA does not vectorise where it can work in place.
    terms = jnp.concatenate([jnp.exp(-top)[None], jnp.exp(exponents - top)])
    multipliers = pool.sizes / pool.sizes.sum()
    owners: Array = np.arange(count)
    if constraints is not None:
        below = rows_below(constraints, jnp.arange(len(top))) if below is None else below
        terms = jnp.concatenate([terms, _take(terms, constraints.owners) * below])
        multipliers = jax.lax.pad(multipliers, 0.0, [(0, len(below), 0)]) + point[size:]
        owners = jnp.concatenate([owners, constraints.owners])
    h = jnp.where(pool.weights != 0, (multipliers[:, None] * terms).sum(0), 1.0)
    # No mass exceeds 1, so near a solution h ≥ 1/n, and h − 1 keeps enough of its digits.
    return Terms(terms * (1 / h), multipliers, owners, (pool.weights * (log1p(h - 1) + top)).sum())


def rows_below(constraints: Constraints, rows: Vector) -> Matrix:
    """Whether each constraint counts each of these rows."""
    return rows < (constraints.cuts * constraints.active)[:, None]


def dual_value(pool: Pool, point: Vector, constraints: Constraints | None = None) -> Scalar:
    return (point * _slopes(pool, constraints)).sum() - terms_at(pool, point, constraints).logs


def masses_of(pool: Pool, terms: Terms) -> Matrix:
    """K × n: each population's mass on each row."""
    masses = terms.shares[: len(pool.totals)] * pool.weights
    return masses / masses.sum(1, keepdims=True)


def expand(
    pool: Pool, point: Vector, constraints: Constraints | None = None, pairs: Matrix | None = None
) -> Local:
    """D to second order. A loop passes the `weighted_products` as `pairs`: they do not change."""
    _, value, gradient, hessian = expand_logs(
        pool, point, terms_at(pool, point, constraints), pairs
    )
    slopes = _slopes(pool, constraints)
    if constraints is not None:
        # The multiplier of a constraint that is not active stays where it is.
        idle = jax.lax.pad(
            1.0 * ~constraints.active, 0.0, [(pool.tilt_count + len(pool.totals), 0, 0)]
        )
        ridge = _RIDGE * (np.arange(len(point)) >= pool.tilt_count)
        hessian = hessian * (1 + np.diag(ridge)) + np.eye(len(point)) * idle
    return Local(point, value + (point * slopes).sum(), gradient + slopes, hessian)


def expand_logs(pool: Pool, point: Vector, terms: Terms, pairs: Matrix | None = None) -> Local:
    """−Σ w log h to second order. It is a sum over rows, whose weights may have either sign.

    Each derivative combines sums of two of h's terms times two basis functions. One matrix
    product gives all of those, and the rest does not grow with n.
    """
    count, width = pool.totals.shape
    sums = _sums(terms.shares, weighted_products(pool) if pairs is None else pairs)
    singles = (terms.multipliers[:, None, None] * sums).sum(0)
    # h's slope in a tilt, or in a multiplier, is a row of `mixing` times its terms.
    owned = np.arange(1, count)[:, None] == terms.owners
    mixing = owned * terms.multipliers
    if free := len(point) - pool.tilt_count:
        mixing = jnp.concatenate([mixing, np.eye(free)])
        owned = jax.lax.pad(owned, False, [(0, free, 0), (0, 0, 0)])
    once = jnp.tensordot(sums, mixing, (0, 1)) - singles[:, :, None] * owned.T[:, None]
    twice = jnp.tensordot(mixing, once, 1)

    # Each unknown has a row of `mixing` and a basis function, the constant for a multiplier.
    row = np.append(np.arange(count - 1).repeat(width), count - 1 + np.arange(free))
    function = np.append(np.tile(np.arange(width), count - 1), np.zeros(free, dtype=int))
    later, earlier = np.maximum(row[:, None], row), np.minimum(row[:, None], row)
    places = later, _places(width)[function[:, None], function], earlier
    hessian = _take(twice.ravel(), np.ravel_multi_index(places, twice.shape))
    gradient = _take(
        (mixing[:, :, None] * singles[:, :width]).sum(1).ravel(), row * width + function
    )
    return Local(point, -terms.logs, -gradient, hessian)


def weighted_products(pool: Pool) -> Matrix:
    """For each row, its weight times the product of each two basis functions."""
    columns = itertools.combinations_with_replacement(list(pool.basis), 2)
    # Stacked, since XLA folds a transpose into a slower kind of matrix product.
    return jnp.stack([first * second * pool.weights for first, second in columns], axis=1)


def _sums(shares: Matrix, pairs: Matrix) -> Array:
    """For each two rows of `shares`, their product times `pairs`, by the smaller table."""
    if len(shares) < 2 * pairs.shape[1]:
        return _take(_products(shares) @ pairs, _places(len(shares)))
    return jnp.tensordot(shares, shares[:, None] * pairs.T, (1, 2))


def _slopes(pool: Pool, constraints: Constraints | None) -> Vector:
    """The gradient of D's linear part."""
    if constraints is None:
        return pool.totals[1:].ravel()
    shares = jnp.concatenate([np.ones(len(pool.totals)), constraints.levels * constraints.active])
    return jnp.concatenate([pool.totals[1:].ravel(), pool.sizes.sum() * shares])


def _products(rows: Matrix) -> Matrix:
    """The product of each two rows, once."""
    first, second = np.triu_indices(len(rows))
    return _take(rows, first) * _take(rows, second)


def _places(count: int) -> np.ndarray:
    """Where each pair of so many rows is among their products."""
    first, second = np.triu_indices(count)
    places = np.zeros((count, count), dtype=int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return places


def _take(rows: Array, places: Array) -> Array:
    """`rows[places]`, without the steps that wrap negative places."""
    return jnp.take(rows, places, axis=0, mode="clip")
