"""Steps that multiply a parameter, for valleys along which it changes exponentially.

A discount factor does so as risk aversion grows, and so does a in a·exp(bx) as b does. Straight
steps leave such a valley at once. Both kinds have the same tangent, so one model serves for either.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from eljax.solvers.linalg import dot, pseudo_inverse, standard_errors
from eljax.solvers.profile.local_model import LocalModel
from eljax.solvers.profile.problem import Problem
from eljax.solvers.shapes import Parameters, Scalar, Vector

# One step multiplies a parameter by at most e to this power.
_MOST_GROWTH = 30.0
# Among many parameters some would gain by chance. So one is multiplied only if that gains this
# share of all that the free directions have to gain.
_EVIDENCE = 0.5
# A start whose parameter differs in size by this factor would leave a model no digits.
_OTHER_SCALE = 1e8


def evidence_needed(problem: Problem) -> Scalar:
    """For `preferred`. Affine equations have no such valley, and multiplying only slows them."""
    origin = problem.origin
    return jnp.where(problem.objective.is_affine(origin.theta, origin.cov_root), jnp.inf, _EVIDENCE)


def moved(theta: Parameters, change: Vector, geometric: Vector) -> Parameters:
    """`theta + change` to first order, with the `geometric` parameters multiplied."""
    growth = change / theta
    grown = theta * jnp.exp(growth)
    return jnp.where(geometric & (jnp.abs(growth) < _MOST_GROWTH), grown, theta + change)


def preferred(
    quantity: Any,
    theta: Parameters,
    change: Vector,
    geometric: Vector,
    there: LocalModel,
    evidence: Scalar | float,
) -> Vector:
    """Which parameters to multiply next, judged by the model where the last step ended."""
    other = moved(theta, change, ~geometric) - there.theta
    steps = pseudo_inverse(there.cov_root)[0] * other
    gain, free = -dot(there.gradient, steps) - (steps**2).sum(0), there.free_part(there.gradient)
    better = gain > jnp.where(geometric, 0.0, evidence * dot(free, free) / 4)
    return (geometric ^ (better & there.usable)) & is_nuisance(quantity, theta)


def scales_at(start: Parameters, known: LocalModel) -> Vector:
    """The factors for the rows of `cov_root`, at a start that may be far along such a valley."""
    ratios = jnp.abs(start) / jnp.maximum(jnp.abs(known.theta), standard_errors(known.cov_root))
    far = (jnp.abs(jnp.log(ratios)) > np.log(_OTHER_SCALE)) & (ratios > 0) & jnp.isfinite(ratios)
    return jnp.where(far, ratios, 1.0)


def is_nuisance(quantity: Any, theta: Parameters) -> Vector:
    """Which parameters the quantity does not read."""
    return (quantity.jacobian(theta) == 0).all(0)  # type: ignore[no-any-return]
