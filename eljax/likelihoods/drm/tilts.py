"""The density ratio model's dual likelihood for its tilts (Qin and Zhang, 1997)."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from eljax.base.compiled import compiled
from eljax.base.pytree import Array, record, replace, static
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import Likelihood, Solution
from eljax.likelihoods.quantities import Quantity
from eljax.likelihoods.resampling import draw_multinomial
from eljax.likelihoods.smooth import SmoothLikelihood
from eljax.solvers.drm.dual import Pool, dual_value, expand, masses_of, terms_at
from eljax.solvers.drm.saddle import find_saddle
from eljax.solvers.implicit import already_computed, frozen, implicit
from eljax.solvers.linalg import covariance_root, cross, dot, eliminate, whiten
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.settings import Settings


class Basis(NamedTuple):
    """d × n `values`, which are `from_user` times the user's basis. `to_user` is its inverse."""

    values: Array
    from_user: Array
    to_user: Array


class Maximum(NamedTuple):
    """The flat coefficients of the orthonormal basis that maximise D, and D there.

    After a failure, `heading` is the direction in which they were escaping.
    """

    tilts: Array
    value: Array
    curvature: Array
    heading: Array
    status: Array


def maximise_dual(
    pool: Pool, start: Array, settings: Settings, needed: Array | bool = True
) -> Maximum:
    """The fit, with its derivatives in the pooled data."""
    if not len(start):  # one sample has no tilt
        return Maximum(start, jnp.zeros(()), jnp.zeros((0, 0)), start, jnp.int32(0))
    start = frozen(start)
    found = find_saddle(frozen(pool), None, start, settings, needed=needed)
    solved = found.status == Status.CONVERGED
    root = jnp.where(solved, found.point, 0.0)
    tilts = implicit(lambda x, pool: jnp.asarray(expand(pool, x).gradient), root, pool, solved)
    value = already_computed(lambda x: dual_value(*x), found.value, (pool, tilts), solved)
    # The search's own Hessian is from before its last step, which shows in a fourth digit.
    return Maximum(tilts, value, -expand(pool, tilts).hessian, found.step, found.status)


def _rebased(coefficients: Array, change: Array) -> Array:
    """Flat coefficients, in the last axis, after a change of basis."""
    return dot(coefficients.reshape(-1, len(change)), change).reshape(coefficients.shape)


def pool_of(basis: Array, counts: Array) -> Pool:
    """The pool for K × n counts."""
    return Pool(basis, counts.sum(0), cross(counts, basis))


@record
class Tilts(SmoothLikelihood):
    """The parameters are a row of coefficients for each sample but the first, in the user's basis.

    The statistic is twice the fall in D(θ, 0). That treats the samples' sizes as random, which
    overstates the variance of the constants' coefficients, and of nothing else. So a question
    that involves those has a weighted chi-square limit.
    """

    basis: Basis
    counts: Array
    maximum: Maximum
    solution: Solution
    settings: Settings
    capacity: int | None = static()
    true_cov_root: Array | None = None
    convex = True
    # The model has no spare equation, and the statistic is measured from D's maximum.
    overidentification_df = 0
    minimum = np.zeros(())

    @property
    def pool(self) -> Pool:
        return pool_of(self.basis.values, self.counts)

    @property
    def nobs(self) -> Array:
        return self.counts.sum()

    independent_units = nobs

    def masses(self) -> Array:
        """K × n: each population's fitted mass on each row."""
        return masses_of(self.pool, terms_at(self.pool, self.maximum.tilts))

    def probabilities(self) -> Array:
        return self.masses()[0]

    def probabilities_at(self, theta: Array) -> Array:
        """Every population's masses sum to 1 only where the constants are free to see to that."""
        pool, tilts = self.pool, self._tilts_at(theta)
        misses = expand(pool, tilts).gradient[:: len(self.basis.values)] / pool.sizes[1:]
        masses = masses_of(pool, terms_at(pool, tilts))[0]
        return masses * jnp.where((jnp.abs(misses) < 1e-6).all(), 1.0, jnp.nan)

    def specialise(self, quantity: Quantity) -> Likelihood:
        has_constant = (np.asarray(quantity.involved) % len(self.basis.values) == 0).any()
        return self if has_constant else replace(self, true_cov_root=None)

    def _tilts_at(self, theta: Array) -> Array:
        # By way of the estimate, since raw units can make the constant's coefficient enormous.
        return self.maximum.tilts + _rebased(theta - self.solution.estimate, self.basis.to_user)

    def origin(self) -> tuple[Any, Any]:
        return (), ()

    def expand(self, theta: Array, cov_root: Array, *_: object) -> QuadraticModel:
        pool, directions = self.pool, _rebased(cov_root.T, self.basis.to_user)
        local = expand(pool, self._tilts_at(theta))
        hessian = -2 * directions @ local.hessian @ directions.T
        value = 2 * (self.maximum.value - local.value)
        gradient = -2 * dot(directions, local.gradient)
        return QuadraticModel(value, gradient, hessian, hessian, 0 * hessian, jnp.zeros(()), (), ())

    def at(self, theta: Array) -> tuple[Array, Array]:
        return self.statistic(theta, ()), jnp.int32(Status.CONVERGED)

    def statistic(self, theta: Array, dual_solution: Any) -> Array:
        return 2 * (self.maximum.value - dual_value(self.pool, self._tilts_at(theta)))

    def resample(self, key: Array) -> "Tilts":
        counts = draw_multinomial(key, self.counts, self.counts.sum(1), self.capacity)
        start, status = self.maximum.tilts, jnp.int32(Status.CONVERGED)
        return _fit(self.basis, counts, start, status, self.settings, self.capacity)


@functools.partial(compiled, static_argnames=["capacity"])
def fit_tilts(
    basis: Basis, counts: Array, status: Array, settings: Settings, capacity: int | None
) -> Tilts:
    """The fit to K × n counts. The basis starts with the constant, and `status` is the input's."""
    values, weights = frozen((basis.values, counts.sum(0) / counts.sum()))
    whitener, independent = whiten(values, weights)
    inverse = cross(values * weights, dot(whitener, values))
    rows = jnp.asarray(dot(whitener, basis.values)).at[0].set(1.0)
    orthonormal = Basis(rows, dot(whitener, basis.from_user), dot(basis.to_user, jnp.tril(inverse)))
    status = worst(status, first_status((~jnp.all(independent), Status.SINGULAR)))
    # Linear discriminant analysis is at least as good as a first Newton step, and is free.
    totals = cross(counts, orthonormal.values)
    means = jnp.divide(totals, totals[:, :1])
    start = means.at[:, 0].set(-(means**2).sum(1) / 2)
    return _fit(orthonormal, counts, (start[1:] - start[0]).ravel(), status, settings, capacity)


def _fit(
    basis: Basis, counts: Array, start: Array, status: Array, settings: Settings, capacity: Any
) -> Tilts:
    pool, width = pool_of(basis.values, counts), len(basis.values)
    maximum = maximise_dual(pool, start, settings, needed=jnp.asarray(status) == 0)

    assumed = true = maximum.curvature
    if len(start):
        assumed = eliminate(maximum.curvature)[0]
        constants = jnp.diag(1 / pool.sizes[1:]) + 1 / pool.sizes[0]
        # In these coordinates the assumed covariance is the identity.
        moves = dot(assumed, maximum.curvature[:, ::width])
        share = jnp.eye(len(start)) - moves @ constants @ moves.T
        true = covariance_root(share).T @ assumed
    estimate, assumed, true = (_rebased(x, basis.from_user) for x in (maximum.tilts, assumed, true))
    solution = Solution(estimate, assumed.T, worst(status, maximum.status))
    return Tilts(basis, counts, maximum, solution, settings, capacity, true.T)
