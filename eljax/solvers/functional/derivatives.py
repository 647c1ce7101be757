"""Derivatives of the best masses, from the Karush–Kuhn–Tucker conditions."""

from typing import Any

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.functional.newton import Constraints, half_statistic, padded_counts
from eljax.solvers.functional.quadratic import Tangent, minimise_quadratics
from eljax.solvers.implicit import frozen, implicit, zeros_batched_like
from eljax.solvers.linalg import dot
from eljax.solvers.shapes import Parameters, Scalar, Vector

# Derivatives are solved for to this share, within so many products of the Hessian.
_PRECISION, _MOST_PRODUCTS = 1e-11, 200
# A solved point meets the conditions within this squared distance.
_STATIONARY = 1e-6


def with_derivatives(
    constraints: Constraints, theta: Parameters, point: Vector, valid: Scalar | bool = True
) -> tuple[Array, Array]:
    """The statistic at a solved point, and that point, with derivatives of any order."""
    point += zeros_batched_like(theta[0])
    value = 2 * half_statistic(padded_counts(constraints, len(point))[0], point)
    root: Any = value, jnp.pad(point, (0, constraints.size))
    value, unknowns = implicit(_conditions, root, (constraints, theta), valid, _solve)
    return value, unknowns[: len(point)]


def _tangent(unknowns: Vector, inputs: Any) -> Tangent:
    (constraints, theta), unknowns = frozen((inputs, unknowns))
    point = unknowns[: -constraints.size]
    _, variances = padded_counts(constraints, len(point))
    return Tangent.of(jax.jacrev(constraints)(point, theta), variances)


def _conditions(root: tuple[Scalar, Vector], inputs: Any) -> tuple[Array, Array]:
    """The Lagrangian's value and gradient.

    Its unknowns are the point, and the change in the whitened multipliers that go with that.
    """
    (constraints, theta), tangent = inputs, _tangent(root[1], inputs)
    size = len(tangent.variances)
    counts, _ = padded_counts(constraints, size)
    own = jax.grad(half_statistic, 1)(*frozen((counts, root[1][:size])))
    multipliers = -dot(tangent.normals, own * tangent.variances)

    def lagrangian(unknowns: Vector) -> Scalar:
        miss = dot(tangent.whitener, constraints(unknowns[:size], theta))
        return half_statistic(counts, unknowns[:size]) + dot(multipliers + unknowns[size:], miss)

    height, gradient = jax.value_and_grad(lagrangian)(root[1])
    return root[0] - 2 * height, gradient


def _solve(root: tuple[Scalar, Vector], inputs: Any, right: tuple[Scalar, Vector]) -> Any:
    """The Lagrangian's Hessian is symmetric, and solving with it is a quadratic program.

    By the envelope theorem the statistic needs no solve, so a first derivative compiles none.
    """
    tangent = _tangent(root[1], inputs)
    size, count = len(tangent.variances), len(tangent.normals)
    left, product = jax.linearize(lambda x: _conditions((root[0], x), inputs)[1], root[1])

    def solve(product: Any, right: Vector) -> Vector:
        (step,), (gradient,) = minimise_quadratics(
            lambda step: product(jnp.pad(step, (0, count)))[:size],
            tangent,
            -right[None, :size],
            tangent.shortest(right[None, size:]),
            _PRECISION,
            _MOST_PRODUCTS,
        )
        return jnp.append(step, -dot(tangent.normals, gradient * tangent.variances))

    # On a kink these conditions do not hold, and would give the derivatives of one side.
    known = jnp.where(dot(left[:size] ** 2, tangent.variances) < _STATIONARY, 1.0, jnp.nan)
    step = jax.lax.custom_linear_solve(product, known * right[1], solve, symmetric=True)
    return known * right[0], step
