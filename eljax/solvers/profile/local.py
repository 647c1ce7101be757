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
from eljax.solvers.profile.local_model import LocalModel, Track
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
    prices: Array  # NaN on a kink, where the optimality conditions do not hold
    ending: Array
    steps: Array
    lowest: Array  # the least statistic met on the way: inf if the start was outside the hull
    inner: Any
    model: LocalModel  # serves as `known` for a further solve nearby

    @property
    def arrived(self) -> Array:
        return self.ending == Ending.ARRIVED

    @property
    def optimum(self) -> Optimum:
        return Optimum(self.theta, self.value, self.s, self.prices)


def first_model(problem: Problem) -> LocalModel:
    """The model at the estimate, as `known` and `End.model` have it."""
    return reduced_problem(problem).origin


def start_at(problem: Problem, theta: Array, retreats: Array, wanted: Array = True) -> Start:
    """A start for `solve_locally`."""
    surface, inner = reduced_problem(problem).surface, problem.origin.inner
    if isinstance(surface, Profile):
        theta, inner = surface.locate(theta)
    return Start(theta, inner, jnp.asarray(retreats, jnp.int32), jnp.asarray(wanted))


def solve_locally(
    problem: Problem,
    track: Track,
    controls: Controls,
    start: Start | None = None,
    known: LocalModel | None = None,
) -> End:
    """Follow `track` from `start`, or without one from `known`, which defaults to the estimate."""
    reduced = reduced_problem(problem)
    controls = controls._replace(max_steps=min(controls.max_steps, reduced.settings.max_steps))
    known = reduced.origin if known is None else known
    last, ending = continuation(reduced, track, known, start, controls)
    here, step = last.here, last.step
    if track.goal is None:
        miss = jnp.abs(here.level + dot(here.slopes, step) - track.anchor)
        scale = jnp.abs(problem.origin.level) + jnp.abs(track.direction)
        missed = (ending == Ending.ARRIVED) & (~here.independent & (miss > _ROUNDING * scale)).any()
        ending = jnp.where(missed, jnp.int32(Ending.BLOCKED), ending)
    theta, inner = here.theta + dot(here.frame, step), here.inner
    if isinstance(reduced.surface, Profile):
        theta, inner = reduced.surface.parameters(theta, inner), inner.inner
    prices = dot(here.gradient + dot(here.hessian, step), here.shortest)
    if problem.quantity.curved:
        prices = jnp.where(last.radius < KINK_RADIUS, jnp.nan, prices)
    s = last.s + last.s_step
    return End(theta, last.value, s, prices, ending, last.taken, last.lowest, inner, here)


def past_kinks(problem: Problem, track: Track, end: End) -> End:
    """`end`, or a better one if it may have stalled on a kink of the quantity."""
    if not problem.quantity.curved:
        return end

    def finish() -> End:
        theta, value, sound, steps = over_kinks(problem, track, end.theta, end.value, end.inner)
        s, arrived = jnp.zeros(()), True
        if track.goal is not None:
            s = (problem.quantity(theta) - track.anchor)[0] / track.direction[0]
            arrived = value > track.goal - _AT_GOAL
        ending = jnp.where(arrived, Ending.ARRIVED, Ending.BLOCKED).astype(jnp.int32)
        found = end._replace(theta=theta, value=value, s=s, ending=ending)
        found = found._replace(prices=jnp.full_like(end.prices, jnp.nan))
        unsure = end._replace(ending=jnp.int32(Ending.EXHAUSTED))
        found = select(sound, found, select(end.arrived, unsure, end))
        return found._replace(steps=end.steps + steps)

    stalled = (end.ending == Ending.BLOCKED) | (end.ending == Ending.EXHAUSTED)
    stalled |= end.arrived & jnp.isnan(end.prices).any()
    return jax.lax.cond(stalled, finish, lambda: end)  # type: ignore[no-any-return]
