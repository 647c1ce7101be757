"""Following the edge of a plane set, given how far each point's value is above a level.

This is predictor–corrector curve tracing (Allgower and Georg, 1990).
Each new point is where the edge crosses a small circle about the last one. Derivatives only
guide that search, so it turns corners of any sharpness, and follows an edge at which the value
jumps. Lengths are in units of the set's expected radius.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.solvers.linalg import dot
from eljax.solvers.profile.local_model import length
from eljax.solvers.profile.trust_region import rising_root
from eljax.solvers.search.regions.curves import MOST_POINTS, Curves
from eljax.solvers.shapes import Scalar, Vector

# The angle in radians that a step aims to turn by, and the most that it may away from a corner.
_TURN, _MOST_TURN = 0.1, 0.2
# A chord aims to stray from the edge by the first change in the value, and may by the second.
# The value changes by 1 across the set, so however thin that is, its area keeps its digits.
_MISS, _MOST_MISS = 0.03, 0.3
# An arm ends where its width times its distance is below this: it has no area left to speak of,
# and would soon be narrower than rounding.
_THINNEST = 1e-6
# Steps, as shares of the distance from the origin or of 1.
_SHORTEST, _LONGEST, _LONGEST_FAR = 1e-9, 0.15, 0.35
# A step that fails at this share of the usual one is at a corner.
_CORNER = 0.02
# From the first distance on steps are longer, and beyond the second the set is unbounded: an
# arm that goes much further can be narrower than rounding.
_FAR, _ESCAPED = 30.0, 1e4
# A crossing is found when Newton's step, which is then taken, or else the bracket, is this short.
# The value must be this near too, since a thin arm can be narrower than that step.
_NEWTON, _BRACKET, _NEAR = 0.01, 1e-3, 0.03
# So many evaluations may look for the far side of an arm that the first one overshot.
_ACROSS, _MOST_EVALUATIONS = 4, 80
# How often the march may turn round at a tip, with a longer step each time.
_MOST_REVERSALS = 5


class Height(NamedTuple):
    """The value over the level, less 1 (inf if there is none), its derivatives, and a note."""

    excess: Array
    gradient: Array
    hessian: Array
    note: Any


# From a point, the memory, and whether it is the first try of a step, to a height and the memory.
Evaluate = Callable[[Array, Any, Array], tuple[Height, Any]]


class Outcome(NamedTuple):
    """At most one holds. If none does, there was no new curve."""

    closed: Scalar
    escaped: Scalar
    stuck: Scalar
    sunk: Scalar  # the value fell away, and the march found itself inside the set


class _Cursor(NamedTuple):
    """The last point of the edge, its direction and curvature there, and the next step's length."""

    point: Vector
    heading: Scalar  # not reduced, so that it counts whole turns
    curvature: Scalar
    step: Scalar
    usual_step: Scalar
    width: Scalar  # of the set, roughly
    reversals: Scalar

    @property
    def size(self) -> Scalar:
        return jnp.maximum(length(self.point), 1.0)

    @property
    def natural_step(self) -> Scalar:
        longest = self.size * jnp.where(self.size > _FAR, _LONGEST_FAR, _LONGEST)
        return jnp.clip(_TURN / jnp.abs(self.curvature), _SHORTEST * self.size, longest)

    @property
    def at_corner(self) -> Scalar:
        return (self.step <= _CORNER * self.usual_step) | (self.reversals > 0)


class _March(NamedTuple):
    curves: Curves
    memory: Any
    at: _Cursor
    headings: Vector
    tries: Scalar
    outcome: Outcome
    done: Scalar


def march(
    evaluate: Evaluate,
    interrupted: Callable[[Any], Array],
    is_beyond: Callable[[Array], Array],
    curves: Curves,
    memory: Any,
    seed: Vector,
    heading: Scalar,
    backwards: Scalar,
    may_sink: bool,
) -> tuple[Curves, Any, Outcome]:
    """Go from `seed` along `heading` to the edge, and follow that until it closes or escapes."""
    first, sense = curves.used, jnp.where(backwards, -1.0, 1.0)

    def advance(state: _March) -> _March:
        curves, on_ray = state.curves, state.tries == 0
        at, found, height, memory = _step(evaluate, state.memory, state.at, sense, on_ray)
        found &= ~(on_ray & ~backwards & curves.passes(at.point))
        rejoined = _rejoins(curves, state.headings, first, at.point, at.heading, state.at.step)
        closed = found & (rejoined >= 0)
        row = jnp.where(found & ~closed, curves.used, MOST_POINTS)
        turn = jnp.where(on_ray, 0.0, at.heading - state.at.heading)
        entry = at.heading, at.point, turn, first, height.note
        headings, points, turns, labels, notes = jax.tree.map(
            lambda table, x: table.at[row].set(x), (state.headings, *curves[:4]), entry
        )
        index = jnp.arange(MOST_POINTS + 1)
        dropped = (closed & (index >= first) & (index < rejoined)) | (index == MOST_POINTS)
        used = curves.used + (row < MOST_POINTS)
        curves = Curves(points, turns, jnp.where(dropped, -1, labels), notes, used)
        escaped = (at.size > _ESCAPED) | is_beyond(at.point)
        stuck = (at.reversals > _MOST_REVERSALS) | (curves.used >= MOST_POINTS)
        stuck |= state.tries > 2 * MOST_POINTS
        sunk = may_sink & (at.reversals > 1) & (height.excess < 0)
        outcome = Outcome(closed, escaped, stuck & ~escaped & ~sunk, sunk & ~escaped)
        done = closed | escaped | stuck | sunk | (on_ray & ~found) | interrupted(memory)
        return _March(curves, memory, at, headings, state.tries + 1, outcome, done)

    no, count, one = jnp.bool_(False), jnp.int32(0), jnp.ones(())
    at = _Cursor(seed, heading, jnp.zeros(()), one, one, one, count)
    headings = jnp.zeros(MOST_POINTS + 1)
    state = _March(curves, memory, at, headings, count, Outcome(no, no, no, no), no)
    state = jax.lax.while_loop(lambda state: ~state.done, advance, state)
    return state.curves, state.memory, state.outcome


def _rejoins(
    curves: Curves, headings: Vector, first: Scalar, point: Vector, heading: Scalar, step: Scalar
) -> Scalar:
    """The curve's own point to which it has come back after one whole turn, or −1."""
    index = jnp.arange(MOST_POINTS + 1)
    gaps = jnp.sqrt(((curves.points - point) ** 2).sum(1))
    spans = jnp.sqrt(((curves.points - jnp.roll(curves.points, -1, 0)) ** 2).sum(1))
    round_again = jnp.abs(jnp.abs(heading - headings) - 2 * np.pi) < 0.5
    home = (index >= first) & (index < curves.used - 3) & round_again
    home &= gaps < 0.75 * jnp.maximum(step, spans)
    return jnp.where(home.any(), jnp.argmin(jnp.where(home, gaps, jnp.inf)), -1)


def _step(
    evaluate: Evaluate, memory: Any, at: _Cursor, sense: Scalar, on_ray: Scalar
) -> tuple[_Cursor, Array, Height, Any]:
    """Try one step, and say whether it gave a point. On a circle, t is the angle outwards."""

    def place(t: Scalar) -> Vector:
        angle = at.heading - jnp.where(on_ray, 0.0, sense * t)
        return at.point + jnp.where(on_ray, t, at.step) * _unit(angle)

    widest = jnp.where(at.at_corner, np.pi - _MOST_TURN, _MOST_TURN)
    bounds = jnp.where(on_ray, np.array([0.0, 3 * _ESCAPED]), np.array([-1, 1]) * widest)
    guess = jnp.clip(-at.curvature * at.step / 2, -_TURN, _TURN)
    t, found, height, memory = _crossing(evaluate, memory, place, guess, bounds, on_ray)

    chord = at.heading + sense * jnp.where(on_ray, np.pi / 2, -t)
    tangent = jnp.arctan2(height.gradient[1], height.gradient[0]) + sense * np.pi / 2
    smooth = jnp.isfinite(tangent)
    bend = jnp.where(smooth, (tangent - chord + np.pi) % (2 * np.pi) - np.pi, 0.0)
    steepness = length(height.gradient)
    miss = jnp.where(smooth, (jnp.abs(t - guess) + jnp.abs(bend)) * at.step * steepness, 0.0)
    found &= on_ray | at.at_corner | ((jnp.abs(bend) < _MOST_TURN) & (miss < _MOST_MISS))
    along = _unit(chord + bend)
    width: Array = jnp.where(on_ray, t, at.width)
    width = jnp.where(smooth, 1 / steepness, width)
    curvature = dot(along, dot(height.hessian, along)) / steepness
    moved = at._replace(point=place(t), heading=chord + bend, width=width, reversals=jnp.int32(0))
    moved = moved._replace(curvature=jnp.where(smooth, curvature, 0.0))
    growth = jnp.where(smooth, jnp.cbrt(_MISS / miss), _TURN / jnp.abs(t)).clip(0.5, 3)
    step = jnp.fmin(jnp.where(on_ray, jnp.nan, at.step * growth), moved.natural_step)
    # The memory of longer steps keeps the march from creeping up to a corner for ever.
    usual = jnp.clip(0.7 * at.usual_step, step, moved.natural_step)
    moved = moved._replace(step=step, usual_step=jnp.where(smooth, usual, moved.natural_step))
    too_thin = width * moved.size < _THINNEST
    found &= ~(too_thin & on_ray)
    cut = moved._replace(heading=moved.heading + sense * np.pi, curvature=-moved.curvature)
    moved = select(too_thin & (width < 0.99 * at.width) & ~at.at_corner, cut, moved)

    # At the tip of an arm or a crack that is too thin to see, the edge goes straight back.
    back = sense * jnp.where(height.excess > 0, np.pi, -np.pi) * (at.reversals == 0)
    turned = at._replace(heading=at.heading + back, step=3 * at.step, reversals=at.reversals + 1)
    retry = select(at.at_corner, turned, at._replace(step=at.step / 4))
    runs_off = on_ray & (height.excess < 0) & (t > _ESCAPED)
    return select(found | runs_off, moved, retry), found, height, memory


def _unit(angle: Scalar) -> Vector:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)])


def _crossing(
    evaluate: Evaluate,
    memory: Any,
    place: Callable[[Array], Array],
    guess: Scalar,
    bounds: Vector,
    on_ray: Scalar,
) -> tuple[Array, Array, Height, Any]:
    """The t within `bounds` at which `place(t)` leaves the set, and whether there is one.

    The gradient is NaN unless the value rises smoothly through the level there.
    """

    def advance(state: Any) -> Any:
        t, inside, outside, _, _, count, _, memory = state
        point, velocity = jax.jvp(place, (t,), (jnp.ones(()),))
        height, memory = evaluate(point, memory, count == 0)
        within, slope = height.excess <= 0, dot(height.gradient, velocity)
        curvature = dot(velocity, dot(height.hessian, velocity))
        dips = (curvature > 0) & (slope**2 > 2 * curvature * height.excess)
        overshot = ~within & (slope <= 0) & dips & (count < _ACROSS)
        inside, outside = jnp.where(within, t, inside), jnp.where(within | overshot, outside, t)
        newton = jnp.where(slope > 0, -height.excess / slope, jnp.nan)
        by_parabola = dips & (within | overshot | (slope > 0))
        newton = jnp.where(by_parabola, rising_root(-height.excess, slope, curvature), newton)

        size = jnp.maximum(length(point), 1.0)
        scale = jnp.where(on_ray, size / 20, 1.0)
        cap = jnp.where(on_ray, size * jnp.where(size > _FAR, 0.6, 0.2), 0.6)
        move = jnp.where(jnp.isnan(newton), jnp.where(within, cap, -cap), newton.clip(-cap, cap))
        ahead = jnp.clip(t + move, *bounds)
        bracketed = (inside <= ahead) & (ahead <= outside) & ~jnp.isnan(newton)
        ahead = jnp.where(bracketed | jnp.isinf(outside - inside), ahead, (inside + outside) / 2)
        smooth = (jnp.abs(newton) < _NEWTON * scale) & (jnp.abs(height.excess) < _NEAR)
        smooth &= (slope > 0) & (
            dips | (curvature <= 0)
        )  # or it is a valley that stays above the level
        found = smooth | (outside - inside < scale * _BRACKET ** jnp.where(slope > 0, 2, 1))
        gradient = height.gradient + dot(height.hessian, velocity) * (ahead - t)
        height = height._replace(gradient=jnp.where(smooth, gradient, jnp.nan))
        done = found | (ahead == t) | (count >= _MOST_EVALUATIONS)
        return ahead, inside, outside, found, done, count + 1, height, memory

    shapes = jax.eval_shape(evaluate, jnp.zeros(2), memory, on_ray)[0]
    blank, no = jax.tree.map(jnp.zeros_like, shapes), jnp.bool_(False)
    far = jnp.full((), jnp.inf)
    state = guess, -far, far, no, no, jnp.int32(0), blank, memory
    t, _, _, found, *_, height, memory = jax.lax.while_loop(lambda s: ~s[4], advance, state)
    return t, found, height, memory
