"""The local solver's one entry, whichever method moves the nuisance parameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import select
from eljax.solvers.linalg import dot
from eljax.solvers.profile.continuation import Controls, Ending, Start, continuation
from eljax.solvers.profile.derivatives import Optimum
from eljax.solvers.profile.descent import Profile, reduced_problem
from eljax.solvers.profile.geometric import is_nuisance, scales_at
from eljax.solvers.profile.kinks import over_kinks
from eljax.solvers.profile.local_model import ConstraintPath, LocalModel
from eljax.solvers.profile.problem import Problem
from eljax.solvers.profile.trust_region import KINK_RADIUS
from eljax.solvers.shapes import Parameters, Scalar, Vector

# A component of the quantity that cannot move has its value if it is within this share of it.
_ROUNDING = 1e-9
# A point on a kink has reached its goal within this much.
_AT_GOAL = 1e-4


class End(NamedTuple):
    """Where the local solver stopped, and why."""

    theta: Parameters
    value: Scalar
    s: Scalar
    constraint_multipliers: Vector  # NaN on a kink, where the optimality conditions do not hold
    ending: Scalar
    steps: Scalar
    lowest: Scalar  # the least statistic met on the way: inf if the start was outside the hull
    dual_solution: Any
    model: LocalModel  # serves as `known` for a further solve nearby

    @property
    def arrived(self) -> Scalar:
        return self.ending == Ending.ARRIVED

    @property
    def optimum(self) -> Optimum:
        return Optimum(self.theta, self.value, self.s, self.constraint_multipliers)


def first_model(problem: Problem) -> LocalModel:
    """The model at the estimate, as `known` and `End.model` have it."""
    return reduced_problem(problem).origin


def start_at(
    problem: Problem,
    theta: Parameters,
    retreats: Scalar | int,
    wanted: Scalar | bool = True,
    on_hypothesis: bool = False,
) -> Start:
    """A start for `solve_locally`. `on_hypothesis`, a tiny parameter may be a rounded zero."""
    scales = scales_at(theta, problem.origin)
    if on_hypothesis:
        scales = jnp.where(is_nuisance(problem.quantity, theta), scales, 1.0)
    objective, dual_solution = reduced_problem(problem).objective, problem.origin.dual_solution
    if isinstance(objective, Profile):
        theta, dual_solution = objective.locate(theta)
        scales = jnp.ones_like(theta)
    return Start(theta, dual_solution, jnp.int32(retreats), jnp.asarray(wanted), scales)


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
    theta, dual = here.theta + dot(here.cov_root, step), here.dual_solution
    if isinstance(reduced.objective, Profile):
        theta, dual = reduced.objective.parameters(theta, dual), dual.dual_solution
    multipliers = dot(here.gradient + dot(here.hessian, step), here.shortest)
    if problem.quantity.curved:
        multipliers = jnp.where(last.radius < KINK_RADIUS, jnp.nan, multipliers)
    s = last.s + last.s_step
    return End(theta, last.value, s, multipliers, ending, last.taken, last.lowest, dual, here)


def past_kinks(problem: Problem, path: ConstraintPath, end: End) -> End:
    """`end`, or a better one if it may have stalled on a kink of the quantity."""
    if not problem.quantity.curved:
        return end

    def finish() -> End:
        theta, value, sound, steps = over_kinks(
            problem, path, end.theta, end.value, end.dual_solution
        )
        s, short = jnp.zeros(()), jnp.bool_(False)
        if path.goal is not None:
            s = (problem.quantity(theta) - path.anchor)[0] / path.direction[0]
            short = ~(value > path.goal - _AT_GOAL)
        ending = jnp.where(short, Ending.BLOCKED, Ending.ARRIVED).astype(jnp.int32)
        found = End(theta, value, s, jnp.nan * end.constraint_multipliers, ending, *end[5:])
        unsure = end._replace(ending=jnp.int32(Ending.EXHAUSTED))
        found = select(sound, found, select(end.arrived, unsure, end))
        return found._replace(steps=end.steps + steps)

    stalled = (end.ending == Ending.BLOCKED) | (end.ending == Ending.EXHAUSTED)
    stalled |= end.arrived & jnp.isnan(end.constraint_multipliers).any()
    return jax.lax.cond(stalled, finish, lambda: end)  # type: ignore[no-any-return]
