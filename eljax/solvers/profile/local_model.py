"""The quadratic model at one point of a profile search, and the steps that it suggests.

The search follows a track: the points where the statistic is least, given that a quantity
equals `anchor + s * direction`. Steps are measured along a frame in which the statistic's
convex Hessian is 2I, so one unit is a local standard error, also next to the hull.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.linalg import cross, dot, eliminate, pseudo_inverse, whiten
from eljax.solvers.objective import QuadraticModel

# Where the statistic is flat, the frame grows by at most the inverse root of this in a step.
_LEAST_CURVATURE = 1e-6
# At a far start the frame can be lopsided beyond rounding. It must then lose no direction.
_LEAST_PIVOT = 1e-12
# Relative pivots of the Hessian in the free directions between these two count as flat.
_CONVEX, _SADDLE = 1e-10, -1e-6
_CORRECTIONS = 6
_ROUNDING = 2.0**-52


class ConstraintPath(NamedTuple):
    """A line of values for a quantity, and where on it to stop.

    The search stops where the statistic rises through `goal`, or without a goal at s = 0.
    """

    anchor: Array
    direction: Array
    goal: Array | None = None


class LocalModel(NamedTuple):
    """A point, and the statistic to second order along its frame.

    A quantity is a callable pytree with a `jacobian` and a flag `curved`.
    """

    theta: Array
    cov_root: Array
    to_last_root: Array  # takes a step along `cov_root` to the coordinates of `dual_jacobian`
    value: Array
    gradient: Array
    hessian: Array  # of the Lagrangian
    concave_hessian: Array  # along the last frame, which is that of `dual_jacobian`
    error: Array
    dual_solution: Any
    dual_jacobian: Any
    level: Array  # the quantity's value
    slopes: Array  # and its Jacobian
    shortest: Array  # takes a change of the quantity to the shortest step that makes it
    cheapest: Array  # and to the step that keeps the free directions at their best
    # For a curved quantity, the shortest step by the fit's own frame. Next to the hull the local
    # frame is so lopsided that `shortest` runs along the face.
    normal: Array
    fit_cov_root: Array  # the fit's frame, in this one
    nuisance_step: Array  # Newton's step in the free directions
    negative_curvature: Array  # a free unit direction of negative curvature, or zero
    independent: Array  # which components of the quantity move by themselves
    noise: Array  # the length of a step that rounding could undo

    @property
    def constraint_multipliers(self) -> Array:
        """The Lagrange multipliers: the profile's gradient in the quantity."""
        return dot(self.gradient, self.normal)

    @property
    def has_free_directions(self) -> bool:
        return len(self.level) < len(self.gradient)

    @property
    def usable(self) -> Array:
        steps = dot(self.gradient, self.nuisance_step) + self.cheapest.sum()
        return jnp.isfinite(self.value + steps + self.level.sum())

    @property
    def axes(self) -> Array:
        """A triangular root of the quantity's local covariance."""
        return cross(self.slopes, dot(whiten(self.slopes)[0], self.slopes))

    def size(self, step: Array) -> Array:
        """A step's squared length, by the convex Hessian and the true one together."""
        return dot(step, step) + jnp.abs(dot(step, dot(self.hessian, step))) / 2

    def free_part(self, step: Array) -> Array:
        """The part of a step that leaves the quantity as it is."""
        return step - dot(self.shortest, dot(self.slopes, step))

    def bent(self, quantity: Any, step: Array) -> Array:
        """The step, corrected so that a curved quantity changes as its Jacobian predicts."""
        if not quantity.curved:
            return step
        level = self.level + dot(self.slopes, step)

        def correct(_: Array, step: Array) -> Array:
            return step + dot(self.normal, level - quantity(self.theta + dot(self.cov_root, step)))

        return jax.lax.fori_loop(0, _CORRECTIONS, correct, step)

    def place(self, path: ConstraintPath) -> Array:
        """The s of the track's nearest point."""
        along = dot(self.shortest, path.direction)
        s = dot(along, dot(self.shortest, self.level - path.anchor))
        return s / jnp.maximum(dot(along, along), 1e-300)

    def change(self, step: Array) -> Array:
        """The change in the Lagrangian that the model predicts."""
        return dot(self.gradient + dot(self.hessian, step) / 2, step)


def model_at_estimate(
    quantity: Any,
    theta: Array,
    cov_root: Array,
    value: Array,
    dual_solution: Any,
    dual_jacobian: Any,
) -> LocalModel:
    """The model where the gradient is zero and the frame is the fit's own."""
    zero, identity = jnp.zeros(cov_root.shape[1]), jnp.eye(cov_root.shape[1])
    level, slopes, shortest, independent, noise = _constraints(quantity, theta, cov_root)
    return LocalModel(
        *(theta, cov_root, identity, value + jnp.zeros(()), zero, 2 * identity, 0 * identity),
        *(jnp.zeros(()), dual_solution, dual_jacobian, level, slopes, shortest, shortest, shortest),
        *(identity, zero, zero, independent, noise),
    )


def model_from(
    quantity: Any, theta: Array, last: LocalModel, expansion: QuadraticModel
) -> LocalModel:
    """The model from an expansion along the frame of the last one."""
    cov_root = last.cov_root
    identity = jnp.eye(cov_root.shape[1])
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
        constraint_multipliers = dot(gradient, normal)
        weighted_hessian = jax.hessian(
            lambda u: dot(constraint_multipliers, quantity(theta + dot(cov_root, u)))
        )
        hessian = hessian - weighted_hessian(jnp.zeros_like(gradient))

    zero = jnp.zeros_like(gradient)
    model = LocalModel(
        *(
            theta,
            cov_root,
            rescale.T,
            expansion.value,
            gradient,
            hessian,
            expansion.concave_hessian,
        ),
        *(
            expansion.error,
            expansion.dual_solution,
            expansion.dual_jacobian,
            level,
            slopes,
            shortest,
            shortest,
        ),
        *(normal, fit_cov_root, zero, zero, independent, noise),
    )
    return _with_free_steps(model) if model.has_free_directions else model


def _with_free_steps(model: LocalModel) -> LocalModel:
    gradient, hessian, shortest = model.gradient, model.hessian, model.shortest
    identity, bound = jnp.eye(len(gradient)), dot(shortest, model.slopes)
    free = identity - bound
    reduced = dot(dot(free, hessian), free) + 2 * bound
    factor, pivots = eliminate(reduced, floor=_CONVEX)
    inverse = jnp.where((pivots > _CONVEX).all(), cross(factor.T, factor.T), identity / 2)
    inverse = dot(dot(free, inverse), free)

    # The row of the factor at the first negative pivot is a direction of negative curvature.
    falling = pivots < _SADDLE
    first = falling & (jnp.cumsum(falling) == 1)
    negative_curvature = dot(free, jnp.where(first[:, None], factor, 0.0).sum(0))
    negative_curvature *= jnp.where(dot(negative_curvature, gradient) > 0, -1, 1) / jnp.maximum(
        length(negative_curvature), 1e-300
    )
    cheapest = shortest - dot(inverse, dot(hessian, shortest))
    return model._replace(
        cheapest=cheapest,
        nuisance_step=-dot(inverse, gradient),
        negative_curvature=negative_curvature,
    )


def length(step: Array) -> Array:
    """The Euclidean norm of a vector."""
    return jnp.sqrt(dot(step, step))


def _constraints(quantity: Any, theta: Array, cov_root: Array) -> tuple[Array, ...]:
    jacobian = quantity.jacobian(theta)
    slopes = dot(jacobian, cov_root)
    shortest, independent = pseudo_inverse(slopes)
    errors = jnp.sqrt((cov_root**2).sum(1))
    noise = length(dot(jnp.abs(shortest), dot(jnp.abs(jacobian), jnp.abs(theta))))
    noise += jnp.where(errors > 0, jnp.abs(theta) / errors, 0.0).max()
    return quantity(theta), slopes, shortest, independent, _ROUNDING * noise
