"""Newton's method on a kink of the constraints, as where a quantile passes from row to row.

The best masses often lie on the kink, and steps then zigzag across it. There the force that
balances the likelihood is a mixture of the sides'. So a few earlier points' forces are carried
along and mixed with the present one, as in a bundle method.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.solvers.functional.quadratic import Tangent, scattered
from eljax.solvers.linalg import cross, dot
from eljax.solvers.shapes import Matrix, Scalar, Vector

# So many points are remembered, and their mixture is found by so many exchanges between two.
_REMEMBERED, _EXCHANGES = 6, 12


def nudge(size: int) -> Vector:
    """A move of the log masses that is too small to matter, and large enough to leave a kink.

    Equal masses often lie on one, as where half of an even number of rows have half the mass.
    Rounding there decides each comparison apart, and autodiff gives the slope of neither side.
    """
    return 1e-8 * (scattered(size, jnp.zeros(())) - 0.5)


class Bundle(NamedTuple):
    """What earlier points predict for `multipliers @ constraints`, and for its gradient.

    The last row is the next to be forgotten. One that is not in use has the height inf.
    """

    multipliers: Vector
    heights: Vector
    forces: Matrix

    @classmethod
    def empty(cls, equations: int, unknowns: int) -> "Bundle":
        heights = jnp.full(_REMEMBERED, jnp.inf)
        return cls(jnp.zeros(equations), heights, jnp.zeros((_REMEMBERED, unknowns)))

    def seen_from(self, values: Vector, jacobian: Matrix) -> "Bundle":
        """With a new point first, and each prediction less what was found there."""
        heights = self.heights[:-1] - dot(self.multipliers, values)
        forces = self.forces[:-1] - dot(self.multipliers, jacobian)
        forces = jnp.where(jnp.isfinite(heights)[:, None], forces, 0.0)
        return self._replace(
            heights=jnp.append(0.0, heights), forces=jnp.pad(forces, ((1, 0), (0, 0)))
        )

    def mixture(self, gradient: Vector, tangent: Tangent) -> tuple[Vector, "Bundle"]:
        """The force to add, which leaves the shortest step. A far side counts for less.

        In the bundle that comes with it, the points that had no share are the next to be forgotten.
        """
        left = tangent.along(gradient + self.forces)
        gram, costs = (
            cross(left * tangent.variances, left),
            jnp.minimum(jnp.abs(self.heights), 1e100),
        )
        squares = jnp.diagonal(gram)
        distances = jnp.maximum(squares[:, None] + squares - 2 * gram, 1e-300)

        def exchange(_: Scalar, shares: Vector) -> Vector:
            slopes = dot(gram, shares) + costs
            falls = slopes[:, None] - slopes
            amounts = jnp.clip(falls / distances, 0.0, shares[:, None])
            gains = amounts * (falls - amounts * distances / 2)
            best = jnp.where(jnp.arange(gains.size) == gains.argmax(), amounts.ravel(), 0.0)
            best = best.reshape(gains.shape)
            return shares - best.sum(1) + best.sum(0)

        shares = jax.lax.fori_loop(0, _EXCHANGES, exchange, jnp.eye(len(gram))[0])
        order = jnp.argsort(shares == 0)
        kept = self._replace(heights=self.heights[order], forces=self.forces[order])
        return dot(shares, self.forces), kept

    def rebased(self, multipliers: Vector, values: Vector, force: Vector) -> "Bundle":
        """The predictions again, for the newest point's own multipliers and force."""
        return Bundle(multipliers, self.heights + dot(multipliers, values), self.forces + force)

    def carried(self, is_mass: Vector, move: Vector, bend: Vector) -> "Bundle":
        """After a move in the log masses, over which the Hessian in the masses adds `bend`."""
        growth = jnp.where(is_mass, jnp.expm1(move), move)
        heights = self.heights + dot(self.forces + bend / 2, growth)
        return self._replace(heights=heights, forces=(self.forces + bend) * (1 + is_mass * growth))
