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

_PRECISION, _MOST_PRODUCTS = 1e-11, 200
_STATIONARY = 1e-6


def with_derivatives(
    constraints: Constraints, theta: Parameters, point: Vector, valid: Scalar | bool = True
) -> tuple[Array, Array]:
    """The statistic at a solved point, and that point, with derivatives of any order."""
    inputs, point = (constraints, theta), frozen(point)
    unknowns = point, zeros_batched_like(theta[0]) * jnp.zeros(constraints.size)
    point, _ = implicit(_conditions, unknowns, inputs, valid, _solve)
    return 2 * half_statistic(padded_counts(constraints, len(point))[0], point), point


def _tangent(point: Vector, inputs: Any) -> Tangent:
    constraints, theta = inputs
    return Tangent.of(
        jax.jacrev(constraints)(point, theta), padded_counts(constraints, len(point))[1]
    )


def _conditions(unknowns: tuple[Vector, Vector], inputs: Any) -> tuple[Array, Array]:
    """`change` is that of the whitened multipliers, which are found anew from the point."""
    (point, change), (constraints, theta) = unknowns, inputs
    tangent = _tangent(*frozen((point, inputs)))
    own = jax.grad(half_statistic, 1)(padded_counts(constraints, len(point))[0], point)
    multipliers = change - frozen(dot(tangent.normals, own * tangent.variances))
    miss, pull_back = jax.vjp(lambda x: dot(tangent.whitener, constraints(x, theta)), point)
    return jnp.where(tangent.variances > 0, own + pull_back(multipliers)[0], 0.0), miss


def _solve(unknowns: Any, inputs: Any, right: tuple[Vector, Vector]) -> Any:
    """The conditions' Jacobian is symmetric, and solving with it is a quadratic program."""
    tangent = _tangent(*frozen((unknowns[0], inputs)))
    (left, _), product = jax.linearize(lambda x: _conditions(x, inputs), unknowns)
    # On a kink these conditions do not hold, and would give the derivatives of one side.
    known = jnp.where(dot(left**2, tangent.variances) < _STATIONARY, 1.0, jnp.nan)
    right = jax.tree.map(lambda x: x * known, right)

    def solve(product: Any, right: tuple[Vector, Vector]) -> tuple[Array, Array]:
        (step,), (gradient,) = minimise_quadratics(
            lambda step: product((step, jnp.zeros_like(right[1])))[0],
            tangent,
            -right[0][None],
            tangent.shortest(right[1][None]),
            _PRECISION,
            _MOST_PRODUCTS,
        )
        return step, -dot(tangent.normals, gradient * tangent.variances)

    return jax.lax.custom_linear_solve(product, right, solve, symmetric=True)
