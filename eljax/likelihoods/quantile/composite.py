"""Hypotheses on several quantiles at once: the least statistic over the null set.

The null set is a chain of boxes, and the box around a run of them bounds their statistics from
below. So branch and bound finds the least one exactly, from few solves.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.base.status import Status, first_status, is_ok, worst
from eljax.likelihoods.base import Ends
from eljax.likelihoods.quantile.boundaries import one_sided_cuts, staircase, to_rank
from eljax.likelihoods.quantile.box import (
    Boxed,
    box_between,
    box_on,
    fix_values,
    grid_sizes,
    points,
    quantile_range,
    solve_box,
    unconstrained,
)
from eljax.likelihoods.quantile.monotone import Monotone
from eljax.likelihoods.quantities import Linear, Quantity
from eljax.solvers.implicit import frozen

if TYPE_CHECKING:
    from eljax.likelihoods.quantile.step import StepLikelihood

# Values this close, relative to their terms, are equal: 0.3 − 0.1 is meant to be 0.2.
_ROUNDING = 1e-14

# The solution with the least statistic, and all the quantiles there.
Answer: TypeAlias = tuple[Boxed, Array]


def constrain_selected(likelihood: "StepLikelihood", quantity: Quantity, value: Array) -> Answer:
    """Some quantiles have given values."""
    return fix_values(likelihood, quantity.involved, value)


def constrain_solved(likelihood: "StepLikelihood", quantity: Linear, value: Array) -> Answer:
    """As many linear constraints as quantiles, which fix their values."""
    values = jnp.linalg.solve(quantity.matrix[:, quantity.involved], value)
    rows = likelihood.grid[quantity.involved]
    nearest = jax.vmap(points)(rows, jnp.argmin(jnp.abs(rows - values[:, None]), axis=1))
    observed = jnp.abs(nearest - values) <= _ROUNDING * jnp.abs(values).max()
    found, theta = fix_values(likelihood, quantity.involved, jnp.where(observed, nearest, values))
    singular = first_status((~jnp.isfinite(values).all(), Status.SINGULAR))
    return found._replace(status=worst(found.status, singular)), theta


def constrain_equal(likelihood: "StepLikelihood", quantity: Quantity, value: Array) -> Answer:
    """k quantiles are equal. The least statistic lies at a point of one of their grids."""
    involved, estimate = quantity.involved, likelihood.solution.estimate
    candidates = jnp.append(jnp.sort(likelihood.grid[involved].ravel()), jnp.inf)
    count = grid_sizes(candidates)

    def box(first: Array, last: Array) -> tuple[Array, Array]:
        low, high = (jnp.full(len(involved), candidates[rank]) for rank in (first, last))
        return box_between(likelihood, involved, low, high)

    # The constraints must vanish along the diagonal, and pin down everything across it.
    common = candidates[jnp.maximum((jnp.arange(1, 16) * count) // 16, len(involved))]
    diagonal = jax.vmap(lambda c: estimate.at[involved].set(c))(common)
    jacobian = quantity.jacobian(estimate)[:, involved]
    scale = jnp.abs(jacobian).sum(1) * jnp.abs(common).max() + jnp.abs(value)
    misses = jnp.abs(jax.vmap(quantity)(diagonal) - value)
    vanishes = ~jnp.any(misses > 1e-10 * scale) & jnp.isfinite(misses).any()
    unit = jacobian / jnp.abs(jacobian).max(1, keepdims=True)
    is_equality = vanishes & (jnp.abs(jnp.linalg.det(unit[:, 1:])) > 1e-10)

    chain = jnp.zeros(len(candidates), dtype=int).at[0].set((count + 1) * is_equality)
    rank, found = _least(likelihood, box, chain, candidates)
    theta = quantile_range(likelihood, found.state)[0].at[involved].set(candidates[rank])
    status = first_status((~is_equality, Status.INVALID_INPUT), otherwise=found.status)
    return found._replace(status=status), theta


def constrain_monotone(likelihood: "StepLikelihood", quantity: Quantity, value: Array) -> Answer:
    """h(ξ₀, ξ₁) = value. From the estimate's side, that is the least over h ≥ value."""
    function, value = Monotone.of(likelihood, quantity), value[0]
    pair, sizes, length = function.pair, function.sizes, likelihood.grid.shape[1] + 1
    centre = likelihood.solution.estimate[pair]
    direction = jnp.where(function(centre) <= value, 1, -1)
    signs = direction * function.signs
    slack = _ROUNDING * (function.magnitude + jnp.abs(value))

    def reaches(first: Array, second: Array) -> Array:
        ranks = to_rank(jnp.stack([first, second]), signs, sizes)
        return direction * (function.at_ranks(ranks) - value) >= -slack

    def first_reaching(first: Array) -> Array:
        def refine(k: Array, short: Array) -> Array:
            trial = jnp.minimum(short + (1 << (length.bit_length() - 1 - k)), sizes[1])
            return jnp.where(reaches(first, trial), short, trial)

        return jax.lax.fori_loop(0, length.bit_length(), refine, -1) + 1

    needed = jax.vmap(first_reaching)(jnp.arange(length))
    exit_lower, exit_upper = function.exits()

    def box(first: Array, last: Array) -> tuple[Array, Array]:
        corner = jnp.stack([first, needed[jnp.minimum(last, length - 1)]])
        lower, upper = one_sided_cuts(corner, signs, sizes)
        lower = jnp.where(first < length, lower, exit_lower[first - length])
        upper = jnp.where(first < length, upper, exit_upper[first - length])
        return box_on(likelihood, pair, lower, upper)

    # The ways out of the stretch where h is monotone compete too. If one wins, that stretch
    # was too small to hold the answer.
    chain = jnp.zeros(length, dtype=int).at[0].set(sizes[0] + 1)
    chain = jnp.concatenate([chain, length + 1 + jnp.arange(len(exit_lower))])
    # Of the positions that need the same of ξ₁, the first asks least of ξ₀.
    labels = jnp.concatenate([needed, -1 - jnp.arange(len(exit_lower))])
    winner, found = _least(likelihood, box, chain, labels)

    low, high = quantile_range(likelihood, found.state)
    # A state need not hold the mass that its box puts beyond the observations.
    lower, upper = box(winner, winner)
    low = jnp.where(upper == 1, -jnp.inf, low)
    high = jnp.where(lower == grid_sizes(likelihood.grid), jnp.inf, high)
    near, far = (jnp.where(s > 0, high[pair], low[pair]) for s in (-signs, signs))
    near, far = jnp.maximum(near, function.rows[:, 0]), jnp.maximum(far, function.rows[:, 0])
    theta = low.at[pair].set(function.crossing(near, far, value, direction))
    escaped = (winner >= length) & (found.status == Status.CONVERGED)
    status = first_status((escaped | ~function.usable, Status.INVALID_INPUT))
    return found._replace(status=worst(found.status, status)), theta


def interval_monotone(likelihood: "StepLikelihood", quantity: Quantity, critical: Array) -> Ends:
    """The least and the greatest h(ξ₀, ξ₁) over the accepted set. Both lie at its corners."""
    function = Monotone.of(likelihood, quantity)
    likelihood, critical = frozen((likelihood, critical))

    def end(direction: Array) -> tuple[Array, Array]:
        signs = direction * function.signs
        reach, status = staircase(likelihood, function.pair, signs, critical)
        is_corner = reach > jnp.append(reach[1:], -1)
        positions = jnp.stack([jnp.arange(len(reach)), reach], axis=1)
        ranks = to_rank(positions, signs, function.sizes)
        values = direction * jax.vmap(function.at_ranks)(ranks)
        escaped = jnp.any(is_corner & ~jax.vmap(function.covers)(ranks))
        refusal = first_status((escaped | ~function.usable, Status.INVALID_INPUT))
        return direction * jnp.where(is_corner, values, -jnp.inf).max(), worst(status, refusal)

    (low, high), statuses = jax.lax.map(end, jnp.array([-1, 1]))
    return Ends(low, high, statuses.max())


def _least(
    likelihood: "StepLikelihood",
    box: Callable[[Array, Array], tuple[Array, Array]],
    stops: Array,
    labels: Array,
) -> tuple[Array, Boxed]:
    """The candidate with the least statistic, and its solution, by best-first search.

    Candidates i to `stops[i]` − 1 form a run, wherever that is not empty. `box(first, last)`
    holds all the boxes of a run, and is that of `first` alone if both have the same label.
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
        # Far boxes are costly to solve, and a rough bound is enough to put them last.
        ceiling = jnp.where(finished, jnp.inf, 4 * bound + 30)
        last = solve_box(likelihood, *box(first, middle - 1), last, ceiling)
        is_exact = (last.statistic <= ceiling) | (last.statistic == jnp.inf)
        left, right = index == first, splits & (index == middle)
        stops = jnp.where(left, middle, jnp.where(right, stop, stops))
        raised = jnp.maximum(bound, last.statistic)
        bounds = jnp.where(left, raised, jnp.where(right, bound, bounds))
        settled = jnp.where(left, is_exact, settled)
        last = last._replace(statistic=raised)
        return stops, bounds, settled, last, first, finished | ~is_ok(last.status)

    bounds = jnp.where(stops > index, 0.0, jnp.inf)
    start = stops, bounds, index < 0, unconstrained(likelihood), 0, False
    *_, found, winner, _ = jax.lax.while_loop(lambda carry: ~carry[-1], step, start)
    hull = first_status((found.statistic == jnp.inf, Status.OUTSIDE_HULL))
    return winner, found._replace(status=worst(found.status, hull))
