"""The local solver's one entry, whichever method moves the nuisance parameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.solvers.linalg import dot
from eljax.solvers.profile.continuation import Controls, Ending, Start, continuation
from eljax.solvers.profile.derivatives import Optimum
from eljax.solvers.profile.descent import Profile, reduced_problem
from eljax.solvers.profile.kinks import over_kinks
from eljax.solvers.profile.local_model import ConstraintPath, LocalModel
from eljax.solvers.profile.problem import Problem
from eljax.solvers.profile.trust_region import KINK_RADIUS

# A component of the quantity that cannot move has its value if it is within this share of it.
_ROUNDING = 1e-9
# A point on a kink has reached its goal within this much.
_AT_GOAL = 1e-4


class End(NamedTuple):
    """Where the local solver stopped, and why."""

    theta: Array
    value: Array
    s: Array
    constraint_multipliers: Array  # NaN on a kink, where the optimality conditions do not hold
    ending: Array
    steps: Array
    lowest: Array  # the least statistic met on the way: inf if the start was outside the hull
    dual_solution: Any
    model: LocalModel  # serves as `known` for a further solve nearby

    @property
    def arrived(self) -> Array:
        return self.ending == Ending.ARRIVED

    @property
    def optimum(self) -> Optimum:
        return Optimum(self.theta, self.value, self.s, self.constraint_multipliers)


def first_model(problem: Problem) -> LocalModel:
    """The model at the estimate, as `known` and `End.model` have it."""
    return reduced_problem(problem).origin


def start_at(problem: Problem, theta: Array, retreats: Array, wanted: Array = True) -> Start:
    """A start for `solve_locally`."""
    objective, dual_solution = reduced_problem(problem).objective, problem.origin.dual_solution
    if isinstance(objective, Profile):
        theta, dual_solution = objective.locate(theta)
    return Start(theta, dual_solution, jnp.asarray(retreats, jnp.int32), jnp.asarray(wanted))


def solve_locally(
    problem: Problem,
    path: ConstraintPath,
    controls: Controls,
    start: Start | None = None,
    known: LocalModel | None = None,
) -> End:
    """Follow `path` from `start`, or without one from `known`, which defaults to the estimate."""
    reduced = reduced_problem(problem)
    controls = controls._replace(max_steps=min(controls.max_steps, reduced.settings.max_steps))
    known = reduced.origin if known is None else known
    last, ending = continuation(reduced, path, known, start, controls)
    here, step = last.here, last.step
    if path.goal is None:
        miss = jnp.abs(here.level + dot(here.slopes, step) - path.anchor)
        scale = jnp.abs(problem.origin.level) + jnp.abs(path.direction)
        missed = (ending == Ending.ARRIVED) & (~here.independent & (miss > _ROUNDING * scale)).any()
        ending = jnp.where(missed, jnp.int32(Ending.BLOCKED), ending)
    theta, dual_solution = here.theta + dot(here.cov_root, step), here.dual_solution
    if isinstance(reduced.objective, Profile):
        theta, dual_solution = (
            reduced.objective.parameters(theta, dual_solution),
            dual_solution.dual_solution,
        )
    constraint_multipliers = dot(here.gradient + dot(here.hessian, step), here.shortest)
    if problem.quantity.curved:
        constraint_multipliers = jnp.where(
            last.radius < KINK_RADIUS, jnp.nan, constraint_multipliers
        )
    s = last.s + last.s_step
    return End(
        theta,
        last.value,
        s,
        constraint_multipliers,
        ending,
        last.taken,
        last.lowest,
        dual_solution,
        here,
    )


def past_kinks(problem: Problem, path: ConstraintPath, end: End) -> End:
    """`end`, or a better one if it may have stalled on a kink of the quantity."""
    if not problem.quantity.curved:
        return end

    def finish() -> End:
        theta, value, sound, steps = over_kinks(
            problem, path, end.theta, end.value, end.dual_solution
        )
        s, arrived = jnp.zeros(()), True
        if path.goal is not None:
            s = (problem.quantity(theta) - path.anchor)[0] / path.direction[0]
            arrived = value > path.goal - _AT_GOAL
        ending = jnp.where(arrived, Ending.ARRIVED, Ending.BLOCKED).astype(jnp.int32)
        found = end._replace(theta=theta, value=value, s=s, ending=ending)
        found = found._replace(
            constraint_multipliers=jnp.full_like(end.constraint_multipliers, jnp.nan)
        )
        unsure = end._replace(ending=jnp.int32(Ending.EXHAUSTED))
        found = select(sound, found, select(end.arrived, unsure, end))
        return found._replace(steps=end.steps + steps)

    stalled = (end.ending == Ending.BLOCKED) | (end.ending == Ending.EXHAUSTED)
    stalled |= end.arrived & jnp.isnan(end.constraint_multipliers).any()
    return jax.lax.cond(stalled, finish, lambda: end)  # type: ignore[no-any-return]
