"""More walks, by other routes, where one walk may have found only a local minimum.

The profile of a regression has a basin for each choice of the rows that give way. That matters
once the statistic is not small beside the number of rows. With very few rows, a basin may lie
between the points where two residuals change sign, however close those are, so the last walks
start in each such gap.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.solvers.expansion import Surface
from eljax.solvers.linalg import dot
from eljax.solvers.local_model import LocalModel, Track, length
from eljax.solvers.path import Detour, Ending, Search, Walk, is_crushed, merit, set_out, walk

# How far aside each further walk strays, in units of the root of the statistic.
# The later ones are for statistics above n, whose basins are many and narrow.
_DISTANCES = np.array([1, 2, 4, 1.5, 3, 8, 0.25, 0.5, 0.75, 0.12, 0.37, 6]).repeat(2)
_USUAL_WALKS = 12
# From this size on, other routes are not worth their time once the mass is crushed.
_LARGE_SAMPLE = 200
_DETOUR_STEPS = 4
# A walk to a curved hypothesis that takes longer than this has met a fold or a pole.
_STRAIGHT_WALK = 6
# Any walk longer than this has met rows of high leverage, and a small sample may have low rivals.
_EASY_WALK = 4
# The gaps are tried for this many rows at most. Longer arrays than the second figure cannot be
# padding for so few, and are spared compiling it.
_FEW_ROWS, _FEW_ROWS_PADDED = 32, 128
# With several free directions, the gaps are those on this many lines.
_LINES = 6


def is_doubtful(statistic: Array, plan: Search) -> Array:
    """Whether rival basins may lie this high. Large samples have them only far out."""
    return statistic > plan.units / 7 + plan.units**2 / 2000


def restarts(quantity: Any, plan: Search, has_goal: bool) -> bool:
    """Whether more than one walk may be needed."""
    if not plan.start.has_free_directions:
        return False
    # A detour across a pole would leave the stretch that an interval is asked for.
    return not has_goal if quantity.curved else not plan.convex


def search(
    surface: Surface, track: Track, plan: Search, s: Array, first: LocalModel | None = None
) -> Walk:
    """The best of the walks along a track: the lowest, or with a goal the farthest.

    The first begins at `first`, if that is given, and the others at the estimate.
    """
    start, curved, size = plan.start, track.quantity.curved, len(plan.start.gradient)
    if not restarts(track.quantity, plan, track.goal is not None):
        return walk(surface, track, plan, start if first is None else first, s)

    directions = np.random.RandomState(0).standard_normal((len(_DISTANCES) // 2, size))
    directions = np.stack([directions, -directions], axis=1).reshape(-1, size)

    def offsets(index: Array, best: Walk) -> tuple[Array, Array]:
        """Along the fit's frame: the way to the hypothesis, and a direction within it."""
        aside = jnp.asarray(directions)[index]
        if curved:
            return jnp.zeros(size), aside
        place = 0.0 if track.goal is None else best.s
        ahead = dot(start.shortest, track.anchor + place * track.direction - start.level)
        return ahead, aside - dot(start.shortest, dot(start.slopes, aside))

    def waypoint(index: Array, best: Walk) -> Array:
        ahead, aside = offsets(index, best)
        height = jnp.minimum(best.value - start.value, plan.units)
        aside *= jnp.asarray(_DISTANCES)[index] * jnp.sqrt(jnp.maximum(height, 1.0)) / length(aside)
        return start.theta + dot(start.frame, ahead + aside)

    rows = jax.eval_shape(surface.crossings, start.theta, start.theta)
    has_gaps = not curved and track.goal is None
    has_gaps &= rows is not None and len(rows) <= _FEW_ROWS_PADDED
    lines = 1 if size - len(start.level) == 1 else _LINES

    def gap(index: Array, best: Walk) -> tuple[Array, Array]:
        """The middle of a gap on a line through the best point, and how many there are to try."""
        ahead, aside = offsets(2 * (index % lines), best)
        centre = jnp.where(
            best.ending == Ending.ARRIVED, best.theta, start.theta + dot(start.frame, ahead)
        )
        direction = dot(start.frame, aside)
        distance, count = _gap_after(surface.crossings(centre, direction), index // lines)
        return centre + distance * direction, jnp.where(plan.units <= _FEW_ROWS, count * lines, 0)

    def score(end: Walk) -> Array:
        failed = end.ending == Ending.EXHAUSTED
        if track.goal is None:
            failed |= end.ending == Ending.BLOCKED
        return jnp.where(failed, -jnp.inf, merit(end, track))

    def attempt(state: tuple[Array, Walk, Array]) -> tuple[Array, Walk, Array]:
        count, best, _ = state
        further = count > 0
        beyond = count - 1 - len(_DISTANCES)
        middle, gaps = gap(beyond, best) if has_gaps else (start.theta, 0)
        jumps = (beyond >= 0) if has_gaps else False
        to_beat = jnp.where(further, score(best), -jnp.inf)
        point = jnp.where(jumps, middle, waypoint(count - 1, best))
        detour = Detour(point, further * _DETOUR_STEPS, to_beat, jumps)
        begin = start if first is None else select(further, start, first)
        end = walk(surface, track, plan, begin, s, detour)

        suspect = is_doubtful(end.value, plan) | (end.ending != Ending.ARRIVED)
        suspect |= (end.taken > _EASY_WALK) & (end.value > plan.units / 20 + plan.units**2 / 1000)
        suspect |= curved & (end.taken > _STRAIGHT_WALK)
        suspect &= (end.taken > 0) & (end.ending != Ending.UNBOUNDED)
        if not curved:
            suspect &= ~is_crushed(end.here, plan) | (plan.units < _LARGE_SAMPLE)
        # Where no walk arrives, one that meets the hull says more than one that ran out of steps.
        better = (score(end) > score(best)) | (best.ending == Ending.EXHAUSTED)
        best = select(~further | better, end, best)
        extreme = best.value > plan.units * jnp.where(plan.units <= _FEW_ROWS, 2 / 3, 1)
        extreme |= best.ending != Ending.ARRIVED
        again = count < jnp.where(extreme, len(_DISTANCES) + gaps, _USUAL_WALKS)
        return count + 1, best, jnp.where(further, again, suspect)

    state = jnp.int32(0), set_out(start, s), jnp.bool_(True)
    return jax.lax.while_loop(lambda state: state[2], attempt, state)[1]


def _gap_after(crossings: Array, index: Array) -> tuple[Array, Array]:
    """Halfway from the crossing at `index` to the next larger one, and the number of crossings."""
    exists = jnp.isfinite(crossings)
    own = crossings[jnp.argmax(jnp.cumsum(exists) > index)]
    following = jnp.where(exists & (crossings > own), crossings, jnp.inf).min()
    return jnp.where(following < jnp.inf, (own + following) / 2, own + 1), exists.sum()
