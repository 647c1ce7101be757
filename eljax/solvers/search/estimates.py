"""The least statistic of more equations than parameters (Qin and Lawless, 1994).

Equations less their mean at a start hold exactly there. The share of that mean is a further, last
parameter, and the local search takes it from 1 to 0, so a start outside the hull serves too.
"""

from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, record, replace
from eljax.base.status import Status, first_status, nan_unless_ok
from eljax.solvers.dual.maximum import not_negative
from eljax.solvers.implicit import implicit, zeros_batched_like
from eljax.solvers.linalg import dot, standard_errors
from eljax.solvers.objective import Objective
from eljax.solvers.profile.continuation import Controls, Ending
from eljax.solvers.profile.local import End, solve_locally, start_at
from eljax.solvers.profile.local_model import ConstraintPath, length, model_at_estimate
from eljax.solvers.profile.problem import Problem, Rivals
from eljax.solvers.profile.trust_region import Iterate
from eljax.solvers.roots import Linearisation, linearise, moments_of, search_root
from eljax.solvers.search import doubt, starts
from eljax.solvers.search.multistart import Tally, Trial, multistart
from eljax.solvers.search.policy import escalate
from eljax.solvers.search.screen import Chart, plateau
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import CovRoot, Matrix, Parameters, Scalar, Vector

# The GMM search only has to come within a tenth of a standard error, and may never settle.
_GMM_TOL, _GMM_STEPS = 1e-2, 50
# Rival minima of affine equations lie where the statistic is level, which is near its plateau.
_SAFE_SHARE = 0.5
# The minimum must lie this far below that, so that a 95% region knows of every rival.
_MARGIN = 6.0
# After a few steps, a search is given up this far above the best minimum, where no usual question
# would reach.
_PATIENCE, _CEILING = 4, 25.0
# A minimum's statistic, solved afresh, agrees with the search's to this share.
_AGREEMENT = 1e-3
# Nothing bounds the basins of equations that are not affine, so they always get this many starts.
_NONLINEAR_STARTS = 12
# Points in each of the three clouds.
_CLOUD = 96
# On the way to infinity the gradient fades while Newton's steps stay long, in standard errors.
_FADED, _LONG = 1e-4, 0.05


class Shifted(NamedTuple):
    """The statistic of the shifted equations, and its dual to first order along `cov_root`."""

    objective: Any
    cov_root: Array
    dual_solution: Any
    dual_jacobian: Any
    units: Array


class Overidentified(Objective, Protocol):
    """An objective whose equations can be seen and shifted."""

    def moments(self, theta: Array) -> tuple[Array, Array]:
        """The r × n equations, and their n weights."""

    def cov_root_at(self, theta: Array) -> Array:
        """A root of the covariance that the estimate would have at `theta`."""

    def exact(self, theta: Array) -> Array:
        """The statistic, solved afresh, with derivatives of any order."""

    def shifted(self, theta: Array, local: Linearisation) -> Shifted:
        """The equations less a share of their mean at `theta`."""


def with_share(cov_root: CovRoot, white_total: Vector) -> Matrix:
    """`cov_root` with the share's standard error, which moves the whitened total by 1."""
    return jax.scipy.linalg.block_diag(cov_root, 1 / jnp.maximum(length(white_total), 1e-8))  # type: ignore[no-any-return]


@record
class _Share:
    curved: ClassVar[bool] = False

    def __call__(self, theta: Parameters) -> Vector:
        return theta[-1:]

    def jacobian(self, theta: Parameters) -> Matrix:
        return jnp.eye(len(theta))[-1:]


class Least(NamedTuple):
    """The minimum. `dual_solution` is nearly solved there, and `cov_root` only sets a scale."""

    theta: Parameters
    value: Scalar
    dual_solution: Any
    cov_root: CovRoot
    rivals: Rivals | None
    status: Scalar


def least_statistic(model: Overidentified, start: Parameters, settings: Settings) -> Least:
    """The minimum over the parameters, with its derivatives.

    It is inf, and NOT_ESTIMABLE, where every parameter value that was reached is outside the hull.
    """
    found = escalate(_local, _global, (model, start, settings), settings.effort)
    root, valid = (zeros_batched_like(found.theta), found.value), found.status == Status.CONVERGED
    offset, value = implicit(_stationary, root, (model, found), valid)
    value = nan_unless_ok(found.status, not_negative(value))
    value = jnp.where(found.status == Status.NOT_ESTIMABLE, jnp.inf, value)
    return found._replace(theta=found.theta + dot(found.cov_root, offset), value=value)


def _stationary(unknowns: Any, inputs: Any) -> Any:
    (offset, value), (model, found) = unknowns, inputs

    def statistic(offset: Array) -> Array:
        return model.exact(found.theta + found.cov_root @ offset)  # type: ignore[no-any-return]

    height, gradient = jax.value_and_grad(statistic)(offset)
    return gradient, value - height


def _descend(
    model: Any,
    start: Parameters,
    gmm_steps: Scalar | int,
    settings: Settings,
    steps: int,
    ceiling: Scalar | None = None,
    evidence: Scalar | None = None,
) -> tuple[Least, End, Problem]:
    """One local search. If it runs off to infinity, it ends ABANDONED below `ceiling`."""
    rough = replace(settings, tol=max(settings.tol, _GMM_TOL))
    start, local, status = search_root(moments_of, start, model, rough, gmm_steps)
    usable = (status == Status.CONVERGED) | (status == Status.NOT_CONVERGED)
    objective, cov_root, dual_solution, dual_jacobian, units = model.shifted(start, local)
    point = jnp.append(jnp.where(usable, start, jnp.nan), 1.0)
    origin = model_at_estimate(_Share(), point, cov_root, 0.0, dual_solution, dual_jacobian)
    problem = Problem(objective, _Share(), origin, units, None, settings, False)

    def hopeless(state: Iterate) -> Scalar:
        here = state.here
        runs_off = (length(here.free_part(here.gradient)) < _FADED) & (jnp.abs(state.s) < 1e-9)
        runs_off &= length(here.nuisance_step + here.negative_curvature) > _LONG
        if ceiling is None:
            return runs_off
        return runs_off | ((state.taken > _PATIENCE) & (here.value > ceiling))

    # A screened start stays in its basin best with no shift, or as little as will do.
    unshifted = start_at(problem, point.at[-1].set(0.0), starts.RETREATS, gmm_steps == 0, True)
    path, controls = (
        ConstraintPath(jnp.zeros(1), jnp.ones(1)),
        Controls(steps, hopeless, evidence=evidence),
    )
    end = solve_locally(problem, path, controls, None if ceiling is None else unshifted)
    status = first_status(
        (~usable, status),
        (end.ending == Ending.BLOCKED, Status.NOT_ESTIMABLE),
        (~end.arrived, Status.NOT_CONVERGED),
    )
    found = Least(end.theta[:-1], end.value, end.dual_solution, cov_root[:-1, :-1], None, status)
    return found, end, problem


def _local(operands: tuple[Any, Array, Settings]) -> tuple[Least, Array]:
    model, start, settings = operands
    steps = min(settings.max_steps, doubt.LOCAL_STEPS)
    found, end, problem = _descend(model, start, steps, settings, steps)
    floor = _SAFE_SHARE * plateau(model, found.theta, found.cov_root)
    sure = model.is_affine(found.theta, found.cov_root) & (found.value + _MARGIN < floor)
    unsure = (~sure | doubt.doubts_end(problem, end)) & (found.status != Status.INVALID_INPUT)
    return found._replace(rivals=Rivals.none(start, floor)), unsure


def _global(operands: tuple[Any, Array, Settings]) -> Least:
    model, start, settings = operands
    # Along a valley there is always more to gain, so any evidence that it bends will do.
    steps = jnp.diag(jnp.maximum(jnp.abs(start), 1.0)) / 100
    evidence = jnp.where(model.is_affine(start, steps), jnp.inf, 0.0)

    def attempt(theta: Parameters, _: Any, tally: Tally) -> Trial:
        # GMM would take most starts to one place, so only the user's own gets it.
        gmm_steps = jnp.where(tally.trials == 0, min(settings.max_steps, _GMM_STEPS), 0)
        ceiling = tally.best.value + _CEILING
        found, end, _ = _descend(
            model, theta, gmm_steps, settings, settings.max_steps, ceiling, evidence
        )
        # Infinity competes with its plateau, and if it wins there is no estimate.
        ran_off = (end.ending == Ending.ABANDONED) & (end.value <= ceiling) & (end.lowest < jnp.inf)
        # A far start's shift can be so large that its rounding passes for a fit.
        real = jnp.abs(model.exact(found.theta) - end.value) < _AGREEMENT * (1 + end.value)
        status = first_status((end.arrived & ~real, Status.NOT_CONVERGED), otherwise=found.status)
        found = found._replace(status=status)
        value = jnp.where((end.arrived | ran_off) & real, end.value, jnp.inf)
        errors = standard_errors(found.cov_root)
        errors = jnp.minimum(errors, jnp.abs(found.theta) + jnp.abs(tally.best.theta))
        # Searches that ran off in about the same direction count as one minimum.
        errors = jnp.where(ran_off, 40 * jnp.abs(found.theta), errors)
        return Trial(found.theta, value, errors, end.steps + 1, jnp.bool_(False), found)

    def propose(tally: Tally) -> starts.Starts:
        known = tally.best.extra.status == Status.CONVERGED
        centre = jnp.where(known, tally.best.theta, start)
        return _starts_about(model, centre, tally.best.value, tally.trials == 1)

    shifted = jax.eval_shape(lambda: model.shifted(start, linearise(moments_of, start, model)))
    dual = jax.tree.map(jnp.zeros_like, shifted.dual_solution)
    blank = Least(start, jnp.zeros(()), dual, jnp.eye(len(start)), None, jnp.int32(0))
    tally = multistart(attempt, propose, start, blank, model)
    found, (thetas, values, _) = tally.best.extra, tally.minima
    cov_root = model.cov_root_at(found.theta)
    values = jnp.where(tally.minima.holds(found.theta, tally.best.errors), jnp.inf, values)
    floor = jnp.minimum(_SAFE_SHARE * plateau(model, found.theta, cov_root), found.value + _CEILING)
    rivals = Rivals(thetas, values, jnp.minimum(floor, values.min()))
    return found._replace(cov_root=cov_root, rivals=rivals)  # type: ignore[no-any-return]


def _starts_about(model: Any, centre: Vector, value: Scalar, early: Scalar) -> starts.Starts:
    """Screened starts about the best point so far."""
    cov_root = model.cov_root_at(centre)
    regular = jnp.isfinite(cov_root).all() & (jnp.diagonal(cov_root) != 0).all()
    cov_root = jnp.where(regular, cov_root, jnp.diag(jnp.maximum(jnp.abs(centre), 1.0)) / 10)
    chart, affine = Chart.at(model, centre, cov_root), model.is_affine(centre, cov_root)
    cloud = starts.projective_cloud(chart, jnp.minimum(value, _CEILING) + _MARGIN, 2 * _CLOUD)
    rescaled = jnp.vstack([starts.reflections(centre), starts.rescalings(centre, _CLOUD, 2, True)])
    points: Array = jnp.where(affine, cloud, starts.interleaved(rescaled[:_CLOUD], cloud[:_CLOUD]))
    points = points[starts.in_order(points, starts.screened(model, points), chart)]

    def with_valleys() -> Matrix:
        # Far along a valley a few rows dwarf the rest, and the screen is no guide.
        valleys = starts.along_valleys(model.moments, chart, cov_root, _CLOUD)
        exact = jax.lax.map(model.exact, valleys)
        order = starts.by_catchment(valleys, jnp.where(jnp.isnan(exact), jnp.inf, exact), chart)
        return starts.interleaved(valleys[order[: count // 2]], points[: count // 2])

    count = starts.MOST_STARTS
    chosen = starts.Starts.of(jax.lax.cond(affine, lambda: points[:count], with_valleys))
    return chosen._replace(least=jnp.int32(_NONLINEAR_STARTS) * (early & ~affine))
