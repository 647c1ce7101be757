"""Following the edge of a plane set, given only how far each point's value is above a level.

Each new point is where the edge crosses a small circle about the last one. That needs no
tangent, so it turns corners of any sharpness. Lengths are in units of the set's expected radius.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array
from eljax.solvers.linalg import dot
from eljax.solvers.profile.local_model import length
from eljax.solvers.profile.trust_region import rising_root

MOST_POINTS = 2048
# The angle in radians that a step aims to turn by, and the most that it may away from a corner.
_TURN, _MOST_TURN = 0.08, 0.2
# Steps, as shares of the distance from the origin or of 1. At the shortest, any turn is allowed.
_SHORTEST, _LONGEST = 1.5e-3, 0.15
# Beyond the first distance steps may double it, and beyond the second the set is unbounded.
_DISTANT, _ESCAPED = 30.0, 1e5
# A crossing is found when Newton's step, which is then taken, or else the bracket, is this short.
# The value must be this near too, since a thin arm can be narrower than that step.
_NEWTON, _BRACKET, _NEAR = 0.01, 1e-3, 0.03
# So many evaluations may look for the far side of an arm that the first overshot.
_ACROSS = 4
_MOST_EVALUATIONS = 80


class Height(NamedTuple):
    """The value over the level, less 1 (inf if there is none), its derivatives, and a note."""

    excess: Array
    gradient: Array
    hessian: Array
    note: Any


# From a point, the memory, and whether it is the first try of a step, to a height and the memory.
Evaluate = Callable[[Array, Any, Array], tuple[Height, Any]]


class Curves(NamedTuple):
    """Points of curves, with the set on their left. The last row is scratch space."""

    points: Array
    turns: Array  # the angle by which the curve turns just before each point
    labels: Array  # the index of each point's curve, or −1
    notes: Any
    used: Array

    @classmethod
    def empty(cls, note: Any) -> "Curves":
        size = MOST_POINTS + 1
        notes = jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), note)
        labels = jnp.full(size, -1, jnp.int32)
        return cls(jnp.zeros((size, 2)), jnp.zeros(size), labels, notes, jnp.int32(0))

    @property
    def following(self) -> Array:
        """For each point, the index of the next on its curve, round to the first."""
        index = jnp.arange(len(self.labels))
        first = jax.lax.cummax(jnp.where(self.labels != jnp.roll(self.labels, 1), index, 0))
        return jnp.where(self.labels == jnp.roll(self.labels, -1), index + 1, first) % len(index)

    @property
    def chords(self) -> Array:
        return jnp.where((self.labels >= 0)[:, None], self.points[self.following] - self.points, 0)

    @property
    def area(self) -> Array:
        """The polygons' signed areas, and the circular segments beyond their smooth chords."""
        chords, turns = self.chords, self.turns[self.following]
        turns = jnp.where(jnp.abs(turns) <= _MOST_TURN, turns, 0.0)
        swept = self.points[:, 0] * chords[:, 1] - self.points[:, 1] * chords[:, 0]
        return (swept / 2 + (chords**2).sum(1) * turns / 12).sum()

    def encloses(self, point: Array) -> Array:
        """By the parity of the crossings of a ray to the right."""
        (x, y), (dx, dy) = (self.points - point).T, self.chords.T
        return (((y > 0) != (y + dy > 0)) & ((x * dy - y * dx) * dy > 0)).sum() % 2 == 1

    def passes(self, point: Array) -> Array:
        """Whether a curve goes through a point, as far as its chords can tell."""
        chords, offsets = self.chords, point - self.points
        squares = (chords**2).sum(1)
        shares = jnp.clip((offsets * chords).sum(1) / jnp.maximum(squares, 1e-300), 0, 1)
        misses = ((offsets - shares[:, None] * chords) ** 2).sum(1)
        slack = squares / 400 + (3 * _SHORTEST * jnp.maximum(length(point), 1.0)) ** 2
        last = self.labels != jnp.roll(self.labels, -1)  # whose chord, on an open curve, is none
        return ((self.labels >= 0) & (misses < slack) & ~(last & (squares > _DISTANT**2))).any()


class Outcome(NamedTuple):
    """At most one holds. If none does, there was no new curve."""

    closed: Array
    escaped: Array
    stuck: Array


class _March(NamedTuple):
    curves: Curves
    memory: Any
    point: Array
    heading: Array
    headings: Array
    step: Array
    reversed: Array
    tries: Array
    outcome: Outcome
    done: Array


def march(
    evaluate: Evaluate,
    interrupted: Callable[[Any], Array],
    curves: Curves,
    memory: Any,
    seed: Array,
    heading: Array,
    backwards: Array,
) -> tuple[Curves, Any, Outcome]:
    """Go from `seed` along `heading` to the edge, and follow that until it closes or escapes."""
    first, sense = curves.used, jnp.where(backwards, -1.0, 1.0)
    index = jnp.arange(MOST_POINTS + 1)

    def advance(state: _March) -> _March:
        curves, on_ray = state.curves, state.tries == 0
        size = jnp.maximum(length(state.point), 1.0)
        at_corner = state.step <= _SHORTEST * size * 1.01

        def place(t: Array) -> Array:
            angle = state.heading - jnp.where(on_ray, 0.0, sense * t)
            reach = jnp.where(on_ray, t, state.step)
            return state.point + reach * jnp.stack([jnp.cos(angle), jnp.sin(angle)])

        widest = jnp.where(at_corner, np.pi - _MOST_TURN, _MOST_TURN)
        bounds = jnp.where(on_ray, np.array([0.0, 3 * _ESCAPED]), np.array([-1, 1]) * widest)
        guess = -sense * curves.turns[curves.used - 1] * (curves.used > first)
        guess = jnp.where(jnp.abs(guess) < _MOST_TURN, guess, 0.0)
        t, found, height, memory = _crossing(evaluate, state.memory, place, guess, bounds, on_ray)

        point, turn = place(t), jnp.where(on_ray, 0.0, -sense * t)
        along_edge = jnp.arctan2(height.gradient[1], height.gradient[0]) + sense * np.pi / 2
        along_edge = jnp.where(jnp.isfinite(along_edge), along_edge, heading + sense * np.pi / 2)
        new_heading = jnp.where(on_ray, along_edge, state.heading + turn)
        escaped = (length(point) > _ESCAPED) & (found | (on_ray & (height.excess < 0)))
        repeats = on_ray & ~backwards & curves.passes(point)
        kept = found & ~repeats

        # The curve is closed where it is back at a point of its own, after one whole turn.
        gaps = jnp.sqrt(((curves.points - point) ** 2).sum(1))
        spans = jnp.sqrt(((curves.points - jnp.roll(curves.points, -1, 0)) ** 2).sum(1))
        round_again = jnp.abs(jnp.abs(new_heading - state.headings) - 2 * np.pi) < 1
        home = (index >= first) & (index < curves.used - 3) & round_again
        home &= gaps < 0.75 * jnp.maximum(state.step, spans)
        closed = kept & home.any()
        rejoined = jnp.argmin(jnp.where(home, gaps, jnp.inf))

        row = jnp.where(kept & ~closed, curves.used, MOST_POINTS)
        labels = curves.labels.at[row].set(jnp.where(row == MOST_POINTS, -1, first))
        curves = Curves(
            curves.points.at[row].set(point),
            curves.turns.at[row].set(turn),
            jnp.where(closed & (index >= first) & (index < rejoined), -1, labels),
            jax.tree.map(lambda x, note: x.at[row].set(note), curves.notes, height.note),
            curves.used + (row < MOST_POINTS),
        )
        point = jnp.where(kept, point, state.point)
        size = jnp.maximum(length(point), 1.0)
        step = state.step * jnp.where(kept, jnp.clip(_TURN / jnp.abs(turn), 0.5, 2.0), 1 / 3)
        longest = jnp.where(size > _DISTANT, 0.7, _LONGEST)
        step = jnp.clip(jnp.where(on_ray, _TURN * size / 2, step), _SHORTEST * size, longest * size)
        # At the tip of an arm or a crack that is too thin to see, the edge goes straight back.
        at_tip = ~on_ray & ~found & at_corner
        stuck = (at_tip & state.reversed) | (curves.used >= MOST_POINTS)
        outcome = Outcome(closed, escaped, (stuck | (state.tries > 2 * MOST_POINTS)) & ~escaped)
        done = closed | escaped | outcome.stuck | (on_ray & ~kept) | interrupted(memory)
        back = at_tip * sense * jnp.where(height.excess > 0, np.pi, -np.pi)
        new_heading = jnp.where(kept, new_heading, state.heading + back)
        headings = state.headings.at[row].set(new_heading)
        return _March(
            curves,
            memory,
            point,
            new_heading,
            headings,
            step,
            at_tip,
            state.tries + 1,
            outcome,
            done,
        )

    no, headings = jnp.bool_(False), jnp.zeros(MOST_POINTS + 1)
    state = _March(
        curves,
        memory,
        seed,
        heading,
        headings,
        jnp.ones(()),
        no,
        jnp.int32(0),
        Outcome(no, no, no),
        no,
    )
    state = jax.lax.while_loop(lambda state: ~state.done, advance, state)
    return state.curves, state.memory, state.outcome


def _crossing(
    evaluate: Evaluate,
    memory: Any,
    place: Callable[[Array], Array],
    guess: Array,
    bounds: Array,
    on_ray: Array,
) -> tuple[Array, Array, Height, Any]:
    """The t within `bounds` at which `place(t)` leaves the set, and whether there is one."""

    def advance(state: Any) -> Any:
        t, inside, outside, _, _, count, _, memory = state
        point, velocity = jax.jvp(place, (t,), (jnp.ones(()),))
        height, memory = evaluate(point, memory, count == 0)
        within, slope = height.excess <= 0, dot(height.gradient, velocity)
        curvature = dot(velocity, dot(height.hessian, velocity))
        dips = (curvature > 0) & (slope**2 > 2 * curvature * height.excess) & (count < _ACROSS)
        overshot = ~within & (slope <= 0) & dips
        inside, outside = jnp.where(within, t, inside), jnp.where(within | overshot, outside, t)
        newton = jnp.where(slope > 0, -height.excess / slope, jnp.nan)
        newton = jnp.where(dips, rising_root(-height.excess, slope, curvature), newton)
        size = jnp.maximum(length(point), 1.0)
        scale = jnp.where(on_ray, size / 20, 1.0)
        cap = jnp.where(on_ray, size * jnp.where(size > _DISTANT, 0.6, 0.2), 0.6)
        move = jnp.where(jnp.isnan(newton), jnp.where(within, cap, -cap), newton.clip(-cap, cap))
        ahead = jnp.clip(t + move, *bounds)
        ahead = jnp.where((inside <= ahead) & (ahead <= outside), ahead, (inside + outside) / 2)
        bracketed = jnp.isfinite(outside - inside) & jnp.isnan(newton)
        ahead = jnp.where(bracketed, (inside + outside) / 2, ahead)
        found = (jnp.abs(newton) < _NEWTON * scale) & (jnp.abs(height.excess) < _NEAR) & (slope > 0)
        found |= (outside - inside < _BRACKET * scale) & jnp.isnan(newton)
        found |= outside - inside < _BRACKET**2 * scale
        done = found | (ahead == t) | (count >= _MOST_EVALUATIONS)
        return ahead, inside, outside, found, done, count + 1, height, memory

    shapes = jax.eval_shape(evaluate, jnp.zeros(2), memory, on_ray)[0]
    blank, no = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes), jnp.bool_(False)
    far = jnp.full((), jnp.inf)
    state = guess, -far, far, no, no, jnp.int32(0), blank, memory
    t, _, _, found, *_, height, memory = jax.lax.while_loop(lambda s: ~s[4], advance, state)
    return t, found, height, memory
