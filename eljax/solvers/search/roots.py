"""The root of as many equations as parameters, from other starts where the user's own fails."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.base.status import Status
from eljax.solvers.implicit import frozen
from eljax.solvers.linalg import dot, map_directions, pseudo_inverse, standard_errors
from eljax.solvers.profile.problem import MOST_MINIMA, Rivals
from eljax.solvers.roots import Linearisation, moments_of, search_root
from eljax.solvers.search import starts
from eljax.solvers.search.multistart import Tally, Trial, multistart
from eljax.solvers.search.policy import escalate
from eljax.solvers.settings import Settings
from eljax.solvers.shapes import Matrix, Parameters, Scalar, Vector

# A start fails mostly by its size, so the others span this many powers of ten each way.
# The screen is no guide to them: it is drawn to the false roots described below.
_STARTS, _DECADES = 120, 5.0
# A root that has this lead in votes is the answer.
_LEAD = 3
# Only the user's own start, and only in the global search, gets more steps than this.
_STEPS = 40
# Equations that fade out, as exp(bx) does for a low b, have false roots at which a few rows
# balance and the rest count for nothing. Such a root has this mean leverage or more.
_DEGENERATE = 0.5
# A reflection is a rival if the equations are this much nearer to holding than their slopes say.
_NEARER = 0.1
# One equation's sign is looked at so many standard errors away, each about 1.45 times the last.
_SCAN = np.geomspace(2, 1e4, 24)
# Halvings that place a change of sign well enough to tell a period, which holds to the share next.
_BISECTIONS, _PERIOD = 40, 1e-6


class Root(NamedTuple):
    theta: Parameters
    local: Linearisation
    status: Scalar


def find_root(model: Any, start: Parameters, settings: Settings, unique: bool) -> Root:
    """A root of `model.moments`, without derivatives. With a `unique` one, `start` is trusted."""
    local = functools.partial(_local, unique)
    return escalate(local, None if unique else _global, (model, start, settings), settings.effort)


def _leverage(model: Any, theta: Parameters, whitener: Matrix) -> Scalar:
    """The rows' mean leverage, weighted by itself: about 1 / the rows behind an equation."""
    values, weights = model.moments(theta)
    return dot((dot(whitener, values) ** 2).sum(0) ** 2, weights) / len(values)


def _search(
    model: Any, start: Parameters, settings: Settings, steps: Scalar | int
) -> tuple[Root, Array]:
    """One search, and whether it ended at a degenerate root."""
    root = Root(*search_root(moments_of, start, model, settings, steps))
    return root, _leverage(model, root.theta, root.local.whitener) > _DEGENERATE


def _local(final: bool, operands: tuple[Any, Array, Settings]) -> tuple[Root, Array]:
    model, start, settings = operands
    steps = settings.max_steps if final else min(settings.max_steps, _STEPS)
    root, degenerate = _search(model, start, settings, steps)
    unsure = (root.status != Status.CONVERGED) | degenerate
    return root, unsure & (root.status != Status.INVALID_INPUT)


def _global(operands: tuple[Any, Array, Settings]) -> Root:
    model, start, settings = operands
    search = jax.jit(lambda theta, steps: _search(model, theta, settings, steps))
    last_resort = len(start) + 1.0

    def attempt(theta: Parameters, _: Scalar, tally: Tally) -> Trial:
        most = settings.max_steps
        root, degenerate = search(theta, jnp.where(tally.trials == 0, most, min(most, _STEPS)))
        # A scale that enters squared has a mirror image, and the start's signs say which is meant.
        flips = (((root.theta < 0) != (start < 0)) & (start != 0)).sum()
        rank = jnp.where(tally.trials == 0, 0, flips) + degenerate * last_resort
        # No root is better than another, so among equals the one that most starts reach is best.
        errors = standard_errors(root.local.cov_root)
        votes = 1 + dot(tally.minima.holds(root.theta, errors), tally.minima.votes)
        value = jnp.where(root.status == Status.CONVERGED, rank + 1 / (1 + 1.0 * votes), jnp.inf)
        return Trial(root.theta, value, errors, jnp.int32(_STEPS // 4), jnp.bool_(False), root)

    def is_enough(tally: Tally) -> Scalar:
        votes = jnp.sort(jnp.where(tally.minima.values < 1, tally.minima.votes, 0))
        return votes[-1] >= votes[:-1].sum() + _LEAD

    def propose(tally: Tally) -> starts.Starts:
        others = starts.Starts.of(starts.rescalings(start, _STARTS, _DECADES, start == 0))
        return others._replace(total=jnp.where(tally.first.value < 1, 0, others.total))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(search, start, 0)[0])
    first, best, minima, *_ = multistart(attempt, propose, start, blank, model, 2, is_enough)
    equals = jnp.floor(minima.values) == jnp.floor(best.value)
    votes = dot(minima.holds(best.theta, best.errors), minima.votes)
    # Without a majority, the choice between roots is left to the user's start.
    chosen = (2 * votes > dot(equals, minima.votes)) & (best.value < first.value - 1)
    return select(chosen, best.extra, first.extra)  # type: ignore[no-any-return]


def rival_roots(model: Any, theta: Parameters, local: Linearisation) -> Rivals:
    """The reflections of a root, and one equation's other roots, where the equations hold again."""
    model, theta, local = frozen((model, theta, local))
    twins, inverse = starts.reflections(theta), pseudo_inverse(local.cov_root)[0]
    if len(theta) == 1:
        twins = _other_roots(model, theta[0], jnp.abs(local.cov_root[0, 0]))[:, None]

    def look(twin: Vector) -> tuple[Array, Array]:
        white = dot(local.whitener, dot(*model.moments(twin)))
        distance = dot(inverse, twin - theta)
        return dot(white, white), dot(distance, distance)

    values, wald = map_directions(look, twins, jax.eval_shape(model.moments, theta)[0].size)
    values = jnp.where(values < _NEARER * wald, values, jnp.inf)
    # Each is only near a minimum, which may be a root.
    return Rivals(
        jnp.nan_to_num(twins), jnp.where(jnp.isinf(values), jnp.inf, 0.0), values.min() / 4
    )


def _other_roots(model: Any, root: Scalar, error: Scalar) -> Vector:
    """Minus the root, and the nearest changes of sign, padded with NaN.

    A periodic equation has none: its parameter is an angle, and each turn would repeat the first.
    """

    def rows(x: Scalar) -> Matrix:
        values, weights = model.moments(x[None])
        return values * weights  # type: ignore[no-any-return]

    grid = root + error * np.stack([-_SCAN, _SCAN], axis=1).ravel()
    cells = jax.eval_shape(rows, root).size
    totals, own = map_directions(lambda x: rows(x).sum(), grid, cells), rows(root)
    crosses = totals[:-2] * totals[2:] < 0
    nearest = jnp.argsort(~crosses)[:MOST_MINIMA]

    def bisect(k: Scalar, state: tuple[jax.Array, Scalar]) -> tuple[Array, Array]:
        near, far = nearest[k], nearest[k] + 2

        def halve(bracket: Any) -> Any:
            low, high, _, count = bracket
            middle = (low + high) / 2
            total = rows(middle).sum()
            same = total * totals[near] > 0
            return jnp.where(same, middle, low), jnp.where(same, high, middle), total, count + 1

        # Across a pole the total grows without bound, and there is no root.
        bound = 100 * (jnp.abs(totals[near]) + jnp.abs(totals[far]))
        x, _, total, _ = jax.lax.while_loop(
            lambda bracket: (bracket[3] < _BISECTIONS) & (jnp.abs(bracket[2]) < bound),
            halve,
            (grid[near], grid[far], totals[near], jnp.int32(0)),
        )
        repeats = jnp.abs(rows(2 * x - root) - own).sum() < _PERIOD * jnp.abs(own).sum()
        return state[0].at[k].set(jnp.where(jnp.abs(total) < bound, x, jnp.nan)), state[1] | repeats

    start = jnp.full(MOST_MINIMA, jnp.nan), jnp.bool_(False)
    found, periodic = jax.lax.fori_loop(0, jnp.minimum(crosses.sum(), MOST_MINIMA), bisect, start)
    return jnp.where(periodic, jnp.nan, jnp.append(-root, found))
