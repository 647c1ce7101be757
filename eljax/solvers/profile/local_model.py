"""The quadratic model at one point of a profile search, and the steps that it suggests.

The search follows a path: the points where the statistic is least, given that a quantity equals
`anchor + s * direction`. A step u goes to `theta + cov_root @ u`, where `cov_root` is a root of the
local covariance. So one unit is a local standard error, also next to the hull.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array
from eljax.solvers.linalg import cross, dot, eliminate, pseudo_inverse, standard_errors, whiten
from eljax.solvers.objective import QuadraticModel
from eljax.solvers.shapes import CovRoot, Matrix, Parameters, Scalar, Vector

# Where the statistic is flat, `cov_root` grows by at most the inverse root of this in a step.
_LEAST_CURVATURE = 1e-6
# At a far start `cov_root` can be lopsided beyond rounding. It must then lose no direction.
_LEAST_PIVOT = 1e-12
# Relative pivots of the Hessian in the free directions between these two count as flat.
_CONVEX, _SADDLE = 1e-10, -1e-6
# Second-order corrections of a step. Each shrinks the miss by a factor, and costs no dual.
_CORRECTIONS = 6
_ROUNDING = 2.0**-52


class ConstraintPath(NamedTuple):
    """A line of values for a quantity, and where on it to stop.

    The search stops where the statistic rises through `goal`, or without a goal at s = 0.
    """

    anchor: Vector
    direction: Vector
    goal: Array | None = None


class LocalModel(NamedTuple):
    """A point, and the statistic to second order along its `cov_root`.

    A quantity is a callable pytree with a `jacobian` and a flag `curved`.
    """

    theta: Parameters
    cov_root: CovRoot
    to_last_root: Matrix  # takes a step along `cov_root` to the coordinates of `dual_jacobian`
    value: Scalar
    gradient: Vector
    hessian: Matrix  # of the Lagrangian
    concave_hessian: Matrix  # in those coordinates too
    error: Scalar
    dual_solution: Any
    dual_jacobian: Any
    level: Vector  # the quantity's value
    slopes: Matrix  # and its Jacobian
    shortest: Matrix  # takes a change of the quantity to the shortest step that makes it
    cheapest: Matrix  # and to the step that keeps the free directions at their best
    # For a curved quantity, the shortest step by the fit's own covariance. Next to the hull the
    # local one is so lopsided that `shortest` runs along the face.
    normal: Matrix
    fit_cov_root: Matrix  # the fit's `cov_root`, as steps along this one
    nuisance_step: Vector  # Newton's step in the free directions
    negative_curvature: Vector  # a free unit direction of negative curvature, or zero
    independent: Vector  # which components of the quantity move by themselves
    noise: Scalar  # the length of a step that rounding could undo

    @property
    def constraint_multipliers(self) -> Vector:
        """The Lagrange multipliers: the profile's gradient in the quantity."""
        return dot(self.gradient, self.normal)

    @property
    def has_free_directions(self) -> bool:
        return len(self.level) < len(self.gradient)

    @property
    def usable(self) -> Scalar:
        steps = dot(self.gradient, self.nuisance_step) + self.cheapest.sum()
        return jnp.isfinite(self.value + steps + self.level.sum())

    @property
    def axes(self) -> Matrix:
        """A triangular root of the quantity's local covariance."""
        return cross(self.slopes, dot(whiten(self.slopes)[0], self.slopes))

    def size(self, step: Vector) -> Scalar:
        """A step's squared length, by the convex Hessian and the true one together."""
        return dot(step, step) + jnp.abs(dot(step, dot(self.hessian, step))) / 2

    def free_part(self, step: Vector) -> Vector:
        """The part of a step that leaves the quantity as it is."""
        return step - dot(self.shortest, dot(self.slopes, step))

    def bent(self, quantity: Any, step: Vector) -> Vector:
        """The step, corrected so that a curved quantity changes as its Jacobian predicts."""
        if not quantity.curved:
            return step
        level = self.level + dot(self.slopes, step)

        def correct(_: Scalar, step: Vector) -> Vector:
            return step + dot(self.normal, level - quantity(self.theta + dot(self.cov_root, step)))

        return jax.lax.fori_loop(0, _CORRECTIONS, correct, step)

    def place(self, path: ConstraintPath) -> Scalar:
        """The s of the path's nearest point."""
        along = dot(self.shortest, path.direction)
        s = dot(along, dot(self.shortest, self.level - path.anchor))
        return s / jnp.maximum(dot(along, along), 1e-300)

    def change(self, step: Vector) -> Scalar:
        """The change in the Lagrangian that the model predicts."""
        return dot(self.gradient + dot(self.hessian, step) / 2, step)


@compiled
def model_at_estimate(
    quantity: Any,
    theta: Parameters,
    cov_root: CovRoot,
    value: Scalar | float,
    dual_solution: Any,
    dual_jacobian: Any,
) -> LocalModel:
    """The model where the gradient is zero and the covariance is the fit's own."""
    zero, identity = jnp.zeros(cov_root.shape[1]), jnp.eye(cov_root.shape[1])
    level, slopes, shortest, independent, noise = _constraints(quantity, theta, cov_root)
    return LocalModel(
        *(theta, cov_root, identity, value + jnp.zeros(()), zero, 2 * identity, 0 * identity),
        *(jnp.zeros(()), dual_solution, dual_jacobian, level, slopes, shortest, shortest, shortest),
        *(identity, zero, zero, independent, noise),
    )


@compiled
def model_from(
    quantity: Any, theta: Parameters, last: LocalModel, expansion: QuadraticModel
) -> LocalModel:
    """The model from an expansion along the `cov_root` of the last one."""
    cov_root = last.cov_root
    zero, identity = jnp.zeros(cov_root.shape[1]), jnp.eye(cov_root.shape[1])
    # A direction without variance has a column of zeros, and must stay out of the way.
    idle = jnp.diag(2.0 * (cov_root == 0).all(axis=0))
    metric = (expansion.convex_hessian + idle) / 2 + _LEAST_CURVATURE * identity
    rescale, _ = eliminate(metric, floor=_LEAST_PIVOT)
    cov_root, gradient = cross(cov_root, rescale), dot(rescale, expansion.gradient)
    hessian = cross(dot(rescale, expansion.hessian + idle), rescale)

    level, slopes, shortest, independent, noise = _constraints(quantity, theta, cov_root)
    normal, fit_cov_root = shortest, dot(dot(rescale, metric), last.fit_cov_root)
    if quantity.curved:
        normal = dot(fit_cov_root, pseudo_inverse(dot(slopes, fit_cov_root))[0])
        multipliers = dot(gradient, normal)
        hessian -= jax.hessian(lambda u: dot(multipliers, quantity(theta + dot(cov_root, u))))(zero)

    _, _, _, _, concave, error, dual, dual_jacobian = expansion
    model = LocalModel(
        *(theta, cov_root, rescale.T, expansion.value, gradient, hessian, concave),
        *(error, dual, dual_jacobian, level, slopes, shortest, shortest, normal),
        *(fit_cov_root, zero, zero, independent, noise),
    )
    return _with_free_steps(model) if model.has_free_directions else model


def _with_free_steps(model: LocalModel) -> LocalModel:
    gradient, hessian, shortest = model.gradient, model.hessian, model.shortest
    identity, bound = jnp.eye(len(gradient)), dot(shortest, model.slopes)
    free = identity - bound
    reduced = dot(dot(free, hessian), free) + 2 * bound
    factor, pivots = eliminate(reduced, floor=_CONVEX)
    whole = jnp.where((pivots > _CONVEX).all(), cross(factor.T, factor.T), identity / 2)
    inverse = dot(dot(free, whole), free)

    # The row of the factor at the first negative pivot is a direction of negative curvature.
    falling = pivots < _SADDLE
    first = falling & (jnp.cumsum(falling) == 1)
    downhill = dot(free, jnp.where(first[:, None], factor, 0.0).sum(0))
    scale = jnp.where(dot(downhill, gradient) > 0, -1, 1) / jnp.maximum(length(downhill), 1e-300)
    cheapest, step = shortest - dot(inverse, dot(hessian, shortest)), -dot(inverse, gradient)
    return model._replace(
        cheapest=cheapest, nuisance_step=step, negative_curvature=scale * downhill
    )


def length(step: Vector) -> Scalar:
    """The Euclidean norm of a vector."""
    return jnp.sqrt(dot(step, step))


def _constraints(quantity: Any, theta: Parameters, cov_root: CovRoot) -> tuple[Array, ...]:
    jacobian = quantity.jacobian(theta)
    slopes = dot(jacobian, cov_root)
    shortest, independent = pseudo_inverse(slopes)
    errors = standard_errors(cov_root)
    noise = length(dot(jnp.abs(shortest), dot(jnp.abs(jacobian), jnp.abs(theta))))
    noise += jnp.where(errors > 0, jnp.abs(theta) / errors, 0.0).max()
    return quantity(theta), slopes, shortest, independent, _ROUNDING * noise
