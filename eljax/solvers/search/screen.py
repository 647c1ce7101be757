"""Cheap looks at estimating equations, which tell the search where to start and when to doubt."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.solvers.linalg import cross, dot, eliminate, map_directions, whiten
from eljax.solvers.shapes import CovRoot, Matrix, Parameters, Scalar, Vector

# From the parameters to r × n values and their n weights.
Moments = Callable[[Array], tuple[Array, Array]]

# In standard errors: far enough for the equations to be their slopes alone.
_INFINITY = 1e6
# Equations are affine if they follow their slopes to this share over this many standard errors.
_AFFINE, _AFFINE_REACH = 1e-7, 30.0


def euclidean(moments: Moments, theta: Parameters) -> Scalar:
    """The Euclidean statistic, which has a closed form, and needs no feasible masses."""
    values, weights = moments(theta)
    white = dot(eliminate(cross(values * weights, values))[0], dot(values, weights))
    return dot(white, white) + 0 * values.sum()


def row_gram(moments: Moments, theta: Parameters, cov_root: CovRoot) -> Matrix:
    """Σ wᵢ AᵢᵀAᵢ, where Aᵢ holds row i's whitened equations and their slopes along `cov_root`."""
    values, pull_back, weights = jax.vjp(moments, theta, has_aux=True)
    whitener = whiten(values, weights)[0]
    precision = dot(whitener.T, whitener)

    def against(change: Matrix) -> Vector:
        weighted = dot(precision, change) * weights
        return jnp.append((weighted * values).sum(), dot(pull_back(weighted)[0], cov_root))

    def along(direction: Vector) -> Vector:
        return against(jax.jvp(lambda x: moments(x)[0], (theta,), (direction,))[1])

    return jnp.vstack([against(values), map_directions(along, cov_root.T, values.size)])


def is_affine(moments: Moments, theta: Parameters, cov_root: CovRoot) -> Scalar:
    """Whether each row's equations are linear in the parameters, judged along one odd direction."""
    step = _AFFINE_REACH * dot(cov_root, np.cos(np.arange(cov_root.shape[1]) * np.sqrt(2) + 0.5))
    values, change = jax.jvp(lambda x: moments(x)[0], (theta + step,), (-2 * step,))
    miss = moments(theta - step)[0] - values - change
    return (jnp.abs(miss).sum(1) <= _AFFINE * (jnp.abs(change) + jnp.abs(values)).sum(1)).all()


def plateau(objective: Any, theta: Parameters, cov_root: CovRoot) -> Scalar:
    """About where the statistic levels off, in the direction that is most weakly identified.

    For instruments it is Cragg and Donald's (1993) measure of their strength.
    """
    gram = objective.row_gram(theta, cov_root)
    power = slopes = gram[1:, 1:]
    for _ in range(3):  # towards the leading eigenvector
        power = dot(power, power) / jnp.trace(power) ** 2
    weakest = power[jnp.argmax(jnp.diagonal(power))]
    weakest /= jnp.sqrt(dot(weakest, weakest))
    far = objective.screen(theta + _INFINITY * dot(cov_root, weakest))
    return jnp.fmin(gram[0, 0] / dot(weakest, dot(slopes, weakest)), far)


class Chart(NamedTuple):
    """Coordinates x for `theta + axes @ (centre + x)`, in which the rows' equations are (1, x).

    A statistic does not depend on the equations' scale, so for affine equations it is a function
    of the direction of (1, x) alone, and infinity is a place like any other. The columns of
    `axes` run from the weakest direction to the strongest, with the plateau of each in `plateaus`.
    """

    theta: Parameters
    axes: Matrix
    centre: Vector
    plateaus: Vector

    @classmethod
    def at(cls, objective: Any, theta: Parameters, cov_root: CovRoot) -> "Chart":
        gram = objective.row_gram(theta, cov_root)
        gram = jnp.where(jnp.isfinite(gram).all(), gram, jnp.eye(len(gram)))
        sizes, vectors = (x[..., ::-1] for x in jnp.linalg.eigh(gram[1:, 1:]))
        sizes = jnp.maximum(sizes, 1e-12 * sizes[0] + 1e-300)
        explained = dot(gram[0, 1:], vectors) / jnp.sqrt(sizes)
        rest = jnp.sqrt(jnp.maximum(gram[0, 0] - dot(explained, explained), 1e-12 * gram[0, 0]))
        axes = dot(cov_root, vectors) * (rest / jnp.sqrt(sizes))
        return cls(theta, axes, -explained / rest, gram[0, 0] / sizes)

    def weakness(self, height: Scalar) -> Vector:
        """Near 1 for the weakest direction, and for any that levels off below about `height`."""
        bar = jnp.maximum(self.plateaus[0], height)
        return jnp.minimum(2 * bar / self.plateaus, 1.0) ** 2
