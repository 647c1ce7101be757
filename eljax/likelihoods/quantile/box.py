"""The least statistic over a box of quantiles, by finding which of its sides bind.

ξ can lie in [a, b] where F(a−) ≤ τ ≤ F(b). In cuts of the grid that is F(lower) ≤ τ ≤ F(upper).
A single value is a box too, and so is each question that the searches ask.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array, select
from eljax.base.status import Status, first_status, is_ok

if TYPE_CHECKING:
    from eljax.likelihoods.quantile.step import StepLikelihood

# F within this of τ is τ: sums of masses like 1/n are not exact.
MASS_TOLERANCE = 1e-11
# A bound whose slope has the wrong sign by less than this is not worth releasing.
_SLOPE_TOLERANCE = 1e-6
# Changing every wrong side at once is quick but may cycle. One at a time cannot.
_GREEDY_ROUNDS = 6

# Each parameter's lower and upper cut.
Box: TypeAlias = tuple[Array, Array]


class Pinned(NamedTuple):
    """A solution under equalities.

    `slopes` are the statistic's derivatives in the pinned τ: positive where the constraint
    pushes F up. Only their signs are used, so any multiple near 1 or n will do.
    """

    statistic: Array
    slopes: Array
    state: Any
    status: Array


class Boxed(NamedTuple):
    """A solution in a box. `sides` is 1 where the upper cut binds, −1 the lower, else 0."""

    statistic: Array
    sides: Array
    state: Any
    status: Array


def unconstrained(likelihood: "StepLikelihood") -> Boxed:
    """The fit itself, from which a search starts."""
    sides = jnp.zeros(len(likelihood.levels), dtype=int)
    return Boxed(jnp.zeros(()), sides, likelihood.fitted_state(), jnp.int32(Status.CONVERGED))


def count_below(grid: Array, values: Array, inclusive: bool = False) -> Array:
    """For each row of the grid, how many of its points lie below that row's value."""
    below = grid <= values[:, None] if inclusive else grid < values[:, None]
    return (below & (grid < jnp.inf)).sum(1)


def grid_sizes(grid: Array) -> Array:
    """How many points each row has."""
    return (grid < jnp.inf).sum(-1)


def points(row: Array, ranks: Array) -> Array:
    """The points of one row at `ranks`, with `inf` past its end."""
    return jnp.where(ranks < len(row), row[jnp.clip(ranks, 0, len(row) - 1)], jnp.inf)


def box_on(likelihood: "StepLikelihood", involved: Array, lower: Array, upper: Array) -> Box:
    """The cuts of a box that bounds only `involved`. An upper cut past the grid is no bound."""
    size, length = likelihood.grid.shape
    chosen = jnp.arange(size)[:, None] == involved
    return jnp.where(chosen, lower, 0).max(1), jnp.where(chosen, upper, length + 1).min(1)


def box_between(likelihood: "StepLikelihood", involved: Array, low: Array, high: Array) -> Box:
    """The cuts of the box that holds the quantiles `involved` between these values."""
    rows = likelihood.grid[involved]
    first, last = (end[involved] for end in likelihood.support)
    # Outside the support several quantiles may share a gap, so the outer bound is dropped.
    lower = jnp.where(low < first, 0, count_below(rows, low))
    upper = count_below(rows, high, inclusive=True) + (high > last)
    # There, cuts cannot tell that values are out of order.
    crossed = jnp.any(_precedes(likelihood)[involved][:, involved] & (low[:, None] > high))
    return box_on(likelihood, involved, lower, jnp.where(crossed, 0, upper))


def solve_box(
    likelihood: "StepLikelihood", lower: Array, upper: Array, start: Boxed, ceiling: Array
) -> Boxed:
    """The least statistic with F(lower) ≤ τ ≤ F(upper), or a lower bound above `ceiling`."""
    levels, sizes = likelihood.levels, grid_sizes(likelihood.grid)
    precedes = _precedes(likelihood)
    empty = jnp.any((upper < jnp.maximum(lower, 1)) | (lower > sizes))
    empty |= jnp.any(precedes & (lower[:, None] >= upper))
    asked = lower, upper
    lower, upper = likelihood.solvable(*asked)
    # Without the bounds that others imply, no two that are violated can contradict each other.
    has_upper = (upper <= sizes) & ~jnp.any(precedes & (upper[:, None] >= upper), axis=1)
    has_lower = (lower > 1) & ~jnp.any(precedes & (lower[:, None] >= lower), axis=0)
    is_equality = has_upper & (lower == upper)
    ends = jnp.minimum(jnp.stack([lower, upper]), sizes)

    def violations(state: Any) -> Array:
        low, high = jax.vmap(likelihood.cdf, (None, 0))(state, ends) - levels
        sides = jnp.where(has_lower & (low > MASS_TOLERANCE), -1, 0)
        return jnp.where(is_equality | (has_upper & (high < -MASS_TOLERANCE)), 1, sides)

    def cuts_of(sides: Array) -> Array:
        return jnp.where(sides > 0, ends[1], ends[0])

    def one_round(carry: Any) -> Any:
        current, sides, guessed, count, finished = carry
        pinned = (sides != 0) & ~finished
        cuts = cuts_of(sides)
        clash = jnp.any(precedes & (cuts[:, None] >= cuts) & pinned & pinned[:, None])
        found = likelihood.pin(cuts, pinned & ~clash, current.state, ceiling)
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
        exhausted = ~finished & (count >= _GREEDY_ROUNDS + 10 * len(sides))
        status = first_status((exhausted | (clash & finished), Status.NOT_CONVERGED))
        status = jnp.where(restart | relaxes, status, jnp.maximum(status, found.status))
        state = select(solved, found.state, likelihood.fitted_state())
        result = Boxed(found.statistic, sides * solved, state, status)
        return result, following * ~restart, guessed & solved, count + 1, finished | exhausted

    kept = start.sides * jnp.where(start.sides > 0, has_upper, has_lower)
    violated = violations(start.state)
    first = Boxed(jnp.full((), jnp.inf), 0 * kept, start.state, jnp.int32(Status.OUTSIDE_HULL))
    carry = first, jnp.where(violated != 0, violated, kept), jnp.any(start.sides != 0), 0, empty
    result = jax.lax.while_loop(lambda carry: ~carry[-1], one_round, carry)[0]
    excess, state = likelihood.beyond(result.state, *asked)
    statistic = jnp.where(result.status == Status.CONVERGED, result.statistic + excess, jnp.inf)
    # Under an empty box the state is still the start's, and the next box must know that.
    sides = jnp.where(empty, start.sides, result.sides)
    return Boxed(jnp.maximum(statistic, 0.0), sides, state, result.status)


def fix_values(likelihood: "StepLikelihood", involved: Array, values: Array) -> tuple[Boxed, Array]:
    """The solution where the quantiles `involved` have these values, and all its quantiles."""
    box = box_between(likelihood, involved, values, values)
    found = solve_box(likelihood, *box, unconstrained(likelihood), jnp.inf)
    return found, quantile_range(likelihood, found.state)[0].at[involved].set(values)


def repin(likelihood: "StepLikelihood", cuts: Array) -> Any:
    """The state with F = τ at every cut that allows it, or the fit's if there is none."""
    crowded = jnp.any(_precedes(likelihood) & (cuts[:, None] >= cuts), axis=1)
    fitted = likelihood.fitted_state()
    found = likelihood.pin(cuts, (cuts > 0) & ~crowded, fitted, jnp.inf)
    return select(found.status == Status.CONVERGED, found.state, fitted)


def quantile_ranks(likelihood: "StepLikelihood", state: Any) -> Array:
    """2 × p: the ranks of the least and the greatest τ-quantile under `state`."""
    grid = likelihood.grid
    targets = likelihood.levels + jnp.array([[-1.0], [1.0]]) * MASS_TOLERANCE
    sizes, bits = grid_sizes(grid), grid.shape[1].bit_length()

    def refine(k: Array, ranks: Array) -> Array:
        trial = jnp.minimum(ranks + (1 << (bits - 1 - k)), sizes)
        return jnp.where(jax.vmap(likelihood.cdf, (None, 0))(state, trial) < targets, trial, ranks)

    return jax.lax.fori_loop(0, bits, refine, jnp.zeros(targets.shape, dtype=int))


def quantile_range(likelihood: "StepLikelihood", state: Any) -> Array:
    """2 × p: the least and the greatest τ-quantile under `state`."""
    return jax.vmap(points, (0, 1), 1)(likelihood.grid, quantile_ranks(likelihood, state))


def failure(status: Array) -> Array:
    """A status as it bears on a search, to which an empty box is just a rejected one."""
    return jnp.where(is_ok(status), jnp.int32(Status.CONVERGED), status)


def _precedes(likelihood: "StepLikelihood") -> Array:
    """Whether parameter i is a lower quantile than parameter j, of the same population."""
    populations, levels = likelihood.populations, likelihood.levels
    return (populations[:, None] == populations) & (levels[:, None] < levels)
