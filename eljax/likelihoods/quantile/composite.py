"""Hypotheses on several quantiles at once, whose null sets are chains of boxes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eljax.base.pytree import Array
from eljax.base.status import Status, first_status, worst
from eljax.likelihoods.base import Ends
from eljax.likelihoods.quantile.monotone import ROUNDING, Monotone
from eljax.likelihoods.quantities import Linear, Quantity
from eljax.solvers.quantile import boxes
from eljax.solvers.quantile.boundaries import one_sided_cuts, staircase, to_rank
from eljax.solvers.quantile.problem import Box, StepProblem, grid_sizes, points, quantile_range

_NEGLIGIBLE = 1e-10  # a miss or a determinant below this share of its terms is zero


class Answer(NamedTuple):
    """The solution with the least statistic, and all the quantiles there."""

    statistic: Array
    state: Any
    theta: Array
    status: Array


def constrain_selected(problem: StepProblem, quantity: Quantity, values: Array) -> Answer:
    """The quantiles that are involved have these values."""
    bounds = boxes.box_between(problem, quantity.involved, values, values)
    found = boxes.solve_box(problem, *bounds, boxes.unconstrained(problem), jnp.inf)
    theta = quantile_range(problem, found.state)[0].at[quantity.involved].set(values)
    return Answer(found.statistic, found.state, theta, found.status)


def constrain_solved(problem: StepProblem, quantity: Linear, value: Array) -> Answer:
    """As many linear constraints as quantiles, which fix their values."""
    values = jnp.linalg.solve(quantity.matrix[:, quantity.involved], value)
    rows = problem.grid[quantity.involved]
    nearest = jax.vmap(points)(rows, jnp.argmin(jnp.abs(rows - values[:, None]), axis=1))
    observed = jnp.abs(nearest - values) <= ROUNDING * jnp.abs(values).max()
    found = constrain_selected(problem, quantity, jnp.where(observed, nearest, values))
    singular = first_status((~jnp.isfinite(values).all(), Status.SINGULAR))
    return found._replace(status=worst(found.status, singular))


def constrain_equal(problem: StepProblem, quantity: Quantity, value: Array) -> Answer:
    """k quantiles are equal. The least statistic lies at a point of one of their grids."""
    involved, estimate = quantity.involved, jnp.asarray(problem.estimate)
    candidates = jnp.append(jnp.sort(problem.grid[involved].ravel()), jnp.inf)
    count = grid_sizes(candidates)

    def box(first: Array, last: Array) -> Box:
        low, high = (jnp.full(len(involved), candidates[rank]) for rank in (first, last))
        return boxes.box_between(problem, involved, low, high)

    # The constraints must vanish along the diagonal, and pin down everything across it.
    common = candidates[jnp.maximum((jnp.arange(1, 16) * count) // 16, len(involved))]
    diagonal = jax.vmap(lambda c: estimate.at[involved].set(c))(common)
    jacobian = quantity.jacobian(estimate)[:, involved]
    scale = jnp.abs(jacobian).sum(1) * jnp.abs(common).max() + jnp.abs(value)
    misses = jnp.abs(jax.vmap(quantity)(diagonal) - value)
    vanishes = ~jnp.any(misses > _NEGLIGIBLE * scale) & jnp.isfinite(misses).any()
    unit = jacobian / jnp.abs(jacobian).max(1, keepdims=True)
    is_equality = vanishes & (jnp.abs(jnp.linalg.det(unit[:, 1:])) > _NEGLIGIBLE)

    chain = jnp.zeros(len(candidates), dtype=int).at[0].set((count + 1) * is_equality)
    rank, found = boxes.least_box(problem, box, chain, candidates)
    theta = quantile_range(problem, found.state)[0].at[involved].set(candidates[rank])
    status = first_status((~is_equality, Status.INVALID_INPUT), otherwise=found.status)
    return Answer(found.statistic, found.state, theta, status)


def constrain_monotone(problem: StepProblem, quantity: Quantity, value: Array) -> Answer:
    """h(ξ₀, ξ₁) = value. From the estimate's side, that is the least over h ≥ value."""
    function, value = Monotone.of(problem, quantity), value[0]
    pair, sizes, length = function.pair, function.sizes, problem.grid.shape[1] + 1
    direction = jnp.where(function(problem.estimate[pair]) <= value, 1, -1)
    signs = direction * function.signs
    needed = function.first_reaching(value, direction)
    exit_lower, exit_upper = function.exits()

    def box(first: Array, last: Array) -> Box:
        corner = jnp.stack([first, needed[jnp.minimum(last, length - 1)]])
        lower, upper = one_sided_cuts(corner, signs, sizes)
        lower = jnp.where(first < length, lower, exit_lower[first - length])
        upper = jnp.where(first < length, upper, exit_upper[first - length])
        return boxes.box_on(problem, pair, lower, upper)

    # The ways out of the rectangle where h is monotone compete too. If one wins, that rectangle
    # was too small to hold the answer.
    chain = jnp.zeros(length, dtype=int).at[0].set(sizes[0] + 1)
    chain = jnp.concatenate([chain, length + 1 + jnp.arange(len(exit_lower))])
    # Of the positions that need the same of ξ₁, the first asks least of ξ₀.
    labels = jnp.concatenate([needed, -1 - jnp.arange(len(exit_lower))])
    winner, found = boxes.least_box(problem, box, chain, labels)

    low, high = quantile_range(problem, found.state)
    # A state need not hold the mass that its box puts beyond the observations.
    lower, upper = box(winner, winner)
    low = jnp.where(upper == 1, -jnp.inf, low)
    high = jnp.where(lower == grid_sizes(problem.grid), jnp.inf, high)
    near, far = (jnp.where(s > 0, high[pair], low[pair]) for s in (-signs, signs))
    near, far = jnp.maximum(near, function.rows[:, 0]), jnp.maximum(far, function.rows[:, 0])
    theta = low.at[pair].set(function.crossing(near, far, value, direction))
    escaped = (winner >= length) & (found.status == Status.CONVERGED)
    status = first_status((escaped | ~function.usable, Status.INVALID_INPUT))
    return Answer(found.statistic, found.state, theta, worst(found.status, status))


def interval_monotone(problem: StepProblem, quantity: Quantity, critical: Array) -> Ends:
    """The least and the greatest h(ξ₀, ξ₁) over the accepted set. Both lie at its corners."""
    function = Monotone.of(problem, quantity)

    def end(direction: Array) -> tuple[Array, Array]:
        signs = direction * function.signs
        furthest, status = problem.run(staircase, function.pair, signs, critical)
        is_corner = furthest > jnp.append(furthest[1:], -1)
        positions = jnp.stack([jnp.arange(len(furthest)), furthest], axis=1)
        ranks = to_rank(positions, signs, function.sizes)
        values = direction * jax.vmap(function.at_ranks)(ranks)
        escaped = jnp.any(is_corner & ~jax.vmap(function.covers)(ranks))
        refusal = first_status((escaped | ~function.usable, Status.INVALID_INPUT))
        return direction * jnp.where(is_corner, values, -jnp.inf).max(), worst(status, refusal)

    (low, high), statuses = jax.lax.map(end, jnp.array([-1, 1]))
    return Ends(low, high, statuses.max())
