"""Quadratic programs with many unknowns and few constraints, whose Hessian is never formed.

The method is projected conjugate gradients. The likelihood's own Hessian is diagonal, and
preconditions it. What the constraints add to that shrinks as 1 / √n, so a few products suffice,
and fewer the larger the sample.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.linalg import cross, dot, whiten
from eljax.solvers.shapes import Matrix, Scalar, Vector

# Below this curvature, as a share of the preconditioner's, a direction does not count as convex.
# The step along it is then taken as if it had at least the second.
_FLAT, _ASSUMED = 1e-8, 0.1


class Tangent(NamedTuple):
    """Linearised constraints, with `normals` that are orthonormal under the `variances`.

    The variances are the inverse of the preconditioner. An unknown without any is held fixed.
    """

    normals: Matrix
    whitener: Matrix
    variances: Vector

    @classmethod
    def of(cls, jacobian: Matrix, variances: Vector) -> "Tangent":
        whitener, _ = whiten(jacobian, variances)
        return cls(dot(whitener, jacobian), whitener, variances)

    def shortest(self, changes: Array) -> Array:
        """The shortest steps that change the whitened constraints by these amounts."""
        return dot(changes, self.normals) * self.variances

    def along(self, gradients: Matrix) -> Matrix:
        """What is left of gradients once multipliers have balanced all that they can."""
        return gradients - dot(cross(gradients * self.variances, self.normals), self.normals)


class _Iterate(NamedTuple):
    steps: Matrix
    gradients: Matrix
    directions: Matrix
    left: Matrix  # the squared length of each projected gradient, as a column
    goal: Matrix
    taken: Scalar


def minimise_quadratics(
    hessian: Callable[[Array], Array],
    tangent: Tangent,
    gradients: Matrix,
    starts: Matrix,
    precision: float,
    limit: int,
) -> tuple[Array, Array]:
    """For each row, the d that minimises gᵀd + dᵀHd / 2, and the gradient g + Hd there.

    Each d changes the constraints as its start does. Where H is not convex, d only goes downhill.
    """
    variances = tangent.variances
    metric = jnp.where(variances > 0, 1 / variances, 0.0)

    def inner(a: Matrix, b: Matrix) -> Matrix:
        return (a * b).sum(1, keepdims=True)

    def advance(state: _Iterate) -> _Iterate:
        # The first step goes to the start, so that the Hessian is traced once.
        first, directions = state.taken == 0, state.directions
        products = jax.vmap(hessian)(directions)
        curvature, size = inner(directions, products), inner(directions, directions * metric)
        convex = first | (curvature > _FLAT * size)
        curvature = jnp.where(convex, curvature, jnp.maximum(-curvature, _ASSUMED * size))
        going = state.left > state.goal
        share = jnp.where(first, 1.0, jnp.where(going, state.left / curvature, 0.0))
        gradients = state.gradients + share * products
        projected = tangent.along(gradients)
        left = jnp.where(going & convex, inner(projected, projected * variances), 0.0)
        kept = jnp.where(going & ~first, left / state.left, 0.0)
        goal = jnp.where(first, precision**2 * (size + left), state.goal)
        following = kept * directions - projected * variances
        steps = state.steps + share * directions
        return _Iterate(steps, gradients, following, left, goal, state.taken + 1)

    def unfinished(state: _Iterate) -> Scalar:
        return (state.left > state.goal).any() & (state.taken <= limit)

    ones = jnp.ones((len(starts), 1))
    state = _Iterate(jnp.zeros_like(starts), gradients, starts, ones, 0 * ones, jnp.int32(0))
    return jax.lax.while_loop(unfinished, advance, state)[:2]


def largest_eigenvalue(
    product: Callable[[Array], Array], variances: Vector, iterations: Scalar
) -> Scalar:
    """A symmetric matrix's, in size and relative to 1 / `variances`, by the power method.

    It is 0 without any iteration.
    """
    roots = jnp.sqrt(variances)

    def multiply(_: Scalar, state: tuple[Array, Array]) -> tuple[Array, Array]:
        image = roots * product(roots * state[0])
        size = jnp.sqrt(dot(image, image))
        return image / jnp.maximum(size, 1e-300), size

    state = scattered(len(roots), jnp.zeros(())) - 0.5, jnp.zeros(())
    return jax.lax.fori_loop(0, iterations, multiply, state)[1]  # type: ignore[no-any-return]


def scattered(size: int, seed: Scalar) -> Vector:
    """Numbers that fill (0, 1) without a pattern: the fractional parts of a quadratic."""
    index = jnp.arange(1.0, size + 1)
    values = index * (index * ((seed + 2) ** 0.5 * 0.7548776662) + 0.5698402909)
    return 0.999 * (values - jnp.floor(values)) + 0.0005
