"""The least statistic over a box of quantiles, by finding which of its sides bind.

ξ can lie in [a, b] where F(a−) ≤ τ ≤ F(b). In cuts of the grid that is F(lower) ≤ τ ≤ F(upper).
A single value is a box too, and so is each question that the searches ask.
The method is an active set, with block principal pivoting (Júdice and Pires, 1994).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status, is_ok, worst
from eljax.solvers.quantile.problem import MASS_TOLERANCE, Box, StepProblem, count_below, grid_sizes
from eljax.solvers.shapes import Scalar, Vector

# A bound whose slope has the wrong sign by less than this is not worth releasing.
_SLOPE_TOLERANCE = 1e-6
# Changing every wrong side at once is quick but may cycle, so later rounds change only the first.
_GREEDY_ROUNDS, _LATER_ROUNDS_PER_SIDE = 6, 10
# Boxes this far above the least bound are costly to solve, and a rough bound puts them last.
_FAR_FACTOR, _FAR_MARGIN = 4, 30


class Boxed(NamedTuple):
    """A solution in a box. `sides` is 1 where the upper cut binds, −1 the lower, else 0."""

    statistic: Scalar
    sides: Vector
    state: Any
    status: Scalar


def unconstrained(problem: StepProblem) -> Boxed:
    """The fit itself, from which a search starts."""
    sides = jnp.zeros(len(problem.levels), dtype=int)
    return Boxed(jnp.zeros(()), sides, problem.fitted_state(), jnp.int32(Status.CONVERGED))


def box_on(problem: StepProblem, involved: Vector, lower: Array, upper: Array) -> Box:
    """The cuts of a box that bounds only `involved`. An upper cut past the grid is no bound."""
    size, length = problem.grid.shape
    chosen = jnp.arange(size)[:, None] == involved
    return jnp.where(chosen, lower, 0).max(1), jnp.where(chosen, upper, length + 1).min(1)


def box_between(problem: StepProblem, involved: Vector, low: Vector, high: Vector) -> Box:
    """The cuts of the box that holds the quantiles `involved` between these values."""
    rows = problem.grid[involved]
    first, last = (end[involved] for end in problem.support)
    # Outside the support several quantiles may share a gap, so the outer bound is dropped.
    lower = jnp.where(low < first, 0, count_below(rows, low))
    upper = count_below(rows, high, inclusive=True) + (high > last)
    # There, cuts cannot tell that values are out of order.
    crossed = jnp.any(problem.precedes[involved][:, involved] & (low[:, None] > high))
    return box_on(problem, involved, lower, jnp.where(crossed, 0, upper))


def solve_box(
    problem: StepProblem, lower: Vector, upper: Vector, start: Boxed, ceiling: Scalar | float
) -> Boxed:
    """The least statistic with F(lower) ≤ τ ≤ F(upper), or a lower bound above `ceiling`."""
    levels, sizes = problem.levels, grid_sizes(problem.grid)
    precedes = problem.precedes
    empty = jnp.any((upper < jnp.maximum(lower, 1)) | (lower > sizes))
    empty |= jnp.any(precedes & (lower[:, None] >= upper))
    asked, ceiling = (lower, upper), jnp.asarray(ceiling)
    lower, upper = problem.solvable(*asked)
    # Without the bounds that others imply, no two that are violated can contradict each other.
    has_upper = (upper <= sizes) & ~jnp.any(precedes & (upper[:, None] >= upper), axis=1)
    has_lower = (lower > 1) & ~jnp.any(precedes & (lower[:, None] >= lower), axis=0)
    is_equality = has_upper & (lower == upper)
    ends = jnp.minimum(jnp.stack([lower, upper]), sizes)

    def violations(state: Any) -> Array:
        low, high = jax.vmap(problem.cdf, (None, 0))(state, ends) - levels
        sides = jnp.where(has_lower & (low > MASS_TOLERANCE), -1, 0)
        return jnp.where(is_equality | (has_upper & (high < -MASS_TOLERANCE)), 1, sides)

    def one_round(carry: Any) -> Any:
        current, sides, guessed, count, finished = carry
        pinned = (sides != 0) & ~finished
        cuts = jnp.where(sides > 0, ends[1], ends[0])
        clash = jnp.any(precedes & (cuts[:, None] >= cuts) & pinned & pinned[:, None])
        found = problem.pin(cuts, pinned & ~clash, current.state, ceiling)
        solved = (found.status == Status.CONVERGED) & ~clash
        slack = pinned & ~is_equality & (sides * found.slopes < -_SLOPE_TOLERANCE)
        # Where no bound is slack this solves a wider box, so its statistic is a lower bound.
        exceeds = found.statistic > ceiling
        wanted = jnp.where(pinned, sides * ~slack, violations(found.state) * (solved & ~exceeds))
        wrong = wanted != sides
        first_wrong = jnp.arange(len(sides)) == jnp.argmax(wrong)
        following = jnp.where((count < _GREEDY_ROUNDS) | first_wrong, wanted, sides)
        # Sides that were carried over from another box prove nothing by failing.
        restart = ~solved & guessed
        # Nor do equalities that cannot hold, if one of them pushes against its own bound.
        relaxes = (found.status == Status.OUTSIDE_HULL) & slack.any()
        finished = ~restart & ~relaxes & (~solved | ~wrong.any())
        exhausted = ~finished & (count >= _GREEDY_ROUNDS + _LATER_ROUNDS_PER_SIDE * len(sides))
        status = first_status((exhausted | (clash & finished), Status.NOT_CONVERGED))
        status = jnp.where(restart | relaxes, status, jnp.maximum(status, found.status))
        state = select(solved, found.state, problem.fitted_state())
        result = Boxed(found.statistic, sides * solved, state, status)
        return result, following * ~restart, guessed & solved, count + 1, finished | exhausted

    kept = start.sides * jnp.where(start.sides > 0, has_upper, has_lower)
    violated = violations(start.state)
    first = Boxed(jnp.full((), jnp.inf), 0 * kept, start.state, jnp.int32(Status.OUTSIDE_HULL))
    carry = first, jnp.where(violated != 0, violated, kept), jnp.any(start.sides != 0), 0, empty
    result = jax.lax.while_loop(lambda carry: ~carry[-1], one_round, carry)[0]
    excess, state = problem.beyond(result.state, *asked)
    statistic = jnp.where(result.status == Status.CONVERGED, result.statistic + excess, jnp.inf)
    # Under an empty box the state is still the start's, and the next box must know that.
    sides = jnp.where(empty, start.sides, result.sides)
    return Boxed(jnp.maximum(statistic, 0.0), sides, state, result.status)


def least_box(
    problem: StepProblem, box: Callable[[Scalar, Scalar], Box], stops: Vector, labels: Vector
) -> tuple[Scalar, Boxed]:
    """The candidate with the least statistic, and its solution, by branch and bound.

    Candidates i to `stops[i]` − 1 form a run, wherever that is not empty. `box(first, last)`
    holds all the boxes of a run, and is that of `first` alone if both have the same label.
    So its statistic bounds theirs from below, and the lowest run is split (Land and Doig, 1960).
    """
    index = jnp.arange(len(stops))

    def step(carry: Any) -> Any:
        stops, bounds, settled, last, _, _ = carry
        first = jnp.argmin(bounds)
        bound, stop = bounds[first], stops[first]
        is_single = labels[first] == labels[jnp.maximum(stop - 1, first)]
        # A single candidate that comes first with its exact statistic is the answer. It is
        # solved once more, for its state.
        finished = (settled[first] & is_single) | (bound == jnp.inf)
        splits = settled[first] & ~finished
        middle = jnp.where(splits, (first + stop) >> 1, stop)
        ceiling = jnp.where(finished, jnp.inf, _FAR_FACTOR * bound + _FAR_MARGIN)
        last = solve_box(problem, *box(first, middle - 1), last, ceiling)
        is_exact = (last.statistic <= ceiling) | (last.statistic == jnp.inf)
        left, right = index == first, splits & (index == middle)
        stops = jnp.where(left, middle, jnp.where(right, stop, stops))
        raised = jnp.maximum(bound, last.statistic)
        bounds = jnp.where(left, raised, jnp.where(right, bound, bounds))
        settled = jnp.where(left, is_exact, settled)
        last = last._replace(statistic=raised)
        return stops, bounds, settled, last, first, finished | ~is_ok(last.status)

    bounds = jnp.where(stops > index, 0.0, jnp.inf)
    start = stops, bounds, index < 0, unconstrained(problem), 0, False
    *_, found, winner, _ = jax.lax.while_loop(lambda carry: ~carry[-1], step, start)
    hull = first_status((found.statistic == jnp.inf, Status.OUTSIDE_HULL))
    return jnp.asarray(winner), found._replace(status=worst(found.status, hull))
