"""The search policy among the masses: other starts, where the constraints bend too much.

A statistic that is not linear in the masses can have rival optima. They differ in which few units
take the mass, or lose it. So the other starts scatter the masses, and single out influential units.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.base.status import Status, first_status
from eljax.solvers.functional.newton import (
    Constraints,
    Optimum,
    moved,
    padded_counts,
    solve_locally,
    unsolved,
)
from eljax.solvers.functional.quadratic import scattered
from eljax.solvers.linalg import dot
from eljax.solvers.objective import GAVE_UP, QuadraticModel
from eljax.solvers.search.multistart import Tally, Trial, has_seen_all, multistart
from eljax.solvers.search.policy import escalate
from eljax.solvers.search.starts import Starts
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import CovRoot, Matrix, Parameters, Scalar, Vector

# Where the constraints add less than this share to the likelihood's Hessian, one search is enough.
# Of 1,800 far tests on 15 to 150 rows, the 46 with a better rival all had more than 0.6.
_CURVED = 0.45
# A round has this many starts for each unit of that curvature, within the next two bounds. While
# new optima turn up, it goes on to the last.
_STARTS_EACH, _FEWEST_STARTS, _USUAL_STARTS, _MOST_STARTS = 16, 8, 48, 96
# Where unseen optima are still expected, the best stands only if so many starts have reached it.
_VOTES = 3
# Two optima are one if their statistics differ by about a fiftieth of this share.
# Where there may be kinks, each is found less exactly.
_SAME, _SAME_WITH_KINKS = 1e-4, 2e-3
# A search that needs more steps than this has started too far away.
_LOCAL_STEPS, _RIVAL_STEPS = 30, 60
# A profile repeats the solve at nearly the same parameters, so a rough one is enough.
_ROUGH = 1e-2
# A solve that fails this near to a solved one, in standard errors, has not merely gone too far.
_NEAR = 1e-3


class _Task(NamedTuple):
    constraints: Constraints
    theta: Parameters
    cov_root: CovRoot
    start: Vector
    settings: Settings


def maximise(
    constraints: Constraints,
    theta: Parameters,
    cov_root: CovRoot,
    start: Vector,
    settings: Settings,
) -> Optimum:
    """The best masses at `theta`, expanded along `cov_root`. Finding none is a failure."""
    return _search(_Task(constraints, theta, cov_root, start, settings), rough=False)


def expand_masses(
    constraints: Constraints,
    theta: Parameters,
    cov_root: CovRoot,
    point: Vector,
    slopes: Matrix,
    move: Vector,
    settings: Settings,
) -> QuadraticModel:
    """The statistic as an `Objective` has it, from the solved `point` and its `slopes`.

    A profile stops only where the error left is within its tolerance, so rivals are sought there.
    """
    start = moved(padded_counts(constraints, len(point))[0], point, dot(move, slopes))
    found = _search(_Task(constraints, theta, cov_root, start, settings), rough=True)
    solved, distance = found.status == Status.CONVERGED, dot(move, move)
    unsure = jnp.isfinite(found.value) | ((distance > 0) & (distance < _NEAR**2))
    error = jnp.where(solved, found.error, jnp.where(unsure, GAVE_UP, jnp.inf))
    value, convex = jnp.where(solved, found.value, jnp.inf), found.convex_hessian
    point = jnp.where(solved, found.point, jnp.nan)
    concave = found.curvature * convex
    return QuadraticModel(
        value, found.gradient, found.hessian, convex, concave, error, point, found.slopes
    )


def _search(task: _Task, rough: bool) -> Optimum:
    local, thorough = functools.partial(_local, rough), functools.partial(_global, rough)
    return escalate(local, thorough, task, task.settings.effort)


def _solve(task: _Task, start: Vector, rough: Scalar | bool, limit: Scalar | int) -> Optimum:
    tol, limit = task.settings.tol, jnp.minimum(limit, task.settings.max_steps)
    # What was learnt of a kink is not kept for the next solve, so each must finish.
    goal = tol if task.constraints.may_kink else jnp.where(rough, max(_ROUGH, tol), tol)
    return solve_locally(*task[:3], start, goal, 4 * tol, limit)


def _is_doubtful(rough: bool, task: _Task, found: Optimum) -> Scalar:
    """A rough search that fails has only gone too far. No curvature shows a kink nearby."""
    solved = found.status == Status.CONVERGED
    doubt = (found.curvature > _CURVED) | (solved & task.constraints.may_kink)
    return doubt if rough else doubt | (~solved & (found.steps > 1))


def _local(rough: bool, task: _Task) -> tuple[Optimum, Array]:
    found = _solve(task, task.start, rough, _LOCAL_STEPS)
    return found, _is_doubtful(rough, task, found)


def _global(rough: bool, task: _Task) -> Optimum:
    def attempt(_: Vector, __: Scalar, tally: Tally) -> Trial:
        first = tally.trials == 0
        start = jnp.where(first, task.start, _scattered_start(task, tally.best.extra, tally.trials))
        limit = jnp.where(first, _LOCAL_STEPS if rough else task.settings.max_steps, _RIVAL_STEPS)
        found = _solve(task, start, first & rough, limit)
        value, same = found.value[None], _SAME_WITH_KINKS if task.constraints.may_kink else _SAME
        return Trial(value, found.value, same * (1 + value), found.steps, jnp.bool_(False), found)

    def propose(tally: Tally) -> Starts:
        wanted = _is_doubtful(rough, task, tally.first.extra)
        least = jnp.clip(_STARTS_EACH * tally.first.extra.curvature, _FEWEST_STARTS, _USUAL_STARTS)
        counts = (jnp.int32(wanted * x) for x in (_VOTES, least, _MOST_STARTS))
        return Starts.of(jnp.zeros((_MOST_STARTS, 1)))._replace(
            **dict(zip(("required", "least", "total"), counts, strict=True))
        )

    def is_enough(tally: Tally) -> Scalar:
        return has_seen_all(tally) | jnp.isinf(tally.best.value)

    blank = unsolved(task.start, task.cov_root.shape[1])
    tally = multistart(attempt, propose, jnp.zeros(1), blank, task.constraints, is_enough=is_enough)
    best = tally.best
    votes = dot(tally.minima.holds(best.theta, best.errors), tally.minima.votes)
    unsure = (tally.trials > 1) & ~has_seen_all(tally) & (votes < _VOTES)
    status = first_status((unsure, Status.NOT_CONVERGED), otherwise=best.extra.status)
    return best.extra._replace(status=status)  # type: ignore[no-any-return]


def _scattered_start(task: _Task, best: Optimum, number: Scalar) -> Vector:
    """Random masses about as unlikely as the best, with no move in the nuisance.

    In a large sample only influential units can make a rival. So by turns one gains and one loses
    much of that, chosen by how far the best has moved it.
    """
    counts, seed = padded_counts(task.constraints, len(task.start))[0], 1.0 * number
    height = jnp.minimum(best.value, 2 * counts.sum())
    spread = jnp.sqrt(height / counts.sum()) * (0.8 + 1.2 * scattered(1, seed)[0])
    waits = -jnp.log(scattered(len(counts), seed))
    start = jnp.minimum(spread, 2.0) * jnp.log(waits)
    turns = jnp.where(counts > 0, jnp.nan_to_num(best.point) ** 2 / jnp.roll(waits, 1), -1.0)
    chosen = (turns == turns.max()) & (number % 3 > 0)
    extreme = jnp.where(number % 3 == 1, jnp.log(2 + height / 2), -jnp.minimum(1 + height / 4, 6.0))
    return jnp.where(counts > 0, jnp.where(chosen, extreme, start), 0.0)
