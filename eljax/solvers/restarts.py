"""More walks, by other routes, where one walk may have found only a local minimum.

The profile of a regression has a basin for each choice of the rows that give way. That matters
once the statistic is not small beside the number of rows. With very few rows, a basin may be
as small as one of the `cells`, so the last walks start in each of those.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.solvers.expansion import Surface
from eljax.solvers.linalg import cross, dot
from eljax.solvers.local_model import LocalModel, Track, length
from eljax.solvers.path import Detour, Ending, Search, Walk, is_crushed, merit, set_out, walk

# How far aside each further walk strays, in units of the root of the statistic.
# The later ones are for extreme statistics, whose basins are many and narrow.
_DISTANCES = np.array([1, 2, 4, 1.5, 3, 8, 0.25, 0.5, 0.75, 0.12, 0.37, 6]).repeat(2)
_USUAL_WALKS = 12
# From this size on, other routes are not worth their time once the mass is crushed.
_LARGE_SAMPLE = 200
_DETOUR_STEPS = 4
# A walk to a curved hypothesis that takes longer than this has met a fold or a pole.
_STRAIGHT_WALK = 6
# Any walk longer than this has met rows of high leverage, and a small sample may have low rivals.
_EASY_WALK = 4
# Cells are tried for this many rows at most. An array longer than the second figure is not
# padding for so few, and is spared compiling that.
_FEW_ROWS, _FEW_ROWS_PADDED = 32, 128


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

    cell_count, in_cell = _cells(surface, track, plan)

    def waypoint(index: Array, best: Walk) -> Array:
        aside = jnp.asarray(directions)[index]
        if curved:
            ahead = jnp.zeros(size)
        else:
            aside = start.free_part(aside)
            place = 0.0 if track.goal is None else best.s
            ahead = dot(start.shortest, track.anchor + place * track.direction - start.level)
        height = jnp.minimum(best.value - start.value, plan.units)
        aside *= jnp.asarray(_DISTANCES)[index] * jnp.sqrt(jnp.maximum(height, 1.0)) / length(aside)
        return start.theta + dot(start.frame, ahead + aside)

    def score(end: Walk) -> Array:
        failed = end.ending == Ending.EXHAUSTED
        if track.goal is None:
            failed |= end.ending == Ending.BLOCKED
        return jnp.where(failed, -jnp.inf, merit(end, track))

    def attempt(state: tuple[Array, Walk, Array]) -> tuple[Array, Walk, Array]:
        count, best, _ = state
        further = count > 0
        beyond = count - 1 - len(_DISTANCES)
        jumps = False if in_cell is None else beyond >= 0
        to_beat = jnp.where(further, score(best), -jnp.inf)
        point = waypoint(count - 1, best)
        point = point if in_cell is None else jnp.where(jumps, in_cell(beyond), point)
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
        extreme = best.value > plan.units * jnp.where(plan.units <= _FEW_ROWS, 0.5, 1)
        extreme |= best.ending != Ending.ARRIVED
        again = count < jnp.where(extreme, len(_DISTANCES) + cell_count, _USUAL_WALKS)
        return count + 1, best, jnp.where(further, again, suspect)

    state = jnp.int32(0), set_out(start, s), jnp.bool_(True)
    return jax.lax.while_loop(lambda state: state[2], attempt, state)[1]


def _cells(
    surface: Surface, track: Track, plan: Search
) -> tuple[Array, Callable[[Array], Array] | None]:
    """How many cells of the hypothesis to try, and the function from an index to a point in one."""
    start, size = plan.start, len(plan.start.gradient)
    if track.quantity.curved or track.goal is not None or size >= _FEW_ROWS:
        return 0, None
    steps = np.random.RandomState(0).standard_normal((size - len(start.level), size))
    directions = cross(jax.vmap(start.free_part)(steps), start.frame)
    centre = start.theta + dot(start.frame, dot(start.shortest, track.anchor - start.level))
    shapes = jax.eval_shape(surface.planes, centre, directions)
    if shapes is None or len(shapes.offsets) > _FEW_ROWS_PADDED:
        return 0, None
    planes: Any = surface.planes(centre, directions)
    count = jnp.where(plan.units <= _FEW_ROWS, planes.cell_count, 0)
    return count, lambda index: centre + dot(planes.inside(index), directions)
