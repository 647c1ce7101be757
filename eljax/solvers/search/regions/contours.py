"""The global search for a region: the edges of all its parts and holes.

With nuisance parameters the region is a union over basins. The profile at a point is then the
least of a search from the last point and one from each basin known to matter. Fresh starts try
the edge as it is followed, and when one finds another such basin, the work begins again.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status
from eljax.solvers.linalg import dot
from eljax.solvers.profile.continuation import Controls, Ending
from eljax.solvers.profile.derivatives import Optimum
from eljax.solvers.profile.local import first_model, past_kinks, solve_locally, start_at
from eljax.solvers.profile.local_model import ConstraintPath, LocalModel
from eljax.solvers.profile.problem import Problem, Rivals
from eljax.solvers.profile.trust_region import Iterate
from eljax.solvers.search import doubt
from eljax.solvers.search.regions.curves import Curves
from eljax.solvers.search.regions.edge import Edge, thinned
from eljax.solvers.search.regions.marching import Height, march
from eljax.solvers.search.regions.plane import Plane
from eljax.solvers.search.starts import MOST_STARTS, RETREATS, elsewhere, on_hypothesis
from eljax.solvers.shapes import Matrix, Parameters, Scalar, Vector

# Rays from the estimate, which find its own part and holes in it, and screened points for others.
_RAYS, _SEEDS = 6, 16
# Every so many steps, this many fresh starts try the edge.
_TRY_EVERY, _FRESH = 3, 3
# A basin matters if it is this much lower. A search is given up this far above the goal.
_LOWER, _HOPELESS = 0.02, 30.0
# A minimum this little below the goal may have a part that is too small to find.
_SPECK = 0.05
# A region that is a union over more basins than this is a failure.
_MOST_BASINS = 16


class _Memory(NamedTuple):
    known: LocalModel
    seed: Vector
    seeded: Scalar  # whether `known` is from the seed's basin yet
    basins: Matrix
    basin_count: Scalar
    steps: Scalar
    trying: Scalar  # whether fresh starts are made
    discovered: Scalar
    failed: Scalar

    def with_basin(self, found: Scalar, theta: Parameters) -> "_Memory":
        """The first row is the estimate's own basin, which the march may now have left."""
        row = jnp.maximum(self.basin_count, 1)
        changed = self._replace(
            basins=jnp.asarray(self.basins).at[row].set(theta),
            basin_count=row + 1,
            discovered=jnp.bool_(True),
            failed=self.failed | (row >= _MOST_BASINS),
        )
        return select(found, changed, self)


class _Survey(NamedTuple):
    curves: Curves
    memory: _Memory
    next_seed: Scalar
    backwards: Scalar
    unbounded: Scalar


def follow_edges(operands: tuple[Problem, Array]) -> Edge:
    """The edge of all that is accepted at a goal."""
    problem, goal = operands
    origin = problem.origin
    others, hopeful = elsewhere(problem, goal, _SEEDS)
    seeds = jnp.vstack([jnp.tile(origin.theta, (_RAYS, 1)), others])
    hopeful = jnp.append(jnp.ones(_RAYS, bool), hopeful)
    rivals = problem.rivals or Rivals.none(origin.theta, goal)
    levels_of, accepted = jax.vmap(problem.quantity), rivals.values <= goal

    def attempt(state: tuple[Array, Plane, Edge]) -> tuple[Array, Plane, Edge]:
        """First in plain units, and if that leaves a doubt which a log scale may lift, on that."""
        number, plane, before = state
        curves, unbounded, failed = _survey(problem, goal, plane, seeds, levels_of(seeds), hopeful)
        enclosed = jax.vmap(lambda level: curves.encloses(plane.point(level)))
        left_out = jnp.where(enclosed(levels_of(rivals.thetas)), jnp.inf, rivals.values).min()
        failed |= plane.reaches_zero(curves) | (~unbounded & (left_out < goal - _SPECK))
        status = first_status((failed, Status.NOT_CONVERGED))
        edge, unsure = thinned(curves, plane, goal, unbounded, status), failed | unbounded
        seen = levels_of(jnp.vstack([curves.notes.theta, rivals.thetas]))
        plane = plane.suited_to(seen, jnp.append(curves.labels >= 0, accepted))
        # What is unbounded in plain units stays so, unless logarithms show that it closes.
        edge = select((failed | curves.turns_back) & jnp.isinf(before.area), before, edge)
        return jnp.where(unsure & plane.logged.any(), number + 1, 2), plane, edge

    plane = Plane(origin.level, origin.axes * jnp.sqrt(goal - origin.value), jnp.zeros(2, bool))
    blank = thinned(_no_curves(origin), plane, goal, jnp.bool_(False), jnp.int32(0))
    state = jnp.int32(0), plane, blank
    return jax.lax.while_loop(lambda state: state[0] < 2, attempt, state)[2]


def _no_curves(origin: LocalModel) -> Curves:
    return Curves.empty(Optimum(origin.theta, origin.value, origin.value, origin.level))


def _survey(
    problem: Problem, goal: Scalar, plane: Plane, seeds: Matrix, levels: Matrix, hopeful: Vector
) -> tuple[Curves, Array, Array]:
    """The curves that the seeds lead to, whether one runs off, and whether the search failed."""
    origin = problem.origin
    places = jax.vmap(plane.point)(levels)
    hopeful &= jnp.isfinite(places).all(1)
    headings = jnp.arctan2(-places[:, 1], -places[:, 0])
    headings = headings.at[:_RAYS].set(2 * np.pi * (np.arange(_RAYS) + 0.3) / _RAYS)
    evaluate = jax.jit(lambda *at: _profile_at(problem, goal, plane, *at))

    def follow(state: _Survey) -> _Survey:
        k = state.next_seed
        memory = state.memory._replace(
            known=first_model(problem), seed=seeds[k], seeded=k < _RAYS, trying=~state.unbounded
        )
        curves, memory, outcome = march(
            evaluate,
            lambda memory: memory.discovered | memory.failed,
            plane.overflows,
            *(state.curves, memory, places[k], headings[k], state.backwards),
            may_sink=doubt.has_rival_basins(problem),
        )
        curves = select(outcome.closed & curves.repeats(state.curves), state.curves, curves)
        memory = memory.with_basin(outcome.sunk & ~memory.discovered, memory.seed)
        again = memory.discovered
        backwards = outcome.escaped & ~state.backwards & (curves.used > state.curves.used)
        return _Survey(
            curves._replace(
                labels=jnp.where(again, -1, curves.labels), used=jnp.where(again, 0, curves.used)
            ),
            memory._replace(discovered=jnp.bool_(False), failed=memory.failed | outcome.stuck),
            jnp.where(again, 0, k + ~backwards),
            backwards & ~again,
            state.unbounded | outcome.escaped,
        )

    def next_seed(state: _Survey) -> _Survey:
        k = state.next_seed
        covered = (k >= _RAYS) & ~state.unbounded & state.curves.encloses(places[k])
        return jax.lax.cond(  # type: ignore[no-any-return]
            hopeful[k] & ~covered, follow, lambda state: state._replace(next_seed=k + 1), state
        )

    no, count = jnp.bool_(False), jnp.int32(0)
    basins = jnp.tile(origin.theta, (_MOST_BASINS, 1))
    memory = _Memory(first_model(problem), origin.theta, no, basins, count, count, no, no, no)
    curves, memory, *_, unbounded = jax.lax.while_loop(
        lambda state: (state.next_seed < len(seeds)) & ~state.memory.failed,
        next_seed,
        _Survey(_no_curves(origin), memory, count, no, no),
    )
    return curves, unbounded, memory.failed | ~(unbounded | curves.encloses(jnp.zeros(2)))


def _profile_at(
    problem: Problem, goal: Scalar, plane: Plane, point: Vector, memory: _Memory, first_try: Scalar
) -> tuple[Height, _Memory]:
    """The profile at a point of the plane."""
    origin = problem.origin
    level, axes = plane.level(point), plane.slopes(point)
    points = memory.seed[None]
    usual: Array | int = 1
    fresh: Array | int = 0
    if doubt.has_rival_basins(problem):
        due = first_try & memory.trying & memory.seeded & (memory.steps % _TRY_EVERY == 0)

        def fresh_starts() -> Matrix:
            starts = on_hypothesis(problem, level, memory.seed, goal - origin.value)
            # The screen's best two always, and the rest by turns.
            turn = 1 + 2 * (memory.steps // _TRY_EVERY % (MOST_STARTS // 2))
            return starts[jnp.array([0, 2, turn])]

        starts = jax.lax.cond(due, fresh_starts, lambda: jnp.zeros((_FRESH, len(origin.theta))))
        usual, fresh = 1 + memory.basin_count, due * _FRESH
        points = jnp.vstack([points, memory.basins, starts])

    def hopeless(state: Iterate) -> Scalar:
        return (state.taken > 3) & (state.here.value > goal + _HOPELESS)

    controls = Controls(problem.settings.max_steps, hopeless)

    def search(k: Scalar, state: Any) -> Any:
        best, known, lowest_usual, failed = state
        row = jnp.where(k < usual, k, len(points) - _FRESH + k - usual)
        start = start_at(problem, points[row], RETREATS * (k > 0), (k > 0) | ~memory.seeded)
        base = select(k == 0, memory.known, first_model(problem))
        first_level = jnp.where(start.wanted, problem.quantity(points[row]), base.level)
        path = ConstraintPath(level, first_level - level)
        end = solve_locally(problem, path, controls, start, base)
        if origin.has_free_directions:
            end = past_kinks(problem, path, end)
        lower = end.arrived & (end.value < best.value - 1e-6)
        failed |= (k == 0) & (end.ending == Ending.EXHAUSTED) & (end.value < goal)
        failed |= doubt.undercuts(problem, end.lowest)
        best = select(lower, end.optimum, best)
        known = select(lower, end.model, known)
        return best, known, jnp.where(k < usual, best.value, lowest_usual), failed

    nothing = Optimum(memory.seed, jnp.full((), jnp.inf), jnp.zeros(()), jnp.full(2, jnp.nan))
    state = nothing, memory.known, nothing.value, memory.failed
    best, known, lowest_usual, failed = jax.lax.fori_loop(0, usual + fresh, search, state)

    discovered = best.value < jnp.minimum(lowest_usual, goal) - _LOWER
    near = best.value < goal + 1
    memory = memory._replace(
        known=select(near, known, memory.known),
        seed=jnp.where(near, best.theta, memory.seed),
        seeded=memory.seeded | near,
        steps=memory.steps + first_try,
        failed=failed,
    ).with_basin(discovered, best.theta)
    moves, height = dot(known.cheapest, axes), goal - origin.value
    hessian = dot(moves.T, dot(known.hessian, moves))
    hessian += plane.curvature(point, known.constraint_multipliers)
    gradient = dot(best.constraint_multipliers, axes)
    return Height((best.value - goal) / height, gradient / height, hessian / height, best), memory
