"""A local maximum of the likelihood of the masses, by sequential quadratic programming.

Unit j has the mass cⱼ exp(zⱼ), with cⱼ its count. The constraints see only the masses' shares, so
the statistic is the least 2 Σ cⱼ (exp(zⱼ) − 1 − zⱼ), which sets their total by itself. Steps are
judged by an augmented Lagrangian.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.base.status import Status, first_status
from eljax.solvers.functional.bundle import Bundle, nudge
from eljax.solvers.functional.quadratic import Tangent, largest_eigenvalue, minimise_quadratics
from eljax.solvers.linalg import cross, dot
from eljax.solvers.shapes import CovRoot, Matrix, Parameters, Scalar, Vector

# Each quadratic program is solved to this share of its step, within so many products.
_PRECISION, _MOST_PRODUCTS = 3e-3, 30
# The penalty on the squared distance from the constraints, in standard errors.
_PENALTY = 2.0
# A step is shortened by this factor until it gains this share of what its slope promises.
_SHORTEN, _SUFFICIENT, _SHORTEST = 0.4, 0.05, 1e-6
# Below this squared length a step is taken on trust, since rounding may hide its gain.
_TRUSTED = 1e-4
# A kink is learnt only by crossing it. So longer steps are trusted, and none is cut below a share.
_ACROSS_KINKS = 1.0, 0.1
# A unit with a log ratio below this has lost its mass to rounding.
_VANISHED = -34.0
# An equation that repeats the others must follow them to this share of its standard error.
_REPEATED = 1e-5
_POWER_ITERATIONS = 4


class Constraints(Protocol):
    """Equations in a point: each unit's log ratio z, and then any nuisance in standard errors."""

    @property
    def counts(self) -> Vector:
        """How often each unit occurs."""

    @property
    def size(self) -> int:
        """The number of equations."""

    @property
    def may_kink(self) -> bool:
        """False if the equations are surely smooth."""

    def __call__(self, point: Vector, theta: Parameters) -> Vector:
        """The equations, which depend on the masses only through their shares."""


class Optimum(NamedTuple):
    """Where the search stopped, and the statistic to second order along a `cov_root`."""

    point: Vector
    value: Scalar
    gradient: Vector
    hessian: Matrix
    convex_hessian: Matrix
    slopes: Matrix  # of the point, with a row for each column of `cov_root`
    error: Scalar  # the squared length of the last step
    curvature: Scalar  # what the constraints add to the Hessian, as a share: 0 if not measured
    steps: Scalar
    status: Scalar


def padded_counts(constraints: Constraints, size: int) -> tuple[Array, Array]:
    """For a point of this size, the counts, and the inverse of the likelihood's Hessian.

    The likelihood does not involve the nuisance, whose unit of a standard error stands in.
    """
    counts, spare = constraints.counts, (0, size - len(constraints.counts))
    variances = jnp.where(counts > 0, 1 / jnp.where(counts > 0, counts, 1.0), 0.0)
    return jnp.pad(counts, spare), jnp.pad(variances, spare, constant_values=1.0)


def half_statistic(counts: Vector, point: Vector) -> Scalar:
    """Σ cⱼ (exp(zⱼ) − 1 − zⱼ)."""
    z = jnp.where(counts > 0, point, 0.0)
    return dot(counts, jnp.expm1(z) - z)


def moved(counts: Vector, point: Vector, step: Vector) -> Vector:
    """The point after a step δ, which multiplies a mass by 1 + δ or divides it by 1 − δ.

    The first is exact for a linear constraint, and the second for its multiplier.
    """
    return point + jnp.where(counts > 0, jnp.sign(step) * jnp.log1p(jnp.abs(step)), step)


def solve_locally(
    constraints: Constraints,
    theta: Parameters,
    cov_root: CovRoot,
    start: Vector,
    goal: Scalar | float,
    final: float,
    limit: Scalar | int,
) -> Optimum:
    """Step from `start` until a step's squared length is at most `goal`, or `limit` are taken.

    Only if it is at most `final` too is the curvature measured. There are no derivatives.
    """
    size, directions = len(start), cov_root.shape[1]
    # The parameters' move along `cov_root` follows the point, as unknowns that are held fixed.
    counts, variances = (jnp.pad(x, (0, directions)) for x in padded_counts(constraints, size))
    moves = jnp.pad(jnp.eye(directions), ((1, 0), (size, 0)))
    trusted, least_share = _ACROSS_KINKS if constraints.may_kink else (_TRUSTED, 0.0)

    @jax.jit  # so that it is traced once
    def equations(y: Vector) -> Vector:
        return constraints(y[:size], theta + dot(cov_root, y[size:]))

    def advance(carried: tuple[Optimum, Any]) -> tuple[Optimum, Any]:
        state, bundle = carried
        y = jnp.pad(state.point, (0, directions))
        values, pull_back = jax.vjp(equations, y)
        (jacobian,) = jax.vmap(pull_back)(jnp.eye(len(values)))
        tangent = Tangent.of(jacobian, variances)
        miss, own = dot(tangent.whitener, values), counts * jnp.expm1(jnp.where(counts > 0, y, 0.0))
        pull: Array | float = 0.0
        if bundle is not None:
            pull, bundle = bundle.seen_from(values, jacobian).mixture(own, tangent)
        white_multipliers = -dot(tangent.normals, (own + pull) * variances)
        multipliers = dot(white_multipliers, tangent.whitener)
        force, change = jax.linearize(jax.grad(lambda y: dot(multipliers, equations(y))), y)

        @jax.jit
        def bend(step: Vector) -> Vector:
            """The Hessian in the masses themselves, where that of a mean adds nothing."""
            return change(step) - jnp.where(counts > 0, force * step, 0.0)

        residual, pushes = own + force + pull, tangent.normals[:, size:].T
        steps, gradients = minimise_quadratics(
            lambda step: counts * step + bend(step),
            tangent,
            jnp.pad(residual[None], ((0, directions), (0, 0))),
            moves - tangent.shortest(jnp.concatenate([miss[None], pushes])),
            _PRECISION,
            _MOST_PRODUCTS,
        )
        step, here = steps[0], half_statistic(counts, y)
        error = dot(jnp.where(counts > 0, counts, 1.0), step**2)
        slope = dot(residual, step)
        second = dot(gradients[0], step) - slope
        # The penalty must be high enough for the step to go downhill.
        distance = dot(miss, miss)
        needed = (2 * slope + jnp.maximum(second, 0.0)) / jnp.maximum(distance, 1e-300)
        penalty = jnp.maximum(needed, _PENALTY)

        def gain(share: Scalar) -> Scalar:
            there = moved(counts, y, share * step)
            left = dot(tangent.whitener, equations(there))
            rise = half_statistic(counts, there) - here + dot(white_multipliers, left - miss)
            return penalty * (distance - dot(left, left)) / 2 - rise

        share = _backtrack(gain, penalty * distance - slope, error <= trusted)
        share = jnp.maximum(share, least_share)
        there = moved(counts, y, share * step)
        if bundle is not None:
            bent = share * (gradients[0] - residual - counts * step)
            bundle = bundle.rebased(multipliers, values, force).carried(counts > 0, there - y, bent)
        unmet = (values + dot(jacobian, step)) ** 2 > _REPEATED**2 * dot(jacobian**2, variances)
        lost = ~(error < jnp.inf) | (share < _SHORTEST)
        lost |= jnp.where(counts > 0, there, 0.0).min() < _VANISHED
        status = first_status(
            ((error <= goal) & ~unmet.any(), Status.CONVERGED),
            ((error <= goal) | lost, Status.SINGULAR),
            otherwise=Status.NOT_CONVERGED,
        )
        measured = jnp.where(error <= final, _POWER_ITERATIONS, 0)
        hessian = cross(steps[1:], gradients[1:])
        state = Optimum(
            there[:size],
            2 * (here + dot(own, step)) + second,
            2 * dot(steps[1:], gradients[0]),
            hessian + hessian.T,
            2 * cross(pushes, pushes),
            steps[1:, :size],
            error,
            largest_eigenvalue(bend, variances, measured),
            state.steps + 1,
            status,
        )
        return state, bundle

    def unfinished(carried: tuple[Optimum, Any]) -> Scalar:
        return (carried[0].status == Status.NOT_CONVERGED) & (carried[0].steps < limit)

    bundle = None
    if constraints.may_kink:
        start, bundle = start + nudge(size), Bundle.empty(constraints.size, len(counts))
    found, _ = jax.lax.while_loop(unfinished, advance, (unsolved(start, directions), bundle))
    # A dead end may be the edge of what masses can reach, or only of this start's basin.
    solved = found.status == Status.CONVERGED
    status = first_status((~solved, Status.NOT_CONVERGED))
    return found._replace(value=jnp.where(solved, found.value, jnp.inf), status=status)


def unsolved(point: Vector, directions: int) -> Optimum:
    """A point at which nothing is known."""
    zero, square = jnp.zeros(()), jnp.zeros((directions, directions))
    expansion = jnp.zeros(directions), square, square, jnp.zeros((directions, len(point)))
    status = jnp.int32(Status.NOT_CONVERGED)
    return Optimum(point, zero, *expansion, zero, zero, jnp.int32(0), status)


def _backtrack(gain: Callable[[Array], Array], slope: Scalar, trusted: Scalar) -> Scalar:
    """The share of a step that meets Armijo's condition."""

    def shorten(state: Any) -> Any:
        share = state[0]
        enough = gain(share) >= _SUFFICIENT * share * slope
        return jnp.where(enough, share, _SHORTEN * share), enough

    def unfinished(state: Any) -> Scalar:
        return ~state[1] & (state[0] >= _SHORTEST)

    return jax.lax.while_loop(unfinished, shorten, (jnp.ones(()), trusted))[0]
