"""Walking from the estimate along a track, by Newton steps within two trust radii.

One search serves tests, the ends of intervals and the rays of regions. Every point that it
keeps is inside the hull, so it needs no feasible start on the hypothesis.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.solvers.expansion import GAVE_UP, Surface
from eljax.solvers.linalg import dot
from eljax.solvers.local_model import LocalModel, Track, length, model_from
from eljax.solvers.outer_loop import iterate
from eljax.solvers.settings import Settings

_FIRST_RADIUS = 8.0
# The walk goes forward only from within this many standard errors of the track.
_NEAR_TRACK = 2.0
# A minimum on a kink is found when steps of this length fail to gain.
_KINK_RADIUS = 1e-7
_GOAL_SHARE = 1e-6
# An end is infinite if, this many standard errors away, going as far again would gain less than
# this share of what the statistic still lacks.
_FAR, _LEVEL = 1e7, 1e-3
# Near the hull the statistic is a logarithmic barrier. If it is convex, a target is behind that
# barrier when the slope times the distance left exceeds 2n. The walk waits for this many times
# as much, and for standard errors to have shrunk by the same factor.
_BARRIER = 100
# Towards a variance of zero, say, the mass crowds onto ever fewer rows, and each new choice of
# them takes steps. A walk that is still short of its target after so many has found no way there.
_LONG_CRAWL, _CRUSHED = 120, 10
# A further walk has this many steps after its detour to do better than the best so far.
_PATIENCE = 5
# The walk is as near to a wall as floating point allows.
_WALL_STIFFNESS, _WALL_NOISE, _WALL_STRIDE = 1e14, 0.03, 1e-10


class Ending(enum.IntEnum):
    """Why a walk stopped."""

    WALKING = 0
    ARRIVED = 1
    BLOCKED = 2  # by the hull, or by the edge of the quantity's range or the equations' domain
    UNBOUNDED = 3
    EXHAUSTED = 4


class Walk(NamedTuple):
    """The last point kept, its place `s` on the track, and the step to try next."""

    here: LocalModel
    s: Array
    radius: Array  # bounds the step in the free directions
    stride: Array  # bounds the step that changes the quantity
    centring: Array
    forward: Array
    s_step: Array
    taken: Array
    ending: Array

    @property
    def step(self) -> Array:
        return self.centring + self.forward

    @property
    def theta(self) -> Array:
        """Where the next step leads. On arrival that step is tiny, and taken unchecked."""
        return self.here.theta + dot(self.here.frame, self.step)

    @property
    def value(self) -> Array:
        return self.here.value + self.here.change(self.step)

    @property
    def prices(self) -> Array:
        here = self.here
        return dot(here.gradient + dot(here.hessian, self.step), here.shortest)


class Search(NamedTuple):
    """The model at the estimate, the sample size, and whether the profile has one minimum."""

    start: LocalModel
    units: Array
    convex: bool
    settings: Settings


class Detour(NamedTuple):
    """A straight line to go along first, whatever the statistic does on the way."""

    waypoint: Array
    steps: Array  # 0 for no detour
    to_beat: Array  # the `merit` of the best walk so far
    jumps: Array  # whether to spend the steps at the waypoint itself, on the inner problem


def set_out(start: LocalModel, s: Array) -> Walk:
    """A walk that stands at its start."""
    zero, radius, count = jnp.zeros_like(start.gradient), jnp.full((), _FIRST_RADIUS), jnp.int32(0)
    return Walk(start, s + jnp.zeros(()), radius, radius, zero, zero, jnp.zeros(()), count, count)


def walk(
    surface: Surface,
    track: Track,
    plan: Search,
    start: LocalModel,
    s: Array,
    detour: Detour | None = None,
) -> Walk:
    """Follow `track` from `start`, which is on or near it at `s`."""
    unit, settings = length(dot(start.cheapest, track.direction)), plan.settings

    def advance(state: Walk) -> Walk:
        here = state.here
        step = here.bent(track.quantity, state.step)
        theta, move = here.theta + dot(here.frame, step), dot(here.to_drift, step)
        if detour is not None:
            straying = state.taken < detour.steps
            share = state.stride / _FIRST_RADIUS / (detour.steps - state.taken)
            share = jnp.where(detour.jumps, 1.0, share)
            aside = here.theta + share * (detour.waypoint - here.theta)
            theta, move = jnp.where(straying, aside, theta), jnp.where(straying, 0.0, move)
        expansion = surface.expand(theta, here.frame, here.inner, here.drift, move)
        there = model_from(track.quantity, theta, here, expansion)
        kept, radius, stride = _judge(state, there, settings)
        lost = expansion.error == GAVE_UP
        if detour is not None:
            strayed = there.usable, state.radius, state.stride / jnp.where(there.usable, 1, 2)
            kept, radius, stride = select(straying, strayed, (kept, radius, stride))
            landing = straying & detour.jumps
            here = here._replace(inner=select(landing, expansion.inner, here.inner))
            lost |= landing & ~kept & (state.taken + 1 == detour.steps)
        here, s = select(kept, (there, _place(there, track)), (here, state.s))
        moved = propose(
            state._replace(here=here, s=s, radius=radius, stride=stride, taken=state.taken + 1)
        )
        return _give_up(moved, lost)

    def propose(state: Walk) -> Walk:
        state = _propose(state, track, unit, plan)
        spent = state.taken >= settings.max_steps
        ending = state.ending
        if detour is not None:
            ending = jnp.where(state.taken < detour.steps, jnp.int32(Ending.WALKING), ending)
            beaten = merit(state, track) <= detour.to_beat + 1e-3 * jnp.abs(detour.to_beat)
            spent |= beaten & (state.taken >= detour.steps + _PATIENCE)
        return _give_up(state._replace(ending=ending), spent & (ending == Ending.WALKING))

    state = propose(set_out(start, s))
    # With nothing to profile out, the walk only finds a root, and is spared importing jaxopt.
    loop = iterate if start.has_free_directions else jax.lax.while_loop
    end = loop(lambda state: state.ending == Ending.WALKING, advance, state)
    zero = jnp.zeros_like(start.gradient)
    standing = end._replace(centring=zero, forward=zero, s_step=jnp.zeros(()))
    return select(end.ending == Ending.ARRIVED, end, standing)


def merit(state: Walk, track: Track) -> Array:
    """What walks compete in: a low statistic, or with a goal a far point that reaches it."""
    return -state.here.value if track.goal is None else state.s


def is_crushed(model: LocalModel, plan: Search) -> Array:
    """Whether the typical row has less than a hundredth of its share of the mass."""
    return model.value > _CRUSHED * plan.units


def _give_up(state: Walk, condition: Array) -> Walk:
    return state._replace(ending=jnp.where(condition, jnp.int32(Ending.EXHAUSTED), state.ending))


def _place(model: LocalModel, track: Track) -> Array:
    """The s of the track's nearest point."""
    along = dot(model.shortest, track.direction)
    s = dot(along, dot(model.shortest, model.level - track.anchor))
    s /= jnp.maximum(dot(along, along), 1e-300)
    return s if track.goal is None else jnp.maximum(s, 0.0)


def _judge(state: Walk, there: LocalModel, settings: Settings) -> tuple[Array, Array, Array]:
    """Whether the model predicted the step well enough to keep it, and the new radii."""
    here = state.here
    centring, forward = length(state.centring), length(state.forward)
    bend = there.level - here.level - dot(here.slopes, state.step)
    miss = there.value - dot(here.prices, bend) - state.value
    slack = 0.8 * jnp.abs(here.change(state.centring)) + forward * (forward + 0.5)
    slack += here.error + 1e-3 * settings.tol
    astray = length(dot(here.shortest, bend))
    astray /= forward + jnp.sqrt(here.size(state.centring)) / 1000 + 8 * here.noise + 1e-300
    sound = there.usable & (astray < 0.2)
    kept = sound & (miss <= slack)
    easy = kept & (miss <= slack / 4) & (astray < 0.02)

    def adapt(limit: Array, used: Array) -> Array:
        # A part that made up little of a failed step is not to blame for it.
        shrunk = jnp.where(used < (centring + forward) / 5, limit, jnp.minimum(limit, used) / 3)
        return jnp.where(easy, jnp.maximum(limit, 2.5 * used), jnp.where(kept, limit, shrunk))

    return kept, adapt(state.radius, centring), adapt(state.stride, forward)


def _propose(state: Walk, track: Track, unit: Array, plan: Search) -> Walk:
    """Choose the next step, and see whether the walk is over."""
    here = state.here
    off_track = length(here.centring)
    centring = _within(here.centring + here.escape * (0.7 * state.radius), state.radius)
    restoring = dot(here.cheapest, track.anchor + state.s * track.direction - here.level)
    along = dot(here.cheapest, track.direction)
    stiffness = length(along)

    if track.goal is None:
        wanted = -state.s
    else:
        wanted = _towards_goal(here, centring + restoring, along, track.goal, state.s, unit)
    near = off_track <= jnp.maximum(state.radius, _NEAR_TRACK)
    room = jnp.where(near, jnp.maximum(state.stride - length(restoring), 0.0), 0.0)
    s_step = jnp.where(
        jnp.abs(wanted) * stiffness <= room, wanted, jnp.sign(wanted) * room / stiffness
    )
    forward = _within(restoring, state.stride) + s_step * along

    def small(step: Array) -> Array:
        rounding = jnp.minimum(here.noise, _WALL_NOISE) ** 2
        return here.size(step) + here.error < 2 * plan.settings.tol + rounding

    settled = small(here.centring + here.escape) | (near & (state.radius < _KINK_RADIUS))
    arrived = settled & small(restoring) & small(wanted * along)
    blocked = (here.noise > _WALL_NOISE) | (state.stride < _WALL_STRIDE)
    blocked |= stiffness > _WALL_STIFFNESS * unit
    if track.goal is None:
        rise = dot(here.gradient, along) * wanted
        blocked |= near & (stiffness > _BARRIER * unit) & (rise > _BARRIER * 2 * plan.units)
        blocked |= (state.taken > _LONG_CRAWL) & is_crushed(here, plan) & (s_step != wanted)
        unbounded = jnp.bool_(False)
    else:
        # Where the statistic levels off, every step is small without the goal being near.
        short = track.goal - here.value - here.change(centring + forward)
        arrived &= (short < _GOAL_SHARE * track.goal + plan.settings.tol) | (wanted <= 0)
        level = dot(here.gradient, along) * state.s < _LEVEL * (track.goal - here.value)
        # A logarithm still runs away in the last strides before the edge of its domain.
        running = (state.stride < _WALL_STRIDE) & (state.stride > _LEVEL * state.s * stiffness)
        unbounded = ((state.s * unit > _FAR) & level) | running | jnp.isinf(track.goal)
        unbounded &= here.value < track.goal
    hopeless = jnp.isnan(length(centring + forward))
    ending = jnp.select(
        [unbounded, arrived, blocked & (state.taken > 0), hopeless],
        [Ending.UNBOUNDED, Ending.ARRIVED, Ending.BLOCKED, Ending.EXHAUSTED],
        Ending.WALKING,
    ).astype(jnp.int32)
    return state._replace(centring=centring, forward=forward, s_step=s_step, ending=ending)


def _towards_goal(
    here: LocalModel, step: Array, along: Array, goal: Array, s: Array, unit: Array
) -> Array:
    """The change of s at which the model, after `step`, reaches the goal."""
    gap = goal - here.value - here.change(step)
    slope = dot(here.gradient + dot(here.hessian, step), along)
    curvature = dot(along, dot(here.hessian, along))
    divisor = slope + jnp.sqrt(jnp.maximum(slope**2 + 2 * curvature * gap, 0.0))
    wanted = jnp.where(divisor > 0, 2 * gap / divisor, jnp.where(gap > 0, jnp.inf, -jnp.inf))
    wanted = jnp.clip(wanted, -s / 2, 3 * s + _FIRST_RADIUS / unit)
    return jnp.where((unit > 0) & ~jnp.isnan(gap), wanted, 0 * gap)


def _within(step: Array, radius: Array) -> Array:
    size = length(step)
    return step * jnp.where(size > radius, radius / size, 1.0)
