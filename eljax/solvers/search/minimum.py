"""The least statistic under a hypothesis."""

import functools
from typing import NamedTuple

import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.base.status import Status, first_status
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot, standard_errors
from eljax.solvers.profile.continuation import Controls, Ending
from eljax.solvers.profile.derivatives import Optimum, with_derivatives
from eljax.solvers.profile.geometric import evidence_needed
from eljax.solvers.profile.local import End, past_kinks, solve_locally, start_at
from eljax.solvers.profile.local_model import ConstraintPath
from eljax.solvers.profile.problem import Problem
from eljax.solvers.profile.trust_region import Iterate
from eljax.solvers.search import doubt
from eljax.solvers.search.multistart import Tally, Trial, multistart
from eljax.solvers.search.policy import escalate
from eljax.solvers.search.starts import Starts, on_hypothesis, with_cells
from eljax.solvers.shapes import Parameters, Scalar, Vector

# A search that is still above the best after this many steps is given up.
PATIENCE = 10
# Above this concavity, a basin can be as narrow as the gap between two residuals.
NARROW_BASINS = 1.0


class _Found(NamedTuple):
    optimum: Optimum
    status: Scalar


def minimise(problem: Problem, value: Vector) -> tuple[Array, Array, Array]:
    """The parameters, the least statistic where the quantity has `value`, and a status.

    The statistic is inf if no such parameters are feasible.
    """
    objective, quantity, origin = problem.objective, problem.quantity, problem.origin
    path = ConstraintPath(value, origin.level - frozen(value))
    final = not doubt.has_rival_basins(problem)
    found, status = escalate(
        functools.partial(_local, final),
        None if final else _global,
        (problem, path),
        problem.settings.effort,
    )
    status = first_status(
        (jnp.isnan(origin.theta).any(), Status.NOT_CONVERGED),
        (~jnp.isfinite(path.direction).all(), Status.INVALID_INPUT),
        (quantity.curved & ~origin.independent.all(), Status.SINGULAR),
        otherwise=status,
    )
    solved = status == Status.CONVERGED
    theta, statistic, *_ = with_derivatives(objective, quantity, origin, path, found, solved)
    statistic = jnp.where(status == Status.OUTSIDE_HULL, jnp.inf, statistic)
    return theta * jnp.where(solved, 1.0, jnp.nan), statistic, status


def _status(end: End) -> Scalar:
    return first_status(
        (end.ending == Ending.BLOCKED, Status.OUTSIDE_HULL), (~end.arrived, Status.NOT_CONVERGED)
    )


def _local(final: bool, operands: tuple[Problem, ConstraintPath]) -> tuple[_Found, Array]:
    problem, path = operands
    end = solve_locally(problem, path, doubt.local_controls(problem, final))
    found = _Found(end.optimum, _status(end))
    if final:
        return found, jnp.bool_(False)
    unsure = doubt.doubts_end(problem, end) | doubt.doubts_level(problem, end.value)
    return found, unsure & doubt.is_sound(problem, path.direction)


def _global(operands: tuple[Problem, ConstraintPath]) -> _Found:
    problem, path = operands
    origin, level, evidence = problem.origin, path.anchor, evidence_needed(problem)

    def attempt(theta: Parameters, retreats: Scalar, tally: Tally) -> Trial:
        def is_beaten(state: Iterate) -> Scalar:
            return (state.taken > PATIENCE) & (state.value > tally.best.value * 1.001)

        start = start_at(problem, theta, retreats, tally.trials > 0, on_hypothesis=True)
        controls = Controls(problem.settings.max_steps, is_beaten, evidence=evidence)
        end = past_kinks(problem, path, solve_locally(problem, path, controls, start))
        value = jnp.where(end.arrived, end.value, jnp.inf)
        elsewhere = (end.ending == Ending.ABANDONED) & (end.steps > PATIENCE)
        extra = _Found(end.optimum, _status(end)), doubt.concavity(problem, end)
        errors = standard_errors(origin.cov_root)
        return Trial(end.theta, value, errors, end.steps, elsewhere, extra)

    def propose(tally: Tally) -> Starts:
        best, found = tally.best, jnp.isfinite(tally.best.value)
        wald = origin.theta + dot(origin.cov_root, dot(origin.shortest, level - origin.level))
        centre = jnp.where(found, best.theta, origin.theta if problem.quantity.curved else wald)
        starts = Starts.of(on_hypothesis(problem, level, centre, best.value - origin.value))
        early = tally.trials == 1
        starts = starts._replace(least=starts.total * (early & doubt.has_stairs(problem)))
        starts = with_cells(
            starts, problem, level, early & (~found | (best.extra[1] > NARROW_BASINS))
        )
        if problem.rivals is None:
            return starts
        return starts.after(problem.rivals.thetas, early & (problem.rivals.values < best.value))

    zero = jnp.zeros(())
    blank = _Found(Optimum(origin.theta, zero, zero, 0 * level), jnp.int32(0)), zero
    return multistart(attempt, propose, origin.theta, blank, problem.objective).best.extra[0]  # type: ignore[no-any-return]
