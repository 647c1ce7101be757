"""More walks, by other routes, where one walk may have found only a local minimum.

The profile of a regression has a basin for each choice of the rows that give way. That matters
once the statistic is not small beside the number of rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.solvers.expansion import Surface
from eljax.solvers.linalg import dot
from eljax.solvers.local_model import LocalModel, Track, length
from eljax.solvers.path import Detour, Ending, Walk, set_out, walk
from eljax.solvers.settings import Settings

# How far aside each further walk strays, in units of the root of the statistic.
_DISTANCES = np.array([1.0, 2.0, 4.0, 1.5, 3.0, 8.0]).repeat(2)
_DETOUR_STEPS = 4
# A further walk that has a minimum to beat is given up after this many steps.
_PATIENCE = 30
# A walk to a curved hypothesis that takes longer than this has met a fold or a pole.
_STRAIGHT_WALK = 6


class Search(NamedTuple):
    """The model at the estimate, and the statistic above which one walk is not trusted."""

    start: LocalModel
    doubt: Array | None
    settings: Settings


def doubtful(units: Array) -> Array:
    """That statistic for a sample size. Large samples have rival basins only far out."""
    return units / 10 + units**2 / 2000


def search(
    surface: Surface, track: Track, plan: Search, s: Array, first: LocalModel | None = None
) -> Walk:
    """The best of the walks along a track: the lowest, or with a goal the farthest.

    The first begins at `first`, if that is given, and the others at the estimate.
    """
    start, doubt, settings = plan
    size, curved = len(start.gradient), track.quantity.curved
    nothing_free = len(start.level) >= size
    # A detour across a pole would leave the stretch that an interval is asked for.
    if doubt is None or nothing_free or (curved and track.goal is not None):
        return walk(surface, track, start if first is None else first, s, settings)

    directions = np.random.RandomState(0).standard_normal((len(_DISTANCES) // 2, size))
    directions = np.stack([directions, -directions], axis=1).reshape(-1, size)

    def waypoint(index: Array, best: Walk) -> Array:
        aside = jnp.asarray(directions)[index]
        if curved:
            ahead = jnp.zeros(size)
        else:
            aside -= dot(start.shortest, dot(start.slopes, aside))
            place = 0.0 if track.goal is None else best.s
            ahead = dot(start.shortest, track.anchor + place * track.direction - start.level)
        height = jnp.minimum(best.value, 10 * doubt) - start.value
        aside *= jnp.asarray(_DISTANCES)[index] * jnp.sqrt(jnp.maximum(height, 1.0)) / length(aside)
        return start.theta + dot(start.frame, ahead + aside)

    def score(end: Walk) -> Array:
        if track.goal is None:
            return jnp.where(end.ending == Ending.ARRIVED, -end.value, -jnp.inf)
        return jnp.where(end.ending == Ending.EXHAUSTED, -jnp.inf, end.s + end.s_step)

    def attempt(state: tuple[Array, Walk, Array]) -> tuple[Array, Walk, Array]:
        count, best, _ = state
        further = count > 0
        patience = min(_PATIENCE, settings.max_steps)
        limit = jnp.where(best.ending == Ending.ARRIVED, patience, settings.max_steps)
        detour = Detour(waypoint(count - 1, best), further * _DETOUR_STEPS, limit)
        begin = start if first is None else select(further, start, first)
        end = walk(surface, track, begin, s, settings, detour)

        suspect = (end.value > doubt) | (end.ending != Ending.ARRIVED)
        suspect |= curved & (end.taken > _STRAIGHT_WALK)
        suspect &= (end.taken > 0) & (end.ending != Ending.UNBOUNDED)
        best = select(~further | (score(end) > score(best)), end, best)
        return count + 1, best, jnp.where(further, count < len(_DISTANCES), suspect)

    state = jnp.int32(0), set_out(start, s), jnp.bool_(True)
    return jax.lax.while_loop(lambda state: state[2], attempt, state)[1]
