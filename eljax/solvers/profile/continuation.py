"""Continuation along a path of constraints, by Newton steps within two trust radii.

The method is predictor–corrector (Allgower and Georg, 1990), with the step parted into one that
changes the quantity and one that keeps the nuisance at its best, as in Byrd and Omojokun's
trust region (Nocedal and Wright, 2006, section 18.5). Every point that it keeps is inside the
hull, so it needs no feasible start on the hypothesis.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.base.status import first_status
from eljax.solvers.linalg import dot
from eljax.solvers.objective import GAVE_UP, expand
from eljax.solvers.profile.geometric import moved, preferred
from eljax.solvers.profile.local_model import ConstraintPath, LocalModel, model_from
from eljax.solvers.profile.newton import run_newton
from eljax.solvers.profile.problem import Problem
from eljax.solvers.profile.trust_region import (
    FIRST_RADIUS,
    Iterate,
    Stop,
    judge_step,
    propose_step,
)
from eljax.solvers.shapes import Parameters, Scalar, Vector

# One expansion takes only a few steps on the dual, and a far start may need this many times more.
_TRIES_AT_A_START = 4


class Ending(enum.IntEnum):
    """Why a continuation stopped."""

    ARRIVED = 0
    BLOCKED = 1  # by the hull, or by the edge of the quantity's range or the equations' domain
    UNBOUNDED = 2
    MISSED = 3  # it came to rest above its goal
    ABANDONED = 4
    EXHAUSTED = 5


class Start(NamedTuple):
    """A point at which to begin, where nothing has been solved yet.

    If it is outside the hull, it is moved halfway to the model that is known, `retreats` times
    at most. Where `wanted` is false, that model is the start.
    """

    theta: Parameters
    dual_solution: Any
    retreats: Scalar
    wanted: Scalar
    scales: Vector  # of the parameters there, against those of the known model


class Controls(NamedTuple):
    """What a caller may ask beyond the settings."""

    max_steps: int
    abandon: Callable[[Iterate], Array] = lambda _: jnp.bool_(False)
    # From s and a local standard error in s to the longest steps back and forward. With it, no
    # step crosses a hill of the profile that may rise above the goal.
    longest: jax.tree_util.Partial | None = None
    # With it, steps may learn to multiply a parameter (see `geometric`). Only long searches gain.
    evidence: Scalar | float | None = None


class _Carried(NamedTuple):
    iterate: Iterate
    stop: Stop
    lost: Scalar
    start: Start | None
    tries: Scalar
    geometric: Vector | None


def continuation(
    problem: Problem,
    path: ConstraintPath,
    known: LocalModel,
    start: Start | None,
    controls: Controls,
) -> tuple[Iterate, Array]:
    """Follow `path` from `known` or from `start`, to the last iterate and an `Ending`."""
    objective, quantity, settings = problem.objective, problem.quantity, problem.settings

    def carry_on(iterate: Iterate, lost: Scalar, start: Start | None, *rest: Any) -> Any:
        iterate, decrement, stop = propose_step(iterate, path, problem, controls.longest)
        given_up = controls.abandon(iterate)
        dead_end = stop.unbounded | ((stop.blocked | given_up) & ~(decrement <= settings.tol))
        decrement = jnp.where(dead_end, jnp.nan, decrement)
        if start is not None:
            decrement = jnp.where(start.wanted, jnp.inf, decrement)
        decrement = jnp.where(lost, jnp.nan, decrement)
        return iterate.here.theta, _Carried(iterate, stop, lost, start, *rest), decrement

    def step(theta: Parameters, carried: _Carried) -> Any:
        iterate, _, _, start, tries, geometric = carried
        here = iterate.here._replace(theta=theta)
        bent = here.bent(quantity, iterate.step)
        change = dot(here.cov_root, bent)
        ahead = theta + change if geometric is None else moved(theta, change, geometric)
        trial = ahead, here.dual_solution, dot(here.to_last_root, bent)
        if start is not None:
            trial = select(start.wanted, (start.theta, start.dual_solution, 0 * bent), trial)
        last = here
        if start is not None:
            scales = jnp.where(start.wanted, start.scales, 1.0)
            last = here._replace(cov_root=scales[:, None] * here.cov_root)
        expansion = expand(
            objective, trial[0], last.cov_root, trial[1], here.dual_jacobian, trial[2]
        )
        there = model_from(quantity, trial[0], last, expansion)
        verdict = judge_step(iterate, there, path, settings.tol, controls.longest is not None)
        lost = expansion.error == GAVE_UP
        if geometric is not None and controls.evidence is not None:
            geometric = preferred(quantity, theta, change, geometric, there, controls.evidence)
            geometric &= start is None or ~start.wanted
        if start is not None:
            radius: Array = jnp.full((), FIRST_RADIUS)
            verdict = select(start.wanted, (there.usable, radius, radius), verdict)
            start, tries, nowhere = _after_try(start, tries, here, there)
            lost |= nowhere
        kept, radius, constraint_radius = verdict
        here, s = select(kept, (there, there.place(path)), (here, iterate.s))
        iterate = iterate._replace(
            here=here,
            s=s,
            radius=radius,
            constraint_radius=constraint_radius,
            taken=iterate.taken + 1,
            lowest=jnp.fmin(iterate.lowest, jnp.where(kept, there.value + there.error, jnp.inf)),
        )
        return carry_on(iterate, lost, start, tries, geometric)

    iterate = Iterate.at(known, known.place(path))
    if start is not None:
        iterate = iterate._replace(lowest=jnp.where(start.wanted, jnp.inf, iterate.lowest))
    learns = controls.evidence is not None and known.has_free_directions
    geometric = jnp.zeros(len(known.theta), bool) if learns else None
    first = carry_on(iterate, jnp.bool_(False), start, jnp.int32(0), geometric)
    if known.has_free_directions:
        _, (_, decrement, carried) = run_newton(step, first, settings.tol, controls.max_steps)
    else:  # With nothing to profile out it only finds a root, and is spared importing jaxopt.
        _, carried, decrement = jax.lax.while_loop(
            lambda state: (state[2] > settings.tol) & (state[1][0].taken < controls.max_steps),
            lambda state: step(*state[:2]),
            first,
        )
    return _conclude(carried, decrement <= settings.tol, controls)


def _after_try(
    start: Start, tries: Scalar, known: LocalModel, there: LocalModel
) -> tuple[Start, Array, Array]:
    """The start to try next, the tries made at it, and whether there is none."""
    wanted = start.wanted & ~there.usable
    outside = ~jnp.isfinite(there.error) | (tries + 1 >= _TRIES_AT_A_START)
    halfway, scales = (start.theta + known.theta) / 2, (start.scales + 1) / 2
    nearer = Start(halfway, known.dual_solution, start.retreats - 1, wanted, scales)
    again = start._replace(dual_solution=there.dual_solution, wanted=wanted)
    start = select(outside, nearer, again)
    return start, jnp.where(outside, 0, tries + 1), wanted & (start.retreats < 0)


def _conclude(carried: _Carried, converged: Scalar, controls: Controls) -> tuple[Iterate, Array]:
    iterate, stop, lost, start, *_ = carried
    ending = first_status(
        (jnp.asarray(start is not None and start.wanted), Ending.ABANDONED),
        (lost, Ending.EXHAUSTED),
        (stop.unbounded, Ending.UNBOUNDED),
        (converged & stop.above_goal, Ending.MISSED),
        (converged, Ending.ARRIVED),
        (stop.blocked, Ending.BLOCKED),
        (controls.abandon(iterate), Ending.ABANDONED),
        otherwise=Ending.EXHAUSTED,
    )
    zero = jnp.zeros_like(iterate.constraint_step)
    standing = iterate._replace(nuisance_step=zero, constraint_step=zero, s_step=jnp.zeros(()))
    return select(ending == Ending.ARRIVED, iterate, standing), ending
