"""Exact intervals and regions for quantiles, by tracing their boundaries.

Every question is one-sided: can the quantile lie at this point or further out? The answer
changes only once along the grid, which a question about the point alone would not promise.
A *position* counts outwards in the direction of a sign: 0 is no constraint at all, and one more
than the size of the grid is impossible. An empty box is just rejected, and is no failure.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eljax.base.pytree import Array, select
from eljax.base.status import is_ok
from eljax.solvers.quantile.boxes import Boxed, box_on, solve_box, unconstrained
from eljax.solvers.quantile.problem import StepProblem, count_below, grid_sizes, points
from eljax.solvers.shapes import Matrix, Scalar, Vector


class Reach(NamedTuple):
    """The last accepted positions that a search found."""

    positions: Array
    status: Scalar


class Bracket(NamedTuple):
    """Exponential search (Bentley and Yao, 1976) from `anchor` for the last accepted position."""

    accepted: Scalar | int
    rejected: Scalar
    probe: Scalar
    anchor: Scalar
    stride: Scalar | int

    @property
    def closed(self) -> Scalar:
        return self.rejected - self.accepted <= 1

    def after(self, accepts: Scalar) -> "Bracket":
        """The bracket once its probe has been answered."""
        low = jnp.where(accepts, self.probe, self.accepted)
        high = jnp.where(accepts, self.rejected, self.probe)
        stride = jnp.maximum(self.stride, jnp.abs(self.probe - self.anchor) - 1)
        middle = (low + high) >> 1
        further, nearer = jnp.minimum(low + stride, middle), jnp.maximum(high - stride, middle)
        return Bracket(low, high, jnp.where(accepts, further, nearer), self.anchor, self.stride)


class _Walk(NamedTuple):
    """Saddleback search, with a `bracket` on one parameter while the `other` is held.

    It goes out along the second as far as it can, and then alternates: out along the first until
    that is rejected, and back along the second until that is accepted.
    """

    bracket: Bracket
    along_first: Scalar
    other: Scalar
    furthest: jax.Array

    @property
    def probe(self) -> Vector:
        return jnp.where(
            self.along_first == np.array([True, False]), self.bracket.probe, self.other
        )

    def unfinished(self, size: Scalar) -> Scalar:
        return jnp.where(self.along_first, self.other >= 0, self.other <= size)

    def after(self, accepts: Scalar, centre: Scalar, size: Scalar) -> "_Walk":
        """Once its probe has been answered. `centre` and `size` are the first parameter's."""
        (first, second), (bracket, along_first, other, furthest) = self.probe, self
        furthest = furthest.at[first].max(jnp.where(accepts, second, -1), mode="drop")
        bracket = bracket.after(accepts)
        back = Bracket(-1, other, jnp.maximum(other - 1, 0), other, 1)
        out = Bracket(other, size + 1, other + 1, other, 1)
        # The first way out starts from no constraint, and need not linger before the estimate.
        out = select(other == 0, _outwards(centre, size)._replace(accepted=0), out)
        turned = select(along_first, back, out), ~along_first, bracket.accepted + along_first
        return _Walk(*select(bracket.closed, turned, (bracket, along_first, other)), furthest)


def to_rank(position: Array | int, sign: Array, size: Array) -> Array:
    """The rank in the grid of a position. It is its own inverse."""
    return jnp.where(sign > 0, position, size - position)


def one_sided_cuts(position: Array, sign: Array, size: Array) -> tuple[Array, Array]:
    """The lower and upper cut that hold a quantile at `position` or further out."""
    return jnp.where(sign > 0, position, 0), size + 1 - jnp.where(sign > 0, 0, position)


def interval(
    problem: StepProblem, index: Scalar, critical: Scalar
) -> tuple[Scalar, Scalar, Scalar]:
    """The first and the last accepted point of one parameter's grid, and a status."""
    row, signs = problem.grid[index], np.array([-1, 1])
    found = jax.lax.map(lambda sign: problem.run(_end, index[None], sign, critical), signs)
    low, high = points(row, to_rank(found.positions, signs, grid_sizes(row)))
    return low, high, found.status.max()


def _end(problem: StepProblem, involved: Vector, sign: Scalar, critical: Scalar) -> Reach:
    problem, size = problem.deciding(), grid_sizes(problem.grid[involved[0]])

    def ask(carry: Any) -> Any:
        bracket, last = carry
        last = _ask(problem, involved, bracket.probe, sign, last, critical)
        return bracket.after(last.statistic <= critical), last

    start = _outwards(_centres(problem, involved, sign)[0], size), unconstrained(problem)
    bracket, last = jax.lax.while_loop(lambda s: ~s[0].closed & is_ok(s[1].status), ask, start)
    return Reach(jnp.asarray(bracket.accepted), last.status * ~is_ok(last.status))


def staircase(problem: StepProblem, pair: Vector, signs: Vector, critical: Scalar) -> Reach:
    """For each position of the first parameter, the last accepted one of the second, or −1.

    Most probes lie next to the last one, so a forecast from the last solution is tried first.
    """
    problem, sizes = problem.deciding(), grid_sizes(problem.grid[pair])
    centres = _centres(problem, pair, signs)
    involved = (jnp.arange(len(problem.levels))[:, None] == pair).any(1)

    def step(carry: tuple[_Walk, Boxed]) -> tuple[_Walk, Boxed]:
        walk, last = carry
        last = _ask(problem, pair, walk.probe, signs, last, critical)
        if not problem.has_forecast:
            return walk.after(last.statistic <= critical, centres[0], sizes[0]), last
        # Forecasts are for boxes in which both sides bind, and go on binding.
        both_bind = (last.sides != 0).sum() == 2

        def advance(carry: Any) -> Any:
            walk, accepts, start, _ = carry
            walk = walk.after(accepts, centres[0], sizes[0])
            lower, upper = box_on(problem, pair, *one_sided_cuts(walk.probe, signs, sizes))
            cuts = jnp.where(last.sides > 0, upper, lower)
            found = problem.forecast(start, pair, cuts)
            inside = (cuts > 1) & (cuts < grid_sizes(problem.grid))
            binds = inside & (last.sides * found.slopes > 0)
            clash = (problem.precedes & (cuts[:, None] >= cuts) & involved).any(1)
            sure = both_bind & (~involved | (binds & ~clash)).all() & walk.unfinished(sizes[0])
            sure &= jnp.abs(found.statistic - critical) > found.error
            return walk, found.statistic <= critical, found.start, sure

        first = walk, last.statistic <= critical, last.state, True
        walk, _, start, _ = jax.lax.while_loop(lambda carry: carry[-1], advance, first)
        return walk, last._replace(state=start)

    def unfinished(carry: tuple[_Walk, Boxed]) -> Array:
        return carry[0].unfinished(sizes[0]) & is_ok(carry[1].status)

    furthest = jnp.full(problem.grid.shape[1] + 1, -1).at[centres[0]].set(centres[1])
    start = _Walk(_outwards(centres[1], sizes[1]), jnp.array(False), jnp.array(0), furthest)
    walk, last = jax.lax.while_loop(unfinished, step, (start, unconstrained(problem)))
    return Reach(jax.lax.cummax(walk.furthest, reverse=True), last.status * ~is_ok(last.status))


def outline(problem: StepProblem, pair: Vector, critical: Scalar) -> tuple[Matrix, Scalar, Scalar]:
    """A pair's boundary, which repeats points to have a fixed length, its area and a status."""
    rows = problem.grid[pair]
    sizes = grid_sizes(rows)
    ranks = jnp.arange(rows.shape[1] + 1)

    def quadrant(signs: Array) -> tuple[Array, Array]:
        furthest, status = problem.run(staircase, pair, signs, critical)
        by_rank = furthest[to_rank(ranks, signs[0], sizes[0])]
        return jnp.where(ranks <= sizes[0], by_rank, -1), status

    signs = jnp.array([[[-1, 1], [-1, -1]], [[1, 1], [1, -1]]]).reshape(4, 2)
    furthest, statuses = jax.lax.map(quadrant, signs)
    leftwards, rightwards = furthest[:2], furthest[2:]
    inside = (leftwards[0] >= 0) & (rightwards[0] >= 0)
    first, last = jnp.argmax(inside), ranks[-1] - jnp.argmax(inside[::-1])
    # At each point of the grid: the gap before it, the point itself, and the gap after it.
    # On heaped data a point can reach further than either gap.
    here = jnp.clip(ranks, first, last)[:, None]
    offsets = (ranks[:, None] == here) * jnp.array([-1, 0, 1])
    beside = jnp.clip(here + offsets, first, last)
    left, right = jnp.minimum(here, beside), jnp.maximum(here, beside)
    positions = jnp.minimum(leftwards[:, left], rightwards[:, right])
    top, bottom = points(rows[1], to_rank(positions, signs[:2, 1, None, None], sizes[1]))
    x = jnp.broadcast_to(points(rows[0], here), top.shape)
    heights = jnp.maximum(top - bottom, 0.0)[:-1, 2]
    area = jnp.sum(jnp.diff(x[:, 0]) * heights)
    bounded = jnp.isfinite(jnp.stack([x, top, bottom])).all()
    above, below = (jnp.stack([x.ravel(), y.ravel()], axis=1) for y in (top, bottom))
    boundary = jnp.concatenate([below, above[::-1]])
    return boundary, jnp.where(bounded, area, jnp.inf), statuses.max()


def _ask(
    problem: StepProblem, involved: Vector, at: Array, signs: Array, last: Boxed, critical: Scalar
) -> Boxed:
    sizes = grid_sizes(problem.grid[involved])
    box = box_on(problem, involved, *one_sided_cuts(at, signs, sizes))
    return solve_box(problem, *box, last, critical)


def _centres(problem: StepProblem, involved: Vector, signs: Array) -> Array:
    rows = problem.grid[involved]
    ranks = count_below(rows, problem.estimate[involved])
    return to_rank(ranks, signs, grid_sizes(rows))


def _outwards(centre: Scalar, size: Array) -> Bracket:
    """A bracket from the estimate, in strides of about a median's standard error."""
    stride = 1 + (jnp.sqrt(1.0 * size) / 2).astype(int)
    return Bracket(centre, size + 1, jnp.minimum(centre + stride, size), centre, stride)
