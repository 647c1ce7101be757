"""The signs that a local search may have missed a better answer."""

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.solvers.linalg import cross, dot, pseudo_inverse
from eljax.solvers.profile.continuation import Controls
from eljax.solvers.profile.local import End
from eljax.solvers.profile.problem import Problem
from eljax.solvers.search.starts import extremes, involved_root, sphere
from eljax.solvers.shapes import Matrix, Scalar

# A local search that needs more steps than this is in doubt anyway, and must not hold up a batch.
LOCAL_STEPS = 30
# Rival basins of a regression differ in which rows lose their mass. In 7,817 small regressions,
# the 385 with a lower rival all had a `concavity` above 0.38.
CONCAVE = 0.35
# Where the equations' own curvature makes up this share of the Hessian, they may fold back.
_BENT = 0.75
# A function is nearly linear over a region if, on a sphere this much wider, its gradient turns by
# less than the angle with this cosine, and changes in length by less than this factor.
_WIDER, _TURN, _STRETCH = 1.25, 0.95, 4.0
_PROBES = 32
# A statistic this far below the fit's minimum, as a share of 1 + that minimum, is not rounding.
_BELOW = 1e-6


def has_rival_basins(problem: Problem) -> bool:
    """Whether the least statistic for one value of the quantity may need a global search."""
    return problem.quantity.curved or (problem.origin.has_free_directions and not problem.convex)


def has_stairs(problem: Problem) -> Scalar | bool:
    """Whether basins lie side by side, so that starts which agree say little of the others."""
    return problem.rivals is not None and problem.rivals.floor == -jnp.inf


def local_controls(problem: Problem, final: bool) -> Controls:
    """The controls of the first search, which is `final` if no other may follow."""
    most = problem.settings.max_steps
    return Controls(most if final else min(most, LOCAL_STEPS))


def concavity(problem: Problem, end: End) -> Scalar:
    """The sum of the squared relative changes of the masses, as the nuisance moves by one s.e.

    The dual is concave in each row's equations, and this is that part of the Hessian.
    """
    model = end.model
    cov_root = dot(model.to_last_root, model.fit_cov_root)
    if model.has_free_directions:
        slopes = dot(model.slopes, model.fit_cov_root)
        cov_root -= dot(dot(cov_root, pseudo_inverse(slopes)[0]), slopes)
    elif not problem.origin.has_free_directions:
        return jnp.zeros(())
    return _size(dot(cov_root.T, dot(model.concave_hessian, cov_root))) / 2


def _bend(end: End) -> Scalar:
    """How far the Hessian in the nuisance is from Gauss and Newton's, relative to that."""
    model, identity = end.model, jnp.eye(len(end.model.gradient))
    if not model.has_free_directions:
        return jnp.zeros(())
    free = identity - dot(model.shortest, model.slopes)
    return _size(dot(dot(free, model.hessian / 2 - identity), free))


def _size(matrix: Matrix) -> Scalar:
    """A close upper bound on a symmetric matrix's largest eigenvalue in size."""
    return (cross(matrix, matrix) ** 2).sum() ** 0.25


def doubts_end(problem: Problem, end: End, concave: float = CONCAVE) -> Scalar:
    """Whether the way in which a local search ended leaves room for a better answer."""
    on_kink = jnp.isnan(end.constraint_multipliers).any()
    doubt = ~end.arrived | on_kink | undercuts(problem, end.lowest)
    if not problem.convex:
        doubt |= concavity(problem, end) > concave
    return doubt | (_bend(end) > _BENT)


def doubts_level(problem: Problem, value: Scalar) -> Scalar:
    """Whether the statistic may have other basins, or the quantity other slopes, up to `value`."""
    doubt = jnp.bool_(False) if problem.rivals is None else value > problem.rivals.floor
    if not problem.quantity.curved:
        return doubt
    origin, cov_root = problem.origin, involved_root(problem)
    radius = _WIDER * jnp.sqrt(jnp.abs(value - origin.value))
    probes = origin.theta + cross(radius * sphere(_PROBES, cov_root.shape[1]), cov_root)
    probes = jnp.vstack([probes, extremes(problem, radius)])
    slopes = jax.vmap(lambda theta: dot(problem.quantity.jacobian(theta), origin.cov_root))(probes)
    here, there = ((x**2).sum(-1) ** 0.5 for x in (origin.slopes, slopes))
    straight = (slopes * origin.slopes).sum(-1) >= _TURN * here * there
    return doubt | ~(straight & (there <= _STRETCH * here) & (here <= _STRETCH * there)).all()


def undercuts(problem: Problem, value: Scalar) -> Scalar:
    """Whether a statistic lies below the fit's minimum, which proves the fit wrong."""
    return is_below(value, problem.origin.value, problem.settings.tol)


def is_below(value: Scalar, minimum: Scalar | float, tol: float) -> Scalar:
    """Whether `value` is lower than `minimum` by more than the solvers' error."""
    return value < minimum - (_BELOW + 10 * tol) * (1 + minimum)


def is_sound(problem: Problem, *inputs: Array) -> Scalar:
    """Whether the fit and these inputs are numbers, without which no search is worth making."""
    numbers = problem.origin.theta, problem.origin.value, *inputs
    return ~jnp.isnan(sum(jnp.sum(0.0 * x) for x in numbers))
