"""One step of the continuation: which to try next, and whether to keep the one that was tried."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from eljax.base.compiled import compiled
from eljax.base.pytree import Array
from eljax.solvers.linalg import dot, standard_errors
from eljax.solvers.profile.local_model import ConstraintPath, LocalModel, length
from eljax.solvers.profile.problem import Problem
from eljax.solvers.shapes import Scalar, Vector

# In standard errors. It lets the first step reach any test that is not rejected out of hand.
FIRST_RADIUS = 8.0
# The quantity changes only from within this many standard errors of the nuisance's best.
_NEAR_PATH = 2.0
# Where the statistic levels off, each step multiplies the parameters, and with them any error in
# the nuisance. So once standard errors have grown by this factor, it must be this near.
_LEVELLING, _ON_PATH = 4.0, 0.01
# A minimum on a kink is found when steps of this length fail to gain.
KINK_RADIUS = 1e-7
# An end has its goal as its statistic to this share, and has missed it if it is off by the next.
_GOAL_SHARE, _MISSED_SHARE = 1e-6, 1e-4
# An end is infinite if, this many standard errors away, going as far again would gain less than
# this share of what the statistic still lacks.
FAR, _LEVEL = 1e5, 1e-3
# A parameter is as far away once it has grown or shrunk by e to this power. A slope of zero is
# then a plateau, and no minimum, if the whole way there is under this many local standard errors.
_FAR_GROWTH, _FLAT = 50.0, 0.2
# Near the hull the statistic is a logarithmic barrier. If it is convex, a target is behind that
# barrier when the slope times the distance left exceeds 2n. The search waits for this many times
# as much, and for standard errors to have shrunk by the same factor.
_BARRIER = 100
# Towards a variance of zero, say, the mass moves to ever fewer rows, and each new choice of them
# takes steps. A search that is still short of its target after so many has found no way there.
_LONG_SEARCH = 120
# At this statistic for each observation, the typical row has under a hundredth of its share.
# A bounded statistic is as degenerate at the second figure, as a share of its ceiling.
_DEGENERATE, _SATURATED = 10, 0.75
# Floating point allows no nearer approach to the hull, or to the edge of a domain, once standard
# errors have shrunk by the first factor, or rounding the parameters moves them by the second share
# of one, or steps of the third length fail.
_EDGE_PRECISION, _EDGE_NOISE, _EDGE_STEP = 1e14, 0.03, 1e-10


class Iterate(NamedTuple):
    """The last point kept, its place `s` on the path, and the step to try next."""

    here: LocalModel
    s: Scalar
    radius: Scalar  # bounds the step in the free directions
    constraint_radius: Scalar  # bounds the step that changes the quantity
    nuisance_step: Vector
    constraint_step: Vector
    s_step: Scalar
    taken: Scalar
    lowest: Scalar  # of the statistics at the points kept: inf until there is one

    @classmethod
    def at(cls, here: LocalModel, s: Scalar) -> "Iterate":
        zero, radius = jnp.zeros_like(here.gradient), jnp.full((), FIRST_RADIUS)
        return cls(here, s, radius, radius, zero, zero, jnp.zeros(()), jnp.int32(0), here.value)

    @property
    def step(self) -> Vector:
        return self.nuisance_step + self.constraint_step

    @property
    def value(self) -> Scalar:
        """The statistic after the next step. On arrival that step is tiny, and taken unchecked."""
        return self.here.value + self.here.change(self.step)


class Stop(NamedTuple):
    """Reasons to stop other than convergence, and whether that would be short of the goal."""

    blocked: Scalar
    unbounded: Scalar
    above_goal: Scalar


def judge_step(
    state: Iterate, there: LocalModel, path: ConstraintPath, tol: float, careful: bool
) -> tuple[Array, Array, Array]:
    """Whether the model predicted the step well enough to keep it, and the new radii."""
    here = state.here
    free, bound = length(state.nuisance_step), length(state.constraint_step)
    bend = there.level - here.level - dot(here.slopes, state.step)
    miss = there.value - dot(here.constraint_multipliers, bend) - state.value
    # The free step must make a fifth of its predicted gain. The other may miss by its own cost.
    slack = 0.8 * jnp.abs(here.change(state.nuisance_step)) + bound * (bound + 0.5)
    slack += here.error + 1e-3 * tol
    # A curved quantity may miss its linear prediction by a fifth of the step that changes it.
    astray = length(dot(here.shortest, bend))
    astray /= bound + jnp.sqrt(here.size(state.nuisance_step)) / 1000 + 8 * here.noise + 1e-300
    kept = there.usable & (astray < 0.2) & (miss <= slack)
    if careful and path.goal is not None:
        kept &= ~_may_hide_rejection(here, there, path.direction, path.goal, state.s_step)
    easy = kept & (miss <= slack / 4) & (astray < 0.02)

    def adapt(limit: Scalar, used: Scalar) -> Scalar:
        # A part that made up little of a failed step is not to blame for it.
        shrunk = jnp.where(used < (free + bound) / 5, limit, jnp.minimum(limit, used) / 3)
        return jnp.where(easy, jnp.maximum(limit, 2.5 * used), jnp.where(kept, limit, shrunk))

    return kept, adapt(state.radius, free), adapt(state.constraint_radius, bound)


def _may_hide_rejection(
    here: LocalModel, there: LocalModel, direction: Vector, goal: Scalar, step: Scalar
) -> Scalar:
    """Whether a step from an accepted point went over a hill whose tangents meet above the goal."""
    first, last = (x.value + x.change(x.nuisance_step) for x in (here, there))
    rise, fall = (step * dot(x.gradient, dot(x.cheapest, direction)) for x in (here, there))
    meeting = jnp.clip((last - first - fall) / (rise - fall), 0.0, 1.0)
    top = jnp.fmax(first + meeting * rise, last)
    ceiling = goal * (1 + _GOAL_SHARE)
    return (step > 0) & (first <= ceiling) & (fall < 0) & (top > ceiling)


@compiled
def propose_step(
    state: Iterate,
    path: ConstraintPath,
    problem: Problem,
    longest: Callable[[Array, Array], tuple[Array, Array]] | None = None,
) -> tuple[Iterate, Array, Stop]:
    """The next step, the squared Newton decrement of all that is left to do, and a `Stop`."""
    here, s, goal = state.here, state.s, path.goal
    unit = length(dot(problem.origin.cheapest, path.direction))
    radius, bound_radius = state.radius, state.constraint_radius
    free = _within(here.nuisance_step + here.negative_curvature * (0.7 * radius), radius)
    restoring = dot(here.cheapest, path.anchor + s * path.direction - here.level)
    along = dot(here.cheapest, path.direction)
    precision = length(along)  # 1 / the local standard error of s, as `unit` is at the estimate

    wanted = -s
    if goal is not None:
        usual = jnp.abs(s) / 2, 3 * jnp.abs(s) + FIRST_RADIUS / unit
        back, ahead = usual if longest is None else longest(s, 1 / precision)
        wanted = _towards_goal(here, free + restoring, along, goal)
        wanted = jnp.where(unit > 0, jnp.clip(wanted, -back, ahead), 0 * goal)
    near = length(here.nuisance_step) <= jnp.maximum(radius, _NEAR_PATH)
    adrift = (precision * _LEVELLING < unit) & (length(free) > _ON_PATH)
    # Only with the dual solved well is the slope exact enough to call the statistic level.
    adrift |= (s * unit > FAR) & (here.error > problem.settings.tol)
    room = jnp.where(near & ~adrift, jnp.maximum(bound_radius - length(restoring), 0.0), 0.0)
    fits = jnp.abs(wanted) * precision <= room
    s_step = jnp.where(fits, wanted, jnp.sign(wanted) * room / precision)
    bound = _within(restoring, bound_radius) + s_step * along

    on_kink = near & (radius < KINK_RADIUS)
    left = jnp.where(on_kink, 0.0, here.size(here.nuisance_step + here.negative_curvature))
    left = jnp.maximum(left, jnp.maximum(here.size(restoring), here.size(wanted * along)))
    decrement = (left + here.error - jnp.minimum(here.noise, _EDGE_NOISE) ** 2) / 2

    blocked = (here.noise > _EDGE_NOISE) | (bound_radius < _EDGE_STEP)
    blocked |= precision > _EDGE_PRECISION * unit
    unbounded = above_goal = jnp.bool_(False)
    if goal is None:
        rise = dot(here.gradient, along) * wanted
        blocked |= near & (precision > _BARRIER * unit) & (rise > _BARRIER * 2 * problem.units)
        degenerate = here.value > min(_DEGENERATE, _SATURATED * problem.ceiling) * problem.units
        blocked |= (state.taken > _LONG_SEARCH) & degenerate & (s_step != wanted)
    else:
        # Where the statistic levels off, every step is small without the goal being near.
        short = goal - here.value - here.change(free + bound)
        decrement = jnp.maximum(decrement, jnp.where(wanted > 0, short - _GOAL_SHARE * goal, 0.0))
        above_goal = short < -_MISSED_SHARE * (1 + goal)
        slope = dot(here.gradient + dot(here.hessian, free), along)
        level = slope * s < _LEVEL * (goal - here.value)
        # A logarithm still runs away in the last steps before the edge of its domain.
        running = (bound_radius < _EDGE_STEP) & (bound_radius > _LEVEL * jnp.abs(s) * precision)
        unbounded = ((s * unit > FAR) & (level | blocked)) | running | jnp.isinf(goal)
        if not problem.quantity.curved:
            # The nuisance may run off much faster, and then keeps the quantity from following.
            errors = standard_errors(problem.origin.cov_root)
            gone = (jnp.abs(here.theta - problem.origin.theta) > FAR * errors).any()
            unbounded |= gone & level & (s * unit > FAR**0.5)
            # One that changes exponentially would leave floating point before that.
            growth = jnp.abs(jnp.log(jnp.abs(here.theta / problem.origin.theta)))
            gone = ((growth > _FAR_GROWTH) & jnp.isfinite(growth)).any()
            flat = (jnp.abs(slope * s) < _LEVEL * (goal - here.value)) & (s * precision < _FLAT)
            unbounded |= gone & flat & (s > 0)
        unbounded &= here.value < goal
    decrement = jnp.where(jnp.isnan(length(free + bound)), jnp.nan, decrement)
    state = state._replace(nuisance_step=free, constraint_step=bound, s_step=s_step)
    return state, decrement, Stop(blocked & (state.taken > 0), unbounded, above_goal)


def _towards_goal(here: LocalModel, step: Vector, along: Vector, goal: Scalar) -> Scalar:
    """The change of s at which the model, after `step`, rises through the goal, or is least."""
    gap = goal - here.value - here.change(step)
    slope = dot(here.gradient + dot(here.hessian, step), along)
    return rising_root(gap, slope, dot(along, dot(here.hessian, along)))


def rising_root(gap: Scalar, slope: Scalar, curvature: Scalar) -> Scalar:
    """Where a parabola has risen by `gap`, on its way up. If it is always higher, its vertex."""
    discriminant = slope**2 + 2 * curvature * gap
    root = jnp.sqrt(jnp.maximum(discriminant, 0.0))
    rising = (slope > 0) & ((discriminant > 0) | (gap > 0))
    past_valley = jnp.where(curvature > 0, (root - slope) / curvature, jnp.inf + gap)
    return jnp.where(rising, 2 * gap / (slope + root), past_valley)


def _within(step: Vector, radius: Scalar) -> Vector:
    size = length(step)
    return step * jnp.where(size > radius, radius / size, 1.0)
