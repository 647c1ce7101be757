"""Exact intervals and regions for quantiles, by tracing their boundaries.

Every question is one-sided: can the quantile lie at this point or further out? The answer
changes only once along the grid, which a question about the point alone would not promise.
A *position* counts outwards in the direction of a sign: 0 is no constraint at all, and one more
than the size of the grid is impossible. An empty box is just rejected, and is no failure.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.base.status import is_ok
from eljax.solvers.implicit import frozen
from eljax.solvers.quantile.boxes import Boxed, box_on, solve_box, unconstrained
from eljax.solvers.quantile.problem import StepProblem, count_below, grid_sizes, points
from eljax.solvers.shapes import Matrix, Scalar, Vector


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
    involved, row = index[None], problem.grid[index]
    problem, critical = frozen((problem, critical))
    size = grid_sizes(row)

    def end(sign: Array) -> tuple[Array, Array]:
        def ask(carry: Any) -> Any:
            bracket, last = carry
            last = _ask(problem, involved, bracket.probe, sign, last, critical)
            return bracket.after(last.statistic <= critical), last

        start = _outwards(_centres(problem, involved, sign)[0], size), unconstrained(problem)
        bracket, last = jax.lax.while_loop(lambda s: ~s[0].closed & is_ok(s[1].status), ask, start)
        return points(row, to_rank(bracket.accepted, sign, size)), last.status * ~is_ok(last.status)

    (low, high), statuses = jax.lax.map(end, jnp.array([-1, 1]))
    return low, high, statuses.max()


def staircase(
    problem: StepProblem, pair: Vector, signs: Vector, critical: Scalar
) -> tuple[Vector, Scalar]:
    """For each position of the first parameter, the last accepted one of the second, or −1.

    Saddleback search: it goes out along the second as far as it can, and then alternates: out
    along the first until that is rejected, and back along the second until that is accepted.
    """
    sizes = grid_sizes(problem.grid[pair])
    centres = _centres(problem, pair, signs)

    def step(carry: Any) -> Any:
        bracket, along_first, other, furthest, last = carry
        here = jnp.where(along_first == (jnp.arange(2) == 0), bracket.probe, other)
        last = _ask(problem, pair, here, signs, last, critical)
        accepts = last.statistic <= critical
        furthest = furthest.at[here[0]].max(jnp.where(accepts, here[1], -1), mode="drop")
        bracket = bracket.after(accepts)
        back = Bracket(-1, other, jnp.maximum(other - 1, 0), other, 1)
        out = Bracket(other, sizes[0] + 1, other + 1, other, 1)
        # The first way out starts from no constraint, and need not linger before the estimate.
        out = select(other == 0, _outwards(centres[0], sizes[0])._replace(accepted=0), out)
        turned = select(along_first, back, out), ~along_first, bracket.accepted + along_first
        return *select(bracket.closed, turned, (bracket, along_first, other)), furthest, last

    def unfinished(carry: Any) -> Array:
        _, along_first, other, _, last = carry
        return jnp.where(along_first, other >= 0, other <= sizes[0]) & is_ok(last.status)

    furthest = jnp.full(problem.grid.shape[1] + 1, -1).at[centres[0]].set(centres[1])
    start = _outwards(centres[1], sizes[1]), jnp.array(False), 0, furthest, unconstrained(problem)
    *_, furthest, last = jax.lax.while_loop(unfinished, step, start)
    return jax.lax.cummax(furthest, reverse=True), last.status * ~is_ok(last.status)


def outline(problem: StepProblem, pair: Vector, critical: Scalar) -> tuple[Matrix, Scalar, Scalar]:
    """A pair's boundary, which repeats points to have a fixed length, its area and a status."""
    rows = problem.grid[pair]
    problem, critical = frozen((problem, critical))
    sizes = grid_sizes(rows)
    ranks = jnp.arange(rows.shape[1] + 1)

    def quadrant(signs: Array) -> tuple[Array, Array]:
        furthest, status = staircase(problem, pair, signs, critical)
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
    return solve_box(problem.deciding(), *box, last, critical)


def _centres(problem: StepProblem, involved: Vector, signs: Array) -> Array:
    rows = problem.grid[involved]
    ranks = count_below(rows, problem.estimate[involved])
    return to_rank(ranks, signs, grid_sizes(rows))


def _outwards(centre: Scalar, size: Array) -> Bracket:
    """A bracket from the estimate, in strides of about a median's standard error."""
    stride = 1 + (jnp.sqrt(1.0 * size) / 2).astype(int)
    return Bracket(centre, size + 1, jnp.minimum(centre + stride, size), centre, stride)
