"""Steps that multiply a parameter, for valleys along which it changes exponentially.

A discount factor does so as risk aversion grows, and so does a in a·exp(bx) as b does. Straight
steps leave such a valley at once. Both kinds have the same tangent, so one model serves for either.
"""

from typing import Any

import jax.numpy as jnp

from eljax.solvers.linalg import dot, pseudo_inverse
from eljax.solvers.profile.local_model import LocalModel
from eljax.solvers.shapes import Parameters, Vector

# One step multiplies a parameter by at most e to this power.
_MOST_GROWTH = 30.0


def moved(theta: Parameters, change: Vector, geometric: Vector) -> Parameters:
    """`theta + change` to first order, with the `geometric` parameters multiplied."""
    growth = change / theta
    grown = theta * jnp.exp(growth)
    return jnp.where(geometric & (jnp.abs(growth) < _MOST_GROWTH), grown, theta + change)


def preferred(
    quantity: Any, theta: Parameters, change: Vector, geometric: Vector, there: LocalModel
) -> Vector:
    """Which parameters to multiply next, judged by the model where the last step ended."""
    other = moved(theta, change, ~geometric) - there.theta
    steps = pseudo_inverse(there.cov_root)[0] * other
    better = dot(there.gradient, steps) + (steps**2).sum(0) < 0
    is_nuisance = (quantity.jacobian(theta) == 0).all(0)
    return (geometric ^ (better & there.usable)) & is_nuisance
