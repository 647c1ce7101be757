"""The plane in which a region's edge is followed, whose unit is the region's expected radius."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.solvers.linalg import dot
from eljax.solvers.search.regions.curves import Curves
from eljax.solvers.shapes import Matrix, Scalar, Vector

# A quantity that keeps its sign, and whose size spans this factor, is drawn on a log scale.
_SPAN = 300.0
# Not far beyond e to this power, a quantity's variance leaves floating point.
_MOST_GROWTH = 280.0
# A step within this angle of a direction runs along it.
_STILL = 1e-4
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


class Plane(NamedTuple):
    """A point p stands for `centre + axes @ p`, to first order. `axes` is lower triangular.

    A region that runs along an exponential valley is a needle, until a quantity is `logged`.
    """

    centre: Vector
    axes: Matrix
    logged: Vector

    def growth(self, point: Vector) -> Vector:
        """The log of each logged quantity's ratio to the centre's, and 0 for the others."""
        return jnp.where(self.logged, dot(self.axes, point) / self.centre, 0.0)

    def level(self, point: Vector) -> Vector:
        grown = self.centre * jnp.exp(self.growth(point))
        return jnp.where(self.logged, grown, self.centre + dot(self.axes, point))

    def slopes(self, point: Vector) -> Matrix:
        """The Jacobian of `level`."""
        return jnp.exp(self.growth(point))[:, None] * self.axes

    def curvature(self, point: Vector, gradient: Vector) -> Matrix:
        """What the log scales add to the Hessian of a function with this gradient in the level."""
        weights = jnp.where(self.logged, gradient * jnp.exp(self.growth(point)) / self.centre, 0.0)
        return dot(self.axes.T * weights, self.axes)

    def point(self, level: Vector) -> Vector:
        """The inverse of `level`: NaN where a logged quantity has the other sign."""
        logs = self.centre * jnp.log(level / self.centre)
        offset, axes = jnp.where(self.logged, logs, level - self.centre), self.axes
        first = offset[0] / axes[0, 0]
        return jnp.stack([first, (offset[1] - axes[1, 0] * first) / axes[1, 1]])

    def overflows(self, point: Vector) -> Scalar:
        return jnp.abs(self.growth(point)).max() > _MOST_GROWTH

    def reaches_zero(self, curves: Curves) -> Scalar:
        """Whether a curve runs off in the log alone. The region then goes on beyond this plane."""
        logs, other = dot(curves.points, self._rate), dot(1.0 * ~self.logged, self.axes)
        last = jnp.argmin(jnp.where(curves.labels >= 0, logs, 0.0))
        step = curves.points[last] - curves.points[last - 1]
        still = jnp.abs(dot(other, step)) < _STILL * jnp.sqrt(dot(other, other) * dot(step, step))
        return (logs[last] < -_MOST_GROWTH) & (curves.labels[last] >= 0) & still

    def cell(self, points: Matrix) -> Vector:
        """The area that a unit square stands for, at each point."""
        return self.axes[0, 0] * self.axes[1, 1] * jnp.exp(dot(points, self._rate))

    def area(self, curves: Curves) -> Scalar:
        """By Green's theorem: the integral of `cell` over the fan from the origin to each chord."""
        points, chords = curves.points, curves.chords
        a: Any = dot(points, self._rate) + (_NODES[:, None] + 1) / 2 * dot(chords, self._rate)
        # The integral of t exp(at) from 0 to 1.
        fans = jnp.where(abs(a) < 1e-4, 1 / 2 + a / 3, (a * jnp.exp(a) - jnp.expm1(a)) / a**2)
        swept = (points[:, 0] * chords[:, 1] - points[:, 1] * chords[:, 0]) * dot(_WEIGHTS, fans)
        parts = self.cell(0 * points) * swept / 2 + self.cell(points + chords / 2) * curves.segments
        return jnp.where(curves.labels >= 0, parts, 0.0).sum()

    def suited_to(self, levels: Matrix, accepted: Vector) -> "Plane":
        """The plane for a region that holds the `accepted` ones among some levels."""
        ratios = jnp.where(accepted[:, None], levels / self.centre, 1.0)
        low, high = jnp.minimum(ratios.min(0), 1.0), jnp.maximum(ratios.max(0), 1.0)
        spans = jnp.where(low > 0, high / low, 0.0)
        return self._replace(logged=(spans > _SPAN) & (spans == spans.max()))

    @property
    def _rate(self) -> Array:
        return dot(jnp.where(self.logged, 1 / self.centre, 0.0), self.axes)
