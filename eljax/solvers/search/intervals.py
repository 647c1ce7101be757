"""Every value of a scalar quantity at which the profile is at most a goal.

Each connected part of the accepted parameters holds a local minimum or reaches infinity, and a
continuous quantity takes it to one stretch. So the global search starts from the fit's rival
minima and from a screened cloud. It then tries to get beyond each end: a finite one by the starts
of a test there, and an infinite one from the other side of the pole.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status
from eljax.solvers.linalg import dot
from eljax.solvers.profile.continuation import Controls, Ending
from eljax.solvers.profile.derivatives import Optimum, with_derivatives
from eljax.solvers.profile.geometric import evidence_needed
from eljax.solvers.profile.local import End, first_model, past_kinks, solve_locally, start_at
from eljax.solvers.profile.local_model import ConstraintPath, length
from eljax.solvers.profile.problem import Problem
from eljax.solvers.profile.trust_region import Iterate
from eljax.solvers.search import doubt
from eljax.solvers.search.minimum import NARROW_BASINS, PATIENCE
from eljax.solvers.search.pieces import MOST_PIECES, Pieces
from eljax.solvers.search.policy import escalate
from eljax.solvers.search.screen import Chart
from eljax.solvers.search.starts import Starts, elsewhere, on_hypothesis, with_cells
from eljax.solvers.shapes import Scalar, Vector

_SIDES = np.array([-1.0, 1.0])
# How many screened points seek other pieces, and how many try to get beyond each finite end.
_SEEDS, _CHALLENGERS = 12, 8
# Each end may be moved a few times before the search gives up.
_MOST_ROUNDS = 6 * MOST_PIECES
# Ends within this many standard errors, plus this share of their offset, are one.
_SAME = 1e-5
# A search that stopped by itself this little above the goal has reached accepted parameters.
_AT_GOAL = 1e-3
# A step turns the rows' equations by at most this angle, and is at most this many standard errors.
_ANGLE, _STEP = 0.2, 0.7
# From an infinite end, these multiples of the way there lie across infinity, and across a pole.
_ACROSS = np.array([[-1.0], [-1e-3], [1.001], [1.05]])


class _Found(NamedTuple):
    pieces: Pieces
    status: Scalar


def accepted_set(problem: Problem, goal: Scalar) -> tuple[Array, Array]:
    """The stretches in order, as rows that are padded with NaN, and a status."""
    objective, quantity, origin = problem.objective, problem.quantity, problem.origin
    final = problem.convex and not quantity.curved
    local = functools.partial(_local, final)
    effort = problem.settings.effort
    pieces, status = escalate(local, None if final else _global, (problem, goal), effort)
    path = ConstraintPath(origin.level, jnp.ones(1), goal)
    exact = functools.partial(with_derivatives, objective, quantity, origin, path)
    offsets = jax.vmap(jax.vmap(exact))(pieces.ends, pieces.reached).s
    singular = quantity.curved & ~origin.independent.all()
    singular &= ~jnp.isnan(origin.theta).any()
    return origin.level + offsets, first_status((singular, Status.SINGULAR), otherwise=status)


def _as_end(end: End, side: Scalar) -> Pieces:
    s = jnp.where(end.ending == Ending.UNBOUNDED, jnp.inf, end.s)
    reached = end.arrived & (end.steps > 0)
    return Pieces(end.optimum._replace(s=side * s), reached, jnp.bool_(False))


def _is_end(end: End, goal: Scalar) -> Scalar:
    at_edge = (end.ending == Ending.BLOCKED) & (end.value <= goal)
    return end.arrived | at_edge | (end.ending == Ending.UNBOUNDED)


def _local(final: bool, operands: tuple[Problem, Array]) -> tuple[_Found, Array]:
    problem, goal = operands

    def one_side(side: Scalar) -> tuple[Pieces, Array, Any]:
        path = ConstraintPath(problem.origin.level, side[None], goal)
        end = solve_locally(problem, path, doubt.local_controls(problem, final))
        return _as_end(end, side), _is_end(end, goal), final or doubt.doubts_end(problem, end)

    piece, found, unsure = jax.lax.map(one_side, _SIDES)
    pieces = Pieces.of(piece, 1 if final else MOST_PIECES)
    answer = _Found(pieces, first_status((~found.all(), Status.NOT_CONVERGED)))
    if final:
        return answer, jnp.bool_(False)
    unsure = unsure.any() | doubt.doubts_level(problem, goal)
    return answer, unsure & doubt.is_sound(problem, goal)


class _Survey(NamedTuple):
    pieces: Pieces
    failed: Scalar
    concavity: Scalar


def _global(operands: tuple[Problem, Array]) -> _Found:
    problem, goal = operands
    origin = problem.origin
    chart = Chart.at(problem.objective, origin.theta, origin.cov_root)

    def next_round(state: tuple[Array, _Survey]) -> tuple[Array, _Survey]:
        number, survey = state
        pieces = survey.pieces
        row, column = jnp.divmod(jnp.argmin(pieces.checked.ravel()), 2)
        end = jax.tree.map(lambda x: x[row, column], pieces.ends)
        kind = jnp.where(number == 0, 0, 1 + jnp.isinf(end.s))
        starts = _starts(problem, goal, kind, end, survey.concavity)
        checked = jnp.asarray(pieces.checked).at[row, column].set(True)

        def try_start(k: Scalar, survey: _Survey) -> _Survey:
            theta, first = starts.points[k], (number == 0) & (k == 0)
            offset = (problem.quantity(theta) - origin.level)[0]
            side = jnp.where(kind == 1, jnp.asarray(_SIDES)[column], jnp.where(offset < 0, -1, 1))
            wanted = first | (kind == 1) | ~survey.pieces.holding(offset, 0.0).any()
            start = start_at(problem, theta, starts.retreats[k], ~first, on_hypothesis=True)
            explore = functools.partial(_explore, problem, goal, chart, start, side)
            return jax.lax.cond(wanted, explore, lambda survey: survey, survey)  # type: ignore[no-any-return]

        survey = survey._replace(pieces=pieces._replace(checked=checked))
        return number + 1, jax.lax.fori_loop(0, starts.total, try_start, survey)

    def unfinished(state: tuple[Array, _Survey]) -> Scalar:
        number, (pieces, failed, _) = state
        return (number == 0) | (~pieces.checked.all() & ~failed & (number < _MOST_ROUNDS))

    nowhere = Optimum(origin.theta, goal, jnp.full((), jnp.nan), jnp.zeros(1))
    blank = Pieces(nowhere, jnp.bool_(False), jnp.bool_(True))
    blank = Pieces.of(jax.tree.map(lambda x: jnp.stack([x, x]), blank))
    survey = _Survey(blank, jnp.bool_(False), jnp.zeros(()))
    pieces, failed, _ = jax.lax.while_loop(unfinished, next_round, (jnp.int32(0), survey))[1]
    return _Found(pieces, first_status((failed | ~pieces.checked.all(), Status.NOT_CONVERGED)))


def _starts(
    problem: Problem, goal: Scalar, kind: Scalar, end: Optimum, concavity: Scalar
) -> Starts:
    """The starts of the first round, of one at a finite end, or of one at an infinite end."""
    origin = problem.origin
    none = Starts.of(origin.theta[None][:0])

    def seeds() -> Starts:
        points, hopeful = elsewhere(problem, goal, _SEEDS)
        return none.after(jnp.vstack([origin.theta, points]), jnp.append(True, hopeful), 0)

    def challengers() -> Starts:
        if not doubt.has_rival_basins(problem):
            return none
        level = origin.level + end.s
        points = on_hypothesis(problem, level, end.theta, goal - origin.value)[:_CHALLENGERS]
        return with_cells(Starts.of(points), problem, level, concavity > NARROW_BASINS)

    def across() -> Starts:
        return Starts.of(origin.theta + _ACROSS * (end.theta - origin.theta), retreats=0)

    kinds = [jax.jit(make) for make in (seeds, challengers, across)]
    size = max(len(jax.eval_shape(make).points) for make in kinds)
    return jax.lax.switch(kind, [lambda make=make: make().padded(size) for make in kinds])  # type: ignore[no-any-return, misc]


def _explore(
    problem: Problem, goal: Scalar, chart: Chart, start: Any, side: Scalar, survey: _Survey
) -> _Survey:
    """Go from a start to one end, and if that is a new one, from there to the other end."""
    origin, pieces = problem.origin, survey.pieces
    error, evidence = length(origin.slopes[0]), evidence_needed(problem)

    def is_known(offset: Scalar) -> Vector:
        slack = _SAME * (error + jnp.where(jnp.isinf(offset), 0.0, jnp.abs(offset)))
        return pieces.holding(offset, slack)

    def leg(state: tuple[Array, Any, Any, Pieces, _Survey]) -> tuple[Array, Any, Any, Pieces, Any]:
        number, start, known, piece, survey = state
        heading, column = jnp.where(number == 0, side, -side), (side > 0) ^ (number == 1)

        def is_pointless(iterate: Iterate) -> Scalar:
            accepted, within = iterate.here.value <= goal, is_known(heading * iterate.s)
            endless = jnp.isinf(pieces.ends.s[:, 1 * column])
            settled = accepted & (within & ((number == 1) | endless)).any()
            return settled | ((iterate.taken > 2 * PATIENCE) & (iterate.lowest > goal))

        path = ConstraintPath(origin.level, heading[None], goal)
        longest = jax.tree_util.Partial(_longest, problem, chart, heading)
        controls = Controls(problem.settings.max_steps, is_pointless, longest, evidence)
        end = past_kinks(problem, path, solve_locally(problem, path, controls, start, known))
        ceiling = goal + _AT_GOAL * (end.ending != Ending.ABANDONED)
        found, landed = _as_end(end, heading), jnp.isfinite(end.lowest) & (end.value <= ceiling)
        new = landed & ~is_known(found.ends.s).any()
        piece = jax.tree.map(lambda x, one: x.at[1 * column].set(one), piece, found)
        # What was accepted and is new must lead to an end, and so must the estimate itself.
        lost = ~_is_end(end, goal) & (new | (~landed & ((number == 1) | ~start.wanted)))
        lost |= doubt.undercuts(problem, end.lowest)
        concavity = jnp.where(new & end.arrived, doubt.concavity(problem, end), 0.0)
        survey = _Survey(pieces, survey.failed | lost, jnp.fmax(survey.concavity, concavity))
        onward = start.wanted & end.arrived & jnp.isfinite(end.constraint_multipliers).all()
        start = start._replace(wanted=start.wanted & ~onward)
        number = jnp.where((number == 0) & ~new, 3, number + 1)
        return number, start, select(onward, end.model, known), piece, survey

    piece = jax.tree.map(lambda x: x[0], pieces)
    state = jnp.int32(0), start, first_model(problem), piece, survey
    number, *_, piece, survey = jax.lax.while_loop(lambda state: state[0] < 2, leg, state)
    # The second leg may have found another basin, whose end lies beyond the first's.
    piece = jax.tree.map(lambda x: x[jnp.argsort(piece.ends.s)], piece)
    # Elsewhere, a piece that is blocked both ways where it starts is beyond floating point.
    stuck = start.wanted & ~piece.reached.any() & (jnp.ptp(piece.ends.s) < _SAME * error)
    grown, fitted = pieces.including(piece, _SAME * error)
    return select(
        number == 2, _Survey(grown, survey.failed | stuck | ~fitted, survey.concavity), survey
    )


def _longest(
    problem: Problem, chart: Chart, heading: Scalar, s: Scalar, error: Scalar
) -> tuple[Array, Array]:
    """The longest steps back and forward that cannot skip a feature of the profile."""
    slopes = dot(problem.quantity.jacobian(chart.theta)[0], chart.axes)
    scale = length(slopes)
    x = (s - heading * dot(slopes, chart.centre)) / scale
    limit = jnp.maximum(_STEP * error, scale * jnp.abs(x) * (jnp.abs(x) > 3) * 3)
    limit = jnp.minimum(limit, scale * _ANGLE * (1 + x**2))
    limit = jnp.minimum(limit, 3 * jnp.abs(s) + length(problem.origin.slopes[0]))
    inwards = jnp.minimum(limit, scale * (_ANGLE + jnp.abs(x) / 2))
    return jnp.where(x > 0, inwards, limit), jnp.where(x < 0, inwards, limit)
